"""Votes as users hold them, in a table with gaps or in a long list, turned into checked arrays."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection.inputs import Classes, as_array, as_column, checked_ids, is_present, slices

_CHUNK_CELLS = 1 << 17
LONG_FORM = "For a list with a row per vote, pass the labels alone, with samples= and annotators=."


@dataclass(frozen=True)
class Votes:
    """The V votes that were cast, in the order of their samples.

    Attributes:
        sample, annotator, label: (V,) positions in `ids`, `annotators` and `classes`, in narrow integer types.
        listed_at: (V,) each vote's row in a long list. None for a table.
        shape: That of the votes as they were given.
    """

    sample: np.ndarray
    annotator: np.ndarray
    label: np.ndarray
    ids: np.ndarray
    annotators: pd.Index
    classes: Classes
    listed_at: np.ndarray | None
    shape: tuple[int, ...]

    @cached_property
    def starts(self) -> np.ndarray:
        """(N + 1,) where each sample's votes begin."""
        return np.append(0, sums_by(self.sample, len(self.ids)).cumsum())

    @cached_property
    def per_annotator(self) -> np.ndarray:
        return sums_by(self.annotator, len(self.annotators))

    @cached_property
    def frequencies(self) -> np.ndarray:
        """(K,) each class's share of the votes, never 0."""
        counts = sums_by(self.label, len(self.classes)) + 0.5
        return (counts / counts.sum()).astype(np.float32)

    def as_given(self, values: np.ndarray) -> np.ndarray:
        """A value per vote, in the shape of the input, with 0 in the gaps."""
        arranged = np.zeros(self.shape, values.dtype)
        arranged[(self.sample, self.annotator) if self.listed_at is None else self.listed_at] = values
        return arranged


