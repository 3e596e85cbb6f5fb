"""What the experiments' figures share."""

from io import BytesIO

from matplotlib.figure import Figure

from rational_info.report.plots import GREY


def titled(title: str, subtitle: str, height: float) -> Figure:
    """A figure 8 inches wide, whose top 0.65 inch holds its titles."""
    figure = Figure(figsize=(8, height))
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - 0.65 / height), w_pad=0.06, h_pad=0.06)
    figure.text(0.5, 1 - 0.28 / height, title, ha="center", fontsize=13, fontweight="bold")
    figure.text(0.5, 1 - 0.52 / height, subtitle, ha="center", color=GREY)
    return figure


def to_png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=200)
    return buffer.getvalue()
