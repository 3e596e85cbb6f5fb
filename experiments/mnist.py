"""Section 6.2 of the paper: a network trained on right labels finds negative information in wrong ones."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rational_info.errors import InputError
from rational_info.experiments import mnist_figures
from rational_info.experiments.classifier import Epoch, Training, train_and_test
from rational_info.experiments.digits import Splits, relabel
from rational_info.experiments.figures import to_png
from rational_info.experiments.settings import MnistSettings
from rational_info.files import to_json, write_files
from rational_info.report.document import render_report

# As published, for comparison.
PAPER = {
    "original": {"count": 5521, "mean_bits": 3.2, "negative_fraction": 0.011},
    "mismatched": {"count": 4479, "mean_bits": -18, "negative_fraction": 0.9915},
}


@dataclass(frozen=True)
class Result:
    splits: Splits
    settings: MnistSettings
    training: Training

    def samples(self) -> pd.DataFrame:
        """A row per test image. ``label`` is the one that was scored, after relabeling."""
        record = self.training.test
        return pd.DataFrame(
            {
                "id": record.ids,
                "original_label": self.splits.test.labels.numpy()[record.ids],
                "label": record.labels,
                "predicted": record.predicted,
                "predictive_bits": record.predictive,
            }
        )

    def groups(self) -> dict[str, pd.DataFrame]:
        samples = self.samples()
        original = samples["label"] == samples["original_label"]
        return {"original": samples[original], "mismatched": samples[~original]}

    def summary(self) -> dict[str, Any]:
        return {
            "dataset": self.splits.name,
            **{name: _statistics(samples["predictive_bits"]) for name, samples in self.groups().items()},
            "device": self.training.device,
            "settings": asdict(self.settings),
            "best_epoch": self.training.best_epoch,
            "validation": [asdict(epoch) for epoch in self.training.epochs],
        }

    def report(self) -> bytes:
        """The audit of the test labels, which is not told which of them were changed."""
        mismatched = len(self.groups()["mismatched"])
        title = f"{self.splits.name}: audit of the test labels, {mismatched:,} of which were made wrong on purpose"
        dark_on_light = 255 - self.splits.test.images
        return render_report(self.training.test.audit(), dark_on_light, title=title)

    def save(self, out: Path) -> list[str]:
        """Write the report, the figures, the samples and the summary into ``out``, and return the files' names."""
        dataset, groups = self.splits.name, self.groups()
        figures = {"histogram.png": mnist_figures.histogram(groups, dataset)}
        for name, samples in groups.items():
            figures[f"gallery-{name}.png"] = mnist_figures.gallery(name, samples, self.splits.test.images, dataset)
        figures["partition.png"] = mnist_figures.partition(self.training, dataset)
        contents = {name: to_png(figure) for name, figure in figures.items()}
        contents["report.html"] = self.report()
        contents["samples.csv"] = self.samples().to_csv(index=False).encode()
        contents["summary.json"] = to_json(self.summary())
        write_files(out, contents)
        return list(contents)


def run(splits: Splits, settings: MnistSettings, on_epoch: Callable[[Epoch], None] | None = None) -> Result:
    """Train on the labels as they are, and score the test set with part of it relabeled at random."""
    relabeled = relabel(splits.test, settings.relabel_fraction, settings.seed)
    mismatched = int((relabeled.labels != splits.test.labels).sum())
    if mismatched in (0, len(relabeled.labels)):
        raise InputError(
            f"Setting 'relabel_fraction' of {settings.relabel_fraction} mismatches {mismatched} of "
            f"{len(relabeled.labels):,} test labels, which leaves nothing to compare. Choose a value nearer 0.5."
        )
    return Result(splits, settings, train_and_test(replace(splits, test=relabeled), settings, on_epoch))


def _statistics(bits: pd.Series) -> dict[str, float]:
    return {"count": len(bits), "mean_bits": float(bits.mean()), "negative_fraction": float((bits < 0).mean())}


if __name__ == "__main__":
    import typer

    from rational_info.cli.mnist import mnist

    typer.run(mnist)
