"""The record's two kinds of Parquet file, as docs/record-format.md defines them."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import fspath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.core import url_to_fs

from rational_info.files import Location, replacing
from rational_info.recording.record import Record, likeliest_class
from rational_info.recording.visits import Visits

VERSION = 1
_KEY, _CHECKSUM_KEY = b"rational_info", b"rational_info_crc32"
_ROWS_AT_A_TIME = 1 << 15
# The stored name of each array whose name differs.
_STORED = {"ids": "id", "base_ids": "base_id", "labels": "label", "classes": "top_classes"}
_IN_PART = ("ids", "labels", "predictive", "total", "probabilities")
_IN_RECORD = (*_IN_PART, "history")
_OPTIONAL = ("base_ids", "classes")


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
    extras = {
        "part": np.full(len(visits), part.number, np.int32),
        "epoch": np.full(len(visits), part.epoch, np.int32),
        "predicted": likeliest_class(visits["probabilities"], visits.columns.get("classes")).astype(np.int32),
    }
    facts = {"num_classes": visits.num_classes, "part": part.number, "epoch": part.epoch, "token": part.token}
    _write(path, "part", facts, {"ids": visits["ids"], **extras, **visits.columns})


def read_part(path: Location) -> Part:
    with _opened(path, "part") as (file, facts):
        visits = Visits(facts["num_classes"], _read_columns(file, _IN_PART, facts))
        return Part(facts["part"], facts["epoch"], facts["token"], visits)


def read_token(path: Location) -> str:
    with _opened(path, "part") as (_, facts):
        return facts["token"]


def write_record(record: Record, path: Location) -> None:
    columns = {
        "ids": record.ids,
        "base_ids": record.base_ids,
        "labels": record.labels.astype(np.int32),
        "predicted": record.predicted.astype(np.int32),
        "predictive": record.predictive,
        "total": record.total,
        "probabilities": record.probabilities,
        "classes": record.top_classes,
        "history": record.history,
    }
    facts = {
        "num_classes": record.num_classes,
        "epochs": record.epochs.tolist(),
        "epoch_weights": record.epoch_weights.tolist(),
    }
    _write(path, "record", facts, {name: column for name, column in columns.items() if column is not None})


def read_record(path: Location) -> Record:
    with _opened(path, "record") as (file, facts):
        columns = _read_columns(file, _IN_RECORD, facts)
        if not columns["history"].shape[1] == len(facts["epochs"]) == len(facts["epoch_weights"]):
            raise ValueError("its history and its list of epochs differ in length")
        return Record(
            labels=columns.pop("labels").astype(np.int64),
            top_classes=columns.pop("classes", None),
            epochs=np.array(facts["epochs"], np.int64),
            epoch_weights=np.array(facts["epoch_weights"], np.float64),
            num_classes=facts["num_classes"],
            **columns,
        )


def _write(path: Location, kind: str, facts: dict[str, Any], columns: dict[str, np.ndarray]) -> None:
    fields = [pa.field(_STORED.get(name, name), _to_arrow(column[:0]).type, False) for name, column in columns.items()]
    checksums = {_STORED.get(name, name): _checksum_of_column(column) for name, column in columns.items()}
    text = json.dumps({"version": VERSION, "kind": kind, "checksums": checksums, **facts}).encode()
    schema = pa.schema(fields, {_KEY: text, _CHECKSUM_KEY: _checksum(text)})
    encodings = {
        field.name + (".list.element" if pa.types.is_fixed_size_list(field.type) else ""): "DELTA_BINARY_PACKED"
        for field in schema
        if pa.types.is_integer(getattr(field.type, "value_type", field.type))
    }
    options = {"use_dictionary": False, "column_encoding": encodings, "compression": "none", "write_statistics": False}
    options["data_page_size"] = 1 << 18  # larger buffers are faulted in afresh for every part
    with replacing(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for start in range(0, len(columns["ids"]), _ROWS_AT_A_TIME):
            arrays = [_to_arrow(column[start : start + _ROWS_AT_A_TIME]) for column in columns.values()]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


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
    filesystem, path = url_to_fs(fspath(location))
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
    return facts


def _read_columns(file: pq.ParquetFile, required: tuple[str, ...], facts: dict[str, Any]) -> dict[str, np.ndarray]:
    names = [*required, *(name for name in _OPTIONAL if _STORED[name] in facts["checksums"])]
    num_classes = facts["num_classes"]
    columns: dict[str, np.ndarray] = {}
    start = 0
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, [_STORED.get(name, name) for name in names], use_threads=False)
        for name in names:
            values = _from_arrow(table[_STORED.get(name, name)].combine_chunks())
            if name not in columns:
                columns[name] = np.empty((file.metadata.num_rows, *values.shape[1:]), values.dtype)
            columns[name][start : start + len(table)] = values
        start += len(table)
    if start != file.metadata.num_rows:
        raise ValueError("some of its rows are missing")
    for name, column in columns.items():
        if _checksum_of_column(column) != facts["checksums"][_STORED.get(name, name)]:
            raise ValueError(f"column {_STORED.get(name, name)} does not match its checksum")
    ids, labels = columns["ids"], columns["labels"]
    if not (ids[1:] > ids[:-1]).all():
        raise ValueError("its rows are not one for each id, in order")
    width = columns["classes"].shape[1] if "classes" in columns else num_classes
    if columns["probabilities"].shape[1] != width or labels.min() < 0 or labels.max() >= num_classes:
        raise ValueError(f"its labels or predictions do not fit its {num_classes} classes")
    return columns


def _from_arrow(column: pa.Array) -> np.ndarray:
    if pa.types.is_nested(column.type):
        return column.flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)
