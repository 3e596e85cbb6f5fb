"""Each sample's history and averaged prediction, kept up to date epoch by epoch."""

import mmap

import numpy as np
import torch

from rational_info.recording.ids import check_same_kind
from rational_info.recording.record import Record, label_probability
from rational_info.recording.visits import Visits, check_same_labels, check_same_task

_ROWS_AT_A_TIME = 1 << 14
_LEAST_DISPUTE = 1e-9  # so that epochs which dispute nothing count alike


def _margins(visits: Visits) -> np.ndarray:
    """How firmly the model disputes each label: the likeliest class's probability less the label's."""
    probabilities = visits["probabilities"]
    likeliest = torch.from_numpy(probabilities).amax(1).numpy()  # NumPy is slow along a short axis
    return likeliest - label_probability(probabilities, visits.columns.get("classes"), visits["labels"])


class Ledger:
    """The state behind a `Record`."""

    def __init__(self) -> None:
        self.epochs: list[int] = []
        self._weights: list[float] = []
        self._num_classes = 0
        self._samples: dict[str, np.ndarray] = {}  # a row per sample, in id order
        # An array per epoch, indexed by each sample's "slot", so that new samples leave old epochs alone.
        self._history: list[np.ndarray] = []
        self._record: Record | None = None

    def add(self, visits: Visits, epoch: int) -> None:
        """Enter an epoch's first visits. If they contradict earlier ones, raise and change nothing."""
        if not self.epochs:
            self._num_classes, self._samples = visits.num_classes, _blank_rows(visits, np.arange(len(visits)), 0)
        rows = self._rows_for(visits)
        samples, weight = self._samples, self._weigh(rows, _margins(visits))
        for start in range(0, len(visits), _ROWS_AT_A_TIME):
            chunk = slice(start, start + _ROWS_AT_A_TIME)
            self._average(rows[chunk], {name: column[chunk] for name, column in visits.columns.items()}, weight)

        # Unlike the allocator's, this memory returns to the system as `record` moves each epoch into one array.
        column = np.frombuffer(mmap.mmap(-1, 4 * len(samples["ids"]), access=mmap.ACCESS_COPY), np.float32)
        column[:] = np.nan
        column[samples["slot"][rows]] = visits["predictive"]
        self._history.append(column)
        self._weights.append(weight)
        self.epochs.append(epoch)
        self._record = None

    def record(self) -> Record:
        if self._record is None:
            samples, weights = self._samples, np.array(self._weights)
            self._record = Record(
                ids=samples["ids"].copy(),
                labels=samples["labels"].astype(np.int64),
                predictive=(samples["predictive"] / samples["weight"]).astype(np.float32),
                total=(samples["total"] / samples["weight"]).astype(np.float32),
                history=self._joined_history(),
                epochs=np.array(self.epochs),
                epoch_weights=weights / weights.sum(),
                num_classes=self._num_classes,
                probabilities=samples["probabilities"].copy(),
                top_classes=samples["classes"].copy() if "classes" in samples else None,
                base_ids=samples["base_ids"].copy() if "base_ids" in samples else None,
            )
        return self._record

    def _rows_for(self, visits: Visits) -> np.ndarray:
        """Where the visited samples stand, once the new ones have been given a row."""
        check_same_task(self._num_classes, visits.num_classes)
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

    def _weigh(self, rows: np.ndarray, margins: np.ndarray) -> float:
        """An epoch counts by how firmly it disputes the labels that were disputed at their previous visit too.

        An untrained or unsteady model's disputes do not recur, and one that has memorized its labels has none.
        The cube makes the weights of any number of such epochs add up to little. Every visit also draws a
        prediction towards its own label, right or wrong, so the nth epoch's weight is divided by n.
        """
        products = margins * self._samples["margin"][rows]
        self._samples["margin"][rows] = margins
        products = products[~np.isnan(products)]
        recurring = max(float((products if len(products) else margins**2).mean(dtype=np.float64)), _LEAST_DISPUTE)
        weight = recurring**3
        if len(self._weights) == 1 and len(products):
            # The first epoch had none before it. It takes the second's disputes, less so if its own did not last.
            first = weight * min(1, weight / self._weights[0])
            for name in "weight", "predictive", "total":
                self._samples[name] *= first / self._weights[0]
            self._weights[0] = first
        return weight / (len(self._weights) + 1)

    def _average(self, rows: np.ndarray, visits: dict[str, np.ndarray], weight: float) -> None:
        samples = self._samples
        # Neighbouring rows, as when every sample is visited, are quicker to reach as a slice.
        at = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
        samples["weight"][at] += weight
        for name in "predictive", "total":
            samples[name][at] += weight * visits[name].astype(np.float64)
        share = (weight / samples["weight"][at]).astype(np.float32)[:, None]
        old, new = samples["probabilities"][at] * (1 - share), visits["probabilities"] * share
        if "classes" in samples:
            samples["classes"][at], samples["probabilities"][at] = _add_cut(
                samples["classes"][at], old, visits["classes"], new
            )
        else:
            samples["probabilities"][at] = old + new

    def _joined_history(self) -> np.ndarray:
        """Samples × epochs, in id order. The ledger goes on with views of it, so the history is never held twice."""
        slots = self._samples["slot"]
        joined = np.empty((len(self._history), len(slots)), np.float32)
        for index, column in enumerate(self._history):
            joined[index] = np.pad(column, (0, len(slots) - len(column)), constant_values=np.nan)[slots]
            self._history[index] = joined[index]
        self._samples["slot"] = np.arange(len(slots))
        return joined.T


def _blank_rows(visits: Visits, rows: np.ndarray, first_slot: int) -> dict[str, np.ndarray]:
    copied = {name: visits[name][rows] for name in {"ids", "labels", "base_ids", "classes"} & visits.columns.keys()}
    sums = {name: np.zeros(len(rows)) for name in ("weight", "predictive", "total")}
    probabilities = np.zeros((len(rows), visits["probabilities"].shape[1]), np.float32)
    margins, slots = np.full(len(rows), np.nan, np.float32), first_slot + np.arange(len(rows))
    return copied | sums | {"probabilities": probabilities, "margin": margins, "slot": slots}


def _add_cut(
    old_classes: np.ndarray, old: np.ndarray, new_classes: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two cut predictions, cut again: the label, then the likeliest of both lists' other classes."""
    width = new.shape[1]
    same = new_classes[:, :, None] == old_classes[:, None, :]
    classes = np.concatenate([new_classes, old_classes], 1)
    summed = np.concatenate([new + np.einsum("nij,nj->ni", same, old), np.where(same.any(1), -1, old)], 1)
    likeliest = 1 + np.argsort(-summed[:, 1:], 1)[:, : width - 1]
    kept = np.pad(likeliest, ((0, 0), (1, 0)))
    return np.take_along_axis(classes, kept, 1), np.take_along_axis(summed, kept, 1)
