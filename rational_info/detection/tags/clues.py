"""What the noise model makes of each tag's labels (their clues) and of the data set (its signs)."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rational_info.detection.clues import squashed
from rational_info.detection.tags.counts import Counts, total
from rational_info.detection.tags.noise import Curves, calibrated, fit_curves

CLUES = (
    "constant",
    "likeliest log odds",
    "sharpest log odds",
    "margin in the prediction",
    "labelled with the tag",
    "drowned in even noise",
)
# A model trained on noisy labels for long enough predicts them well as they are, so that "no noise" fits too.
# A cost for doubt finds the other reading, in which a cluster of like scores shares its true tag.
_DOUBT_COST = 0.1
_FEWEST_ADDED = 6


class TagFit(NamedTuple):
    """Counts on the calibrated scale, and two readings of them. The `sharpest` blames the labeller where it can."""

    counts: Counts
    likeliest: Curves
    sharpest: Curves

    @classmethod
    def of(cls, counts: Counts) -> "TagFit":
        counts = calibrated(counts)
        sharpest = fit_curves(merged := counts.merged(), _DOUBT_COST)
        return cls(counts, fit_curves(merged, 0, sharpest), sharpest)

    def clues(self, drowned: np.ndarray) -> list[np.ndarray]:
        """The `CLUES`, each of which broadcasts to the counts' shape. `drowned` (K, 1) is a mask of the tags."""
        scores, label = self.counts.scores, np.arange(2)[:, None, None]
        log_odds = self.likeliest.wrong(scores), self.sharpest.wrong(scores), (1 - 2 * label) * scores
        return [np.ones(1), *map(squashed, log_odds), label, 2 * label * drowned]

    def signs(self, drowned: np.ndarray) -> np.ndarray:
        """Hints at who errs on ambiguous samples, averaged over the tags.

        For each reading: its rates, slope and doubt. Then how well the scores part into two clusters, since a model's
        own mistakes are many only if many samples lie between those. Last, how much data there is,
        and how many tags are `drowned`.
        """
        counts = self.counts.merged()
        scores, samples, frequency = counts.scores, counts.samples, counts.frequency
        rarer, signs = np.minimum(frequency, 1 - frequency) * total(samples), []
        for curves in (self.likeliest, self.sharpest):
            has = expit(curves.truth(scores))
            doubt = total(samples * has * (1 - has)) / rarer
            signs += [curves.spurious / frequency + 0.01, curves.missing + 0.01, curves.slope, doubt + 0.003]
        clusters = np.stack([1 - has, has]) * samples
        sizes = total(clusters)
        low, high = centres = total(clusters * scores) / sizes
        spreads = np.sqrt((total(clusters * (scores - centres) ** 2) + 0.01) / (sizes + 1))
        between = total(samples * np.exp(-((6 * (scores - centres.mean(0)) / (high - low + 1e-3)) ** 2)))
        signs += [(high - low) / spreads.sum(0) + 0.1, spreads[1] / spreads[0], between / (sizes.min(0) + 1) + 0.01]
        signs += [sizes[1] / total(samples) / frequency + 0.05, rarer, frequency]
        by_tag = [*np.log(signs), squashed(high), squashed(low - logit(frequency))]
        return np.append(np.average(by_tag, 1, np.sqrt(rarer[:, 0])), [np.log(len(scores)), drowned.mean()])

    def even_noise(self, everyone: Counts) -> float:
        """The rate at which noise adds any tag, if it is one rate for all and no tag is too rare for it; or else 0."""
        # Of a tag that is barely learned, one reading blames too little on noise, and the other too much.
        low, rate, high = np.quantile(np.sqrt(self.likeliest.spurious * self.sharpest.spurious), [0.25, 0.5, 0.75])
        added = rate * total(everyone.samples)
        too_rare = total(everyone.labels[1]) < 0.8 * added - 2 * np.sqrt(added)
        is_even = len(self.counts.scores) >= 3 and high < 1.6 * low and np.median(added) >= _FEWEST_ADDED
        return float(rate) if is_even and too_rare.mean() < 0.05 else 0.0
