"""Labels, class names and ids as users hold them, turned into checked arrays."""

from collections.abc import Callable, Iterator, Mapping, MappingView
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

UNLABELLED = -1
_FOR_A_TABLE = ' For one-hot rows, pass labels.argmax(1); for tags, task="multilabel".'
NO_LABELS = "No sample has a label, so there is nothing to audit."
JOIN_BATCHES = "If these are batches, join them with torch.cat or np.concatenate."

#: Says where the label with this number is, for a message.
Naming = Callable[[int], str]
_row: Naming = "row {}".format


def slices(count: int, step: int = 1 << 17) -> Iterator[slice]:
    """Parts of an array small enough that what is computed from them stays in the cache."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def at_most(rows: np.ndarray, size: int) -> np.ndarray:
    """All the rows, or if they are more than `size`, the same random choice of them on every call."""
    return rows if len(rows) <= size else np.random.default_rng(0).choice(rows, size, replace=False)


def as_array(values: Any) -> np.ndarray:
    """A tensor, list or pandas object as an array. A memory map stays on disk."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    if isinstance(values, MappingView):
        values = list(values)  # type: ignore[call-overload]
    if not isinstance(values, list | tuple) or not values:
        return np.asarray(values)
    try:
        if all(isinstance(value, torch.Tensor) for value in values):
            return as_array(torch.stack(list(values)))
        array = np.asarray(values)
    except (RuntimeError, ValueError):
        _check_same_shape(values)
        raise
    # NumPy would turn the NaN in ["owl", nan] into the name "nan", and round [1, 2**63 + 1] to floats.
    if array.dtype.kind == "U" or (array.dtype.kind == "f" and all(isinstance(value, int) for value in values)):
        return np.array(values, dtype=object)
    if array.dtype == object and array.ndim == 1:
        array[:] = [value.item() if isinstance(value, torch.Tensor) else value for value in array]
    return array


def _check_same_shape(rows: list[Any] | tuple[Any, ...]) -> None:
    first = tuple(np.shape(rows[0]))
    for row, values in enumerate(rows):
        if (shape := tuple(np.shape(values))) != first:
            raise ValueError(f"A list has shape {first} in row 0 but {shape} in row {row}. {JOIN_BATCHES}") from None


