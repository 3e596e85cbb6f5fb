"""The forms that a view or a belief can take."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, OneHotCategorical
from torch.distributions.utils import probs_to_logits
from torch.nn.functional import logsigmoid

from rational_info.theory.arithmetic import everywhere, log, log_complement, weighted

Array = Tensor | np.ndarray | Sequence[Any] | float


class Samples:
    """A view that gives each of some outcomes a weight: draws from MCMC, importance samples, the points of a grid.

    Args:
        values: The outcomes, of shape (S, *batch, *event), as ``distribution.sample((S,))`` gives them.
        weights: Their relative weights, of shape (S,) or (S, *batch); equal by default.
        log_weights: The logarithms of the weights, instead.
    """

    def __init__(self, values: Array, weights: Array | None = None, *, log_weights: Array | None = None) -> None:
        if weights is not None and log_weights is not None:
            raise ValueError("Give weights or log_weights, not both.")
        #: The parts that came with a precision and a device, which Python's numbers do not.
        self.typed = [torch.as_tensor(part) for part in (values, weights, log_weights) if has_dtype(part)]
        self.values = as_tensor(values)
        if self.values.ndim == 0 or len(self.values) == 0:
            raise ValueError("Samples need a first axis with at least one outcome. For a single one, use Observed.")
        if not everywhere(self.values.isfinite()):
            raise ValueError("Outcomes must be finite, but some are NaN or infinite.")
        if log_weights is not None:
            weights = widened(as_tensor(log_weights)).softmax(0)
        weights = torch.ones(len(self.values), dtype=torch.float64) if weights is None else widened(as_tensor(weights))
        if weights.shape[:1] != self.values.shape[:1]:
            raise ValueError(
                f"The first axis counts the samples, but the values have shape {tuple(self.values.shape)} "
                f"and the weights {tuple(weights.shape)}."
            )
        self.weights = weights / weights.sum(0)
        if not everywhere((weights >= 0) & self.weights.isfinite()):
            raise ValueError("Weights must be finite, non-negative and not all zero. For logarithms, use log_weights.")


class Observed(Samples):
    """The view of someone who has seen the outcome: a class index, or a value of shape (*batch, *event)."""

    def __init__(self, value: Array) -> None:
        super().__init__(as_tensor(value)[None] if has_dtype(value) else [value])


@dataclass(frozen=True)
class LogDensity:
    """A belief given by its logarithm, which need not be normalized.

    Args:
        log: Values of shape (..., K), one for each outcome; or a function from outcomes of shape
            (S, *batch, *event) to values of shape (S, *batch).
    """

    log: Array | Callable[[Tensor], Tensor]


View = Array | Distribution | Samples
#: A number stands for that density everywhere: 1 is the improper belief that entropy is measured against.
Belief = Array | Distribution | LogDensity


@dataclass(frozen=True)
class Table:
    """A value per outcome on the last axis, kept in the form it came in, since converting loses zeros or tails."""

    values: Tensor
    is_log: bool = False

    @property
    def probabilities(self) -> Tensor:
        return self.values.exp() if self.is_log else self.values

    @property
    def log(self) -> Tensor:
        return self.values if self.is_log else log(self.values)

    @property
    def possible(self) -> Tensor:
        return self.values > (-math.inf if self.is_log else 0)

    def expect(self, values: Tensor) -> Tensor:
        """The expectation of a value per outcome, in this view."""
        return weighted(self.probabilities, values, lambda: self.possible).sum(-1)


def has_dtype(values: Any) -> bool:
    return isinstance(values, Tensor | np.ndarray)


def as_tensor(values: Any) -> Tensor:
    # Through NumPy, Python's floats keep every digit until it is known what precision they will meet.
    return values if isinstance(values, Tensor) else torch.as_tensor(np.array(values))


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def is_table(belief: Any) -> bool:
    return isinstance(belief, (Table, Categorical, OneHotCategorical, Bernoulli))


def as_table(belief: Any) -> Table:
    if isinstance(belief, Table):
        return belief
    if isinstance(belief, Bernoulli):
        # Stacked on the first axis, since a sum over a contiguous axis of two is slow.
        return Table(torch.stack(log_chances(belief)).movedim(0, -1), is_log=True)
    categorical = getattr(belief, "_categorical", belief)
    return Table(categorical.logits, is_log=True) if _has_own_logits(categorical) else Table(categorical.probs)


def log_chances(trial: Any) -> tuple[Tensor, Tensor]:
    """log(1 − p) and log p, for the distributions that are made from the probability or logit of a success."""
    if _has_own_logits(trial):
        return logsigmoid(-trial.logits), logsigmoid(trial.logits)
    return log_complement(trial.probs), log(trial.probs)


def _has_own_logits(distribution: Any) -> bool:
    """Whether it was made from logits. Those that torch derives from probabilities have lost their zeros."""
    known = [name for name in vars(distribution) if name in ("probs", "logits")]
    if known != ["probs", "logits"] or getattr(distribution, "_param", None) is distribution.probs:
        return known[0] == "logits"
    # `expand` copies both and forgets which came first.
    derived = probs_to_logits(distribution.probs, is_binary=not isinstance(distribution, Categorical))
    return not everywhere(derived == distribution.logits)
