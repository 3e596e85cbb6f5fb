"""The paper's Figures 4 to 9."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from rational_info.experiments.figures import titled, to_png
from rational_info.experiments.gaussian import Model, Result, Run
from rational_info.report.plots import BLUE, GREY, ORANGE, VERMILION

# The radii that part a standard normal in the plane into ten rings of equal probability.
_DECILES = np.sqrt(-2 * np.log1p(-np.arange(1, 10) / 10))
_PALE = "#C4C4C4"


def draw_all(result: Result) -> dict[str, bytes]:
    """PNG files by name."""
    runs = f"{result.settings.runs:,} runs"
    titles = {
        "typical": "A typical run: later data confirm the first inference",
        "minimum": f"The least informative first inference in {runs}",
        "maximum": f"The most informative first inference in {runs}",
        "inconsistent": "An inconsistent run: the first samples had another source",
    }
    figures = {"prior": prior(result.model), "histograms": histograms(result)}
    figures |= {name: sequence(result.model, result.examples[name], title) for name, title in titles.items()}
    return {f"{name}.png": to_png(figure) for name, figure in figures.items()}


def prior(model: Model) -> Figure:
    """Figure 4."""
    expected = f"{model.first_samples:,} samples are expected to give {model.mutual_information():.2f} bits about θ"
    figure = titled("Belief before any data, in deciles", expected, height=4.4)
    spread = math.hypot(1, model.noise)
    panels = ("Prior", "θ", 1.0, BLUE), ("Prior predictive", "y", spread, ORANGE)
    for ax, (title, symbol, stddev, colour) in zip(figure.subplots(1, 2), panels, strict=True):
        _rings(ax, np.zeros(2), stddev, colour, shade=0.08)
        _square(ax, np.zeros(2), 1.1 * spread * _DECILES[-1])
        ax.set(xlabel=f"${symbol}_1$", ylabel=f"${symbol}_2$")
        ax.set_title(title, fontsize=10)
    return figure


def sequence(model: Model, run: Run, title: str) -> Figure:
    """Figures 5, 7, 8 and 9."""
    figure = titled(title, "Information from the prior to the first inference, in each view", height=3.5)
    means, stddevs, truth = run.means.numpy(), model.stddevs.tolist(), run.truth.numpy()
    inside_prior = truth * min(1, _DECILES[-3] / math.hypot(*truth))  # keeps some of its rings in sight
    points = np.vstack([means, truth, inside_prior])
    centre, reach = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0).max() / 2 + 3.5 * stddevs[0]
    axes = figure.subplots(1, len(means), sharey=True)
    for view, ax in enumerate(axes):
        _rings(ax, np.zeros(2), 1, _PALE)
        _rings(ax, means[0], stddevs[0], ORANGE)
        _rings(ax, means[view], stddevs[view], BLUE, shade=0.15)
        (cross,) = ax.plot(*truth, "+", color="black", markersize=7)
        _square(ax, centre, reach)
        bits = float(run.bits[view])
        label = f"{int(model.counts[view]):,} samples: {bits:.2f} bits".replace("-", "−")
        ax.set_title(label, fontsize=9, color=VERMILION if bits < 0 else "black")
        ax.set_xlabel("$θ_1$")
    axes[0].set_ylabel("$θ_2$")
    handles = [*(Line2D([], [], color=colour) for colour in (_PALE, ORANGE, BLUE)), cross]
    names = ["Prior deciles", "First inference", "View", "True θ of the latest samples"]
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def histograms(result: Result) -> Figure:
    """Figure 6."""
    bits, model = result.bits.numpy(), result.model
    figure = titled("Later views can find that the first inference misled", f"{len(bits):,} runs", height=3.7)
    expected = model.mutual_information()
    span = bits.min(), bits.max()
    titles = [*(f"{count:,.0f} samples" for count in model.counts.tolist()), "Realization"]
    axes = figure.subplots(1, len(titles), sharex=True, sharey=True)
    for ax, values, title in zip(axes, bits.T, titles, strict=True):
        density, edges = np.histogram(values, bins=90, range=span, density=True)
        ax.stairs(density, edges, fill=True, color=BLUE, alpha=0.75)
        ax.axvspan(min(span[0], 0), 0, color=VERMILION, alpha=0.1, linewidth=0, zorder=0)
        mean = ax.axvline(expected, color=GREY, linewidth=0.9, linestyle="--")
        ax.set_title(f"{title}\n{(values < 0).mean():.3%} negative", fontsize=9)
        ax.tick_params(labelsize=8)
    scale = math.sqrt(1 - float(model.stddevs[0]) ** 2) / math.log(2)
    x = np.array([span[0], expected, span[1]])
    (laplace,) = axes[-1].plot(x, np.exp(-abs(x - expected) / scale) / (2 * scale), color=ORANGE, linewidth=1.2)
    axes[0].set(yscale="log", xlim=span, ylim=(0.5 / len(bits) / (edges[1] - edges[0]), None), ylabel="Density per bit")
    axes[0].xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes[len(axes) // 2].set_xlabel("Information in the first inference (bits)")
    names = [f"Mutual information, {expected:.2f} bits", f"Laplace distribution, scale {scale:.3f} bits"]
    figure.legend([mean, laplace], names, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def _rings(ax: Axes, centre: np.ndarray, stddev: float, colour: str, shade: float = 0) -> None:
    for radius in stddev * _DECILES:
        ax.add_patch(Circle(tuple(centre), radius, edgecolor=colour, facecolor=(colour, shade), linewidth=0.6))


def _square(ax: Axes, centre: np.ndarray, reach: float) -> None:
    ax.set(xlim=centre[0] + (-reach, reach), ylim=centre[1] + (-reach, reach), aspect="equal")
    ax.tick_params(labelsize=8)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
