"""Information optimality, against closed forms, quadrature and a constrained solver."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, stats
from torch import distributions as td
from torch import nn
from torch.testing import assert_close

import rational_info as ri
from rational_info import theory
from rational_info.training.optimality_belief import ModelBelief
from rational_info.training.optimality_family import Family
from rational_info.training.optimality_folds import Folds
from rational_info.training.optimality_mixture import Mixture


def narrow(mean):
    return td.Normal(mean, 0.25)


def fit_location(labels, **options):
    """With inputs of 1, the one weight is the labels' location."""
    model = nn.Linear(1, 1, bias=False).to(labels)
    return ri.maximize_information(model, narrow, torch.ones_like(labels), labels, **options)


def test_the_spread_of_models_makes_up_what_the_likelihood_lacks(device):
    labels = torch.where(torch.rand(400, 1) < 0.75, -1 + 0.5 * torch.randn(400, 1), 2 + 0.25 * torch.randn(400, 1))
    belief = fit_location(labels.to(device))
    grid = np.linspace(-5, 5, 501)
    truth = 0.75 * stats.norm.pdf(grid, -1, 0.5) + 0.25 * stats.norm.pdf(grid, 2, 0.25)
    points = torch.tensor(grid, dtype=torch.float32, device=device)[:, None]
    fitted = belief(torch.ones_like(points)).log_prob(points).softmax(0).cpu()
    assert stats.entropy(truth, fitted, base=2) < 0.04  # the best Gaussian loses 0.8 bits
    assert max(belief.held_out_bits) == pytest.approx(-stats.entropy(truth, base=2) - math.log2(0.02), abs=0.2)


def test_labels_far_from_the_start_get_no_wider_intervals(device):
    labels = 10 + torch.randn(200, 1, device=device)
    interval = fit_location(labels, components=2, draws=32)(labels.new_ones(1, 1)).interval(0.9)
    assert list(map(float, interval)) == pytest.approx(stats.norm(10, 1).interval(0.9), abs=0.35)


@pytest.mark.parametrize("bits", [1.5, 100])
def test_a_bound_gives_the_constrained_optimum(device, bits):
    labels = 3 + 0.7 * torch.randn(100, 1, dtype=torch.float64)
    options = {"components": 1, "folds": 1, "draws": 256, "prior_scale": 2.0}
    belief = fit_location(labels.to(device), max_model_bits=bits, **options)

    def surprise(q):
        return -stats.norm.logpdf(labels, q[0], math.hypot(q[1], 0.25)).mean()

    def learned(q):
        return (math.log(2 / q[1]) + (q[0] ** 2 + q[1] ** 2) / 8 - 0.5) / math.log(2)

    bound = optimize.NonlinearConstraint(learned, 0, bits)
    best = optimize.minimize(surprise, [0, 2], bounds=[(-9, 9), (0.01, 9)], constraints=bound)
    found = float(belief.distribution.mean), float(belief.distribution.stddev)
    assert learned(found) <= bits + 1e-9
    assert surprise(found) == pytest.approx(best.fun, abs=0.02)


def test_the_ceiling_bounds_quadrature_and_meets_it_at_both_extremes(device):
    gaps, grid = np.array([0, 0.5, 1.5, 8]), np.linspace(-15, 15, 6001)
    density = 0.3 * stats.norm.pdf(grid, 1, 0.4) + 0.7 * stats.norm.pdf(grid, 1 - gaps[:, None], 0.4) + 1e-300
    exact = integrate.simpson(density * (np.log(density) - stats.norm.logpdf(grid)), x=grid) / math.log(2)
    means = torch.tensor([[[1], [1 - gap]] for gap in gaps], device=device)
    mixture = Mixture(means.new_tensor([[0.3, 0.7]] * 4).log(), means, torch.full_like(means, math.log(0.4)))
    slack = mixture.information_ceiling().cpu().numpy() - exact
    assert slack[[0, 3]] == pytest.approx(0, abs=1e-6)
    assert (slack[1:3] > 0).all()
    assert_close(mixture.within(2).information_ceiling(), mixture.information_ceiling().clamp(max=2), atol=1e-4, rtol=0)


