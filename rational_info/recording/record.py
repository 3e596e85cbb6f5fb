"""What a model thought of each sample's label over a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from rational_info.detection import Audit


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """NumPy arrays with a row for each sample seen, in id order. Information is in bits.

    Averages weigh each epoch by `epoch_weights`, so epochs in which the model has memorized count for little.

    Attributes:
        ids: Indices into the loader's dataset, or the user's own integers or strings.
        labels: The given class; for a soft label, its likeliest class.
        predictive: The average of `history`. The lower it is, the more the model disputes the label.
        total: The label's information under the prior.
        history: Predictive information, samples × epochs; NaN where an epoch did not see the sample.
        epochs: The epoch of each column of `history`, counted from 0.
        epoch_weights: The weight of each column; they sum to 1.
        num_classes: K.
        probabilities: The averaged prediction: samples × K, or cut to `top_classes` when K exceeds 32.
        top_classes: The class of each entry of a cut prediction: the label, then the 8 likeliest others. Else None.
        base_ids: Where the loader's dataset is a `Subset`, indices into the dataset beneath it. Else None.
    """

    ids: np.ndarray
    labels: np.ndarray
    predictive: np.ndarray
    total: np.ndarray
    history: np.ndarray
    epochs: np.ndarray
    epoch_weights: np.ndarray
    num_classes: int
    probabilities: np.ndarray
    top_classes: np.ndarray | None = None
    base_ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Record(samples={len(self)}, classes={self.num_classes}, epochs={len(self.epochs)})"

    @cached_property
    def predicted(self) -> np.ndarray:
        """The likeliest class of the averaged prediction."""
        return likeliest_class(self.probabilities, self.top_classes)

    @cached_property
    def label_probability(self) -> np.ndarray:
        """The averaged probability of the label."""
        return label_probability(self.probabilities, self.top_classes, self.labels)

    @cached_property
    def remaining_mass(self) -> np.ndarray:
        """The averaged probability that a cut prediction leaves out."""
        if self.top_classes is None:
            return np.zeros(len(self), np.float32)
        return (1 - self.probabilities.sum(1)).clip(min=0)

    @cached_property
    def mean(self) -> np.ndarray:
        """The plain mean of `history`, in which all epochs count alike."""
        return self._mean_over_epochs(lambda column: column)

    @cached_property
    def variability(self) -> np.ndarray:
        """The standard deviation of `history`; infinite for a sample that an epoch ruled out."""
        finite = np.isfinite(self.mean)
        centre = np.where(finite, self.mean, 0)
        return np.sqrt(self._mean_over_epochs(lambda column: np.square(column - centre)))

    def audit(self, classes: Any = None, *, prior: Any = "empirical") -> "Audit":
        """Find the labels that are probably wrong. `classes` names the classes, and `prior` is as in `ri.audit`."""
        return import_module("rational_info.detection.recorded").audit_record(self, classes, prior)

    def to_frame(self) -> "DataFrame":
        """A pandas table with a row per sample."""
        import pandas as pd

        columns = {
            "id": self.ids,
            "base_id": self.base_ids,
            "label": self.labels,
            "predicted": self.predicted,
            "predictive": self.predictive,
            "total": self.total,
            "label_probability": self.label_probability,
            "mean": self.mean,
            "variability": self.variability,
        }
        return pd.DataFrame({name: column for name, column in columns.items() if column is not None})

    def save(self, path: str | PathLike[str]) -> None:
        """Write one Parquet file, which appears whole or not at all."""
        from rational_info.recording.storage import write_record

        write_record(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Record":
        """Read a file that `save` wrote, or a folder of the callback's, such as `label_information/train`."""
        from rational_info.recording.folder import read_file_or_folder

        return read_file_or_folder(path)

    def plot_histogram(self, *, ax: "Axes | None" = None) -> "Figure":
        """The distribution of `predictive`."""
        return _plots().plot_histogram(self.predictive, ax=ax)

    def plot_partition(self, *, ax: "Axes | None" = None) -> "Figure":
        """The mean predictive and residual information in each epoch."""
        predictive = np.array([np.nanmean(column, dtype=np.float64) for column in self.history.T])
        total = np.array([self.total[~np.isnan(column)].mean(dtype=np.float64) for column in self.history.T])
        return _plots().plot_partition(predictive, total - predictive, epochs=self._epochs_elapsed(), ax=ax)

    def plot_classes(self, classes: Sequence[str] | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The share of each class's information that is predicted; `classes` names them."""
        return _plots().plot_classes(self.labels, self.predictive, self.total, classes=classes, ax=ax)

    def plot_map(self, *, ax: "Axes | None" = None) -> "Figure":
        """The samples by `mean` and `variability`."""
        return _plots().plot_map(self.mean, self.variability, ax=ax)

    def _mean_over_epochs(self, value: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Epoch by epoch, since a temporary the size of the history may not fit."""
        sums, counts = np.zeros(len(self)), np.zeros(len(self))
        for column in self.history.T:
            seen = ~np.isnan(column)
            sums += np.where(seen, value(column), 0)
            counts += seen
        return (sums / counts).astype(np.float32)

    def _epochs_elapsed(self) -> np.ndarray:
        """Several validation passes in one epoch are spread evenly over it."""
        first, end = (np.searchsorted(self.epochs, self.epochs, side) for side in ("left", "right"))
        return self.epochs + (np.arange(len(self.epochs)) - first + 1) / (end - first)


def likeliest_class(probabilities: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    column = torch.from_numpy(probabilities).max(1).indices.numpy()  # NumPy is slow along a short axis
    return column if classes is None else classes[np.arange(len(column)), column].astype(np.int64)


def label_probability(probabilities: np.ndarray, classes: np.ndarray | None, labels: np.ndarray) -> np.ndarray:
    return probabilities[np.arange(len(labels)), labels if classes is None else 0]


def _plots() -> ModuleType:
    """Loaded when first drawn from, since it loads matplotlib."""
    return import_module("rational_info.report.plots")
