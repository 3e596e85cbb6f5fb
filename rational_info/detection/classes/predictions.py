"""Predictions left where they are, to be read and checked a chunk of labels at a time."""

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from rational_info.detection.inputs import JOIN_BATCHES, as_array, slices
from rational_info.detection.layout import Layout, Rows

_CHUNK_VALUES = 1 << 19
_SHORT_AXIS = 32
_LOWEST_FLOAT32_LOG = -87

Table = np.ndarray | torch.Tensor


@dataclass(frozen=True)
class Predictions:
    """Probabilities or logits: one array (N, K, ...), or a list with an array (K, places) for each sample."""

    values: Table | list[np.ndarray]
    logits: bool
    layout: Layout
    classes: int

    @classmethod
    def of_samples(cls, values: Any, logits: bool) -> "Predictions":
        """From a row for each sample."""
        table = as_predictions(values, "logits" if logits else "probs")
        return cls(table, logits, Layout((len(table),)), table.shape[1])

    def parts(self, rows: np.ndarray | None = None) -> Iterator[Rows]:
        """All labels, or these in ascending order, in chunks for `read`."""
        step = max(1, _CHUNK_VALUES // self.classes)
        if rows is None:
            return slices(self.layout.size, step)
        return iter(np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1) if len(rows) else [])

    def read(self, part: Rows, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """New float32 probabilities (K, n), and the log probabilities of these n columns, exact despite underflow."""
        given = self._given(part) if isinstance(part, slice) else self._given(slice(part[0], part[-1] + 1))
        given = given if isinstance(part, slice) else _columns(given, part - part[0])
        if given.dtype.kind in "OU":  # what is no number becomes NaN, so that its place is named
            given = pd.to_numeric(given.ravel(), errors="coerce").reshape(given.shape)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            chunk = np.array(given, np.float32, order="C" if self.classes <= _SHORT_AXIS else "K")
            if len(unlabelled := np.flatnonzero(labels < 0)):
                self._level_padding(chunk, unlabelled)
            log_label = (self._apply_softmax if self.logits else self._normalize)(
                chunk, label_entries(chunk, labels), part
            )
            if not self.logits and given.dtype == np.float64:
                tiny = np.flatnonzero(log_label < _LOWEST_FLOAT32_LOG)
                log_label[tiny] = np.log(given[labels[tiny], tiny].clip(min=0))
        # Pages that were read would count as this process's memory. A copy-on-write map would lose its edits.
        if (
            isinstance(self.values, np.memmap)
            and self.values.mode in ("r", "r+", "w+")
            and hasattr(mmap, "MADV_DONTNEED")
        ):
            self.values._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
        return chunk, log_label

    def _given(self, span: slice) -> np.ndarray:
        if not isinstance(self.values, list) and self.values.ndim == 2:
            return as_array(self.values[span]).T
        first, last = self.layout.sample_of(np.array([span.start, span.stop - 1]))
        head, tail = span.start - self.layout.starts[first], span.stop - self.layout.starts[last]
        samples = self.values[first : last + 1]
        if not isinstance(samples, list) and len(samples) > 2:
            joined = as_array(samples).swapaxes(0, 1).reshape(self.classes, -1)
            return joined[:, head : (last - first) * math.prod(samples.shape[2:]) + tail]
        pieces: list[Any] = samples if isinstance(samples, list) else [one.reshape(self.classes, -1) for one in samples]
        pieces[-1] = as_array(pieces[-1][:, head if first == last else 0 : tail])
        if first == last:
            return pieces[0]
        pieces[0] = as_array(pieces[0][:, head:])
        return np.concatenate(pieces, axis=1)

    def _level_padding(self, chunk: np.ndarray, unlabelled: np.ndarray) -> None:
        """Where there is no label, there need be no prediction."""
        highest = chunk.max(0)[unlabelled]
        is_padding = ~np.isfinite(highest) | (not self.logits) & (highest <= 0)
        chunk[:, unlabelled[is_padding]] = 1 / self.classes

    def _apply_softmax(self, chunk: np.ndarray, own: np.ndarray, part: Rows) -> np.ndarray:
        highest = chunk.max(0)
        if not (valid := np.isfinite(highest)).all():
            raise ValueError(
                f"The logits in {self._name(part, valid)} hold NaN or +inf, or are all -inf. "
                "Predict that sample again, or leave it out."
            )
        chunk -= highest
        label_logits = chunk.ravel("K").take(own)
        sums = np.exp(chunk, out=chunk).sum(0)
        chunk /= sums
        return label_logits - np.log(sums)

    def _normalize(self, chunk: np.ndarray, own: np.ndarray, part: Rows) -> np.ndarray:
        """Undo the rounding of probabilities."""
        sums, lowest = chunk.sum(0), chunk.min(0)
        tolerance = 0.02 + min(0.0005 * len(chunk), 0.5)  # rounding to three decimals moves each entry by up to 0.0005
        if not (valid := (np.abs(sums - 1) <= tolerance) & (lowest >= -1e-6)).all():
            where, row = self._name(part, valid), valid.argmin()
            if np.isnan(sums[row]):
                raise ValueError(
                    f"The probabilities in {where} hold NaN or something that is no number. "
                    "Predict that sample again, or leave it out."
                )
            axis = "" if self.layout.is_one_each else f" Check too where the classes lie. {AXES}"
            raise ValueError(
                f"The probabilities in {where} must be non-negative and sum to 1, but their sum is {sums[row]:.4g} "
                f"and their minimum {lowest[row]:.4g}. If they are logits, say so with logits= in place of "
                f"probs=.{axis}"
            )
        if lowest.min() < 0:
            np.maximum(chunk, 0, out=chunk)
        chunk /= sums
        return np.log(chunk.ravel("K").take(own))

    def _name(self, part: Rows, valid: np.ndarray) -> str:
        return self.layout.name(part.start + valid.argmin() if isinstance(part, slice) else part[valid.argmin()])


AXES = "An array is (N, K, ...), and a list holds (length, K) for each sentence or (K, H, W) for each image."


def label_entries(chunk: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where each label's value lies in `chunk.ravel("K")`, which is quicker to index than two axes."""
    down, along = (stride // chunk.itemsize for stride in chunk.strides)
    return np.maximum(labels, 0).astype(np.intp) * down + np.arange(0, len(labels) * along, along)


def _columns(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """`take` is the quicker, but first copies an array that is not contiguous."""
    return values.take(at, axis=1) if values.flags.c_contiguous else values[:, at]


def as_table(values: Any) -> Table:
    return values if isinstance(values, torch.Tensor | np.memmap) else as_array(values)


def as_predictions(values: Any, name: str) -> Table:
    """An (N, K) table."""
    table = as_table(values)
    if table.ndim == 1 and table.dtype == object:  # a pandas column that holds a row in each cell
        table = as_array(table.tolist())
    if table.ndim != 2 or table.shape[1] < 2 or not len(table):
        raise ValueError(
            f"{name} must have a row for each sample and a column for each of two or more classes; got shape "
            f"{tuple(table.shape)}.{_shape_hint(tuple(table.shape))}"
        )
    return table


def _shape_hint(shape: tuple[int, ...]) -> str:
    if len(shape) > 2:
        return f" {JOIN_BATCHES} If they are for tokens or pixels, give a label for each of those."
    if not shape or not shape[0]:
        return ""
    return ' For one score of a binary classifier, pass task="multilabel"; for numbers, task="regression".'