def test_predictions_of_a_known_belief(device):
    def t(values):
        return torch.tensor(values, dtype=torch.float64, device=device)

    family = Family(nn.Linear(1, 1).to(device).double(), narrow, unit=2.0, vectorize=True)
    belief = ModelBelief(family, Mixture(t([0]), t([[1, -0.5]]), t([[0.1, 0.15]]).log()), [])
    x, y = t([[-1], [0.5], [2]]), t([[-3.3], [0.2], [2.5]])
    exact = td.Independent(td.Normal(2 * x - 1, (0.2**2 * x**2 + 0.3**2 + 0.25**2).sqrt()), 1)
    prediction = belief(x, draws=2000)
    close = {"atol": 0.04, "rtol": 0}
    assert_close(prediction.mean, exact.mean)
    assert_close(prediction.stddev, exact.stddev, **close)
    assert_close(prediction.cdf(y), exact.base_dist.cdf(y), **close)
    assert_close(prediction.interval(0.9), (exact.base_dist.icdf(t(0.05)), exact.base_dist.icdf(t(0.95))), **close)
    assert_close(theory.information(theory.Observed(y), prediction, exact, "nat"), t([0, 0, 0]), **close)
    assert torch.equal(belief(x).log_prob(y), prediction.log_prob(y))
    samples = prediction.sample((2000,))
    assert_close(samples.std(0), exact.stddev, **close)
    assert samples[..., 0].T.corrcoef()[1, 2].abs() < 0.2  # one θ for both would give 0.6
    value, error = belief.model_information("nat", draws=1000)
    closed = td.kl_divergence(td.Normal(t([2, -1]), t([0.2, 0.3])), td.Normal(t(0), t(2))).sum()
    assert abs(value - closed) < 4 * error < 0.2
    with pytest.raises(ValueError, match="shape"):
        prediction.log_prob(y[:, 0])
    with pytest.raises(ValueError, match=r"such as 0\.9"):
        prediction.interval(90)


def test_other_likelihoods_give_intervals_or_say_how(device):
    def predict(likelihood):
        family = Family(nn.Linear(1, 2, bias=False).to(device), likelihood, unit=1.0, vectorize=True)
        point = Mixture(*(torch.tensor(part, device=device) for part in ([0.0], [[1.0, 2.0]], [[-20.0, -20.0]])))
        return ModelBelief(family, point, [])(torch.ones(1, 1, device=device), draws=2)

    low, _ = predict(lambda mean: td.Independent(td.Laplace(mean, 1.0), 1)).interval(0.5)
    assert low[0].tolist() == pytest.approx(stats.laplace([1, 2]).ppf(0.25))
    heavy = predict(lambda mean: td.StudentT(4.0, mean))
    with pytest.raises(NotImplementedError, match=r"StudentT has no icdf.*sample"):
        heavy.interval()
    assert heavy.sample((500,)).quantile(0.75, dim=0)[0].tolist() == pytest.approx(
        stats.t(4, [1, 2]).ppf(0.75), abs=0.2
    )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTM(4, 2, batch_first=True), nn.Linear(2, 2)

    def forward(self, inputs):
        return self.head(self.cell(inputs)[0][:, -1])


def convolutional():
    return nn.Sequential(nn.Conv1d(1, 2, 4), nn.BatchNorm1d(2).requires_grad_(False), nn.Dropout(), nn.Flatten())


@pytest.mark.parametrize(("build", "vectorize"), [(convolutional, True), (Recurrent, False)])
def test_networks_classify_and_are_left_as_they_were(device, build, vectorize):
    x, model = torch.randn(300, 1, 4, device=device), build().to(device)
    y = (x[:, 0, 0] > 0).long() ^ (torch.rand(300, device=device) < 0.1)
    before = copy.deepcopy(model.state_dict())
    options = {"components": 1, "draws": 2, "folds": 2, "learning_rate": 0.1, "batch_size": 100, "vectorize": vectorize}
    with torch.no_grad():
        belief = ri.maximize_information(
            model, lambda logits: td.Categorical(logits=logits), x[:200], y[:200], **options
        )
    prediction = belief.train()(x[200:], draws=40)
    assert (prediction.probs.argmax(1) == y[200:]).float().mean() > 0.78
    assert_close(prediction.log_prob(y[200:]), td.Categorical(prediction.probs).log_prob(y[200:]))
    assert prediction.sample((3,)).shape == (3, 100)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert belief.distribution.event_shape == (sum(p.numel() for p in model.parameters() if p.requires_grad),)


