"""Finding the logits and labels, logging their means, and leaving the run as it was."""

import copy
import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint
from lightning_runs import (
    CLASSES,
    Fit,
    Model,
    assert_frozen_record,
    bits,
    cross_entropy_step,
    dataset,
    doubts,
    frozen_bits,
    index_of,
    loader,
    trainer,
)
from torch import nn
from torch.nn import functional as F
from torch.nn.functional import cross_entropy as imported_by_name
from torch.utils.data import DataLoader, TensorDataset

import rational_info as ri
from rational_info.callbacks import LabelInformationCallback
from rational_info.recording import batch as batch_module


def module_step(model, batch):
    return model.loss(model(batch[0]), batch[1])


def twice_the_same(model, batch):
    logits = model(batch[0])
    F.cross_entropy(logits.detach(), batch[1], reduction="none")
    return F.cross_entropy(logits, batch[1])


def auxiliary_head(model, batch):
    return F.cross_entropy(2 * model(batch[0]), batch[1]) + F.cross_entropy(model(batch[0]), batch[1])


def returned_beside_an_auxiliary_head(model, batch):
    return {"loss": auxiliary_head(model, batch), "logits": model(batch[0]), "target": batch[1]}


def returned_despite_another_loss(model, batch):
    logits = model(batch[0])
    return {"loss": F.cross_entropy(-logits, batch[1]), "logits": logits, "target": batch[1]}


def overwritten_afterwards(model, batch):
    logits, labels = model(batch[0]), batch[1].clone()
    loss = F.cross_entropy(logits, labels)
    logits.detach().zero_()
    labels.data.zero_()
    return loss


STEPS = {
    "function": (cross_entropy_step, None),
    "imported by name": (lambda m, b: imported_by_name(input=m(b[0]), target=b[1]), None),
    "module": (module_step, lambda: nn.CrossEntropyLoss(torch.arange(1.0, 5), label_smoothing=0.1)),
    "residual loss": (module_step, ri.ResidualInformationLoss),
    "predictive loss": (module_step, lambda: ri.PredictiveInformationLoss([0.1, 0.2, 0.3, 0.4])),
    "nll function": (lambda m, b: F.nll_loss(m(b[0]).log_softmax(1), b[1]), None),
    "nll module": (lambda m, b: m.loss(m(b[0]).log_softmax(1), b[1]), nn.NLLLoss),
    "one-hot": (lambda m, b: F.cross_entropy(m(b[0]), F.one_hot(b[1], CLASSES).float()), None),
    "twice the same": (twice_the_same, None),
    "ours beside another": (
        lambda m, b: auxiliary_head(m, (-b[0], b[1])) + module_step(m, b),
        ri.ResidualInformationLoss,
    ),
    "returned beside an auxiliary head": (returned_beside_an_auxiliary_head, None),
    "returned despite another loss": (returned_despite_another_loss, None),
    "overwritten afterwards": (overwritten_afterwards, None),
}


@pytest.mark.parametrize("name", STEPS)
def test_every_stage_is_logged_and_recorded(name, tmp_path, device):
    step, loss = STEPS[name]
    model = Model(step, loss and loss())
    fit = Fit(tmp_path, device, model, loader(shuffle=True), loader(21, seed=1), accumulate_grad_batches=3)
    (tested,) = fit.trainer.test(model, loader(13, seed=2), verbose=False)
    assert not fit.doubts
    for stage, data in ("train", dataset()), ("val", dataset(21, 1)), ("test", dataset(13, 2)):
        logged, expected = fit.metrics | tested, frozen_bits(data)
        assert logged[f"{stage}/predictive_bits"] == pytest.approx(expected.mean(), abs=1e-5)
        assert logged[f"{stage}/residual_bits"] == pytest.approx(2 - expected.mean(), abs=1e-5)
        assert logged[f"{stage}/total_bits"] == pytest.approx(2)
        assert logged[f"{stage}/negative_fraction"] == pytest.approx((expected < 0).mean())
        assert_frozen_record(fit.callback.record(stage), data)
    assert fit.callback.record("val").history.shape == (21, 2)  # the sanity check is not among them