def as_column(values: Any, name: str, rows: int | None = None, *, single: bool = False) -> np.ndarray:
    """One value per row. With `single`, a lone value stands for one row."""
    if isinstance(values, set | frozenset | Mapping):
        raise TypeError(f"{name} are matched by position, so give a list or an array, not a {type(values).__name__}.")
    column = as_array(values)
    if column.dtype == np.float16:  # pandas cannot look these up
        column = column.astype(np.float32)
    if column.ndim == 0 and single:
        column = column[None]
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        hint = _FOR_A_TABLE if name == "labels" and column.ndim == 2 else ""
        each = "column" if name == "classes" else "sample"
        raise ValueError(f"{name} must hold one value per {each}; got shape {column.shape}.{hint}")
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
    missing: ClassVar[int] = UNLABELLED

    @classmethod
    def of(cls, labels: np.ndarray, count: int, classes: Any, ignore_index: int, name: Naming = _row) -> "Classes":
        """Numeric labels are column numbers, unless the classes are numbers too."""
        kind = pd.api.types.infer_dtype(labels[is_present(labels, ignore_index)] if labels.dtype == object else labels)
        numeric = kind not in ("string", "bytes", "mixed", "mixed-integer")
        if classes is None:
            if not numeric:
                row = next(row for row, label in enumerate(labels) if not (isinstance(label, Real) or pd.isna(label)))
                raise ValueError(
                    f"The labels hold names, such as {labels.item(row)!r} in {name(row)}, and nothing says which "
                    "column is which class. Pass classes=[...] with the name of each column, in order."
                )
            classes = np.arange(count)
        values = as_column(classes, "classes").copy()
        if len(values) != count:
            raise ValueError(f"classes has {len(values)} names for {count} columns. Name every column, in order.")
        if (repeated := pd.Index(values).duplicated()).any():
            raise ValueError(f"classes holds {values.item(repeated.argmax())!r} twice. Give each column its own name.")
        names = list(map(str, values))
        if kind == "boolean" and sorted(names) == ["False", "True"]:
            values = np.array(names) == "True"
        elif numeric:
            numbers = pd.Index(pd.to_numeric(values, errors="coerce"))
            values = np.arange(count) if numbers.hasnans or numbers.has_duplicates else np.array(numbers)
            if kind == "boolean" and sorted(values) == [0, 1]:
                values = values.astype(bool)
        elif kind == "string" and values.dtype.kind in "biuf":
            values = np.array(names, dtype=object)
        return cls(values, names, ignore_index)

    def __len__(self) -> int:
        return len(self.names)

    def is_given(self, columns: np.ndarray) -> np.ndarray:
        return columns != UNLABELLED

    def columns(self, labels: np.ndarray, name: Naming = _row) -> np.ndarray:
        """Each label's column, or `UNLABELLED`, in the smallest type. A class's name serves as well as its value."""
        columns = np.empty(len(labels), np.min_scalar_type(-len(self) - 1))
        are_columns = labels.dtype.kind in "iub" and np.array_equal(self.values, np.arange(len(self)))
        for part in slices(len(labels)):
            given = labels[part]
            present = is_present(given, self.ignore_index)
            found = given if are_columns else self._looked_up(given, present)
            if (unknown := present & ((found < 0) | (found >= len(self)))).any():
                row = part.start + int(unknown.argmax())
                raise self._unknown(labels.item(row), name(row))
            columns[part] = found
            columns[part][~present] = UNLABELLED
        return columns

    def _looked_up(self, labels: np.ndarray, present: np.ndarray) -> np.ndarray:
        columns = np.full(len(labels), UNLABELLED)
        columns[present] = pd.Index(_without_booleans(self.values)).get_indexer(_without_booleans(labels[present]))
        if labels.dtype.kind in "OU" and (unknown := present & (columns < 0)).any():
            by_name = {name: column for column, name in enumerate(self.names)}
            columns[unknown] = [by_name.get(label, UNLABELLED) for label in labels[unknown]]
        return columns

    def _unknown(self, label: Any, where: str) -> ValueError:
        count = len(self)
        if isinstance(label, str) or not np.array_equal(self.values, np.arange(count)):
            shown = ", ".join(self.names[:10]) + (", ..." if count > 10 else "")
            return ValueError(
                f"Label {label!r} in {where} is not one of the classes ({shown}). "
                "Pass classes=[...] with the name of each column as the labels spell it, and None for a missing label."
            )
        hint = (
            f"If your labels count from 1, subtract 1 or pass classes=range(1, {count + 1})."
            if label == count
            else f"Mark missing labels with None or ignore_index ({self.ignore_index})."
        )
        return ValueError(f"Label {label!r} in {where} is outside the range 0..{count - 1} of the columns. {hint}")

    def labels(self, columns: np.ndarray) -> np.ndarray:
        """The inverse of `columns`. A missing label is `ignore_index` among numbers and None among names."""
        labels, missing = self.values[columns], columns == UNLABELLED
        if not missing.any():
            return labels
        if labels.dtype.kind in "iuf" and isinstance(self.ignore_index, Integral):
            return np.where(missing, np.int64(self.ignore_index), labels)
        return np.where(missing, np.array(None), labels)


def count_labels(columns: np.ndarray, classes: int) -> np.ndarray:
    counts = np.zeros(classes + 1, np.int64)
    for part in slices(len(columns)):
        counts += torch.bincount(torch.from_numpy(columns[part] - UNLABELLED), minlength=classes + 1).numpy()
    return counts[1:]


def is_present(labels: np.ndarray, ignore_index: int) -> np.ndarray:
    if labels.dtype.kind in "iub":
        return labels != ignore_index
    present = pd.notna(labels)
    present[present] = labels[present] != ignore_index
    return present


def _without_booleans(values: np.ndarray) -> np.ndarray:
    """Since pandas would not match True with 1."""
    return values.astype(int) if pd.api.types.infer_dtype(values) == "boolean" else values
