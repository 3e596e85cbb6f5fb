"""The ``rational-info`` command: parsing and printing. A command imports its work when it runs, to keep help quick."""

import atexit
import gc
import io
import sys

import typer

from rational_info.cli import audit, gaussian, memorization, mnist, optimality, review

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.callback(help="What a model has learned from each label, in bits.")(lambda: None)
app.command()(audit.audit)
app.command()(review.review)
app.command()(mnist.mnist)
app.command()(gaussian.gaussian)
app.command()(memorization.memorization)
app.command()(optimality.optimality)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text may not fit the terminal's encoding
    # Importing PyTorch leaves a great many objects that never become garbage, yet each collection would visit them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app()