def test_the_prediction_is_from_before_the_step_that_trains_on_it(tmp_path, device):
    class Restless(Model):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), max_iter=4)

    fit = Fit(tmp_path, device, Restless(), loader(batch_size=50))
    history = fit.callback.record().history
    np.testing.assert_allclose(history[:, 0], frozen_bits(dataset()), atol=1e-5)
    assert history[:, 1].mean() > history[:, 0].mean() + 0.1


def test_our_loss_is_not_computed_twice(tmp_path, device, monkeypatch):
    normalizers = []

    def noting(*args, normalizer=None, **options):
        normalizers.append(normalizer)
        return ri.label_information(*args, normalizer=normalizer, **options)

    monkeypatch.setattr(batch_module, "label_information", noting)
    monkeypatch.setattr("rational_info.labels.losses._FUSE_FROM_GPU", (0, 0))
    data = dataset(128, classes=8192)
    model = Model(module_step, ri.ResidualInformationLoss(), classes=8192)
    fit = Fit(tmp_path, device, model, DataLoader(data, 128))
    assert [normalizer is not None for normalizer in normalizers] == [True, True]
    assert_frozen_record(fit.callback.record(), data, classes=8192)


def mixup_with_two_losses(model, batch):
    inputs, labels = batch
    logits = model(0.7 * inputs + 0.3 * inputs.flip(0))
    return 0.7 * F.cross_entropy(logits, labels) + 0.3 * F.cross_entropy(logits, labels.flip(0))


def returning(change):
    def step(model, batch):
        logits = model(batch[0])
        return {"loss": logits.sum(), **dict(zip(["logits", "target"], change(logits, batch[1]), strict=True))}

    return step


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (auxiliary_head, "several cross entropies"),
        (mixup_with_two_losses, "rational_info.score"),
        (lambda m, b: m(b[0]).square().mean(), "no cross entropy"),
        (lambda m, b: F.nll_loss(m(b[0]).softmax(1), b[1]), "invalid logits"),
        (returning(lambda logits, labels: (logits, labels + 1)), "invalid logits"),
        (returning(lambda logits, labels: (logits[:, 0], labels.float())), "a column for each class"),
        (returning(lambda logits, labels: (logits, labels.tolist())), "must be tensors"),
    ],
)
def test_uncertain_values_are_left_out_with_one_warning(step, says, tmp_path, device):
    fit = Fit(tmp_path, device, Model(step), loader(), loader(20))
    (message,) = fit.doubts
    assert says in message
    assert 'return {"loss": loss, "logits": logits, "target": target}' in message
    assert not fit.metrics
    assert not list(tmp_path.rglob("*.parquet"))
    assert fit.trainer.current_epoch == 2
    with pytest.raises(LookupError, match=says):
        fit.callback.record()


@pytest.mark.parametrize("returns", [False, True])
def test_ignored_labels_get_no_row_and_enter_no_mean(returns, tmp_path, device):
    def step(model, batch):
        logits = model(batch[0])
        loss = F.cross_entropy(logits, batch[1], ignore_index=99, reduction="sum")
        return {"loss": loss, "logits": logits + 0, "target": batch[1]} if returns else loss

    data = dataset()
    data.tensors[1][:11] = 99  # a whole batch and part of the next
    fit = Fit(tmp_path, device, Model(step), DataLoader(data, 8), DataLoader(TensorDataset(*data[:8]), 8))
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), dataset(), np.arange(11, 50))
    assert fit.metrics["train/predictive_bits"] == pytest.approx(frozen_bits(dataset())[11:].mean(), abs=1e-5)
    assert np.isfinite(list(fit.metrics.values())).all()


@pytest.mark.parametrize("prior", [[0.1, 0.2, 0.3, 0.4], "empirical"])
def test_the_prior_applies_to_the_log_and_the_record(prior, tmp_path, device):
    fit = Fit(tmp_path, device, Model(), loader(), callback=LabelInformationCallback(prior))
    labels = dataset().tensors[1].numpy()
    total = -np.log2(np.bincount(labels) / 50 if prior == "empirical" else prior)[labels]
    expected, record = frozen_bits(dataset()) - 2 + total, fit.callback.record()
    np.testing.assert_allclose(record.predictive, expected, atol=1e-5)
    np.testing.assert_allclose(record.total, total, atol=1e-5)
    assert fit.metrics["train/predictive_bits"] == pytest.approx(expected.mean(), abs=1e-5)


