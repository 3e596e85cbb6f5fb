"""The Hugging Face callback finds the right sample for each row, and leaves the run as it was."""

import copy
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from torch.utils.data import DataLoader, IterableDataset, Subset
from trainer_runs import Fit, assert_frozen_record, bert, mean_bits, one_class, texts, tokenizer

import rational_info as ri
from rational_info import callbacks
from rational_info.callbacks import TrainerInformationCallback

DATA, HELD_OUT = texts(labels=one_class), texts(10, seed=1, labels=one_class)
EVALUATING = {"eval_dataset": HELD_OUT, "eval_strategy": "steps", "eval_steps": 2}


def own_loss(outputs, labels, num_items_in_batch=None):
    return -outputs.logits.log_softmax(1)[range(len(labels)), labels].mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"train_sampling_strategy": "group_by_length", "gradient_accumulation_steps": 4},
        {"dataloader_num_workers": 2, "gradient_accumulation_steps": 2, "dataloader_persistent_workers": True},
        {"label_smoothing_factor": 0.1},
        {"compute_loss_func": own_loss},
        {"activation_checkpointing": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_rows_and_means_are_those_of_each_sample_alone(tmp_path, options):
    fit = Fit(tmp_path, model := bert(), DATA, **EVALUATING, **options)
    assert not fit.doubts
    assert fit.callback.record().epochs.tolist() == [0, 1]
    assert_frozen_record(fit.callback.record("train"), model, DATA)
    assert_frozen_record(fit.callback.record("eval"), model, HELD_OUT)
    assert_frozen_record(ri.Record.load(fit.callback.folder("train")), model, DATA)
    assert fit.logged("predictive_bits") == pytest.approx([mean_bits(model, DATA)] * 2, abs=1e-4)
    assert fit.logged("eval_predictive_bits")[-1] == pytest.approx(mean_bits(model, HELD_OUT), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "visits"),
    [({"dataloader_drop_last": True}, [20, 20]), ({"max_steps": 4, "gradient_accumulation_steps": 2}, [21, 8])],
)
def test_samples_that_were_never_stepped_on_have_no_value(tmp_path, options, visits):
    record = Fit(tmp_path, model := bert(), DATA, **options).callback.record()
    assert (~np.isnan(record.history)).sum(0).tolist() == visits
    assert_frozen_record(record, model, DATA, whole=False)


@pytest.mark.parametrize("options", [{}, {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}])
def test_weights_and_logs_are_bit_identical(tmp_path, options):
    options = options | EVALUATING | {"learning_rate": 0.01, "logging_strategy": "epoch"}
    fits = [Fit(tmp_path, bert(dropout=0.2), DATA, **options, **more) for more in ({}, {"callback": None})]
    torch.testing.assert_close(*(fit.trainer.model.state_dict() for fit in fits), rtol=0, atol=0)
    for name in "loss", "eval_loss":
        assert fits[0].logged(name) == fits[1].logged(name) != []


def test_a_subset_and_a_loader_of_the_users_own(tmp_path):
    class OwnLoader(hf.Trainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, 4, shuffle=True, collate_fn=self.data_collator)

    data = Subset([{name: sample[name] for name in ("input_ids", "labels")} for sample in DATA], range(20, 5, -1))
    record = Fit(tmp_path, model := bert(), data, trainer=OwnLoader, gradient_accumulation_steps=3).callback.record()
    assert_frozen_record(record, model, list(data))
    assert record.base_ids.tolist() == list(data.indices)


def test_a_callback_that_reads_the_training_loader(tmp_path):
    class Peek(hf.TrainerCallback):
        def on_step_begin(self, *_, train_dataloader, **__):
            next(iter(train_dataloader.base_dataloader))

    fit = Fit(tmp_path, model := bert(), DATA, callbacks=[Peek()], gradient_accumulation_steps=2)
    assert_frozen_record(fit.callback.record(), model, DATA)


