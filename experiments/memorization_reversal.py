"""The slides' experiment: from the early-stopping optimum, does the gradient filter reverse memorization?"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

import rational_info as ri
from rational_info.experiments.memorization_data import Problem, Task
from rational_info.experiments.memorization_training import cross_entropy, error, filtered, fit, predict, train_epochs

_ADAM_SPEED, _SGD_SPEED = 0.4, 10  # times the learning rate of the run that found the optimum


class Variant(NamedTuple):
    """A way to go on from the optimum. `pull` is weight decay: weights of zero predict the uniform prior."""

    pull: float = 0
    threshold: float = 1
    per_layer: bool = False
    sgd: bool = False
    batches_joined: int = 1
    convolutional: bool = True

    def without_filter(self) -> "Variant":
        return self._replace(threshold=0, per_layer=False)

    def go_on(self, task: Task, start: nn.Module) -> Iterator[nn.Module]:
        """`start`, and then the model after each further epoch."""
        settings, model = task.settings, deepcopy(start)
        settings = replace(
            settings, epochs=settings.reversal_epochs, batch_size=self.batches_joined * settings.batch_size
        )
        optimizer: torch.optim.Optimizer
        if self.sgd:  # its decay is part of the gradient, which momentum multiplies by 10
            decay = self.pull * _ADAM_SPEED / _SGD_SPEED / 10
            optimizer = torch.optim.SGD(
                model.parameters(), _SGD_SPEED * settings.learning_rate, 0.9, weight_decay=decay
            )
        else:
            optimizer = torch.optim.AdamW(
                model.parameters(), _ADAM_SPEED * settings.learning_rate, weight_decay=self.pull
            )
        objective = filtered(self.threshold, self.per_layer) if self.threshold else cross_entropy
        return chain([start], train_epochs(replace(task, settings=settings), model, objective, optimizer))


VARIANTS = {
    "Filter alone": Variant(),
    "Threshold 2": Variant(threshold=2),
    "Pull": Variant(pull=1),
    "Pull, threshold 2": Variant(pull=1, threshold=2),
    "Strong pull": Variant(pull=3),
    "Pull, per layer": Variant(pull=1, per_layer=True),
    "SGD": Variant(sgd=True),
    "Pull, SGD": Variant(pull=1, sgd=True),
    "Strong pull, 4× batches": Variant(pull=3, batches_joined=4),
    "Pull, perceptron": Variant(pull=1, convolutional=False),
}


def follow_variants(problem: Problem) -> Iterator[dict[str, Any]]:
    """A row for each variant, with the filter and without, and each epoch; 0 is the optimum."""
    # Shifted images are hard to memorize, which would leave little to reverse.
    task = replace(problem.task, settings=replace(problem.task.settings, shift=0))
    optima = {convolutional: fit(task, convolutional=convolutional).model for convolutional in (True, False)}
    courses: dict[Variant, list[dict[str, float]]] = {}
    for name, variant in VARIANTS.items():
        for run in variant, variant.without_filter():
            if run not in courses:
                courses[run] = [_measure(model, problem) for model in run.go_on(task, optima[run.convolutional])]
            for epoch, figures in enumerate(courses[run]):
                yield {"variant": name, "filter": run is variant, "seed": task.seed, "epoch": epoch, **figures}


def _measure(model: nn.Module, problem: Problem) -> dict[str, float]:
    pixels, labels = problem.task.train
    bits = ri.label_information(predict(model, pixels), labels).predictive
    return {
        "wrong_bits": bits[problem.wrong].mean().item(),
        "right_bits": bits[~problem.wrong].mean().item(),
        "test_error": error(model, problem.test),
    }
