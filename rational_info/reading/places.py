"""Tokens and pixels: an array of labels for each sample, with a prediction for each label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rational_info.reading.labels import NO_LABEL, Labels
from rational_info.reading.predictions import Predictions, array_classes, find_array
from rational_info.reading.table import Table, quoted


def has_places(table: Table, free: list[str], logits: bool) -> bool:
    array, _ = find_array(table, free, logits)
    return array is not None and np.ndim(table[array][0] if len(table[array]) else 0) > 1


def read_places(
    table: Table, label: str, free: list[str], chosen: Sequence[str], logits: bool, ignore: int
) -> tuple[Any, Predictions]:
    """Arrays (N, ...) and (N, K, ...), or a list of each for sentences. `read_predictions` explains the arguments."""
    array, logits = find_array(table, free, logits)
    cells, values = table[label], table[str(array)]
    if values.dtype != object:
        cells = cells[:, 0] if cells.ndim == values.ndim and cells.shape[1] == 1 else cells  # masks with one channel
        values = _classes_second(table, label, cells.shape, str(array))
        if cells.dtype.kind in "iu":  # as they are, since there may be hundreds of millions
            classes = array_classes(table, None, chosen, values.shape[1])
            return cells, Predictions(values, logits, classes, quoted(array))
        labels = Labels.of_cells(table, cells, ignore)
    else:
        for row, (sentence, rows) in enumerate(zip(cells, values, strict=True)):
            if np.shape(sentence) != (len(rows),):
                raise table.error(
                    f"{table.place(row)} has {np.size(sentence)} labels for {len(rows)} predictions. "
                    f"Save a list of labels with one for each row of {quoted(array)}."
                )
        labels = Labels.of_lists(table, cells, ignore)
    count = values[0].shape[1] if values.dtype == object else values.shape[1]
    given, classes = labels.matched(array_classes(table, labels, chosen, count))
    given = given if given.dtype == object else np.where(given == NO_LABEL, ignore, given)
    if values.dtype != object:
        return given.reshape(cells.shape), Predictions(values, logits, classes, quoted(array))
    sentences = np.split(given, np.cumsum([len(rows) for rows in values])[:-1])
    return sentences, Predictions(list(values), logits, classes, quoted(array))


def _classes_second(table: Table, label: str, shape: tuple[int, ...], array: str) -> np.ndarray:
    """The shapes tell which axis holds the classes: the second, as in PyTorch, or else the last."""
    values = table[array]
    if values.shape[:1] + values.shape[2:] == shape:
        return values
    if values.shape[:-1] == shape:
        return np.moveaxis(values, -1, 1)
    raise table.error(
        f"{quoted(array)} has shape {values.shape} and {quoted(label)} has shape {shape}. Save predictions in the "
        "labels' shape, with the classes as one more axis, the second or the last."
    )