def test_labels_confirm_the_rows_where_the_collator_tokenizes(tmp_path):
    def collate(samples):
        return tokenizer().pad(
            [{"input_ids": list(each["text"]), "labels": each["label"]} for each in samples], return_tensors="pt"
        )

    data = [{"text": bytes(sample["input_ids"]), "label": sample["labels"]} for sample in DATA]
    fit = Fit(tmp_path, model := bert(), data, collate, remove_unused_columns=False)
    assert_frozen_record(fit.callback.record(), model, DATA)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


def sorting(samples):
    return hf.DataCollatorWithPadding(tokenizer())(sorted(samples, key=lambda sample: len(sample["input_ids"])))


@pytest.mark.parametrize(("data", "collator", "words"), [(Stream(), None, "iterable"), (DATA, sorting, "sort")])
def test_means_but_no_rows_where_the_samples_are_unknown(tmp_path, data, collator, words):
    fit = Fit(tmp_path, model := bert(), data, collator, max_steps=12)
    (doubt,) = fit.doubts
    assert words in doubt
    assert fit.logged("predictive_bits")[0] == pytest.approx(mean_bits(model, DATA), abs=1e-4)
    assert not list(tmp_path.rglob("*.parquet"))
    with pytest.raises(LookupError, match=words):
        fit.callback.record()


def test_a_step_that_reorders_its_batch_is_left_out(tmp_path):
    class Flipping(hf.Trainer):
        def compute_loss(self, model, inputs, **options):
            return super().compute_loss(model, {name: value.flip(0) for name, value in inputs.items()}, **options)

    fit = Fit(tmp_path, bert(), DATA[:20], trainer=Flipping)
    assert "no forward pass on the batch's own inputs" in "".join(fit.doubts)
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("saving", "step"),
    [
        ({"save_steps": 1}, 1),
        ({"save_steps": 1}, 3),
        ({"save_steps": 2}, 4),
        ({"save_steps": 9}, 9),
        ({"save_strategy": "epoch"}, 3),
    ],
)
def test_a_resumed_run_has_the_record_of_an_unbroken_one(tmp_path, saving, step):
    options = {"save_strategy": "steps", "learning_rate": 0.01, "num_train_epochs": 3, "gradient_accumulation_steps": 2}
    options |= EVALUATING | saving
    unbroken = Fit(tmp_path, bert(), DATA, **options)
    resumed = Fit(tmp_path, bert(), DATA, resume=f"{tmp_path}/checkpoint-{step}", **options)
    assert not resumed.doubts
    for stage in "train", "eval":
        for record in resumed.callback.record(stage), ri.Record.load(resumed.callback.folder(stage)):
            assert record.epochs.tolist() == unbroken.callback.record(stage).epochs.tolist()
            np.testing.assert_allclose(record.history, unbroken.callback.record(stage).history, atol=1e-5)
    for name in "predictive_bits", "eval_memorization_bits":
        assert resumed.logged(name) == pytest.approx(unbroken.logged(name))


def test_resuming_a_run_that_had_no_callback(tmp_path):
    Fit(tmp_path, bert(), DATA, callback=None, save_strategy="epoch")
    fit = Fit(tmp_path, bert(), DATA, resume=f"{tmp_path}/checkpoint-6")
    assert "the record starts here" in "".join(fit.doubts)
    assert fit.callback.record().epochs.tolist() == [1]


