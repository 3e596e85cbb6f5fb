"""An epoch that has not ended: its rows so far, and the evidence for their ids."""

from typing import NamedTuple, Self

import numpy as np

from rational_info.recording.alignment import Alignment, comparable
from rational_info.recording.arrays import Arrays
from rational_info.recording.batch import IGNORED, PLACE, Batch
from rational_info.recording.fields import Fields
from rational_info.recording.ids import Indices, join_ids
from rational_info.recording.loaders import Draw
from rational_info.recording.pipeline import Arrival
from rational_info.recording.ragged import Table
from rational_info.recording.visits import Visits

_COMPACT_FROM = 1 << 20
_STORED_AS = {"labels": np.int32, "predictive": np.float32, "total": np.float32, "negative_fraction": np.float32}


class Samples(NamedTuple):
    """Who is in a batch."""

    ids: Indices
    fields: Fields | Arrays | None = None  # for ids from a sampler, what the labels must agree with
    base_indices: np.ndarray | None = None  # for those into a `Subset`, the whole subset's

    @classmethod
    def drawn(cls, draw: Draw, batch: Batch, alignment: Alignment) -> Self:
        if draw.fields is None:
            return cls(draw.indices, None, draw.base_indices)
        if batch.has_one_label_each:
            return cls(draw.indices, comparable(draw.fields, len(draw.indices), batch.num_classes), draw.base_indices)
        if draw.watch is not None:
            draw.watch.renew(alignment.paths)
        return cls(draw.indices, draw.arrays or {}, draw.base_indices)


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
        columns = {"ids": ids, "turn": np.arange(self._turn, self._turn + len(ids))}
        columns |= {name: column for name, column in found.items() if not name.startswith(PLACE)}
        if batches[0].base_indices is not None:
            columns["base_ids"] = batches[0].base_indices[ids]
        places = {name.removeprefix(PLACE): column for name, column in found.items() if name.startswith(PLACE)}
        is_kept = ~np.isnan(found["predictive"])  # also where a sample of tags or places has no label
        if places:
            is_place = (places["labels"] != IGNORED) & is_kept[:, None]
            columns["place_count"] = is_place.sum(1, dtype=np.int32)
            flat = {name: column.reshape(is_place.size, *column.shape[2:]) for name, column in places.items()}
            places = _rows(flat, is_place.ravel())
        elif found["labels"].ndim == 1:
            is_kept &= found["labels"] != IGNORED
        if is_kept.any():
            self.pieces.append(Visits(arrival.task, arrival.num_classes, _rows(columns, is_kept), places))
        self._turn += len(ids)
        if self._turn > self._compact_at and self.pieces:
            self.pieces = [Visits.first_of_each(self.pieces)]
            self._compact_at = self._turn + max(_COMPACT_FROM, len(self.pieces[0]))


def _rows(table: Table, is_kept: np.ndarray) -> Table:
    kept = np.flatnonzero(is_kept)
    rows = {name: column.take(kept, 0) for name, column in table.items() if name not in ("invalid", "seen")}
    for name, column in rows.items():
        if name in _STORED_AS and column.ndim == 1:
            rows[name] = column.astype(_STORED_AS[name], copy=False)
    return rows
