"""Section 6.1 of the paper: what a first inference taught, as later data come to see it."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

from rational_info import theory
from rational_info.experiments.gaussian_settings import GaussianSettings
from rational_info.files import to_json, write_files

_VIEWS = 4
_RUNS_AT_ONCE = 100_000
_IDENTITY = torch.eye(2, dtype=torch.float64)

# The prediction, the claimed label and the corrected one, in the paper's Figures 1 to 3 and in the authors' talk.
# Both print rounded predictions, so these are ones that agree with their tables.
_WORKED_CASES = {
    "A confident model (paper, Figures 1 to 3)": (
        [0.9525, 0.0003, 0.0003, 0.00072, 0.0003, 0.0003, 0.04468, 0.0003, 0.0003, 0.0003],
        3,
        0,
    ),
    "A poorly trained model (slides)": (
        [0.03, 0.0012, 0.607, 0.0364, 0.0012, 0.0012, 0.02, 0.0012, 0.3006, 0.0012],
        2,
        3,
    ),
}


class Run(NamedTuple):
    """One experiment, or a batch of them on the first axis."""

    truth: Tensor  #: (2,): the θ behind the latest samples
    means: Tensor  #: (views, 2): the posterior mean in each view
    bits: Tensor  #: (views + 1,): the first inference's information in each view, and last in the view of the truth

    def select(self, index: Tensor | int) -> "Run":
        return Run(*(part[index].clone() for part in self))


@dataclass(frozen=True)
class Model:
    """θ ~ N(0, I) in the plane, seen through samples y ~ N(θ, noise² I)."""

    noise: float
    first_samples: int

    @property
    def counts(self) -> Tensor:
        return self.first_samples * 2 ** torch.arange(_VIEWS, dtype=torch.float64)

    @property
    def stddevs(self) -> Tensor:
        """The posterior's, in each view."""
        return (1 + self.counts / self.noise**2).rsqrt()

    def mutual_information(self) -> float:
        """Between θ and the mean of the first samples."""
        covariance = torch.tensor([[1, 1], [1, 1 + self.noise**2 / self.first_samples]], dtype=torch.float64)
        joint = MultivariateNormal(covariance.new_zeros(4), covariance.kron(_IDENTITY))
        return float(theory.mutual_information(joint, split=2))

    def simulate(self, first_truth: Tensor, truth: Tensor, generator: torch.Generator) -> Run:
        """A run for each row. Inference is genuine where the first samples share the truth of the later ones."""
        added = self.counts.diff(prepend=self.counts.new_zeros(1))[:, None]
        sources = torch.stack([first_truth, *[truth] * (_VIEWS - 1)], dim=1)
        # The sum of the samples is sufficient, so they need not be drawn one by one.
        noise = self.noise * added.sqrt() * torch.randn(sources.shape, dtype=torch.float64, generator=generator)
        means = (added * sources + noise).cumsum(1) * (self.stddevs[:, None] / self.noise) ** 2
        posteriors = [_isotropic(means[:, view], stddev) for view, stddev in enumerate(self.stddevs.tolist())]
        prior = _isotropic(truth.new_zeros(2), 1)
        views: list[MultivariateNormal | theory.Observed] = [*posteriors, theory.Observed(truth)]
        bits = [theory.information(view, posteriors[0], prior) for view in views]
        return Run(truth, means, torch.stack(bits, dim=1))


@dataclass(frozen=True)
class Result:
    settings: GaussianSettings
    model: Model
    bits: Tensor  #: (runs, views + 1)
    examples: dict[str, Run]  #: the typical, minimum, maximum and inconsistent runs

    def summary(self) -> dict[str, Any]:
        means, negative = self.bits.mean(0).tolist(), ((self.bits < 0).sum(0).double() / len(self.bits)).tolist()
        second_view = self.examples["inconsistent"].bits[1]
        return {
            "mutual_information_bits": self.model.mutual_information(),
            "first_view_min_bits": float(self.bits[:, 0].min()),
            "samples": self.model.counts.long().tolist(),
            "mean_bits": means[:_VIEWS],
            "negative_fraction": negative[:_VIEWS],
            "realization": {
                "mean_bits": means[-1],
                "negative_fraction": negative[-1],
                "laplace_scale_bits": float(self.bits[:, -1].std()) / math.sqrt(2),
            },
            "example_bits": {name: example.bits[:_VIEWS].tolist() for name, example in self.examples.items()},
            "inconsistent_probability_bound": float(theory.misinformation_bound(second_view)),
            "settings": asdict(self.settings),
        }

    def save(self, out: Path) -> list[str]:
        """Write the figures and the summary into ``out``, and return the files' names."""
        from rational_info.experiments.gaussian_figures import draw_all  # it imports this module

        contents = draw_all(self) | {"summary.json": to_json(self.summary())}
        write_files(out, contents)
        return list(contents)


def run(settings: GaussianSettings) -> Result:
    model = Model(settings.noise, settings.first_samples)
    generator = torch.Generator().manual_seed(settings.seed)
    bits = torch.empty(settings.runs, _VIEWS + 1, dtype=torch.float64)
    extremes = []
    for block in bits.split(_RUNS_AT_ONCE):
        truth = torch.randn(len(block), 2, dtype=torch.float64, generator=generator)
        runs = model.simulate(truth, truth, generator)
        block.copy_(runs.bits)
        extremes += [runs.select(_last_view(runs).argmin()), runs.select(_last_view(runs).argmax())]
    # Two truths that the prior finds equally ordinary, set apart so as to land near the paper's figure.
    first_truth, truth = torch.tensor([[[-1.2, 0.8]], [[1.2, -0.8]]], dtype=torch.float64)
    examples = {
        "typical": runs.select((runs.bits - model.mutual_information()).abs().amax(1).argmin()),
        "minimum": min(extremes, key=lambda example: float(_last_view(example))),
        "maximum": max(extremes, key=lambda example: float(_last_view(example))),
        "inconsistent": model.simulate(first_truth, truth, generator).select(0),
    }
    return Result(settings, model, bits, examples)


def worked_tables() -> dict[str, dict[str, list[float]]]:
    """By case and measure: prediction, residual and their sum in bits, for the claimed and the corrected label."""
    uniform = [0.1] * 10
    measures = {
        "KL": lambda label, updated, initial: theory.kl_divergence(updated, initial),
        "Lindley": lambda label, updated, initial: theory.lindley_information(updated, initial),
        "Proposed": theory.information,
    }
    tables: dict[str, dict[str, list[float]]] = {}
    for case, (prediction, *classes) in _WORKED_CASES.items():
        tables[case] = {name: [] for name in measures}
        for label in torch.eye(10, dtype=torch.float64)[classes]:
            for name, measure in measures.items():
                parts = [float(measure(label, prediction, uniform)), float(measure(label, label, prediction))]
                tables[case][name] += [*parts, sum(parts)]
    return tables


def _isotropic(mean: Tensor, stddev: float) -> MultivariateNormal:
    # Validation would check the one covariance once for every run.
    return MultivariateNormal(mean, scale_tril=stddev * _IDENTITY, validate_args=False)


def _last_view(runs: Run) -> Tensor:
    return runs.bits[..., _VIEWS - 1]


if __name__ == "__main__":
    import typer

    from rational_info.cli.gaussian import gaussian

    typer.run(gaussian)
