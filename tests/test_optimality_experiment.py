"""The optimality experiment: its rivals against brute force, its splits, and its claim."""

import json

import pytest
import torch
from torch.distributions import Normal
from torch.testing import assert_close
from typer.testing import CliRunner

from rational_info import theory
from rational_info.cli import app
from rational_info.experiments import optimality, optimality_bayes
from rational_info.experiments.optimality_data import split
from rational_info.experiments.optimality_settings import OptimalitySettings


@pytest.mark.parametrize(("noise", "power"), [(None, 1), (None, 0.4), (0.5, 1), (0.2, 0.05)])
def test_the_rivals_against_a_grid_over_every_parameter(noise, power):
    train, test = split("skewed", 0, 20, 5)
    axis = torch.linspace(-2.5, 2.5, 61, dtype=torch.float64)
    thetas = torch.cartesian_prod(axis, axis, axis if noise is None else axis.new_tensor([noise]).log())

    def log_likelihood(rows):
        return Normal(thetas[:, :1] * rows.inputs.T + thetas[:, 1:2], thetas[:, 2:].exp()).log_prob(rows.labels)

    log_prior, fit = -thetas.square().sum(1) / 2, log_likelihood(train).sum(1)
    weights = (log_prior + power * fit).softmax(0)
    found = optimality_bayes.posterior(train, noise, power)(test.inputs).log_prob(test.labels)
    assert_close(found, (weights @ log_likelihood(test).exp()).log(), atol=2e-3, rtol=0)
    if noise:  # and the power is that of Corollary 17
        prior = theory.LogDensity(log_prior.log_softmax(0))
        target = theory.information(weights, theory.LogDensity((log_prior + fit).log_softmax(0)), prior)
        assert float(theory.annealed_inference(prior, fit, target).multipliers) == pytest.approx(power)


def test_five_seeds_test_each_row_of_a_table_once():
    splits = [split("diabetes", seed, 20, 20) for seed in range(5)]
    assert sum(len(test.labels) for _, test in splits) == 442
    for train, test in splits:
        assert torch.cdist(train.inputs, test.inputs).min() > 0.1
        assert_close(train.inputs.mean(0), torch.zeros(10))


def test_optimality_is_calibrated_and_ahead_on_skewed_noise():
    fits = optimality.trial("skewed", 0, OptimalitySettings.load()).fits
    rivals = [fit.predictive_bits for (method, _), fit in fits.items() if method != "optimality"]
    assert fits["optimality", "inferred"].predictive_bits > max(rivals) + 0.3
    assert 0.85 < fits["optimality", "inferred"].coverage < 0.95
    assert fits["bayes", "fixed"].coverage < 0.5 < 0.8 < fits["annealed", "fixed"].coverage


def test_the_command_writes_figures_and_a_summary(tmp_path, monkeypatch):
    monkeypatch.setattr(optimality, "SYNTHETIC", ["curve"])
    monkeypatch.setattr(optimality, "TABLES", ["cars"])
    (tmp_path / "config.yaml").write_text(
        "{repeats: 2, train_size: 50, test_size: 30, components: 2, draws: 8, folds: 2}"
    )
    result = CliRunner().invoke(app, ["optimality", "--config", f"{tmp_path}/config.yaml", "--out", f"{tmp_path}/out"])
    assert result.exit_code == 0, result.output
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["cars.png", "curve.png", "summary.json"]
    cars = json.loads((tmp_path / "out/summary.json").read_text())["cases"]["cars"]
    ours, rival = cars["optimality"]["inferred"], cars["bayes"]["inferred"]
    gain = ours["predictive_bits"]["mean"] - rival["predictive_bits"]["mean"]
    assert ours["gain_bits"]["mean"] == pytest.approx(gain)
    assert f"{gain:+.3f}" in result.output
