"""A first look at every label, which keeps a few bytes of each. Most tokens and pixels need no second look."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rational_info.detection.classes.evidence import Evidence, best_candidate
from rational_info.detection.classes.findings import HARDLY_PREDICTED
from rational_info.detection.classes.predictions import Predictions, label_entries
from rational_info.detection.inputs import UNLABELLED, count_labels, slices
from rational_info.detection.layout import Rows
from rational_info.detection.threads import in_threads

_POOL = 200_000
_ENOUGH_OF_ONE_CLASS, _ENOUGH_OF_A_RARE_CLASS = 2000, 50
_TINY = np.float32(1e-37)


class Samples(NamedTuple):
    """Ascending rows.

    Attributes:
        balanced: By predicted class, or a background would crowd out all else. Since the choice ignores the labels,
            p(label | input) stays as it is, and the noise model needs no weights.
        checked: Those, and for the health checks some labels of each class that is hardly ever predicted.
        fair: A plain random sample.
    """

    balanced: np.ndarray
    checked: np.ndarray
    fair: np.ndarray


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

    def samples(self, size: int, label_counts: np.ndarray) -> Samples:
        """Random samples of the labelled rows, with about `size` in the balanced one."""
        favoured = self._predicted_counts()
        counts = np.sort(favoured)
        level = ((size - (counts.cumsum() - counts)) / np.arange(len(counts), 0, -1)).max()
        by_prediction = min(level, max(counts[:-1].sum(), _ENOUGH_OF_ONE_CLASS)) / favoured.clip(min=1)
        is_rare = favoured < HARDLY_PREDICTED * label_counts
        by_label = is_rare * min(_ENOUGH_OF_A_RARE_CLASS, _ENOUGH_OF_ONE_CLASS / 2 / max(is_rare.sum(), 1))
        by_label = by_label / label_counts.clip(min=1)

        def choose(part: slice) -> list[np.ndarray]:
            rows = np.flatnonzero(self.labels[part] != UNLABELLED)
            luck = np.random.default_rng(part.start).random(len(rows), np.float32)
            balanced = luck < by_prediction.astype(np.float32).take(self.predicted(part).take(rows))
            checked = balanced | (luck < by_label.take(self.labels[part].take(rows))) if is_rare.any() else balanced
            return [
                part.start + rows[chosen] for chosen in (balanced, checked, luck < np.float32(_POOL / counts.sum()))
            ]

        return Samples(*map(np.concatenate, zip(*in_threads(choose, slices(len(self.labels))), strict=True)))

    def _predicted_counts(self) -> np.ndarray:
        classes, parts = len(self.class_mass), slices(len(self.labels), 1 << 19)
        return np.sum(in_threads(lambda part: count_labels(self.predicted(part), classes), parts), 0)

    def _enter(self, part: Rows, candidates: np.ndarray, rivals: np.ndarray) -> None:
        self.rival[part] = best_candidate(candidates, rivals)
        self.margin[part] = np.log(np.maximum(rivals.max(0), _TINY)) - np.maximum(self.log_label[part], np.log(_TINY))


def _blank(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.empty_like(labels), np.empty(len(labels), np.float32)
