"""What each true class's predictions look like as a whole.

A model trained where 3 often becomes 4 predicts "3 or 4" for a three and "4 or 5" for a four. The 5 tells them apart
when the top class does not. Linear discriminant analysis of the log predictions reads such signs.
"""

from dataclasses import dataclass

import numpy as np

from rational_info.detection.classes.tempering import Tempered, below_best, log_softmax

_MOST_CLASSES = 256  # beyond this, K × K numbers cost much and are rarely backed by enough samples
_FLOOR = 0.005  # as a share of the uniform prediction
_PSEUDO_SAMPLES = 5
_CLUSTERING_ROUNDS = 4


@dataclass(frozen=True)
class Profiles:
    """A linear score for each class: weights (K, K) and offsets (K, 1)."""

    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fit(cls, rows: Tempered, membership: np.ndarray) -> "Profiles | None":
        """From each candidate's probability (M, N) of being the true class. None if the classes are too many."""
        classes, count = rows.classes, len(rows.labels)
        if classes > _MOST_CLASSES:
            return None
        points, shares = _points(rows).astype(np.float64), _by_class(rows, membership).astype(np.float64) + 1e-9
        shares /= shares.sum(0)
        points -= points.mean(0)
        centre = points.mean(1, keepdims=True)
        points -= centre
        sizes = shares.sum(1, keepdims=True)
        means = shares @ points.T / sizes
        scatter = (points @ points.T - means.T @ (sizes * means)) / count
        ridge = (0.005 + 3 * classes / (count + classes)) * np.trace(scatter) / classes + 1e-6
        # A scarce class is taken to look like the typical one: high on itself and level elsewhere.
        typical = (classes * np.eye(classes) - 1) / (classes - 1) * (means.diagonal() @ sizes / count)
        means = (sizes * means + _PSEUDO_SAMPLES * typical) / (sizes + _PSEUDO_SAMPLES)
        weights = np.linalg.solve(scatter + ridge * np.eye(classes), means.T).T
        offsets = np.log(sizes + 1) - (weights * means).sum(1, keepdims=True) / 2 - weights @ centre
        return cls((weights - weights.mean(1, keepdims=True)).astype(np.float32), offsets.astype(np.float32))

    def scores(self, rows: Tempered) -> np.ndarray:
        """Each candidate's log odds (M, N) against the best."""
        scores = self.weights @ _points(rows) + self.offsets
        if rows.is_cut:
            scores = np.take_along_axis(np.vstack([scores, scores.mean(0)]), rows.candidates, 0)
        return below_best(scores)


def first_membership(rows: Tempered) -> np.ndarray:
    """Each candidate's probability (M, N) of being true, by clustering the predictions from their top classes."""
    membership = np.exp(log_softmax(3 * rows.log_probs + rows.log_sizes))
    for _ in range(_CLUSTERING_ROUNDS):
        if profiles := Profiles.fit(rows, membership):
            membership = np.exp(log_softmax(profiles.scores(rows) + rows.log_sizes))
    return membership


def _points(rows: Tempered) -> np.ndarray:
    points = np.log(1 + rows.probs * np.float32(rows.classes / _FLOOR))
    return _by_class(rows, points - points[-1] if rows.is_guarded else points)


def _by_class(rows: Tempered, values: np.ndarray) -> np.ndarray:
    """(M, N) to (K, N), with 0 for the classes left out."""
    if not rows.is_cut:
        return values
    full = np.zeros((rows.classes + 1, values.shape[1]), np.float32)
    np.put_along_axis(full, rows.candidates, values, 0)
    return full[:-1]
