"""Each sample's history and averaged prediction, kept up to date epoch by epoch."""

import mmap
from typing import Any

import numpy as np

from rational_info.recording import ragged
from rational_info.recording.averaging import SUMMED, add_to_means, margins, readiness, tag_margins
from rational_info.recording.ids import check_same_kind
from rational_info.recording.place_averaging import add_places, fair_margins, weighted
from rational_info.recording.ragged import Table
from rational_info.recording.record import Record
from rational_info.recording.selection import FAIR
from rational_info.recording.visits import Visits, check_same_labels, check_same_outcomes

_ROWS_AT_A_TIME = 1 << 14
_LEAST_DISPUTE = 1e-9  # so that epochs which dispute nothing count alike
_MOVING_FROM = 2 / 3  # of the samples; random flips alone change half


class Ledger:
    """The state behind a `Record`."""

    def __init__(self) -> None:
        self.epochs: list[int] = []
        self._weights: list[float] = []
        self._first_firmness = 1.0
        self._outcomes = ""
        self._facts: dict[str, Any] = {}
        self._samples: Table = {}  # a row per sample, in id order
        self._places: Table = {}
        self._labels_move = False
        # An array per epoch, indexed by each sample's "slot", so that new samples leave old epochs alone.
        self._history: list[np.ndarray] = []
        self._record: Record | None = None

    def add(self, visits: Visits, epoch: int) -> None:
        """Enter an epoch's first visits. If they contradict earlier ones, raise and change nothing."""
        if not self.epochs:
            self._outcomes, self._facts = visits.outcomes, {"task": visits.task, "num_classes": visits.num_classes}
            self._samples = _blank_rows(visits, np.arange(len(visits)), 0)
            self._places = weighted(ragged.take(visits.places, np.arange(0)), 0) if visits.places else {}
        rows, self._record = self._rows_for(visits), None
        samples = self._samples
        if visits.places:
            weight = self._weigh_places(rows, visits)
        elif visits.task == "multiclass":
            weight = self._weigh(rows, margins(visits.columns), readiness(visits.columns, visits.num_classes))
        else:
            weight = self._weigh(rows, tag_margins(visits.columns))
        for start in range(0, len(visits), _ROWS_AT_A_TIME):
            chunk = slice(start, start + _ROWS_AT_A_TIME)
            add_to_means(samples, _as_slice(rows[chunk]), ragged.take(visits.columns, chunk), weight)
        if visits.places:
            self._places = add_places(self._places, samples, rows, visits, weight)

        # Unlike the allocator's, this memory returns to the system as `record` moves each epoch into one array.
        column = np.frombuffer(mmap.mmap(-1, 4 * len(samples["ids"]), access=mmap.ACCESS_COPY), np.float32)
        column[:] = np.nan
        column[samples["slot"][rows]] = visits["predictive"]
        self._history.append(column)
        self._weights.append(weight)
        self.epochs.append(epoch)

    def record(self) -> Record:
        if self._record is None:
            weights = np.array(self._weights)
            facts = {"epochs": np.array(self.epochs), "epoch_weights": weights / weights.sum()}
            columns = _means(self._samples) | {"history": self._joined_history()}
            self._record = Record.from_tables(columns, _means(self._places), **self._facts, **facts)
        return self._record

    def _rows_for(self, visits: Visits) -> np.ndarray:
        """Where the visited samples stand, once the new ones have been given a row."""
        check_same_outcomes(self._outcomes, visits.outcomes)
        samples, ids = self._samples, visits["ids"]
        check_same_kind([samples["ids"], ids])
        if np.array_equal(samples["ids"], ids):
            self._check_same_samples(slice(None), visits, slice(None))
            return np.arange(len(ids))
        rows = np.searchsorted(samples["ids"], ids)
        known = rows < len(samples["ids"])
        known[known] = samples["ids"][rows[known]] == ids[known]
        self._check_same_samples(rows[known], visits, known)
        new = np.flatnonzero(~known)
        blank = _blank_rows(visits, new, len(samples["ids"]))
        self._samples = {name: np.insert(samples[name], rows[new], blank[name], 0) for name in samples.keys() & blank}
        return rows + np.cumsum(~known) - ~known

    def _check_same_samples(self, rows: np.ndarray | slice, visits: Visits, visited: np.ndarray | slice) -> None:
        for name, what in ("labels", "label"), ("base_ids", "base index"):
            if name in self._samples and name in visits.columns:
                check_same_labels(visits["ids"][visited], self._samples[name][rows], visits[name][visited], what)

    def _weigh(self, rows: np.ndarray, margins: np.ndarray, discount: float = 1) -> float:
        """An epoch counts by how firmly it disputes the labels that were disputed at their previous visit too.

        An untrained or unsteady model's disputes do not recur, and one that has memorized its labels has none.
        The cube makes the weights of any number of such epochs add up to little. Every visit also draws a
        prediction towards its own label, right or wrong, so the nth epoch's weight is divided by n.
        """
        products = margins * self._samples["margin"][rows]
        self._samples["margin"][rows] = margins
        products = products[~np.isnan(products)]
        disputes = products if len(products) else margins[~np.isnan(margins)] ** 2
        firmness = max(float(disputes.mean(dtype=np.float64)), _LEAST_DISPUTE) ** 3
        if not self._weights:
            self._first_firmness = firmness
        elif len(self._weights) == 1 and len(products):
            # The first epoch had none before it. It takes the second's disputes, less so if its own did not last.
            kept = firmness / self._first_firmness
            kept *= min(1, kept)
            for table in self._samples, self._places:
                for name in table.keys() & {"weight", "labelling_weight", "cutoff", *SUMMED}:
                    table[name] *= kept
            self._weights[0] *= kept
        return discount * firmness / (len(self._weights) + 1)

    def _weigh_places(self, rows: np.ndarray, visits: Visits) -> float:
        """Where labels move, as under random crops or masks, no dispute can recur, and later epochs count for more."""
        samples = self._samples
        has_moved = samples["latest_labelling"][rows] != visits["labelling"]
        samples["latest_labelling"][rows], samples["margin"][rows[has_moved]] = visits["labelling"], np.nan
        was_seen = samples["weight"][rows] > 0
        self._labels_move |= bool(has_moved[was_seen].sum() > _MOVING_FROM * was_seen.sum())
        if self._labels_move:
            return max(self._weights) * (1 + 1 / len(self._weights)) ** 3
        return self._weigh(rows, fair_margins(visits), readiness(visits.places, visits.num_classes))

    def _joined_history(self) -> np.ndarray:
        """Samples × epochs, in id order. The ledger goes on with views of it, so the history is never held twice."""
        slots = self._samples["slot"]
        joined = np.empty((len(self._history), len(slots)), np.float32)
        for index, column in enumerate(self._history):
            joined[index] = np.pad(column, (0, len(slots) - len(column)), constant_values=np.nan)[slots]
            self._history[index] = joined[index]
        self._samples["slot"] = np.arange(len(slots))
        return joined.T