def sums_by(keys: np.ndarray, possible: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`np.bincount`, without its 8-byte copy of every key and weight."""
    sums = np.zeros(possible, int if weights is None else float)
    for part in slices(len(keys), max(_CHUNK_CELLS, possible)):
        sums += np.bincount(keys[part], None if weights is None else weights[part], possible)
    return sums


def read_table(votes: Any, ids: Any, predicted: tuple[int, ...] | None, classes: Any, ignore_index: int) -> Votes:
    """From a row per sample and a column per annotator. `predicted` is the shape of the predictions, if any."""
    table = votes if isinstance(votes, pd.DataFrame) else as_array(votes)
    if table.ndim != 2 or not table.size:
        raise ValueError(
            f"votes must have a row for each sample and a column for each annotator; got shape {table.shape}. "
            f"{LONG_FORM} For one label per sample, use ri.audit."
        )
    rows, columns = table.shape
    if predicted and predicted[0] != rows:
        remedy = "Transpose the votes." if predicted[0] == columns else f"Give both in the same order. {LONG_FORM}"
        raise ValueError(f"There are {rows} rows of votes for {predicted[0]} rows of predictions. {remedy}")
    if isinstance(table, pd.DataFrame):
        annotators, (sample, annotator, labels) = table.columns, _cast_in_frame(table, ignore_index)
        if ids is None and table.index.is_unique:
            ids = table.index.to_numpy()
    else:
        annotators, (sample, annotator, labels) = pd.RangeIndex(columns), _cast_in_array(table, ignore_index)
    named, label = _label_columns(labels, sample, predicted, classes, ignore_index)
    return Votes(sample, annotator, label, checked_ids(ids, rows), annotators, named, None, table.shape)


def read_list(
    votes: Any, samples: Any, annotators: Any, ids: Any, predicted: tuple[int, ...] | None, classes: Any, ignore: int
) -> Votes:
    """From a row per vote."""
    labels = as_column(votes, "votes")
    samples, annotators = as_column(samples, "samples", len(labels)), as_column(annotators, "annotators", len(labels))
    for name, column in ("sample", samples), ("annotator", annotators):
        if (missing := pd.isna(column)).any():
            raise ValueError(f"The vote in row {missing.argmax()} names no {name}. Name one, or leave that row out.")
    annotator, names = pd.factorize(annotators, sort=True)
    if ids is None and predicted is None:
        sample, ids = pd.factorize(samples, sort=True)
    else:
        ids = checked_ids(ids, predicted[0] if predicted else len(as_column(ids, "ids")))
        sample = pd.Index(ids).get_indexer(samples)
        if (unknown := sample < 0).any():
            raise ValueError(
                f"Sample {samples.item(unknown.argmax())!r} in row {unknown.argmax()} of the votes is not among the "
                "ids. Pass ids=[...] with every sample's id, in the order of the predictions' rows."
            )
    cast = np.flatnonzero(is_present(labels, ignore))
    pairs = sample[cast] * len(names) + annotator[cast]
    order = pairs.argsort()
    cast = cast[order]
    if (repeated := np.diff(pairs[order]) == 0).any():
        row = cast[repeated.argmax()]
        raise ValueError(
            f"Annotator {annotators.item(row)!r} votes twice on sample {samples.item(row)!r}, and would vouch for "
            "themselves. Keep one vote, as DataFrame.drop_duplicates does on those two columns."
        )
    named, label = _label_columns(labels[cast], cast, predicted, classes, ignore)
    sample, annotator = sample[cast].astype(np.int32), annotator[cast].astype(np.int32)
    return Votes(sample, annotator, label, ids, pd.Index(names), named, cast, labels.shape)


def _cast_in_array(table: np.ndarray, ignore_index: int) -> tuple[np.ndarray, ...]:
    """The row, column and label of each vote, found a few rows at a time."""
    parts = []
    for part in slices(len(table), 1 + _CHUNK_CELLS // table.shape[1]):
        cells = table[part].ravel()
        cast = np.flatnonzero(is_present(cells, ignore_index))
        row, column = np.divmod(cast.astype(np.int32), table.shape[1])
        parts.append((part.start + row, column.astype(np.min_scalar_type(-table.shape[1])), cells[cast]))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _cast_in_frame(table: pd.DataFrame, ignore_index: int) -> tuple[np.ndarray, ...]:
    """The same a column at a time, since a frame with pd.NA in it would become an array of objects."""
    parts = []
    for annotator, (_, column) in enumerate(table.items()):
        row = np.flatnonzero(column.notna()).astype(np.int32)
        labels = np.asarray(column.array[row])
        if (cast := is_present(labels, ignore_index)).any():
            parts.append((row[cast], np.full(cast.sum(), annotator, np.int32), labels[cast]))
    if not parts:
        return (np.empty(0, np.int32),) * 3
    sample, annotators, labels = map(np.concatenate, zip(*parts, strict=True))
    order = sample.argsort(kind="stable")
    return sample[order], annotators[order], labels[order]


def _label_columns(
    labels: np.ndarray, rows: np.ndarray, predicted: tuple[int, ...] | None, classes: Any, ignore_index: int
) -> tuple[Classes, np.ndarray]:
    if not len(labels):
        raise ValueError(f"There is no vote: every entry is None, NaN or ignore_index ({ignore_index}).")
    try:
        hashable = labels.astype(np.float32) if labels.dtype == np.float16 else labels
        codes, distinct = pd.factorize(hashable, size_hint=1024)  # by default it makes room for as many as the votes
    except TypeError:
        raise TypeError("Each vote must be one class, as a number or a name, and not a list of them.") from None
    if classes is None and predicted is None:
        classes = _classes_voted(distinct, len(labels))
    count = predicted[1] if predicted else len(as_column(classes, "classes"))
    if count < 2:
        raise ValueError("There is only one class to vote for. Name all the classes with classes=[...].")
    try:
        named = Classes.of(distinct, count, classes, ignore_index)
        return named, named.columns(distinct)[codes]
    except ValueError as error:  # it counts rows among the distinct labels
        first_rows = rows[np.unique(codes, return_index=True)[1]]
        message = re.sub(r"in row (\d+)", lambda found: f"in row {first_rows[int(found[1])]}", str(error))
        raise ValueError(message) from None


def _classes_voted(distinct: np.ndarray, votes: int) -> np.ndarray:
    """With no predictions to number them: the names in sorted order, or the numbers up to the highest."""
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "string":
        if blanks := [label for label in distinct if label.strip() in ("", "nan")]:
            raise ValueError(
                f"A vote is the text '{blanks[0]}'. Put None in the gaps, or list the classes with classes=."
            )
        return np.sort(distinct)
    if kind not in ("integer", "floating", "mixed-integer-float", "boolean"):
        raise ValueError(f"The votes must be all class numbers or all names; got {distinct[:5].tolist()}. {LONG_FORM}")
    if (highest := distinct.max()) > max(votes, 1000):
        raise ValueError(f"A vote of {highest} is no class number. If it is a class's code, list them with classes=.")
    return np.arange(max(int(highest), 1) + 1)
