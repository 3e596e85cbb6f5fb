"""The belief held before the model's prediction."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, TransformedDistribution

from rational_info.kernels.request import working_dtype
from rational_info.kernels.tracing import can_read, is_traced
from rational_info.theory.arithmetic import log, log_complement
from rational_info.theory.inputs import is_distribution, moved_to, tensors_of

Probabilities = Tensor | np.ndarray | Sequence[float] | Sequence[Sequence[float]]

_INVALID = "A prior must hold non-negative probabilities that sum to 1 over the classes"
_INVALID_TAGS = "A prior must hold each tag's probability, between 0 and 1"


class Prior:
    """One distribution over the classes, or one per sample, checked once.

    It is no module buffer, so that it stays out of checkpoints and keeps its precision when a model is cast.
    """

    def __init__(self, probabilities: Probabilities | float) -> None:
        if isinstance(probabilities, str):
            raise ValueError(
                f"prior={probabilities!r} is not accepted: give probabilities, or None for a uniform prior. "
                'The metric and the callback, which see all the labels, also take "empirical".'
            )
        if isinstance(probabilities, Distribution):
            raise TypeError(
                "A torch.distributions prior goes with a torch.distributions prediction, in regression. "
                "With logits, give probabilities."
            )
        if not isinstance(probabilities, (Tensor, list, tuple, float)):  # an array of any strides, or a pandas column
            probabilities = np.array(probabilities, np.float64)
        values = probabilities if isinstance(probabilities, Tensor) else torch.tensor(probabilities, dtype=torch.double)
        self._hold(values)
        self._converted: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    @classmethod
    def fixed(cls, probabilities: Probabilities | float) -> Self:
        """A module's prior, held on the CPU, where a mistake in it can raise an ordinary error."""
        return cls(probabilities.detach().cpu() if isinstance(probabilities, Tensor) else probabilities)

    @classmethod
    def of(cls, given: Any, fixed: bool = False) -> Self | None:
        if given is None or type(given) is cls:
            return given
        return cls.fixed(given) if fixed else cls(given)

    def like(self, logits: Tensor) -> Tensor:
        """The probabilities on the logits' device, shaped to broadcast against them."""
        shape = tuple(logits.shape)
        if self.values.shape not in (shape[1:2], shape[:2], shape):
            raise ValueError(
                f"Logits of shape {shape} need a prior of shape {shape[1:2]}, or {shape} for one per label; "
                f"got {tuple(self.values.shape)}."
            )
        return self._placed(self.values, logits)

    def _hold(self, values: Tensor) -> None:
        dim = min(1, values.ndim - 1)
        if values.ndim == 0 or values.shape[dim] == 0:
            raise ValueError(
                f"A prior needs a probability for each class; got shape {tuple(values.shape)}. "
                'For the probability of yes, use task="multilabel".'
            )
        valid = is_distribution(values.detach(), dim)
        if _is_refused(valid, _INVALID):
            first = values.detach().movedim(dim, -1)[~valid][0]
            raise ValueError(
                f"{_INVALID}; found a sum of {float(first.sum()):.4g} and a minimum of {float(first.min()):.4g}. "
                'Divide counts by their sum, and pass logits through softmax. For tags, use task="multilabel".'
            )
        values = values.to(working_dtype(values))
        self.values = values / values.sum(dim, keepdim=True)

    def _placed(self, values: Tensor, logits: Tensor) -> Tensor:
        key = logits.device, working_dtype(logits)
        if values.ndim <= 1 or values.device != logits.device:
            if is_traced() or values.requires_grad:
                values = values.to(*key)
            elif (converted := self._converted.get(key)) is not None:
                values = converted
            else:
                with torch.inference_mode(False):  # validation may create what training saves for backward
                    values = self._converted[key] = values.to(*key, non_blocking=values.is_cpu)
        leading = (1, *values.shape) if values.ndim == 1 < logits.ndim else values.shape
        return values.view((*leading, *[1] * (logits.ndim - len(leading))))


class TagPrior(Prior):
    """The probability of yes: one for all tags, one for each, or one for each label."""

    def like(self, logits: Tensor) -> Tensor:
        """The log odds on the logits' device, shaped to broadcast against them."""
        shape = tuple(logits.shape)
        tags = shape[1:2] or (1,)
        if self.values.shape not in ((), tags, shape[:2], shape):
            raise ValueError(
                f"Logits of shape {shape} need a prior of one number, of shape {tags} for one per tag, "
                f"or of shape {shape} for one per label; got {tuple(self.values.shape)}."
            )
        return self._placed(self._log_odds, logits)

    def _hold(self, values: Tensor) -> None:
        valid = (values >= 0) & (values <= 1)
        if _is_refused(valid, _INVALID_TAGS):
            raise ValueError(
                f"{_INVALID_TAGS}; found {float(values.detach()[~valid][0]):.4g}. "
                "Divide counts by the number of samples, and pass logits through sigmoid."
            )
        self.values = values.to(working_dtype(values), copy=True)
        # Taken in the prior's own precision, since 1 − p keeps few digits once p is rounded.
        self._log_odds = log(self.values) - log_complement(self.values)


class DistributionPrior:
    """A `torch.distributions` prior that follows its labels to their device and precision."""

    def __init__(self, distribution: Distribution, fixed: bool = False) -> None:
        if not isinstance(distribution, Distribution):
            raise TypeError(
                "A torch.distributions prediction needs a torch.distributions prior, such as "
                f"Normal(training_targets.mean(), training_targets.std()); got a {type(distribution).__name__}."
            )
        if fixed and any(tensor.requires_grad for tensor in tensors_of(distribution)):
            raise ValueError(
                "A module's prior is fixed, so build it from detached tensors. To learn one, use label_information."
            )
        self.distribution = _without_validation(distribution) if fixed else distribution
        self._converted: dict[tuple[torch.device, torch.dtype], Distribution] = {}

    def like(self, target: Tensor) -> Distribution:
        key = target.device, target.dtype
        if is_traced():
            return moved_to(self.distribution, target.dtype, target.device)
        if key not in self._converted:
            with torch.inference_mode(False):
                self._converted[key] = moved_to(self.distribution, target.dtype, target.device)
        return self._converted[key]


def _without_validation(distribution: Distribution) -> Distribution:
    """A copy whose `log_prob` does not check its values again, which would wait for the GPU.

    A transformed distribution's base goes on checking, since only it knows the true support.
    """
    result = copy.copy(distribution)
    result._validate_args = False
    if not isinstance(distribution, TransformedDistribution):
        inner = {name: part for name, part in vars(result).items() if isinstance(part, Distribution)}
        vars(result).update({name: _without_validation(part) for name, part in inner.items()})
    return result


def _is_refused(valid: Tensor, message: str) -> bool:
    """Whether any value is invalid. Where that cannot be read, it is asserted instead."""
    if can_read(valid):
        return not valid.all()
    if torch.compiler.is_compiling() or not is_traced():  # vmap has no rule for assertions
        torch._assert_async(valid.all(), message + ".")
    return False
