"""What `LabelInformationCallback` costs.

    python -m benchmarks.callback time [--device cuda]
    python -m benchmarks.callback memory [--device cuda] [--epochs 100]
    python -m benchmarks.callback places [--device cuda]

`time` alternates fits with and without the callback. A step's time is that of a whole epoch over its steps, so it
includes measuring, averaging and writing the record. `memory` runs a fit on a million samples in 1,000 classes.
`places` times `Recorder` on tokens, pixels and tags, beside the loss's own forward and backward pass.
"""

import argparse
import logging
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import lightning
import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import rational_info as ri
from benchmarks.timing import hardware
from rational_info.callbacks import LabelInformationCallback, LabelInformationWarning
from rational_info.experiments.classifier import DigitClassifier
from rational_info.experiments.settings import MnistSettings

BATCH_SIZE = 128


class OneLayer(lightning.LightningModule):
    def __init__(self, loss=nn.CrossEntropyLoss):
        super().__init__()
        self.layer, self.loss = nn.Linear(784, 10), loss()

    def training_step(self, batch):
        return self.loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Replay(lightning.LightningModule):
    """Stands in for a classifier: its logits are rows of a table, and differ from epoch to epoch."""

    def __init__(self, classes):
        super().__init__()
        self.automatic_optimization = False
        self.register_buffer("table", 3 * torch.randn(2048, classes))

    def training_step(self, batch):
        start = int(torch.randint(len(self.table) - len(batch[0]), ()))
        return {"logits": self.table[start : start + len(batch[0])], "target": batch[0]}

    def configure_optimizers(self):
        return None


class Stopwatch(lightning.Callback):
    def on_train_start(self, trainer, model):
        self.started = now(model.device)

    def on_train_end(self, trainer, model):
        self.step_time = (now(model.device) - self.started) / trainer.global_step


def digit_classifier():
    return DigitClassifier(MnistSettings.load())


def one_layer_with_our_loss():
    return OneLayer(ri.ResidualInformationLoss)


def now(device):
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def ordinary_loader(*tensors):
    return DataLoader(TensorDataset(*tensors), BATCH_SIZE, shuffle=True)


def slicing_loader(*tensors, batch_size=BATCH_SIZE):
    """It takes a whole batch at once, which leaves the callback the least time to hide in."""
    data = TensorDataset(*tensors)
    return DataLoader(data, None, sampler=BatchSampler(RandomSampler(data), batch_size, drop_last=False))


def fit(model, loader, callbacks, device, epochs, folder, **limits):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    options = {"accelerator": device, "devices": 1, "max_epochs": epochs, "default_root_dir": folder}
    lightning.Trainer(callbacks=callbacks, **options, **quiet, **limits).fit(model, loader)


def compare_times(device, rounds, only, folder):
    labels = torch.randint(10, (60_000,))
    vectors, images = torch.randn(60_000, 784), torch.randint(256, (60_000, 28, 28), dtype=torch.uint8)
    cases = {
        "MNIST network, ordinary loader": (digit_classifier, ordinary_loader(images, labels), 3),
        "one layer, ordinary loader": (OneLayer, ordinary_loader(vectors, labels), 15),
        "one layer, slicing loader": (OneLayer, slicing_loader(vectors, labels), 15),
        "one layer, slicing loader, our loss": (one_layer_with_our_loss, slicing_loader(vectors, labels), 15),
    }
    print(f"Medians of {rounds} pairs of fits at batch {BATCH_SIZE}, with quartiles\n")
    print("| Model | Step without (µs) | Step with (µs) | Added | Target |\n|---|---|---|---|---|")
    for name, (new_model, loader, target) in cases.items():
        if only not in name:
            continue
        fit(new_model(), loader, [LabelInformationCallback()], device, 1, folder, limit_train_batches=20)  # warms up
        pairs = [time_a_pair(new_model, loader, device, folder, first=number % 2) for number in range(rounds)]
        without, with_it = 1e6 * np.transpose(pairs)
        added = spread(100 * (with_it / without - 1), "+.1f", "%")
        print(f"| {name} | {spread(without, ',.0f')} | {spread(with_it, ',.0f')} | {added} | {target}% |", flush=True)