def test_a_bad_prior_is_refused_before_the_run():
    with pytest.raises(ValueError, match="sum to 1"):
        LabelInformationCallback([3, 1])
    with pytest.raises(ValueError, match="one prior for all samples"):
        LabelInformationCallback([[0.5, 0.5]])


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_other_precisions(precision, tmp_path, device):
    expected = np.zeros(50)

    def step(model, batch):
        logits = model(batch[0])
        expected[index_of(batch[0]).cpu()] = bits(logits, batch[1])
        return F.cross_entropy(logits, batch[1])

    fit = Fit(tmp_path, device, Model(step), loader(shuffle=True), precision=precision)
    np.testing.assert_allclose(fit.callback.record().history[:, -1], expected, atol=1e-5)
    assert fit.metrics["train/predictive_bits"] == pytest.approx(expected.mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("whole", "name", "precision"),
    [(False, "function", "32"), (True, "function", "32"), (True, "module", "bf16-true"), (True, "residual loss", "32")],
)
def test_a_compiled_model_is_recorded_and_trains_the_same(whole, name, precision, tmp_path, device):
    def run(callbacks, compiled=True):
        torch.compiler.reset()
        step, loss = STEPS[name]
        model = Model(step, loss and loss(), learning_rate=0.1)
        if compiled and not whole:
            model.network.compile(backend="aot_eager")
        fitted = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled and whole else model
        with doubts() as said:
            trainer(tmp_path, callbacks, device, max_epochs=3, precision=precision).fit(fitted, loader(48), loader(16))
        assert not said
        return model.network.weight

    compiled, eager = LabelInformationCallback(), LabelInformationCallback()
    assert torch.equal(run([compiled]), run([]))
    run([eager], compiled=False)
    for stage in "train", "val":
        tolerance = 1e-5 if precision == "32" else 0.05
        np.testing.assert_allclose(compiled.record(stage).history, eager.record(stage).history, atol=tolerance)


def test_an_error_of_its_own_does_not_end_the_run(tmp_path, device):
    fit = Fit(tmp_path, device, Model(), loader(), loader(), callback=LabelInformationCallback([0.5, 0.5]))
    (message,) = fit.doubts
    assert "need a prior of shape" in message
    assert fit.trainer.current_epoch == 2
    assert not fit.metrics


def test_a_warning_filter_does_not_end_the_run(tmp_path, device):
    run = trainer(tmp_path, [LabelInformationCallback()], device)
    with warnings.catch_warnings(record=True) as shown:
        warnings.filterwarnings("error", "LabelInformationCallback")
        run.fit(Model(auxiliary_head), loader())
    assert run.current_epoch == 2
    assert any("several cross entropies" in str(each.message) for each in shown)


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_stays_changed_after_the_run(fails, tmp_path, device):
    def step(model, batch):
        loss = module_step(model, batch)
        if fails:
            raise ZeroDivisionError
        return loss

    functions = F.cross_entropy, F.nll_loss, torch._C._nn.cross_entropy_loss, torch._C._nn.nll_loss_nd
    model, data = Model(step, ri.ResidualInformationLoss()), loader()
    run = trainer(tmp_path, [LabelInformationCallback()], device)
    with pytest.raises(ZeroDivisionError) if fails else doubts():
        run.fit(model, data)
    assert functions == (F.cross_entropy, F.nll_loss, torch._C._nn.cross_entropy_loss, torch._C._nn.nll_loss_nd)
    assert type(data) is DataLoader
    assert not model.loss._observers
    assert not {"training_step", "process_dataloader"} & vars(run.strategy).keys()


