"""Weighted means of predictions over epochs."""

import math

import numpy as np
import torch
from torch import Tensor

from rational_info.recording.predicted import tag_frequencies
from rational_info.recording.ragged import Table

#: Columns that hold weighted sums, until a record divides them by `weight`.
SUMMED = ("predictive", "total", "negative_fraction")

_SAMPLED_ROWS = 10_000
_LEARNED_SHARE, _SKEW_MULTIPLE, _LEAST_READINESS = 0.35, 3, 0.01


def margins(table: Table) -> np.ndarray:
    """How firmly the model disputes each label: the likeliest class's probability less the label's."""
    probabilities = table["probabilities"]
    likeliest = torch.from_numpy(probabilities).amax(1).numpy()  # NumPy is slow along a short axis
    return likeliest - probabilities[label_entries(table)]


def readiness(table: Table) -> float:
    """Up to 1: how far a model of skewed classes has come from knowing only their frequencies.

    Until then it disputes every label of a rare class, and would outweigh the later epochs that have learned it.
    """
    if "classes" in table:  # a cut prediction's entropy is unknown
        return 1
    probabilities = torch.from_numpy(table["probabilities"][:: 1 + len(table["labels"]) // _SAMPLED_ROWS]).double()
    spread, frequencies = _entropy(probabilities.mean(0)), np.bincount(table["labels"]) / len(table["labels"])
    from_inputs = spread - _entropy(probabilities)
    from_frequencies = math.log(probabilities.shape[1]) - _entropy(torch.from_numpy(frequencies))
    enough = min(_LEARNED_SHARE * spread, _SKEW_MULTIPLE * from_frequencies)
    return max(from_inputs / enough, _LEAST_READINESS) if enough > max(from_inputs, 0) else 1


def _entropy(probabilities: Tensor) -> float:
    """The mean over rows, in nats."""
    return float(torch.special.entr(probabilities).sum(-1).mean())


def tag_margins(table: Table) -> np.ndarray:
    """For binary labels, how far each one's probability is below 1/2, or below its frequency if that is less.

    A model that has learned only that a tag is rare would otherwise dispute all its uses, and outweigh later epochs.
    """
    labels = table["labels"].reshape(len(table["labels"]), -1)
    yes = table["probabilities"][:, -labels.shape[1] :]
    share = np.where(labels, yes, 1 - yes) / tag_frequencies(labels).clip(max=0.5)
    return np.where(labels < 0, np.nan, (1 - share).clip(min=0)).reshape(table["labels"].shape)


def add_to_means(means: Table, at: np.ndarray | slice, visits: Table, weight: np.ndarray | float) -> None:
    means["weight"][at] += weight
    for name in means.keys() & SUMMED:
        means[name][at] += weight * visits[name].astype(np.float64)
    if "probabilities" in means:
        share = (weight / means["weight"][at]).astype(np.float32)[:, None]
        old, new = means["probabilities"][at] * (1 - share), visits["probabilities"] * share
        if "classes" in means:
            means["classes"][at], means["probabilities"][at] = _add_cut(
                means["classes"][at], old, visits["classes"], new
            )
        else:
            means["probabilities"][at] = old + new


def _add_cut(
    old_classes: np.ndarray, old: np.ndarray, new_classes: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two cut predictions, cut again: the label, then the likeliest of both lists' other classes."""
    width = new.shape[1]
    same = new_classes[:, :, None] == old_classes[:, None, :]
    classes = np.concatenate([new_classes, old_classes], 1)
    summed = np.concatenate([new + np.einsum("nij,nj->ni", same, old), np.where(same.any(1), -1, old)], 1)
    likeliest = 1 + np.argsort(-summed[:, 1:], 1)[:, : width - 1]
    kept = np.pad(likeliest, ((0, 0), (1, 0)))
    return np.take_along_axis(classes, kept, 1), np.take_along_axis(summed, kept, 1)


def label_entries(table: Table) -> tuple[np.ndarray, np.ndarray | int]:
    return np.arange(len(table["labels"])), 0 if "classes" in table else table["labels"]