def test_each_evaluation_has_its_own_record(tmp_path):
    class OnOtherData(hf.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            fit.trainer.evaluate(DATA[:5], metric_key_prefix="eval_a")

    fit = Fit(tmp_path, model := bert(), DATA, eval_dataset={"a": HELD_OUT, "b": DATA[5:]}, eval_strategy="epoch")
    assert_frozen_record(fit.callback.record("eval_b"), model, DATA[5:])
    fit.trainer.add_callback(OnOtherData())
    fit.trainer.args.eval_on_start = True
    fit.trainer.train()
    assert_frozen_record(fit.callback.record("eval_a"), model, HELD_OUT)

    assert "train_predictive_bits" in fit.trainer.evaluate(DATA, metric_key_prefix="train")
    assert [len(fit.callback.record(stage).epochs) for stage in ("train", "eval_train")] == [2, 1]
    assert "test_residual_bits" in fit.trainer.predict(HELD_OUT).metrics
    assert_frozen_record(fit.callback.record("test"), model, HELD_OUT)
    assert "test_residual_bits" not in fit.trainer.predict(texts(5)).metrics
    with pytest.raises(LookupError, match="eval_b"):
        fit.callback.record("val")


def test_a_callback_added_later_and_removed(tmp_path):
    trainer, callback = (
        Fit(tmp_path, model := bert(), DATA, callback=None, run="evaluate").trainer,
        TrainerInformationCallback(),
    )
    trainer.add_callback(callback)
    trainer.train()
    assert_frozen_record(callback.record(), model, DATA)
    with pytest.raises(LookupError):
        copy.deepcopy(callback).record()
    trainer.remove_callback(callback)
    assert "eval_predictive_bits" not in trainer.evaluate(HELD_OUT)


def test_it_keeps_neither_the_trainer_nor_its_workers_alive(tmp_path):
    earlier = multiprocessing.active_children()
    fit = Fit(tmp_path, bert(), DATA, **EVALUATING, dataloader_num_workers=1, dataloader_persistent_workers=True)
    copied = copy.deepcopy(Fit(tmp_path, bert(), DATA, run="evaluate").trainer)
    assert "eval_predictive_bits" in copied.evaluate(HELD_OUT)
    trainer = weakref.ref(fit.trainer)
    del fit.trainer
    assert trainer() is None
    assert set(multiprocessing.active_children()) <= set(earlier)


def test_logits_that_it_cannot_use_are_freed(tmp_path, no_collector):
    model, made = bert(), []
    model.config.problem_type = "regression"
    model.register_forward_hook(lambda _, __, outputs: made.append(weakref.ref(outputs.logits)))
    fit = Fit(tmp_path, model, [sample | {"labels": [0.0] * model.num_labels} for sample in DATA])
    assert "regression head" in fit.doubts[0]
    assert [each() for each in made] == [None] * 12


def test_a_search_keeps_its_objective(tmp_path):
    fit = Fit(tmp_path, bert(), DATA, run="evaluate")
    fit.trainer.state.is_hyper_param_search = True
    metrics = fit.trainer.evaluate(HELD_OUT)
    assert (
        hf.trainer_utils.default_compute_objective({k: v for k, v in metrics.items() if "preparation" not in k})
        == metrics["eval_loss"]
    )
    assert len(fit.logged("eval_predictive_bits")) == 2


def test_errors_of_its_own_never_end_the_run(tmp_path):
    (tmp_path / "_records").write_text("in the way")
    fit = Fit(tmp_path, model := bert(), DATA)
    assert "cannot write" in "".join(fit.doubts)
    assert_frozen_record(fit.callback.record(), model, DATA)
    fit = Fit(tmp_path, bert(), DATA, callback=TrainerInformationCallback(prior=[0.5, 0.5]))
    assert len(fit.doubts) == 1
    assert fit.result.global_step == 12


def test_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1]), "WORLD_SIZE": "2"}
    group |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).with_name("trainer_ranks.py"), tmp_path]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ranks = [
        subprocess.Popen(command, env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank}, **options)
        for rank in "01"
    ]
    try:
        for rank in ranks:
            output, _ = rank.communicate(timeout=240)
            assert rank.returncode == 0, output
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("missing", ["transformers", "accelerate"])
def test_without_the_extra(monkeypatch, missing):
    """The ranks above show that this callback needs no Lightning."""
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, "rational_info.callbacks.hugging_face.callback")
    with pytest.raises(ImportError, match=re.escape('pip install ".[transformers]"')):
        callbacks.TrainerInformationCallback()
    assert callbacks.LabelInformationCallback()
