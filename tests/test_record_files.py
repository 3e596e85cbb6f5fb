"""The record's files: what they keep, and what a bad one gets."""

import json
import zlib

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lightning_runs import Fit, Model, loader

import rational_info as ri
from rational_info.recording import storage

FIELDS = list(ri.Record.__dataclass_fields__)


def some_record(classes=3, names=False):
    recorder = ri.Recorder()
    for size in 10, 25:
        ids = [f"№{each}" if names else each for each in range(size)]
        recorder.update(ids, torch.randn(size, classes), torch.arange(size) % 3)
        recorder.end_epoch()
    return recorder.record()


@pytest.mark.parametrize(("classes", "names"), [(3, False), (100, True)])
def test_a_saved_record_comes_back_whole(classes, names, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_ROWS_AT_A_TIME", 7)
    record, path = some_record(classes, names), tmp_path / "new folder/record [1].parquet"
    record.save(path)
    loaded = ri.Record.load(path)
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(record, name), name, strict=True)
    assert [each.name for each in path.parent.iterdir()] == [path.name]
    path = path.rename(tmp_path / "record.parquet")
    for table in pd.read_parquet(path), duckdb.read_parquet(str(path)).df():
        assert table["id"].tolist() == record.ids.tolist()
        np.testing.assert_array_equal(table["predictive"], record.predictive)


def write_by_the_documented_format(path, facts, **columns):
    types = {"id": pa.int64(), "label": pa.int32(), "predictive": pa.float32(), "total": pa.float32()}
    types |= {"probabilities": pa.list_(pa.float32(), 2), "history": pa.list_(pa.float32(), 2)}
    table = pa.table({name: pa.array(column, types[name]) for name, column in columns.items()})
    layouts = {"id": "<i8", "label": "<i4"}
    checksums = {name: zlib.crc32(np.array(column, layouts.get(name, "<f4"))) for name, column in columns.items()}
    text = json.dumps({"version": 1, "num_classes": 2, "checksums": checksums, **facts})
    metadata = {"rational_info": text, "rational_info_crc32": str(zlib.crc32(text.encode()))}
    pq.write_table(table.replace_schema_metadata(metadata), path)


ROWS = {
    "id": [3, 8],
    "label": [0, 1],
    "predictive": [0, -1],
    "total": [1, 1],
    "probabilities": [[0.5, 0.5], [0.75, 0.25]],
}
WHOLE = {"kind": "record", "epochs": [0, 1], "epoch_weights": [0.5, 0.5]}


def test_version_1_opens(tmp_path):
    """Whatever the writer comes to do, these files must keep opening."""
    (folder := tmp_path / "train").mkdir()
    for part in 0, 1:
        facts = {"kind": "part", "part": part, "epoch": part, "token": "t"}
        write_by_the_documented_format(folder / f"part-0000{part}.parquet", facts, **ROWS)
    write_by_the_documented_format(tmp_path / "whole.parquet", WHOLE, history=[[0, 0], [-1, -1]], **ROWS)
    for record in ri.Record.load(folder), ri.Record.load(tmp_path / "whole.parquet"):
        assert (record.ids.tolist(), record.labels.tolist(), record.predictive.tolist()) == ([3, 8], [0, 1], [0, -1])
        assert (record.history.tolist(), record.label_probability.tolist()) == ([[0, 0], [-1, -1]], [0.5, 0.25])


@pytest.mark.parametrize(
    ("facts", "columns", "says"),
    [
        ({"version": 2}, {}, "newer than .* pip install --upgrade"),
        ({"kind": "part"}, {}, "Load the folder"),
        ({"epochs": [0]}, {}, "damaged"),
        ({"num_classes": 5}, {}, "damaged"),
        ({}, {"id": [3, 3]}, "damaged"),
        ({}, {"label": [0, 2]}, "damaged"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused(facts, columns, says, tmp_path):
    write_by_the_documented_format(tmp_path / "r", WHOLE | facts, history=[[0, 0], [-1, -1]], **ROWS | columns)
    with pytest.raises(ValueError, match=says):
        ri.Record.load(tmp_path / "r")


def test_damage_anywhere_is_reported_or_harmless(tmp_path):
    record, path = some_record(), tmp_path / "record.parquet"
    record.save(path)
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 5)]
    messages = []
    for damaged in [b"", whole[:-9], whole[len(whole) // 2 :], *flipped]:
        path.write_bytes(damaged)
        try:
            loaded = ri.Record.load(path)
        except storage.RecordFileError as error:
            messages.append(str(error))
        else:
            assert all(
                np.array_equal(getattr(loaded, name), getattr(record, name), name == "history") for name in FIELDS
            )
    assert len(messages) > len(flipped) / 4
    assert all(str(path) in message for message in messages)


def test_what_is_no_record_is_refused(tmp_path):
    torch.save({"ids": [1]}, tmp_path / "pickle.parquet")
    pd.DataFrame({"id": [1]}).to_parquet(tmp_path / "other.parquet")
    for name, says in ("pickle.parquet", "not a record"), ("other.parquet", "did not write it"), (".", "holds no part"):
        with pytest.raises(ValueError, match=says):
            ri.Record.load(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="absent"):
        ri.Record.load(tmp_path / "absent")
    with pytest.raises(IsADirectoryError, match="name a file"):
        some_record().save(tmp_path)


def test_a_folder_with_a_damaged_or_missing_part_is_refused(tmp_path):
    Fit(tmp_path, "cpu", Model(), loader(), max_epochs=3)
    part = tmp_path / "label_information/train/part-00001.parquet"
    part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"part-00001\.parquet is damaged"):
        ri.Record.load(part.parent)
    part.unlink()
    with pytest.raises(ValueError, match=r"part-00001\.parquet is missing"):
        ri.Record.load(part.parent)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    record = some_record()
    record.save(tmp_path / "record.parquet")
    monkeypatch.setattr(pq.ParquetWriter, "write_table", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        some_record().save(tmp_path / "record.parquet")
    assert len(list(tmp_path.iterdir())) == 1
    np.testing.assert_array_equal(ri.Record.load(tmp_path / "record.parquet").history, record.history)
