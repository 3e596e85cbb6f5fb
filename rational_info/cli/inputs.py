"""The options that `audit` and `review` share, and reading the file and the answers that they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rational_info.cli.console import plain, stdout

if TYPE_CHECKING:
    from rational_info.reading import Source
    from rational_info.review.answers import Answer, AnswerLog

ANSWERS = "answers.jsonl"


def _column(name: str, holds: str) -> Any:
    return typer.Option(f"--{name}", metavar="COLUMN", help=f"The column of {holds}, if it is not called '{name}'.")


File = Annotated[Path, typer.Argument(metavar="FILE", help="A saved record or its folder, .npz, Parquet or CSV.")]
Logits = Annotated[bool, typer.Option("--logits", help="The predictions are logits, not probabilities.")]
Label = Annotated[str | None, _column("label", "labels")]
Id = Annotated[str | None, _column("id", "ids")]
Text = Annotated[str | None, _column("text", "text to show")]
Image = Annotated[str | None, _column("image", "images or their paths")]
Classes = Annotated[
    str | None,
    typer.Option(metavar="A,B,...", help="The class columns, such as 'prob_*'; for arrays, the classes in order."),
]
Samples = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table or .npz with each id's text or image, if FILE has none.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where answers and results are kept.", show_default="results/audit-NAME"),
]
SameIds = Annotated[
    bool, typer.Option("--same-ids", help="Use saved answers although FILE changed: each id is the same sample.")
]


def default_out(file: Path) -> Path:
    return Path("results", f"audit-{file.stem}")


def read(file: Path, classes: str | None, **options: Any) -> "Source":
    with stdout.status("Auditing"):
        from rational_info.reading import Options, read_source

        names = tuple(name.strip() for name in classes.split(",")) if classes else ()
        source = read_source(file, Options(classes=names, **options))
    stdout.print(plain(f"{file}: {source.description}"), style="dim")
    return source


def saved_answers(source: "Source", out: Path, same_ids: bool) -> "tuple[AnswerLog, list[Answer]]":
    """The folder's answers, and those of them that fit this file."""
    from rational_info.review.answers import AnswerLog

    log = AnswerLog(out / ANSWERS, source.fingerprint, same_ids)
    fitting = log.fitting(source.audit)
    if log.answers:
        used, unfit = sum(answer.action != "skip" for answer in fitting), len(log.answers) - len(fitting)
        left_out = f"; left out {unfit:,} whose sample is gone or has another label" if unfit else ""
        stdout.print(plain(f"Using {used:,} answer{'s' * (used != 1)} from {log.path}{left_out}"))
    return log, fitting
