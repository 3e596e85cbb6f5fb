"""An audit as HTML: a self-contained report, and a summary for notebooks."""

from collections.abc import Collection
from io import BytesIO
from os import PathLike
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from rational_info.detection import Audit
from rational_info.files import replacing
from rational_info.report.cards import cards
from rational_info.report.images import data_uri
from rational_info.report.plots import plot_histogram
from rational_info.report.samples import Previews

_MOST_SUSPECTS = 120
_FEWEST_SUSPECTS = 12
_NOTEBOOK_SUSPECTS = 5
_TABLE_ROWS = 8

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
) -> bytes:
    """The report's HTML. `Audit.report` and `cards` explain the arguments."""
    flagged = int(audit.flagged.sum())
    if count is None:
        count = min(flagged, _MOST_SUSPECTS) or _FEWEST_SUSPECTS
    suspects = cards(audit, audit.worst(count), Previews(samples, audit.ids, pixels=192, characters=400), dropped)
    page = templates.get_template("report.html").render(
        audit=audit,
        title=title,
        flagged=flagged,
        histogram=_histogram(audit),
        pairs=audit.confused_pairs(_TABLE_ROWS).to_dict("records"),
        classes=audit.class_noise().head(_TABLE_ROWS).to_dict("records"),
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
    return templates.get_template("summary.html").render(audit=audit, suspects=suspects)


def _histogram(audit: Audit) -> str:
    groups = {"Not flagged": audit.labelled & ~audit.flagged, "Flagged": audit.flagged}
    figure, buffer = Figure(figsize=(5.6, 3.2), layout="constrained"), BytesIO()
    plot_histogram({name: audit.predictive[rows] for name, rows in groups.items()}, ax=figure.add_subplot())
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri("image/svg+xml", buffer.getvalue())