def test_held_out_labels_keep_a_wide_model_from_memorizing_noise(device):
    x, y = torch.randn(260, 40, device=device), torch.randn(260, 1, device=device)

    def surprise(folds):
        model = nn.Linear(40, 1).to(device)
        belief = ri.maximize_information(model, narrow, x[:60], y[:60], folds=folds, components=4, draws=32)
        return -belief(x[60:]).log_prob(y[60:]).mean()

    assert surprise(5) < 1.9 < surprise(1) / 2  # the labels' entropy is 1.42 nats


class OwnTrain(nn.Linear):
    def train(self, mode=True):
        super().train(mode)


def fit_briefly(model, inputs):
    labels = torch.randn(len(inputs), 1)
    belief = ri.maximize_information(model, narrow, inputs, labels, components=1, draws=2, folds=2, learning_rate=0.1)
    assert belief(inputs, draws=2).log_prob(labels).isfinite().all()


def test_features_may_come_with_gradients():
    backbone = nn.Linear(3, 2)
    fit_briefly(nn.Linear(2, 1), backbone(torch.randn(20, 3)))
    assert backbone.weight.grad is None


def test_in_inference_mode():
    with torch.inference_mode():
        fit_briefly(nn.Linear(2, 1), torch.randn(20, 2))


def test_channels_last():
    model = nn.Sequential(nn.Conv2d(2, 1, 2), nn.Flatten()).to(memory_format=torch.channels_last)
    fit_briefly(model, torch.randn(20, 2, 2, 2))


def test_a_train_method_that_returns_nothing():
    fit_briefly(OwnTrain(2, 1), torch.randn(20, 2))


def test_widening_stops_before_an_undefined_density():
    splits = Folds(torch.ones(4, 1), torch.ones(4, 1), 2, batch_size=4, max_steps=1)
    assert splits.last_to_gain([-2.0, -1.0, -math.inf, -9.0], lambda nats, x, y: torch.full((2, 4), nats)) == -1


def test_a_module_that_vmap_cannot_run_is_told_what_to_pass():
    with pytest.raises(ValueError, match="vectorize=False"):
        ri.maximize_information(Recurrent(), narrow, torch.ones(8, 1, 4), torch.ones(8, 2))


TRAINABLE = nn.Parameter(torch.ones(()))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"labels": torch.zeros(8)}, ValueError, r"shape \(8, 1\), but they have shape \(8,\)"),
        ({"labels": torch.zeros(7, 1)}, ValueError, "8 inputs but 7 labels"),
        ({"labels": torch.full((8, 1), math.nan)}, ValueError, "labels hold NaN"),
        ({"inputs": np.ones((8, 1))}, TypeError, "as_tensor"),
        ({"likelihood": lambda mean: mean}, TypeError, "must return a torch Distribution"),
        ({"likelihood": lambda mean: td.Normal(mean, TRAINABLE)}, ValueError, "Move them into the model"),
        ({"likelihood": lambda mean: td.Normal(mean, torch.ones(8, 1))}, ValueError, "any batch of samples"),
        ({"model": nn.Linear(1, 1).half()}, ValueError, "float16"),
        ({"model": nn.Identity()}, ValueError, "no trainable"),
        ({"folds": 9}, ValueError, "lower folds"),
        ({"components": 0}, ValueError, "components must be"),
        ({"max_model_bits": 0}, ValueError, "max_model_bits must be"),
        ({"labels": torch.full((8, 1), 1e3), "max_steps": 400}, theory.ConvergenceError, "Standardize"),
        ({"labels": torch.full((8, 1), 1e30)}, theory.ConvergenceError, "not finite"),
    ],
)
def test_bad_input(changes, error, message):
    arguments = {"model": nn.Linear(1, 1), "likelihood": narrow, "inputs": torch.ones(8, 1), "labels": torch.ones(8, 1)}
    with pytest.raises(error, match=message):
        ri.maximize_information(**arguments | changes)
