"""Checks on views and beliefs, which also bring them to one precision and one device."""

import copy
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from rational_info.theory.arithmetic import everywhere, is_non_negative
from rational_info.theory.beliefs import LogDensity, Samples, Table, as_table, as_tensor, has_dtype, is_table

#: How far from 1 a distribution may sum: room for bfloat16, or for figures rounded to three decimals.
SUM_TOLERANCE = 0.01
#: A view that misses 1 by more is divided by its sum, or its KL divergence could be negative.
_SUM_ROUNDING = 1e-5

_CPU = torch.device("cpu")
_COMPOUND = Distribution, LogDensity, Table

_OTHER_VIEWS = "If it holds outcomes rather than probabilities, wrap it in Observed(value) or Samples(values)."


def is_distribution(probabilities: Tensor, dim: int) -> Tensor:
    """Whether each slice along `dim` is non-negative and sums to 1."""
    return (probabilities.amin(dim) >= 0) & ((probabilities.sum(dim) - 1).abs() <= SUM_TOLERANCE)


def prepare(view: Any, *beliefs: Any) -> list[Any]:
    """The view and the beliefs as `harmonize` gives them, once it is clear that they can be compared."""
    if isinstance(view, Real | LogDensity):
        raise TypeError(f"The view must be a normalized distribution, not a {type(view).__name__}. {_OTHER_VIEWS}")
    if any(isinstance(belief, Samples) for belief in beliefs):
        raise TypeError("Samples have no density, so they can be the view but not a belief.")
    view, *others = harmonize(view, *beliefs)
    # A constant, or the view once more, fits any view.
    if compared := [other for other in others if other is not view and not isinstance(other, float)]:
        _check_kinds(view, others)
        check_shapes([view, *compared])
    proper = _normalized(view) if isinstance(view, Table) else view
    return [proper, *(proper if other is view else other for other in others)]


def _normalized(view: Table) -> Table:
    total = view.values.sum(-1, keepdim=True)
    miss = (total.detach() - 1).abs()
    if everywhere(miss <= _SUM_ROUNDING):
        return view
    if not everywhere(miss <= SUM_TOLERANCE):
        raise ValueError(
            f"The view must sum to 1 over its outcomes, not to {total.flatten()[miss.argmax()]:.4g}. "
            f"Divide it by its sum. {_OTHER_VIEWS}"
        )
    return Table(view.values / total.where(miss > _SUM_ROUNDING, 1))


def harmonize(*beliefs: Any) -> list[Any]:
    """Arrays as tables, and all on one device in the widest precision among them, which is at least float32.

    An object that is given twice stays one object, which is how rules recognize entropy and KL divergence.
    """
    distinct = {id(belief): belief for belief in beliefs}
    kinds = {(tensor.dtype, tensor.device) for tensor in tensors_of(*distinct.values())}
    dtypes = [dtype for dtype, _ in kinds if dtype.is_floating_point] or [torch.get_default_dtype()]
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    device = next((device for _, device in kinds if device != _CPU), _CPU)
    is_settled = kinds == {(dtype, device)}
    converted = {
        key: belief if is_settled and isinstance(belief, Distribution) else _convert(belief, dtype, device)
        for key, belief in distinct.items()
    }
    return [converted[id(belief)] for belief in beliefs]


def tensors_of(*parts: Any) -> list[Tensor]:
    tensors = []
    for part in parts:
        if isinstance(part, Tensor):
            tensors.append(part)
        elif isinstance(part, _COMPOUND):
            tensors += tensors_of(*vars(part).values())
        elif isinstance(part, Samples):
            tensors += part.typed
        elif isinstance(part, np.ndarray):
            tensors.append(as_tensor(part.ravel()[:0]))
    return tensors


def batch_shape(*beliefs: Any) -> tuple[int, ...]:
    """The shape that the beliefs' batches broadcast to."""
    return broadcast(
        *(belief.values.shape[:-1] for belief in beliefs if isinstance(belief, Table)),
        *(belief.batch_shape for belief in beliefs if isinstance(belief, Distribution)),
    )


def broadcast(*batch_shapes: Sequence[int]) -> tuple[int, ...]:
    if len(distinct := set(batch_shapes) - {()}) <= 1:  # the usual case, for which NumPy is slow
        return tuple(*distinct)
    try:
        return np.broadcast_shapes(*batch_shapes)
    except ValueError:
        raise ValueError(f"The batch shapes must broadcast, but they are {_listed(batch_shapes)}.") from None


