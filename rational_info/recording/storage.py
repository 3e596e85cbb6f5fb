"""The record's two kinds of Parquet file, as docs/record-format.md defines them."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rational_info.files import Location, locate, replacing
from rational_info.recording import ragged
from rational_info.recording.predicted import likeliest_class
from rational_info.recording.ragged import Table
from rational_info.recording.record import Record
from rational_info.recording.visits import Visits

VERSION = 1
_KEY, _CHECKSUM_KEY = b"rational_info", b"rational_info_crc32"
_ROWS_AT_A_TIME = 1 << 15
# The stored name of each array whose name differs.
_STORED = {"ids": "id", "base_ids": "base_id", "labels": "label", "classes": "top_classes"}
_PREDICTED = ("labels", "predictive", "total", "probabilities", "classes")
_READ = ("ids", "base_ids", *_PREDICTED, "label_count", "negative_fraction", "shape", "labelling", "history")
_READ_OF_PLACES = ("position", "fair", *_PREDICTED)


class RecordFileError(ValueError):
    """A file that is damaged, is no record, or comes from a newer version."""


class Part(NamedTuple):
    """One pass over the data. `token` is random, and tells it from a part of the same number in another run."""

    number: int
    epoch: int
    token: str
    visits: Visits


def write_part(part: Part, path: Location) -> None:
    visits = part.visits
    numbers = {"part": part.number, "epoch": part.epoch}
    columns = {"ids": visits["ids"]} | {name: np.full(len(visits), each, np.int32) for name, each in numbers.items()}
    facts = {"task": visits.task, "num_classes": visits.num_classes, **numbers, "token": part.token}
    _write(path, "part", facts, columns | _with_predicted(visits.columns), _with_predicted(visits.places))


def read_part(path: Location) -> Part:
    with _opened(path, "part") as (file, facts):
        visits = Visits(facts["task"], facts["num_classes"], *_read_tables(file, facts))
        return Part(facts["part"], facts["epoch"], facts["token"], visits)


def read_token(path: Location) -> str:
    with _opened(path, "part") as (_, facts):
        return facts["token"]


def write_record(record: Record, path: Location) -> None:
    places = record.places
    columns = {"ids": record.ids, "base_ids": record.base_ids, **record.table(), "history": record.history}
    columns |= {"label_count": record.label_count, "negative_fraction": record.negative_fraction}
    if places is not None:
        columns |= {"shape": places.shapes, "place_count": places.counts}
    facts = {
        "task": record.task,
        "num_classes": record.num_classes,
        "epochs": record.epochs.tolist(),
        "epoch_weights": record.epoch_weights.tolist(),
    }
    given = {name: column for name, column in columns.items() if column is not None}
    _write(path, "record", facts, given, {} if places is None else places.table())


def read_record(path: Location) -> Record:
    with _opened(path, "record") as (file, facts):
        columns, places = _read_tables(file, facts)
        if not columns["history"].shape[1] == len(facts["epochs"]) == len(facts["epoch_weights"]):
            raise ValueError("its history and its list of epochs differ in length")
        return Record.from_tables(
            columns,
            places,
            epochs=np.array(facts["epochs"], np.int64),
            epoch_weights=np.array(facts["epoch_weights"], np.float64),
            task=facts["task"],
            num_classes=facts["num_classes"],
        )


def _with_predicted(table: Table) -> Table:
    if "labels" not in table or table["labels"].ndim == 2:
        return table
    return {"predicted": likeliest_class(table["probabilities"], table.get("classes")).astype(np.int32)} | table


def _write(path: Location, kind: str, facts: dict[str, Any], columns: Table, places: Table) -> None:
    columns, places = ({_STORED.get(name, name): each for name, each in table.items()} for table in (columns, places))
    named = columns | {f"places.{name}": column for name, column in places.items()}
    checksums = {name: _checksum_of_column(column) for name, column in named.items()}
    text = json.dumps({"version": VERSION, "kind": kind, "checksums": checksums, **facts}).encode()
    starts = ragged.starts_of(columns["place_count"]) if places else np.zeros(0)
    step = _ROWS_AT_A_TIME // 16 if "label_count" in columns else _ROWS_AT_A_TIME

    def arrays(start: int, end: int) -> dict[str, pa.Array]:
        found = {name: _to_arrow(column[start:end]) for name, column in columns.items()}
        return found | {"places": _places_to_arrow(places, starts[start : end + 1])} if places else found

    fields = [pa.field(name, array.type, False) for name, array in arrays(0, 0).items()]
    schema = pa.schema(fields, {_KEY: text, _CHECKSUM_KEY: _checksum(text)})
    encodings = {
        name.replace("places.", "places.list.element.") + ".list.element" * (column.ndim - 1): "DELTA_BINARY_PACKED"
        for name, column in named.items()
        if column.dtype.kind == "i"
    }
    options = {"use_dictionary": False, "column_encoding": encodings, "compression": "none", "write_statistics": False}
    options["data_page_size"] = 1 << 18  # larger buffers are faulted in afresh for every part
    with replacing(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for start in range(0, len(columns["id"]), step):
            writer.write_table(pa.Table.from_arrays(list(arrays(start, start + step).values()), schema=schema))


def _places_to_arrow(places: Table, starts: np.ndarray) -> pa.Array:
    """A list of structs for each sample."""
    arrays = [_to_arrow(column[starts[0] : starts[-1]]) for column in places.values()]
    fields = [pa.field(name, array.type, False) for name, array in zip(places, arrays, strict=True)]
    structs = pa.StructArray.from_arrays(arrays, fields=fields)
    return pa.ListArray.from_arrays(starts - starts[0], structs, pa.list_(pa.field("element", structs.type, False)))


def _checksum(text: bytes) -> bytes:
    return b"%d" % zlib.crc32(text)


def _checksum_of_column(column: np.ndarray) -> int:
    """Of the values, since Parquet's own checksums leave out the headers that say how to decode them."""
    checksum = 0
    for start in range(0, len(column), _ROWS_AT_A_TIME):
        rows = column[start : start + _ROWS_AT_A_TIME]
        if rows.dtype == object:
            checksum = zlib.crc32(("\0".join(rows) + "\0").encode(), checksum)
        else:
            checksum = zlib.crc32(np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).data, checksum)
    return checksum


