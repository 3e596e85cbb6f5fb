"""Predictions cut down to what the audit reads, in memory that does not grow with the classes."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from rational_info.detection.inputs import JOIN_BATCHES, UNLABELLED, as_array

if TYPE_CHECKING:
    from rational_info.recording.record import Record

_FEW_CLASSES = 32
_CANDIDATES = 10
_CHUNK_VALUES = 1 << 19
_LOWEST_FLOAT32_LOG = -87

Table = np.ndarray | torch.Tensor


@dataclass(frozen=True)
class Evidence:
    """For each sample, the M classes that could be true: all K if they are few, or the label and the likeliest others.

    Samples run along the last axis, here and in the noise model, since NumPy is slow along a short one.

    Attributes:
        labels: (N,) columns, or `UNLABELLED`.
        candidates: (M, N) columns, or (K, 1) when every sample has them all.
        probs: (M, N) the candidates' predicted probabilities.
        rest: (N,) the probability of all other classes.
        log_label: (N,) the label's log probability, exact even where `probs` underflows.
        class_mass: (K,) the mean prediction.
    """

    labels: np.ndarray
    candidates: np.ndarray
    probs: np.ndarray
    rest: np.ndarray
    log_label: np.ndarray
    class_mass: np.ndarray

    @property
    def classes(self) -> int:
        return len(self.class_mass)

    @property
    def is_cut(self) -> bool:
        return len(self.probs) < self.classes

    @cached_property
    def label_counts(self) -> np.ndarray:
        return np.bincount(self.labels - UNLABELLED, minlength=self.classes + 1)[1:]

    def take(self, rows: np.ndarray | slice) -> "Evidence":
        candidates = self.candidates[:, rows] if self.is_cut else self.candidates
        probs = np.ascontiguousarray(self.probs[:, rows])
        return Evidence(self.labels[rows], candidates, probs, self.rest[rows], self.log_label[rows], self.class_mass)

    def likeliest(self) -> np.ndarray:
        """Each sample's predicted class."""
        return best_candidate(self.candidates, self.probs)

    def label_probs(self) -> np.ndarray:
        return (self.probs * (self.candidates == self.labels)).sum(0)

    def only(self, kept: np.ndarray) -> "Evidence":
        """Uncut evidence as if the classes in `kept` were the only ones, numbered anew."""
        labels, candidates = np.searchsorted(kept[:-1], self.labels), np.arange(len(kept))[:, None]
        return replace(
            self, labels=labels, candidates=candidates, probs=self.probs[kept], class_mass=self.class_mass[kept]
        )


