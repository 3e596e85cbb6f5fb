"""Information in inference: about the model, about its predictions, and when to distrust it (§5 and §6.1)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rational_info.theory.arithmetic import everywhere, log, logsumexp
from rational_info.theory.beliefs import Array, Belief, LogDensity, Observed, Samples, View, as_tensor
from rational_info.theory.finite import listed, log_weights
from rational_info.theory.inputs import harmonize, prepare
from rational_info.theory.measures import Proper, kl_divergence
from rational_info.theory.theorem import information
from rational_info.theory.units import Unit, in_unit, units_per_nat


class InferenceBounds(NamedTuple):
    """After Bayesian inference, generative ≤ model ≤ label."""

    generative: Tensor
    model: Tensor
    label: Tensor


class HyperPosterior(NamedTuple):
    """Belief in models and hyper-parameters together, with the information that each setting would have gained."""

    joint: Tensor  #: p(θ, λ, ψ | data), of shape (*settings, K)
    model_information: Tensor
    predictive_information: Tensor

    @property
    def models(self) -> Tensor:
        """p(θ | data), of shape (K,)."""
        return self.joint.reshape(-1, self.joint.shape[-1]).sum(0)

    @property
    def settings(self) -> Tensor:
        """p(λ, ψ | data)."""
        return self.joint.sum(-1)


def model_information(updated: Proper, initial: Belief, unit: Unit = "bit", *, view: View | None = None) -> Tensor:
    """I_r(θ)[q1(θ)‖q0(θ)]: what was learned about the parameters, by default in the updated view (Definition 6)."""
    return information(updated if view is None else view, updated, initial, unit)


def predictive_belief(belief: View, predictions: Proper) -> Tensor:
    """q(y) = Σ_θ q(θ) p(y|θ), from weights of shape (..., K) for K models and their predictions, (..., K, Y)."""
    by_model, by_label = (listed(*prepare(part)).probabilities for part in harmonize(belief, predictions))
    if by_label.shape[-2:-1] != by_model.shape[-1:]:
        raise ValueError(
            f"Expected a prediction for each of {by_model.shape[-1]} models, on the last axis but one; "
            f"got shape {tuple(by_label.shape)}."
        )
    return (by_model[..., None] * by_label).sum(-2)


def predictive_generative_information(updated: View, initial: View, predictions: Proper, unit: Unit = "bit") -> Tensor:
    """I_q1(y)[q1(y)‖q0(y)]: what a change of belief in models is expected to tell about new labels (Definition 9).

    The arguments are those of `predictive_belief`. Where the two predictive distributions are at hand, this is
    their `kl_divergence`.
    """
    return kl_divergence(predictive_belief(updated, predictions), predictive_belief(initial, predictions), unit)


def inference_bounds(
    observed: Array,
    *,
    prior: Belief,
    posterior: Proper,
    prior_predictive: Belief,
    posterior_predictive: Proper,
    unit: Unit = "bit",
) -> InferenceBounds:
    """Model information between its lower and upper bound (Corollaries 13 to 15).

    Args:
        observed: All the data that turned `prior` into `posterior`, as one outcome of the predictive distributions.
    """
    return InferenceBounds(
        generative=kl_divergence(posterior_predictive, prior_predictive, unit),
        model=model_information(posterior, prior, unit),
        label=information(Observed(observed), posterior_predictive, prior_predictive, unit),
    )


def hyperprior_inference(
    prior: Belief | Samples, log_likelihood: Array, hyperprior: Callable[[Tensor, Tensor], Tensor], unit: Unit = "bit"
) -> HyperPosterior:
    """Inference under a belief about how much there is to learn: p(λ, ψ) = g(model, predictive information) (§5.3.2).

    Args:
        prior: p(θ|ψ), as weights of shape (..., K) on K models, or as `Samples` from it.
        log_likelihood: log p(data|θ, λ) in nats, of shape (..., K). The leading axes of the two broadcast to the
            grid of settings. Settings are compared by their evidence, so keep every factor that depends on λ.
        hyperprior: g, from the two kinds of information in `unit` to a relative weight for each setting.
    """
    update = bayes(prior, log_likelihood)
    model = kl_divergence(update.log_posterior.exp(), LogDensity(update.log_prior), unit)
    predictive = in_unit(logsumexp(update.log_posterior + update.density), unit)
    weights = torch.as_tensor(hyperprior(model, predictive)).to(model)
    if weights.shape not in ((), model.shape) or not everywhere(weights.isfinite() & (weights >= 0)):
        raise ValueError(f"The hyperprior must give finite, non-negative weights of shape {tuple(model.shape)}.")
    if everywhere(weights == 0):
        raise ValueError(
            f"The hyperprior rules out every setting. Their model information runs from {model.min():.6g} to "
            f"{model.max():.6g} {unit}s, and their predictive information from {predictive.min():.6g} to "
            f"{predictive.max():.6g}."
        )
    settings = (log(weights) + update.log_evidence).flatten().softmax(0).reshape(model.shape)
    return HyperPosterior(settings[..., None] * update.log_posterior.exp(), model, predictive)


def misinformation_bound(value: Array, unit: Unit = "bit") -> Tensor:
    """The most that genuine inference can make information this low probable: P(I ≤ −t bits) ≤ 2⁻ᵗ.

    It holds for any model, when I is the information from prior to posterior in the view of later data or of the
    truth. So the result, in float64, is a valid p-value against the hypothesis that the model made all the data.

    Example:
        >>> misinformation_bound([-10.0, 3.0]).tolist()
        [0.0009765625, 1.0]
    """
    # E 2^−I ≤ E q0(θ)/q1(θ) ≤ 1 by Jensen's inequality, and Markov's does the rest.
    return (as_tensor(value).double() * (units_per_nat("bit") / units_per_nat(unit))).clamp(max=0).exp2()


class Update(NamedTuple):
    log_prior: Tensor
    density: Tensor  #: log(posterior / prior)
    log_evidence: Tensor

    @property
    def log_posterior(self) -> Tensor:
        return self.log_prior + self.density


def bayes(prior: Belief | Samples, log_likelihood: Array) -> Update:
    """Bayes' theorem on K models."""
    log_prior, log_likelihood = log_weights(prior, LogDensity(log_likelihood))
    log_prior = log_prior.log_softmax(-1)
    log_evidence = logsumexp(log_prior + log_likelihood)
    if not everywhere(log_evidence.isfinite()):
        raise ValueError("There is no posterior: the likelihood is zero for every model that the prior allows.")
    return Update(log_prior, log_likelihood - log_evidence[..., None], log_evidence)
