"""A column of labels, matched to the classes of the predictions."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from rational_info.reading.table import Table, key, listed, quoted, spelling

NO_LABEL = -100
_WORDS_FOR_NO_LABEL = {"", str(NO_LABEL), "nan", "na", "n/a", "#n/a", "<na>", "none", "null"}
_TRUTH_VALUES = {"false": 0, "true": 1}


@dataclass(frozen=True)
class Labels:
    """Each label's index into the distinct `spellings`, or -1 for an empty cell. `starts` has each row's first."""

    table: Table
    codes: np.ndarray
    spellings: list[str]
    starts: np.ndarray | None = None

    @classmethod
    def of(cls, table: Table, name: str, ignore: int = NO_LABEL) -> Self:
        """One label a row."""
        cells = table[name]
        if cells.ndim == 2 and cells.shape[1] == 1:
            cells = cells[:, 0]
        if not cells.size:
            raise table.error("it has no rows. Save a row for each sample.")
        if cells.ndim != 1 or isinstance(cells[0], np.ndarray | list | dict):
            raise table.error(
                f"{quoted(name)} must hold one label per sample. Of one-hot rows, save the argmax. For tags, add "
                "--task multilabel. Tokens need a list of predictions for each label, and pixels need .npz."
            )
        return cls.of_cells(table, cells, ignore)

    @classmethod
    def of_cells(cls, table: Table, cells: np.ndarray, ignore: int) -> Self:
        """As many labels in each row."""
        codes, distinct = pd.factorize(cells.ravel())
        spellings = ["" if (text := spelling(value)) == str(ignore) else text for value in distinct]
        return cls(table, codes, spellings, np.arange(len(cells)) * cells[0].size if cells.ndim > 1 else None)

    @classmethod
    def of_lists(cls, table: Table, lists: Any, ignore: int) -> Self:
        labels = cls.of_cells(table, np.fromiter(chain.from_iterable(lists), object), ignore)
        return replace(labels, starts=np.cumsum([0, *map(len, lists)])[:-1])

    @property
    def row_count(self) -> int:
        return len(self.codes if self.starts is None else self.starts)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each label."""
        places = np.arange(len(self))
        return places if self.starts is None else np.searchsorted(self.starts, places, "right") - 1

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def commonest(self) -> list[int]:
        """Indices into `spellings`, by falling frequency."""
        return np.argsort(-np.bincount(self.codes[self.codes >= 0]), kind="stable").tolist()

    @cached_property
    def keys(self) -> dict[str, None]:
        """The keys of the spellings that surely name a class, by falling frequency."""
        keys = (key(self.spellings[code]) for code in self.commonest)
        return dict.fromkeys(name for name in keys if name not in _WORDS_FOR_NO_LABEL)

    @cached_property
    def positions(self) -> dict[str, int] | None:
        """The number that each key stands for, if all are whole numbers or truth values."""
        found = {name: int(name) if is_whole(name) else _TRUTH_VALUES.get(name) for name in self.keys}
        numbered = {name: number for name, number in found.items() if number is not None}
        return numbered if len(numbered) == len(found) else None

    def matched(self, classes: list[str]) -> tuple[np.ndarray, list[str]]:
        """The labels and classes for `ri.audit`. Labels name the classes if they can, and else count columns."""
        keys = [key(name) for name in classes]
        unrelated = not self.keys.keys() & keys and not all(map(is_whole, keys))
        if self.positions is not None and (unrelated or keys == [str(column) for column in range(len(keys))]):
            return self._by_position(len(classes)), classes
        repeats = Counter(keys)  # "a" and "A" may be two classes
        columns = {name: column for column, name in enumerate(keys) if repeats[name] == 1}
        if all(map(is_whole, keys)):
            columns |= {word: columns[str(number)] for word, number in _TRUTH_VALUES.items() if str(number) in columns}
        exact = {name: column for column, name in enumerate(classes)}
        names, found = list(classes), np.full(len(self.spellings) + 1, -1)
        for code in reversed(self.commonest):  # so that a class ends up spelled as most of its labels are
            label = self.spellings[code]
            found[code] = exact.get(label, columns.get(key(label), -1))
            if found[code] >= 0:
                names[found[code]] = label
            elif key(label) in self.keys:
                raise self.unknown(
                    code,
                    f"is none of the classes ({listed(classes)}). Correct it, leave it empty if the sample has no "
                    "label, or name the classes with --classes.",
                )
        if all(is_whole(name) and str(int(name)) == name for name in names):
            return np.array([*map(int, names), NO_LABEL])[found[self.codes]], names
        return np.array([*names, None], object)[found[self.codes]], names

    def _by_position(self, count: int) -> np.ndarray:
        found = [(self.positions or {}).get(key(label), NO_LABEL) for label in self.spellings]
        for code, position in enumerate(found):
            if position != NO_LABEL and not 0 <= position < count:
                hint = "If labels count from 1, subtract 1." if position == count else "Leave a missing label empty."
                raise self.unknown(code, f"is outside the range 0..{count - 1} of the class columns. {hint}")
        return np.array([*found, NO_LABEL])[self.codes]

    def unknown(self, code: int, reason: str) -> Exception:
        place = self.table.place(int(self.rows[(self.codes == code).argmax()]))
        return self.table.error(f"label {quoted(self.spellings[code])} in {place} {reason}")


def is_no_label(cell: Any) -> bool:
    return pd.isna(cell) or key(cell) in _WORDS_FOR_NO_LABEL


def is_whole(text: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,18}", text) is not None
