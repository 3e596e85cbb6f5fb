"""The options that `audit` and `review` share, and reading the file and the answers that they name."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rational_info.cli.console import plain, stdout
from rational_info.errors import InputError

if TYPE_CHECKING:
    from rational_info.reading import Source
    from rational_info.review.answers import Answer, AnswerLog


class Task(StrEnum):
    """Typer 0.16 takes no `Literal`."""

    MULTICLASS = "multiclass"
    MULTILABEL = "multilabel"
    REGRESSION = "regression"


def _column(name: str, holds: str) -> Any:
    return typer.Option(f"--{name}", metavar="COLUMN", help=f"The column of {holds}, if it is not called '{name}'.")


@dataclass(frozen=True)
class Inputs:
    """A field for each shared option."""

    file: Annotated[Path, typer.Argument(metavar="FILE", help="A saved record or its folder, .npz, Parquet or CSV.")]
    task: Annotated[
        Task,
        typer.Option(metavar="KIND", help="multiclass (which includes tokens and pixels), multilabel or regression."),
    ] = Task.MULTICLASS
    logits: Annotated[bool, typer.Option("--logits", help="The predictions are logits, not probabilities.")] = False
    label: Annotated[str | None, _column("label", "labels")] = None
    id: Annotated[str | None, _column("id", "ids")] = None
    text: Annotated[str | None, _column("text", "text to show")] = None
    image: Annotated[str | None, _column("image", "images or their paths")] = None
    score: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="The one column or array of predictions: a regression's, or the second class's."
        ),
    ] = None
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="The class columns, such as 'prob_*'; or the classes, in order."),
    ] = None
    ignore_index: Annotated[
        int, typer.Option(metavar="N", help="The label that stands for no label, such as 255.")
    ] = -100
    samples: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table or .npz with each id's text or image, if FILE has none."),
    ] = None
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the results are written.", show_default="results/audit-NAME"),
    ] = None
    answers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where the answers of review are kept.", show_default="FILE.answers.jsonl"),
    ] = None
    same_ids: Annotated[
        bool, typer.Option("--same-ids", help="Use saved answers although FILE changed: each id is the same sample.")
    ] = False

    @property
    def out_folder(self) -> Path:
        return self.out or Path("results", f"audit-{self.file.resolve().stem}")

    @property
    def answers_file(self) -> Path:
        """By default beside the file, where both commands find it from any folder; if that is read-only, in `out`."""
        file = self.file.resolve()
        beside = file.parent / f"{file.name}.answers.jsonl"
        is_usable = os.path.exists(beside) or os.access(file.parent, os.W_OK)
        return self.answers or (beside if is_usable else self.out_folder / beside.name)

    def read(self) -> "Source":
        with stdout.status("Auditing"):
            from rational_info.reading import Options, read_source

            options = {field.name: getattr(self, field.name) for field in fields(Options)}
            options["task"] = self.task.value
            options["classes"] = tuple(name.strip() for name in self.classes.split(",")) if self.classes else ()
            source = read_source(self.file, Options(**options))
        stdout.print(plain(f"{self.file}: {source.description}"), style="dim")
        return source

    def saved_answers(self, source: "Source") -> "tuple[AnswerLog, list[Answer]]":
        """The saved answers, and those of them that fit this file."""
        from rational_info.review.answers import AnswerLog, is_reviewable

        path = self.answers_file
        if self.same_ids and not os.path.exists(path):
            raise InputError(f"There are no answers in {path} for --same-ids to use. Name their file with --answers.")
        # Hashing is most of the work where a file has many pixels, and no answer is about those.
        log = AnswerLog(path, source.fingerprint if is_reviewable(source.audit) else "", self.same_ids)
        fitting = log.fitting(source.audit)
        if log.answers:
            used, unfit = sum(answer.action != "skip" for answer in fitting), len(log.answers) - len(fitting)
            left_out = f"; left out {unfit:,} whose sample is gone or has another label" if unfit else ""
            stdout.print(plain(f"Using {used:,} answer{'s' * (used != 1)} from {path}{left_out}"))
        elif is_reviewable(source.audit):
            stdout.print(plain(f"No answers yet in {path}"), style="dim")
        return log, fitting


def with_inputs(command: Callable[..., None]) -> Callable[..., None]:
    """Typer takes options from a signature alone, so show it the fields of `Inputs` for the first parameter."""
    shared = signature(Inputs).parameters
    _, *own = signature(command).parameters.values()

    @wraps(command)
    def spread(**options: Any) -> None:
        command(Inputs(**{name: options.pop(name) for name in shared}), **options)

    spread.__signature__ = Signature([*shared.values(), *own])  # type: ignore[attr-defined]
    return spread
