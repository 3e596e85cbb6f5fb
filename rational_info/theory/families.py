"""Closed forms for the families of torch.distributions, in nats. Importing this module registers them.

The log density of an exponential family is linear in a few statistics of the outcome. A rule therefore asks of the
view only their expectations, and often serves views from other families too.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch import distributions as td
from torch.distributions.utils import euler_constant

from rational_info.theory.arithmetic import everywhere, is_finite
from rational_info.theory.beliefs import log_chances
from rational_info.theory.densities import Counts, linear_part, sum_last
from rational_info.theory.inputs import is_discrete
from rational_info.theory.rules import register_cross_entropy, register_information
from rational_info.theory.theorem import constant, defined, exact_nats

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

Gaussian = td.MultivariateNormal | td.LowRankMultivariateNormal
_OnTheLine = td.Normal | td.Laplace | td.Cauchy | td.StudentT | td.Gumbel
_OnTheHalfLine = td.Gamma | td.Exponential | td.LogNormal | td.HalfNormal
_Positive = _OnTheHalfLine | td.Beta

# Gaussian beliefs


@register_cross_entropy(td.Distribution, td.Normal)
def _normal(view: td.Distribution, belief: td.Normal) -> Any:
    if not (moments := _moments(view)):
        return NotImplemented
    mean, stddev = moments
    heavy = ~stddev.isfinite()  # tails that leave no variance, and perhaps no mean
    shift, spread = mean.masked_fill(heavy, 0) - belief.loc, stddev.masked_fill(heavy, 0)
    squares = (shift / belief.scale).square() + (spread / belief.scale).square()
    return (squares / 2 + belief.scale.log() + LOG_ROOT_TWO_PI).masked_fill(heavy, math.inf)


@register_information(td.Distribution, td.Normal, td.Normal)
def _normals(view: td.Distribution, updated: td.Normal, initial: td.Normal) -> Any:
    """Two cross entropies would cancel each other's digits far from the beliefs, and be inf − inf in heavy tails."""
    if not (moments := _moments(view)):
        return NotImplemented
    mean, stddev = moments
    step = (updated.loc - initial.loc) / updated.scale
    widening = (updated.scale - initial.scale) / updated.scale / initial.scale  # the fall in 1 / scale
    is_heavy = ~stddev.isfinite()
    # Without a mean, only equal beliefs have a finite answer, and any stand-in gives it.
    centre, spread = mean.where(mean.isfinite(), 0), stddev.masked_fill(is_heavy, 0)
    before, after = (centre - initial.loc) / initial.scale, (centre - updated.loc) / updated.scale
    squares = ((centre - initial.loc) * widening + step) * (before + after)
    squares = squares + (spread * widening) * (spread / initial.scale + spread / updated.scale)
    nats = squares / 2 + (initial.scale / updated.scale).log()
    unbounded = torch.where(widening != 0, widening * math.inf, (step * mean).where(~mean.isfinite() & (step != 0), 0))
    return defined(nats + unbounded.detach().where(is_heavy, 0))


def _moments(view: td.Distribution) -> tuple[Tensor, Tensor] | None:
    """The mean and standard deviation, where torch knows them."""
    if isinstance(getattr(view, "component_distribution", view), td.VonMises):  # its own are circular
        return None
    try:
        return view.mean, view.stddev
    except NotImplementedError:
        return None


@register_cross_entropy(_Positive, td.HalfNormal)
def _half_normal(view: td.Distribution, belief: td.HalfNormal) -> Tensor:
    return _normal(view, belief.base_dist) - math.log(2)


@register_cross_entropy(td.LogNormal, td.LogNormal)
def _log_normal(view: td.LogNormal, belief: td.LogNormal) -> Tensor:
    return _normal(view.base_dist, belief.base_dist) + view.loc


@register_cross_entropy(Gaussian | td.Independent, Gaussian)
def _multivariate_normal(view: td.Distribution, belief: Gaussian) -> Any:
    if isinstance(view, td.Independent) and (
        view.base_dist.event_shape or is_discrete(view) or not _moments(view.base_dist)
    ):
        return NotImplemented
    spread = torch.linalg.solve_triangular(scale_tril(belief), scale_tril(view), upper=False)
    return spread.square().sum((-2, -1)) / 2 - belief.log_prob(view.mean)


