"""One training run under the callback, against cleanlab on five-fold training of the same network."""

import time
from dataclasses import dataclass
from pathlib import Path

import lightning
import numpy as np
import torch
from cleanlab.filter import find_label_issues
from sklearn.model_selection import StratifiedKFold
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.detection.data import clusters, corrupt, long_tail, read_images
from benchmarks.detection.scoring import score
from rational_info.callbacks import LabelInformationCallback


@dataclass(frozen=True)
class Run:
    noise: str = "uniform"
    rate: float = 0.2
    epochs: int = 8
    augmented: bool = False
    dropout: float = 0.0
    imbalance: float = 1.0  # trained with class weights that undo it


RUNS = {
    "plain": Run(),
    "pair": Run("pair", 0.3),
    "annotator": Run("annotator", 0.1),
    "augmentation": Run(augmented=True),
    "dropout": Run(dropout=0.5),
    "class-weights": Run(rate=0.1, imbalance=10),
    "memorizing": Run(epochs=60),
}


class Classifier(lightning.LightningModule):
    def __init__(self, width: int, classes: int, run: Run, labels: torch.Tensor) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(width, 256), nn.ReLU(), nn.Dropout(run.dropout), nn.Linear(256, classes)
        )
        weights = len(labels) / classes / labels.bincount(minlength=classes) if run.imbalance > 1 else None
        self.loss, self.augmented = nn.CrossEntropyLoss(weights), run.augmented

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        inputs, labels = batch
        if self.augmented:
            inputs = inputs.roll(torch.randint(-2, 3, (2,)).tolist(), (1, 2))
        return self.loss(self.layers(inputs), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 2e-3, fused=True)


def train(inputs: torch.Tensor, labels: torch.Tensor, classes: int, run: Run, callbacks: list) -> nn.Module:
    model = Classifier(inputs[0].numel(), classes, run, labels)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(max_epochs=run.epochs, accelerator="cpu", callbacks=callbacks, **quiet)
    trainer.fit(model, DataLoader(TensorDataset(inputs, labels), 128, shuffle=True))
    return model.layers.eval()


def noisy_data(images: Path | None, rows: int, run: Run, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs, labels and true labels. Without images, clusters in 1,000 classes."""
    rng = np.random.default_rng(seed)
    inputs, truth = clusters(rows, 1000, rng, heavy_tails=True) if images is None else read_images(images)
    kept = rng.permutation(long_tail(truth, run.imbalance, rng))[:rows]
    inputs, truth = inputs[kept].astype(np.float32), truth[kept]
    return inputs, corrupt(inputs.reshape(len(kept), -1), truth, run.noise, run.rate, rng), truth


def compare(images: Path | None, rows: int, run: Run, seed: int) -> dict:
    """Mistakes and total seconds of both ways, each from untrained weights to flags."""
    inputs, labels, truth = noisy_data(images, rows, run, seed)
    inputs, targets, classes = torch.from_numpy(inputs), torch.from_numpy(labels), truth.max() + 1
    torch.manual_seed(seed)

    start, callback = time.perf_counter(), LabelInformationCallback()
    train(inputs, targets, classes, run, [callback])
    flagged = callback.record().audit().flagged
    middle, probs = time.perf_counter(), np.empty((len(labels), classes), np.float32)
    for known, held in StratifiedKFold(5, shuffle=True, random_state=seed).split(labels, labels):
        network = train(inputs[known], targets[known], classes, run, [])
        probs[held] = network(inputs[held]).softmax(1).detach()
    issues = find_label_issues(labels, probs)
    end, wrong, record = time.perf_counter(), labels != truth, callback.record()

    ours, theirs = (flagged != wrong).sum(), (issues != wrong).sum()
    return {
        "wrong": wrong.sum(),
        "memorized": np.mean((record.total - record.history[:, -1])[wrong] < 1),  # given over half, in the last epoch
        "cleanlab": theirs,
        "ours": ours,
        "score": score(ours, theirs),
        "cleanlab s": end - middle,
        "ours s": middle - start,
    }
