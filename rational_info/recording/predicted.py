"""Labels with their averaged predictions: what a record holds for each sample, and for each place."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from rational_info.recording.ragged import Table


@dataclass(frozen=True, eq=False, repr=False)
class Predicted:
    labels: np.ndarray
    predictive: np.ndarray
    total: np.ndarray
    probabilities: np.ndarray
    top_classes: np.ndarray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_tags(self) -> bool:
        """Whether `labels` and `probabilities` have a column for each tag."""
        return self.labels.ndim == 2

    @cached_property
    def predicted(self) -> np.ndarray:
        """The likeliest class of the averaged prediction; for a tag, 1 where it is more likely there than not."""
        if self.has_tags:
            return (self.probabilities > 0.5).astype(np.int8)
        return likeliest_class(self.probabilities, self.top_classes)

    @cached_property
    def label_probability(self) -> np.ndarray:
        """The averaged probability of the label. NaN for a tag that has none."""
        if self.has_tags:
            return np.where(self.labels < 0, np.nan, np.where(self.labels, self.probabilities, 1 - self.probabilities))
        return self.probabilities[np.arange(len(self)), self.labels if self.top_classes is None else 0]

    @cached_property
    def remaining_mass(self) -> np.ndarray:
        """The averaged probability that a cut prediction leaves out."""
        if self.top_classes is None:
            return np.zeros(len(self), np.float32)
        return (1 - self.probabilities.sum(1)).clip(min=0)

    def table(self) -> Table:
        """The arrays as they are stored."""
        classes = {"labels": self.labels, "predicted": self.predicted}
        table = {name: column if self.has_tags else column.astype(np.int32) for name, column in classes.items()}
        table |= {"predictive": self.predictive, "total": self.total, "probabilities": self.probabilities}
        return table if self.top_classes is None else table | {"classes": self.top_classes}


def as_fields(table: Table) -> dict[str, Any]:
    """The other way: from stored arrays to the constructor's arguments."""
    fields = {"top_classes" if name == "classes" else name: column for name, column in table.items()}
    return fields | {"labels": table["labels"].astype(np.int64)} if table["labels"].ndim == 1 else fields


def likeliest_class(probabilities: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    column = torch.from_numpy(probabilities).max(1).indices.numpy()  # NumPy is slow along a short axis
    return column if classes is None else classes[np.arange(len(column)), column].astype(np.int64)


def tag_frequencies(labels: np.ndarray) -> np.ndarray:
    """For labels (N, tags), how often each one's tag has that label. 1 where there is none."""
    rates = ((labels == 1).sum(0) / (labels >= 0).sum(0).clip(min=1)).astype(np.float32)
    return np.where(labels < 0, 1, np.where(labels, rates, 1 - rates))