def test_other_hooks_may_compute_losses_and_copy_the_run(tmp_path, device):
    class Busy(Callback):
        def on_validation_batch_end(self, trainer, model, outputs, batch, batch_idx):
            F.cross_entropy(-model(batch[0]), batch[1])

        def on_train_epoch_start(self, trainer, model):
            next(iter(trainer.train_dataloader))
            torch.save([copy.deepcopy(model), trainer.train_dataloader, trainer.callbacks[1]], io.BytesIO())

    callback = LabelInformationCallback()
    with doubts() as said:
        model = Model(module_step, ri.ResidualInformationLoss())
        trainer(tmp_path, [Busy(), callback], device).fit(model, loader(shuffle=True), loader(20, 1))
    assert not said
    assert_frozen_record(callback.record(), dataset())
    assert_frozen_record(callback.record("val"), dataset(20, 1))


@pytest.mark.parametrize("call", ["fit", "validate", "test", "predict"])
def test_a_hook_may_start_another_trainer_with_the_same_callbacks(call, tmp_path, device):
    class Nesting(Model):
        def on_train_epoch_start(self):
            data = DataLoader(dataset().tensors[0], 8) if call == "predict" else loader(20, 1)
            getattr(trainer(tmp_path, self.trainer.callbacks, device), call)(Model(), data)

    fit = Fit(tmp_path, device, Nesting(), loader(shuffle=True))
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), dataset())
    assert fit.callback.record().epochs.tolist() == [0, 1]


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_importing_the_callback_leaves_lightnings_logger(package):
    script = f"""
import logging, {package} as pl
logging.getLogger("{package}").setLevel(logging.ERROR)
from rational_info.callbacks import LabelInformationCallback
assert isinstance(callback := LabelInformationCallback(), pl.Callback)
pl.Trainer(callbacks=callback, logger=False)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "GPU available" not in run.stderr


def test_checkpoints_can_monitor_what_is_logged(tmp_path, device):
    best = ModelCheckpoint(monitor="val/predictive_bits", mode="max")
    stop = EarlyStopping("train/residual_bits", min_delta=10, patience=2)
    fit = Fit(tmp_path, device, Model(learning_rate=0.1), loader(), loader(), others=[best, stop], max_epochs=9)
    assert fit.trainer.current_epoch == 3
    assert float(best.best_model_score) == pytest.approx(fit.metrics["val/predictive_bits"])


def test_the_trainer_of_the_pytorch_lightning_package(tmp_path, device):
    class Older(pytorch_lightning.LightningModule):
        forward, training_step = Model.forward, Model.training_step

        def __init__(self):
            super().__init__()
            self.network, self.step = Model().network, cross_entropy_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    callback = LabelInformationCallback()
    options = {"accelerator": device.type, "devices": 1, "logger": False, "enable_progress_bar": False}
    pytorch_lightning.Trainer(callbacks=[callback], default_root_dir=tmp_path, max_epochs=1, **options).fit(
        Older(), loader(shuffle=True)
    )
    assert_frozen_record(callback.record(), dataset())


@pytest.mark.parametrize(("classes", "batch_size", "steps"), [(CLASSES, 2, 600), (1000, 512, 12), (8192, 128, 4)])
@pytest.mark.parametrize("name", ["function", "nll function", "residual loss", "own ids"])
def test_no_step_waits_for_the_gpu(name, classes, batch_size, steps, tmp_path, device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")

    def with_ids(model, batch):
        return {"loss": cross_entropy_step(model, batch), "ids": index_of(batch[0])}

    class Forbid(Callback):
        def on_train_batch_start(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if trainer.current_epoch else "default")  # kernels compile first

    class Allow(Callback):
        def on_before_zero_grad(self, *_):
            torch.cuda.set_sync_debug_mode("default")

    step, loss = STEPS.get(name, (with_ids, None))
    data, callback = dataset(batch_size * steps, classes=classes), LabelInformationCallback()
    run = trainer(tmp_path, [Forbid(), callback, Allow()], device)
    try:
        with doubts() as said:
            run.fit(Model(step, loss and loss(), classes=classes), DataLoader(data, batch_size, shuffle=True))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not said  # it would turn the error of a wait into a warning
    np.testing.assert_allclose(callback.record().history.T, [frozen_bits(data, classes)] * 2, atol=1e-3)
