"""Lagrange multipliers for expectation constraints, by minimizing the convex dual log Σ q0 exp(λ·(f − φ))."""

import torch
from torch import Tensor

_MOST_STEPS = 500
_TOLERANCE = 1e-11


class InfeasibleError(ValueError):
    """No distribution on the given points meets the constraints."""


class ConvergenceError(RuntimeError):
    """The solver stopped before the constraints were met."""


def solve_multipliers(log_initial: Tensor, kernels: Tensor, targets: Tensor, rounding: float) -> Tensor:
    """λ of shape (n,), from float64 log q0 (K,), f (n, K) and φ (n,). `rounding` is the relative error in f."""
    excess = kernels - targets[:, None]
    with torch.no_grad():
        basis = _orthonormal_basis(excess, rounding)
        solution = _minimize(log_initial, basis @ excess)
        weights = (log_initial + solution @ basis @ excess).softmax(0)
        missed = excess @ weights
        allowance = 1e3 * _TOLERANCE * (excess.abs() @ weights) + 16 * rounding * (kernels.abs() @ weights)
        if not (missed.abs() <= allowance).all():
            raise ConvergenceError(
                f"The solver stopped with the expectations off by {missed.tolist()}. The targets may lie on the edge "
                "of what is feasible together: move them inward, refine the points, or use float64."
            )
    if not (excess.requires_grad or log_initial.requires_grad):
        return solution @ basis
    # A Newton step of length zero, which carries the gradient of the implicit function.
    gradient, curvature = _moments((log_initial + solution @ basis @ excess).softmax(0), basis @ excess)
    return (solution - torch.linalg.pinv(curvature.detach(), hermitian=True) @ (gradient - gradient.detach())) @ basis


def _orthonormal_basis(excess: Tensor, rounding: float) -> Tensor:
    """Combinations of the constraints that are free of their units and of any redundancy."""
    size = excess.norm(dim=1)
    size = size.where(size > 0, 1)
    _, strengths, directions = torch.linalg.svd((excess / size[:, None]).T, full_matrices=False)
    kept = strengths > max(4 * rounding, 1e-13) * strengths[0]
    return directions[kept] / strengths[kept, None] / size


def _minimize(log_initial: Tensor, excess: Tensor) -> Tensor:
    """Newton's method, damped as Levenberg's since the curvature vanishes where one point holds all the weight."""
    multipliers = excess.new_zeros(len(excess))
    log_weights = log_initial.log_softmax(0)
    damping = 1.0
    for _ in range(_MOST_STEPS):
        weights = log_weights.exp()
        gradient, curvature = _moments(weights, excess)
        if (gradient.abs() <= _TOLERANCE * (excess.abs() @ weights)).all():
            break
        strengths, axes = torch.linalg.eigh(curvature)
        step = -axes @ (gradient @ axes / (strengths.clamp(min=0) + damping * gradient.norm() / excess.shape[1]))
        trial = log_weights + step @ excess
        change = trial.logsumexp(0)
        # Near the minimum the fall is lost in rounding, but by convexity a slope that is still downhill proves it.
        if change < 0 or step @ (excess @ trial.softmax(0)) <= 0:
            multipliers, log_weights, damping = multipliers + step, trial - change, damping / 4
        else:
            damping *= 8
        tilt = multipliers @ excess
        if tilt.max() < -1e-9 * tilt.abs().mean():  # a plane separates the targets from every point
            raise InfeasibleError(
                "Each constraint is feasible alone, but no distribution on these points meets them all together."
            )
    return multipliers


def _moments(weights: Tensor, excess: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient and Hessian of the dual: the mean and covariance of f − φ."""
    mean = excess @ weights
    centred = excess - mean[:, None]
    return mean, (centred * weights) @ centred.T