_BOOKKEEPING = {"weight", "margin", "slot", "labelling", "latest_labelling", "labelling_weight", "cutoff"}


def _means(table: Table) -> Table:
    return {
        name: (column / table["weight"]).astype(np.float32) if name in SUMMED else column.copy()
        for name, column in table.items()
        if name not in _BOOKKEEPING
    }


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Neighbouring rows, as when every sample is visited, are quicker to reach as a slice."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


def _blank_rows(visits: Visits, rows: np.ndarray, first_slot: int) -> Table:
    names, count = visits.columns.keys(), len(rows)
    blank = {
        name: visits[name][rows] for name in names & {"ids", "labels", "base_ids", "classes", "label_count", "shape"}
    }
    blank |= {name: np.zeros(count) for name in ("weight", *(names & SUMMED))}
    if visits.places:
        blank |= {name: np.zeros(count, np.int64) for name in ("labelling", "latest_labelling")}
        blank |= {
            "labelling_weight": np.zeros(count),
            "cutoff": np.zeros(count),
            "place_count": np.zeros(count, np.int32),
        }
    else:
        blank["probabilities"] = np.zeros((count, visits["probabilities"].shape[1]), np.float32)
    margin_shape = (FAIR,) if visits.places else visits["labels"].shape[1:]
    return blank | {
        "margin": np.full((count, *margin_shape), np.nan, np.float32),
        "slot": first_slot + np.arange(count),
    }