def scale_tril(gaussian: td.Distribution) -> Tensor:
    """The Cholesky factor of the covariance, held once if the whole batch shares it."""
    if isinstance(gaussian, td.MultivariateNormal):
        return gaussian._unbroadcasted_scale_tril
    return gaussian.scale_tril if isinstance(gaussian, Gaussian) else gaussian.stddev.diag_embed()


# Other continuous beliefs


@register_cross_entropy(_Positive, td.Exponential)
def _exponential(view: td.Distribution, belief: td.Exponential) -> Tensor:
    return belief.rate * view.mean - belief.rate.log()


@register_cross_entropy(_Positive, td.Gamma)
def _gamma(view: td.Distribution, belief: td.Gamma) -> Tensor:
    shape, rate = belief.concentration, belief.rate
    return shape.lgamma() - shape * rate.log() - (shape - 1) * _mean_log(view) + rate * view.mean


def _mean_log(view: Any) -> Tensor:
    match view:
        case td.Gamma():
            return view.concentration.digamma() - view.rate.log()
        case td.Exponential():
            return -euler_constant - view.rate.log()
        case td.HalfNormal():
            return view.scale.log() - (euler_constant + math.log(2)) / 2
        case td.Beta():
            return view.concentration1.digamma() - (view.concentration1 + view.concentration0).digamma()
        case _:
            return view.loc


@register_cross_entropy(td.Dirichlet, td.Dirichlet)
def _dirichlet(view: td.Dirichlet, belief: td.Dirichlet) -> Tensor:
    mean_log = view.concentration.digamma() - view.concentration.sum(-1, keepdim=True).digamma()
    counts = belief.concentration
    return (counts.lgamma() - (counts - 1) * mean_log).sum(-1) - counts.sum(-1).lgamma()


@register_cross_entropy(td.Beta, td.Beta)
def _beta(view: td.Beta, belief: td.Beta) -> Tensor:
    return _dirichlet(view._dirichlet, belief._dirichlet)


@register_cross_entropy(td.Laplace | td.Normal, td.Laplace)
def _laplace(view: td.Laplace | td.Normal, belief: td.Laplace) -> Tensor:
    shift = (view.loc - belief.loc) / view.scale
    if isinstance(view, td.Laplace):
        shift = shift.where(shift >= 0, -shift)  # `abs` would lose the curvature at 0, which is the Fisher matrix
        distance = shift + (-shift).exp()
    else:
        distance = shift * (shift / math.sqrt(2)).erf() + math.sqrt(2 / math.pi) * (-shift.square() / 2).exp()
    return distance * view.scale / belief.scale + (2 * belief.scale).log()


@register_cross_entropy(td.Cauchy, td.Cauchy)
def _cauchy(view: td.Cauchy, belief: td.Cauchy) -> Tensor:
    return 2 * torch.hypot(view.loc - belief.loc, view.scale + belief.scale).log() - (belief.scale / math.pi).log()


@register_cross_entropy(_OnTheLine | _Positive | td.Uniform, td.Uniform)
def _uniform(view: td.Distribution, belief: td.Uniform) -> Tensor:
    low, high = getattr(view.support, "lower_bound", -math.inf), getattr(view.support, "upper_bound", math.inf)
    covered = (belief.low <= low) & (belief.high >= high)
    return (belief.high - belief.low).log().where(covered, constant(math.inf, view, belief))


@register_cross_entropy(_OnTheLine, _Positive)
@register_cross_entropy(_OnTheHalfLine, td.Beta)
def _ruled_out(view: td.Distribution, belief: td.Distribution) -> Tensor:
    return constant(math.inf, view, belief)


@register_information(td.InverseGamma, td.InverseGamma, td.InverseGamma)
def _inverse_gamma(view: td.InverseGamma, updated: td.InverseGamma, initial: td.InverseGamma) -> Tensor:
    # A change of coordinates leaves a ratio of densities as it was.
    return exact_nats(view.base_dist, updated.base_dist, initial.base_dist)


