"""Weighted means of predictions over epochs."""

import math

import numpy as np
import torch

from rational_info.recording import ragged
from rational_info.recording.predicted import likeliest_class, tag_frequencies
from rational_info.recording.ragged import Table

#: Columns that hold weighted sums, until a record divides them by `weight`.
SUMMED = ("predictive", "total", "negative_fraction")

_SAMPLED_ROWS = 10_000
_ENOUGH_AGREEMENT, _LEARNED_SHARE, _SKEW_MULTIPLE = 0.25, 0.35, 3
_LEAST_READINESS, _READINESS_POWERS = 0.01, (6, 12)
_UNSEEN_SHARE = 0.01  # spread over all classes, so that those with no label can take some of the rest


def margins(table: Table) -> np.ndarray:
    """How firmly the model disputes each label: the likeliest class's probability less the label's."""
    probabilities = table["probabilities"]
    likeliest = torch.from_numpy(probabilities).amax(1).numpy()  # NumPy is slow along a short axis
    return likeliest - probabilities[label_entries(table)]


def readiness(table: Table, classes: int) -> float:
    """Up to 1: what an epoch's disputes are worth, given how far the model has come. Of places, it reads the fair ones.

    A model that learns slowly keeps the leanings that it was born with, and one that knows only the frequencies of
    skewed classes disputes every label of a rare one. Either would outweigh the later epochs. The powers are steep, to
    offset the cube of those disputes.
    """
    rows = np.flatnonzero(table["fair"]) if "fair" in table else np.arange(len(table["labels"]))
    frequencies = np.bincount(table["labels"][rows], minlength=classes) / len(rows)
    sample = ragged.take(table, rows[:: 1 + len(rows) // _SAMPLED_ROWS])
    agreement, information = _agreement(sample, frequencies) / _ENOUGH_AGREEMENT, _information(sample, frequencies)
    return float(np.prod(np.clip([agreement, information], _LEAST_READINESS, 1) ** _READINESS_POWERS))


def _agreement(table: Table, frequencies: np.ndarray) -> float:
    """Cohen's kappa between the labels and the likeliest classes."""
    predicted = likeliest_class(table["probabilities"], table.get("classes"))
    by_chance = frequencies[predicted].mean()
    return 1 - np.mean(predicted != table["labels"]) / max(1 - by_chance, 1e-9)


def _information(table: Table, frequencies: np.ndarray) -> float:
    """What the predictions say about the samples, as a share of what is enough for classes this skewed."""
    probabilities = table["probabilities"].astype(np.float64)
    if "classes" in table:
        mean, entropy = _completed(probabilities, table["classes"], frequencies)
    else:
        mean, entropy = probabilities.mean(0), _entropy(probabilities).mean()
    spread = _entropy(mean)
    from_inputs, from_frequencies = spread - entropy, math.log(len(frequencies)) - _entropy(frequencies)
    enough = min(_LEARNED_SHARE * spread, _SKEW_MULTIPLE * from_frequencies)
    return float(from_inputs / enough) if enough > max(from_inputs, 0) else 1


def _completed(probabilities: np.ndarray, named: np.ndarray, frequencies: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean and mean entropy of cut predictions, if the classes left out share the rest by their frequencies."""
    shares = (1 - _UNSEEN_SHARE) * frequencies + _UNSEEN_SHARE / len(frequencies)
    scales = (1 - probabilities.sum(1)).clip(min=0) / (1 - shares[named].sum(1))
    replaced = scales[:, None] * shares[named]  # each row is `scales * shares`, but for its named classes
    mean = scales.sum() * shares + np.bincount(named.ravel(), (probabilities - replaced).ravel(), len(shares))
    entropies = _entropy(scales[:, None]) + scales * _entropy(shares) + _entropy(probabilities) - _entropy(replaced)
    return mean.clip(min=0) / len(scales), entropies.mean()


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    """Along the last axis, in nats."""
    return torch.special.entr(torch.from_numpy(probabilities)).sum(-1).numpy()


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
