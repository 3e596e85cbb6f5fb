"""The figures of the memorization experiment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rational_info.experiments.figures import titled
from rational_info.experiments.memorization_data import CLEAN
from rational_info.experiments.memorization_methods import METHODS
from rational_info.experiments.memorization_settings import MemorizationSettings
from rational_info.report.plots import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION

Case = Mapping[str, Any]

_MEASURES = {
    "wrong_bits": "Wrong labels:\npredictive bits",
    "right_bits": "Right labels:\npredictive bits",
    "test_error": "Test error (%)",
}
_COURSES = {
    "Plain training": ("Filter alone", False, VERMILION, "--"),
    "Filter": ("Filter alone", True, BLUE, "-"),
    "Filter, threshold 2": ("Threshold 2", True, PURPLE, "-"),
    "Pull": ("Pull", False, ORANGE, "--"),
    "Pull and filter": ("Pull", True, GREEN, "-"),
}


def comparison(cases: Sequence[Case], settings: MemorizationSettings) -> Figure:
    """A panel for each dataset and noise, with a bar for each method and a dot for each seed."""
    rows, names = len(settings.datasets), list(cases[0]["methods"])
    subtitle = f"{cases[0]['train_size']:,} training images; {_seeds(settings, 'a dot for each')}"
    figure = titled("Test error after training through wrong labels", subtitle, height=1.2 + 2.6 * rows)
    panels = figure.subplots(rows, len(cases) // rows, sharex="row", sharey=True, squeeze=False)
    for ax, case in zip(panels.flat, cases, strict=True):
        for name, figures in case["methods"].items():
            row, errors = names.index(name), 100 * np.array(figures["test_errors"])
            ax.barh(row, errors.mean(), 0.7, color=BLUE if METHODS[name].is_ours else "#B0B0B0")
            ax.plot(errors, np.full(len(errors), row), ".", color="black", markersize=3)
            ax.annotate(f"{errors.mean():.1f}", (errors.max(), row), (4, -3), textcoords="offset points", fontsize=8)
        for name in names - case["methods"].keys():
            ax.annotate("not run", (0, names.index(name)), (4, -3), textcoords="offset points", fontsize=8, color=GREY)
        if case["noise"] != CLEAN:
            label = "Early stopping on clean labels"
            ax.axvline(100 * case["clean_test_error"], color=VERMILION, linestyle="--", linewidth=1, label=label)
        noise = "clean labels" if case["noise"] == CLEAN else f"{case['noise']} noise"
        ax.set_title(f"{_dataset(case)}\n{noise}", fontsize=10)
        ax.set(xlabel="Test error (%)", xmargin=0.2)
        ax.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_yticks(range(len(names)), [METHODS[name].title for name in names])
    panels[0, 0].invert_yaxis()
    return _with_legend(figure, panels[0, 0])


def reversal(courses: pd.DataFrame, case: Case, settings: MemorizationSettings) -> Figure:
    """The training labels' information, and test error, epoch by epoch from the optimum."""
    figure = titled("Training on from the early-stopping optimum", _subtitle(case, settings), height=4.1)
    for ax, measure in _panels(figure, sharey=False):
        for label, (variant, is_filtered, colour, style) in _COURSES.items():
            chosen = courses[(courses["variant"] == variant) & (courses["filter"] == is_filtered)]
            course = _in_units(chosen, measure).groupby(chosen["epoch"]).mean()
            ax.plot(course, style, color=colour, label=label)
        ax.axhline(course[0], color=GREY, linestyle=":", linewidth=1, label="The optimum")
        ax.set_xlabel("Further epochs")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _with_legend(figure, ax)


def variants(courses: pd.DataFrame, case: Case, settings: MemorizationSettings) -> Figure:
    """Where each variant ends, with the filter and without."""
    title = f"Variants of the filter, {settings.reversal_epochs} epochs after the optimum"
    figure = titled(title, _subtitle(case, settings), height=4.9)
    at_end = courses["epoch"] == settings.reversal_epochs
    marks = {
        "The optimum": (courses["epoch"] == 0, "|", GREY),
        "Without the filter": (at_end & ~courses["filter"], "x", VERMILION),
        "With the filter": (at_end & courses["filter"], "o", BLUE),
    }
    for ax, measure in _panels(figure, sharey=True):
        for label, (chosen, marker, colour) in marks.items():
            means = _in_units(courses, measure)[chosen].groupby(courses["variant"], sort=False).mean()
            ax.plot(means, means.index, marker, color=colour, markersize=12 if marker == "|" else 6, label=label)
        ax.grid(axis="y", color="#E6E6E6")
    ax.invert_yaxis()
    return _with_legend(figure, ax)


def _panels(figure: Figure, sharey: bool) -> list[tuple[Axes, str]]:
    panels = list(zip(figure.subplots(1, len(_MEASURES), sharey=sharey), _MEASURES, strict=True))
    for ax, measure in panels:
        ax.set_title(_MEASURES[measure], fontsize=10)
        ax.spines[["top", "right"]].set_visible(False)
    return panels


def _in_units(courses: pd.DataFrame, measure: str) -> pd.Series:
    return courses[measure] * (100 if measure == "test_error" else 1)


def _with_legend(figure: Figure, ax: Axes) -> Figure:
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _subtitle(case: Case, settings: MemorizationSettings) -> str:
    redrawn = f"{settings.uniform_fraction:.0%} of their labels redrawn"
    return f"{_dataset(case)}: {case['train_size']:,} training images, {redrawn}; {_seeds(settings, 'the mean')}"


def _dataset(case: Case) -> str:
    """Its name, without the size of the whole, of which only a part is trained on."""
    return case["dataset"].split(" (")[0].removeprefix("Full ")


def _seeds(settings: MemorizationSettings, shown: str) -> str:
    return "one seed" if settings.seeds == 1 else f"{shown} of {settings.seeds} seeds"
