"""Information density, and the distances between beliefs that it gives (Definitions 1 to 3)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch import distributions as td

from rational_info.theory.arithmetic import log, logsumexp
from rational_info.theory.beliefs import Array, Belief, Observed, Table, View, as_table, is_table
from rational_info.theory.densities import sum_last
from rational_info.theory.families import Gaussian, factors, scale_tril
from rational_info.theory.finite import is_enumerable, tabulate
from rational_info.theory.inputs import harmonize, prepare
from rational_info.theory.rules import NoExactRule
from rational_info.theory.theorem import defined, exact_nats, information
from rational_info.theory.units import Unit, in_unit, units_per_nat


def information_density(updated: Belief, initial: Belief, at: Array | None = None, unit: Unit = "bit") -> Tensor:
    """log(q1 / q0): the information in the view of someone who has seen the outcome (Definition 1, Corollary 9).

    Args:
        at: Outcomes, shaped as for `log_prob`. By default, every outcome of a table, on the last axis.

    Example:
        >>> information_density([0.125, 0.875], [0.5, 0.5])
        tensor([-2.0000,  0.8074])
    """
    if at is not None:
        return information(Observed(at), updated, initial, unit)
    beliefs = harmonize(updated, initial)
    table = next((as_table(belief) for belief in beliefs if is_table(belief)), None)
    if table is None:
        raise ValueError("These beliefs do not list their outcomes: say where with at=.")
    every_outcome = table.values.new_zeros(table.values.shape[-1]).softmax(0)
    return in_unit(tabulate_density(*prepare(every_outcome, *beliefs))[1], unit)


def pseudometric(view: View, updated: Belief, initial: Belief, p: float = 2, unit: Unit = "bit") -> Tensor:
    """(E_r |log(q1 / q0)|^p)^(1/p): the distance between two beliefs, where the view looks (Definition 2).

    Exact in finite views for any p from 1 to inf, and among Gaussians for p = 2.

    Example:
        >>> pseudometric([0.5, 0.5, 0.0], [0.25, 0.5, 0.25], [0.5, 0.25, 0.25], p=1)
        tensor(1.)
    """
    check_power(p)
    view, updated, initial = prepare(view, updated, initial)
    if is_enumerable(view):
        return in_unit(norm(*tabulate_density(view, updated, initial), p), unit)
    if p != 2:
        raise NoExactRule("In a view that is not finite, only p=2 is exact. Call estimate_pseudometric instead.")
    square = _gaussian_variance(view, updated, initial) + exact_nats(view, updated, initial).square()
    return in_unit((log(square) / 2).exp(), unit)


def information_variance(view: View, updated: Belief, initial: Belief, unit: Unit = "bit") -> Tensor:
    """Var_r log(q1 / q0), in the unit squared (Definition 3). Its square root is a pseudometric.

    Exact in finite views and among Gaussians. It is inf where the information is infinite.
    """
    view, updated, initial = prepare(view, updated, initial)
    if is_enumerable(view):
        weights, density = tabulate_density(view, updated, initial)
        return weights.expect(squared_deviation(weights, density)) * units_per_nat(unit) ** 2
    return _gaussian_variance(view, updated, initial) * units_per_nat(unit) ** 2


def check_power(p: float) -> None:
    if not p >= 1:
        raise ValueError(f"p must be at least 1, or the triangle inequality fails; got {p}.")


def tabulate_density(view: Any, updated: Any, initial: Any) -> tuple[Table, Tensor]:
    """The weight and the information density, in nats, of each outcome of a finite view."""
    weights, after, before = tabulate(view, updated, initial)
    density = after.log - before.log
    return weights, defined(density.where(weights.possible, 0))


def norm(weights: Table, density: Tensor, p: float) -> Tensor:
    if p == math.inf:
        return density.abs().amax(-1)
    # In logarithms, so that a high power neither overflows nor has an infinite slope at 0.
    log_terms = weights.log + p * log(density.nan_to_num(0, 0, 0).abs())
    return (logsumexp(log_terms) / p).exp().masked_fill(density.isinf().any(-1), math.inf)


def squared_deviation(weights: Table, density: Tensor) -> Tensor:
    finite = density.nan_to_num(0, 0, 0)
    return (finite - weights.expect(finite)[..., None]).square().masked_fill(density.isinf(), math.inf)


def _gaussian_variance(view: Any, updated: Any, initial: Any) -> Tensor:
    """With z = mean + L ε for a standard normal ε, the density is a constant + slope·ε + ε·curvature·ε / 2."""
    parts = [part for part in (view, updated, initial) if not isinstance(part, float)]
    if not all(isinstance(factors(part), td.Normal) for part in parts):
        raise NoExactRule(
            "Outside finite views, only Gaussians have an exact variance or pseudometric. "
            "Call estimate_variance or estimate_pseudometric for a Monte Carlo estimate with its standard error."
        )
    is_diagonal = not any(isinstance(part, Gaussian) for part in parts)

    def matrices(part: Any) -> tuple[Tensor, Tensor]:
        """The mean as a column, and L. Independent coordinates are a batch of 1 × 1 problems."""
        if is_diagonal:
            return part.mean[..., None, None], part.stddev[..., None, None]
        return part.mean[..., None], scale_tril(part)

    mean, factor = matrices(view)
    slope, curvature = torch.zeros_like(mean), torch.zeros_like(factor)
    for sign, belief in ((-1, updated), (1, initial)):
        if not isinstance(belief, float):
            centre, spread = matrices(belief)
            shift, stretch = (torch.linalg.solve_triangular(spread, b, upper=False) for b in (mean - centre, factor))
            slope, curvature = slope + sign * stretch.mT @ shift, curvature + sign * stretch.mT @ stretch
    variance = slope.square().sum((-2, -1)) + curvature.square().sum((-2, -1)) / 2
    return sum_last(variance, len(view.event_shape) if is_diagonal else 0)