def is_discrete(belief: Any) -> bool | None:
    """None where the belief does not say."""
    if not isinstance(belief, Distribution):
        return True if isinstance(belief, Table) else None
    try:
        return getattr(belief.support, "is_discrete", None)
    except NotImplementedError:
        return None


def _convert(belief: Any, dtype: torch.dtype, device: torch.device) -> Any:
    if isinstance(belief, Real):
        if not 0 < float(belief) < math.inf:
            raise ValueError(f"A number stands for a constant density, so it must be positive, not {belief}.")
        return float(belief)
    if isinstance(belief, Distribution | Samples):
        return moved_to(belief, dtype, device)
    if isinstance(belief, Table):
        return Table(belief.values.to(device, dtype), belief.is_log)
    if isinstance(belief, LogDensity):
        return belief if callable(belief.log) else _log_table(as_tensor(belief.log).to(device, dtype))
    if not (has_dtype(belief) or isinstance(belief, list | tuple) or hasattr(belief, "__array__")):
        raise TypeError(
            f"Expected probabilities or a torch Distribution, not a {type(belief).__name__}. "
            "For a function that gives a log density, use LogDensity(function)."
        )
    table = _table(as_tensor(belief).to(device, dtype), is_log=False)
    if not is_non_negative(table.values):
        raise ValueError(
            "Probabilities must be non-negative and not NaN. For logits, use Categorical(logits=...); "
            "for outcomes, Observed(value) or Samples(values)."
        )
    return table


def _table(values: Tensor, is_log: bool) -> Table:
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ValueError(f"Expected outcomes on a last axis, but got shape {tuple(values.shape)}. {_OTHER_VIEWS}")
    return Table(values, is_log)


def _log_table(values: Tensor) -> Table:
    if not everywhere(values < math.inf):
        raise ValueError("A log density may be −inf, but not NaN or +inf.")
    return _table(values, is_log=True)


def moved_to(part: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """`part` itself if nothing in it has to move, and otherwise a copy: distributions have no `to`."""
    if isinstance(part, Tensor):
        return part.to(device, dtype if part.is_floating_point() else part.dtype)
    if not isinstance(part, Distribution | Samples):
        return part
    members = {name: moved_to(member, dtype, device) for name, member in vars(part).items()}
    if all(members[name] is member for name, member in vars(part).items()):
        return part
    if isinstance(part, Categorical):  # made anew, since it was normalized only to its old precision
        table = as_table(part)
        values = table.values.to(device, dtype)
        return Categorical(logits=values) if table.is_log else Categorical(values)
    moved = copy.copy(part)
    vars(moved).update(members)
    given = next((name for name in ("probs", "logits") if vars(part).get(name, 0) is vars(part).get("_param")), None)
    if given:  # `_param` says by its identity which of the two the distribution was made from
        vars(moved)["_param"] = members[given]
    return moved


def _check_kinds(view: Any, beliefs: list[Any]) -> None:
    kinds = {is_discrete(belief) for belief in beliefs}
    if isinstance(view, Table) and False in kinds:
        raise ValueError(f"The view is a table of probabilities, but a belief is continuous. {_OTHER_VIEWS}")
    if True in kinds and (False in kinds or is_discrete(view) is False):
        raise ValueError("A probability cannot be compared with a density: some arguments are discrete and some not.")


def check_shapes(beliefs: list[Any]) -> None:
    sizes = [
        (2,) if isinstance(one, Bernoulli) else as_table(one).values.shape[-1:] for one in beliefs if is_table(one)
    ]
    if len(set(sizes)) > 1:
        raise ValueError(f"The view and the beliefs need the same outcomes on their last axis; got {_listed(sizes)}.")
    events = [belief.event_shape for belief in beliefs if isinstance(belief, Distribution)]
    if len(set(events)) > 1:
        raise ValueError(f"The view and the beliefs need the same event shape; got {_listed(events)}.")
    batch_shape(*beliefs)


def _listed(shapes: Sequence[Sequence[int]]) -> str:
    return ", ".join(str(tuple(shape)) for shape in shapes)
