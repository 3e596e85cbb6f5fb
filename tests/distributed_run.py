"""The runs that test_callback_distributed.py starts as processes of their own. Any failure is an exit code."""

import atexit
import itertools
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_runs import (
    CLASSES,
    FEATURES,
    Fit,
    Model,
    assert_frozen_record,
    cross_entropy_step,
    dataset,
    frozen_bits,
    index_of,
    loader,
)
from pandas.testing import assert_frame_equal
from process_group import leave_the_group
from torch.nn import functional as F
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset, WeightedRandomSampler

import rational_info as ri

atexit.register(leave_the_group)  # in spawned ranks too


def check(fit, stage, data, metrics=None):
    assert_frozen_record(fit.callback.record(stage), data)
    logged = (metrics or fit.metrics)[f"{stage}/predictive_bits"]
    assert logged == pytest.approx(frozen_bits(data).mean(), abs=1e-5)


def with_ids(model, batch):
    return {"loss": cross_entropy_step(model, batch), "ids": [f"{each:02d}" for each in index_of(batch[0]).tolist()]}


def tagging_step(model, batch):
    return F.cross_entropy(model(batch[0]).flatten(0, 1), batch[1].flatten())


def tags_step(model, batch):
    return F.binary_cross_entropy_with_logits(model(batch[0]), batch[1])


def check_several_labels(task, step, fit):
    """Seven samples leave one rank a repeat. The record and the means are those of a single process."""
    torch.manual_seed(0)
    if task == "multiclass":
        inputs, target = torch.randn(7, 80, FEATURES), torch.randint(CLASSES, (7, 80))
        target[::2, 30:] = -100
    else:
        inputs, target = torch.randn(7, FEATURES), torch.randint(2, (7, CLASSES)).float()
    run, alone = (
        fit(Model(step), DataLoader(TensorDataset(inputs, target), 3, True)),
        ri.Recorder(task=task, sync=False),
    )
    alone.update(range(7), Model()(inputs).movedim(-1, 1), target)
    alone.end_epoch()
    record, expected = run.callback.record(), alone.record()
    assert not run.doubts
    assert_frame_equal(record.to_frame(places=True), expected.to_frame(places=True), atol=1e-5)
    np.testing.assert_allclose(record.history, expected.history.repeat(2, 1), atol=1e-5)
    mean = np.average(expected.predictive, weights=expected.label_count)
    assert run.metrics["train/predictive_bits"] == pytest.approx(mean, abs=1e-5)


def sorts_on_rank_one(model, batch):
    return cross_entropy_step(model, [part.flip(0) for part in batch] if model.global_rank else batch)


def fails_on_rank_one(model, batch):
    if model.global_rank:
        torch.vmap(F.cross_entropy)(model(batch[0]), batch[1])  # tensors that cannot be kept
    return cross_entropy_step(model, batch)


class OnRankZero(IterableDataset):
    def __iter__(self):
        return iter([] if torch.distributed.get_rank() else dataset(20))


def spawned(folder):
    fit = Fit(folder, "cpu", Model(), loader(5, batch_size=2), loader(21, 1), strategy="ddp_spawn", devices=2)
    check(fit, "train", dataset(5))
    check(fit, "val", dataset(21, 1))


def forked(folder):
    model = Model()
    fit = Fit(folder, "cpu", model, loader(5, batch_size=2), strategy="ddp_fork", devices=2)
    (tested,) = fit.trainer.test(model, loader(1, 2), verbose=False)  # rank one has nothing but a repeat
    check(fit, "train", dataset(5))
    check(fit, "test", dataset(1, 2), tested)


def on_a_node(folder, shared):
    """Each node has a log folder of its own, and only the checkpoints are shared."""

    def fit(model, train, val=None, **options):
        return Fit(folder, "cpu", model, train, val, strategy="ddp", num_nodes=2, **options)

    saving = ModelCheckpoint(shared, "{step}", save_top_k=-1, every_n_train_steps=5)
    first = fit(Model(), loader(37, batch_size=5), loader(5, 1), others=[saving])
    is_rank_zero = first.trainer.is_global_zero
    assert not first.doubts
    check(first, "train", dataset(37))
    check(first, "val", dataset(5, 1))
    assert bool(list(folder.rglob("*.parquet"))) == is_rank_zero

    resumed = fit(Model(), loader(37, batch_size=5), resume=shared / "step=5.ckpt", max_epochs=3)
    check(resumed, "train", dataset(37))
    assert resumed.callback.record().epochs.tolist() == [0, 1, 2]
    assert (~np.isnan(resumed.callback.record().history[:, 1])).sum() >= 30  # both ranks' rows from before it

    named = fit(Model(with_ids), loader(5, batch_size=2))
    assert named.callback.record().ids.tolist() == ["00", "01", "02", "03", "04"]
    assert named.metrics["train/predictive_bits"] == pytest.approx(frozen_bits(dataset(5)).mean(), abs=1e-5)

    weighted = fit(Model(), loader(sampler=WeightedRandomSampler(torch.arange(50.0), 31))).callback.record()
    assert_frozen_record(weighted, dataset(), weighted.ids)

    assert len(fit(Model(with_ids), loader(), DataLoader(OnRankZero(), 8)).callback.record("val")) == 20

    for task, step in ("multiclass", tagging_step), ("multilabel", tags_step):
        check_several_labels(task, step, fit)

    for step, logs in (sorts_on_rank_one, True), (fails_on_rank_one, False):
        troubled = fit(Model(step), loader())
        assert len(troubled.doubts) == is_rank_zero
        assert ("train/predictive_bits" in troubled.metrics) == logs
        with pytest.raises(LookupError):
            troubled.callback.record()

    data = dataset(5)
    assert_frozen_record(ri.score(Model(), DataLoader(data, 2, sampler=DistributedSampler(data))), data)
    recorder = ri.Recorder()
    if not is_rank_zero:
        recorder.update(range(5), Model()(data.tensors[0]), data.tensors[1])
    recorder.end_epoch()
    assert_frozen_record(recorder.record(), data)


def killed(folder):
    write, calls = pq.ParquetWriter.write_table, itertools.count()

    def write_and_die(writer, table):
        write(writer, table)
        if next(calls) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    pq.ParquetWriter.write_table = write_and_die
    Fit(folder, "cpu", Model(), loader(shuffle=True), others=[ModelCheckpoint(folder, "last")], max_epochs=4)


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
