"""Images with labels made wrong on purpose, in the training and validation sets alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.datasets import FashionMNIST

from rational_info.errors import InputError
from rational_info.experiments.digits import CLASSES, VALIDATION_EVERY, Digits, Splits, load_digits, read_root, relabel
from rational_info.experiments.memorization_settings import MemorizationSettings

CLEAN = "clean"


class Images(NamedTuple):
    pixels: Tensor  # (samples, 1, 28, 28), from 0 to 1
    labels: Tensor


@dataclass(frozen=True)
class Task:
    """All that a method may see: neither the test set nor which labels are wrong."""

    train: Images
    validation: Images
    seed: int
    settings: MemorizationSettings


class Problem(NamedTuple):
    task: Task
    wrong: Tensor  # for each training label
    test: Images


def load_datasets(settings: MemorizationSettings, root: Path | None, download: bool = False) -> list[Splits]:
    return [
        load_digits(root, download=download) if name == "mnist" else _load_fashion(root, download)
        for name in settings.datasets
    ]


def pose(splits: Splits, noise: str, seed: int, settings: MemorizationSettings) -> Problem:
    """A seed draws the same images under every kind of noise."""
    generator = torch.Generator().manual_seed(seed)
    train, validation = (
        part.select(torch.randperm(len(part.labels), generator=generator)[:size])
        for part, size in ((splits.train, settings.train_size), (splits.validation, settings.validation_size))
    )
    noisy_train, noisy_validation, test = (
        Images(part.images.to(settings.accelerator)[:, None] / 255, part.labels.to(settings.accelerator))
        for part in (_spoil(train, noise, seed, settings), _spoil(validation, noise, seed, settings), splits.test)
    )
    wrong = noisy_train.labels != train.labels.to(settings.accelerator)
    return Problem(Task(noisy_train, noisy_validation, seed, settings), wrong, test)


def _spoil(digits: Digits, noise: str, seed: int, settings: MemorizationSettings) -> Digits:
    if noise == "uniform":
        return relabel(digits, settings.uniform_fraction, seed)
    moved = round(settings.pair_fraction * len(digits.labels)) if noise == "pair" else 0
    is_moved = torch.arange(len(digits.labels)) < moved  # the images are in random order already
    return digits._replace(labels=(digits.labels + is_moved) % CLASSES)


def _load_fashion(root: Path | None, download: bool) -> Splits:
    if root is None:
        raise InputError("Fashion-MNIST has no bundled sample. Add --data DIR --download.")
    rest, test = read_root(root, download, FashionMNIST)
    held_out = torch.arange(len(rest.labels)) % VALIDATION_EVERY == 0
    name = f"Fashion-MNIST ({len(rest.labels) + len(test.labels):,} images)"
    return Splits(name, rest.select(~held_out), rest.select(held_out), test)