# Counts


@register_cross_entropy(Counts, td.Geometric)
def _geometric(view: Counts, belief: td.Geometric) -> Tensor:
    return -linear_part(belief, _mean_count(view))


@register_information(Counts, Counts, Counts)
def _counts(view: Counts, updated: Counts, initial: Counts) -> Any:
    """Beliefs of one family and one total count share the factorials, whose expectation has no closed form."""
    if type(updated) is not type(initial) or not _have_one_total(updated, initial):
        return NotImplemented
    is_bounded = isinstance(updated, td.Binomial | td.Multinomial)
    if is_bounded and not (type(view) is type(updated) and _have_one_total(view, updated)):
        return NotImplemented
    mean = _mean_count(view)
    return defined(linear_part(updated, mean) - linear_part(initial, mean))


def _mean_count(view: Counts) -> Tensor:
    if not isinstance(view, td.Geometric | td.NegativeBinomial):
        return view.mean
    failure, success = log_chances(view)  # their own means lose the smallest chances to clamping and rounding
    return (failure - success).exp() if isinstance(view, td.Geometric) else view.total_count * (success - failure).exp()


def _have_one_total(*beliefs: Counts) -> bool:
    first, second = (torch.as_tensor(getattr(belief, "total_count", 0)) for belief in beliefs)
    # Totals that are equal now still differ in their gradients.
    return not (first.requires_grad or second.requires_grad) and everywhere(first == second)


# Independent coordinates (Postulate 2)


@register_information(td.Independent | Gaussian, td.Independent | float, td.Independent | float)
def _independent(view: td.Distribution, updated: Any, initial: Any) -> Any:
    """Beliefs that are products need only the marginals of the view."""
    marginals = factors(view)
    beliefs = [factors(updated), factors(initial)]
    if any(belief.event_shape != marginals.event_shape for belief in beliefs if not isinstance(belief, float)):
        return NotImplemented
    axes = len(view.event_shape) - len(marginals.event_shape)
    share = 1 / view.event_shape[:axes].numel()
    beliefs = [belief**share if isinstance(belief, float) else belief for belief in beliefs]
    return defined(sum_last(exact_nats(marginals, *beliefs), axes))


def factors(product: Any) -> Any:
    """The marginals of a product or of a Gaussian, as one batch."""
    if isinstance(product, Gaussian):
        return td.Normal(product.mean, product.stddev, validate_args=False)
    while isinstance(product, td.Independent):
        product = product.base_dist
    return product


# Where the view is also a belief, torch has the formula, and shares work between its two halves.

_Continuous = _OnTheLine | _Positive | Gaussian | td.Dirichlet | td.Uniform


@register_cross_entropy(_Continuous | td.Distribution, _Continuous | td.Distribution)
def _entropy(view: td.Distribution, belief: td.Distribution) -> Any:
    if view is not belief or is_discrete(view):  # for discrete families it clamps small probabilities
        return NotImplemented
    try:
        return view.entropy()
    except NotImplementedError:
        return NotImplemented


def _normal_kl(view: td.Normal, initial: Any) -> Tensor:
    """In fewer passes than torch's, which pays for the checks and the change of unit."""
    ratio, shift = view.scale / initial.scale, (view.loc - initial.loc) / initial.scale
    return (-0.5 - ratio.log()).addcmul(ratio, ratio, value=0.5).addcmul(shift, shift, value=0.5)


def _kl_divergence(view: td.Distribution, updated: td.Distribution, initial: td.Distribution) -> Any:
    if view is not updated:
        return NotImplemented
    nats = _normal_kl(view, initial) if isinstance(view, td.Normal) else td.kl_divergence(view, initial)
    return nats if is_finite(nats) else NotImplemented  # its NaN and inf may be artefacts of zeros or overflow


for _family in (
    td.Normal,
    td.Laplace,
    td.Gumbel,
    td.Gamma,
    td.Exponential,
    td.Beta,
    td.Dirichlet,
    td.Poisson,
    Gaussian,
):
    register_information(_family, _family, _family)(_kl_divergence)
