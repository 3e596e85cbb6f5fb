"""Each tag's labels counted by the level of their score. With two classes, that is all the evidence there is."""

from typing import NamedTuple

import numpy as np

from rational_info.detection.clues import squashed
from rational_info.detection.inputs import UNLABELLED
from rational_info.detection.tags.inputs import row_slices

_FITTED_LEVELS = 32
# The levels of all tags together, so that few tags get a finer ranking.
_ALL_LEVELS, _FEWEST_LEVELS, _MOST_LEVELS = 1 << 14, 64, 2048
_SURE_LOGIT = 1000


def total(values: np.ndarray) -> np.ndarray:
    """The sum over each tag's levels."""
    return values.sum(-1, keepdims=True)


class Counts(NamedTuple):
    """The `scores` (K, L) of the levels, and the number of `labels` (2, K, L) there that lack and have the tag."""

    scores: np.ndarray
    labels: np.ndarray

    @property
    def samples(self) -> np.ndarray:
        return self.labels.sum(0)

    @property
    def frequency(self) -> np.ndarray:
        """(K, 1), never quite 0 or 1."""
        return (total(self.labels[1]) + 0.5) / (total(self.samples) + 1)

    def take(self, tags: np.ndarray) -> "Counts":
        return Counts(self.scores[tags], self.labels[:, tags])

    def merged(self) -> "Counts":
        """With as few levels as a fit needs."""
        shape = len(self.scores), _FITTED_LEVELS, -1
        weights = self.samples.reshape(shape) + 1e-9
        scores = np.average(self.scores.reshape(shape), 2, weights)
        return Counts(scores, self.labels.reshape(2, *shape).sum(3))


def count_tags(labels: np.ndarray, logits: np.ndarray) -> tuple[Counts, np.ndarray]:
    """The counts, and the level (N, K) that each label is at."""
    tags = labels.shape[1]
    levels = int(np.clip(_ALL_LEVELS // tags, _FEWEST_LEVELS, _MOST_LEVELS)) // _FITTED_LEVELS * _FITTED_LEVELS
    low, high = _score_range(labels, logits)
    step = np.maximum(high - low, np.float32(1e-6)) / (levels - 1)
    counts = np.zeros(2 * tags * levels)
    at = np.empty(labels.shape, np.min_scalar_type(levels - 1))
    for rows in row_slices(labels):
        at[rows] = np.rint((np.fmin(np.fmax(squashed(logits[rows]), low), high) - low) / step)
        cells = at[rows] + (np.arange(tags) + tags * (labels[rows] == 1)) * levels
        np.add.at(counts, cells[labels[rows] != UNLABELLED], 1.0)
    return Counts(low[:, None] + step[:, None] * np.arange(levels), counts.reshape(2, tags, levels)), at


def _score_range(labels: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An exact 0 or 1 is a vote count or a rounding, so it stands for a little beyond the last value in sight."""
    extremes = np.full((4, labels.shape[1]), np.nan, np.float32)
    for rows in row_slices(labels):
        given = np.where(labels[rows] == UNLABELLED, np.nan, logits[rows]).T.copy()
        finite = np.where(np.abs(given) < _SURE_LOGIT, given, np.nan)
        extremes = np.fmin(extremes, [np.fmin.reduce(values, 1) for values in (finite, -finite, given, -given)])
    extremes = squashed(np.nan_to_num(extremes[:2])) - np.float32(0.7) * (extremes[2:] <= -_SURE_LOGIT)
    return extremes[0], -extremes[1]
