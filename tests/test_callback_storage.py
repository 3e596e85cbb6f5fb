"""The record in the log folder, through checkpoints, kills and further runs."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning_runs import (
    Fit,
    Model,
    assert_frozen_record,
    cross_entropy_step,
    dataset,
    doubts,
    index_of,
    loader,
    trainer,
)

import rational_info as ri
from rational_info.callbacks import LabelInformationCallback
from rational_info.recording import storage


class KilledError(BaseException):
    pass


class Killer(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            raise KilledError


def checkpoints(folder, **options):
    return ModelCheckpoint(folder / "checkpoints", "{step}", save_top_k=-1, **options)


def assert_same_record(record, expected):
    for name in "ids", "labels", "history", "epochs", "epoch_weights", "predictive", "probabilities":
        np.testing.assert_array_equal(getattr(record, name), getattr(expected, name), name)


def test_pandas_and_duckdb_read_the_log_folder(tmp_path, device):
    logger = CSVLogger(tmp_path)
    fit = Fit(tmp_path, device, Model(learning_rate=0.1), loader(shuffle=True), logger=logger, max_epochs=3)
    folder, record = f"{logger.log_dir}/label_information/train", fit.callback.record()
    assert fit.callback.folder() == folder
    for table in pd.read_parquet(folder), duckdb.sql(f"select * from '{folder}/*.parquet'").df():
        np.testing.assert_array_equal(table.pivot(index="id", columns="epoch", values="predictive"), record.history)
    assert_same_record(ri.Record.load(folder), record)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")["train/predictive_bits"]
    np.testing.assert_allclose(logged, record.history.mean(0), atol=1e-6)


@pytest.mark.parametrize("new_log_folder", [False, True])
@pytest.mark.parametrize("saving", [{}, {"save_on_train_epoch_end": False}, {"every_n_train_steps": 5}])
def test_a_killed_run_resumes_to_the_same_record(saving, new_log_folder, tmp_path, device):
    def fit(folder, *others, **options):
        logger = CSVLogger(folder, version=None if new_log_folder else 0)
        model = Model(learning_rate=0.1)
        return Fit(
            folder, device, model, loader(40), loader(16, 1), None, others, logger=logger, max_epochs=5, **options
        )

    whole = fit(tmp_path / "whole")
    with pytest.raises(KilledError):
        fit(tmp_path, Killer(17), checkpoints(tmp_path, **saving))
    resumed = fit(tmp_path, resume=tmp_path / "checkpoints/step=10.ckpt")  # an epoch before the last part
    assert not resumed.doubts
    for stage in "train", "val":
        expected, record = whole.callback.record(stage), resumed.callback.record(stage)
        if stage == "val" and "every_n_train_steps" in saving and 1 not in record.epochs:
            np.testing.assert_array_equal(
                record.history, expected.history[:, [0, 2, 3, 4]]
            )  # Lightning skips that pass
        else:
            assert_same_record(record, expected)
        assert_same_record(ri.Record.load(resumed.callback.folder(stage)), record)
        assert len(pd.read_parquet(resumed.callback.folder(stage))) == record.history.size
    assert resumed.metrics == whole.metrics
    assert resumed.callback.folder().endswith(f"version_{int(new_log_folder)}/label_information/train")
    if new_log_folder:
        assert len(ri.Record.load(tmp_path / "lightning_logs/version_0/label_information/train").epochs) == 3


@pytest.mark.parametrize("as_names", [False, True])
def test_a_resume_in_mid_epoch_keeps_the_first_visit_of_each(as_names, tmp_path, device):
    def step(model, batch):
        ids = [f"{each:02d}" for each in index_of(batch[0]).tolist()] if as_names else None
        return {"loss": cross_entropy_step(model, batch), "ids": ids}

    def fit(*others, **options):
        return Fit(tmp_path, device, Model(step, learning_rate=0.1), loader(40), None, None, others, **options)

    whole = fit(checkpoints(tmp_path, every_n_train_steps=7), max_epochs=3).callback.record()
    path = tmp_path / "checkpoints/step=7.ckpt"
    torch.load(path, weights_only=True)
    # Lightning starts the loader again for the three steps that are left.
    record = fit(resume=path, max_epochs=3).callback.record()
    assert record.epochs.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(record.history[:16, :2], whole.history[:16, :2])
    assert np.isnan(record.history[:, 1]).tolist() == [False] * 24 + [True] * 16


@pytest.mark.parametrize("saving", [{}, {"every_n_train_steps": 5}])
def test_a_resume_with_nothing_left_to_run_has_the_record(saving, tmp_path, device):
    first = Fit(tmp_path, device, Model(), loader(40), others=[checkpoints(tmp_path, **saving)])
    resumed = Fit(tmp_path, device, Model(), loader(40), resume=tmp_path / "checkpoints/step=10.ckpt")
    assert_same_record(resumed.callback.record(), first.callback.record())


def test_checkpoints_do_not_grow_with_the_epochs(tmp_path, device):
    saving = checkpoints(tmp_path, every_n_train_steps=5)
    Fit(tmp_path, device, Model(), loader(400, batch_size=100), loader(), others=[saving], max_epochs=12)
    states = [torch.load(tmp_path / f"checkpoints/step={step}.ckpt", weights_only=True) for step in (5, 45)]
    for step, state in enumerate(states):
        torch.save(state["callbacks"]["LabelInformationCallback"], tmp_path / str(step))
    assert (tmp_path / "1").stat().st_size <= (tmp_path / "0").stat().st_size + 64


def test_testing_from_a_checkpoint_leaves_the_training_record(tmp_path, device):
    fit = Fit(tmp_path, device, Model(), loader(40), loader(), others=[checkpoints(tmp_path)], max_epochs=3)
    for size in 20, 30:
        fit.trainer.test(Model(), loader(size, size), tmp_path / "checkpoints/step=5.ckpt", verbose=False)
        assert_frozen_record(fit.callback.record("test"), dataset(size, size))
    for record in fit.callback.record(), fit.callback.record("val"), ri.Record.load(fit.callback.folder()):
        assert record.epochs.tolist() == [0, 1, 2]


def test_a_longer_fit_continues_the_record_and_a_new_one_starts_another(tmp_path, device):
    model = Model()
    fit = Fit(tmp_path, device, model, loader(), loader(20))
    fit.trainer.validate(model, loader(30, 3), verbose=False)
    assert_frozen_record(fit.callback.record("val"), dataset(30, 3))
    fit.trainer.fit_loop.max_epochs = 3
    fit.trainer.fit(model, loader(), loader(20))
    assert fit.callback.record().epochs.tolist() == fit.callback.record("val").epochs.tolist() == [0, 1, 2]

    folder = fit.callback.folder()
    Fit(tmp_path, device, model, loader(20, 5), callback=fit.callback)
    assert_frozen_record(fit.callback.record(), dataset(20, 5))
    assert_frozen_record(ri.Record.load(folder), dataset())


@pytest.mark.parametrize("resumes", [False, True])
def test_going_on_with_other_samples_starts_a_new_record_and_keeps_the_old(resumes, tmp_path, device):
    fit = Fit(tmp_path, device, Model(), loader(), max_epochs=1)
    folder = fit.callback.folder()
    fit.trainer.save_checkpoint(tmp_path / "last.ckpt")
    fit.trainer.fit_loop.max_epochs = 3
    with doubts() as said:
        fit.trainer.fit(Model(), loader(seed=1), ckpt_path=tmp_path / "last.ckpt" if resumes else None)
    (message,) = said
    assert "A new record starts here" in message
    assert_frozen_record(ri.Record.load(folder), dataset())
    for record in fit.callback.record(), ri.Record.load(fit.callback.folder()):
        assert_frozen_record(record, dataset(seed=1))
        assert record.epochs.tolist() == [1, 2]


def test_a_moved_run_resumes_and_a_lost_record_starts_again(tmp_path, device):
    old, new = tmp_path / "old", tmp_path / "new"
    Fit(old, device, Model(), loader(40), others=[checkpoints(old)])
    old.rename(new)
    options = {"resume": new / "checkpoints/step=10.ckpt", "max_epochs": 3}
    assert Fit(new, device, Model(), loader(40), **options).callback.record().epochs.tolist() == [0, 1, 2]

    shutil.rmtree(new / "label_information")
    Fit(new, device, Model(), loader(40, 7))  # another run takes the folder's name
    resumed = Fit(new, device, Model(), loader(40), **options)
    (message,) = resumed.doubts
    assert "the record starts here" in message
    assert resumed.callback.record().epochs.tolist() == [2]
    assert_frozen_record(ri.Record.load(new / "label_information/train"), dataset(40, 7))


def test_a_checkpoint_from_a_newer_release_starts_a_record_and_keeps_the_old(tmp_path, device):
    first = Fit(tmp_path, device, Model(), loader(40), others=[checkpoints(tmp_path)])
    path = tmp_path / "checkpoints/step=10.ckpt"
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["callbacks"]["LabelInformationCallback"]["version"] += 1
    torch.save(checkpoint, path)
    resumed = Fit(tmp_path, device, Model(), loader(40), resume=path, max_epochs=3)
    (message,) = resumed.doubts
    assert "version 2; upgrade" in message
    assert resumed.callback.record().epochs.tolist() == [2]
    assert_same_record(ri.Record.load(first.callback.folder()), first.callback.record())


@pytest.mark.parametrize("error", [OSError("No space left on device"), KilledError()])
def test_a_failed_write_leaves_the_earlier_parts_whole(error, tmp_path, device, monkeypatch):
    write, calls = storage.pq.ParquetWriter.write_table, []

    def failing(writer, table):
        write(writer, table)
        calls.append(table)
        if len(calls) == 2:
            raise error

    monkeypatch.setattr(storage.pq.ParquetWriter, "write_table", failing)
    if isinstance(error, OSError):
        fit = Fit(tmp_path, device, Model(), loader(), max_epochs=3)
        assert ["No space left" in message for message in fit.doubts] == [True]
        assert len(fit.callback.record().epochs) == 3
    else:
        with pytest.raises(KilledError):
            Fit(tmp_path, device, Model(), loader(), max_epochs=3)
    assert ri.Record.load(tmp_path / "label_information/train").epochs.tolist() == [0]


def test_a_log_folder_on_another_file_system(tmp_path, device):
    fit = Fit(f"memory://{tmp_path}", device, Model(), loader())
    assert fit.callback.folder().startswith("memory://")
    assert_frozen_record(ri.Record.load(fit.callback.folder()), dataset())


def test_a_fast_dev_run_writes_nothing(tmp_path, device):
    trainer(tmp_path, [LabelInformationCallback()], device, fast_dev_run=True).fit(Model(), loader(), loader())
    assert not list(tmp_path.iterdir())


def test_asking_for_a_record_that_does_not_exist():
    with pytest.raises(LookupError, match="No epoch of it has ended"):
        LabelInformationCallback().record("test")
    with pytest.raises(ValueError, match="stage must be one of"):
        LabelInformationCallback().record("validation")
