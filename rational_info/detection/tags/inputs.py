"""Tags and their predictions as users hold them, turned into two checked tables (N, K)."""

from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse

from rational_info.detection.classes.predictions import Table, as_table
from rational_info.detection.inputs import JOIN_BATCHES, NO_LABELS, UNLABELLED, Classes, as_array, is_present, slices

_CHUNK_VALUES = 1 << 17
_FORMS = (
    "Give a table (N, K) of 0 and 1, or each sample's list of tags. "
    'If each sample has exactly one of several classes, leave out task="multilabel".'
)


class TagInputs(NamedTuple):
    """New arrays (N, K): `labels` of 0, 1 and `UNLABELLED`, and float32 `logits`. `shape` is the labels' as given."""

    labels: np.ndarray
    logits: np.ndarray
    shape: tuple[int, ...]
    names: list[str]
    coding: Classes


def row_slices(table: Table) -> Iterator[slice]:
    return slices(table.shape[0], max(1, _CHUNK_VALUES // table.shape[1]))


def read_tags(labels: Any, predictions: Any, logits: bool, classes: Any, ignore_index: int) -> TagInputs:
    if ignore_index in (0, 1):
        raise ValueError(f"ignore_index={ignore_index} is a tag's own value. Mark gaps with another.")
    scores = _as_scores(predictions, "logits" if logits else "probs")
    rows, count = scores.shape
    if classes is None and isinstance(predictions, pd.DataFrame):
        classes = predictions.columns
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == count:
        labels, classes = _in_order(labels, classes)
    if count == 1 and classes is not None and len(classes) == 2:
        raise ValueError("One score is for one tag, but classes has two names. Name only the class that is scored.")
    names = Classes.of(np.arange(0), count, classes, ignore_index).names

    table = _as_label_table(labels, count, classes, ignore_index)
    shape = tuple(table.shape)
    if shape != (rows, count) and (shape, count) != ((rows,), 1):
        remedy = "Transpose one of them." if shape == (count, rows) else _FORMS
        if len(shape) == 2 and shape[1] == count:
            remedy = "Give both a row for each sample, in the same order."
        elif shape in ((rows,), (rows, 1)) and count == 2:
            remedy = f"For a binary classifier, pass only the column of class 1. {_FORMS}"
        raise ValueError(f"The labels have shape {shape}, but the predictions {(rows, count)}. {remedy}")

    ticks = _as_ticks(table.reshape(rows, count) if len(shape) == 1 else table, names, ignore_index)
    if ticks.max() == UNLABELLED:
        raise ValueError(NO_LABELS)
    is_boolean = _part(table, slice(1)).dtype == bool and ticks.min() != UNLABELLED
    coding = Classes(np.array([0, 1], bool if is_boolean else np.int8), ["0", "1"], ignore_index)
    return TagInputs(ticks, _as_logits(scores, logits, ticks, names), shape, names, coding)


def _as_scores(predictions: Any, name: str) -> Table:
    table = as_table(predictions.toarray() if issparse(predictions) else predictions)
    if table.ndim == 1 and table.dtype == object:  # a pandas column that holds a row in each cell
        table = as_array(table.tolist())
    if table.ndim not in (1, 2) or 0 in table.shape:
        hint = f" {JOIN_BATCHES}" if table.ndim > 2 else ""
        if table.ndim == 3 and table.shape[2] == 2:
            hint = " If this is scikit-learn's list of a table for each tag, pass np.stack(tables, 1)[..., 1]."
        raise ValueError(
            f"For tags, {name} must have a row for each sample and a column for each tag, or one score for each "
            f"sample; got shape {tuple(table.shape)}.{hint}"
        )
    return table if table.ndim == 2 else table[:, None]


def _in_order(labels: pd.DataFrame, classes: Any) -> tuple[pd.DataFrame, Any]:
    """Columns are matched by name where both sides have the same names, and by position where they share none."""
    own, wanted = labels.columns, pd.Index([] if classes is None else list(classes))
    if classes is None or (wanted.equals(pd.RangeIndex(len(own))) and not own.isin(wanted).all()):
        return labels, own
    if own.has_duplicates or len(wanted) != len(own):
        return labels, classes
    found = own.get_indexer(wanted)
    if (found >= 0).all():
        return labels.iloc[:, found], classes
    if (moved := (found >= 0) & (found != np.arange(len(own)))).any():
        raise ValueError(
            f"The labels and the predictions have the tag {wanted[moved][0]!r} in different columns, and the labels "
            f"lack {wanted[found < 0][0]!r}. Give both the same columns."
        )
    return labels, classes


def _as_label_table(labels: Any, count: int, classes: Any, ignore_index: int) -> Any:
    if issparse(labels):
        return labels.tocsr()
    if not isinstance(labels, Sequence):
        labels = labels.to_dense() if isinstance(labels, torch.Tensor) else as_table(labels)
        if labels.ndim != 1 or labels.dtype != object:
            return labels
    labels = list(labels)
    return _ticked(labels, count, classes, ignore_index) if _are_tag_lists(labels, count) else as_array(labels)


def _are_tag_lists(labels: list[Any], count: int) -> bool:
    """A list of lists is a table if every row holds a number for each column. One that fits both forms is refused."""
    if not any(map(_is_collection, labels)):
        return False
    if not all(map(_is_collection, labels)):
        row = next(row for row, tags in enumerate(labels) if not _is_collection(tags))
        raise ValueError(f"Row {row} holds {labels[row]!r} in place of a list. A sample with no tags has an empty one.")
    has_names = any(isinstance(tag, str) for tag in labels[0])
    if has_names or any(isinstance(tags, set | frozenset) or len(tags) != count for tags in labels):
        return True
    if count <= 2 and all(_lists_every_tag(tags) for tags in labels):
        raise ValueError(
            f"These labels could be a table of 0 and 1, or say that every sample has the tags {list(range(count))}. "
            "Pass np.array(labels) for a table, or a set of tags for each sample."
        )
    return False


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset) or getattr(value, "ndim", 0) > 0


def _lists_every_tag(tags: Any) -> bool:
    values = as_array(tags)
    return values.dtype.kind in "iuf" and sorted(values.tolist()) == list(range(len(values)))


def _ticked(lists: Any, count: int, classes: Any, ignore_index: int) -> np.ndarray:
    """The table that these lists of tags stand for."""
    owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    tags = as_array(list(chain.from_iterable(tags.tolist() if hasattr(tags, "tolist") else tags for tags in lists)))
    if tags.ndim != 1:
        raise ValueError(f"The labels are lists of lists of lists. {JOIN_BATCHES}")

    def name(position: int) -> str:
        return f"row {owners[position]}"

    columns = Classes.of(tags, count, classes, ignore_index, name).columns(tags, name)
    table, given = np.zeros((len(lists), count), np.int8), columns != UNLABELLED
    table[owners[given], columns[given]] = 1
    has_repeats = np.count_nonzero(table) < np.count_nonzero(given)
    if tags.dtype == bool or (has_repeats and all(isinstance(tag, Real) and tag in (0, 1) for tag in tags[given])):
        row = next((row for row, own in enumerate(lists) if len(own) != count), 0)
        raise ValueError(
            f"The labels look like a table of 0 and 1, but row {row} has {len(lists[row])} entries for {count} "
            "columns of predictions. Give an entry for each column, or list each of a sample's tags once."
        )
    return table


def _part(table: Any, rows: slice) -> np.ndarray:
    return table[rows].toarray() if issparse(table) else as_array(table[rows])


def _as_ticks(table: Any, names: list[str], ignore_index: int) -> np.ndarray:
    ticks = np.empty(table.shape, np.int8)
    for rows in row_slices(table):
        given = _part(table, rows)
        present = is_present(given, ignore_index)
        if not present.all():
            given = np.where(present, given, np.zeros((), given.dtype))
        has_tag = given == 1
        if (invalid := present & ~has_tag & (given != 0)).any():
            value = given.item(invalid.argmax())
            remedy = _FORMS
            if isinstance(value, Real) and -1 <= float(value) < 1:
                remedy = "Turn soft labels, or -1 for no, into 0 and 1. If -1 marks a gap, pass ignore_index=-1."
            elif len(names) == 1:
                remedy = "Pass labels == x, where x is the class that the scores are for."
            raise ValueError(
                f"A tag's label is 0 or 1, or None, NaN or ignore_index ({ignore_index}) for a gap, but "
                f"{_where(invalid, rows, names)} holds {value!r}. {remedy}"
            )
        ticks[rows] = has_tag.view(np.int8) - ~present
    return ticks


def _as_logits(scores: Table, are_logits: bool, ticks: np.ndarray, names: list[str]) -> np.ndarray:
    """Where there is no label, there need be no prediction."""
    logits = np.empty(ticks.shape, np.float32)
    for rows in row_slices(ticks):
        given = _part(scores, rows)
        if given.dtype.kind in "OU":  # what is no number becomes NaN, so that its place is named
            given = pd.to_numeric(given.ravel(), errors="coerce").reshape(given.shape)
        given = given.astype(np.result_type(given.dtype, np.float32), copy=False)
        invalid = np.isnan(given) if are_logits else ~((given >= -1e-6) & (given <= 1 + 1e-6))
        if (invalid := invalid & (ticks[rows] != UNLABELLED)).any():
            value, where = given.item(invalid.argmax()), _where(invalid, rows, names)
            raise ValueError(
                f"The prediction in {where} is NaN or no number. Predict that sample again, or leave it out."
                if np.isnan(value)
                else f"The probability in {where} is {value:.4g}, outside [0, 1]. If these are logits, say so with "
                "logits= in place of probs=."
            )
        with np.errstate(divide="ignore", over="ignore"):
            logits[rows] = given if are_logits else np.log((inside := given.clip(0, 1)) / (1 - inside))
    return logits


def _where(invalid: np.ndarray, rows: slice, names: list[str]) -> str:
    row, column = divmod(int(invalid.argmax()), len(names))
    return f"row {rows.start + row}" + (f" for tag {names[column]}" if len(names) > 1 else "")