def best_candidate(candidates: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The class with each sample's highest score, the lowest class among equals. Much quicker than `argmax(0)`."""
    return ((scores == scores.max(0)) * (candidates.astype(np.int32) - 2**30)).min(0) + 2**30


def recorded_evidence(record: "Record") -> Evidence:
    """A record's averaged predictions, which it has cut down already."""
    classes, probs = record.num_classes, record.probabilities.T
    if record.top_classes is None:
        candidates, mass = np.arange(classes)[:, None], probs.sum(1, dtype=np.float64)
    else:
        candidates = record.top_classes.T
        mass = np.bincount(candidates.ravel(), probs.ravel(), classes) + record.remaining_mass.sum() / classes
    log_label = (record.predictive - record.total) * np.float32(np.log(2))
    return Evidence(record.labels, candidates, probs, record.remaining_mass, log_label, mass / len(record))


def as_predictions(values: Any, name: str) -> Table:
    """An (N, K) table, left where it is so that it can be read a chunk at a time."""
    table = values if isinstance(values, torch.Tensor | np.memmap) else as_array(values)
    if table.ndim == 1 and table.dtype == object:  # a pandas column that holds a row in each cell
        table = as_array(table.tolist())
    if table.ndim != 2 or table.shape[1] < 2 or not len(table):
        raise ValueError(
            f"{name} must have a row for each sample and a column for each of two or more classes; got shape "
            f"{tuple(table.shape)}.{_shape_hint(tuple(table.shape), name)}"
        )
    return table


def _shape_hint(shape: tuple[int, ...], name: str) -> str:
    if len(shape) > 2:
        return f" {JOIN_BATCHES}"
    if not shape or not shape[0]:
        return ""
    if name == "logits":
        return " For one logit z of class 1 per sample, pass logits=np.column_stack([np.zeros_like(z), z])."
    return " For one probability p of class 1 per sample, pass probs=np.column_stack([1 - p, p])."


def gather_evidence(labels: np.ndarray, table: Table, logits: bool) -> Evidence:
    """Check and cut down the predictions in one pass."""
    rows, classes = table.shape
    is_cut = classes > _FEW_CLASSES
    candidates = np.empty((_CANDIDATES, rows), np.int32) if is_cut else np.arange(classes)[:, None]
    probs = np.empty((len(candidates), rows), np.float32)
    rest, log_label, mass = np.zeros(rows, np.float32), np.empty(rows, np.float32), np.zeros(classes)
    for part, given in _chunks(table):
        own = labels[part].clip(min=0), np.arange(len(given))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            chunk = np.array(given.T, np.float32, order="F" if is_cut else "C")
            log_label[part] = (_apply_softmax if logits else _normalize)(chunk, own, part.start)
            if not logits and given.dtype == np.float64:
                tiny = np.flatnonzero(log_label[part] < _LOWEST_FLOAT32_LOG)
                log_label[part][tiny] = np.log(given[tiny, own[0][tiny]].clip(min=0))
        mass += chunk.sum(1)
        if is_cut:
            label_probs, chunk[own] = chunk[own], np.inf
            candidates[:, part] = top = torch.from_numpy(chunk.T).topk(_CANDIDATES).indices.numpy().T
            chunk[own] = label_probs
            probs[:, part], chunk[top, own[1]] = chunk[top, own[1]], 0
            rest[part] = chunk.sum(0)
        else:
            probs[:, part] = chunk
    return Evidence(labels, candidates, probs, rest, log_label, mass / rows)


def _chunks(table: Table) -> Iterator[tuple[slice, np.ndarray]]:
    step = max(1, _CHUNK_VALUES // table.shape[1])
    for start in range(0, len(table), step):
        chunk = as_array(table[start : start + step])
        yield slice(start, start + step), _as_numbers(chunk) if chunk.dtype.kind in "OU" else chunk
        # Pages that were read would count as this process's memory. A copy-on-write map would lose its edits.
        if isinstance(table, np.memmap) and table.mode in ("r", "r+", "w+") and hasattr(mmap, "MADV_DONTNEED"):
            table._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]


def _as_numbers(chunk: np.ndarray) -> np.ndarray:
    """Anything else becomes NaN, so that its row is named."""
    return pd.to_numeric(chunk.ravel(), errors="coerce").reshape(chunk.shape)


def _apply_softmax(chunk: np.ndarray, own: tuple[np.ndarray, np.ndarray], start: int) -> np.ndarray:
    """Turn logits (K, n) into probabilities in place, and return the labels' log probabilities."""
    highest = chunk.max(0)
    if not (valid := np.isfinite(highest)).all():
        raise ValueError(
            f"The logits in row {start + valid.argmin()} hold NaN or +inf, or are all -inf. "
            "Predict that sample again, or leave it out."
        )
    chunk -= highest
    label_logits = chunk[own]
    sums = np.exp(chunk, out=chunk).sum(0)
    chunk /= sums
    return label_logits - np.log(sums)


def _normalize(chunk: np.ndarray, own: tuple[np.ndarray, np.ndarray], start: int) -> np.ndarray:
    """Undo the rounding of probabilities (K, n) in place, and return the labels' log probabilities."""
    sums, lowest = chunk.sum(0), chunk.min(0)
    tolerance = 0.02 + min(0.0005 * len(chunk), 0.5)  # rounding to three decimals moves each entry by up to 0.0005
    if not (valid := (np.abs(sums - 1) <= tolerance) & (lowest >= -1e-6)).all():
        row = valid.argmin()
        if np.isnan(sums[row]):
            raise ValueError(
                f"The probabilities in row {start + row} hold NaN or something that is no number. "
                "Predict that sample again, or leave it out."
            )
        raise ValueError(
            f"The probabilities in row {start + row} must be non-negative and sum to 1, but their sum is "
            f"{sums[row]:.4g} and their minimum {lowest[row]:.4g}. If they are logits, say so with logits= in place "
            "of probs=."
        )
    np.maximum(chunk, 0, out=chunk)
    chunk /= sums
    return np.log(chunk[own])
