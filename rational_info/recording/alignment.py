"""The evidence that row i of a step's logits is the sampler's i-th sample.

The labels that the loss saw must be, row for row and in every batch, one and the same field of the dataset's samples.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rational_info.recording.arrays import Array, Arrays
from rational_info.recording.batch import IGNORED, PLACE, soft_label_as_number
from rational_info.recording.fields import Fields, Path
from rational_info.recording.pipeline import Arrival, to_host

_TOLERANCE = 0.004  # a soft label may have been rounded to bfloat16
_ENOUGH_ORDERS = math.log(1000)
_MOST_SWAPPED = 32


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
            kept[path] = to_host(soft_label_as_number(labels, certainty))
    return kept


class _Reading(NamedTuple):
    """A way from a position in the loss's target to one in a field of the samples."""

    path: Path
    shift: int  # 1 where each token's label is the next token
    from_end: bool  # where the padding comes first

    def agrees(self, array: Array, samples: np.ndarray, labels: dict[str, np.ndarray]) -> np.ndarray:
        """Whether each row of labels (n, places) is found in each of these samples, (n, 1) or (m, 1, 1)."""
        position = labels["position"] + self.shift
        if self.from_end:
            position = position + (array.shapes_in(1)[samples] - labels["shape"][:, None])
        return ((np.abs(array.at(samples, position) - labels["seen"]) <= _TOLERANCE) | labels["none"]).all(-1)


class Alignment:
    """Narrows down, batch after batch, the fields that explain the labels."""

    def __init__(self) -> None:
        #: Batches of nearly a single class may pass in a wrong order, so it takes more than passing to be sure.
        self.order_shown = False
        #: Where a sample has several labels, the fields that still explain them.
        self.paths: set[Path] | None = None
        self._rows = self._largest_batch = 0
        self._log_orders = 0.0  # of the orders that this epoch's labels could have come in
        # For numbers, what they exceed the label by, as when classes are counted from 1; for strings, their labels.
        self._rules: dict[Any, float | dict[str, int] | None] | None = None

    @property
    def is_sure(self) -> bool:
        """A table of names is evidence only where names recur."""
        rules = (self._rules or {}).values()
        is_in_order = self.order_shown or self._largest_batch == 1
        return is_in_order and any(not isinstance(rule, dict) or self._rows >= 4 * len(rule) for rule in rules)

    def start_epoch(self) -> None:
        """It may bring the same batches again, which are no new evidence."""
        self._log_orders = 0.0

    def check(self, arrival: Arrival, batches: Sequence[Any], sizes: Sequence[int]) -> None:
        """Each batch has `Fields`, or `Arrays` if a sample has several labels."""
        if "label_count" in arrival.columns:
            labels, ends = _several_labels(arrival.columns), np.cumsum(sizes)
            for arrays, start, end in zip(batches, ends - sizes, ends, strict=True):
                self._check_arrays({name: column[start:end] for name, column in labels.items()}, arrays)
        else:
            self._check_fields(arrival, batches, sizes)
        self.order_shown |= self._log_orders >= _ENOUGH_ORDERS

    def _check_fields(self, arrival: Arrival, batches: Sequence[Fields], sizes: Sequence[int]) -> None:
        labels = arrival.columns["labels"]
        kept = np.flatnonzero(labels != IGNORED)
        if not len(kept):
            return
        labels, seen = labels[kept], arrival.columns.get("seen", labels)[kept]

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

    def _check_arrays(self, labels: dict[str, np.ndarray], arrays: Arrays) -> None:
        size, axes = len(labels["none"]), labels["position"].shape[2]
        if labels["none"].all():
            return
        ways = list(product((0, 1), (False, True))) if axes == 1 and "shape" in labels else [(0, False)]
        readings = [_Reading(path, *way) for path in arrays for way in ways] if self._rules is None else self._rules
        self._rules = dict.fromkeys(
            reading
            for reading in readings
            if (array := arrays.get(reading.path)) is not None and len(array.shapes) == size
            if reading.agrees(array, np.arange(size)[:, None], labels).all()
        )
        if not self._rules:
            raise OutOfOrderError
        self.paths = {reading.path for reading in self._rules}
        self._largest_batch = max(self._largest_batch, size)
        if not self.order_shown:
            self._log_orders += min(_log_orders_refuted(each, arrays[each.path], labels) for each in self._rules)


def _several_labels(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each sample's kept places or its tags: their `position`, the value `seen` there, and where there is `none`."""
    if (labels := columns.get(PLACE + "labels")) is None:
        position = np.broadcast_to(np.arange(columns["seen"].shape[1])[:, None], (*columns["seen"].shape, 1))
        return {"position": position, "seen": columns["seen"], "none": columns["labels"] < 0}
    seen = columns.get(PLACE + "seen", labels)
    return {"position": columns[PLACE + "position"], "seen": seen, "none": labels < 0, "shape": columns["shape"]}


def _log_orders_refuted(reading: _Reading, array: Array, labels: dict[str, np.ndarray]) -> float:
    """The log of the orders of a batch's first rows over the most that agree too, by Bregman's inequality."""
    labels = {name: column[:_MOST_SWAPPED] for name, column in labels.items()}
    size = len(labels["none"])
    fitting = reading.agrees(array, np.arange(size)[:, None, None], labels).sum(0)
    return math.lgamma(size + 1) - sum(math.lgamma(count + 1) / count for count in fitting.tolist())


def _log_permutations(groups: np.ndarray) -> float:
    """The log of the number of ways to reorder rows within their groups."""
    return sum(math.lgamma(size + 1) for size in np.unique(groups, return_counts=True)[1].tolist())
