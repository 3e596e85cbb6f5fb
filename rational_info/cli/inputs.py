"""The options that `audit` and `review` share, and reading the file and the answers that they name."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rational_info.cli.console import plain, stdout
from rational_info.errors import InputError

if TYPE_CHECKING:
    from rational_info.reading import Source
    from rational_info.review.answers import Answer, AnswerLog


def _column(name: str, holds: str) -> Any:
    return typer.Option(f"--{name}", metavar="COLUMN", help=f"The column of {holds}, if it is not called '{name}'.")


File = Annotated[Path, typer.Argument(metavar="FILE", help="A saved record or its folder, .npz, Parquet or CSV.")]
Task = Annotated[
    Literal["multiclass", "multilabel", "regression"],
    typer.Option(metavar="KIND", help="multiclass (which includes tokens and pixels), multilabel or regression."),
]
Logits = Annotated[bool, typer.Option("--logits", help="The predictions are logits, not probabilities.")]
Label = Annotated[str | None, _column("label", "labels")]
Id = Annotated[str | None, _column("id", "ids")]
Text = Annotated[str | None, _column("text", "text to show")]
Image = Annotated[str | None, _column("image", "images or their paths")]
Score = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="The one column of predictions: of a regression, or for the second of two classes."
    ),
]
Classes = Annotated[
    str | None,
    typer.Option(metavar="A,B,...", help="The class columns, such as 'prob_*'; or the classes, in order."),
]
IgnoreIndex = Annotated[int, typer.Option(metavar="N", help="The label that stands for no label, such as 255.")]
Samples = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table or .npz with each id's text or image, if FILE has none.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where the results are written.", show_default="results/audit-NAME"),
]
Answers = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Where the answers of review are kept.", show_default="FILE.answers.jsonl"),
]
SameIds = Annotated[
    bool, typer.Option("--same-ids", help="Use saved answers although FILE changed: each id is the same sample.")
]


def default_out(file: Path) -> Path:
    return Path("results", f"audit-{file.resolve().stem}")


def default_answers(file: Path, out: Path) -> Path:
    """Beside the file, where both commands find them from any folder. Only if that is read-only, in `out`."""
    file = file.resolve()
    beside = file.parent / f"{file.name}.answers.jsonl"
    return beside if os.path.exists(beside) or os.access(file.parent, os.W_OK) else out / beside.name


def read(file: Path, classes: str | None, **options: Any) -> "Source":
    with stdout.status("Auditing"):
        from rational_info.reading import Options, read_source

        names = tuple(name.strip() for name in classes.split(",")) if classes else ()
        source = read_source(file, Options(classes=names, **options))
    stdout.print(plain(f"{file}: {source.description}"), style="dim")
    return source


def saved_answers(source: "Source", path: Path, same_ids: bool) -> "tuple[AnswerLog, list[Answer]]":
    """The saved answers, and those of them that fit this file."""
    from rational_info.review.answers import AnswerLog, is_reviewable

    if same_ids and not os.path.exists(path):
        raise InputError(f"There are no answers in {path} for --same-ids to use. Name their file with --answers.")
    # Hashing is most of the work where a file has many pixels, and no answer is about those.
    log = AnswerLog(path, source.fingerprint if is_reviewable(source.audit) else "", same_ids)
    fitting = log.fitting(source.audit)
    if log.answers:
        used, unfit = sum(answer.action != "skip" for answer in fitting), len(log.answers) - len(fitting)
        left_out = f"; left out {unfit:,} whose sample is gone or has another label" if unfit else ""
        stdout.print(plain(f"Using {used:,} answer{'s' * (used != 1)} from {log.path}{left_out}"))
    elif is_reviewable(source.audit):
        stdout.print(plain(f"No answers yet in {log.path}"), style="dim")
    return log, fitting
