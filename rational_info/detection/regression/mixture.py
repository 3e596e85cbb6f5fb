"""A mixture model of numeric labels: right ones scatter about the prediction, and wrong ones come in a few kinds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, expit

from rational_info.detection.regression.marginal import Marginal
from rational_info.detection.regression.rows import Rows

# The parts of the mixture. The first two are right labels: by the fitted scatter, and by a given distribution.
FITTED, GIVEN, SWAPPED, RAISED, LOWERED, SCATTERED, WILD, SENTINEL = range(8)
# A part that overlaps the right labels may only be mending their shape, so it gives up this much of the overlap.
# Swapped labels give up less, since they also show where no shape of scatter would put them.
_OVERLAP_COSTS = np.array([0, 0, 0.25, 0.6, 0.6, 0.7, 0, 0])
_BOLD_START = np.array([1, 1, 4, 8, 8, 2, 1, 1])
_LEAST_SCALE = 1e-4


class Densities(NamedTuple):
    """`parts` (8, n) holds each part's share times its density.

    The t's two sides have `scales` times and over `skews`, with the mean `widths`. `z` is a residual over its side's.
    """

    parts: np.ndarray
    modes: np.ndarray
    residuals: np.ndarray
    z: np.ndarray
    scales: np.ndarray
    widths: np.ndarray
    skews: np.ndarray
    p_atom: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.parts[FITTED] + self.parts[GIVEN] + 1e-300

    @property
    def medians(self) -> np.ndarray:
        """Of the t, nearly."""
        return self.modes + 0.68 * self.scales * (self.skews - 1 / self.skews)

    @property
    def wrong(self) -> np.ndarray:
        return self.parts[SWAPPED:].sum(0) + 1e-30

    @property
    def log_odds(self) -> np.ndarray:
        """That each label is wrong."""
        return np.log(self.wrong) - np.log(self.right)


@dataclass(frozen=True)
class Mixture:
    """Right labels fall on an atom, or follow a Student's t with a scale on each side of its mode.

    Attributes:
        location: Coefficients of `Rows.trend`.
        scale: Of `Rows.terms`, for the mean log scale of the two sides.
        skew: Likewise, for half their difference.
        atoms: Likewise, for the log odds of each atom given none of those before it.
        freedom: The t's degrees of freedom.
        shares: Of the eight parts.
        shift: How far raised and lowered labels were moved.
        jitter: The standard deviation of that distance.
        reach: The standard deviation of the noise added to scattered labels.
        off_grid: The share of each part's labels that lie off the labels' grid.
        is_sharp: Whether errors may overlap the right labels at little cost.
    """

    marginal: Marginal
    location: np.ndarray
    scale: np.ndarray
    skew: np.ndarray
    atoms: np.ndarray
    freedom: float
    shares: np.ndarray
    shift: float
    jitter: float
    reach: float
    off_grid: np.ndarray
    is_sharp: bool = False

    def likeliest(self, rows: Rows) -> "Mixture":
        """Heavy tails come first, unless a narrow core with errors beside it fits clearly better."""
        cautious = self.fitted(rows, 8, fit_tails=False).fitted(rows, 22)
        bold = self._bold().fitted(rows, 8, fit_tails=False, fit_skew=False).fitted(rows, 22)
        fits = [(each.gain_over(cautious, rows) - margin, each) for each, margin in ((cautious, 0), (bold, 2))]
        # Two groups of like size are no sign that either is wrong.
        fits = [
            (fit, each) for fit, each in fits if each.shares[RAISED:SCATTERED].max() + each.shares[SCATTERED] < 0.38
        ]
        if fits:
            return max(fits, key=lambda fit: fit[0])[1]
        return self.without(SWAPPED, RAISED, LOWERED, SCATTERED).fitted(rows, 30)

    def sharpest(self, rows: Rows, likeliest: "Mixture") -> "Mixture":
        """Right labels are about normal and the rest are errors, which a weak model's wide scatter would hide."""
        scale, shift = np.append(self.scale[0] - 0.15, self.scale[1:]), min(self.shift, likeliest.shift)
        start = replace(self._bold(), scale=scale, shift=shift, is_sharp=True)
        return start.fitted(rows, 16, fit_tails=False, fit_skew=False)

    def _bold(self) -> "Mixture":
        shares, off_grid = self.shares * _BOLD_START, np.where(np.arange(len(self.shares)) < RAISED, 1e-3, 0.5)
        return replace(self, freedom=30.0, shares=shares / shares.sum(), off_grid=off_grid)

    @classmethod
    def start(cls, marginal: Marginal, rows: Rows, slope: float) -> "Mixture":
        free = ~rows.on_atom.any(0) & ~rows.on_sentinel
        line, residuals = _robust_line(rows.labels[free], rows.trend[1, free], slope)
        typical = max(1.2 * np.median(np.abs(residuals)), _least_scale(marginal))
        outlying = np.abs(residuals[np.abs(residuals) > 3 * typical])
        shift = float(np.median(outlying)) if len(outlying) else 5 * typical
        zeros, atoms = np.zeros(len(rows.terms)), np.zeros((len(marginal.atoms), len(rows.terms)))
        shares = np.array([0.9, 0.9 * rows.given.any(), 0.04, 0.015, 0.015, 0.02, 0.002, rows.on_sentinel.mean()])
        location, scale = np.append(line, np.zeros(len(rows.trend) - 2)), np.append(np.log(typical), zeros[1:])
        off_grid = np.full(len(shares), (rows.off_grid.sum() + 0.5) / (len(free) + 1))
        return cls(marginal, location, scale, zeros, atoms, 3, shares / shares.sum(), shift, shift / 4, shift, off_grid)

    def on(self, rows: Rows) -> Densities:
        modes = self.location @ rows.trend
        residuals = rows.labels - modes
        scales = np.exp(self.scale @ rows.terms).clip(min=_least_scale(self.marginal))
        skews = np.exp((self.skew @ rows.terms).clip(-2, 2))
        widths, freedom = scales * (skews + 1 / skews) / 2, self.freedom
        z = residuals / (scales * np.where(residuals > 0, skews, 1 / skews))
        parts = np.zeros((len(self.shares), len(z)))
        log_peak = -np.log(freedom) / 2 - betaln(freedom / 2, 0.5)
        parts[FITTED] = np.exp(log_peak - (freedom + 1) / 2 * np.log(1 + z * z / freedom)) / widths
        parts[GIVEN], parts[SWAPPED] = rows.given, rows.common
        for part, offset, noise in (
            (RAISED, self.shift, self.jitter),
            (LOWERED, -self.shift, self.jitter),
            (SCATTERED, 0, self.reach),
        ):
            if self.shares[part]:
                variances = widths**2 + noise**2
                distances = ((residuals - offset) ** 2 / variances).clip(max=200)
                parts[part] = np.exp(-distances / 2) / np.sqrt(2 * np.pi * variances)
        sizes = np.abs(residuals) + 3
        parts[WILD] = 0.3 / (sizes * np.sqrt(sizes))
        parts[SENTINEL] = rows.on_sentinel / (self.marginal.step or 0.003)
        p_atom = expit(self.atoms @ rows.terms)
        for here, p in zip(rows.on_atom[::-1], p_atom[::-1], strict=True):
            parts[:SWAPPED] = np.where(here, p / self.marginal.pile_width, parts[:SWAPPED] * (1 - p))
            parts[RAISED:, here] = 0
        if self.marginal.step:
            parts *= np.where(rows.off_grid, self.off_grid[:, None], 1 - self.off_grid[:, None])
        parts *= self.shares[:, None]
        return Densities(parts, modes, residuals, z, scales, widths, skews, p_atom)

    def gain_over(self, other: "Mixture", rows: Rows) -> float:
        """In log likelihood."""
        own, others = self.on(rows), other.on(rows)
        return float(np.log((own.right + own.wrong) / (others.right + others.wrong)).sum())

    def without(self, *parts: int) -> "Mixture":
        shares = self.shares.copy()
        shares[list(parts)] = 0
        return replace(self, shares=shares / shares.sum())

    def fitted(self, rows: Rows, rounds: int, *, fit_tails: bool = True, fit_skew: bool = True) -> "Mixture":
        """By expectation maximization, with a step of Fisher scoring in place of each maximization."""
        mixture = self
        for _ in range(rounds):
            found = mixture.on(rows)
            weights = found.parts / (found.right + found.wrong)
            mixture = mixture._refit_right(rows, found, weights, fit_tails)._refit_wrong(rows, found, weights)
            mixture = mixture if fit_skew else replace(mixture, skew=self.skew)
        return mixture

    def _refit_right(self, rows: Rows, found: Densities, weights: np.ndarray, fit_tails: bool) -> "Mixture":
        right, atoms = weights[FITTED] + weights[GIVEN], self.atoms.copy()
        bends = np.ones(len(rows.terms) - 3)
        for atom, here, p in zip(atoms, rows.on_atom, found.p_atom, strict=True):
            precisions = np.array([0.01, 0.01, 0.1, *0.1 * bends])
            atom += _step(rows.terms, right * (here - p), right * (p * (1 - p) + 0.005), atom, precisions)
            right = right * ~here
        z, freedom, skews = found.z, self.freedom, found.skews
        pull = (freedom + 1) / (freedom + z * z)
        spread, inverse = pull * z * z, 1 / (found.scales * np.where(z > 0, skews, 1 / skews))
        precisions = np.array([1e-9, 1e-6, *4 * bends])
        location = _step(rows.trend, right * pull * z * inverse, right * pull * inverse**2, self.location, precisions)
        curvature = right * np.maximum(2 * freedom / (freedom + 3), spread)
        precisions = np.array([0, 4, 1, *12 * bends])
        overfit = min(4 / (right.sum() + 1), 0.7)  # about the share of the variance that the location has taken
        scale = _step(rows.terms, right * (spread - 1 + overfit), curvature, self.scale, precisions)
        slopes = right * (np.sign(z) * spread - (skews**2 - 1) / (skews**2 + 1))
        skew = _step(rows.terms, slopes, curvature + right, self.skew, np.array([6, 12, 50, *30 * bends]))
        if fit_tails:
            slopes = digamma((freedom + 1) / 2) - digamma(freedom / 2) + (spread - 1) / freedom
            slopes = freedom / 2 * (slopes - np.log1p(z * z / freedom))
            change = (right @ slopes - np.log(freedom / 6)) / (right @ slopes**2 + 1)
            freedom = float(np.clip(freedom * np.exp(np.clip(change, -0.5, 0.5)), 1.5, 30))
        return replace(
            self,
            location=self.location + location,
            scale=self.scale + scale,
            skew=self.skew + skew,
            atoms=atoms,
            freedom=freedom,
        )

    def _refit_wrong(self, rows: Rows, found: Densities, weights: np.ndarray) -> "Mixture":
        overlaps = weights @ (weights[FITTED] + weights[GIVEN]) * (0.3 if self.is_sharp else 1)
        counts = weights.sum(1) - _OVERLAP_COSTS * overlaps + 0.05 * (self.shares > 0)
        counts[SWAPPED] = min(counts[SWAPPED], 0.6 * counts[:SWAPPED].sum())
        sizes, moved, scattered = np.abs(found.residuals), weights[RAISED] + weights[LOWERED], weights[SCATTERED]
        variances = found.widths**2
        # An error that is no larger than the right labels' scatter would only mend the t's shape.
        least = (2.5 if self.is_sharp else 3) * np.sqrt(np.exp(np.log(variances).mean()))
        shift = max((moved @ sizes + self.shift) / (moved.sum() + 1), least)
        jitter = (moved @ ((sizes - shift) ** 2 - variances) + (shift / 2) ** 2) / (moved.sum() + 4)
        reach = (scattered @ (sizes**2 - variances) + self.reach**2) / (scattered.sum() + 1)
        jitter, reach = np.sqrt(np.clip(jitter, 0, (shift / 3) ** 2)), np.sqrt(max(reach, least**2))
        off_grid = (weights @ rows.off_grid + 0.5) / (weights.sum(1) + 1)
        off_grid[:RAISED] = (weights[:RAISED].sum(0) @ rows.off_grid + 0.5) / (weights[:RAISED].sum() + 1)
        return replace(self, shares=counts / counts.sum(), shift=shift, jitter=jitter, reach=reach, off_grid=off_grid)


