"""Predictions cut down to what the audit reads, in memory that does not grow with the classes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from rational_info.detection.classes.predictions import Predictions
from rational_info.detection.inputs import count_labels

_FEW_CLASSES = 32
_CANDIDATES = 10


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
        is_refitted: Whether `probs` are out-of-fold corrections of the model's, and so cannot be memorized.
    """

    labels: np.ndarray
    candidates: np.ndarray
    probs: np.ndarray
    rest: np.ndarray
    log_label: np.ndarray
    class_mass: np.ndarray
    is_refitted: bool = False

    @property
    def classes(self) -> int:
        return len(self.class_mass)

    @property
    def is_cut(self) -> bool:
        return len(self.probs) < self.classes

    @cached_property
    def label_counts(self) -> np.ndarray:
        return count_labels(self.labels, self.classes)

    def take(self, rows: np.ndarray | slice) -> "Evidence":
        candidates = self.candidates[:, rows] if self.is_cut else self.candidates
        probs = np.ascontiguousarray(self.probs[:, rows])
        labels, rest, log_label = self.labels[rows], self.rest[rows], self.log_label[rows]
        return Evidence(labels, candidates, probs, rest, log_label, self.class_mass, self.is_refitted)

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
    beyond = int(candidates.max(initial=0)) + 1
    reversed_order = (beyond - candidates).astype(np.min_scalar_type(beyond))
    return beyond - ((scores == scores.max(0)).view(np.uint8) * reversed_order).max(0).astype(np.int32)


def gather_evidence(labels: np.ndarray, predictions: Predictions, rows: np.ndarray | None = None) -> Evidence:
    """Check and cut down the predictions in one pass: for all labels, or for these rows in ascending order."""
    labels, classes = labels if rows is None else labels[rows], predictions.classes
    count, is_cut = len(labels), classes > _FEW_CLASSES
    candidates = np.empty((_CANDIDATES, count), np.int32) if is_cut else np.arange(classes)[:, None]
    probs = np.empty((len(candidates), count), np.float32)
    rest, log_label, mass = np.zeros(count, np.float32), np.empty(count, np.float32), np.zeros(classes)
    part = slice(0, 0)
    for source in predictions.parts(rows):
        part = source if isinstance(source, slice) else slice(part.stop, part.stop + len(source))
        chunk, log_label[part] = predictions.read(source, labels[part])
        mass += chunk.sum(1)
        if is_cut:
            own = labels[part].clip(min=0), np.arange(chunk.shape[1])
            label_probs, chunk[own] = chunk[own], np.inf
            candidates[:, part] = top = torch.from_numpy(chunk.T).topk(_CANDIDATES).indices.numpy().T
            chunk[own] = label_probs
            probs[:, part], chunk[top, own[1]] = chunk[top, own[1]], 0
            rest[part] = chunk.sum(0)
        else:
            probs[:, part] = chunk
    return Evidence(labels, candidates, probs, rest, log_label, mass / max(count, 1))
