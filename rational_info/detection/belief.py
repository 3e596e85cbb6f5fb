"""Belief about which labels are wrong, and how answers change it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from rational_info.detection.evidence import Evidence


@dataclass(frozen=True)
class Belief:
    """A logistic regression of "the label is wrong" on each row's features, with Gaussian weights."""

    features: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray

    @cached_property
    def log_odds(self) -> np.ndarray:
        return self.features @ self.mean

    def given(self, rows: np.ndarray, wrong: np.ndarray) -> "Belief":
        features, precision, mean = self.features[rows], np.linalg.inv(self.covariance), self.mean
        for _ in range(50):
            p = expit(features @ mean)
            curvature = precision + features.T * (p * (1 - p)) @ features
            mean = mean + 0.5 * np.linalg.solve(curvature, features.T @ (wrong - p) - precision @ (mean - self.mean))
        return Belief(self.features, mean, np.linalg.inv(curvature))

    def count_interval(self, rows: np.ndarray) -> tuple[float, float]:
        p = expit(self.log_odds[rows])
        slope = (p * (1 - p)) @ self.features[rows]
        spread = 1.645 * np.sqrt(slope @ self.covariance @ slope + p @ (1 - p))
        return max(0.0, p.sum() - spread), min(len(p), p.sum() + spread)

    def most_instructive(self, rows: np.ndarray, count: int) -> np.ndarray:
        return rows[np.argsort(np.abs(self.log_odds[rows]), kind="stable")[:count]]


def first_belief(evidence: Evidence) -> tuple[Belief, np.ndarray, np.ndarray]:
    """The belief before any answer, each row's best other class, and that class's share of the others."""
    others = np.where(evidence.candidates == evidence.labels[:, None], 0, evidence.probs) + np.float32(1e-12)
    others[evidence.candidates == evidence.labels[:, None]] = 0
    margin = np.clip(evidence.log_label - np.log(others.max(1)), -8, 8)
    belief = Belief(np.stack([np.ones_like(margin), margin], 1), np.array([-1.5, -1.5]), np.diag([2.0, 0.5]))
    return belief, evidence.candidates[np.arange(len(others)), others.argmax(1)], others.max(1) / others.sum(1)
