"""Tokens and pixels: an array of labels for each sample, with a prediction for each label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rational_info.reading.labels import NO_LABEL, Labels
from rational_info.reading.predictions import Predictions, array_classes, find_array, holds_vectors
from rational_info.reading.score import as_two_columns
from rational_info.reading.table import Table, key, quoted


def has_places(table: Table, free: list[str], score: str | None, logits: bool) -> bool:
    if name := table.find((), score):
        return holds_vectors(table[name]) and table[name].ndim > 1
    array, _ = find_array(table, free, logits)
    return array is not None and np.ndim(table[array][0] if len(table[array]) else 0) > 1


def read_places(
    table: Table, label: str, free: list[str], score: str | None, chosen: Sequence[str], logits: bool, ignore: int
) -> tuple[Any, Predictions]:
    """Arrays (N, ...) and (N, K, ...), or a list of each for sentences. `read_predictions` explains the arguments."""
    score = table.find((), score)
    array, logits = (score, logits or key(score) == "logits") if score else find_array(table, free, logits)
    cells, values = table[label], table[str(array)]
    if values.dtype != object:
        if values.dtype.kind not in "biuf":
            raise table.error(f"{quoted(array)} is {values.dtype}. Save numbers.")
        if score:
            cells, values = _without_channel(cells), _two_classes(table, label, score, logits)
        else:
            cells = _without_channel(cells) if cells.ndim == values.ndim else cells
            values = _classes_second(table, label, cells.shape, str(array))
        if cells.dtype.kind in "biu":  # as they are, since there may be hundreds of millions
            cells = cells.view(np.uint8) if cells.dtype == bool else cells
            classes = array_classes(table, None, chosen, values.shape[1])
            return cells, Predictions(values, logits, classes, quoted(array))
        labels = Labels.of_cells(table, cells, ignore)
    else:
        for row, (sentence, rows) in enumerate(zip(cells, values, strict=True)):
            if np.shape(sentence) != (len(rows),):
                count = np.size(sentence) if np.ndim(sentence) else "no list of"
                raise table.error(
                    f"{table.place(row)} has {count} labels for {len(rows)} predictions. "
                    f"Save a list of labels with one for each row of {quoted(array)}."
                )
        labels = Labels.of_lists(table, cells, ignore)
    width = values[0].shape[1] if values.dtype == object else values.shape[1]
    given, classes = labels.matched(array_classes(table, labels, chosen, width))
    given = given if given.dtype == object else np.where(given == NO_LABEL, ignore, given)
    if values.dtype != object:
        return given.reshape(cells.shape), Predictions(values, logits, classes, quoted(array))
    sentences = np.split(given, np.cumsum([len(rows) for rows in values])[:-1])
    return sentences, Predictions(list(values), logits, classes, quoted(array))


def _without_channel(masks: np.ndarray) -> np.ndarray:
    return masks[:, 0] if masks.ndim > 2 and masks.shape[1] == 1 else masks


def _two_classes(table: Table, label: str, score: str, logits: bool) -> np.ndarray:
    values = _without_channel(table[score])
    if values.shape != _without_channel(table[label]).shape:
        raise table.error(
            f"{quoted(score)} has shape {values.shape}. Save one score for each label, or leave out --score."
        )
    return as_two_columns(values.astype(np.float32, copy=False), 1, logits)


def _classes_second(table: Table, label: str, shape: tuple[int, ...], array: str) -> np.ndarray:
    """The shapes tell which axis holds the classes: the second, as in PyTorch, or else the last."""
    values = table[array]
    if _without_channel(values).shape == shape:
        raise table.error(
            f"{quoted(array)} has one number for each label. If that is for the second of two classes, add "
            f"--score {array}. Of one-hot labels, save the argmax."
        )
    if values.shape[:1] + values.shape[2:] == shape:
        return values
    if values.shape[:-1] == shape:
        return np.moveaxis(values, -1, 1)
    raise table.error(
        f"{quoted(array)} has shape {values.shape} and {quoted(label)} has shape {shape}. Save predictions in the "
        "labels' shape, with the classes as one more axis, the second or the last."
    )
