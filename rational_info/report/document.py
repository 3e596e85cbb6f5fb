"""An audit as HTML: a self-contained report, and a summary for notebooks."""

import math
from collections.abc import Callable, Collection
from io import BytesIO
from os import PathLike
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from rational_info.detection import Audit
from rational_info.errors import InputError
from rational_info.files import replacing
from rational_info.report.cards import Card, cards, headings, kind
from rational_info.report.images import data_uri
from rational_info.report.plots import plot_histogram, plot_predictions
from rational_info.report.samples import Previews
from rational_info.report.words import LINE_UP

_MOST_SUSPECTS, _MOST_MASKS = 120, 30
_FEWEST_SUSPECTS = 12
_NOTEBOOK_SUSPECTS = 5
_TABLE_ROWS, _TAG_ROWS = 8, 100
_MOST_BITS = 50
_MOST_COUNTED, _MOST_DRAWN = 1_000_000, 20_000

templates = Environment(
    loader=PackageLoader("rational_info.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {"count": "{:,.0f}".format, "percent": "{:.1%}".format}


def render_report(
    audit: Audit,
    samples: Any = None,
    *,
    title: str = "Label audit",
    count: int | None = None,
    dropped: Collection[Any] = (),
    strict: bool = True,
) -> bytes:
    """The report's HTML. `Audit.report` and `cards` explain the arguments; `strict` refuses the wrong words."""
    shown, flagged = kind(audit), int(audit.sample_flagged.sum())
    if count is None:
        count = min(flagged, _MOST_MASKS if shown == "pixels" else _MOST_SUSPECTS) or _FEWEST_SUSPECTS
    suspects = cards(audit, audit.worst(count), Previews(samples, audit.ids), dropped)
    if strict and shown == "tokens":
        _check_words(suspects)
    page = templates.get_template("report.html").render(
        audit=audit,
        kind=shown,
        recorded=audit.sample(audit.ids[0]).places is not None,
        title=title,
        flagged=flagged,
        answers=sum(map(np.count_nonzero, _as_parts(audit.reviewed))),
        histogram=_histogram(audit),
        scatter=_scatter(audit) if shown == "numbers" else None,
        pairs=audit.confused_pairs(_TABLE_ROWS).to_dict("records") if audit.task == "multiclass" else [],
        classes=audit.class_noise().head(_TAG_ROWS if shown == "tags" else _TABLE_ROWS).to_dict("records")
        if shown != "numbers"
        else [],
        suspects=suspects,
    )
    return page.encode(errors="replace")


def write_report(
    audit: Audit, path: str | PathLike[str], samples: Any = None, *, title: str, count: int | None = None
) -> None:
    content = render_report(audit, samples, title=title, count=count)
    with replacing(path) as file:
        file.write(content)


def render_summary(audit: Audit) -> str:
    suspects = cards(audit, audit.worst(_NOTEBOOK_SUSPECTS))
    return templates.get_template("summary.html").render(audit=audit, headings=headings(audit), suspects=suspects)


def _check_words(suspects: list[Card]) -> None:
    """A few odd sentences say so on the page. If most do not line up, those that do are likely to by chance."""
    odd = [card for card in suspects if card.preview.problem]
    if len(odd) > len(suspects) / 2:
        raise InputError(f"In sample {odd[0].id}, {odd[0].preview.problem}. {LINE_UP}")


def _histogram(audit: Audit) -> tuple[str, str]:
    (bits, labelled, flagged), note = _picked([audit.predictive, audit.labelled, audit.flagged], _MOST_COUNTED)
    if audit.task == "regression" and (np.abs(bits) > _MOST_BITS).any():  # a density has no bound, unlike a softmax
        bits, note = bits.clip(-_MOST_BITS, _MOST_BITS), f"{note} Values are cut off at ±{_MOST_BITS} bits."
    groups = {"Not flagged": bits[labelled & ~flagged], "Flagged": bits[flagged]}
    return _picture(lambda ax: plot_histogram(groups, ax=ax)), note


def _scatter(audit: Audit) -> tuple[str, str]:
    values, note = _picked([audit.labels, audit.alternative, audit.flagged], _MOST_DRAWN)
    return _picture(lambda ax: plot_predictions(*values, ax=ax)), note


def _picked(arrays: list[Any], most: int) -> tuple[list[np.ndarray], str]:
    """These arrays of the labels' shape, flat. Beyond `most` labels only a random share, and a note that says so."""
    flat = [np.concatenate(values, axis=None) if isinstance(values, list) else values.reshape(-1) for values in arrays]
    if len(flat[0]) <= most:
        return flat, ""
    step = math.ceil(len(flat[0]) / most)
    starts = step * np.arange(len(flat[0]) // step)
    rows = starts + np.random.default_rng(0).integers(step, size=len(starts))
    return [values[rows] for values in flat], f"Drawn from one label in {step:,}, chosen at random."


def _as_parts(values: Any) -> list[np.ndarray]:
    return values if isinstance(values, list) else [values]


def _picture(draw: Callable[[Any], Any]) -> str:
    figure, buffer = Figure(figsize=(5.6, 3.2), layout="constrained"), BytesIO()
    draw(figure.add_subplot())
    figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return data_uri("image/svg+xml", buffer.getvalue())
