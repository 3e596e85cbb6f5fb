"""Predictions brought to one scale, so that the audit is the same for a timid and an overconfident model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from rational_info.detection.classes.evidence import Evidence

# Odds beyond e^30 say nothing more, and their products would be slow subnormal numbers.
_LOWEST_LOG = np.float32(-30)


def below_best(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(0)
    return shifted.clip(_LOWEST_LOG, np.float32(0), out=shifted)


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = below_best(scores)
    shifted -= np.log(np.exp(shifted).sum(0))
    return shifted


def lead(scores: np.ndarray) -> np.ndarray:
    """How far each sample's best score lies above its second."""
    best, second = scores[0], np.full_like(scores[0], -np.inf)
    for score in scores[1:]:
        best, second = np.maximum(best, score), np.maximum(second, np.minimum(best, score))
    return best - second


@dataclass(frozen=True)
class Tempered:
    """Tempered evidence. If it was cut, a last candidate, class K, stands for all the classes left out.

    Attributes:
        classes: K.
        labels: (N,).
        candidates: (M, N), or (K, 1).
        log_sizes: (M, 1) the log of the number of classes that each candidate stands for.
        log_probs: (M, N) the log probability of one such class.
        is_guarded: Whether the evidence was cut and some class is a label far more often than it is predicted. Being a
            candidate at all then gives the label away, so the noise model must not learn from that.
    """

    classes: int
    labels: np.ndarray
    candidates: np.ndarray
    log_sizes: np.ndarray
    log_probs: np.ndarray
    is_guarded: bool

    @property
    def is_cut(self) -> bool:
        return self.candidates.shape != (self.classes, 1)

    @cached_property
    def own(self) -> np.ndarray:
        """(M, N) 1 at the label and 0 elsewhere."""
        return (self.candidates == self.labels).astype(np.float32)

    @cached_property
    def other(self) -> np.ndarray:
        return 1 - self.own

    @cached_property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @cached_property
    def on_merit(self) -> np.ndarray | np.float32:
        """(M, N) if `is_guarded`, 0 at a label that is a candidate only for being the label; and 1 elsewhere."""
        if not self.is_guarded:
            return np.float32(1)
        least = (self.log_probs + 1e4 * self.own)[:-1].min(0)
        return 1 - self.own * (self.at_label(self.log_probs) <= least)

    def spread(self, per_class: np.ndarray) -> np.ndarray:
        """A value for each class, given to each candidate. The classes left out get 0."""
        return np.append(per_class, 0).astype(np.float32)[self.candidates]

    def class_sums(self, values: np.ndarray) -> np.ndarray:
        """The adjoint of `spread`: (M, N) to (K,)."""
        values = values if values.shape == self.candidates.shape else values.sum(1)
        return np.bincount(self.candidates.ravel(), values.ravel(), self.classes + 1)[:-1]

    def at_label(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("mn,mn->n", values, self.own)

    def margin(self, scores: np.ndarray) -> np.ndarray:
        """How far the best other candidate's score lies above the label's."""
        return (scores - 1e4 * self.own).max(0) - self.at_label(scores)


@dataclass(frozen=True)
class Temperature:
    """The power of the predictions at which their mean confidence equals their agreement with the labels."""

    power: float
    floor: float
    is_guarded: bool = False

    @classmethod
    def fit(cls, evidence: Evidence) -> "Temperature":
        # An exact zero is a vote count or a rounding, so it stands for less than the smallest value in sight.
        floor = max(float(evidence.probs.min(where=evidence.probs > 0, initial=1)) / 2, 1e-37)
        rows, predicted = len(evidence.labels), evidence.likeliest()
        agreement = ((predicted == evidence.labels).sum() + 1) / (rows + 2)
        few = evidence.take(slice(None, None, 1 + rows // 5000))

        def excess(log_power: float) -> float:
            return cls(np.exp(log_power), floor).apply(few).probs.max(0).mean() - agreement

        low, high = -4.0, 4.0
        log_power = low if excess(low) > 0 else high if excess(high) < 0 else brentq(excess, low, high, xtol=1e-3)
        unforeseen = evidence.label_counts > 3 * np.bincount(predicted, minlength=evidence.classes) + 15
        return cls(np.exp(log_power), floor, evidence.is_cut and bool(unforeseen.any()))

    def apply(self, evidence: Evidence) -> Tempered:
        probs, candidates, sizes = evidence.probs, evidence.candidates, np.ones(len(evidence.probs))
        if evidence.is_cut:
            left_out = evidence.classes - len(probs)
            probs, sizes = np.vstack([probs, evidence.rest / left_out]), np.append(sizes, left_out)
            candidates = np.pad(candidates.astype(np.int64), ((0, 1), (0, 0)), constant_values=evidence.classes)
        log_sizes = np.log(sizes, dtype=np.float32)[:, None]
        scores = np.log(probs.clip(np.float32(self.floor), np.float32(1))) * np.float32(self.power)
        log_probs = log_softmax(scores + log_sizes) - log_sizes
        return Tempered(
            evidence.classes, evidence.labels.clip(min=0), candidates, log_sizes, log_probs, self.is_guarded
        )
