"""Theorem 1: information is a change of belief, measured in a view."""

import math
from typing import Any

import torch
from torch import Tensor

from rational_info.theory.arithmetic import everywhere, is_finite
from rational_info.theory.beliefs import Belief, View
from rational_info.theory.finite import finite_information, is_enumerable, is_listed
from rational_info.theory.inputs import batch_shape, prepare, tensors_of
from rational_info.theory.rules import NoExactRule, rules_for
from rational_info.theory.units import Unit, in_unit


def information(view: View, updated: Belief, initial: Belief, unit: Unit = "bit") -> Tensor:
    """The information gained from `initial` to `updated` belief, as `view` sees it.

        I_r[q1‖q0] = E_r log(q1 / q0)

    Outcomes that the view rules out add nothing. Among the rest, one that `updated` rules out gives −inf, and one
    that `initial` rules out gives +inf. The result is exact and differentiable, and batch axes broadcast.

    Args:
        view: r, as probabilities of shape (..., K), a Distribution, `Observed(value)` or `Samples(values, weights)`.
        updated: q1, as probabilities of shape (..., K), a Distribution, a `LogDensity`, or a number for a constant
            density. It need not be normalized.
        initial: q0, likewise.
        unit: "bit" or "nat".

    Raises:
        NoExactRule: If no closed form is known. `estimate_information` then gives a Monte Carlo estimate.

    Example:
        >>> heads, fair = torch.tensor([1.0, 0.0]), torch.tensor([0.5, 0.5])
        >>> information(heads, torch.tensor([0.125, 0.875]), fair)  # belief moved the wrong way
        tensor(-2.)
        >>> Normal = torch.distributions.Normal
        >>> information(Normal(1.0, 0.1), Normal(1.0, 0.5), Normal(0.0, 1.0))
        tensor(1.6997)
    """
    return in_unit(exact_nats(*prepare(view, updated, initial)), unit)


def exact_nats(view: Any, updated: Any, initial: Any) -> Tensor:
    """Theorem 1 on arguments that have been prepared."""
    if not is_listed(view):
        types: tuple[type, ...] = type(view), type(updated), type(initial)
        for rule in rules_for(types):
            if (nats := rule(view, updated, initial)) is not NotImplemented:
                return nats
    if is_enumerable(view):
        return defined(finite_information(view, updated, initial))
    if not isinstance(updated, float):
        # Additivity, through the constant belief: a difference of two cross entropies.
        return defined(exact_nats(view, 1.0, initial) - exact_nats(view, 1.0, updated))
    if isinstance(initial, float):
        return constant(math.log(updated / initial), view)
    raise NoExactRule(
        f"No closed form is known for a {type(initial).__name__} belief in a {type(view).__name__} view. "
        "Call estimate_information(view, updated, initial) for a Monte Carlo estimate with its standard error, "
        "or add a rule with register_cross_entropy."
    )


def constant(value: float, *distributions: Any) -> Tensor:
    """`value` for each member of the distributions' batch."""
    like = next((tensor for tensor in tensors_of(distributions[0]) if tensor.is_floating_point()), torch.empty(0))
    return like.new_full(batch_shape(*distributions), value)


def defined(nats: Tensor) -> Tensor:
    if not is_finite(nats) and not everywhere(~nats.isnan()):
        raise ValueError(
            "Information is undefined, as inf − inf: both beliefs rule out outcomes that the view allows, its tails "
            "are too heavy for both, or an argument holds NaN. Let the initial belief cover the view."
        )
    return nats
