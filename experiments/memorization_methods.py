"""The methods that are compared. Each has one option, and three values of it to choose from."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

import rational_info as ri
from rational_info.experiments.digits import CLASSES
from rational_info.experiments.memorization_data import Images, Task
from rational_info.experiments.memorization_reversal import Variant
from rational_info.experiments.memorization_training import Fit, fit, predict, stop_early

_FOLDS = 5  # cleanlab's default
_SPEEDS = 0.4, 1, 2.5


class Trials:
    """The methods on one task, with the work that they share."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._optima: list[Fit] = []

    def early_stopping(self, speed: float) -> Fit:
        self._optima.append(fit(self.task, speed=speed))
        return self._optima[-1]

    def weight_decay(self, decay: float) -> Fit:
        return fit(self.task, decay=decay)

    def label_smoothing(self, smoothing: float) -> Fit:
        return fit(self.task, lambda model, x, y, _: F.cross_entropy(model(x), y, label_smoothing=smoothing))

    def generalized_cross_entropy(self, q: float) -> Fit:
        """The mean of (1 − p^q) / q, for the probability p of the label."""
        return fit(
            self.task, lambda model, x, y, _: -(-q * F.cross_entropy(model(x), y, reduction="none")).expm1().mean() / q
        )

    def cleanlab(self, rule: str) -> Fit:
        from cleanlab.filter import find_label_issues

        flagged = find_label_issues(self.task.train.labels.cpu().numpy(), self._held_out, filter_by=rule, n_jobs=1)
        return fit(self._only(torch.as_tensor(~flagged)))

    def gradient_filter(self, pull: float) -> Fit:
        """Go on from the optimum that `early_stopping` found, under a pull toward weights of zero."""
        start = min(self._optima, key=lambda optimum: optimum.validation_error).model
        return stop_early(self.task, Variant(pull).go_on(self.task, start))

    def doubting_loss(self, speed: float) -> Fit:
        criterion = ri.DoubtingLoss(len(self.task.train.labels))
        return fit(self.task, lambda model, x, y, ids: criterion(model(x), y, ids), speed=speed)

    @cached_property
    def _held_out(self) -> np.ndarray:
        """Each training image's probabilities, from a network that has not seen it."""
        pixels = self.task.train.pixels
        folds, probabilities = torch.arange(len(pixels)) % _FOLDS, torch.empty(len(pixels), CLASSES)
        for fold in range(_FOLDS):
            model = fit(self._only(folds != fold)).model
            probabilities[folds == fold] = predict(model, pixels[folds == fold]).softmax(1).cpu()
        return probabilities.numpy()

    def _only(self, kept: torch.Tensor) -> Task:
        return replace(self.task, train=Images(*(each[kept] for each in self.task.train)))


class Method(NamedTuple):
    title: str
    train: Callable[[Trials, Any], Fit]
    option: str
    candidates: tuple
    is_ours: bool = False


METHODS = {
    method.train.__name__: method
    for method in [
        Method("Early stopping", Trials.early_stopping, "learning rate factor", _SPEEDS),
        Method("Weight decay", Trials.weight_decay, "decay", (0.1, 0.3, 1)),
        Method("Label smoothing", Trials.label_smoothing, "smoothing", (0.1, 0.3, 0.6)),
        Method("Generalized cross entropy", Trials.generalized_cross_entropy, "q", (0.4, 0.7, 0.9)),
        Method(
            "Drop cleanlab's flags",
            Trials.cleanlab,
            "filter_by",
            ("prune_by_noise_rate", "confident_learning", "predicted_neq_given"),
        ),
        Method("Gradient filter", Trials.gradient_filter, "pull", (0.3, 1, 3), is_ours=True),
        Method("Doubting loss", Trials.doubting_loss, "learning rate factor", _SPEEDS, is_ours=True),
    ]
}
