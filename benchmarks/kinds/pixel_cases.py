"""Scenes with injected errors in their masks, and the out-of-sample predictions of a network trained on such masks.

The "development" scenes hold MNIST's digits (LeCun, Cortes and Burges) or coloured blobs, and were used to design the
method, as were the "weak" ones, where the network mistakes whole objects. The "fresh" ones hold Fashion-MNIST's clothes
(Xiao, Rasul and Vollgraf) or coloured fields with no background.
"""

from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from benchmarks.detection.data import corrupt, read_images
from benchmarks.kinds.token_cases import Case, has_annotator

# What is in the scenes, how many classes that makes with the background, and how many steps the network starts with.
SCENES = {
    "development": [("images", 11, 1200), ("blobs", 5, 400), ("images", 4, 300), ("blobs", 2, 200), ("blobs", 12, 900)],
    "fresh": [("images", 11, 1200), ("fields", 6, 400), ("images", 5, 300), ("images", 2, 200), ("images", 7, 700)],
    "weak": [("images", 11, 200), ("tinted", 6, 400), ("images", 7, 100), ("tinted", 12, 600), ("tinted", 4, 200)],
}
NOISES = ("none", "uniform", "swap", "drop", "dilate", "shift", "mixed", "patches", "speckle")
_SIDE, _BATCH, _TUNING_STEPS = 32, 8, 150


