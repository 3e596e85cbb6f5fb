"""Views with finitely many outcomes, where every expectation is a sum."""

import math
from typing import Any

import torch
from torch import Tensor
from torch import distributions as td

from rational_info.theory.beliefs import LogDensity, Samples, Table, as_table, is_table
from rational_info.theory.densities import log_density
from rational_info.theory.inputs import batch_shape, broadcast, check_shapes, harmonize

#: On a CPU, temporaries of this many elements stay in the cache, and the allocator reuses them.
_BLOCK = 2**17


def is_listed(view: Any) -> bool:
    """Whether the view already holds a weight for each outcome."""
    return is_table(view) or isinstance(view, Samples)


def is_enumerable(view: Any) -> bool:
    return is_listed(view) or view.has_enumerate_support


def tabulate(view: Any, *beliefs: Any) -> list[Table]:
    """The view and each belief as a table over the outcomes of the view."""
    if isinstance(view, Samples):
        weights = Table(view.weights.movedim(0, -1))
    else:
        weights = as_table(view) if is_table(view) else _at(view, _outcomes(view))

    def table_of(belief: Any) -> Table:
        if belief is view:
            return weights
        if isinstance(belief, float):
            return Table(weights.values.new_full((1,), math.log(belief)), is_log=True)
        return as_table(belief) if is_table(view) and is_table(belief) else _at(belief, _outcomes(view))

    tables = [weights, *map(table_of, beliefs)]
    batch_shape(*tables)
    return tables


def listed(belief: Any) -> Table:
    if not is_listed(belief):
        raise TypeError(
            f"Expected a weight for each point, not a {type(belief).__name__}. Evaluate it on a grid, "
            "as in LogDensity(distribution.log_prob(grid)), or pass Samples drawn from it."
        )
    return tabulate(belief)[0]


def log_weights(*beliefs: Any) -> list[Tensor]:
    """The logarithms of beliefs on the same K points. `Samples` stand for their weights."""
    tables = [listed(belief) for belief in harmonize(*beliefs)]
    check_shapes(tables)
    return [table.log for table in tables]


def finite_information(view: Any, updated: Any, initial: Any) -> Tensor:
    """Σ r log(q1 / q0), in nats."""
    tables = tabulate(view, updated, initial)
    shape = (*batch_shape(*tables), tables[0].values.shape[-1])
    if len(shape) == 1 or math.prod(shape) <= _BLOCK or not tables[0].values.is_cpu:
        return _sum(*tables)
    rows = max(1, _BLOCK // math.prod(shape[1:]))
    blocks = [_split(table, shape, rows) for table in tables]
    return torch.cat([_sum(*block) for block in zip(*blocks, strict=True)])


def _sum(view: Table, updated: Table, initial: Table) -> Tensor:
    return view.expect(updated.log - initial.log)


def _split(table: Table, shape: tuple[int, ...], rows: int) -> list[Table]:
    if table.values.ndim < len(shape) or len(table.values) < shape[0]:
        return [table] * math.ceil(shape[0] / rows)
    return [Table(block, table.is_log) for block in table.values.split(rows)]


def _outcomes(view: Any) -> Tensor:
    """The outcomes of a view, along the first axis."""
    if isinstance(view, Samples):
        return view.values
    if isinstance(view, Table):
        return torch.arange(view.values.shape[-1], device=view.values.device)
    if isinstance(view, td.Binomial):  # its own enumeration needs one total count for the whole batch
        return torch.arange(int(view.total_count.max()) + 1).to(view.total_count)
    return view.enumerate_support(expand=False)


def _at(belief: Any, outcomes: Tensor) -> Table:
    if isinstance(belief, LogDensity):
        assert callable(belief.log)
        values = belief.log(outcomes)
        if values.shape[:1] != outcomes.shape[:1]:
            raise ValueError(
                f"A log density must keep the first axis, which counts the outcomes, but it turned shape "
                f"{tuple(outcomes.shape)} into {tuple(values.shape)}."
            )
        return Table(values.movedim(0, -1), is_log=True)
    event = tuple(getattr(belief, "event_shape", ()))
    event_start = outcomes.ndim - len(event)
    if event_start < 1 or outcomes.shape[event_start:] != event:
        raise ValueError(f"An outcome must end in the belief's event shape {event}; got {tuple(outcomes.shape[1:])}.")
    batch = broadcast(outcomes.shape[1:event_start], batch_shape(belief))
    aligned = outcomes[(slice(None), *[None] * (len(batch) + 1 - event_start))]
    return Table(log_density(belief, aligned).movedim(0, -1), is_log=True)
