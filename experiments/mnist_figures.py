"""The figures of the MNIST experiment. Each names the data it shows."""

import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from rational_info.experiments.classifier import Training
from rational_info.experiments.figures import titled
from rational_info.report import plot_histogram, plot_partition
from rational_info.report.plots import BLUE, GREY, VERMILION

_GALLERY_COLUMNS = 8


def histogram(groups: dict[str, pd.DataFrame], dataset: str) -> Figure:
    """The paper's Figure 10."""
    figure = titled("Predictive information of original and mismatched test labels", dataset, height=4.8)
    bits = {f"{name.capitalize()} labels": samples["predictive_bits"] for name, samples in groups.items()}
    return plot_histogram(bits, ax=figure.add_subplot())


def gallery(name: str, samples: pd.DataFrame, images: Tensor, dataset: str) -> Figure:
    """The paper's Figures 11 and 12: the digits whose labels have the least information, and the most."""
    figure = titled(f"{name.capitalize()} labels at the extremes of predictive information", dataset, height=4.3)
    ranked = samples.sort_values("predictive_bits", kind="stable")
    rows = {"Lowest": ranked.head(_GALLERY_COLUMNS), "Highest": ranked.tail(_GALLERY_COLUMNS)}
    for axes, (extreme, shown) in zip(figure.subplots(2, _GALLERY_COLUMNS), rows.items(), strict=True):
        axes[0].set_ylabel(extreme, fontweight="bold")
        for ax in axes[len(shown) :]:
            ax.set_axis_off()
        for ax, sample in zip(axes, shown.itertuples(), strict=False):
            ax.imshow(images[sample.id].numpy(), cmap="gray_r", vmin=0, vmax=255, interpolation="nearest")
            ax.set(xticks=[], yticks=[])
            ax.spines[:].set_color("#BBBBBB")
            was = "" if sample.label == sample.original_label else f"\nOriginally {sample.original_label}"
            ax.set_title(f"Label {sample.label}{was}\nPredicted {sample.predicted}", fontsize=9)
            bits = f"{sample.predictive_bits:.1f} bits".replace("-", "−")
            ax.set_xlabel(bits, color=VERMILION if sample.predictive_bits < 0 else BLUE, fontsize=9, fontweight="bold")
    return figure


def partition(training: Training, dataset: str) -> Figure:
    """The validation labels' information over training, whole and with the trained epochs magnified."""
    figure = titled("Predictive and residual information over training", dataset, height=4.2)
    epochs = pd.DataFrame(training.epochs)
    whole, magnified = figure.subplots(1, 2)
    for ax, title in (whole, "Validation labels"), (magnified, "The top, magnified"):
        plot_partition(epochs["predictive_bits"], epochs["residual_bits"], epochs=epochs["number"], ax=ax)
        ax.axvline(training.best_epoch, color=GREY, linestyle=":", clip_on=False, label="Weights kept")
        ax.set_title(title, fontsize=10)
        ax.get_legend().remove()
    trained = epochs[1:]
    margin = 0.1 * trained["residual_bits"].max()
    total = (trained["predictive_bits"] + trained["residual_bits"]).max()
    magnified.set(ylim=(trained["predictive_bits"].min() - margin, total + margin / 2), ylabel="")
    figure.legend(*whole.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure
