"""What a model thought of each sample's label over a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rational_info.recording import ragged
from rational_info.recording.batch import Task
from rational_info.recording.places import Places, worst_of_each
from rational_info.recording.predicted import Predicted, as_fields, tag_frequencies
from rational_info.recording.ragged import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from rational_info.detection import Audit


@dataclass(frozen=True, eq=False, repr=False)
class Record(Predicted):
    """NumPy arrays with a row for each sample seen, in id order. Information is in bits.

    Averages weigh each epoch by `epoch_weights`, so epochs in which the model has memorized count for little.

    Where a sample has several labels, `predictive`, `total` and `history` are means over them. With tags, `labels` and
    `probabilities` are samples × tags. With tokens or pixels, they are those of the sample's worst place.

    Attributes:
        ids: Indices into the loader's dataset, or the user's own integers or strings.
        labels: The given class; for a soft label, its likeliest class.
        predictive: The average of `history`. The lower it is, the more the model disputes the label.
        total: The label's information under the prior.
        history: Predictive information, samples × epochs; NaN where an epoch did not see the sample.
        epochs: The epoch of each column of `history`, counted from 0.
        epoch_weights: The weight of each column; they sum to 1.
        task: "multiclass", or "multilabel" if each logit went through a sigmoid.
        num_classes: K, or the number of tags.
        probabilities: The averaged prediction: samples × K, or cut to `top_classes` when K exceeds 32.
        top_classes: The class of each entry of a cut prediction: the label, then the 8 likeliest others. Else None.
        base_ids: Where the loader's dataset is a `Subset`, indices into the dataset beneath it. Else None.
        label_count: Where a sample has several labels, how many. Else None.
        negative_fraction: The averaged share of them with negative predictive information. Else None.
        places: With tokens or pixels, the worst of each sample and a fair few. Else None.
    """

    ids: np.ndarray
    history: np.ndarray
    epochs: np.ndarray
    epoch_weights: np.ndarray
    task: Task
    num_classes: int
    base_ids: np.ndarray | None = None
    label_count: np.ndarray | None = None
    negative_fraction: np.ndarray | None = None
    places: Places | None = None

    @classmethod
    def from_tables(cls, samples: Table, places: Table, **facts: Any) -> Self:
        """From the arrays of a ledger or a file."""
        if places:
            counts, shapes = samples.pop("place_count"), samples.pop("shape")
            facts["places"] = Places(**as_fields(places), counts=counts, shapes=shapes)
            predictions = {name: places[name] for name in places.keys() & {"labels", "probabilities", "classes"}}
            samples |= ragged.take(predictions, worst_of_each(places, counts))
        return cls(**as_fields(samples), **facts)

    def __repr__(self) -> str:
        outcomes = f"{'tags' if self.has_tags else 'classes'}={self.num_classes}"
        places = "" if self.places is None else f", places={len(self.places)}"
        return f"Record(samples={len(self)}, {outcomes}, epochs={len(self.epochs)}{places})"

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
        """Find the labels that are probably wrong. `classes` and `prior` are as in `ri.audit` for its `task`."""
        return import_module("rational_info.detection.recorded").audit_record(self, classes, prior)

    def to_frame(self, *, places: bool = False) -> "DataFrame":
        """A pandas table with a row per sample, or with `places` for each kept token, pixel or tag."""
        import pandas as pd

        if places:
            return pd.DataFrame(self._place_columns())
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
            "label_count": self.label_count,
            "negative_fraction": self.negative_fraction,
        }
        if self.label_count is not None:
            columns |= dict.fromkeys(["label", "predicted", "label_probability"])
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
        figure = _plots().plot_histogram(self.predictive, ax=ax)
        if self.label_count is not None:
            (ax or figure.axes[0]).set(xlabel="Mean predictive information (bits)", ylabel="Samples (log scale)")
        return figure

    def plot_partition(self, *, ax: "Axes | None" = None) -> "Figure":
        """The mean predictive and residual information in each epoch."""
        predictive = np.array([np.nanmean(column, dtype=np.float64) for column in self.history.T])
        total = np.array([self.total[~np.isnan(column)].mean(dtype=np.float64) for column in self.history.T])
        return _plots().plot_partition(predictive, total - predictive, epochs=self._epochs_elapsed(), ax=ax)

    def plot_classes(self, classes: Sequence[str] | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The share of each class's information that is predicted; `classes` names them.

        Tokens and pixels count by their fair places, and each tag against its own frequency.
        """
        if self.has_tags:
            given = self.labels >= 0
            total = -np.log2(tag_frequencies(self.labels)[given])
            with np.errstate(divide="ignore"):
                values = np.nonzero(given)[1], total + np.log2(self.label_probability[given]), total
        else:
            each, rows = (self, slice(None)) if self.places is None else (self.places, self.places.fair)
            values = each.labels[rows], each.predictive[rows], each.total[rows]
        return _plots().plot_classes(*values, classes=classes, ax=ax)

    def plot_map(self, *, ax: "Axes | None" = None) -> "Figure":
        """The samples by `mean` and `variability`."""
        return _plots().plot_map(self.mean, self.variability, ax=ax)

    def _place_columns(self) -> Table:
        if (places := self.places) is not None:
            axes = places.position.shape[1]
            names = ["place"] if axes == 1 else [f"place_{axis}" for axis in range(axes)]
            columns = {"id": self.ids[places.sample]} | dict(zip(names, places.position.T, strict=True))
            columns |= {"label": places.labels, "predicted": places.predicted, "predictive": places.predictive}
            return columns | {"total": places.total, "label_probability": places.label_probability, "fair": places.fair}
        if not self.has_tags:
            raise ValueError("This record has one label for each sample, and no places. Call to_frame() as it is.")
        at = rows, tags = np.nonzero(self.labels >= 0)
        columns = {"id": self.ids[rows], "tag": tags, "label": self.labels[at], "predicted": self.predicted[at]}
        return columns | {"label_probability": self.label_probability[at]}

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


def _plots() -> ModuleType:
    """Loaded when first drawn from, since it loads matplotlib."""
    return import_module("rational_info.report.plots")
