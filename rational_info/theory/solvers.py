"""The least informative beliefs that meet constraints (Corollaries 12, 16 and 17), on a grid or on samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rational_info.theory.beliefs import Array, Belief, Samples, as_tensor, has_dtype
from rational_info.theory.dual import InfeasibleError, solve_multipliers
from rational_info.theory.finite import log_weights, tabulate
from rational_info.theory.inference import bayes
from rational_info.theory.inputs import prepare
from rational_info.theory.units import Unit, in_unit, units_per_nat


class Solution(NamedTuple):
    """r* ∝ q0 · exp(Σ λ_i f_i). Both parts are differentiable in the problem's inputs."""

    probabilities: Tensor  #: r*, a weight for each point
    multipliers: Tensor  #: λ, shaped as the targets

    @property
    def effective_size(self) -> Tensor:
        """How many equally weighted points r* is worth. With only a few, refine the grid or draw more samples."""
        return 1 / self.probabilities.square().sum()


def minimal_information(initial: Belief | Samples, kernels: Array, targets: Array) -> Solution:
    """The r that minimizes I_r[r‖q0] among those with E_r f_i = φ_i (Corollary 12).

    Args:
        initial: q0, as K weights that need not sum to 1, or as K `Samples` from it. Equal weights give Jaynes'
            maximum entropy.
        kernels: Each f_i at the K points, of shape (n, K); or (K,) for one constraint.
        targets: φ, of shape (n,); or a number.

    Raises:
        InfeasibleError: If no such r exists on these points.
        ConvergenceError: If it was not found.

    Example:
        >>> die = minimal_information(torch.ones(6), torch.arange(1, 7), 4.5)
        >>> die.probabilities
        tensor([0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475])
    """
    (log_initial,) = log_weights(initial)
    values = as_tensor(kernels).to(log_initial.device)
    if not values.isfinite().all():
        raise ValueError("Kernels must be finite, but some values are NaN or infinite.")
    if has_dtype(kernels) and values.is_floating_point():
        log_initial = log_initial.to(torch.promote_types(log_initial.dtype, values.dtype))
    return _solve(log_initial, values, targets, "")


def constrained_information(
    beliefs: Sequence[Belief], initial: Belief, targets: Array, unit: Unit = "bit", *, samples: Samples | None = None
) -> Solution:
    """The r nearest to q0 in whose view I_r[q_i‖q0] = φ_i: r ∝ q0 Π (q_i / q0)^λ_i (Corollary 16).

    Args:
        beliefs: The n beliefs q_i, each with a value at K points.
        initial: q0, likewise.
        targets: φ in `unit`, of shape (n,).
        samples: K points whose weights represent q0. With them, the beliefs may be any that have a density.
    """
    if samples is None:
        log_initial, *logs = log_weights(initial, *beliefs)
        weights = log_initial
    else:
        weights, log_initial, *logs = (table.log for table in tabulate(*prepare(samples, initial, *beliefs)))
    densities = torch.stack(torch.broadcast_tensors(*(log_belief - log_initial for log_belief in logs)))
    return _solve_information(weights, densities, torch.atleast_1d(as_tensor(targets)), unit)


def annealed_inference(prior: Belief | Samples, log_likelihood: Array, target: Array, unit: Unit = "bit") -> Solution:
    """r ∝ likelihood^λ · prior, with λ such that I_r[posterior‖prior] = φ (Corollary 17).

    φ is not KL(r‖prior). It rises with λ, from −KL(prior‖posterior) at 0 to KL(posterior‖prior) at 1.

    Args:
        prior: K weights, or K `Samples` from the prior.
        log_likelihood: Its value at each point, in nats.
        target: φ, in `unit`.
    """
    update = bayes(prior, log_likelihood)
    return _solve_information(update.log_prior, update.density, target, unit)


def _solve_information(log_initial: Tensor, densities: Tensor, targets: Array, unit: Unit) -> Solution:
    solution = _solve(log_initial, in_unit(densities, unit), targets, f" {unit}s")
    return solution._replace(multipliers=solution.multipliers * units_per_nat(unit))


def _solve(log_initial: Tensor, kernels: Tensor, targets: Array, unit_name: str) -> Solution:
    wanted = as_tensor(targets).to(kernels.device)
    if wanted.shape == (1,) and kernels.ndim == 1:
        kernels = kernels[None]
    if log_initial.ndim != 1 or wanted.ndim > 1 or kernels.shape != wanted.shape + log_initial.shape:
        raise ValueError(
            "One problem is solved at a time: K weights, n targets and n × K values to constrain. Got shapes "
            f"{tuple(log_initial.shape)}, {tuple(wanted.shape)} and {tuple(kernels.shape)}."
        )
    rounding = torch.finfo(kernels.dtype if kernels.is_floating_point() else torch.float64).eps
    rows, goals = torch.atleast_2d(kernels).double(), wanted.reshape(-1).double()
    # A finite target leaves no weight for a point where some belief is zero.
    allowed = (log_initial > -math.inf) & rows.isfinite().all(0)
    if not allowed.any():
        raise InfeasibleError("Every point is ruled out by one of the beliefs.")
    log_allowed, rows = log_initial[allowed].double(), rows[:, allowed]
    _check_ranges(rows.detach(), goals.detach(), unit_name)
    multipliers = solve_multipliers(log_allowed, rows, goals, rounding)
    weights = (log_allowed + multipliers @ (rows - goals[:, None])).softmax(0).to(log_initial.dtype)
    probabilities = torch.zeros_like(log_initial).masked_scatter(allowed, weights)
    return Solution(probabilities, multipliers.reshape(wanted.shape).to(log_initial.dtype))


def _check_ranges(kernels: Tensor, targets: Tensor, unit_name: str) -> None:
    ranges = zip(kernels.amin(1).tolist(), targets.tolist(), kernels.amax(1).tolist(), strict=True)
    for index, (low, target, high) in enumerate(ranges):
        if not (low < target < high or low == target == high):
            raise InfeasibleError(
                f"Constraint {index} asks for {target:.6g}{unit_name}, but on these points the feasible range is "
                f"from {low:.6g} to {high:.6g}{unit_name}, ends excluded."
            )