def _least_scale(marginal: Marginal) -> float:
    return max(0.35 * marginal.step, _LEAST_SCALE)


def _step(terms: np.ndarray, slopes: np.ndarray, curves: np.ndarray, at: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Newton's step for the coefficients of these terms, under a Gaussian prior with these precisions."""
    curvature = terms * curves @ terms.T + np.diag(prior)
    curvature[np.diag_indices_from(curvature)] *= 1 + 1e-9
    return np.linalg.solve(curvature + 1e-12 * np.eye(len(at)), terms @ slopes - prior * at)


def _robust_line(labels: np.ndarray, centres: np.ndarray, slope: float) -> tuple[np.ndarray, np.ndarray]:
    """The intercept and slope, among a few candidates, that come closest to half the labels; and the residuals."""
    spreads = [np.subtract(*np.quantile(values, [0.75, 0.25])) for values in (labels, centres)]
    slopes = np.append([slope, 0], np.array([1, 0.85, 0.7, 0.5, 0.25, -1]) * spreads[0] / (spreads[1] or 1))
    residuals = labels - slopes[:, None] * centres
    ordered, half = np.sort(residuals), len(labels) // 2
    lengths = ordered[:, half:] - ordered[:, :-half]
    # Of the halves that are shortest but for rounding, the first is taken, whatever the units.
    best, first = np.unravel_index(np.argmax(lengths <= lengths.min() + 1e-9), lengths.shape)
    offset = np.median(ordered[best, first : first + half + 1])
    return np.array([offset, slopes[best]]), residuals[best] - offset
