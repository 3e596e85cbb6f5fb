"""The evidence that row i of a step's logits is the sampler's i-th sample.

The labels that the loss saw must be, row for row and in every batch, one and the same field of the dataset's samples.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rational_info.recording.batch import IGNORED
from rational_info.recording.fields import Fields, Path
from rational_info.recording.pipeline import Arrival, to_host

_TOLERANCE = 0.004  # a soft label may have been rounded to bfloat16
_ENOUGH_ORDERS = math.log(1000)


class OutOfOrderError(ValueError):
    def __str__(self) -> str:
        return (
            "The labels cannot be confirmed to be the dataset's, in the sampler's order: the collate function or the "
            "step may sort, map or mix them. Have the dataset give each sample's id, and the step return them as 'ids'."
        )


def comparable(fields: Fields, size: int, num_classes: int) -> Fields:
    """The fields that have an entry for each sample, with soft labels as one number each."""
    kept: Fields = {}
    for path, field in fields.items():
        shape = (len(field),) if isinstance(field, list) else field.shape
        if shape == (size,):
            kept[path] = field
        elif isinstance(field, Tensor) and shape == (size, num_classes):
            certainty, labels = field.detach().float().max(1)
            kept[path] = to_host(_fingerprint(labels, certainty))
    return kept


class Alignment:
    """Narrows down, batch after batch, the fields that explain the labels."""

    def __init__(self) -> None:
        #: Batches of nearly a single class may pass in a wrong order, so it takes more than passing to be sure.
        self.order_shown = False
        self._rows = self._largest_batch = 0
        self._log_orders = 0.0  # of the orders that this epoch's labels could have come in
        # For numbers, what they exceed the label by, as when classes are counted from 1; for strings, their labels.
        self._rules: dict[Path, float | dict[str, int] | None] | None = None

    @property
    def is_sure(self) -> bool:
        """A table of names is evidence only where names recur."""
        rules = (self._rules or {}).values()
        is_in_order = self.order_shown or self._largest_batch == 1
        return is_in_order and any(not isinstance(rule, dict) or self._rows >= 4 * len(rule) for rule in rules)

    def start_epoch(self) -> None:
        """It may bring the same batches again, which are no new evidence."""
        self._log_orders = 0.0

    def check(self, arrival: Arrival, batches: Sequence[Fields], sizes: Sequence[int]) -> None:
        labels = arrival.columns["labels"]
        kept = np.flatnonzero(labels != IGNORED)
        if not len(kept):
            return
        labels = labels[kept]
        seen = _fingerprint(labels, arrival.columns["certainty"][kept]) if "certainty" in arrival.columns else labels

        rules, self._rules = dict.fromkeys(batches[0]) if self._rules is None else self._rules, {}
        for path, rule in rules.items():
            pieces: list = [fields.get(path) for fields in batches]
            if all(isinstance(piece, Tensor) for piece in pieces):
                excess = torch.cat(pieces).detach().double().numpy()[kept] - seen
                offset = np.round(excess[0]) if rule is None else rule
                if (np.abs(excess - offset) <= _TOLERANCE).all():
                    self._rules[path] = offset
            elif all(isinstance(piece, list) for piece in pieces):
                names, table = [name for piece in pieces for name in piece], rule if isinstance(rule, dict) else {}
                agree = all(table.setdefault(names[row], each) == each for row, each in zip(kept, seen, strict=True))
                if agree and len(table) == len(set(table.values())):
                    self._rules[path] = table
        if not self._rules:
            raise OutOfOrderError
        self._rows += len(kept)
        self._largest_batch = max(self._largest_batch, *sizes)
        if not self.order_shown:
            batch = np.repeat(np.arange(len(sizes)), sizes)[kept]
            self._log_orders += _log_permutations(batch) - _log_permutations(batch * arrival.num_classes + labels)
            self.order_shown = self._log_orders >= _ENOUGH_ORDERS


def _log_permutations(groups: np.ndarray) -> float:
    """The log of the number of ways to reorder rows within their groups."""
    return sum(math.lgamma(size + 1) for size in np.unique(groups, return_counts=True)[1].tolist())


def _fingerprint(labels: Any, certainty: Any) -> Any:
    """A soft label as one number, which is its class only if it is certain: mixing labels changes it."""
    return labels + (1 - certainty) / 2
