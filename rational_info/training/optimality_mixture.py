"""The distribution over a model's parameters: a mixture of Gaussians with diagonal covariance."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from rational_info import theory
from rational_info.theory.units import units_per_nat

_BISECTIONS = 24


class Mixture(NamedTuple):
    """K components over P parameters, in units of the prior's scale. Leading axes hold separate mixtures."""

    logits: Tensor  #: (..., K)
    means: Tensor  #: (..., K, P)
    log_scales: Tensor  #: (..., K, P)

    @property
    def log_weights(self) -> Tensor:
        return self.logits.log_softmax(-1)

    def distribution(self, unit: float) -> MixtureSameFamily:
        components = Normal(unit * self.means, unit * self.log_scales.exp())
        return MixtureSameFamily(Categorical(logits=self.logits), Independent(components, 1))

    def pooled(self) -> Self:
        """One mixture in which each of these has an equal share."""
        return type(self)(self.log_weights.flatten(), self.means.flatten(0, -2), self.log_scales.flatten(0, -2))

    def widened(self, factor: float) -> Self:
        """Stretched about its mean."""
        centre = (self.log_weights.exp()[..., None] * self.means).sum(-2, keepdim=True)
        return type(self)(self.logits, centre.lerp(self.means, factor), self.log_scales + math.log(factor))

    def draw(self, pairs: int, generator: torch.Generator | None = None) -> Tensor:
        """Mirrored pairs of draws from each component, of shape (2 × pairs, ..., K, P)."""
        like = self.means
        noise = torch.randn(pairs, *like.shape, dtype=like.dtype, device=like.device, generator=generator)
        return self.means.addcmul(torch.cat([noise, -noise]), self.log_scales.exp())

    def information_ceiling(self) -> Tensor:
        """An upper bound on model information in bits, exact where components coincide or lie far apart.

        It is the components' own information, less a lower bound on what a draw tells about its component:
        Kolchinsky and Tracey's, from the Bhattacharyya distance of each pair.
        """
        scales = self.log_scales.exp()
        own = theory.model_information(Normal(self.means, scales), Normal(0.0, 1.0), "nat").sum(-1)
        variances = scales[..., None, :].square() + scales[..., None, :, :].square()
        gaps = (self.means[..., None, :] - self.means[..., None, :, :]).square() / variances / 4
        widths = ((variances / 2).log() - self.log_scales[..., None, :] - self.log_scales[..., None, :, :]) / 2
        overlap = (self.log_weights[..., None, :] - (gaps + widths).sum(-1)).logsumexp(-1)
        return (self.log_weights.exp() * (own + overlap)).sum(-1) * units_per_nat("bit")

    def within(self, bits: float | None) -> "Mixture":
        """Moved just far enough toward the prior to hold at most `bits` of model information."""
        if bits is None:
            return self

        def moved(kept: Tensor) -> Mixture:
            factor = kept[..., None, None]
            return Mixture(self.logits, factor * self.means, factor * self.log_scales)

        feasible = torch.zeros_like(self.logits[..., 0])
        for halvings in range(_BISECTIONS):
            trial = (feasible + 2**-halvings).clamp(max=1)
            feasible = trial.where(moved(trial).information_ceiling() <= bits, feasible)
        return moved(feasible)
