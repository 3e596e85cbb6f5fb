"""Information optimality: the distribution of models whose marginal prediction tells the most about the labels."""

import math
from functools import partial

import torch
from torch import Generator, Tensor, nn

from rational_info.training.optimality_belief import ModelBelief
from rational_info.training.optimality_family import Family, Likelihood
from rational_info.training.optimality_folds import Folds
from rational_info.training.optimality_mixture import Mixture

_FIRST_SPREAD = 0.01
_SHAPE_SPEED = 3.0  # weights and scales are logarithms, which have further to go than means
_POINT_PATIENCE = 12  # a single model's steps are cheap, and networks have plateaus
_MIXTURE_PATIENCE = 6
_COARSE_WIDENING, _FINE_WIDENING, _MOST_WIDENINGS = 2.0, 1.15, 20
_STEADY_ROUNDS = 20
_BOUND_STIFFNESS = 30.0


@torch.inference_mode(False)
def maximize_information(
    model: nn.Module,
    likelihood: Likelihood,
    inputs: Tensor,
    labels: Tensor,
    *,
    max_model_bits: float | None = None,
    prior_scale: float = 1.0,
    components: int = 16,
    draws: int = 64,
    folds: int = 5,
    batch_size: int = 512,
    learning_rate: float = 0.02,
    max_steps: int = 20_000,
    vectorize: bool = True,
) -> ModelBelief:
    """Fit the distribution q(θ) over a model's parameters that has the most predictive label information.

        Σ_i log(E_q(θ) p(y_i | x_i, θ) / q0(y_i))

    No baseline q0 is needed, since none moves the optimum. The fit draws from torch's global generator.

    Args:
        model: Any module that returns tensors. Its trainable parameters are θ, and their values are where the fit
            starts. It is copied, and runs as in evaluation mode.
        likelihood: A function from the model's output to the Distribution of the labels.
        inputs: Of shape (N, ...), on the model's device.
        labels: Of shape (N, ...), discrete or continuous.
        max_model_bits: The most model information that q(θ) may hold.
        prior_scale: Model information counts from a Normal(0, prior_scale) prior on every parameter.
        components: How many Gaussians make up each fold's q(θ).
        draws: Draws of θ for each fold at each step, rounded up to an even number per component.
        folds: Each fold fits on the other folds' labels, until the labels held out gain no more; the result pools
            them. With 1, nothing is held out, and the training labels are fitted as far as they can be.
        batch_size: The most samples in a step.
        learning_rate: Adam's, at the start.
        max_steps: When to give up.
        vectorize: False runs the draws in a loop, for modules that `torch.vmap` cannot run, such as nn.LSTM.

    Raises:
        theory.ConvergenceError: If the fit was still improving after `max_steps`, or its objective was not finite.

    Example:
        >>> x = torch.randn(200, 1)
        >>> y = x + 0.5 * torch.randn(200, 1)  # five times the noise that the likelihood allows
        >>> belief = maximize_information(nn.Linear(1, 1), lambda mean: torch.distributions.Normal(mean, 0.1), x, y)
        >>> low, high = belief(x).interval(0.9)
        >>> bool(((low < y) & (y < high)).float().mean() > 0.85)
        True
    """
    _check_counts(components=components, draws=draws, folds=folds, batch_size=batch_size, max_steps=max_steps)
    _check_positive(prior_scale=prior_scale, learning_rate=learning_rate, max_model_bits=max_model_bits)
    splits = Folds(inputs, labels, folds, batch_size, max_steps)
    family = Family(model, likelihood, prior_scale, vectorize)
    family.check(splits.inputs[:batch_size], splits.labels[:batch_size])
    rate = learning_rate / prior_scale

    def widen(mixture: Mixture, factor: float) -> Mixture:
        widths = (mixture.widened(factor**times).within(max_model_bits) for times in range(_MOST_WIDENINGS))
        return splits.last_to_gain(widths, partial(_steady_log_marginal, family, draws))

    # First a single model per fold: a distribution that starts far off would widen instead of moving.
    points = family.start().repeat(folds, 1)
    splits.climb(lambda x, y: family.log_likelihood(family(points, x), y), {points: rate}, _POINT_PATIENCE)

    means = points[:, None].expand(-1, components, -1)
    spread = torch.full_like(means, _FIRST_SPREAD / prior_scale)
    mixture = Mixture(points.new_zeros(folds, components), torch.normal(means, spread), spread.log())
    # While predictions are too narrow the means would memorize, so they start as wide as the held-out labels ask.
    mixture = widen(mixture, _COARSE_WIDENING)
    shape_rate = _SHAPE_SPEED * learning_rate
    rates = {mixture.means: rate, mixture.logits: shape_rate, mixture.log_scales: shape_rate}
    objective, excess = partial(_log_marginal, family, draws, mixture), partial(_excess, mixture, max_model_bits)
    history = splits.climb(objective, rates, _MIXTURE_PATIENCE, excess)

    # Fitted labels are easier than new ones, so the spread that suits them may be too small.
    return ModelBelief(family, widen(mixture, _FINE_WIDENING).pooled(), history)


def _log_marginal(
    family: Family, draws: int, mixture: Mixture, inputs: Tensor, labels: Tensor, generator: Generator | None = None
) -> Tensor:
    """log E_q(θ) p(y | x, θ) by fold and sample. Few draws make it a lower bound, on average."""
    thetas = mixture.draw(math.ceil(draws / 2 / mixture.logits.shape[-1]), generator)
    nats = family.log_likelihood(family(thetas.flatten(0, 2), inputs), labels).unflatten(0, thetas.shape[:3])
    return (nats + mixture.log_weights[..., None]).logsumexp((0, 2)) - math.log(len(thetas))


def _steady_log_marginal(family: Family, draws: int, mixture: Mixture, inputs: Tensor, labels: Tensor) -> Tensor:
    """The same from many more draws, which do not change between calls, so that small differences show."""
    generator = Generator(labels.device).manual_seed(0)
    rounds = [_log_marginal(family, draws, mixture, inputs, labels, generator) for _ in range(_STEADY_ROUNDS)]
    return torch.stack(rounds).logsumexp(0) - math.log(_STEADY_ROUNDS)


def _excess(mixture: Mixture, max_bits: float | None) -> Tensor | float:
    """A penalty that keeps the fit near its bound. `Mixture.within` removes what excess it leaves."""
    if max_bits is None:
        return 0.0
    return _BOUND_STIFFNESS * (mixture.information_ceiling() / max_bits).clamp(min=1).log().square().sum()


def _check_counts(**options: int) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")


def _check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be a finite number above 0, not {value!r}.")
