from io import BytesIO

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from rational_info.report import plot_classes, plot_histogram, plot_map, plot_partition
from rational_info.report.plots import plot_predictions

pytestmark = pytest.mark.filterwarnings("error")

PLOTS = {
    "histogram": lambda bits, **options: plot_histogram(bits, **options),
    "partition": lambda bits, **options: plot_partition(bits, 3 - bits, **options),
    "classes": lambda bits, **options: plot_classes(np.arange(len(bits)), bits, 3, **options),
    "map": lambda bits, **options: plot_map(bits, np.zeros(len(bits)), **options),
    "predictions": lambda bits, **options: plot_predictions(bits, bits[::-1], bits < 0, **options),
}


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize("bits", [[], [0], [np.nan, -np.inf, -20, 1, np.inf]], ids=["none", "one", "awkward"])
def test_any_values_render_on_finite_axes(plot, bits):
    figure = PLOTS[plot](np.array(bits, dtype=float))
    figure.savefig(BytesIO(), format="raw", dpi=20)
    assert np.isfinite([figure.axes[0].get_xlim(), figure.axes[0].get_ylim()]).all()


@pytest.mark.parametrize("plot", PLOTS)
def test_draws_on_the_given_axes_and_changes_nothing_else(plot):
    style, bits, figure = matplotlib.rcParams.copy(), np.array([2.0, np.nan, -1.0]), Figure()
    ax = figure.subfigures(1, 2)[1].add_subplot()
    assert PLOTS[plot](bits, ax=ax) is figure
    assert ax.has_data()
    assert dict.__eq__(matplotlib.rcParams, style)  # plain indexing would choose a backend
    np.testing.assert_array_equal(bits, [2, np.nan, -1])


@pytest.mark.parametrize("centre", [-30, -1, 0.5, 30])
def test_histogram_counts_every_sample_on_its_side_of_zero(centre):
    bits = np.random.default_rng(0).normal(centre, 2, 1_000_000).astype(np.float32)
    counts, edges, _ = plot_histogram(bits).axes[0].patches[0].get_data()
    assert counts.sum() == len(bits)
    assert counts[edges[:-1] < 0].sum() == np.sum(bits < 0)


def test_histogram_describes_each_group_without_the_unseen():
    figure = plot_histogram({"kept": [3, 0, -6, np.nan, 1], "changed": [-np.inf, -np.inf, 1, np.inf]})
    assert legend(figure) == [
        "kept: n = 4, mean −0.50 bits, 25.00% negative",
        "changed: n = 4, 50.00% negative, 2 at −∞, 1 at +∞",
    ]


def test_partition_stacks_the_residual_on_a_negative_predictive_part():
    ax = plot_partition([-2, np.nan, 1], [5, np.nan, 2], epochs=[10, 20, 30]).axes[0]
    predictive, residual = (set(map(tuple, band.get_paths()[0].vertices)) for band in ax.collections)
    assert predictive == {(10, 0), (10, -2), (30, 0), (30, 1)}
    assert residual == {(10, -2), (10, 3), (30, 1), (30, 3)}
    assert ax.get_ylim()[0] < -2


def test_partition_of_one_epoch_has_an_area():
    assert plot_partition([2], [1]).axes[0].collections[0].get_paths()[0].get_extents().width == 1


def test_class_shares_are_ratios_of_sums_with_the_worst_first():
    labels, predictive, total = [0, 0, 0, 2, 3], [1, 1, np.nan, -1, -np.inf], [1, 3, 5, 4, 2]
    figure = plot_classes(labels, predictive, total, classes=["owl", "bat", "fox", "elk"])
    assert [name.get_text() for name in figure.axes[0].get_xticklabels()] == ["elk", "fox", "owl"]
    assert [bar.get_height() for bar in figure.axes[0].patches] == [0, -0.25, 0.5]
    assert legend(figure) == ["−∞"]


def test_many_classes_name_only_the_worst():
    labels = np.arange(1_000_000) % 1000
    ax = plot_classes(labels, -labels / 100, 10).axes[0]
    assert "999, 998, 997" in ax.get_xlabel()
    assert len(ax.get_xticks()) < 20


def test_one_wild_label_does_not_flatten_the_others():
    predictions = np.linspace(0, 1, 100)
    labels = np.append(predictions[:-2], [0.1, 1e6])
    figure = plot_predictions(labels, predictions, labels != predictions)
    assert legend(figure) == ["Not flagged", "Flagged", "Off the scale"]
    assert [len(line.get_xdata()) for line in figure.axes[0].lines[:3]] == [98, 1, 1]
    assert figure.axes[0].get_ylim()[1] < 5


def test_map_counts_every_sample_that_it_can_place():
    mean, variability = np.random.default_rng(0).exponential(size=(2, 1_000_000))
    mean[:3] = np.nan, -np.inf, -np.inf
    ax = plot_map(mean, variability).axes[0]
    assert ax.collections[0].get_array().sum() == len(mean) - 3
    assert "2 with infinite" in ax.get_title("right")
