"""A multi-label task: each sample's tags as a list, as an array of 0 and 1, or as a column for each tag."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from rational_info.detection.inputs import Classes
from rational_info.reading.class_columns import tag_columns
from rational_info.reading.labels import NO_LABEL, Labels
from rational_info.reading.predictions import Predictions, array_classes, find_array, from_columns, matrix
from rational_info.reading.table import SCORE_WORDS, Table, as_list, key, listed, quoted, spelling

_SCORE_COLUMN = re.compile(rf"(?:y_)?{SCORE_WORDS}s?[_ (](.+?)\)?|(.+)[_ ]{SCORE_WORDS}s?", re.IGNORECASE)
_LABEL_COLUMN = re.compile(
    r"(?:y_true|labels?|true|target|is|has|y)[_ ](.+)|(.+)[_ ](?:label|true|target)", re.IGNORECASE
)
_MARKS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}


def read_tags(
    table: Table, label: str | None, free: list[str], chosen: Sequence[str], logits: bool, ignore: int
) -> tuple[np.ndarray, Predictions]:
    """0, 1 or `NO_LABEL` for each sample and tag, and the predictions. `read_predictions` explains the arguments."""
    if label is None:
        return _from_column_pairs(table, free, chosen, logits, ignore)
    cells = table[label]
    array, logits = find_array(table, free, logits)
    values = None if array is None else matrix(table, array)
    lists = cells if cells.ndim > 1 else _lists(cells, [*free, *chosen])
    if cells.ndim > 1 or _are_marks(lists):
        marks = np.array(lists, object) if cells.ndim == 1 else cells
        if values is None or values.shape != marks.shape:
            raise table.error(
                f"{quoted(label)} holds {marks.shape} marks for the tags, so it needs an array 'probs' or 'logits' of "
                f"that shape{'' if values is None else f', not {values.shape}'}. Or list each sample's tags by name."
            )
        given = _marks(table, label, marks, ignore)
        return given, Predictions(values, logits, array_classes(table, None, chosen, marks.shape[1]), quoted(array))
    tags = Labels.of_lists(table, lists, ignore)
    if not tags.keys:
        raise table.error(f"column {quoted(label)} holds no tag. Choose another with --label.")
    if values is None:
        predictions = from_columns(table, tag_columns(table, tags, free, chosen, logits), logits)
    else:
        predictions = Predictions(values, logits, array_classes(table, tags, chosen, values.shape[1]), quoted(array))
    found, names = tags.matched(predictions.classes)
    columns = Classes.of(found, len(names), names, NO_LABEL).columns(found)
    given = np.zeros((len(cells), len(names)), np.int8)
    given[tags.rows[columns >= 0], columns[columns >= 0]] = 1
    return given, predictions._replace(classes=names)


def scored_tags(table: Table) -> set[str]:
    """The keys of the tags that have a column such as `prob_text`, which tells that `text` is a tag's own column."""
    return {key(tag) for name in table.columns if (tag := _tag(_SCORE_COLUMN, name))} - {"label", "labels", "tags"}


def _lists(cells: np.ndarray, names: list[str]) -> list[list[str]]:
    """Spaces part tags too, but not within one of these `names` of columns or classes."""
    known = "\n".join(map(key, names))

    def parted(text: str) -> list[str]:
        if (written := as_list(text)) is not None:
            return written
        tags = [tag.strip() for tag in re.split(r"[,;|\n\uff0c\uff1b]", text) if tag.strip()]
        return text.split() if len(tags) == 1 and key(tags[0]) not in known else tags

    if any(isinstance(cell, np.ndarray) for cell in cells):
        return [[] if cell is None else cell.tolist() for cell in cells]
    codes, distinct = pd.factorize(cells)
    parts = [*(parted(_as_written(cell)) for cell in distinct), []]
    return [parts[code] for code in codes]


def _as_written(cell: object) -> str:
    """`spelling` would take the tags "3,0" for the number 3."""
    return cell.strip() if isinstance(cell, str) else spelling(cell)


def _are_marks(lists: Sequence[Sequence[object]] | np.ndarray) -> bool:
    """Such as [0, 1, 0] in each row. Lists of the tags' numbers would neither repeat one nor all hold only 0 and 1."""
    if len({len(tags) for tags in lists}) > 1 or len(lists[0]) < 2:
        return False
    is_mark = [key(item) in _MARKS for item in {item for tags in lists for item in tags}]
    return all(is_mark) or (any(is_mark) and any(len(set(tags)) < len(tags) for tags in lists))


def _from_column_pairs(
    table: Table, free: list[str], chosen: Sequence[str], logits: bool, ignore: int
) -> tuple[np.ndarray, Predictions]:
    """Such as `cat` and `prob_cat`, or `label_cat` and `cat`."""
    scores = {name: tag for name in free if (tag := _tag(_SCORE_COLUMN, name))}
    marked = {key(tag): name for name in free if name not in scores and (tag := _tag(_LABEL_COLUMN, name))}
    scores = scores or {name: spelling(name) for name in free if key(name) in marked}
    marked = {key(name): name for name in free if name not in scores} | marked
    if chosen:
        patterns = [key(pattern) for pattern in chosen]
        scores = {
            name: tag
            for name, tag in scores.items()
            if any(fnmatchcase(key(name), pattern) or key(tag) == pattern for pattern in patterns)
        }
    if not scores:
        raise table.error(
            "it needs a column 'labels' that lists each sample's tags, or two columns for each tag, such as 'cat' with "
            f"0 or 1 and 'prob_cat'. Choose the list from {listed(table.columns)} with --label."
        )
    if len({key(tag) for tag in scores.values()}) < len(scores):
        raise table.error(f"a tag has several predictions among {listed(scores)}. Choose, as with --classes 'prob_*'.")
    if lone := [name for name, tag in scores.items() if key(tag) not in marked]:
        raise table.error(
            f"no column of 0 and 1 goes with {listed(lone)}, as 'cat' does with 'prob_cat'. Add one, choose the tags "
            "with --classes, or name a column that lists them with --label."
        )
    columns = [marked[key(tag)] for tag in scores.values()]
    given = np.stack([_marks(table, name, table[name], ignore) for name in columns], axis=1)
    predictions = from_columns(table, scores, logits)
    return given, predictions._replace(origin=f"{predictions.origin}; labels in {listed(columns)}")


def _tag(form: re.Pattern[str], name: str) -> str | None:
    match = form.fullmatch(spelling(name))
    return match and (match[1] or match[2])


def _marks(table: Table, name: str, cells: np.ndarray, ignore: int) -> np.ndarray:
    labels = Labels.of_cells(table, cells, ignore)
    marks = [_MARKS.get(key(mark), NO_LABEL) for mark in labels.spellings]
    for code, mark in enumerate(labels.spellings):
        if marks[code] == NO_LABEL and key(mark) in labels.keys:
            raise labels.unknown(code, f"of {quoted(name)} is neither 0 nor 1. Correct it, or leave it empty.")
    return np.array([*marks, NO_LABEL], np.int8)[labels.codes].reshape(cells.shape)
