"""A table's predictions as a matrix: from one array of vectors, or from a column per class."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rational_info.reading.class_columns import class_columns
from rational_info.reading.labels import Labels
from rational_info.reading.score import as_two_columns, find_score, score_classes
from rational_info.reading.table import Table, as_text, key, listed, numbers, quoted, spelling

_PROBABILITIES = (
    "probs",
    "probabilities",
    "pred_probs",
    "proba",
    "predictions",
    "preds",
    "scores",
    "y_pred",
    "y_prob",
    "y_score",
)
_LOGITS = ("logits",)
_CLASSES = ("classes", "class_names")


class Predictions(NamedTuple):
    values: Any
    logits: bool
    classes: list[str]
    origin: str


def read_predictions(
    table: Table, labels: Labels, free: list[str], chosen: Sequence[str], score: str | None, logits: bool
) -> Predictions:
    """`free` are the columns with no other role. `chosen` are the class columns, or else the classes in order."""
    array, array_logits = find_array(table, free, logits)
    if score := table.find((), score) or (None if array else find_score(table, labels, free, chosen, logits)):
        return _from_score(table, labels, score, chosen, logits or key(score) in _LOGITS)
    if array:
        values = matrix(table, array)
        return Predictions(values, array_logits, array_classes(table, labels, chosen, values.shape[1]), quoted(array))
    columns = class_columns(table, labels, free, chosen, logits)
    if len(columns) < 2:
        raise table.error(
            f"it needs a column of numbers for each of two or more classes, or an array 'probs' or 'logits', and has "
            f"{listed(table.columns)}. For two classes and one score, name its column with --score."
        )
    return from_columns(table, columns, logits)


def from_columns(table: Table, columns: dict[str, str], logits: bool) -> Predictions:
    """`columns` has each column's name, with the name of its class."""
    values = np.stack([checked_numbers(table, name, table[name].ravel()) for name in columns], axis=1)
    return Predictions(values, logits, list(columns.values()), listed(columns))


def find_array(table: Table, free: list[str], logits: bool) -> tuple[str | None, bool]:
    """The column that holds all of each sample's predictions, if there is one, and whether they are logits."""
    arrays = [name for name in free if key(name) in _PROBABILITIES + _LOGITS and holds_vectors(table[name])]
    name = next((name for name in arrays if (key(name) in _LOGITS) == logits), arrays[0] if arrays else None)
    return name, logits or key(name) in _LOGITS


def _from_score(table: Table, labels: Labels, name: str, chosen: Sequence[str], logits: bool) -> Predictions:
    if table[name].shape not in ((len(labels),), (len(labels), 1)):
        raise table.error(f"{quoted(name)} has shape {table[name].shape}. Save one score for each label.")
    score = checked_numbers(table, name, table[name].ravel(), np.float64)  # or 1 - p would often round to 0
    classes, column = score_classes(table, labels, name, chosen)
    origin = f"{quoted(name)}, for the class {quoted(classes[column])}"
    return Predictions(as_two_columns(score, column, logits), logits, classes, origin)


def holds_vectors(cells: np.ndarray) -> bool:
    if cells.ndim == 1:
        return len(cells) > 0 and str(cells[0]).startswith("[")
    return cells.shape[1:] not in ((), (1,))


def spread(table: Table, name: str) -> np.ndarray:
    """A column of lists, or of lists written out as text as a DataFrame's reach CSV, with a cell for each item."""
    text = as_text(table[name]).str.replace(r"np\.(?:float|int)\d+\(|\)", "", regex=True)
    if text.str.match(r"\[\s*(?:\[|array)").any():
        raise table.error(
            f"{quoted(name)} holds lists of lists. For tokens, leave out --task and save Parquet with a list of "
            "predictions for each label; for pixels, save .npz."
        )
    return text.str.strip("[] ").str.split(r"[,\s]+", expand=True).to_numpy()


def matrix(table: Table, name: str) -> np.ndarray:
    cells = table[name]
    if cells.ndim == 1:
        return np.stack([checked_numbers(table, name, column) for column in spread(table, name).T], axis=1)
    if cells.ndim != 2 or cells.dtype.kind not in "biuf":
        raise table.error(
            f"{quoted(name)} is {cells.dtype} {cells.shape}. Save numbers, samples × classes. For tokens or pixels, "
            "leave out --task."
        )
    return cells


def array_classes(table: Table, labels: Labels | None, chosen: Sequence[str], count: int) -> list[str]:
    """The classes of an array's `count` columns. `labels` that are names need them to be named."""
    saved = table.find(_CLASSES)
    if classes := list(chosen) or (saved and [spelling(value) for value in table[saved].ravel()]):
        if len(classes) != count:
            raise table.error(f"{len(classes)} classes are named for {count} columns. Name each, in order.")
        return classes
    if labels is not None and labels.positions is None:
        raise table.error(
            f"the labels are names ({listed(labels.keys)}), and nothing says which column is which class. "
            "Name the classes in order, such as with --classes cat,dog."
        )
    return [str(column) for column in range(count)]


def checked_numbers(
    table: Table, name: str, cells: np.ndarray, dtype: type = np.float32, is_gap: Callable[[Any], bool] | None = None
) -> np.ndarray:
    """The cells as numbers. Only those for which `is_gap` holds may be none."""
    values = numbers(cells, dtype)
    invalid = np.isnan(values)
    if is_gap is not None:
        invalid[invalid] = [not is_gap(cell) for cell in cells[invalid]]
    if invalid.any():
        row = int(invalid.argmax())
        found = "is empty or NaN" if pd.isna(cells[row]) else f"holds {quoted(cells[row])}, which is not a number"
        raise table.error(f"column {quoted(name)} in {table.place(row)} {found}. Correct it, or remove the row.")
    return values
