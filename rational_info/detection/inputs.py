"""Labels, class names and ids as users hold them, turned into checked arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

UNLABELLED = -1


def as_array(values: Any) -> np.ndarray:
    """A tensor, list or pandas object as an array. A memory map stays on disk."""
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if not isinstance(values, list | tuple) or not values:
        return np.asarray(values)
    if isinstance(values[0], torch.Tensor):
        return as_array(torch.stack(list(values)))
    array = np.asarray(values)
    # NumPy would turn the NaN in ["owl", nan] into the name "nan".
    return np.array(values, dtype=object) if array.dtype.kind == "U" else array


def as_column(values: Any, name: str, rows: int | None = None) -> np.ndarray:
    """One value per row."""
    column = as_array(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        hint = f" For one-hot rows, pass {name}.argmax(1)." if name == "labels" and column.ndim == 2 else ""
        raise ValueError(f"{name} must hold one value per sample; got shape {column.shape}.{hint}")
    if rows is not None and len(column) != rows:
        raise ValueError(
            f"There are {len(column)} {name} for {rows} rows, so row {min(rows, len(column))} has no partner. "
            "Give one for each row, in the same order."
        )
    return column


def checked_ids(ids: Any, rows: int) -> np.ndarray:
    """Distinct ids, positions by default."""
    if ids is None:
        return np.arange(rows)
    column = as_column(ids, "ids", rows).copy()
    if (missing := pd.isna(column)).any():
        raise ValueError(f"The id in row {missing.argmax()} is missing. Give every sample an id, or leave ids out.")
    if (repeated := pd.Index(column).duplicated()).any():
        row = repeated.argmax()
        raise ValueError(
            f"Duplicate id {column.item(row)!r} in rows {(column == column[row]).argmax()} and {row}. "
            "Give each sample its own id, or leave ids out."
        )
    return column


@dataclass(frozen=True)
class Classes:
    """The columns of the predictions: what labels call them (`values`) and what people do (`names`)."""

    values: np.ndarray
    names: list[str]
    ignore_index: int

    @classmethod
    def of(cls, labels: np.ndarray, count: int, classes: Any, ignore_index: int) -> "Classes":
        """Numeric labels are column numbers, unless the classes are numbers too."""
        numeric = pd.api.types.infer_dtype(labels[pd.notna(labels)]) not in (
            "string",
            "bytes",
            "mixed",
            "mixed-integer",
        )
        if classes is None:
            if not numeric:
                raise ValueError(
                    f"The labels are names, such as {labels[pd.notna(labels)].item(0)!r}, and nothing says which "
                    "column is which class. Pass classes=[...] with the name of each column, in order."
                )
            classes = np.arange(count)
        values = as_column(classes, "classes")
        if len(values) != count:
            raise ValueError(f"classes has {len(values)} names for {count} columns. Name every column, in order.")
        if (repeated := pd.Index(values).duplicated()).any():
            raise ValueError(f"classes holds {values.item(repeated.argmax())!r} twice. Give each column its own name.")
        names = [str(value) for value in values]
        if numeric:
            numbers = pd.to_numeric(values, errors="coerce")
            values = np.arange(count) if pd.isna(numbers).any() else numbers
        return cls(values, names, ignore_index)

    def __len__(self) -> int:
        return len(self.names)

    def columns(self, labels: np.ndarray) -> np.ndarray:
        """Each label's column, or `UNLABELLED`."""
        present = pd.notna(labels)
        present[present] = labels[present] != self.ignore_index
        known, values = labels[present], self.values
        if "b" in (known.dtype.kind, values.dtype.kind):  # pandas would not match True with 1
            known, values = known.astype(float), values.astype(float)
        columns = np.full(len(labels), UNLABELLED)
        columns[present] = pd.Index(values).get_indexer(known)
        if (unknown := present & (columns < 0)).any():
            raise self._unknown(labels, int(unknown.argmax()))
        return columns

    def _unknown(self, labels: np.ndarray, row: int) -> ValueError:
        label, count = labels.item(row), len(self)
        if not np.array_equal(self.values, np.arange(count)):
            shown = ", ".join(self.names[:10]) + (", ..." if count > 10 else "")
            return ValueError(
                f"Label {label!r} in row {row} is not one of the classes ({shown}). "
                "Pass classes=[...] with the name of each column as the labels spell it, and None for a missing label."
            )
        hint = (
            f"If your labels count from 1, subtract 1 or pass classes=range(1, {count + 1})."
            if label == count
            else f"Mark missing labels with None or ignore_index ({self.ignore_index})."
        )
        return ValueError(f"Label {label!r} in row {row} is outside the range 0..{count - 1} of the columns. {hint}")

    def labels(self, columns: np.ndarray) -> np.ndarray:
        """The inverse of `columns`. A missing label is `ignore_index` among numbers and None among names."""
        labels, missing = self.values[columns], columns == UNLABELLED
        if not missing.any():
            return labels
        if labels.dtype.kind in "iuf":
            return np.where(missing, np.int64(self.ignore_index), labels)
        return np.where(missing, np.array(None), labels)
