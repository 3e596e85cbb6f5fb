"""Information optimality beside Bayesian inference, where the model family cannot express its data."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from rational_info import maximize_information, theory
from rational_info.experiments.optimality_bayes import Predictor, best_power, posterior
from rational_info.experiments.optimality_data import SYNTHETIC, TABLES, Rows, split
from rational_info.experiments.optimality_settings import OptimalitySettings
from rational_info.files import to_json, write_files

METHODS = {"bayes": "Bayesian inference", "annealed": "Annealed inference", "optimality": "Information optimality"}
NOISES = "fixed", "inferred"
INTERVAL = 0.05, 0.95


class Line(nn.Module):
    """The family of every method: a mean that is linear in the inputs, and one noise scale."""

    def __init__(self, features: int, noise: float | None) -> None:
        super().__init__()
        self.slopes, self.intercept = nn.Parameter(torch.zeros(features)), nn.Parameter(torch.zeros(()))
        self.log_noise = nn.Parameter(torch.tensor(noise or 1.0).log(), requires_grad=noise is None)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return inputs @ self.slopes + self.intercept, self.log_noise.exp()


class Fit(NamedTuple):
    """A method's predictions, and how they fare on test rows."""

    predict: Predictor
    predictive_bits: float
    coverage: float


class Trial(NamedTuple):
    test: Rows
    fits: dict[tuple[str, str], Fit]  #: by method and noise


@dataclass(frozen=True)
class Result:
    settings: OptimalitySettings
    trials: dict[str, list[Trial]]  #: by case, one for each repeat

    def summary(self) -> dict[str, Any]:
        return {
            "cases": {case: _summarize(trials) for case, trials in self.trials.items()},
            "settings": asdict(self.settings),
        }

    def save(self, out: Path) -> list[str]:
        """Write the figures and the summary into ``out``, and return the files' names."""
        from rational_info.experiments.optimality_figures import draw_all  # it imports this module

        contents = draw_all(self) | {"summary.json": to_json(self.summary())}
        write_files(out, contents)
        return list(contents)


def run(settings: OptimalitySettings, on_trial: Callable[[str, int], None] = lambda case, repeat: None) -> Result:
    trials: dict[str, list[Trial]] = {case: [] for case in (*SYNTHETIC, *TABLES)}
    for case, done in trials.items():
        for repeat in range(settings.repeats):
            on_trial(case, repeat)
            done.append(trial(case, settings.seed + repeat, settings))
    return Result(settings, trials)


def trial(case: str, seed: int, settings: OptimalitySettings) -> Trial:
    """Fit every method to the training rows alone, and score it on the test rows."""
    train, test = split(case, seed, settings.train_size, settings.test_size)
    fits: dict[tuple[str, str], Fit] = {}
    for name, noise in zip(NOISES, (settings.fixed_noise, None), strict=True):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            optimal = maximize_information(
                Line(train.inputs.shape[1], noise),
                lambda output: Normal(*output),
                *train,
                components=settings.components,
                draws=settings.draws,
                folds=settings.folds,
            )
        predictors: list[Predictor] = [
            posterior(train, noise),
            posterior(train, noise, best_power(train, noise)),
            optimal,
        ]
        fits |= {(method, name): score(predict, test) for method, predict in zip(METHODS, predictors, strict=True)}
    return Trial(test, fits)


def score(predict: Predictor, test: Rows) -> Fit:
    prediction = predict(test.inputs)
    ignoring_inputs = Normal(0.0, 1.0)  # the training labels' own mean and spread
    bits = theory.information(theory.Observed(test.labels), prediction, ignoring_inputs)
    levels = prediction.cdf(test.labels)
    return Fit(predict, float(bits.mean()), float((levels.clamp(*INTERVAL) == levels).double().mean()))


def _summarize(trials: list[Trial]) -> dict[str, Any]:
    """By method and noise. ``gain_bits`` is over Bayesian inference with the noise inferred, on the same rows."""

    def figures(key: tuple[str, str]) -> dict[str, Any]:
        pairs = [(one.fits[key], one.fits["bayes", "inferred"]) for one in trials]
        values = {
            "predictive_bits": [fit.predictive_bits for fit, _ in pairs],
            "gain_bits": [fit.predictive_bits - rival.predictive_bits for fit, rival in pairs],
            "coverage": [fit.coverage for fit, _ in pairs],
        }
        return {name: {"mean": mean(each), "std": stdev(each), "repeats": each} for name, each in values.items()}

    return {method: {noise: figures((method, noise)) for noise in NOISES} for method in METHODS}


if __name__ == "__main__":
    import typer

    from rational_info.cli.optimality import optimality

    typer.run(optimality)
