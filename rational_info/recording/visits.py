"""What the model thought of the samples it met in one epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rational_info.recording import ragged
from rational_info.recording.batch import Task
from rational_info.recording.ids import join_ids
from rational_info.recording.ragged import Table

_BINARY_PLACES = " Axis 1 is for tags, so give binary tokens or pixels the shape (N, 1, ...)."


class InconsistentSamplesError(ValueError):
    """One id has stood for different samples."""


@dataclass
class Visits:
    """A row for each time that a sample was met.

    Attributes:
        columns: `ids`, `predictive` and `total`; `base_ids` for a `Subset`; and, until the epoch ends, `turn`, which
            orders the rows in time. With one label or with tags, `labels` and `probabilities`, and `classes` where
            these are cut. With tags or places, `label_count` and `negative_fraction`. With places, their
            `place_count`, and the target's `shape` and `labelling`.
        places: Sample after sample and in order: `position`, `fair`, and the columns of a sample with one label.
    """

    task: Task
    num_classes: int
    columns: Table
    places: Table = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns["ids"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def outcomes(self) -> str:
        """In words. They must be the same throughout a record."""
        each = f"{self.num_classes} classes" if self.task == "multiclass" else "one binary label"
        if self.places:
            return f"{each} at places with {self['shape'].shape[1]} coordinates"
        return f"{self.num_classes} tags" if self["labels"].ndim == 2 else each

    @classmethod
    def first_of_each(cls, pieces: Sequence[Self]) -> Self:
        """Each sample's first visit, in id order. Later ones come after the model has trained on it."""
        for piece in pieces:
            check_same_outcomes(pieces[0].outcomes, piece.outcomes)
        ids = join_ids([piece["ids"] for piece in pieces])
        order = np.argsort(ids)
        ids = ids[order]
        is_first = np.append(True, ids[1:] != ids[:-1])
        if not is_first.all():
            sample, turns = np.cumsum(is_first), np.concatenate([piece["turn"] for piece in pieces])
            order = order[np.lexsort((turns[order], sample))]
            if not pieces[0].places:
                labels = np.concatenate([piece["labels"] for piece in pieces])[order]
                check_same_labels(ids, labels[is_first][sample - 1], labels)
            order = order[is_first]
        places = {}
        if pieces[0].places:
            rows = ragged.rows_of(np.concatenate([piece["place_count"] for piece in pieces]), order)
            places = _joined([piece.places for piece in pieces], rows)
        return cls(pieces[0].task, pieces[0].num_classes, _joined([piece.columns for piece in pieces], order), places)


def _joined(tables: list[Table], rows: np.ndarray) -> Table:
    """A column at a time, so that no third copy of them all is made."""
    names = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: np.concatenate([table[name] for table in tables]).take(rows, 0) for name in names}


def check_same_outcomes(earlier: str, now: str) -> None:
    if earlier != now:
        hint = _BINARY_PLACES if "tags" in earlier and "tags" in now else ""
        raise ValueError(f"The logits had {earlier} and now have {now}; keep one record for each task.{hint}")


def check_same_labels(ids: np.ndarray, earlier: np.ndarray, now: np.ndarray, what: str = "label") -> None:
    if len(changed := np.argwhere(earlier != now)):
        row, *tag = at = tuple(changed[0])
        raise InconsistentSamplesError(
            f"Sample {ids[row : row + 1].tolist()[0]!r} had {what} {earlier[at]} and now has {what} {now[at]}"
            f"{f' for tag {tag[0]}' if tag else ''}. "
            "Each id must stand for one sample with one label, in the order of the logits' rows. "
            "Under mixup or CutMix, use rational_info.score on the unmixed data."
        )
