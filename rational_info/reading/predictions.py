"""A table's predictions as a matrix: from one array of vectors, or from a column per class."""

from collections.abc import Sequence
from typing import NamedTuple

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
    "y_prob",
    "y_score",
)
_LOGITS = ("logits",)
_CLASSES = ("classes", "class_names")


class Predictions(NamedTuple):
    values: np.ndarray
    logits: bool
    classes: list[str]
    origin: str


def read_predictions(
    table: Table, labels: Labels, free: list[str], chosen: Sequence[str], score: str | None, logits: bool
) -> Predictions:
    """`free` are the columns with no other role. `chosen` are the class columns, or else the classes in order."""
    vectors = [name for name in free if key(name) in _PROBABILITIES + _LOGITS and _holds_vectors(table[name])]
    if score := table.find((), score) or (None if vectors else find_score(table, labels, free, chosen, logits)):
        return _from_score(table, labels, score, chosen, logits or key(score) in _LOGITS)
    if vectors:
        name = next((name for name in vectors if (key(name) in _LOGITS) == logits), vectors[0])
        values = _matrix(table, name)
        classes = list(chosen) or _saved_classes(table, labels, values.shape[1])
        if len(classes) != values.shape[1]:
            raise table.error(f"{len(classes)} classes are named for {values.shape[1]} columns. Name each, in order.")
        return Predictions(values, logits or key(name) in _LOGITS, classes, quoted(name))
    columns = class_columns(table, labels, free, chosen, logits)
    if len(columns) < 2:
        raise table.error(
            f"it needs a column of numbers for each of two or more classes, or an array 'probs' or 'logits', and has "
            f"{listed(table.columns)}. For two classes and one score, name its column with --score."
        )
    values = np.stack([_checked_numbers(table, name, table[name].ravel()) for name in columns], axis=1)
    return Predictions(values, logits, list(columns.values()), listed(columns))


def _from_score(table: Table, labels: Labels, name: str, chosen: Sequence[str], logits: bool) -> Predictions:
    if table[name].shape not in ((len(labels),), (len(labels), 1)):
        raise table.error(f"{quoted(name)} has shape {table[name].shape}. Save one score for each label.")
    score = _checked_numbers(table, name, table[name].ravel(), np.float64)  # or 1 - p would often round to 0
    classes, column = score_classes(table, labels, name, chosen)
    origin = f"{quoted(name)}, for the class {quoted(classes[column])}"
    return Predictions(as_two_columns(score, column, logits), logits, classes, origin)


def _holds_vectors(cells: np.ndarray) -> bool:
    if cells.ndim == 1:
        return len(cells) > 0 and str(cells[0]).startswith("[")
    return cells.shape[1:] not in ((), (1,))


def _matrix(table: Table, name: str) -> np.ndarray:
    cells = table[name]
    if cells.ndim == 1:  # lists written out as text, which is how a DataFrame's reach CSV
        text = as_text(cells).str.replace(r"np\.float\d+\(|\)", "", regex=True)
        cells = text.str.strip("[] ").str.split(r"[,\s]+", expand=True).to_numpy()
        return np.stack([_checked_numbers(table, name, column) for column in cells.T], axis=1)
    if cells.ndim != 2 or cells.dtype.kind not in "biuf":
        raise table.error(f"{quoted(name)} is {cells.dtype} {cells.shape}. Save numbers, samples × classes.")
    return cells


def _saved_classes(table: Table, labels: Labels, count: int) -> list[str]:
    if name := table.find(_CLASSES):
        return [spelling(value) for value in table[name].ravel()]
    if labels.positions is None:
        raise table.error(
            f"the labels are names ({listed(labels.keys)}), and nothing says which column is which class. "
            "Name the classes in order, such as with --classes cat,dog."
        )
    return [str(column) for column in range(count)]


def _checked_numbers(table: Table, name: str, cells: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    values = numbers(cells, dtype)
    if (invalid := np.isnan(values)).any():
        row = int(invalid.argmax())
        found = "is empty or NaN" if pd.isna(cells[row]) else f"holds {quoted(cells[row])}, which is not a number"
        raise table.error(f"column {quoted(name)} in {table.place(row)} {found}. Correct it, or remove the row.")
    return values
