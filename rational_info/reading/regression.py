"""A regression: a column of labels, one of predictions, and perhaps one of their standard deviations."""

from typing import Any

import numpy as np
import torch

from rational_info.reading.labels import is_no_label
from rational_info.reading.predictions import checked_numbers, holds_vectors, spread
from rational_info.reading.table import Table, as_text, listed, quoted

PREDICTIONS = (
    "prediction",
    "predictions",
    "pred",
    "preds",
    "predicted",
    "y_pred",
    "y_hat",
    "yhat",
    "pred_mean",
    "mean",
)
_DEVIATIONS = ("std", "stddev", "sigma", "pred_std", "prediction_std", "y_std")
_PLAIN_NUMBERS = "Save the numbers with a decimal point and no separator for thousands."
_THOUSANDS = r"[-−+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+"


def read_regression(table: Table, label: str, score: str | None) -> tuple[np.ndarray, Any, list[np.ndarray], str]:
    """The labels, what `ri.audit` takes as `predictions`, the arrays in that, and where they were found."""
    if (name := table.find(PREDICTIONS, score)) is None or name == label:
        raise table.error(f"no column is called 'prediction'. Choose one of {listed(table.columns)} with --score.")
    labels = _column(table, label, is_gap=is_no_label)
    means = _column(table, name, labels.shape)
    if table.sheet_rows is not None:
        _check_points(table, label, name)
        _check_total(table, labels, means)
    if (deviation := table.find(_DEVIATIONS)) is None:
        return labels, means, [means], quoted(name)
    deviations = _column(table, deviation, labels.shape)
    if (invalid := deviations <= 0).any():
        place = table.place(int(invalid.nonzero()[0][0]))
        raise table.error(f"column {quoted(deviation)} in {place} is not above 0. Correct it, or remove the column.")
    normal = torch.distributions.Normal(torch.tensor(means), torch.tensor(deviations))
    return labels, normal, [means, deviations], f"{quoted(name)}, with standard deviations in {quoted(deviation)}"


def _column(table: Table, name: str, shape: tuple[int, ...] | None = None, is_gap: Any = None) -> np.ndarray:
    cells = spread(table, name) if table[name].ndim == 1 and holds_vectors(table[name]) else table[name]
    cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
    if not cells.size or cells.ndim not in (1, 2) or shape not in (None, cells.shape):
        raise table.error(f"{quoted(name)} has shape {cells.shape}. Save a label and a prediction for each sample.")
    if cells.ndim > 1:  # several targets
        return np.stack([checked_numbers(table, name, column, np.float64, is_gap) for column in cells.T], axis=1)
    if cells.dtype.kind not in "biuf":
        _check_commas(table, name, cells)
    return checked_numbers(table, name, cells, np.float64, is_gap)


def _check_total(table: Table, *columns: np.ndarray) -> None:
    rows = len(columns[0])
    if rows > 3 and all(
        np.allclose(cells[-1], np.nansum(cells[:-1], 0), 1e-4, 0) and cells[-1].any() for cells in columns
    ):
        raise table.error(f"{table.place(rows - 1)} is the total of the rows above it. Remove it.")


def _check_points(table: Table, *names: str) -> None:
    """Where commas mark decimals, a point marks thousands."""
    texts = {name: as_text(table[name]).fillna("") for name in names if table[name].dtype == object}
    if not any(text.str.fullmatch(r"[^\[]*,.*").any() for text in texts.values()):
        return
    for name in names:
        cells = table[name].ravel()
        pointed = (
            texts[name].str.contains(".", regex=False).to_numpy(bool) if name in texts else abs(np.modf(cells)[0]) > 0
        )
        if pointed.any():
            row = int(pointed.argmax())
            raise table.error(
                f"{quoted(cells[row])} in column {quoted(name)}, {table.place(row)}, has a point, and other numbers "
                f"have a comma. {_PLAIN_NUMBERS}"
            )


def _check_commas(table: Table, name: str, cells: np.ndarray) -> None:
    """A comma is read as a decimal one, which needs a cell in which it can be nothing else."""
    text = as_text(cells).fillna("")
    grouped = text.str.fullmatch(_THOUSANDS).to_numpy(bool)
    if grouped.any() and grouped.sum() == text.str.contains(",").sum():
        row = int(grouped.argmax())
        raise table.error(
            f"the comma of {quoted(cells[row])} in column {quoted(name)}, {table.place(row)}, may mark thousands or "
            f"decimals. {_PLAIN_NUMBERS}"
        )
