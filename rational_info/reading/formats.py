"""Which kind of file a path holds, and the binary kinds as a `Table`."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rational_info.errors import InputError
from rational_info.reading.delimited import read_delimited
from rational_info.reading.table import Table

MOST_BYTES = 16 << 30
_PARQUET = (".parquet", ".pq")
_RANGE_INDEX = "__index__"  # which pandas saves as its bounds, not as a column
_TEXT = (".csv", ".tsv", ".txt")


def is_record(path: Path) -> bool:
    """By its content, since `Record.save` takes any name."""
    try:
        metadata = pq.read_metadata(path) if path.is_file() else None
    except (pa.ArrowException, OSError):
        return False
    if metadata is None:
        return path.is_dir()
    _check_size(path, _unpacked_size(metadata))
    return b"rational_info" in (metadata.metadata or {})


def read_table(path: Path, landmarks: Collection[str], verbatim: Collection[str]) -> Table:
    """Read .npz, Parquet or delimited text, by the name's ending. `read_delimited` explains the arguments."""
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix == ".npz":
            return _read_npz(path)
        if suffix in _PARQUET:
            return _read_parquet(path)
        if suffix in _TEXT:
            _check_size(path, path.stat().st_size)
            return read_delimited(path, landmarks, verbatim)
    raise InputError(f"{path} is neither a record nor a .csv, .tsv, .parquet or .npz file. Save it as one of those.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise InputError(f"Cannot read {path}: there is no such file. Check its name and the working folder.")
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check who may read it.") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory. Pass a memory map to ri.audit in Python.") from error
    except (pa.ArrowException, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a {path.suffix} file. Save it again.") from error


def _read_npz(path: Path) -> Table:
    columns: dict[str, np.ndarray | None] = {}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        _check_size(path, sum(member.file_size for member in members))
        for member in members:
            with archive.open(member) as stream:
                try:
                    array = np.lib.format.read_array(stream, allow_pickle=False)
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    array = None
            columns[member.filename.removesuffix(".npy")] = array
    return Table(path, columns)


def _read_parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        _check_size(path, _unpacked_size(file.metadata))
        table = file.read()
    columns: dict[str, np.ndarray | None] = {name: _as_array(table[name]) for name in table.column_names}
    match (table.schema.pandas_metadata or {}).get("index_columns"):
        case [str(name)] if name in columns:
            return Table(path, columns, index=name)
        case [{"start": start, "stop": stop, "step": step}] if (start, step) != (0, 1):
            if len(index := range(start, stop, step)) == len(table):  # Arrow keeps the bounds when rows are dropped
                return Table(path, columns | {_RANGE_INDEX: np.array(index)}, index=_RANGE_INDEX)
    return Table(path, columns)


def _unpacked_size(metadata: pq.FileMetaData) -> int:
    """At least four bytes a value, since a constant column is stored in next to nothing however long it is."""
    groups = (metadata.row_group(number) for number in range(metadata.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    """Lists of numbers that all have one length become a matrix, and lists of such lists a matrix for each row."""
    if hasattr(column.type, "value_type") and pa.types.is_nested(column.type) and not column.null_count:
        items, lengths = pc.list_flatten(column), pc.list_value_length(column).to_numpy()
        if pa.types.is_floating(items.type) and len(np.unique(lengths)) == 1:
            return items.to_numpy().reshape(len(column), lengths[0])
        if pa.types.is_nested(items.type) and (rows := _as_array(items)).ndim == 2:
            return np.fromiter(np.split(rows, lengths.cumsum()[:-1]), object)
    return column.to_pandas().to_numpy()


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:,.0f} GiB of data, and the limit is {MOST_BYTES >> 30} GiB. "
            "Pass a memory map to ri.audit in Python."
        )
