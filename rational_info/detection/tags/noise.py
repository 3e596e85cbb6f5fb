"""How labels come from true tags, fitted to the given labels alone, for all tags at once.

    p(has the tag | x) = sigmoid(slope · (u(x) − midpoint)),  where u is the calibrated score
    p(labelled so | x) = spurious + (1 − spurious − missing) · p(has the tag | x)

So noise shows as labels that level off above 0 at the lowest scores, and below 1 at the highest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rational_info.detection.tags.counts import Counts, total

_MOST_SPURIOUS, _MOST_MISSING = 0.45, 0.7
_STEPS, _STEP_LENGTHS = 12, (1.0, 0.25, 0.04)

#: From P values for each tag to its gradient (K, P, 1) and expected curvature (K, P, P).
Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Family(NamedTuple):
    """A Gaussian prior for S values that all tags share, and for how far each tag's P values depart from them."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    tag_deviation: tuple[float, ...]
    longest_step: tuple[float, ...]


# The log of the scale, and the shift.
_CALIBRATION = Family((0.0, 0.0), (3.0, 5.0), (0.25, 5.0), (0.7, 3.0))
# The log of the slope, the midpoint, and the logits of the two rates; then the spurious one's trend with frequency.
_CURVES = Family((0.3, 0.0, -2.0, -1.5, -0.3), (1.0, 2.0, 2.0, 1.5, 0.7), (0.3, 1.2, 0.5, 0.6), (0.5, 1.0, 1.5, 1.5))


def calibrated(counts: Counts) -> Counts:
    """With scores scaled and shifted to be the log odds of the labels."""
    scores, labels = counts.merged()
    samples, frequency = labels.sum(0), counts.frequency
    means = total(labels * scores) / total(labels)
    centre, spread = means.mean(0), np.sqrt(np.mean(total(labels * (scores - means) ** 2).sum(0) / total(samples)))
    unit = max(spread, np.mean(means[1] - means[0]) / 4)
    # One imagined sample of either label keeps the fit finite where the scores part the labels.
    labels = labels + 0.5 * samples / total(samples)

    def log_odds(values: np.ndarray, scores: np.ndarray = scores) -> np.ndarray:
        return np.exp(values[:, :1]) * (scores - centre) / unit + values[:, 1:]

    def log_likelihood(values: np.ndarray) -> np.ndarray:
        u = log_odds(values)
        return total(labels[1] * u - labels.sum(0) * np.logaddexp(0, u))

    def derivatives(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = expit(u := log_odds(values))
        d_u, expected = np.stack([u - values[:, 1:], np.ones_like(u)], 1), labels.sum(0) * p
        return d_u @ (labels[1] - expected)[..., None], _outer(d_u, expected * (1 - p))

    start, design = logit(frequency) * [0, 1], np.tile(np.eye(2), (len(scores), 1, 1))
    return counts._replace(
        scores=log_odds(_climb(start, log_likelihood, derivatives, _CALIBRATION, design), counts.scores)
    )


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
    """Climb the posterior, less `doubt_cost` for each nat of doubt about the true tags."""
    samples, frequency = counts.samples, counts.frequency

    def evaluate(values: np.ndarray) -> tuple[Curves, np.ndarray, np.ndarray, np.ndarray]:
        curves = Curves(values, frequency)
        has = 1 / (1 + np.exp(-(truth := curves.truth(counts.scores))))
        return curves, truth, has, curves.spurious + (1 - curves.spurious - curves.missing) * has

    def objective(values: np.ndarray) -> np.ndarray:
        _, truth, has, given = evaluate(values)
        doubt = (1 - has) * truth - np.log(has)
        return total(
            counts.labels[1] * np.log(given) + counts.labels[0] * np.log(1 - given) - doubt_cost * samples * doubt
        )

    def derivatives(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curves, truth, has, given = evaluate(values)
        d_truth, d_has = np.stack(np.broadcast_arrays(truth, -curves.slope), 1), has * (1 - has)
        d_rates = np.stack([(1 - has) * curves.spurious, -has * curves.missing], 1) * expit(-values[:, 2:, None])
        d_given = np.concatenate([((1 - curves.spurious - curves.missing) * d_has)[:, None] * d_truth, d_rates], 1)
        variance, sharpening = given * (1 - given), doubt_cost * samples * d_has
        gradient = d_given @ ((counts.labels[1] - samples * given) / variance)[..., None]
        curvature = _outer(d_given, samples / variance)
        gradient[:, :2] += d_truth @ (sharpening * truth)[..., None]
        curvature[:, :2, :2] += _outer(d_truth, sharpening)
        return gradient, curvature

    design = np.tile(np.eye(4, 5), (len(frequency), 1, 1))
    design[:, 2, 4] = np.log(frequency[:, 0]) - np.log(frequency).mean()
    values = design @ _CURVES.mean if start is None else start.values
    return Curves(_climb(values, objective, derivatives, _CURVES, design), frequency)


def _outer(slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return slopes * weights[:, None] @ slopes.swapaxes(1, 2)


def _climb(
    values: np.ndarray,
    objective: Callable[[np.ndarray], np.ndarray],
    derivatives: Derivatives,
    family: Family,
    design: np.ndarray,
) -> np.ndarray:
    """Fisher scoring of the tags' values (K, P) and the shared ones, which `design` (K, P, S) makes their means."""
    precision, shared_precision = np.power(family.tag_deviation, -2), np.power(family.deviation, -2)
    height = objective(values)
    for _ in range(_STEPS):
        gradient, curvature = derivatives(values)
        covariance = np.linalg.inv(curvature + np.diag(precision))
        alone, pulled = (
            (covariance @ (gradient + curvature @ values[..., None]))[..., 0],
            covariance * precision @ design,
        )
        shared = np.linalg.solve(
            np.diag(shared_precision) + np.einsum("kps,kpt->st", design * precision[:, None], design - pulled),
            shared_precision * family.mean + np.einsum("kps,kp->s", design, alone * precision),
        )
        step, means = alone + pulled @ shared - values, design @ shared
        step /= np.abs(step / family.longest_step).max(1, keepdims=True).clip(min=1)
        # Each tag takes the longest step that climbs, since a full one overshoots where a tag has few samples.
        for length in _STEP_LENGTHS:
            reached = objective(tried := values + length * step)
            climbs = reached - height >= total(precision * ((tried - means) ** 2 - (values - means) ** 2)) / 2 - 1e-6
            values, height, step = np.where(climbs, tried, values), np.where(climbs, reached, height), step * ~climbs
            if climbs.all():
                break
    return values
