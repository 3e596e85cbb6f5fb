"""A table's predictions as a matrix: from one array of vectors, or from a column per class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rational_info.reading.class_columns import class_columns
from rational_info.reading.labels import Labels
from rational_info.reading.table import Table, as_text, key, listed, numbers, quoted, spelling

_PROBABILITIES = ("probs", "probabilities", "pred_probs", "proba", "predictions", "preds", "scores")
_LOGITS = ("logits",)
_CLASSES = ("classes", "class_names")


class Predictions(NamedTuple):
    values: np.ndarray
    logits: bool
    classes: list[str]
    columns: list[str]


def read_predictions(table: Table, labels: Labels, free: list[str], chosen: Sequence[str], logits: bool) -> Predictions:
    """`free` are the columns with no other role. `chosen` are the class columns, or the classes of a vector."""
    vectors = [name for name in free if key(name) in _PROBABILITIES + _LOGITS and _holds_vectors(table[name])]
    if vectors:
        name = next((name for name in vectors if (key(name) in _LOGITS) == logits), vectors[0])
        values = _matrix(table, name)
        classes = list(chosen) or _saved_classes(table, labels, values.shape[1])
        if len(classes) != values.shape[1]:
            raise table.error(f"{len(classes)} classes are named for {values.shape[1]} columns. Name each, in order.")
        return Predictions(values, logits or key(name) in _LOGITS, classes, [name])
    columns = class_columns(table, labels, free, chosen, logits)
    if len(columns) < 2:
        raise table.error(
            f"it needs a column of numbers for each of two or more classes, or an array 'probs' or 'logits', and has "
            f"{listed(table.columns)}. For one score p per sample, save the two columns 1 - p and p."
        )
    values = np.stack([_checked_numbers(table, name, table[name]) for name in columns], axis=1)
    return Predictions(values, logits, list(columns.values()), list(columns))


def _holds_vectors(cells: np.ndarray) -> bool:
    return cells.ndim > 1 or (cells.ndim == 1 and len(cells) > 0 and str(cells[0]).startswith("["))


def _matrix(table: Table, name: str) -> np.ndarray:
    cells = table[name]
    if cells.ndim == 1:  # lists written out as text, which is how a DataFrame's reach CSV
        cells = as_text(cells).str.strip("[] ").str.split(r"[,\s]+", expand=True).to_numpy()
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


def _checked_numbers(table: Table, name: str, cells: np.ndarray) -> np.ndarray:
    values = numbers(cells)
    if (invalid := np.isnan(values)).any():
        row = int(invalid.argmax())
        found = "is empty or NaN" if pd.isna(cells[row]) else f"holds {quoted(cells[row])}, which is not a number"
        raise table.error(f"column {quoted(name)} in {table.place(row)} {found}. Correct it, or remove the row.")
    return values
