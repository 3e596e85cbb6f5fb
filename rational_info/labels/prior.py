"""The belief held before the model's prediction."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rational_info.kernels.request import working_dtype
from rational_info.kernels.tracing import is_traced
from rational_info.labels.checks import can_read
from rational_info.theory import is_distribution

Probabilities = Tensor | np.ndarray | Sequence[float] | Sequence[Sequence[float]]

_INVALID = "A prior must hold non-negative probabilities that sum to 1 over the classes"


class Prior:
    """One distribution over the classes, or one per sample, checked once.

    It is no module buffer, so that it stays out of checkpoints and keeps its precision when a model is cast.
    """

    def __init__(self, probabilities: Probabilities) -> None:
        if isinstance(probabilities, str):
            raise ValueError(
                f"prior={probabilities!r} is not accepted: give probabilities, or None for a uniform prior. "
                'The metric and the callback, which see all the labels, also take "empirical".'
            )
        values = probabilities if isinstance(probabilities, Tensor) else torch.tensor(probabilities, dtype=torch.double)
        if values.ndim == 0 or values.shape[min(1, values.ndim - 1)] == 0:
            raise ValueError(f"A prior needs a probability for each class; got shape {tuple(values.shape)}.")
        _check(values)
        values = values.to(working_dtype(values))
        self.values = values / values.sum(min(1, values.ndim - 1), keepdim=True)
        self._converted: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    @classmethod
    def fixed(cls, probabilities: Probabilities) -> "Prior":
        """A module's prior, held on the CPU, where a mistake in it can raise an ordinary error."""
        return cls(probabilities.detach().cpu() if isinstance(probabilities, Tensor) else probabilities)

    def like(self, logits: Tensor) -> Tensor:
        """The probabilities on the logits' device, shaped to broadcast against them."""
        values, shape = self.values, tuple(logits.shape)
        if values.shape not in (shape[1:2], shape[:2], shape):
            raise ValueError(
                f"Logits of shape {shape} need a prior of shape {shape[1:2]}, or {shape} for one per label; "
                f"got {tuple(values.shape)}."
            )
        key = logits.device, working_dtype(logits)
        if values.ndim == 1 or values.device != logits.device:
            if is_traced():
                values = values.to(*key)
            elif (converted := self._converted.get(key)) is not None:
                values = converted
            else:
                values = self._converted[key] = values.to(*key, non_blocking=values.is_cpu)
        leading = (1, shape[1]) if values.ndim == 1 else values.shape
        return values.view(*leading, *[1] * (len(shape) - len(leading)))


def _check(values: Tensor) -> None:
    dim = min(1, values.ndim - 1)
    valid = is_distribution(values.detach(), dim)
    if not can_read(values):
        if torch.compiler.is_compiling() or not is_traced():  # vmap has no rule for assertions
            torch._assert_async(valid.all(), _INVALID + ".")
    elif not valid.all():
        first = values.detach().movedim(dim, -1)[~valid][0]
        raise ValueError(
            f"{_INVALID}; found a sum of {float(first.sum()):.4g} and a minimum of {float(first.min()):.4g}. "
            "Divide counts by their sum, and pass logits through softmax."
        )
