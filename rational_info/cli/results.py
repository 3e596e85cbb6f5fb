"""The files that `audit` and `review` write."""

from pathlib import Path
from typing import TYPE_CHECKING

from rational_info.cli.console import plain, stdout
from rational_info.cli.inputs import Inputs
from rational_info.errors import InputError
from rational_info.files import write_files

if TYPE_CHECKING:
    from rational_info.detection import Audit
    from rational_info.reading import Source
    from rational_info.review.answers import Answer

SUSPECTS, REPORT = "suspects.csv", "report.html"


def check_targets(inputs: Inputs, export: Path | None = None) -> None:
    """Nothing that is written may replace a file that is read."""
    if export and export.suffix.lower() not in (".csv", ".parquet", ".npz"):
        raise InputError(f"Cannot tell the format of {export}. End the name in .csv or .parquet (for arrays, .npz).")
    read: list[Path | None] = [inputs.file, inputs.samples, inputs.answers_file]
    results = [inputs.out_folder / SUSPECTS, inputs.out_folder / REPORT]
    checks = [(result, "--out", read) for result in results] + [(export, "--export", [*read, *results])]
    for target, option, others in checks:
        for other in filter(None, others):
            if target and _same_file(target, other):
                raise InputError(f"Writing {target} would replace {other}. Choose another {option}.")


def write(inputs: Inputs, source: "Source", answers: "list[Answer]", export: Path | None = None) -> "Audit":
    """Write the audit after these answers, and return it."""
    with stdout.status("Writing"):
        from rational_info.report.document import render_report
        from rational_info.report.sheets import corrections, suspects, to_csv, write_arrays, write_table
        from rational_info.review.answers import dropped_ids, with_answers, with_drops

        result, title = with_answers(source.audit, answers), f"Label audit of {inputs.file.name}"
        contents = {
            SUSPECTS: to_csv(source.with_contents(with_drops(suspects(result, source.samples), answers))),
            REPORT: render_report(result, source.samples, title=title, dropped=dropped_ids(answers), strict=False),
        }
        if export and export.suffix.lower() == ".npz":
            write_arrays(result, export)
        elif export:
            write_table(with_drops(corrections(result, source.base_ids), answers), export)
        write_files(inputs.out_folder, contents)
    return result


def print_written(inputs: Inputs) -> None:
    stdout.print(plain(f"Wrote into {inputs.out_folder}: {SUSPECTS}, {REPORT}"))


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # one of them does not exist yet
        return first.absolute() == second.absolute()
