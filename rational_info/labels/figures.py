"""The metric's state, and the figures that follow from it.

`sums` holds the primitive's tally, then what per-batch priors added to a uniform prior's cross entropy.
`rows` holds each label's three parts and its code, where labels are kept.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rational_info.kernels import plain
from rational_info.kernels.request import TALLIES, LabelInformation
from rational_info.labels.prior import Prior
from rational_info.labels.task import IGNORED, CountedTask, Task

Figures = dict[str, Tensor]


def sums_length(outcomes: int) -> int:
    return TALLIES + outcomes + 1


def rows_of(parts: LabelInformation, codes: Tensor) -> Tensor:
    return torch.stack([*parts, codes], -1).flatten()


def mean_figures(task: Task, sums: Tensor, prior: Prior | None) -> Figures:
    means, counts = sums / sums[TALLIES - 1], sums[TALLIES:-1]
    if not isinstance(task, CountedTask):
        return _named(means[:4])
    shares = counts / counts.sum()
    gains = shares.xlogy(task.frequencies(counts)) - shares.xlogy(task.probabilities(prior, counts))
    return _named(means[:4], baseline=(gains.sum() + means[-1]) * task.scale)


def kept_labels(rows: Tensor) -> tuple[LabelInformation, Tensor, Tensor]:
    """The parts, codes and positions of the labels that are not ignored."""
    table = rows.view(-1, 4)
    position = (table[:, 3] != IGNORED).nonzero()[:, 0]
    *parts, codes = table[position].T
    return LabelInformation(*parts), codes.long(), position


def against_frequencies(
    task: CountedTask, sums: Tensor, residual: Tensor, codes: Tensor, details: Tensor
) -> tuple[Figures, LabelInformation]:
    """The figures and each label's parts with the label frequencies for a prior, which leaves the residual as it is."""
    scale = task.scale
    prior_cross, entropy = task.cross_entropies(sums[TALLIES:-1], codes, details)
    predictive = plain.gain(prior_cross, residual / scale + entropy, torch.float32)
    parts = LabelInformation(predictive * scale, residual, (prior_cross - entropy) * scale)
    return _named(torch.stack([*parts, predictive < 0]).mean(1), baseline=residual.new_zeros(())), parts


def draw(results: Sequence[Figures], unit: str, ax: Any) -> tuple[Any, Any]:
    """What `LabelInformationMetric.plot` describes."""
    import matplotlib.pyplot as plt

    ax = ax or plt.subplots(layout="constrained")[1]
    means = {name: [float(result[name].mean()) for result in results] for name in LabelInformation._fields}
    means = {name: values for name, values in means.items() if any(map(math.isfinite, values))}
    if len(results) > 1:
        for name, values in means.items():
            ax.plot(values, marker="o", label=name)
        ax.set(xlabel="Step", ylabel=f"Information per label ({unit}s)")
        ax.locator_params("x", integer=True)
        ax.legend()
    elif "position" in results[0]:
        each = results[0]["predictive"].flatten().cpu()
        ax.hist(each[each.isfinite()], bins=60)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(xlabel=f"Predictive information ({unit}s)", ylabel="Labels")
    else:
        bars = ax.bar(list(means), [value for (value,) in means.values()], color=["C0", "C1", "C2"])
        ax.bar_label(bars, fmt="%.2f")
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set(ylabel=f"Information per label ({unit}s)")
    return ax.figure, ax


def _named(means: Tensor, **others: Tensor) -> Figures:
    predictive, residual, total, negative = means.float()
    fraction = 1 - residual / total  # finite even where the total is not
    return {
        "predictive": predictive,
        "residual": residual,
        "total": total,
        "negative_fraction": negative,
        **{name: value.float() for name, value in others.items()},
        "predictive_fraction": fraction.masked_fill((total == 0) | (total.isinf() & residual.isinf()), 0),
    }
