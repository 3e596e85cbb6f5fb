import json
import shutil
from dataclasses import replace
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import torch
from idx_files import write_root
from typer.testing import CliRunner

from rational_info import cli
from rational_info.experiments import memorization, memorization_methods, memorization_reversal
from rational_info.experiments.memorization_data import load_datasets, pose
from rational_info.experiments.memorization_methods import METHODS, Trials
from rational_info.experiments.memorization_settings import MemorizationSettings
from rational_info.experiments.memorization_training import Fit, error, stop_early


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_root(Path("data"))


@pytest.fixture
def settings(device):
    return replace(MemorizationSettings.load(), epochs=3, batch_size=32, shift=0, accelerator=device.type)


def command(config, arguments="--data data"):
    Path("config.yaml").write_text(config)
    return CliRunner().invoke(cli.app, f"memorization --config config.yaml {arguments}", catch_exceptions=False)


def test_a_run_without_cleanlab_writes_and_prints_figures_that_agree(root, device, monkeypatch):
    monkeypatch.setattr(memorization, "find_spec", lambda name: None)
    few = {name: memorization_reversal.VARIANTS[name] for name in ("Filter alone", "Pull", "SGD", "Pull, perceptron")}
    monkeypatch.setattr(memorization_reversal, "VARIANTS", few)
    run = command(f"{{epochs: 3, reversal_epochs: 1, shift: 0, batch_size: 50, accelerator: {device.type}}}")
    assert run.exit_code == 0
    assert "Left out the row for cleanlab" in run.stdout
    out = Path("results/memorization")
    for name in "comparison.png", "reversal.png", "variants.png":
        assert (out / name).read_bytes().startswith(b"\x89PNG")
    summary, runs = json.loads((out / "summary.json").read_text()), pd.read_csv(out / "runs.csv")
    assert summary["methods"].keys() == METHODS.keys() - {"cleanlab"}
    for row in runs.query("noise == 'uniform'").itertuples():
        assert summary["methods"][row.method]["test_error"] == pytest.approx(row.test_error)
        assert f"{row.test_error:.2%}" in run.stdout
    assert runs.query("noise == 'clean'")["test_error"].max() < 0.5
    courses = pd.read_csv(out / "reversal.csv")
    assert set(courses["variant"]) == memorization_reversal.VARIANTS.keys()
    assert (courses["wrong_bits"] < courses["right_bits"]).all()
    by_epoch = courses.groupby(["variant", "epoch"])["wrong_bits"].nunique().unstack()
    assert by_epoch.drop_duplicates().values.tolist() == [[1, 2]]  # a variant and its control start alike, then part


@pytest.mark.parametrize(("noise", "low", "high"), [("uniform", 0.38, 0.5), ("pair", 0.299, 0.301), ("clean", 0, 0)])
def test_noise_spoils_training_and_validation_labels_alone(noise, low, high, root, settings):
    (splits,) = load_datasets(settings, root)
    noisy, clean = pose(splits, noise, 3, settings), pose(splits, "clean", 3, settings)
    for part in "train", "validation":
        given, truth = getattr(noisy.task, part), getattr(clean.task, part)
        assert torch.equal(given.pixels, truth.pixels)
        assert low <= (given.labels != truth.labels).double().mean() <= high
        assert noise != "pair" or set(((given.labels - truth.labels) % 10).tolist()) == {0, 1}
    assert torch.equal(noisy.wrong, noisy.task.train.labels != clean.task.train.labels)
    assert noisy.test.labels.tolist() == splits.test.labels.tolist()


def test_validation_labels_alone_choose_the_epoch_and_the_option(root, settings, monkeypatch):
    (splits,) = load_datasets(settings, root)
    task = pose(splits, "clean", 0, settings).task

    def answering(labels):
        model = torch.nn.Identity()
        model.forward = lambda _: torch.nn.functional.one_hot(labels, 10)
        return model

    models = [answering(task.validation.labels.roll(shift)) for shift in (1, 0, 2)]
    assert stop_early(task, models).validation_error == 0

    tried, right = [], splits.test.labels.to(settings.accelerator)

    def train(trials, value):
        tried.append(value)
        return Fit(answering((right + value) % 10), abs(value - 1))  # 0 is best on the test set, 1 on validation

    monkeypatch.setitem(METHODS, "made up", memorization_methods.Method("", train, "value", (0, 1, 2)))
    rows = list(memorization.compare(splits, "pair", ["made up"], replace(settings, seeds=3), print))
    assert tried == [0, 1, 2, 1, 1]
    assert [(row["seed"], row["test_error"]) for row in rows] == [(0, 1), (1, 1), (2, 1)]
    assert {len(method.candidates) for method in METHODS.values()} == {3}


def test_the_spread_and_the_gap(settings):
    errors = {
        ("pair", "early_stopping"): (0.3, 0.5),
        ("pair", "weight_decay"): (0.2, 0.4),
        ("pair", "doubting_loss"): (0.15, 0.15),
        ("clean", "early_stopping"): (0.1, 0.1),
    }
    shared = {"dataset": "", "train_size": 1, "option": ""}
    runs = [
        shared | {"noise": noise, "method": method, "test_error": each}
        for (noise, method), seeds in errors.items()
        for each in seeds
    ]
    case, _ = memorization.Result(settings, pd.DataFrame(runs), pd.DataFrame(), {}).cases()
    assert case["best_baseline"] == "weight_decay"
    assert case["gap_closed"] == {"doubting_loss": pytest.approx(0.75)}
    assert case["methods"]["weight_decay"]["standard_deviation"] == pytest.approx(0.02**0.5)


@pytest.mark.skipif(not find_spec("cleanlab"), reason="needs the benchmark extra")
def test_dropping_cleanlabs_flags_learns_the_classes(root, settings):
    problem = pose(load_datasets(settings, root)[0], "pair", 0, replace(settings, pair_fraction=0.1, epochs=5))
    assert error(Trials(problem.task).cleanlab("prune_by_noise_rate").model, problem.test) < 0.1


def test_the_full_config_reads_both_datasets(root):
    shutil.copytree(root / "MNIST", root / "FashionMNIST")
    settings = MemorizationSettings.load(files("rational_info.configs") / "memorization-full.yaml")
    fashion = load_datasets(settings, root)[1]
    assert (fashion.name, len(fashion.train.labels), settings.seeds) == ("Fashion-MNIST (460 images)", 300, 3)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ("datasets: [fashion-mnist]", "", "Add --data DIR --download"),
        ("datasets: [fashion-mnist]", "--data data", "No FashionMNIST in"),
        ("datasets: mnist", "", "a list of one or both of [mnist, fashion-mnist]"),
        ("noises: [pair, pair]", "", "a list of one or both"),
        ("pair_fraction: 0.5", "", "below, 0.5"),
        ("", "--download", "Add --data DIR"),
    ],
)
def test_bad_input(config, arguments, message, root):
    run = command(config, arguments)
    assert run.exit_code == 1
    assert message in run.stderr
    assert not Path("results").exists()
