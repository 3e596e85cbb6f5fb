"""Each method's predictive bands, over the test rows of the first repeat."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from rational_info.experiments.figures import titled, to_png
from rational_info.experiments.optimality import INTERVAL, METHODS, NOISES, Fit, Result, Trial
from rational_info.experiments.optimality_data import SYNTHETIC
from rational_info.report.plots import BLUE, GREY, ORANGE

_TITLES = {
    "curve": "A line through a curve",
    "skewed": "A line through skewed noise",
    "heteroscedastic": "A line through noise that grows with the input",
    "cars": "Miles per gallon, linear in seven traits of a car",
    "diabetes": "Progress of diabetes, linear in ten measurements",
}
_BANDS = {"90% interval": (INTERVAL, 0.25), "50% interval": ((0.25, 0.75), 0.4)}
_MOST_POINTS = 400


def draw_all(result: Result) -> dict[str, bytes]:
    """PNG files by name."""
    return {f"{case}.png": to_png(bands(case, trials[0])) for case, trials in result.trials.items()}


def bands(case: str, trial: Trial) -> Figure:
    inputs, labels = trial.test
    subtitle = f"Predictive information per label, and coverage of the 90% interval, on {len(labels):,} test labels"
    figure = titled(_TITLES[case], subtitle, height=6.5)
    if case in SYNTHETIC:
        places, name = inputs[:, 0], "Input"
        where = torch.linspace(places.min(), places.max(), 80)
        shown = where[:, None]
    else:
        order = trial.fits["bayes", "inferred"].predict(inputs).mean.argsort()
        places, name = order.argsort() + 1, "Test rows, by linear prediction"
        where, shown = places[order], inputs[order]
    low, high = labels.quantile(torch.tensor([0.002, 0.998])).tolist()
    limits = low - 0.3 * (high - low), high + 0.2 * (high - low)
    axes = figure.subplots(len(NOISES), len(METHODS), sharex=True, sharey=True)
    for (method, noise), fit in trial.fits.items():
        ax = axes[NOISES.index(noise), list(METHODS).index(method)]
        _draw_bands(ax, fit, where, shown, limits, BLUE if method == "optimality" else ORANGE, case not in SYNTHETIC)
        ax.plot(places[:_MOST_POINTS], labels[:_MOST_POINTS], ".", color=GREY, markersize=2, label="Test label")
        scores = f"{fit.predictive_bits:.2f} bits, {fit.coverage:.0%} covered".replace("-", "−")
        ax.set_title(scores, fontsize=9, color=GREY, pad=4)
        ax.set(xmargin=0.01, ylim=limits)
        ax.tick_params(labelsize=8)
    for ax, title in zip(axes[0], METHODS.values(), strict=True):
        ax.annotate(title, (0.5, 1), (0, 19), "axes fraction", "offset points", ha="center", fontweight="bold")
    for ax, noise in zip(axes[:, 0], NOISES, strict=True):
        ax.set_ylabel(f"Noise {noise}\nStandardized label")
    axes[-1, 1].set_xlabel(name)
    figure.legend(*axes[-1, -1].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_bands(
    ax: Axes, fit: Fit, where: Tensor, inputs: Tensor, limits: tuple[float, float], colour: str, is_stepped: bool
) -> None:
    prediction, heights = fit.predict(inputs), torch.linspace(*limits, 150)
    cdfs = torch.stack([prediction.cdf(height) for height in heights], dim=1)

    def quantile(level: float) -> list[float]:
        return [float(np.interp(level, cdf, heights)) for cdf in cdfs]

    for name, (levels, alpha) in _BANDS.items():
        low, high = map(quantile, levels)
        ax.fill_between(where, low, high, step="mid" if is_stepped else None, color=(colour, alpha), lw=0, label=name)
    ax.plot(where, quantile(0.5), color=colour, lw=1, drawstyle="steps-mid" if is_stepped else None, label="Median")
