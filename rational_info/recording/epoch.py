"""An epoch that has not ended: its rows so far, and the evidence for their ids."""

from typing import NamedTuple, Self

import numpy as np

from rational_info.recording.alignment import Alignment, comparable
from rational_info.recording.batch import IGNORED, Batch
from rational_info.recording.fields import Fields
from rational_info.recording.ids import Indices, join_ids
from rational_info.recording.loaders import Draw
from rational_info.recording.pipeline import Arrival
from rational_info.recording.visits import Visits

_COMPACT_FROM = 1 << 20


class Samples(NamedTuple):
    """Who is in a batch."""

    ids: Indices
    fields: Fields | None = None  # for ids from a sampler, what the labels must agree with
    base_indices: np.ndarray | None = None  # for those into a `Subset`, the whole subset's

    @classmethod
    def drawn(cls, draw: Draw, batch: Batch) -> Self:
        return cls(draw.indices, comparable(draw.fields, len(batch), batch.logits.shape[1]), draw.base_indices)


class OpenEpoch:
    """Its memory grows with the samples, not with their visits."""

    def __init__(self, alignment: Alignment) -> None:
        alignment.start_epoch()
        self.pieces: list[Visits] = []
        self._alignment, self._needs_evidence = alignment, False
        self._turn, self._compact_at = 0, _COMPACT_FROM

    @property
    def ids_are_sure(self) -> bool:
        return bool(self.pieces) and (self._alignment.is_sure or not self._needs_evidence)

    def add(self, arrival: Arrival, batches: list[Samples]) -> None:
        """Keep the rows that have a label and a prediction."""
        found, ids = arrival.columns, join_ids([batch.ids for batch in batches])
        if batches[0].fields is not None:
            self._needs_evidence = True
            self._alignment.check(arrival, [batch.fields or {} for batch in batches], [len(b.ids) for b in batches])
        columns = {
            "ids": ids,
            "labels": found["labels"].astype(np.int32),
            "predictive": found["predictive"].astype(np.float32, copy=False),
            "total": found["total"].astype(np.float32, copy=False),
            "probabilities": found["probabilities"],
            "classes": found.get("classes"),
            "base_ids": None if batches[0].base_indices is None else batches[0].base_indices[ids],
            "turn": np.arange(self._turn, self._turn + len(ids)),
        }
        kept = np.flatnonzero((found["labels"] != IGNORED) & ~np.isnan(found["predictive"]))
        if len(kept):
            rows = {name: column.take(kept, 0) for name, column in columns.items() if column is not None}
            self.pieces.append(Visits(arrival.num_classes, rows))
        self._turn += len(ids)
        if self._turn > self._compact_at and self.pieces:
            self.pieces = [Visits.first_of_each(self.pieces)]
            self._compact_at = self._turn + max(_COMPACT_FROM, len(self.pieces[0]))
