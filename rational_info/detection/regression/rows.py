"""Numeric labels and their predictions, in the standard units and terms that the mixture reads."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from rational_info.detection.regression.marginal import Marginal, Units

_KNOTS = ndtr(np.array([-2.6, -1.6, -0.8, 0, 0.8, 1.6, 2.6]))


class Pairs(NamedTuple):
    """Labels and the centres of their predictions. A distribution adds its log scale and the label's log density."""

    labels: np.ndarray
    centres: np.ndarray
    log_scales: np.ndarray | None = None
    log_densities: np.ndarray | None = None

    def take(self, at: np.ndarray | slice) -> "Pairs":
        """In double precision."""
        return Pairs._make(None if values is None else values[at].astype(np.float64, copy=False) for values in self)

    def output(self, column: int) -> "Pairs":
        return Pairs._make(None if values is None else values[:, column] for values in self)


class Rows(NamedTuple):
    """In standard units, with rows along the last axis.

    Attributes:
        labels: (n,).
        trend: (B, n) terms of the right labels' location: a constant, the prediction, and ramps between knots.
        terms: (C, n) bounded terms of their log scale, their skew and the atoms' log odds: a constant, about the
            prediction's rank, its log scale, and the ramps.
        given: (n,) the density under a predicted distribution, or 0.
        common: (n,) the marginal density.
        on_atom: (A, n).
        on_sentinel: (n,).
        off_grid: (n,).
    """

    labels: np.ndarray
    trend: np.ndarray
    terms: np.ndarray
    given: np.ndarray
    common: np.ndarray
    on_atom: np.ndarray
    on_sentinel: np.ndarray
    off_grid: np.ndarray


class Design(NamedTuple):
    """The predictions' own `units`, and quantiles of their standard centres (`knots`) and of their `log_scales`."""

    marginal: Marginal
    units: Units
    knots: np.ndarray
    log_scales: np.ndarray

    @classmethod
    def fit(cls, sample: Pairs) -> "Design":
        units = Units.of(sample.centres)
        log_scales = np.zeros(3) if sample.log_scales is None else np.quantile(sample.log_scales, [0.002, 0.5, 0.998])
        knots = np.unique(np.quantile(units.standard(sample.centres), _KNOTS))
        return cls(Marginal.fit(sample.labels, sample.centres), units, knots, log_scales)

    def rows(self, pairs: Pairs) -> Rows:
        marginal, count, low, high = self.marginal, len(pairs.labels), self.knots[:-1, None], self.knots[1:, None]
        labels, centres = marginal.units.standard(pairs.labels), self.units.standard(pairs.centres)
        trend, terms = np.empty((len(low) + 2, count)), np.empty((len(low) + 3, count))
        trend[0], trend[1], trend[2:] = 1, centres, centres.clip(low, high) - low
        terms[3:] = trend[2:] / (high - low) - 0.5
        terms[0], terms[1], terms[2], given = 1, terms[3:].sum(0) / 3, 0, np.zeros(count)
        if pairs.log_scales is not None and pairs.log_densities is not None:
            least, typical, most = self.log_scales
            terms[2] = pairs.log_scales.clip(least, most) - typical
            given = np.exp((pairs.log_densities + np.log(marginal.units.spread)).clip(max=30))
        on_atom, on_sentinel = (pairs.labels == piles[:, None] for piles in (marginal.atoms, marginal.sentinels))
        common, off_grid = marginal.density(pairs.labels, labels), marginal.is_off_grid(pairs.labels)
        return Rows(labels, trend, terms, given, common, on_atom, on_sentinel.any(0), off_grid)
