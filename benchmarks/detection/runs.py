"""Training runs at every pace, from hardly begun to memorizing, drawn by seed. Over a quarter have no wrong label.

The "development" runs teach the prior for underfitted records. The "fresh" ones have other data, seeds and networks.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from cleanlab.filter import find_label_issues
from torch import nn

import rational_info as ri
from benchmarks.detection.calibration import Lesson, lesson_of
from benchmarks.detection.cases import _draw_data
from benchmarks.detection.data import NOISES, clusters, corrupt, long_tail, read_images
from benchmarks.detection.scoring import geometric_mean, score
from rational_info.detection.recorded import recorded_evidence
from rational_info.detection.refitting import refit_if_underfitted

SOURCES = {
    "development": ["pixels", "pixels", "images", "images", "clusters", "tabular", "many"],
    "fresh": ["pixels", "convolved", "images", "digits", "pixels", "rings", "many"],
}
_NOISES = (*NOISES, "none", "none")


class Run(NamedTuple):
    name: str
    logits: torch.Tensor  # epochs × samples × classes, each from before the step that trains on the sample
    labels: np.ndarray
    truth: np.ndarray

    def record(self) -> ri.Record:
        recorder = ri.Recorder()
        for logits in self.logits:
            recorder.update(np.arange(len(logits)), logits, torch.from_numpy(self.labels))
            recorder.end_epoch()
        return recorder.record()


def train(name: str, number: int, images: Path) -> Run:
    """Run `number` of a set."""
    rng = np.random.default_rng([7, list(SOURCES).index(name), number])
    source, noise = SOURCES[name][number % len(SOURCES[name])], _NOISES[number % len(_NOISES)]
    features, truth = _draw_inputs(source, images, rng)
    ratio = rng.choice([1, 1, 10, 50]) if len(truth) > 2000 else 1
    kept = long_tail(truth, ratio, rng)
    features, truth = features[kept].astype(np.float32), np.unique(truth[kept], return_inverse=True)[1]
    classes = int(truth.max()) + 1
    labels = corrupt(features, truth, noise, rng.choice([0.02, 0.05, 0.1, 0.1, 0.2, 0.2, 0.3]), rng)

    torch.manual_seed(rng.integers(2**31))
    network, rate = _network(source, features.shape[1], classes, rng), 10 ** rng.uniform(-4, -2.2)
    if rng.random() < 0.3:
        optimizer = torch.optim.SGD(network.parameters(), 10 * rate, momentum=0.9)
    else:
        optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    inputs, targets = torch.from_numpy(features), torch.from_numpy(labels)
    logits = torch.empty(rng.choice([3, 5, 5, 8, 12, 30]), len(labels), classes)
    for epoch in logits:
        for rows in torch.randperm(len(labels)).split(min(128, len(labels) // 15)):
            outputs = network(inputs[rows])
            epoch[rows] = outputs.detach()
            optimizer.zero_grad()
            nn.functional.cross_entropy(outputs, targets[rows]).backward()
            optimizer.step()
    data = f"{source} {len(truth)}x{classes} 1:{ratio} {noise} {np.mean(labels != truth):.0%}"
    return Run(f"{data} {type(optimizer).__name__} {rate:.0e} {len(logits)} epochs", logits, labels, truth)


def _draw_inputs(source: str, images: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    if source in ("pixels", "convolved"):  # at half size, and made harder by a random amount of grain
        pixels, truth = read_images(images)
        rows = rng.permutation(len(truth))[: rng.choice([2000, 5000, 8000])]
        pixels = pixels[rows].reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(rows), -1)
        return pixels + rng.normal(0, rng.choice([0, 0, 0.15, 0.3]), pixels.shape), truth[rows]
    if source == "many":
        features, truth = clusters(6000, rng.choice([40, 60, 100]), rng, heavy_tails=rng.random() < 0.6)
    else:
        features, truth = _draw_data(source, images, rng)
    return ((features - features.mean(0)) / features.std(0).mean())[:8000], truth[:8000]


def _network(source: str, width: int, classes: int, rng: np.random.Generator) -> nn.Module:
    if source == "convolved":
        first = [nn.Unflatten(1, (1, 14, 14)), nn.Conv2d(1, 16, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(576, 128)]
    else:
        first = [nn.Linear(width, 128)]
    deeper = [nn.Linear(128, 128), nn.ReLU()] if rng.random() < 0.4 else []
    return nn.Sequential(*first, nn.ReLU(), nn.Dropout(rng.choice([0, 0, 0.3])), *deeper, nn.Linear(128, classes))


def lesson(run: Run) -> Lesson | None:
    """None unless the run is underfitted."""
    refitted = refit_if_underfitted(recorded_evidence(run.record(), run.logits.shape[2]))
    return refitted and lesson_of(refitted, run.labels != run.truth)


def measure(run: Run) -> dict:
    """The mistakes of the record's audit, and of two ways that read only the last epoch's predictions."""
    wrong, last = run.labels != run.truth, run.logits[-1].softmax(1).numpy()
    flags = {
        "record": run.record().audit().flagged,
        "last epoch": ri.audit(run.labels, last).flagged,
        "cleanlab": find_label_issues(run.labels, last, n_jobs=1),
    }
    return {"rows": len(wrong), "wrong": wrong.sum()} | {way: (each != wrong).sum() for way, each in flags.items()}


def print_summary(runs: pd.DataFrame) -> None:
    print(runs.to_string(), "\n")
    clean, noisy = runs[runs["wrong"] == 0], runs[runs["wrong"] > 0]
    for way in runs.columns.drop(["rows", "wrong"]):
        shares = clean[way] / clean["rows"]
        print(
            f"{way}: flags {shares.mean():.2%} in {len(clean)} clean runs, {shares.max():.1%} at most, "
            f"over 2% in {(shares > 0.02).sum()}; score {geometric_mean(score(noisy[way], noisy['cleanlab'])):.3f} "
            f"in {len(noisy)} noisy runs"
        )
