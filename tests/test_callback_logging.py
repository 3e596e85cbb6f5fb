"""Histograms in the loggers, and the memorization signal."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning_runs import Fit, Model, dataset, frozen_bits, loader
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def test_tensorboard_gets_means_histograms_and_a_plot(tmp_path, device):
    logger = TensorBoardLogger(tmp_path)
    Fit(tmp_path, device, Model(), loader(), loader(20, 1), logger=logger, max_epochs=3)
    events = EventAccumulator(logger.log_dir, {"histograms": 0, "scalars": 0, "images": 0}).Reload()
    for stage, data in ("train", dataset()), ("val", dataset(20, 1)):
        expected = frozen_bits(data)
        means = [event.value for event in events.Scalars(f"{stage}/predictive_bits")]
        assert means == pytest.approx([expected.mean()] * 3, abs=1e-5)
        histograms = events.Histograms(f"{stage}/predictive_histogram")
        assert [event.step for event in histograms] == [7, 14, 21]
        last = histograms[-1].histogram_value
        assert (last.num, last.min, last.max) == pytest.approx((len(data), expected.min(), expected.max()), abs=1e-5)
        (image,) = events.Images(f"{stage}/predictive_histogram_plot")
        assert image.encoded_image_string.startswith(b"\x89PNG")


def like_wandb(pictures):
    return {"log_image": lambda _, key, images, step: pictures.append((key, step, images[0]))}


def like_mlflow(pictures):
    def log_image(run_id, image, artifact_file):
        name, step = artifact_file.removesuffix(".png").rsplit("/", 1)
        pictures.append((name, int(step), image))

    return {"run_id": "run", "experiment": SimpleNamespace(log_image=log_image)}


def like_comet(pictures):
    return {"experiment": SimpleNamespace(log_image=lambda image, name, step: pictures.append((name, step, image)))}


def logger_with(members, folder):
    return type(
        "Logger", (CSVLogger,), {"log_metrics": _nothing, "log_hyperparams": _nothing, "save": _nothing} | members
    )(folder)


def _nothing(*_, **__):
    pass


@pytest.mark.parametrize(
    ("kind", "epochs", "steps"), [(like_wandb, 5, [7, 14, 28, 35]), (like_mlflow, 2, [7, 14]), (like_comet, 1, [7])]
)
def test_loggers_that_take_images_get_pictures(kind, epochs, steps, tmp_path, device):
    pictures = []
    fit = Fit(tmp_path, device, Model(), loader(), logger=logger_with(kind(pictures), tmp_path), max_epochs=epochs)
    assert not fit.doubts
    assert [(name, step) for name, step, _ in pictures] == [("train/predictive_histogram", step) for step in steps]
    assert all(image.dtype == np.uint8 and image.shape[2] == 3 and image.std() > 0 for *_, image in pictures)


def test_a_failing_logger_costs_only_the_histogram(tmp_path, device):
    fit = Fit(tmp_path, device, Model(), loader(), logger=logger_with({"log_image": lambda *_, **__: 1 / 0}, tmp_path))
    assert ["histogram" in message for message in fit.doubts] == [True]
    assert len(fit.callback.record().epochs) == 2


class Roomy(Model):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(20, 256), nn.ReLU(), nn.Linear(256, 4))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.005)


def noisy_clusters(size, noise):
    """Samples, and which of them have a wrong label."""
    classes, wrong = torch.randint(4, (size,)), torch.rand(size) < noise
    inputs = 5 * torch.eye(20)[classes] + torch.randn(size, 20)
    return TensorDataset(inputs, (classes + wrong * torch.randint(1, 4, (size,))) % 4), wrong.numpy()


def test_early_stopping_on_memorization(tmp_path, device):
    class Watcher(Callback):
        def on_train_epoch_end(self, trainer, _):
            names = "train/predictive_bits", "val/predictive_bits", "val/memorization_bits"
            logged.append([float(trainer.callback_metrics[name]) for name in names])

    logged, stop = [], EarlyStopping("val/memorization_bits", divergence_threshold=0.25, patience=100)
    train, val = (DataLoader(noisy_clusters(size, 0.2)[0], 100) for size in (400, 1000))
    fit = Fit(tmp_path, device, Roomy(), train, val, others=[Watcher(), stop], max_epochs=60, limit_val_batches=5)
    trained, held_out, signal = np.transpose(logged)
    best = held_out.argmax()
    assert signal[0] == signal[best] == 0
    np.testing.assert_allclose(signal[best:], np.maximum(0, trained[best:] - trained[best]), atol=1e-5)
    assert signal[-2] <= 0.25 < signal[-1]
    assert fit.trainer.current_epoch < 60


def test_wrong_labels_stay_at_the_bottom_after_they_are_memorized(tmp_path, device):
    data, wrong = noisy_clusters(400, 0.1)
    record = Fit(tmp_path, device, Roomy(), DataLoader(data, 100, shuffle=True), max_epochs=80).callback.record()
    assert (record.history[wrong, -1] > 1).all()
    assert (record.mean[wrong] < 0).mean() < 0.5
    assert (record.predictive[wrong] < 0).mean() > 0.8
    assert wrong[np.argsort(record.predictive)[: wrong.sum()]].mean() > 0.9
    assert (record.predicted != record.labels)[wrong].mean() > 0.9
