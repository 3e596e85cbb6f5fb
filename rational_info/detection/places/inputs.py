"""Labels and predictions of tokens or pixels, as users hold them. The container says where the classes lie."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch

from rational_info.detection.classes.predictions import AXES, Predictions, as_table
from rational_info.detection.inputs import NO_LABELS, as_array
from rational_info.detection.layout import Layout


def are_places(labels: Any, predictions: Any) -> bool:
    """Whether each sample has a sequence of labels, and a sequence of predictions."""
    return _depth(labels) > 1 and _depth(predictions) > 2


def read_places(labels: Any, predictions: Any, logits: bool) -> tuple[np.ndarray, Predictions]:
    """The labels in one flat run, and their predictions."""
    name = "logits" if logits else "probs"
    if len(labels) != len(predictions):
        raise ValueError(
            f"There are labels for {len(labels)} samples and {name} for {len(predictions)}. "
            "Give both for each sentence or image, in the same order."
        )
    flat, layout = _flattened(labels)
    if not layout.size:
        raise ValueError(NO_LABELS)
    if _is_list(predictions):
        values, classes = _checked_list([as_array(each) for each in predictions], layout, name)
        return flat, Predictions(values, logits, layout, classes)
    if layout.shapes is not None and (layout.shapes != layout.shapes[0]).any():
        raise ValueError(
            f"The samples' labels differ in size, but {name} is one array. Pad the labels with ignore_index, or give "
            f"a list with each sample's predictions. {AXES}"
        )
    table, layout = as_table(predictions), Layout((len(layout), *layout.shape_of(0)))
    _check_shape(tuple(table.shape), layout.shape or (), 1, name, "")
    return flat, Predictions(table, logits, layout, table.shape[1])


def _is_list(values: Any) -> bool:
    """A pandas column or an object array with a sample in each cell counts as one."""
    return isinstance(values, list | tuple) or (
        isinstance(values, np.ndarray | pd.Series) and values.ndim == 1 and values.dtype == object
    )


def _depth(values: Any) -> int:
    """The number of axes, judged by the first entry that is not empty."""
    if not _is_list(values):
        return values.ndim if isinstance(values, torch.Tensor) else np.ndim(values)
    return 1 + _depth(next((each for each in values if not _is_empty(each)), [] if len(values) else None))


def _is_empty(values: Any) -> bool:
    return not values if isinstance(values, list | tuple) else 0 in getattr(values, "shape", ())


def _flattened(labels: Any) -> tuple[np.ndarray, Layout]:
    if not _is_list(labels):
        labels = as_array(labels)
        return labels.ravel(), Layout(labels.shape)
    axes = _depth(labels) - 1
    if axes == 1 and all(isinstance(each, list | tuple) for each in labels):  # far quicker than an array for each
        return as_array(list(chain.from_iterable(labels))), Layout.ragged([len(each) for each in labels])
    parts = [as_array(each) for each in labels]
    for row, part in enumerate(parts):
        if part.ndim != axes and part.size:
            raise ValueError(f"The labels in row {row} have shape {part.shape}, but the first ones have {axes} axes.")
    shapes = [part.shape if part.ndim == axes else (0,) * axes for part in parts]
    return np.concatenate([part.ravel() for part in parts if part.size] or [np.zeros(0)]), Layout.ragged(shapes)


def _checked_list(parts: list[np.ndarray], layout: Layout, name: str) -> tuple[list[np.ndarray], int]:
    """Each sample's predictions as (K, places), and K."""
    first = int(layout.sample_of(np.zeros(1, int))[0])
    axis = 1 if len(layout.shape_of(first)) == 1 else 0
    _check_shape(parts[first].shape, layout.shape_of(first), axis, name, f" in row {first}")
    classes, empty = parts[first].shape[axis], parts[first][:0] if axis else parts[first][:, :0]
    shapes = np.tile(layout.shape_of(0), (len(parts), 1)) if layout.shapes is None else layout.shapes
    for row, expected in enumerate(zip(*np.insert(shapes, axis, classes, axis=1).T.tolist(), strict=True)):
        if parts[row].shape == expected:
            continue
        if parts[row].size or 0 not in expected:
            raise ValueError(
                f"The labels in row {row} have shape {layout.shape_of(row)}, so {name} must have {expected} there; got "
                f"{parts[row].shape}. Give a prediction for each label. Mark pieces of words with ignore_index."
            )
        parts[row] = empty
    return [part.T if axis else part.reshape(classes, -1) for part in parts], classes


def _check_shape(shape: tuple[int, ...], labels: tuple[int, ...], axis: int, name: str, where: str) -> None:
    """That the predictions have the labels' shape, with two or more classes along `axis`."""
    without = [shape[:each] + shape[each + 1 :] for each in range(len(shape))]
    if len(shape) > axis and without[axis] == labels and shape[axis] > 1:
        return
    if without[axis : axis + 1] == [labels]:
        hint = 'For one score of a binary classifier, pass task="multilabel", or give both classes a column.'
    elif labels in without:
        moved = without.index(labels) if without[-1] != labels else -1
        hint = f"The classes seem to lie along axis {moved}: move them with np.moveaxis({name}, {moved}, {axis})."
    elif shape == labels:
        hint = f'For one-hot labels, pass labels.argmax({axis}). For several tags at once, pass task="multilabel".'
    elif len(shape) == len(labels) > axis and labels[axis] == 1:
        hint = f"Drop the labels' axis of size 1 with labels.squeeze({axis})."
    else:
        hint = "Give a prediction for each label: resize the predictions, or pad the labels with ignore_index."
    expected = ", ".join(map(str, [*labels[:axis], "K", *labels[axis:]]))
    raise ValueError(
        f"The labels{where} have shape {labels}, so {name} must have ({expected}) with K ≥ 2; got {shape}. "
        f"{hint} {AXES}"
    )
