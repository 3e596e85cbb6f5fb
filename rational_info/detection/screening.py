"""A first look at every token or pixel, which keeps a few bytes of each. Most of them need no second look."""

from dataclasses import dataclass

import numpy as np

from rational_info.detection.evidence import Evidence, best_candidate
from rational_info.detection.inputs import UNLABELLED, count_labels, slices
from rational_info.detection.layout import Rows
from rational_info.detection.predictions import Predictions, label_entries
from rational_info.detection.threads import in_threads

_POOL = 200_000
_ENOUGH_OF_ONE_CLASS = 2000
_TINY = np.float32(1e-37)


@dataclass(frozen=True)
class Screen:
    """An entry for each label.

    Attributes:
        log_label: The label's log probability.
        rival: The likeliest other class.
        margin: The log of the rival's probability over the label's. A label is *disputed* where this is positive.
        class_mass: (K,) the mean prediction.
    """

    labels: np.ndarray
    log_label: np.ndarray
    rival: np.ndarray
    margin: np.ndarray
    class_mass: np.ndarray

    @classmethod
    def of_predictions(cls, labels: np.ndarray, predictions: Predictions) -> "Screen":
        mass, columns = np.zeros(predictions.classes), np.arange(predictions.classes)[:, None]
        screen = cls(labels, np.empty(len(labels), np.float32), *_blank(labels), mass)

        def enter(parts: list[Rows]) -> np.ndarray:
            total = np.zeros(len(mass))
            for part in parts:
                probs, screen.log_label[part] = predictions.read(part, labels[part])
                total += probs @ (labels[part] != UNLABELLED).astype(np.float32)
                probs.ravel("K")[label_entries(probs, labels[part])[labels[part] != UNLABELLED]] = -1
                screen._enter(part, columns, probs)
            return total

        parts = list(predictions.parts())
        mass += sum(in_threads(enter, (parts[run] for run in slices(len(parts), 1 + len(parts) // 64))))
        mass /= max(mass.sum(), 1)
        return screen

    @classmethod
    def of_evidence(cls, evidence: Evidence) -> "Screen":
        screen = cls(evidence.labels, evidence.log_label.copy(), *_blank(evidence.labels), evidence.class_mass)
        for part in slices(len(evidence.labels)):
            own = evidence.take(part)
            screen._enter(part, own.candidates, np.where(own.candidates == own.labels, -1, own.probs))
        return screen

    def predicted(self, rows: Rows) -> np.ndarray:
        labels = self.labels[rows]
        return labels + (self.rival[rows] - labels) * ((self.margin[rows] > 0) & (labels != UNLABELLED))

    def samples(self, size: int, predicted_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two random samples of the labelled rows: about `size` of them balanced by predicted class, and a fair pool.

        A background would crowd out all else. Choosing by the prediction alone leaves p(label | input) as it is.
        """
        counts = np.sort(predicted_counts)
        level = ((size - (counts.cumsum() - counts)) / np.arange(len(counts), 0, -1)).max()
        chance = min(level, max(counts[:-1].sum(), _ENOUGH_OF_ONE_CLASS)) / predicted_counts.clip(min=1)
        rng, balanced, pool = np.random.default_rng(0), [], []
        chance = chance.astype(np.float32)
        for part in slices(len(self.labels)):
            predicted = self.predicted(part)
            rows = np.flatnonzero(predicted != UNLABELLED)
            luck = rng.random(len(rows), np.float32)
            balanced.append(part.start + rows[luck < chance.take(predicted.take(rows))])
            pool.append(part.start + rows[luck < _POOL / counts.sum()])
        return np.concatenate(balanced), np.concatenate(pool)

    def predicted_counts(self) -> np.ndarray:
        classes = len(self.class_mass)
        return np.sum(
            in_threads(lambda part: count_labels(self.predicted(part), classes), slices(len(self.labels), 1 << 19)), 0
        )

    def _enter(self, part: Rows, candidates: np.ndarray, rivals: np.ndarray) -> None:
        self.rival[part] = best_candidate(candidates, rivals)
        self.margin[part] = np.log(np.maximum(rivals.max(0), _TINY)) - np.maximum(self.log_label[part], np.log(_TINY))


def _blank(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.empty_like(labels), np.empty(len(labels), np.float32)
