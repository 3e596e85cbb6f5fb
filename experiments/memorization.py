"""Training through wrong labels: the gradient filter and the doubting loss beside the usual remedies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from rational_info.errors import InputError
from rational_info.experiments import memorization_figures
from rational_info.experiments.digits import Splits
from rational_info.experiments.figures import to_png
from rational_info.experiments.memorization_data import CLEAN, pose
from rational_info.experiments.memorization_methods import METHODS, Trials
from rational_info.experiments.memorization_reversal import follow_variants
from rational_info.experiments.memorization_settings import MemorizationSettings
from rational_info.experiments.memorization_training import error
from rational_info.files import to_json, write_files

Row = dict[str, Any]

_ON_CLEAN_LABELS = "early_stopping", "gradient_filter", "doubting_loss"  # the reference, and what ours cost beside it


@dataclass(frozen=True)
class Result:
    """`runs` has a row for each dataset, noise, seed and method, and `courses` those of `follow_variants`."""

    settings: MemorizationSettings
    runs: pd.DataFrame
    courses: pd.DataFrame
    left_out: dict[str, str]

    def cases(self) -> list[Row]:
        """For each dataset and noise: each method's figures, and how much of the gap to clean labels ours close."""
        cases = []
        for (dataset, noise), runs in self.runs.groupby(["dataset", "noise"], sort=False):
            methods = {name: _over_seeds(seeds) for name, seeds in runs.groupby("method", sort=False)}
            cases.append(
                {"dataset": dataset, "noise": noise, "train_size": int(runs["train_size"].iloc[0]), "methods": methods}
            )
        clean = {case["dataset"]: case["methods"]["early_stopping"] for case in cases if case["noise"] == CLEAN}
        return [
            case if case["noise"] == CLEAN else case | _gap(case["methods"], clean[case["dataset"]]["test_error"])
            for case in cases
        ]

    def summary(self) -> Row:
        """Errors are fractions. A method's own `test_error` is its mean over the runs with wrong labels."""
        noisy = self.runs[self.runs["noise"] != CLEAN].groupby("method", sort=False)["test_error"].mean()
        return {
            "methods": {name: {"test_error": test_error} for name, test_error in noisy.items()},
            "left_out": self.left_out,
            "cases": self.cases(),
            "settings": asdict(self.settings),
        }

    def save(self, out: Path) -> list[str]:
        """Write the figures, the runs and the summary into ``out``, and return the files' names."""
        contents = {"comparison.png": to_png(memorization_figures.comparison(self.cases(), self.settings))}
        if len(self.courses):
            first = self.cases()[0]
            contents["reversal.png"] = to_png(memorization_figures.reversal(self.courses, first, self.settings))
            contents["variants.png"] = to_png(memorization_figures.variants(self.courses, first, self.settings))
            contents["reversal.csv"] = self.courses.to_csv(index=False).encode()
        contents["runs.csv"] = self.runs.to_csv(index=False).encode()
        contents["summary.json"] = to_json(self.summary())
        write_files(out, contents)
        return list(contents)


def run(
    datasets: Sequence[Splits], settings: MemorizationSettings, on_step: Callable[[str], None] = lambda step: None
) -> Result:
    """Compare the methods on each dataset, and follow the filter's variants on the first, under uniform noise."""
    if settings.accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("Setting 'accelerator' is cuda, but PyTorch finds no CUDA device. Use cpu.")
    left_out = {} if find_spec("cleanlab") else {"cleanlab": "it needs `pip install cleanlab`"}
    methods = [name for name in METHODS if name not in left_out]
    runs: list[Row] = []
    courses: list[Row] = []
    for splits in datasets:
        for noise in *settings.noises, CLEAN:
            runs += compare(splits, noise, _ON_CLEAN_LABELS if noise == CLEAN else methods, settings, on_step)
    for seed in _seeds(settings) if settings.variants else ():
        on_step(f"{datasets[0].name}, seed {seed}: variants of the gradient filter")
        courses += follow_variants(pose(datasets[0], "uniform", seed, settings))
    return Result(settings, pd.DataFrame(runs), pd.DataFrame(courses), left_out)


def compare(
    splits: Splits, noise: str, methods: Sequence[str], settings: MemorizationSettings, on_step: Callable[[str], None]
) -> Iterator[Row]:
    """The first seed's validation labels choose each method's option, which the other seeds keep."""
    candidates = {name: METHODS[name].candidates for name in methods}
    for seed in _seeds(settings):
        task, _, test = pose(splits, noise, seed, settings)
        trials = Trials(task)
        for name in methods:
            on_step(f"{splits.name}, {noise} labels, seed {seed}: {METHODS[name].title}")
            fits = {value: METHODS[name].train(trials, value) for value in candidates[name]}
            value, best = min(fits.items(), key=lambda item: item[1].validation_error)
            candidates[name] = (value,)
            yield {
                "dataset": splits.name,
                "noise": noise,
                "train_size": len(task.train.labels),
                "seed": seed,
                "method": name,
                "option": f"{METHODS[name].option} = {value}",
                "validation_error": best.validation_error,
                "test_error": error(best.model, test),
            }


def _seeds(settings: MemorizationSettings) -> range:
    return range(settings.seed, settings.seed + settings.seeds)


def _over_seeds(runs: pd.DataFrame) -> Row:
    errors = runs["test_error"]
    return {
        "test_error": errors.mean(),
        "standard_deviation": errors.std() if len(errors) > 1 else None,
        "test_errors": errors.tolist(),
        "option": runs["option"].iloc[0],
    }


def _gap(methods: dict[str, Row], clean_error: float) -> Row:
    """The baseline to beat is the one that turned out best on the test set, which favours the baselines."""
    errors = {name: figures["test_error"] for name, figures in methods.items()}
    best = min((name for name in errors if not METHODS[name].is_ours), key=errors.__getitem__)
    gap = errors[best] - clean_error
    closed = {
        name: (errors[best] - errors[name]) / gap if gap > 0 else None for name in errors if METHODS[name].is_ours
    }
    return {"best_baseline": best, "clean_test_error": clean_error, "gap_closed": closed}


if __name__ == "__main__":
    import typer

    from rational_info.cli.memorization import memorization

    typer.run(memorization)
