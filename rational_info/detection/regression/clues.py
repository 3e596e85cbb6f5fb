"""What the mixture makes of each numeric label (its clues) and of the data set (its signs and findings)."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rational_info.detection.clues import squashed
from rational_info.detection.regression.marginal import rank_correlation
from rational_info.detection.regression.mixture import LOWERED, RAISED, SCATTERED, SWAPPED, Densities, Mixture
from rational_info.detection.regression.rows import Design, Pairs, Rows

CLUES = (
    "constant",
    "likeliest log odds",
    "sharpest log odds",
    "log residual in spreads",
    "a sentinel, or disputed off the grid",
)
_FEW = 30
# A suggestion counts as right within this many of the labels' spreads, or within half a step of their grid.
_TOLERANCE = 0.1


class Judgement(NamedTuple):
    """Arrays with labels along the last axis.

    Attributes:
        clues: A row for each of `CLUES`.
        log_predicted: The label's log density under the prediction, in the labels' own units.
        log_common: The same under the labels' marginal.
        alternative: The median of a right label, or the atom that it is likely to be.
        share: The probability that this is the true value.
    """

    clues: np.ndarray
    log_predicted: np.ndarray
    log_common: np.ndarray
    alternative: np.ndarray
    share: np.ndarray


class Judge(NamedTuple):
    design: Design
    likeliest: Mixture
    sharpest: Mixture
    signs: np.ndarray
    findings: list[str]

    @classmethod
    def fit(cls, sample: Pairs) -> "Judge":
        """To finite labels, not all equal."""
        design = Design.fit(sample)
        rows, agreement = design.rows(sample), abs(rank_correlation(sample.labels, sample.centres))
        start = Mixture.start(design.marginal, rows, slope=design.units.spread / design.marginal.units.spread)
        if agreement <= 0.15:  # under useless predictions, a swapped label looks just like a right one
            start = start.without(SWAPPED)
        likeliest = start.likeliest(rows)
        sharpest, found = start.sharpest(rows, likeliest), likeliest.on(rows)
        at_face_value = design.marginal.units.standard(sample.centres)
        signs = _read_signs(likeliest, rows, found, agreement)
        signs += _compare(sharpest, likeliest, rows, found.widths, at_face_value)
        return cls(design, likeliest, sharpest, np.array(signs), _findings(sample, design, found, agreement))

    def judge(self, pairs: Pairs) -> Judgement:
        rows, marginal = self.design.rows(pairs), self.design.marginal
        found, spread = self.likeliest.on(rows), marginal.units.spread
        clues = np.ones((len(CLUES), len(rows.labels)), np.float32)
        clues[1], clues[2] = found.log_odds, self.sharpest.on(rows).log_odds
        clues[1:3] = squashed(clues[1:3])
        clues[3] = np.log(np.abs(found.residuals).clip(0.2, 1e4))
        clues[4] = rows.on_sentinel | (rows.off_grid & (clues[1] > 0))
        log_predicted = pairs.log_densities
        if log_predicted is None:
            log_predicted = np.log(found.right) - np.log(self.likeliest.shares[:SWAPPED].sum() * spread)

        alternative = marginal.nearest_label(found.medians)
        share = np.tanh(0.75 * max(_TOLERANCE, marginal.step / 2) / found.widths)  # close to the t's mass there
        for atom, p in zip(marginal.atoms[::-1], found.p_atom[::-1], strict=True):
            alternative, share = np.where(p > 0.5, atom, alternative), np.where(p > 0.5, p, share * (1 - p))
        return Judgement(clues, log_predicted, np.log(rows.common) - np.log(spread), alternative, share)


def _read_signs(mixture: Mixture, rows: Rows, found: Densities, agreement: float) -> list[float]:
    """What tells errors from the tails of clean labels, chiefly how much worse a mixture without errors fits."""
    clean = mixture.without(SWAPPED, RAISED, LOWERED, SCATTERED).fitted(rows, 10)
    gain, count, shares = mixture.gain_over(clean, rows), len(rows.labels), mixture.shares
    log_scales, p_wrong = np.log(found.scales), expit(found.log_odds)
    above, below = (np.sum((p_wrong > 0.5) & (side * found.residuals > 0)) for side in (1, -1))
    lean, shifted = np.log((above + 2) / (below + 2)), shares[[RAISED, LOWERED]]
    signs = {
        "labels": np.log(count),
        "agreement": agreement,
        "scatter": log_scales.mean(),
        "its variation": log_scales.std(),
        "its skew": np.abs(np.log(clean.on(rows).skews)).mean(),
        "its tails": np.log(mixture.freedom),
        "its tails without errors": np.log(clean.freedom),
        "gain from errors": np.arcsinh(gain / 2),
        "gain for each label": np.arcsinh(100 * gain / count),
        "swapped": np.log(shares[SWAPPED] + 0.003),
        "shifted": np.log(shifted.sum() + 0.003),
        "shifted both ways": np.log(shifted.min() + 0.003),
        "scattered": np.log(shares[SCATTERED] + 0.003),
        "shift": np.log(mixture.shift) - log_scales.mean(),
        "reach": np.log(mixture.reach) - log_scales.mean(),
        "disputed": np.log((above + below) / count + 0.002),
        "sureness": p_wrong @ p_wrong / p_wrong.sum(),
        "disputes on one side": abs(lean),
        "disputes on the long side": lean * np.log(found.skews).mean(),
        "atoms": rows.on_atom.any(),
        "reversals": np.log(_reversals(rows.labels, rows.trend[1]) + 0.003),
    }
    return list(signs.values())


def _compare(
    sharpest: Mixture, likeliest: Mixture, rows: Rows, widths: np.ndarray, at_face_value: np.ndarray
) -> list[float]:
    """Signs of whether the sharpest reading is to be believed. `widths` are the likeliest reading's."""
    found, gain = sharpest.on(rows), sharpest.gain_over(likeliest, rows)
    log_scale, p_wrong = np.log(found.scales).mean(), expit(found.log_odds)
    shifted = sharpest.shares[[RAISED, LOWERED]]
    signs = {
        "gain": np.arcsinh(gain / 2),
        "gain for each label": np.arcsinh(100 * gain / len(rows.labels)),
        "shifted": np.log(shifted.sum() + 0.003),
        "shifted both ways": np.log(shifted.min() + 0.003),
        "scattered": np.log(sharpest.shares[SCATTERED] + 0.003),
        "shift": np.log(sharpest.shift) - log_scale,
        "narrowing": log_scale - np.log(widths).mean(),
        "sureness": p_wrong @ p_wrong / p_wrong.sum(),
        "recalibration": np.log(abs(np.median(found.modes - at_face_value)) / np.exp(log_scale) + 0.2),
    }
    return list(signs.values())


