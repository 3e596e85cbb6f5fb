"""``rational-info gaussian``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from rational_info.cli.console import short_errors, stdout
from rational_info.experiments.gaussian_settings import GaussianSettings
from rational_info.files import check_writable

_GAUSSIAN_OUT = Path("results/gaussian")


def gaussian(
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="YAML that overrides the settings it names, such as 'runs: 1000'."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the figures and summary.json go.")] = _GAUSSIAN_OUT,
) -> None:
    """Infer a Gaussian mean a million times, and see later data revise what the first inference taught."""
    with short_errors():
        settings = GaussianSettings.load(config)
        check_writable(out)
        with stdout.status("Simulating"):
            from rational_info.experiments import gaussian as experiment

            result = experiment.run(settings)
        with stdout.status("Drawing"):
            names = result.save(out)
    for case, rows in experiment.worked_tables().items():
        stdout.print(_worked_table(case, rows))
    summary = result.summary()
    stdout.print(_views(summary))
    stdout.print(
        f"Mutual information: {summary['mutual_information_bits']:.3f} bits. "
        f"Least in the first view: {summary['first_view_min_bits']:.3f} bits.\n"
        f"The inconsistent run has {summary['example_bits']['inconsistent'][1]:.2f} bits in its second view. "
        f"A genuine run falls that low with probability at most {summary['inconsistent_probability_bound']:.1e}.\n"
        f"Wrote into {out}: {', '.join(names)}"
    )


def _worked_table(case: str, rows: Mapping[str, Sequence[float]]) -> Table:
    table = Table("Bits", box=box.SIMPLE_HEAD, title=case)
    for label in "Claimed", "Corrected":
        for heading in f"{label}\nprediction", "residual", "sum":
            table.add_column(heading, justify="right")
    for measure, values in rows.items():
        table.add_row(measure, *(f"{value:.2f}" for value in values))
    return table


def _views(summary: Mapping[str, Any]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, title=f"First inference, {summary['settings']['runs']:,} runs")
    for heading in "Samples in view", "Mean (bits)", "Negative":
        table.add_column(heading, justify="right")
    for count, mean, negative in zip(
        summary["samples"], summary["mean_bits"], summary["negative_fraction"], strict=True
    ):
        table.add_row(f"{count:,}", f"{mean:.3f}", f"{negative:.3%}")
    return table
