"""The familiar measures, each of them Theorem 1 with particular arguments."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, MultivariateNormal

from rational_info.theory.arithmetic import logsumexp
from rational_info.theory.beliefs import Array, Belief, LogDensity, Observed, Table, View
from rational_info.theory.families import scale_tril
from rational_info.theory.inputs import harmonize, prepare
from rational_info.theory.theorem import information
from rational_info.theory.units import Unit

#: What can be both a view and a belief.
Proper = Array | Distribution
Joint = Array | MultivariateNormal


def realization_information(outcome: Array, belief: Belief, unit: Unit = "bit") -> Tensor:
    """I_ž[1‖q] = −log q(ž): the surprise of seeing `outcome`, a class index or a value (Corollary 4).

    Example:
        >>> realization_information(2, [0.5, 0.25, 0.25])
        tensor(2.)
    """
    return information(Observed(outcome), 1, belief, unit)


def cross_entropy(view: View, belief: Belief, unit: Unit = "bit") -> Tensor:
    """I_r[1‖q]: the surprise that `view` expects `belief` to meet (Corollary 5)."""
    return information(view, 1, belief, unit)


def entropy(belief: Proper, unit: Unit = "bit") -> Tensor:
    """I_q[1‖q]: the surprise that a belief expects for itself (Corollary 6); differential entropy if continuous.

    Example:
        >>> entropy([0.5, 0.25, 0.25, 0.0])
        tensor(1.5000)
    """
    return information(belief, 1, belief, unit)


def kl_divergence(updated: Proper, initial: Belief, unit: Unit = "bit") -> Tensor:
    """I_q1[q1‖q0]: a change of belief, seen from where it ends (§4.2)."""
    return information(updated, updated, initial, unit)


def lindley_information(updated: Proper, initial: Proper, unit: Unit = "bit") -> Tensor:
    """I_q0[1‖q0] − I_q1[1‖q1]: the fall in entropy (§4.2). Its two terms have different views."""
    prepare(updated, initial)
    return entropy(initial, unit) - entropy(updated, unit)


def mutual_information(joint: Joint, unit: Unit = "bit", *, split: int | None = None) -> Tensor:
    """I_p(z,w)[p(z,w)‖p(z)p(w)]: what observing w is expected to tell about z (Corollary 8).

    Args:
        joint: Probabilities of shape (..., Z, W), or a MultivariateNormal.
        split: For a MultivariateNormal, how many of its first coordinates are z.

    Example:
        >>> mutual_information([[0.5, 0.0], [0.0, 0.5]])
        tensor(1.)
    """
    (pairs,) = _joints(split, joint)
    if split is not None:
        is_z = torch.arange(pairs.event_shape[0], device=pairs.loc.device) < split
        apart = pairs.covariance_matrix * (is_z[:, None] == is_z)
        return kl_divergence(pairs, MultivariateNormal(pairs.loc, apart, validate_args=False), unit)
    pairs = Table(prepare(pairs.values.flatten(-2))[0].values.reshape(pairs.values.shape))
    # In logarithms, where the product of two small marginals cannot underflow.
    log_product = logsumexp(pairs.log, -1)[..., :, None] + logsumexp(pairs.log, -2)[..., None, :]
    return kl_divergence(pairs.values.flatten(-2), LogDensity(log_product.flatten(-2)), unit)


def conditional_information(
    view: Joint, updated: Joint, initial: Joint, unit: Unit = "bit", *, split: int | None = None
) -> Tensor:
    """E_r(z) I_r(w|z)[q1(w|z)‖q0(w|z)]: the information about w that is left once z is known (Corollary 1).

    The arguments are joint distributions of z and w, as for `mutual_information`. A belief may also be a number:
    ``conditional_information(joint, 1, joint)`` is conditional entropy.
    """
    r, q1, q0 = _joints(split, view, updated, initial)
    if split is None:
        return information(r.values.flatten(-2), _conditional(q1), _conditional(q0), unit)
    about_z = information(_marginal(r, split), _marginal(q1, split), _marginal(q0, split), unit)
    return information(r, q1, q0, unit) - about_z


def _conditional(pairs: Table | float) -> LogDensity | float:
    if isinstance(pairs, float):
        return pairs
    marginal = logsumexp(pairs.log, -1)[..., None]
    return LogDensity((pairs.log - marginal.masked_fill(marginal == -math.inf, 0)).flatten(-2))


def _marginal(joint: MultivariateNormal | float, split: int) -> MultivariateNormal | float:
    if isinstance(joint, float):
        return 1.0
    factor = scale_tril(joint)[..., :split, :split]
    return MultivariateNormal(joint.loc[..., :split], scale_tril=factor, validate_args=False)


def _joints(split: int | None, *arguments: Any) -> list[Any]:
    joints = harmonize(*arguments)
    given = [joints[0], *(joint for joint in joints[1:] if not isinstance(joint, float))]
    if split is None:
        if not all(isinstance(joint, Table) and not joint.is_log and joint.values.ndim > 1 for joint in given):
            raise ValueError("Expected joint probabilities of shape (..., Z, W), or a MultivariateNormal with split=.")
        if len(shapes := {tuple(joint.values.shape[-2:]) for joint in given}) > 1:
            raise ValueError(f"Joint probabilities need the same last two axes; got {sorted(shapes)}.")
    elif not all(isinstance(joint, MultivariateNormal) and 0 < split < joint.event_shape[0] for joint in given):
        raise ValueError(f"split={split} needs MultivariateNormals, and must leave a coordinate on each side.")
    return joints
