"""``rational-info audit``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Column, Table

from rational_info.cli import inputs
from rational_info.cli.console import plain, short_errors, stdout
from rational_info.errors import InputError
from rational_info.experiments.output import write_files

if TYPE_CHECKING:
    from rational_info.detection import Audit
    from rational_info.reading import Source

_SUSPECTS, _REPORT = "suspects.csv", "report.html"
_PRINTED_SUSPECTS = 10


def audit(
    file: inputs.File,
    logits: inputs.Logits = False,
    label: inputs.Label = None,
    id: inputs.Id = None,
    text: inputs.Text = None,
    image: inputs.Image = None,
    classes: inputs.Classes = None,
    samples: inputs.Samples = None,
    out: inputs.Out = None,
    same_ids: inputs.SameIds = False,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every corrected label, as .csv or .parquet.")
    ] = None,
) -> None:
    """Find the wrong labels in a file of predictions, and write suspects.csv and report.html."""
    out = out or inputs.default_out(file)
    with short_errors():
        _check_targets([out / _SUSPECTS, out / _REPORT], export, [file, samples])
        source = inputs.read(file, classes, logits=logits, label=label, id=id, text=text, image=image, samples=samples)
        _, answers = inputs.saved_answers(source, out, same_ids)
        with stdout.status("Writing"):
            from rational_info.report.document import render_report
            from rational_info.report.sheets import to_csv, write_corrections
            from rational_info.review.answers import with_answers

            result = with_answers(source.audit, answers)
            contents = {
                _SUSPECTS: to_csv(source.with_contents(result.suspects())),
                _REPORT: render_report(result, source.samples, title=f"Label audit of {file.name}"),
            }
            if export:
                write_corrections(result, export)
            write_files(out, contents)
    _print_result(result, source)
    stdout.print(plain(f"Wrote into {out}: {', '.join(contents)}"))
    if export:
        stdout.print(plain(f"Wrote the corrected labels to {export}"))


def _check_targets(results: list[Path], export: Path | None, read: list[Path | None]) -> None:
    if export and export.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Cannot tell the format of {export}. Give --export a name that ends in .csv or .parquet.")
    checks = [(result, "--out", read) for result in results] + [(export, "--export", [*read, *results])]
    for target, option, others in checks:
        for other in filter(None, others):
            if target and _same_file(target, other):
                raise InputError(f"Writing {target} would replace {other}. Choose another {option}.")


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # one of them does not exist yet
        return first.absolute() == second.absolute()


def _print_result(result: "Audit", source: "Source") -> None:
    from rational_info.report.cards import cards

    stdout.print(f"\n{result.verdict()}", style="bold")
    for finding in result.findings:
        stdout.print(plain(f"Finding: {finding}"), style="yellow")
    ids = result.flagged_ids[:_PRINTED_SUSPECTS]
    if not len(ids):
        return
    numbers = (Column(heading, justify="right") for heading in ("Wrong", "Bits"))
    names = (Column(heading, overflow="fold") for heading in ("Id", "Label", "Likely"))
    table = Table(*names, *numbers, "Advice", box=box.SIMPLE_HEAD)
    shown = source.with_contents(result.suspects(len(ids)))
    if with_text := "text" in shown:
        table.add_column("Text", max_width=max(12, stdout.width - 62), no_wrap=True)
    for row, card in enumerate(cards(result, ids)):
        cells = [card.id, card.label, card.alternative, card.chance, card.bits, card.status]
        table.add_row(*map(plain, cells + ([shown["text"].iloc[row]] if with_text else [])))
    stdout.print(table)