class Network(nn.Module):
    """A small U-Net."""

    def __init__(self, classes: int) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())

        self.fine = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU())
        self.coarse = nn.Sequential(layer(16, 16, 2), layer(16, 32, 2), layer(32, 32), layer(32, 32), layer(32, 16))
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(16, classes, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        fine = self.fine(images)
        return self.head(fine + nn.functional.interpolate(self.coarse(fine), scale_factor=4, mode="bilinear"))


def generate(name: str, number: int, folder: Path) -> Case:
    """The network is first trained on true masks, then mostly on masks with the case's errors, all of other scenes."""
    rng = np.random.default_rng([2 + list(SCENES).index(name), number])
    content, classes, steps = SCENES[name][number % 5]
    noise, rate = NOISES[number % len(NOISES)], rng.choice([0.03, 0.1, 0.1, 0.2, 0.3])
    noise = "drop" if noise == "swap" and classes == 2 else noise
    severity, share = int(rng.choice([1, 1, 2, 3])), rng.choice([1, 0.3, 0.3])
    network, clean = deepcopy(_pretrained(content, classes, steps, folder)), rng.random() < 0.2
    noise = "annotator" if has_annotator(number) else noise

    def label(images: torch.Tensor, truth: np.ndarray) -> np.ndarray:
        labels = _corrupt(truth, classes, noise, rate, severity, share, rng)
        if noise == "annotator" and (struck := rng.random(len(truth)) < rate).any():
            labels[struck] = _predict(_pretrained(content, classes, steps // 4, folder), images[struck]).argmax(1)
        return labels

    if not clean:
        images, truth = _scenes(content, classes, _BATCH * _TUNING_STEPS, _SIDE, folder, rng)
        _train(network, images, label(images, truth), 0.01)
    side = int(rng.choice([32, 48, 64, 96]))
    images, truth = _scenes(content, classes, rng.choice([150_000, 600_000]) // side**2, side, folder, rng, unseen=True)
    labels, probs = label(images, truth), _predict(network, images)
    title = f"{content} {len(truth)}x{classes}x{side}x{side} {noise} {np.mean(labels != truth):.1%}"
    return Case(title + " pretrained" * clean, labels, probs, truth)


@cache
def _pretrained(content: str, classes: int, steps: int, folder: Path) -> Network:
    torch.manual_seed(steps)
    network = Network(classes).to(memory_format=torch.channels_last)
    _train(network, *_scenes(content, classes, _BATCH * steps, _SIDE, folder, np.random.default_rng(steps)), 0.02)
    return network


@torch.no_grad()
def _predict(network: Network, images: torch.Tensor) -> np.ndarray:
    return torch.cat([network.eval()(batch).softmax(1) for batch in images.split(16)]).contiguous().numpy()


def _train(network: Network, images: torch.Tensor, masks: np.ndarray, rate: float) -> None:
    optimizer = torch.optim.Adam(network.train().parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, len(images) // _BATCH, pct_start=0.1)
    for batch, target in zip(images.split(_BATCH), torch.from_numpy(masks).split(_BATCH), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(batch), target).backward()
        optimizer.step()
        schedule.step()


def _scenes(
    content: str, classes: int, count: int, side: int, folder: Path, rng: np.random.Generator, unseen: bool = False
) -> tuple[torch.Tensor, np.ndarray]:
    """Noisy images (N, 3, H, W) and their true masks. `unseen` scenes share no object with the others."""
    images, masks = np.zeros((count, side, side, 3), np.float32), np.zeros((count, side, side), np.int64)
    colours = np.random.default_rng(classes).normal(0, 0.6, (classes, 3))
    grid = np.indices((side, side)).reshape(2, -1).T
    if content == "images":
        pictures, kinds = read_images(folder)
        known = np.flatnonzero(kinds < max(classes - 1, 10 * (classes == 2)))
        known = known[int(unseen) :: 2]
    for image, mask in zip(images, masks, strict=True):
        if content == "fields":
            centres = rng.uniform(0, side, (2 + side**2 // 500, 2))
            field = ((grid[:, None] - centres) ** 2).sum(2).argmin(1).reshape(side, side)
            kind = rng.geometric(0.35, len(centres)) % classes
            mask[:], image[:] = kind[field], (colours[kind] + rng.normal(0, 0.15, (len(kind), 3)))[field]
            continue
        for _ in range(1 + rng.poisson(side**2 / 2500)):
            top, left = rng.integers(side - 27, size=2)
            window = np.s_[top : top + 28, left : left + 28]
            if content == "images":
                chosen = known[rng.integers(len(known))]
                kind, ink = 1 + kinds[chosen] % (classes - 1), pictures[chosen]
                shape, paint = ink > 0.2, 3 * ink[..., None]
            else:
                kind, radii = 1 + (rng.geometric(0.25) - 1) % (classes - 1), rng.uniform(3, 12, 2)
                shape = (((np.indices((28, 28)).T - rng.uniform(8, 20, 2)) / radii) ** 2).sum(2) < 1
                paint = colours[kind] - colours[0] + rng.normal(0, 0.4 if content == "tinted" else 0.1, 3)
            mask[window][shape], image[window] = kind, np.where(shape[..., None], paint, image[window])
    images += 0.45 * rng.standard_normal(images.shape, np.float32)
    return torch.from_numpy(images).permute(0, 3, 1, 2), masks


def _corrupt(
    truth: np.ndarray, classes: int, noise: str, rate: float, severity: int, share: float, rng: np.random.Generator
) -> np.ndarray:
    """`rate` is of the objects or images. Independent errors strike a `share` of the images."""
    labels = truth.copy()
    if noise in ("uniform", "speckle"):
        struck = rng.random(len(truth)) < share
        flipped = corrupt(truth, truth.ravel(), "uniform", rate / 2, rng).reshape(truth.shape)
        return np.where(struck[:, None, None] & ((truth > 0) | (noise == "uniform")), flipped, truth)
    for mask, true in zip(labels, truth, strict=True):
        error = rng.choice(["swap", "drop", "dilate", "shift", "patches"]) if noise == "mixed" else noise
        if error == "shift" and rng.random() < rate:
            mask[:] = ndimage.shift(true, severity * rng.permutation([rng.choice([-1, 1]), 1]), order=0, mode="nearest")
        elif error == "patches" and rng.random() < 2 * rate:
            (top, left), (height, width) = rng.integers(len(mask) - 4, size=2), rng.integers(4, 17, 2)
            mask[top : top + height, left : left + width] = rng.integers(classes)
        elif error in ("swap", "drop", "dilate"):
            for kind in np.unique(true[true > 0]):
                if rng.random() >= rate:
                    continue
                if error != "dilate":
                    other = (
                        0 if error == "drop" or classes == 2 else 1 + (kind + rng.integers(classes - 2)) % (classes - 1)
                    )
                    mask[true == kind] = other
                elif rng.random() < 0.7:
                    mask[ndimage.binary_dilation(true == kind, iterations=severity)] = kind
                else:
                    mask[(true == kind) & ~ndimage.binary_erosion(true == kind, iterations=severity)] = 0
    return labels
