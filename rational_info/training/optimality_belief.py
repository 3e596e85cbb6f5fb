"""A fitted belief in models, and the marginal prediction that it makes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.utils._pytree import tree_map

from rational_info import theory
from rational_info.theory.units import Unit
from rational_info.training.optimality_family import Family, check_labels
from rational_info.training.optimality_mixture import Mixture

_DRAWS = 2000
_DRAWS_AT_ONCE = 16  # each is compared with every component


class Prediction(Distribution):
    """q(y | x) = E_q(θ) p(y | x, θ), as a weighted mixture over draws of θ, with a batch member for each input."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, family: Family, outputs: Any, log_weights: Tensor) -> None:
        self._family, self._outputs, self._log_weights = family, outputs, log_weights
        first = self._member(0)
        self._shape = first.batch_shape + first.event_shape
        super().__init__(self._shape[:1], self._shape[1:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._expect(lambda belief: belief.mean)

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return self._expect(lambda belief: belief.variance + (belief.mean - mean).square())

    @property
    def probs(self) -> Tensor:
        """The class probabilities, for a Categorical or Bernoulli likelihood."""
        return self._expect(lambda belief: belief.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        if value.ndim > len(self._shape):
            return torch.stack([self.log_prob(labels) for labels in value])
        check_labels(self._shape, value)
        return (self._family.log_likelihood(self._outputs, value) + self._log_weights[:, None]).logsumexp(0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Each input picks its own samples from a pool of models, so that inputs do not share a θ.
        count, device = math.prod(sample_shape), self._log_weights.device
        pool = Categorical(logits=self._log_weights).sample((count + len(self._log_weights),))
        labels = torch.stack([self._member(draw).sample() for draw in pool.tolist()])  # vmap refuses some samplers
        picks = torch.rand(labels.shape[:2], device=device).topk(count, dim=0).indices
        return labels[picks, torch.arange(self._shape[0], device=device)].reshape(*sample_shape, *self._shape)

    def cdf(self, value: Tensor | float) -> Tensor:
        """Of each value of a label on its own."""
        labels = torch.as_tensor(value).to(self._log_weights)
        if labels.ndim:
            check_labels(self._shape, labels)
        return self._expect(lambda belief: _ask_each_value(belief, "cdf", labels))

    def icdf(self, value: Tensor | float) -> Tensor:
        """A quantile of each value of a label, for likelihoods that have `cdf` and `icdf`."""
        level = torch.as_tensor(value).to(self._log_weights)
        if level.ndim:
            check_labels(self._shape, level)
        if not ((level > 0) & (level < 1)).all():
            raise ValueError(f"A quantile's level must lie between 0 and 1, not be {value}.")
        low, high = self._family.each(self._outputs, lambda belief: _ask_each_value(belief, "icdf", level)).aminmax(
            dim=0
        )
        for _ in range(-round(math.log2(torch.finfo(low.dtype).eps))):
            middle = (low + high) / 2
            is_below = self.cdf(middle) < level
            low, high = middle.where(is_below, low), high.where(is_below, middle)
        return (low + high) / 2

    def interval(self, mass: float = 0.9) -> tuple[Tensor, Tensor]:
        """The ends of the central interval that holds `mass`."""
        if not 0 < mass < 1:
            raise ValueError(f"mass must lie between 0 and 1, such as 0.9, not be {mass}.")
        return self.icdf((1 - mass) / 2), self.icdf((1 + mass) / 2)

    def _member(self, draw: int) -> Distribution:
        return self._family.likelihood(tree_map(lambda part: part[draw], self._outputs))

    def _expect(self, ask: Callable[[Any], Tensor]) -> Tensor:
        return torch.tensordot(self._log_weights.exp(), self._family.each(self._outputs, ask), dims=1)


class ModelBelief(nn.Module):
    """A distribution q(θ) over a model's parameters. Call it on inputs for its `Prediction`.

    Attributes:
        held_out_bits: At each check of the fit, the mean log2 q(y | x) of the labels that were held out.
    """

    logits: Tensor
    means: Tensor
    log_scales: Tensor

    def __init__(self, family: Family, mixture: Mixture, held_out_bits: list[float]) -> None:
        super().__init__()
        self.family, self.held_out_bits = family, held_out_bits
        for name, part in mixture._asdict().items():
            self.register_buffer(name, part)

    @property
    def distribution(self) -> Distribution:
        """q(θ), with θ ordered as `torch.nn.utils.parameters_to_vector` orders the trainable parameters."""
        return self._mixture.distribution(self.family.unit)

    def forward(self, inputs: Tensor, draws: int = _DRAWS) -> Prediction:
        """The marginal prediction from at least `draws` draws of θ, which are the same at every call."""
        mixture, generator = self._mixture, torch.Generator(self.means.device).manual_seed(0)
        pairs = _rounds(draws, 2 * len(self.logits))
        # A pair per component at a time, so that no more is held than in a step of the fit.
        parts = (self.family(mixture.draw(1, generator).flatten(0, 1), inputs) for _ in range(pairs))
        outputs = tree_map(lambda *rounds: torch.cat(rounds), *parts)
        return Prediction(self.family, outputs, mixture.log_weights.repeat(2 * pairs).log_softmax(0))

    def model_information(self, unit: Unit = "bit", draws: int = _DRAWS) -> theory.Estimate:
        """What q(θ) has learned over the prior (Definition 6), estimated from `draws` draws."""
        belief = self.distribution
        prior = Independent(Normal(torch.zeros_like(self.means[0]), self.family.unit), 1)
        parts = [
            theory.estimate_information(belief, belief, prior, unit, samples=_DRAWS_AT_ONCE)
            for _ in range(_rounds(draws, _DRAWS_AT_ONCE))
        ]
        values, errors = map(torch.stack, zip(*parts, strict=True))
        return theory.Estimate(values.mean(), errors.norm() / len(parts))

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.logits, self.means, self.log_scales)


def _ask_each_value(belief: Distribution, method: str, value: Tensor) -> Tensor:
    while isinstance(belief, Independent):
        belief = belief.base_dist
    try:
        return getattr(belief, method)(value)
    except NotImplementedError:
        raise NotImplementedError(
            f"torch's {type(belief).__name__} has no {method}. Use prediction.sample((1000,)).quantile(level, dim=0)."
        ) from None


def _rounds(draws: int, at_once: int) -> int:
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}.")
    return math.ceil(draws / at_once)
