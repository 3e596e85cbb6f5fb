"""Small Lightning runs whose right record is known: a sample's first feature is its index."""

import logging
import math
import warnings
from contextlib import contextmanager

import lightning
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from rational_info.callbacks import LabelInformationCallback, LabelInformationWarning

CLASSES, FEATURES = 4, 6
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


def dataset(size=50, seed=0, classes=CLASSES):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(size, FEATURES, generator=generator)
    inputs[:, 0] = torch.arange(size) / 64  # exact in bfloat16 too
    return TensorDataset(inputs, torch.randint(classes, (size,), generator=generator))


def loader(size=50, seed=0, batch_size=8, **options):
    return DataLoader(dataset(size, seed), batch_size, **options)


def index_of(inputs):
    return (inputs[:, 0].float() * 64).round().long()


def bits(logits, labels):
    """Predictive information under the uniform prior, by PyTorch's own operations."""
    log_probabilities = logits.detach().cpu().double().log_softmax(1)[range(len(labels)), labels.cpu()]
    return (log_probabilities / math.log(2) + math.log2(logits.shape[1])).numpy()


def cross_entropy_step(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


class Model(lightning.LightningModule):
    """A linear classifier, frozen unless it is given a learning rate, with `step(model, batch)` as every step."""

    def __init__(self, step=cross_entropy_step, loss=None, learning_rate=0.0, classes=CLASSES):
        super().__init__()
        self.step, self.loss, self.learning_rate = step, loss, learning_rate
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(1)
            self.network = nn.Linear(FEATURES, classes)

    def forward(self, inputs):
        return self.network(inputs)

    def training_step(self, batch):
        return self.step(self, batch)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.step(self, batch)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.learning_rate)


def frozen_bits(data, classes=CLASSES):
    inputs, labels = data.tensors
    return bits(Model(classes=classes)(inputs), labels)


def trainer(folder, callbacks, device="cpu", **options):
    defaults = {
        "accelerator": torch.device(device).type,
        "devices": 1,
        "max_epochs": 2,
        "logger": False,
        "enable_checkpointing": any(isinstance(each, lightning.pytorch.callbacks.Checkpoint) for each in callbacks),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return lightning.Trainer(callbacks=callbacks, default_root_dir=folder, **defaults | options)


@contextmanager
def doubts():
    """The callback's warnings, as text, once the block has ended."""
    said = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield said
    said += [str(each.message) for each in caught if each.category is LabelInformationWarning]


class Fit:
    """A finished run: its `callback`, `trainer`, logged `metrics` and the callback's `doubts`."""

    def __init__(self, folder, device, model, train, val=None, callback=None, others=(), resume=None, **options):
        self.callback = callback or LabelInformationCallback()
        self.trainer = trainer(folder, [self.callback, *others], device, **options)
        with doubts() as self.doubts:
            self.trainer.fit(model, train, val, ckpt_path=resume)
        self.metrics = {name: float(value) for name, value in self.trainer.callback_metrics.items()}


def assert_frozen_record(record, data, ids=None, classes=CLASSES):
    """Every value in the record is the frozen model's for the sample of that id."""
    np.testing.assert_array_equal(record.ids, np.arange(len(data)) if ids is None else ids)
    np.testing.assert_array_equal(record.labels, data.tensors[1][record.ids])
    expected = frozen_bits(data, classes)[record.ids]
    np.testing.assert_allclose(record.predictive, expected, atol=1e-5)
    assert np.nanmax(np.abs(record.history - expected[:, None])) < 1e-5
