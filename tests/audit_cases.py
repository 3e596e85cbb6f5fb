"""Simulated labels and predictions for which the exact posterior is known."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax


class Case(NamedTuple):
    labels: np.ndarray
    probs: np.ndarray
    truth: np.ndarray
    exact_p_wrong: np.ndarray

    @property
    def wrong(self):
        return self.labels != self.truth


def simulate(rows=4000, classes=5, rate=0.15, noise="uniform", separation=3.5, seed=0):
    """Gaussian classes, and the predictions of a model that has learned the noisy labels' distribution."""
    rng, same = np.random.default_rng(seed), np.eye(classes)
    flips = (1 - same) / (classes - 1) if noise == "uniform" else np.roll(same, 1, axis=1)
    transitions = (1 - rate) * same + rate * flips
    truth = rng.integers(classes, size=rows)
    labels = (transitions[truth].cumsum(1) < rng.random((rows, 1))).sum(1)
    p_true = softmax(separation * (separation * same[truth] + rng.normal(size=(rows, classes))), axis=1)
    p_label = p_true @ transitions
    exact = 1 - (1 - rate) * p_true[np.arange(rows), labels] / p_label[np.arange(rows), labels]
    # A trained network's logits follow the true ones more loosely.
    probs = softmax(np.log(p_true**0.4 @ transitions + 1e-9) + rng.normal(0, 0.1, p_true.shape), axis=1)
    return Case(labels, probs, truth, exact)