def _to_arrow(column: np.ndarray) -> pa.Array:
    if column.ndim == 2:
        element = pa.field("element", pa.from_numpy_dtype(column.dtype), nullable=False)
        return pa.FixedSizeListArray.from_arrays(column.ravel(), type=pa.list_(element, column.shape[1]))
    return pa.array(column, pa.string() if column.dtype == object else None)


@contextmanager
def _opened(location: Location, kind: str) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    """The file and its metadata. Whatever goes wrong in reading them is reported as damage."""
    filesystem, path = locate(location)
    with filesystem.open(path, "rb") as stream:
        try:
            file = pq.ParquetFile(stream, pre_buffer=False)
            yield file, _checked_facts(file.metadata.metadata or {}, location, kind)
        except RecordFileError:
            raise
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
            raise RecordFileError(
                f"{location} is damaged or is not a record ({error}). Restore it from a copy, or record the run again."
            ) from error


def _checked_facts(metadata: dict[bytes, bytes], location: Location, kind: str) -> dict[str, Any]:
    if _KEY not in metadata:
        raise RecordFileError(f"{location} is a Parquet file, but not a record: rational-info did not write it.")
    facts = json.loads(metadata[_KEY])
    if facts["version"] > VERSION:
        raise RecordFileError(
            f"{location} has format version {facts['version']}, newer than the version {VERSION} that this "
            "release reads. Upgrade with: pip install --upgrade rational-info"
        )
    if metadata.get(_CHECKSUM_KEY) != _checksum(metadata[_KEY]):
        raise ValueError("its metadata does not match its checksum")
    if facts["kind"] != kind:
        remedy = "Load the folder that holds it." if facts["kind"] == "part" else "Load it by its own path."
        raise RecordFileError(f"{location} is a {facts['kind']} file where a {kind} file was expected. {remedy}")
    return {"task": "multiclass"} | facts


def _read_tables(file: pq.ParquetFile, facts: dict[str, Any]) -> tuple[Table, Table]:
    """The samples' columns and the places', checked."""
    checksums = facts["checksums"]
    names = [name for name in (*_READ, "place_count") if _STORED.get(name, name) in checksums]
    columns = _read_columns(file, {name: _STORED.get(name, name) for name in names}, file.metadata.num_rows, checksums)
    if not (columns["ids"][1:] > columns["ids"][:-1]).all():
        raise ValueError("its rows are not one for each id, in order")
    places = {}
    if "place_count" in columns:
        stored = {name: f"places.{_STORED.get(name, name)}" for name in _READ_OF_PLACES}
        stored = {name: each for name, each in stored.items() if each in checksums}
        places = _read_columns(file, stored, columns["place_count"].sum(), checksums)
    table, num_classes = places or columns, facts["num_classes"]
    labels, width = table["labels"], table["classes"].shape[1] if "classes" in table else num_classes
    if (
        table["probabilities"].shape[1] != width
        or labels.max() >= num_classes
        or (labels.ndim == 1 and labels.min() < 0)
    ):
        raise ValueError(f"its labels or predictions do not fit its {num_classes} classes")
    return columns, places


def _read_columns(file: pq.ParquetFile, stored: dict[str, str], rows: int, checksums: dict[str, int]) -> Table:
    columns: Table = {}
    start, outermost = 0, list({name.partition(".")[0] for name in stored.values()})
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, outermost, use_threads=False)
        if outermost == ["places"]:
            table = pa.table({"places": table["places"].combine_chunks().flatten()}).flatten()
        for name in stored:
            values = _from_arrow(table[stored[name]].combine_chunks())
            if name not in columns:
                columns[name] = np.empty((rows, *values.shape[1:]), values.dtype)
            columns[name][start : start + len(table)] = values
        start += len(table)
    if start != rows:
        raise ValueError("some of its rows are missing")
    for name, column in columns.items():
        if _checksum_of_column(column) != checksums[stored[name]]:
            raise ValueError(f"column {stored[name]} does not match its checksum")
    return columns


def _from_arrow(column: pa.Array) -> np.ndarray:
    if pa.types.is_nested(column.type):
        return column.flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)
