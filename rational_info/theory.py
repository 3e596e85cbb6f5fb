"""Theorem 1: information is a change of belief, measured in a view."""

import math
from typing import Literal

import torch
from torch import Tensor

Unit = Literal["bit", "nat"]

#: How far from 1 a distribution may sum: room for bfloat16, or for figures rounded to three decimals.
SUM_TOLERANCE = 0.01


def units_per_nat(unit: Unit) -> float:
    if unit not in ("bit", "nat"):
        raise ValueError(f"unit must be 'bit' or 'nat', not {unit!r}.")
    return 1 / math.log(2) if unit == "bit" else 1.0


def is_distribution(probabilities: Tensor, dim: int) -> Tensor:
    """Whether each slice along `dim` is non-negative and sums to 1."""
    return (probabilities.amin(dim) >= 0) & ((probabilities.sum(dim) - 1).abs() <= SUM_TOLERANCE)


def information(view: Tensor, updated: Tensor, initial: Tensor, unit: Unit = "bit") -> Tensor:
    """The information gained from `initial` to `updated` belief, as `view` sees it.

        I_r[q1‖q0] = Σ r log(q1 / q0)

    Outcomes that the view rules out add nothing. The two beliefs need not sum to 1.

    Args:
        view: r, probabilities of shape (..., K).
        updated: q1, of shape (..., K).
        initial: q0, of shape (..., K). The leading axes of all three broadcast.
        unit: "bit" or "nat".

    Example:
        >>> heads, fair = torch.tensor([1.0, 0.0]), torch.tensor([0.5, 0.5])
        >>> information(heads, torch.tensor([0.125, 0.875]), fair)  # belief moved the wrong way
        tensor(-2.)
    """
    beliefs = [torch.as_tensor(belief) for belief in (view, updated, initial)]
    if len({belief.shape[-1:] for belief in beliefs}) > 1 or beliefs[0].ndim == 0:
        shapes = ", ".join(str(tuple(belief.shape)) for belief in beliefs)
        raise ValueError(f"The view and both beliefs need the same outcomes on their last axis; got shapes {shapes}.")
    view, updated, initial = (belief.to(torch.promote_types(belief.dtype, torch.float32)) for belief in beliefs)
    if not is_distribution(view, -1).all():
        raise ValueError("The view must be non-negative and sum to 1 along its last axis.")
    if not ((updated >= 0) & (initial >= 0)).all():
        raise ValueError("Beliefs must be non-negative probabilities, not logits.")
    possible = view > 0
    if (possible & (updated == 0) & (initial == 0)).any():
        raise ValueError("Both beliefs rule out an outcome that the view allows, so information is undefined.")
    # Masked before the logarithm, since a NaN masked after it would still reach the gradient.
    density = updated.where(possible, 1).log() - initial.where(possible, 1).log()
    return (view * density).sum(-1) * units_per_nat(unit)