def time_a_pair(new_model, loader, device, folder, first):
    """The seconds per step of an epoch without the callback and of one with it."""
    stopwatches = Stopwatch(), Stopwatch()
    for side in first, 1 - first:
        torch.manual_seed(0)
        callbacks = [stopwatches[side], LabelInformationCallback()] if side else [stopwatches[side]]
        fit(new_model(), loader, callbacks, device, 1, folder)
    return [stopwatch.step_time for stopwatch in stopwatches]


def spread(values, style, unit=""):
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:{style}}{unit} ({low:{style}} to {high:{style}})"


def measure_memory(device, samples, classes, epochs, folder):
    def run(labels, epochs, callbacks):
        fit(Replay(classes), slicing_loader(labels, batch_size=1024), callbacks, device, epochs, folder)

    labels = torch.randint(classes, (samples,))
    run(labels[:4096], 1, [LabelInformationCallback()])  # loads every library and kernel
    run(labels, 1, [])
    before, started, callback = peak_megabytes(), time.perf_counter(), LabelInformationCallback()
    run(labels, epochs, [callback])
    after_fit, seconds = peak_megabytes(), time.perf_counter() - started
    record = callback.record()
    record.save(f"{folder}/record.parquet")
    on_disk = sum(part.stat().st_size for part in Path(callback.folder()).iterdir()) / 1e6
    print(f"{record}, {seconds / epochs:.1f} s an epoch, {on_disk:,.0f} MB of parts on disk")
    print(f"Peak resident memory without the callback: {before:,.0f} MB")
    print(f"Added by the callback: {after_fit - before:,.0f} MB")
    print(f"Added once record() and save() have run too: {peak_megabytes() - before:,.0f} MB (target 1,000)")


def compare_with_the_loss(device, folder, batches=4, epochs=3):
    """The logits are random, so a sample's worst places change in every epoch, which costs the most."""
    cases = {
        "Tagging": ((32, 9, 48), "multiclass"),
        "Language model": ((4, 50_257, 256), "multiclass"),
        "Segmentation": ((8, 21, 256, 256), "multiclass"),
        "Tags": ((256, 80), "multilabel"),
        "Many tags": ((256, 20_000), "multilabel"),
    }
    print(
        "| Task | Logits | Loss (ms a batch) | Recording (ms a batch) | Saved (bytes a sample) |\n|---|---|---|---|---|"
    )
    for name, (shape, task) in cases.items():
        size, classes, *places = shape
        if task == "multilabel":
            target, loss = (torch.rand(shape, device=device) < 0.05).float(), nn.BCEWithLogitsLoss()
        else:
            target, loss = torch.randint(classes, (size, *places), device=device), nn.CrossEntropyLoss()
        recorder, times = ri.Recorder(task=task), []
        for _ in range(epochs):
            is_text = len(places) == 1  # its classes are last in memory, and its loss is taken on flattened logits
            logits = torch.randn((size, *places, classes) if is_text else shape, device=device, requires_grad=True)
            count, started = max(batches, 2_000_000 // logits.numel()), now(logits.device)
            for number in range(count):
                recorder.update(torch.arange(size) + number * size, logits.mT if is_text else logits, target)
            recorder.end_epoch()
            recorded = now(logits.device)
            for _ in range(count):
                value = loss(logits.flatten(0, 1), target.flatten()) if is_text else loss(logits, target)
                torch.autograd.grad(value, logits)
            times.append([(now(logits.device) - recorded) / count, (recorded - started) / count])
        recorder.record().save(path := Path(folder, "record.parquet"))
        plain, recording = 1e3 * np.median(times, 0)
        saved = path.stat().st_size / (count * size)
        print(f"| {name} | {' × '.join(f'{n:,}' for n in shape)} | {plain:.2f} | {recording:.2f} | {saved:,.0f} |")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", nargs="?", choices=["time", "memory", "places"], default="time")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", default="", help="time the models whose name has this text")
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=100)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", LabelInformationWarning)
    torch.manual_seed(0)
    print(f"{hardware(torch.device(options.device))}, lightning {lightning.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "time":
            compare_times(options.device, options.rounds, options.only, folder)
        elif options.what == "places":
            compare_with_the_loss(options.device, folder)
        else:
            measure_memory(options.device, options.samples, options.classes, options.epochs, folder)


if __name__ == "__main__":
    main()
