"""The metric's state, and the figures that follow from it.

`sums` holds the primitive's tally, then what per-batch priors added to a uniform prior's cross entropy.
`rows` holds each label's three parts and its class, where labels are kept.
"""

import math

import torch
from torch import Tensor

from rational_info.kernels import plain
from rational_info.kernels.request import TALLIES, LabelInformation
from rational_info.labels.prior import Prior

Figures = dict[str, Tensor]

_IGNORED, _SOFT = -1, -2  # in `rows`, in place of a class


def sums_length(classes: int) -> int:
    return TALLIES + classes + 1


def rows_of(parts: LabelInformation, target: Tensor, ignore_index: int) -> Tensor:
    if target.is_floating_point():
        label = torch.where(target.sum(1) != 0, _SOFT, _IGNORED)
    else:
        label = target.where(target != ignore_index, _IGNORED)
    return torch.stack([*parts, label], -1).flatten()


def excess_of(prior: Tensor, classes: int, total: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """Each label's cross entropy under `prior`, less that under a uniform one. `total` is in nats."""
    if target.is_floating_point():
        return -target.to(total.dtype).xlogy(prior.to(total.dtype) * classes).sum(1)
    return (total - math.log(classes)).where(target != ignore_index, 0)


def mean_figures(sums: Tensor, prior: Prior | None, scale: float) -> Figures:
    means, frequencies = sums / sums[TALLIES - 1], _frequencies(sums)
    initial = 1 / len(frequencies) if prior is None else prior.like(frequencies[None])[0]
    baseline = (frequencies.xlogy(frequencies) - frequencies.xlogy(initial)).sum() + means[-1]
    return _named(means[:4], baseline * scale)


def kept_labels(rows: Tensor) -> tuple[LabelInformation, Tensor, Tensor]:
    """The parts, classes and positions of the labels that are not ignored."""
    table = rows.view(-1, 4)
    position = (table[:, 3] != _IGNORED).nonzero()[:, 0]
    *parts, label = table[position].T
    return LabelInformation(*parts), label.long(), position


def against_frequencies(
    sums: Tensor, residual: Tensor, label: Tensor, soft_labels: Tensor, scale: float
) -> tuple[Figures, LabelInformation]:
    """The figures and each label's parts with the label frequencies for a prior, which leaves the residual as it is."""
    frequencies = _frequencies(sums)
    soft = soft_labels.view(-1, len(frequencies))
    soft = soft[soft.sum(1) != 0]
    prior_cross, entropy = -frequencies.log()[label.clamp(min=0)], torch.zeros_like(residual)
    prior_cross[label == _SOFT] = -soft.xlogy(frequencies).sum(1)
    entropy[label == _SOFT] = -soft.xlogy(soft).sum(1)
    predictive = plain.gain(prior_cross, residual / scale + entropy, torch.float32)
    parts = LabelInformation(predictive * scale, residual, (prior_cross - entropy) * scale)
    return _named(torch.stack([*parts, predictive < 0]).mean(1), residual.new_zeros(())), parts


def _frequencies(sums: Tensor) -> Tensor:
    counts = sums[TALLIES:-1]
    return counts / counts.sum()


def _named(means: Tensor, baseline: Tensor) -> Figures:
    predictive, residual, total, negative = means.float()
    return {
        "predictive": predictive,
        "residual": residual,
        "total": total,
        "negative_fraction": negative,
        "baseline": baseline.float(),
        "predictive_fraction": (1 - residual / total).where(total != 0, 0),  # finite even where the total is not
    }
