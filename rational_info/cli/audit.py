"""``rational-info audit``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Column, Table

from rational_info.cli import results
from rational_info.cli.console import plain, short_errors, stdout
from rational_info.cli.inputs import Inputs, with_inputs
from rational_info.errors import InputError

if TYPE_CHECKING:
    from rational_info.detection import Audit
    from rational_info.reading import Source
    from rational_info.review.answers import Answer

_PRINTED_SUSPECTS = 10


@with_inputs
def audit(
    inputs: Inputs,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every corrected label, as .csv, .parquet or .npz.")
    ] = None,
) -> None:
    """Find the wrong labels in a file of predictions, and write suspects.csv and report.html."""
    with short_errors():
        if inputs.answers and not inputs.answers.exists():
            raise InputError(f"Cannot read {inputs.answers}: there is no such file. Check the name given to --answers.")
        results.check_targets(inputs, export)
        source = inputs.read()
        _, given = inputs.saved_answers(source)
        result = results.write(inputs, source, given, export)
    _print_result(result, source, given)
    results.print_written(inputs)
    if export:
        stdout.print(plain(f"Wrote the corrected labels to {export}"))


def _print_result(result: "Audit", source: "Source", answers: "list[Answer]") -> None:
    import pandas as pd

    from rational_info.report.cards import cards, headings
    from rational_info.review.answers import dropped_ids

    stdout.print(f"\n{result.verdict()}", style="bold")
    for finding in result.findings:
        stdout.print(plain(f"Finding: {finding}"), style="yellow")
    ids = result.flagged_ids[:_PRINTED_SUSPECTS]
    if not len(ids):
        return
    columns = (
        Column(heading, justify="right") if heading in ("Wrong", "Bits") else Column(heading, overflow="fold")
        for heading in headings(result)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    shown = source.with_contents(pd.DataFrame({"id": ids}))
    if with_text := "text" in shown:
        table.add_column("Text", max_width=max(12, stdout.width - (62 if result.one_label_each else 80)), no_wrap=True)
    for row, card in enumerate(cards(result, ids, dropped=dropped_ids(answers))):
        table.add_row(*map(plain, card.cells + ([shown["text"].iloc[row]] if with_text else [])))
    stdout.print(table)
