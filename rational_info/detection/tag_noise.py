"""How labels come from true tags, fitted to the given labels alone, for all tags at once.

    p(has the tag | x)  = sigmoid(slope · (u(x) − midpoint)),  where u is the calibrated score
    p(labelled so | x)  = spurious + (1 − spurious − missing) · p(has the tag | x)

So noise shows as labels that level off above 0 at the lowest scores, and below 1 at the highest.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rational_info.detection.tag_counts import Counts, total

# For the log slope, the midpoint, the logits of the spurious and missing rates, and the spurious one's trend with the
# tag's frequency: the prior's mean and deviation for what all tags share, and the deviation of each tag from that.
_SHARED_MEAN = np.array([0.3, 0.0, -2.0, -1.5, -0.3])
_SHARED_DEVIATION = np.array([1.0, 2.0, 2.0, 1.5, 0.7])
_TAG_DEVIATION = np.array([0.3, 0.7, 0.7, 0.6])
_LONGEST_STEP = np.array([0.5, 1.0, 1.5, 1.5])
_STEP_LENGTHS = (1.0,) * 7 + (0.6,) * 5
_MOST_SPURIOUS, _MOST_MISSING = 0.45, 0.55


def calibration(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """The scale and shift (K, 1) that make scores the log odds of the labels. One model's tags have like scales."""
    samples, rows = counts.samples, total(counts.samples)
    centre = total(samples * counts.scores) / rows
    spread = np.sqrt(np.mean(total(samples * (counts.scores - centre) ** 2) / rows))
    scores = (counts.scores - centre) / spread
    shared, scale, shift = 1.0, np.ones_like(centre), logit(counts.frequency)
    for _ in range(10):
        p = expit(scale * scores + shift)
        # One imagined sample of either label keeps the fit finite where the scores part the labels.
        excess, weights = counts.labels[1] - samples * p + samples / rows * (0.5 - p), samples * p * (1 - p) + 1e-9
        middle = total(weights * scores) / total(weights)
        curvature, pull = total(weights * (scores - middle) ** 2), (0.25 * abs(shared) + 0.1) ** -2
        aim = curvature * scale + total(excess * (scores - middle))
        shared = (pull * np.sum(aim / (curvature + pull)) + 0.1) / (pull * np.sum(curvature / (curvature + pull)) + 0.1)
        step = ((aim + pull * shared) / (curvature + pull) - scale).clip(-1, 1)
        scale, shift = scale + step, shift + (total(excess) / total(weights)).clip(-2, 2) - step * middle
    scale = scale.clip(min=0.05) / spread
    return scale, shift - scale * centre


class Curves(NamedTuple):
    """The model's unconstrained `values` (K, 4), for tags of this `frequency` (K, 1)."""

    values: np.ndarray
    frequency: np.ndarray

    @property
    def slope(self) -> np.ndarray:
        return np.exp(self.values[:, :1])

    @property
    def spurious(self) -> np.ndarray:
        """(K, 1) how often a sample without the tag is given it."""
        return self.frequency.clip(max=_MOST_SPURIOUS) * expit(self.values[:, 2:3])

    @property
    def missing(self) -> np.ndarray:
        """(K, 1) how often a sample with the tag is denied it."""
        return (1 - self.frequency).clip(max=_MOST_MISSING) * expit(self.values[:, 3:])

    def truth(self, scores: np.ndarray) -> np.ndarray:
        """The log odds that samples with these scores (K, L) have the tag."""
        return (self.slope * (scores - self.values[:, 1:2])).clip(-25, 25)

    def wrong(self, scores: np.ndarray) -> np.ndarray:
        """The log odds (2, K, L) that their labels, 0 and 1, are wrong."""
        truth, spurious, missing = self.truth(scores), self.spurious, self.missing
        return np.stack([np.log(missing / (1 - spurious)) + truth, np.log(spurious / (1 - missing)) - truth])


def fit_curves(counts: Counts, doubt_cost: float, start: Curves | None = None) -> Curves:
    """Climb the posterior, less `doubt_cost` for each nat of doubt about the true tags, by Fisher scoring."""
    tags, frequency = len(counts.scores), counts.frequency
    # What each tag's values are expected to be, given the shared ones.
    design = np.tile(np.eye(4, 5), (tags, 1, 1))
    design[:, 2, 4] = np.log(frequency[:, 0]) - np.log(frequency).mean()
    precision, shared_precision = np.diag(_TAG_DEVIATION**-2), _SHARED_DEVIATION**-2
    values = design @ _SHARED_MEAN if start is None else start.values
    for length in _STEP_LENGTHS:
        gradient, curvature = _derivatives(Curves(values, frequency), counts, doubt_cost)
        covariance = np.linalg.inv(curvature + precision)
        alone = (covariance @ (gradient + curvature @ values[..., None]))[..., 0]
        pulled = covariance @ precision @ design
        shared = np.linalg.solve(
            np.diag(shared_precision) + np.einsum("kis,i,kit->st", design, precision.diagonal(), design - pulled),
            shared_precision * _SHARED_MEAN + np.einsum("kis,ki->s", design, alone @ precision),
        )
        step = alone + pulled @ shared - values
        values = values + length * step / np.abs(step / _LONGEST_STEP).max(1, keepdims=True).clip(min=1)
    return Curves(values, frequency)


def _derivatives(curves: Curves, counts: Counts, doubt_cost: float) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's gradient (K, 4, 1) and expected curvature (K, 4, 4)."""
    truth, spurious, missing, samples = curves.truth(counts.scores), curves.spurious, curves.missing, counts.samples
    has, lacks, kept = expit(truth), expit(-truth), 1 - spurious - missing
    given, denied, doubt = spurious + kept * has, missing + kept * lacks, has * lacks
    d_truth = np.stack(np.broadcast_arrays(truth, -curves.slope), 1)
    d_rates = np.stack([lacks * spurious, -has * missing], 1) * expit(-curves.values[:, 2:, None])
    d_given = np.concatenate([(kept * doubt)[:, None] * d_truth, d_rates], 1)
    gradient = d_given @ (counts.labels[1] / given - counts.labels[0] / denied)[..., None]
    curvature = d_given * (samples / (given * denied))[:, None] @ d_given.swapaxes(1, 2)
    sharpening = doubt_cost * (samples * doubt)[:, None] * d_truth
    gradient[:, :2] += sharpening @ truth[..., None]
    curvature[:, :2, :2] += sharpening @ d_truth.swapaxes(1, 2)
    return gradient, curvature
