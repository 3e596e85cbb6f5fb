"""Arithmetic that is exact at zero and infinity, in values and in gradients."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def everywhere(condition: Tensor) -> bool:
    # What torch.distributions validates with: unlike Tensor.all, it can be read under vmap.
    return bool(torch._is_all_true(condition))


def is_finite(values: Tensor) -> bool:
    """Whether all values are surely finite. A sum tells that several times faster than a mask."""
    return everywhere(values.detach().sum().abs() < math.inf)


def is_non_negative(values: Tensor) -> bool:
    return values.numel() == 0 or everywhere(values.detach().min() >= 0)


def log(values: Tensor) -> Tensor:
    """The logarithm, with a gradient of 0 at 0 rather than the NaN that would survive any later mask."""
    if not values.requires_grad:
        return values.log()
    positive = values > 0
    return values.where(positive, 1).log().where(positive, -math.inf)


def log_complement(values: Tensor) -> Tensor:
    """log(1 − values), with the same care at 1."""
    if not values.requires_grad:
        # A logarithm corrected for the rounding of its argument is as accurate as log1p, and faster on a CPU.
        rounded = 1 - values
        return rounded.log() + ((1 - rounded - values) / rounded).nan_to_num(0)
    below = values < 1
    return (-values.where(below, 0)).log1p().where(below, -math.inf)


def logsumexp(values: Tensor, dim: int = -1) -> Tensor:
    """As torch's, whose gradient is NaN where every term is −inf."""
    empty = values.isneginf().all(dim, keepdim=True)
    return values.masked_fill(empty, 0).logsumexp(dim).masked_fill(empty.squeeze(dim), -math.inf)


def weighted(weights: Tensor, values: Tensor, possible: Callable[[], Tensor] | None = None) -> Tensor:
    """weights × values, where an impossible outcome adds nothing even if its value is infinite or undefined.

    `possible` finds the outcomes that count, where that is more than the positive weights: some may have underflowed.
    """
    if is_finite(values):
        return weights * values
    finite = values.nan_to_num(0, 0, 0)
    unbounded = (values - finite).detach().where(weights > 0 if possible is None else possible(), 0)
    return unbounded.addcmul(weights, finite)
