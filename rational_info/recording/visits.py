"""What the model thought of the samples it met in one epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rational_info.recording.ids import join_ids


class InconsistentSamplesError(ValueError):
    """One id has stood for different samples."""


@dataclass
class Visits:
    """A row for each time that a sample was met.

    Attributes:
        columns: `ids`, `labels`, `predictive`, `total` and `probabilities`; `classes` where predictions are cut;
            `base_ids` for a `Subset`; and, until the epoch ends, `turn`, which orders the rows in time.
    """

    num_classes: int
    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.columns["ids"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @classmethod
    def first_of_each(cls, pieces: Sequence[Self]) -> Self:
        """Each sample's first visit, in id order. Later ones come after the model has trained on it."""
        for piece in pieces:
            check_same_task(pieces[0].num_classes, piece.num_classes)
        ids = join_ids([piece["ids"] for piece in pieces])
        order = np.argsort(ids)
        ids = ids[order]
        is_first = np.append(True, ids[1:] != ids[:-1])
        if not is_first.all():
            sample, turns = np.cumsum(is_first), np.concatenate([piece["turn"] for piece in pieces])
            order = order[np.lexsort((turns[order], sample))]
            labels = np.concatenate([piece["labels"] for piece in pieces])[order]
            check_same_labels(ids, labels[is_first][sample - 1], labels)
            order = order[is_first]
        names = [name for name in pieces[0].columns if all(name in piece.columns for piece in pieces)]
        columns = {name: np.concatenate([piece[name] for piece in pieces]).take(order, 0) for name in names}
        return cls(pieces[0].num_classes, columns)


def check_same_task(earlier: int, now: int) -> None:
    if earlier != now:
        raise ValueError(f"The logits had {earlier} classes and now have {now}; keep one record for each task.")


def check_same_labels(ids: np.ndarray, earlier: np.ndarray, now: np.ndarray, what: str = "label") -> None:
    if len(changed := np.flatnonzero(earlier != now)):
        row = changed[0]
        raise InconsistentSamplesError(
            f"Sample {ids[row : row + 1].tolist()[0]!r} had {what} {earlier[row]} and now has {what} {now[row]}. "
            "Each id must stand for one sample with one label, in the order of the logits' rows. "
            "Under mixup or CutMix, use rational_info.score on the unmixed data."
        )
