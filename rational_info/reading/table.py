"""Named columns, whatever file they came from, and the spellings that count as the same."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rational_info.errors import InputError

UNNAMED = "Unnamed: "  # as pandas calls a column with no heading
SCORE_WORDS = "(?:p|prob|proba|probability|pred|prediction|score|logit)"
_ROWS_TRIED = 500
_ITEM = re.compile(r"""(?:np\.\w+\()?(?:('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|([^\s,;()]+))""")
_LISTED = 8
_LONGEST_QUOTED = 60


@dataclass(frozen=True)
class Table:
    """Arrays by name. One that only unpickling could read is None.

    Attributes:
        sheet_rows: For a text file, the number that a spreadsheet shows beside each row.
        index: The column that holds a saved DataFrame's index.
    """

    path: Path
    columns: dict[str, np.ndarray | None]
    sheet_rows: np.ndarray | None = None
    index: str | None = None

    def __getitem__(self, name: str) -> np.ndarray:
        if (column := self.columns[name]) is None:
            raise self.error(
                f"array {quoted(name)} holds pickled Python objects, which are unsafe to load. "
                "Save it as numbers or text, such as with np.asarray(values, dtype=str)."
            )
        return column

    def find(self, usual: Iterable[str], chosen: str | None = None, *, taken: Collection[str] = ()) -> str | None:
        """The column that the user chose, or else the first that has a usual name and is not `taken`."""
        if chosen in self.columns:
            return chosen
        by_key = {key(name): name for name in reversed(self.columns)}
        if chosen is None:
            return next((by_key[name] for name in usual if name in by_key and name not in taken), None)
        if key(chosen) not in by_key:
            raise self.error(f"no column is called {quoted(chosen)}. Choose from {listed(self.columns)}.")
        return by_key[key(chosen)]

    def numeric(self, names: Iterable[str], rows: int) -> dict[str, np.ndarray]:
        """The `tried_rows` of those columns that have a heading, and mostly hold a number for each of the `rows`."""
        shapes = {name: cells.shape for name, cells in self.columns.items() if cells is not None}
        names = [name for name in names if shapes.get(name) in ((rows,), (rows, 1)) and not name.startswith(UNNAMED)]
        tried = {name: numbers(self[name][tried_rows(rows)].ravel()) for name in names if name != self.index}
        return {name: values for name, values in tried.items() if np.isnan(values).mean() < 0.5}

    def place(self, row: int) -> str:
        if self.sheet_rows is None or row >= len(self.sheet_rows):
            return f"row {row} (counting from 0)"
        return f"row {self.sheet_rows[row]}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")


def tried_rows(rows: int) -> np.ndarray:
    """Enough rows to tell what a column holds."""
    return np.linspace(0, rows - 1, min(rows, _ROWS_TRIED)).astype(int)


def spelling(value: Any) -> str:
    """A cell as text, without its padding, and without the ".0" that a column with gaps gives whole numbers."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", text).strip())


def key(value: Any) -> str:
    """The same for names that differ only in letter case, or in spaces for underscores."""
    return spelling(value).lower().replace(" ", "_")


def as_text(cells: np.ndarray) -> pd.Series:
    """Cells as text without its padding. Empty ones stay missing."""
    text = pd.Series(cells)
    if pd.api.types.infer_dtype(cells) == "bytes":
        text = text.str.decode("utf-8", "backslashreplace")
    return text.astype("string").str.strip()


def as_list(text: str) -> list[str] | None:
    """The items of a list as Python, NumPy or JSON writes it, which is how a DataFrame's reach CSV. Else None."""
    if text[:1] + text[-1:] not in ("[]", "()", "{}"):
        return None
    items = [match[1] or match[2] for match in _ITEM.finditer(text[1:-1])]
    return [_unquoted(item) for item in items]


def _unquoted(item: str) -> str:
    with suppress(ValueError, SyntaxError):
        if item[0] in "'\"":
            return json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    return item


def numbers(cells: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """Cells as floats, NaN where one is no number. Decimal commas and percentages are read."""
    if cells.dtype.kind in "biuf":
        return cells.astype(dtype, copy=False)
    text = as_text(cells).str.replace(",", ".").str.replace("−", "-")
    values = pd.to_numeric(text.str.rstrip("% "), errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(text.str.endswith("%").to_numpy(bool, na_value=False), values / 100, values).astype(dtype)


def quoted(value: Any) -> str:
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTED else f"{text[:_LONGEST_QUOTED]}...")


def listed(names: Collection[Any]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, islice(names, _LISTED))) + more