def _reversals(labels: np.ndarray, centres: np.ndarray) -> float:
    """High labels on low predictions or the reverse, whichever is rarer, over what chance would give.

    No greater share of the labels can have been swapped.
    """
    ends = [[values <= np.quantile(values, 0.2), values >= np.quantile(values, 0.8)] for values in (labels, centres)]
    return min((np.sum(one & other) + 0.5) / (one.sum() * other.mean() + 1) for one in ends[0] for other in ends[1])


def _findings(sample: Pairs, design: Design, found: Densities, agreement: float) -> list[str]:
    spread = design.marginal.units.spread
    count, misses = len(sample.labels), np.abs(sample.labels - sample.centres) / spread
    if count < _FEW:
        return [f"There are only {count} labels, too few to learn how right ones scatter. Check them by eye."]
    if agreement < max(0.1, 2.5 / np.sqrt(count)):
        return [
            "The predictions say nothing about the labels, so only a label far from all the others can be found. "
            "Train the model further, and check that predictions and labels are in the same row order."
        ]
    if np.mean(misses > 0.01) <= 0.001:
        return [
            "The predictions look memorized: they equal almost every label, so a lack of flags does not show that "
            "the labels are clean. Use held-out predictions."
        ]
    moved = np.abs(design.marginal.nearest_label(found.medians) - sample.centres) / spread
    if np.median(moved) > 0.3 and np.median(misses) > 3 * np.median(np.abs(found.residuals)):
        return [
            f"The predictions are on another scale than the labels: their medians are {np.median(sample.centres):.4g} "
            f"and {np.median(sample.labels):.4g}, and they miss by {np.median(misses) * spread:.4g}. They were "
            "rescaled to fit. Undo any transform of the targets, or retrain without the flagged labels."
        ]
    return []
