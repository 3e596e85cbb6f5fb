"""The audit beside cleanlab."""

import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import rational_info as ri
from benchmarks.detection import calibration, cases, runs, scoring, speed

app = typer.Typer(help=__doc__, add_completion=False)
Cases = Annotated[Path, typer.Argument(help="A folder of .npz files, each with probs, labels and true_labels.")]


def read_cases(folder: Path) -> Iterator[dict[str, np.ndarray]]:
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        raise typer.BadParameter(f"There are no .npz files in {folder}.")
    return ({"name": path.stem} | dict(np.load(path)) for path in paths)


@app.command()
def generate(
    name: Annotated[str, typer.Argument(help="development, recorded or fresh")],
    images: Annotated[Path, typer.Argument(help="Fashion-MNIST's folder for fresh cases, else MNIST's.")],
    out: Path,
    count: int = 126,
) -> None:
    """Write simulated cases."""
    out.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        np.savez(out / f"{number:03}.npz", **cases.generate(name, number, images))


@app.command()
def accuracy(folder: Cases) -> None:
    """Mistakes with no answers and after 100 simulated ones, ranking and calibration."""
    results = {}
    for number, case in enumerate(read_cases(folder)):
        labels, probs = case["labels"].astype(int), case["probs"]
        figures = scoring.measure(ri.audit(labels, probs), labels, probs, labels != case["true_labels"])
        results[f"{number} {case['name']}"] = figures
    scoring.print_summary(pd.DataFrame(list(results.values()), index=list(results)))


@app.command()
def training(
    images: Annotated[Path | None, typer.Argument(help="A folder of IDX files. Without it: 1,000 clusters.")] = None,
    rows: int = 10_000,
    run: Annotated[list[str] | None, typer.Option(help="Which runs; all by default.")] = None,
    seed: int = 2,
) -> None:
    """One run under the callback against five-fold training."""
    from benchmarks.detection.training import RUNS, Run, compare

    for name in "lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric":
        logging.getLogger(f"{name}.utilities.rank_zero").disabled = True
    if images:
        compare(images, 500, Run(epochs=1), seed)  # so that neither side is charged for imports
    table = pd.DataFrame({name: compare(images, rows, RUNS[name], seed) for name in run or RUNS}).T
    print(table.assign(time=table["ours s"] / table["cleanlab s"]).round(3).to_string())
    print(f"score {scoring.geometric_mean(table['score']):.3f}")


@app.command()
def paces(images: Annotated[Path, typer.Argument(help="Fashion-MNIST's folder.")], count: int = 231) -> None:
    """The audit of fresh runs that learn at every pace, beside audits of their last epoch."""
    trained = (runs.train("fresh", number, images) for number in range(count))
    runs.print_summary(pd.DataFrame({f"{n} {run.name}": runs.measure(run) for n, run in enumerate(trained)}).T)


@app.command()
def time(rows: int = 1_000_000, classes: int = 10) -> None:
    """The audit and a review update against cleanlab's call."""
    speed.time_calls(rows, classes)


@app.command()
def memory(rows: int = 200_000, classes: int = 5000) -> None:
    """Peak memory on a memory-mapped file, which is written to the temporary folder."""
    speed.measure_memory(rows, classes)


@app.command()
def calibrate(out: Path, folders: list[Path]) -> None:
    """Learn one of the audit's priors from folders of cases. Needed after any change to its clues or signs."""
    lessons = [lesson for folder in folders for case in read_cases(folder) if (lesson := calibration.lesson(case))]
    out.write_text(calibration.as_json(calibration.learn(lessons)))


@app.command()
def calibrate_underfitted(
    out: Path, images: Annotated[Path, typer.Argument(help="MNIST's folder.")], count: int = 924
) -> None:
    """Learn the prior for underfitted records. Needed also after any change to the epoch weights or the refitting."""
    lessons = [lesson for number in range(count) if (lesson := runs.lesson(runs.train("development", number, images)))]
    out.write_text(calibration.as_json(calibration.learn(lessons)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the cases' models are stopped early on purpose
    app()
