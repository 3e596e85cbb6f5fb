"""CSV and its relatives, as programs and spreadsheets save them."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd

from rational_info.errors import InputError
from rational_info.reading.table import UNNAMED, Table, key, listed, quoted

_SEPARATORS = ",;\t|"
_INDEX = f"{UNNAMED}0"
_NARROWEST = 3  # a label and two classes
_HEADER_WITHIN_ROWS = 50
_HEADER_WITHIN_CHARACTERS = 1 << 22


class _Header(NamedTuple):
    separator: str
    row: int
    lines: int  # more than `row` where a cell holds a line break
    names: list[str]


def read_delimited(path: Path, landmarks: Collection[str], verbatim: Collection[str]) -> Table:
    """Read the table whose header holds one of the keys `landmarks`. Columns with a `verbatim` key stay text."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            header = _find_header(stream, landmarks, path)
            stream.seek(0)
            for _ in range(header.lines):
                stream.readline()
            frame = _read_rows(stream, header, verbatim, path)
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as Parquet or .npz.') from error
    frame = _without_empty_rows(frame)
    columns = {name: frame[number].to_numpy() for number, name in enumerate(header.names)}
    index = _INDEX if _INDEX in columns else None
    table = Table(path, dict(columns), frame.index.to_numpy() + header.row + 1, index)
    if (overflow := frame[len(header.names)].notna().to_numpy()).any():
        raise _too_many_cells(path, table.place(overflow.argmax()), header)
    if header.separator == "\t":
        _check_quotes(frame, table)
    return table


def _find_header(stream: TextIO, landmarks: Collection[str], path: Path) -> _Header:
    """The first row that names a known column and is wider than the titles and notes that may stand above it."""
    lines = stream.readlines(_HEADER_WITHIN_CHARACTERS)
    rows = []
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row, cells in enumerate(islice(reader, _HEADER_WITHIN_ROWS), 1):
                rows.append(_Header(separator, row, reader.line_num, [cell.strip() for cell in cells]))
        except csv.Error:  # a cell too long for a header
            continue
    known = [row for row in rows if any(key(name) in landmarks for name in row.names)]
    # With no known name, the caller reports the names of the likeliest header.
    header = max(known or rows, key=lambda row: (min(sum(map(bool, row.names)), _NARROWEST), -row.row), default=None)
    if header is None or not any(header.names):
        raise InputError(f"{path} holds no table. Save a header and a row for each sample.")
    names = [name or f"{UNNAMED}{number}" for number, name in enumerate(header.names)]
    if names.count(_INDEX) > 1 and not header.names[0]:  # saved by pandas, read and saved again: the older index holds
        names[0] += ".1"
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}: more than one column is called {listed(repeated)}. Give each its own heading.")
    return header._replace(names=names)


def _read_rows(stream: TextIO, header: _Header, verbatim: Collection[str], path: Path) -> pd.DataFrame:
    """The rows, with a spare last column that shows which of them are too long."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # a stray word is reported later, with its row
        warnings.simplefilter("error", pd.errors.ParserWarning)  # a first row that is too long would be cut
        try:
            return pd.read_csv(
                stream,
                sep=header.separator,
                names=range(len(header.names) + 1),
                index_col=False,
                dtype={number: object for number, name in enumerate(header.names) if key(name) in verbatim},
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,  # "NA" and "None" can be classes
                na_values=[""],
            )
        except pd.errors.ParserWarning as error:
            raise _too_many_cells(path, f"row {header.row + 1}", header) from error
        except pd.errors.ParserError as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                raise _too_many_cells(path, f"row {header.row + int(line[1])}", header) from error
            raise InputError(f"{path} is cut short or has an unclosed quote ({error}). Save it again.") from error


def _check_quotes(frame: pd.DataFrame, table: Table) -> None:
    """Tabs are often written with no quoting, and text that starts with a quote then takes in the next rows."""
    for _, cells in frame.select_dtypes(exclude="number").astype("string").items():
        breaks = cells.str.count("\n")
        merged = (breaks > 0) & (cells.str.count("\t") == breaks * (len(table.columns) - 1))
        if merged.any():
            place = table.place(merged.fillna(False).to_numpy(bool).argmax())
            raise table.error(f"a quote in {place} runs on over other rows. Save it with quoting, or as Parquet.")


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    sparse = frame[frame[1].isna()]
    is_empty = (sparse[0].astype("string").str.strip().fillna("") == "") & sparse.iloc[:, 1:].isna().all(axis=1)
    return frame.drop(sparse.index[is_empty]) if is_empty.any() else frame


def _too_many_cells(path: Path, place: str, header: _Header) -> InputError:
    return InputError(
        f"{path}: {place} has more cells than the header's {len(header.names)}. "
        f"Put double quotes around any text or number that holds {quoted(header.separator)}."
    )
