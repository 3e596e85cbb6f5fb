"""Gradient ascent in several folds at once, until the labels that each holds out gain no more."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

from rational_info import theory
from rational_info.theory.units import units_per_nat

T = TypeVar("T")

_FEWEST_STEPS_PER_CHECK, _MOST_STEPS_PER_CHECK = 10, 100
_MIN_GAIN_BITS = 1e-3


class Folds:
    """The samples, parted at random. A single fold fits and scores them all."""

    def __init__(self, inputs: Tensor, labels: Tensor, count: int, batch_size: int, max_steps: int) -> None:
        _check_data(inputs, labels, count)
        self.inputs, self.labels, self.max_steps = inputs.detach(), labels.detach(), max_steps
        self.held_out = torch.nn.functional.one_hot(torch.randperm(len(labels), device=labels.device) % count).T.bool()
        self.fitted = ~self.held_out if count > 1 else self.held_out
        self.steps_per_epoch = math.ceil(len(labels) / batch_size)
        # Whole epochs where they are short, so that every check scores the same labels.
        epochs = math.ceil(_FEWEST_STEPS_PER_CHECK / self.steps_per_epoch)
        self.steps_per_check = min(epochs * self.steps_per_epoch, _MOST_STEPS_PER_CHECK)

    @torch.enable_grad()
    def climb(
        self,
        log_density: Callable[[Tensor, Tensor], Tensor],
        learning_rates: dict[Tensor, float],
        patience: int,
        penalty: Callable[[], Tensor | float] = lambda: 0.0,
    ) -> list[float]:
        """Leave the tensors at their best, and return the held-out labels' mean log2 density at each check.

        Args:
            log_density: From inputs and labels to nats by fold and sample.
            learning_rates: By tensor to fit.
            patience: After this many checks without gain the steps shrink, and after 2.5 times as many they stop.
        """
        groups = [{"params": [tensor.requires_grad_()], "lr": rate} for tensor, rate in learning_rates.items()]
        # Gradients fall by orders of magnitude on the way. With a long memory of them, Adam would stall.
        optimizer = torch.optim.Adam(groups, betas=(0.9, 0.9))

        def step(rows: Tensor) -> Tensor:
            nats = log_density(*self._take(rows))
            loss = penalty() - (nats * self.fitted[:, rows]).mean(1).sum()
            if not loss.isfinite():
                raise theory.ConvergenceError(
                    "The labels' information is not finite: the model rules some label out, or the fit diverged. "
                    "Choose a likelihood that allows every label, standardize the data, or lower learning_rate."
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return self._held_out_bits(nats.detach(), rows)

        history: list[float] = []
        batches, best_bits, stalled = self._batches(), -math.inf, 0
        while stalled < 2.5 * patience:
            if len(history) * self.steps_per_check >= self.max_steps:
                raise theory.ConvergenceError(
                    f"The fit had not settled after {self.max_steps:,} steps. "
                    "Standardize the inputs and labels, or raise max_steps."
                )
            scores = []
            for number, rows in enumerate(islice(batches, self.steps_per_check)):
                if number == self.steps_per_check // 2:  # the state that the mean score speaks for
                    midway = [tensor.detach().clone() for tensor in learning_rates]
                scores.append(step(rows))
            history.append(float(torch.stack(scores).mean()))
            stalled += 1
            if history[-1] > best_bits + _MIN_GAIN_BITS:
                best, best_bits, stalled = midway, history[-1], 0
            elif stalled % patience == 0:
                for group in optimizer.param_groups:
                    group["lr"] /= 3
        for tensor, kept in zip(learning_rates, best, strict=True):
            tensor.requires_grad_(False).copy_(kept)
        return history

    def last_to_gain(self, candidates: Iterable[T], log_density: Callable[[T, Tensor, Tensor], Tensor]) -> T:
        """Go through the candidates for as long as each serves the held-out labels better than the one before."""
        batches, best_bits = (
            list(islice(self._batches(), min(self.steps_per_epoch, _FEWEST_STEPS_PER_CHECK))),
            -math.inf,
        )
        for candidate in candidates:
            scores = [self._held_out_bits(log_density(candidate, *self._take(rows)), rows) for rows in batches]
            bits = float(torch.stack(scores).mean().nan_to_num(-math.inf, neginf=-math.inf))
            if bits < best_bits + _MIN_GAIN_BITS:
                break
            best, best_bits = candidate, bits
        return best

    def _take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.inputs[rows], self.labels[rows]

    def _held_out_bits(self, nats: Tensor, rows: Tensor) -> Tensor:
        return (nats * self.held_out[:, rows]).sum(0).mean() * units_per_nat("bit")

    def _batches(self) -> Iterator[Tensor]:
        while True:
            yield from torch.randperm(len(self.labels), device=self.labels.device).tensor_split(self.steps_per_epoch)


def _check_data(inputs: Tensor, labels: Tensor, folds: int) -> None:
    for name, values in ("inputs", inputs), ("labels", labels):
        if not isinstance(values, Tensor):
            raise TypeError(f"The {name} must be a tensor, not a {type(values).__name__}. Use torch.as_tensor.")
        if not values.isfinite().all():
            raise ValueError(f"The {name} hold NaN or infinite values. Drop or fill them first.")
    if len(inputs) != len(labels):
        raise ValueError(f"There are {len(inputs)} inputs but {len(labels)} labels. Give one label for each input.")
    if len(labels) < folds:
        raise ValueError(f"{len(labels)} samples cannot fill {folds} folds. Give more samples, or lower folds.")
