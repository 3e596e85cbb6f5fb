"""What version 1 of each format wrote keeps opening. The files in stored/1 are never written again."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import trainer_runs
from lightning_runs import Fit, Model, assert_frozen_record, dataset, loader
from torch.nn import functional as F

import rational_info as ri
from rational_info.review.answers import AnswerLog
from rational_info.review.session import Session

STORED = Path(__file__).with_name("stored") / "1"


def batches():
    """What each stored record saw in both of its epochs."""

    def batch(*shape):
        logits = torch.arange(math.prod(shape)).view(shape).sin()
        return logits, torch.arange(logits[:, 0].numel()).view_as(logits[:, 0]) % shape[1], "multiclass"

    tags = batch(6, 3)[0]
    return {
        "classes": batch(6, 3),
        "cut": batch(6, 40),
        "tokens": batch(6, 40, 5),
        "pixels": batch(2, 3, 9, 9),
        "tags": (tags, (tags > 0.5).long(), "multilabel"),
    }


@pytest.mark.parametrize("name", batches())
def test_a_record(name):
    logits, target, task = batches()[name]
    if task == "multilabel":
        nats = math.log(2) - F.binary_cross_entropy_with_logits(logits, target.float(), reduction="none")
    else:
        nats = math.log(logits.shape[1]) - F.cross_entropy(logits, target, reduction="none")
    bits, record = nats.numpy() / math.log(2), ri.Record.load(STORED / f"{name}.parquet")
    assert record.ids.tolist() == [f"s{row}" for row in range(len(bits))]
    np.testing.assert_allclose(record.history.T, [bits.reshape(len(bits), -1).mean(1)] * 2, atol=1e-5)
    if (places := record.places) is None:
        np.testing.assert_array_equal(record.labels, target)
    else:
        np.testing.assert_array_equal(places.labels, target.numpy()[places.sample, *places.position.T])
        np.testing.assert_allclose(places.predictive, bits[places.sample, *places.position.T], atol=1e-5)
    assert len(record.audit()) == len(bits)


def test_a_folder_of_parts_and_its_checkpoint(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert_frozen_record(ri.Record.load(run / "label_information/train"), dataset(20))
    resumed = Fit(run, "cpu", Model(), loader(20, batch_size=5), resume=run / "mid-epoch.ckpt", max_epochs=3)
    assert not resumed.doubts
    assert resumed.callback.record().epochs.tolist() == [0, 1, 2]
    assert_frozen_record(resumed.callback.record(), dataset(20))


def trainer_run(folder, **options):
    """Two epochs of three steps. Neither the weights nor the order depend on any library's random numbers."""
    model, data = trainer_runs.bert(), [{"input_ids": [3 + row, 5, 9 + row], "labels": row % 3} for row in range(12)]
    for parameter in model.parameters():
        parameter.data = torch.arange(parameter.numel()).view_as(parameter).sin()
    saving = {"save_strategy": "steps", "save_steps": 4, "train_sampling_strategy": "sequential"}
    return trainer_runs.Fit(folder, model, data, **saving, **options), model, data


def test_the_state_in_a_hugging_face_checkpoint(tmp_path):
    trainer_run(tmp_path, callback=None)  # for the files that are Transformers' own
    shutil.copytree(STORED / "trainer", tmp_path, dirs_exist_ok=True)
    resumed, model, data = trainer_run(tmp_path, resume=f"{tmp_path}/checkpoint-4")
    assert not resumed.doubts
    assert resumed.callback.record().epochs.tolist() == [0, 1]
    trainer_runs.assert_frozen_record(resumed.callback.record(), model, data)


def test_answers(tmp_path):
    audit = ri.audit(["owl", "owl", "fox", "fox"], [[0.5, 0.5]] * 4, classes=["owl", "fox"], ids=list("abcd"))
    reviewed = Session(audit, AnswerLog(Path(shutil.copy(STORED / "answers.jsonl", tmp_path)), "same")).audit
    assert reviewed.reviewed.tolist() == [True, True, True, False]
    assert reviewed.flagged.tolist() == [False, True, True, False]
    assert reviewed.corrected_labels()[1] == "fox"
