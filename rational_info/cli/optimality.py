"""``rational-info optimality``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from rational_info.cli.console import short_errors, stdout
from rational_info.experiments.optimality_settings import OptimalitySettings
from rational_info.files import check_writable

_OPTIMALITY_OUT = Path("results/optimality")


def optimality(
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="YAML that overrides the settings it names, such as 'repeats: 20'."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the figures and summary.json go.")] = _OPTIMALITY_OUT,
) -> None:
    """Fit lines to data that no line can express, by Bayesian inference and by information optimality."""
    with short_errors():
        settings = OptimalitySettings.load(config)
        check_writable(out)
        with stdout.status("Starting") as status:
            from rational_info.experiments import optimality as experiment

            result = experiment.run(
                settings, lambda case, repeat: status.update(f"Fitting {case}, {repeat + 1} of {settings.repeats}")
            )
            status.update("Drawing")
            names = result.save(out)
    for case, methods in result.summary()["cases"].items():
        stdout.print(_comparison(case, methods, experiment.METHODS))
    stdout.print(
        f"Means ± standard deviations over {settings.repeats} repeats, on test labels.\n"
        "Gain is over Bayesian inference with the noise inferred.\n"
        f"Wrote into {out}: {', '.join(names)}"
    )


def _comparison(case: str, methods: Mapping[str, Any], names: Mapping[str, str]) -> Table:
    table = Table("Method", "Noise", box=box.SIMPLE_HEAD, title=case.capitalize())
    for heading in "Bits", "Gain", "90% covers":
        table.add_column(heading, justify="right")
    for method, noises in methods.items():
        for noise, figures in noises.items():
            table.add_row(
                names[method],
                noise,
                "{mean:.3f}".format_map(figures["predictive_bits"]),
                "{mean:+.3f} ± {std:.3f}".format_map(figures["gain_bits"]),
                "{mean:.1%} ± {std:.1%}".format_map(figures["coverage"]),
            )
    return table
