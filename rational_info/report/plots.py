"""Plots of label information.

Each takes plain arrays in bits, draws on ``ax`` or on a new figure, and returns the figure. NaN stands for a sample
that was not seen, and is left out. Infinite values have no place on an axis, so the plot says how many there are.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
GREY = "#444444"

_HISTOGRAM_BINS = 80
_MOST_NAMED_CLASSES = 30
_REACH = 2
_COUNT_FORMAT = "{x:,.0f}"


def plot_histogram(bits: ArrayLike | Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Figure:
    """Histogram of predictive information, with logarithmic counts so that a few negative labels still show.

    Args:
        bits: A value per sample, or several such arrays by name, which are drawn over one another.
    """
    figure, ax = _canvas(ax, "Predictive label information (bits)", "Labels (log scale)")
    groups = {name: _seen(values) for name, values in (bits if isinstance(bits, Mapping) else {"": bits}).items()}
    edges = _bin_edges(np.concatenate([np.zeros(1), *groups.values()]))
    tallest = 1
    for (name, values), colour in zip(groups.items(), cycle([BLUE, VERMILION, GREEN, PURPLE, ORANGE])):
        counts, _ = np.histogram(values[np.isfinite(values)], edges)
        tallest = max(tallest, counts.max())
        label = f"{name}: {_describe(values)}" if name else _describe(values)
        ax.stairs(counts, edges, fill=True, facecolor=(colour, 0.45), edgecolor=colour, linewidth=1, label=label)
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.set(ylim=(0.6, max(10, 1.5 * tallest)), yscale="log")
    ax.yaxis.set(major_formatter=StrMethodFormatter(_COUNT_FORMAT), minor_formatter=NullFormatter())
    _legend_above(ax, columns=1)
    return figure


def plot_partition(
    predictive: ArrayLike, residual: ArrayLike, *, epochs: ArrayLike | None = None, ax: Axes | None = None
) -> Figure:
    """Residual information stacked on predictive information: training moves the border and leaves the top.

    Args:
        predictive: The mean in each epoch. Where it is negative, the residual band starts below zero.
        residual: The mean in each epoch.
        epochs: Where each mean lies on the horizontal axis; 1, 2, ... by default.
    """
    figure, ax = _canvas(ax, "Epoch", "Mean label information (bits)")
    predictive, residual = _floats(predictive), _floats(residual)
    epochs = np.arange(1.0, len(predictive) + 1) if epochs is None else _floats(epochs)
    infinite = np.isinf(predictive) | np.isinf(residual)
    finite = np.isfinite(predictive) & np.isfinite(residual)
    x, border, total = epochs[finite], predictive[finite], predictive[finite] + residual[finite]
    if len(x) == 1:  # an area needs a width
        x, border, total = x + np.array([-0.5, 0.5]), border.repeat(2), total.repeat(2)
    ax.fill_between(x, 0, border, color=BLUE, alpha=0.75, linewidth=0, label="Predictive", zorder=2)
    ax.fill_between(x, border, total, color=ORANGE, alpha=0.75, linewidth=0, label="Residual")
    ax.plot(x, total, color=GREY, linewidth=1.5, label="Total")
    _mark_minus_infinity(ax, epochs[infinite])
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.margins(x=0)
    ax.set_ylim(bottom=1.05 * border.min(initial=0))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    _legend_above(ax, columns=4)
    return figure


def plot_classes(
    labels: ArrayLike,
    predictive: ArrayLike,
    total: ArrayLike,
    *,
    classes: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The share of each class's information that the model predicts, worst class first.

    Args:
        labels: Each sample's class index.
        predictive: Each sample's predictive information.
        total: Each sample's total information, or one value for all.
        classes: The name of each class index.
    """
    figure, ax = _canvas(ax, "Class", "Predicted share of label information")
    labels, predictive, total = np.broadcast_arrays(np.ravel(labels), _floats(predictive), _floats(total))
    # A label that the prior is sure of, or rules out, has no share to speak of.
    usable = ~np.isnan(predictive) & np.isfinite(total) & (total > 0)
    present, members = np.unique(labels[usable], return_inverse=True)
    shares = np.bincount(members, predictive[usable]) / np.bincount(members, total[usable])
    order = np.argsort(shares, kind="stable")
    shares, names = shares[order], [str(label if classes is None else classes[label]) for label in present[order]]
    ranks = np.arange(1, len(names) + 1)
    heights = np.where(np.isfinite(shares), shares, 0)
    if len(names) <= _MOST_NAMED_CLASSES:
        ax.bar(ranks, heights, color=[VERMILION if height < 0 else BLUE for height in heights])
        ax.set_xticks(ranks, names, rotation=90 if sum(map(len, names)) > 50 else 0, parse_math=False)
    else:
        for part, colour in (heights.clip(min=0), BLUE), (heights.clip(max=0), VERMILION):
            ax.stairs(part, np.arange(len(names) + 1) + 0.5, fill=True, color=colour)
        ax.set_xlabel(f"Classes by rank (worst: {', '.join(names[:3])})", parse_math=False)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set_ylim(top=1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if np.isneginf(shares).any():
        _mark_minus_infinity(ax, ranks[np.isneginf(shares)])
        _legend_above(ax, columns=1)
    return figure


def plot_map(mean: ArrayLike, variability: ArrayLike, *, ax: Axes | None = None) -> Figure:
    """A map of the samples: easy ones at the top left, ambiguous ones to the right, suspect ones below zero.

    Args:
        mean: Each sample's mean predictive information over the epochs.
        variability: Its standard deviation over the epochs.
    """
    figure, ax = _canvas(ax, "Variability over epochs (bits)", "Mean predictive information (bits)")
    mean, variability = _floats(mean), _floats(variability)
    finite = np.isfinite(mean) & np.isfinite(variability)
    x, y = variability[finite], mean[finite]
    # At least a bit each way, since a single epoch has no variability.
    extent = (0, x.max(initial=1), y.min(initial=0), y.max(initial=1))
    cells = ax.hexbin(x, y, gridsize=60, extent=extent, mincnt=1, linewidths=0.2, cmap="viridis")
    cells.set_norm(LogNorm(1, np.asarray(cells.get_array()).max(initial=10)))
    scale = ax.figure.colorbar(cells, ax=ax, label="Samples", format=_COUNT_FORMAT)
    scale.ax.yaxis.set_minor_formatter(NullFormatter())
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    if infinite := np.count_nonzero(np.isinf(mean) | np.isinf(variability)):
        ax.set_title(f"Not shown: {infinite:,} with infinite information", loc="right", fontsize="small")
    return figure


def plot_predictions(
    labels: ArrayLike, predictions: ArrayLike, flagged: ArrayLike, *, ax: Axes | None = None
) -> Figure:
    """A regression's labels against its predictions, with the flagged ones marked by a cross."""
    figure, ax = _canvas(ax, "Prediction", "Label")
    x, y, flagged = _floats(predictions), _floats(labels), np.ravel(flagged)
    finite = np.isfinite(x) & np.isfinite(y)
    # A label that is off by a factor of a thousand would squeeze all the others into a line.
    low, high = np.quantile([x[finite], y[finite]], [0.05, 0.95]) if finite.any() else (0, 0)
    reach = _REACH * (high - low) or np.inf
    inside = y.clip(min(low - reach, x[finite].min(initial=low)), max(high + reach, x[finite].max(initial=high)))
    beyond = finite & (inside != y)
    groups = [
        ("Not flagged", finite & ~flagged, {"marker": ".", "color": BLUE, "alpha": 0.35, "markeredgewidth": 0}),
        ("Flagged", finite & flagged & ~beyond, {"marker": "x", "color": VERMILION, "markersize": 4}),
        ("Off the scale", beyond, {"marker": "D", "color": GREY, "markersize": 3}),
    ]
    for name, rows, style in groups:
        if rows.any():
            ax.plot(x[rows], inside[rows], linestyle="", label=name, rasterized=True, **style)  # type: ignore[arg-type]
    ax.axline((low, low), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    if finite.any():
        _legend_above(ax, columns=3)
    return figure


def _canvas(ax: Axes | None, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    if ax is None:
        ax = Figure(figsize=(7, 4.2), layout="constrained").add_subplot()
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color="#E5E5E5", linewidth=0.6)
    return cast(Figure, ax.figure.figure), ax  # the second step leaves a subfigure


def _legend_above(ax: Axes, columns: int) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, borderaxespad=0.2)


def _mark_minus_infinity(ax: Axes, positions: np.ndarray) -> None:
    if len(positions):
        foot = np.full(len(positions), 0.03)
        ax.plot(positions, foot, "v", color=VERMILION, transform=ax.get_xaxis_transform(), clip_on=False, label="−∞")


def _floats(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, dtype=np.float64).ravel()


def _seen(values: ArrayLike) -> np.ndarray:
    values = _floats(values)
    return values[~np.isnan(values)]


def _bin_edges(values: np.ndarray) -> np.ndarray:
    """Even bins with an edge at zero, so that none mixes signs, and one at the top, where most labels gather."""
    finite = values[np.isfinite(values)]
    low, high = finite.min(), finite.max()
    width = (high - low or 1) / _HISTOGRAM_BINS
    if high > width:
        width = high / np.ceil(high / width)
    edges = width * np.arange(np.floor(low / width), max(1, np.ceil(high / width - 1e-6)) + 1)
    edges[0], edges[-1] = min(edges[0], low), max(edges[-1], high)  # rounding must not drop the extremes
    return edges


def _describe(values: np.ndarray) -> str:
    facts = [f"n = {len(values):,}"]
    if len(values):
        if np.isfinite(values).all():
            facts.append(f"mean {values.mean():.2f} bits".replace("-", "−"))
        facts.append(f"{np.mean(values < 0):.2%} negative")
    for name, infinity in ("−∞", -np.inf), ("+∞", np.inf):
        if count := np.count_nonzero(values == infinity):
            facts.append(f"{count:,} at {name}")
    return ", ".join(facts)
