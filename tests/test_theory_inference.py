"""Fisher's construction, the bounds on inference, and the solvers."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from torch import distributions as td
from torch.testing import assert_close

from rational_info import theory
from rational_info.theory import LogDensity, Observed, Samples, dual

few = settings(max_examples=8)
seeds = st.integers(0, 2**31)


@pytest.fixture(scope="module")
def t(device):
    return lambda values: torch.tensor(values, dtype=torch.float64, device=device)


@pytest.fixture(scope="module")
def grid(device):
    return torch.linspace(-12, 12, 2401, dtype=torch.float64, device=device)


def test_fisher_matrix_is_minus_the_textbook_one(t):
    for model, z, textbook in [
        (lambda z: td.Normal(*z), t([1, 2]), t([[0.25, 0], [0, 0.5]])),
        (lambda z: td.Laplace(*z), t([1, 2]), t([[0.25, 0], [0, 0.25]])),
        (td.Bernoulli, t(0.2), t(6.25)),
        (lambda z: z.softmax(0), t([0, 0]), t([[0.25, -0.25], [-0.25, 0.25]])),
    ]:
        assert_close(theory.fisher_score(model(z), model, z), torch.zeros_like(z))
        assert_close(theory.fisher_matrix(model(z), model, z), -textbook)


def test_fisher_of_a_module_in_the_view_of_its_labels(t):
    x, y, layer = t([[1, 2], [3, -1]]), t([1, 0]), torch.nn.Linear(2, 1, bias=False)
    weights = {"weight": t([[0, 0]])}

    def model(weights):
        return td.Bernoulli(logits=torch.func.functional_call(layer, weights, x)[:, 0])

    assert_close(theory.fisher_score(Observed(y), model, weights)["weight"][0], (y - 0.5) @ x)
    assert_close(theory.fisher_matrix(Observed(y), model, weights)["weight"]["weight"].squeeze(), -x.T @ x / 4)


@few
@given(seed=seeds)
def test_corollaries_13_to_15(t, device, seed):
    torch.manual_seed(seed)
    prior, predictions = td.Dirichlet(t([1] * 4)).sample(), td.Dirichlet(t([1] * 3)).sample((4,))
    posterior = prior * predictions[:, 0] / (prior @ predictions[:, 0])
    y = torch.randn((), dtype=torch.float64, device=device) * 3
    discrete = theory.inference_bounds(
        0,
        prior=prior,
        posterior=posterior,
        prior_predictive=theory.predictive_belief(prior, predictions),
        posterior_predictive=posterior @ predictions,
    )
    conjugate = theory.inference_bounds(
        y,
        prior=td.Normal(t(0), 1),
        posterior=td.Normal(y / 2, 0.5**0.5),
        prior_predictive=td.Normal(t(0), 2**0.5),
        posterior_predictive=td.Normal(y / 2, 1.5**0.5),
    )
    for bounds in discrete, conjugate:
        assert 0 < bounds.generative < bounds.model < bounds.label
    assert_close(theory.predictive_generative_information(posterior, prior, predictions), discrete.generative)
    joints = [(belief[:, None] * predictions).flatten() for belief in (posterior, prior)]
    assert_close(theory.model_information(*joints), discrete.model)


def test_predictive_belief_takes_any_listed_weights(t):
    predictions = t([[0.5, 0.5], [1, 0]])
    for weights in t([0.75, 0.25]), td.Categorical(t([3, 1])), Samples(t([7, 9]), [3, 1]):
        assert_close(theory.predictive_belief(weights, td.Categorical(logits=predictions.log())), t([0.625, 0.375]))


def test_jaynes_die_with_redundant_constraints_and_gradients(t):
    faces, equal = t([1, 2, 3, 4, 5, 6]), t([1] * 6)
    expected = t([0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475])
    twice = theory.minimal_information(equal, torch.stack([faces, 1e6 * faces + 1]), [4.5, 4.5e6 + 1])
    assert_close(twice.probabilities, expected, atol=5e-5, rtol=0)
    assert_close(theory.minimal_information(equal, faces, [4.5]).probabilities, twice.probabilities)
    inputs = equal.requires_grad_(), t(4.5).requires_grad_()
    assert torch.autograd.gradcheck(lambda q, mean: theory.minimal_information(q, faces, mean), inputs, eps=1e-4)


def test_two_moments_give_a_normal_even_far_from_the_initial_belief(t, grid):
    solution = theory.minimal_information(LogDensity(-500 * grid**2), torch.stack([grid, grid**2]), [3, 10])
    assert_close(solution.multipliers, t([3, 499.5]))
    assert_close(solution.probabilities, td.Normal(t(3), 1).log_prob(grid).softmax(0))


@few
@given(seed=seeds)
def test_corollaries_12_and_16(t, seed):
    torch.manual_seed(seed)
    other, initial, *beliefs = td.Dirichlet(t([1] * 8)).sample((4,))
    targets = theory.information(other, torch.stack(beliefs), initial)
    r, powers = theory.constrained_information(beliefs, initial, targets)
    assert_close(theory.information(r, torch.stack(beliefs), initial), targets)
    assert_close(r, (initial.log() + powers @ (torch.stack(beliefs) / initial).log()).softmax(0))
    assert theory.kl_divergence(r, initial) < theory.kl_divergence(other, initial)


@pytest.mark.parametrize("power", [-0.1, 0.3, 1, 4])
def test_annealing_recovers_the_power_of_a_conjugate_model(t, grid, power):
    def annealed(power):
        return td.Normal(t(4 * power / (1 + 4 * power)), (1 + 4 * power) ** -0.5)

    prior, likelihood = annealed(0), td.Normal(t(1), 0.5)
    target = theory.information(annealed(power), annealed(1), prior)
    solution = theory.annealed_inference(LogDensity(prior.log_prob(grid)), likelihood.log_prob(grid), target)
    assert float(solution.multipliers) == pytest.approx(power)
    draws = Samples(prior.sample((20_000,)))
    sampled = theory.annealed_inference(draws, likelihood.log_prob(draws.values), target)
    constrained = theory.constrained_information([annealed(1)], prior, target, samples=draws)
    assert float(sampled.multipliers) == pytest.approx(power, rel=0.3)
    assert float(constrained.multipliers) == pytest.approx(power, rel=0.3)


def test_infeasible_and_unconverged_problems_raise(t, monkeypatch):
    faces = t([1, 2, 3, 4, 5, 6])
    with pytest.raises(theory.InfeasibleError, match="from 1 to 5"):
        theory.minimal_information(t([1, 1, 1, 1, 1, 0]), faces, 5.5)
    with pytest.raises(theory.InfeasibleError, match="from -1 to 1 bits"):
        theory.annealed_inference(t([2, 1]), t([1, 4]).log(), 1.5)
    with pytest.raises(theory.InfeasibleError, match="together"):
        theory.minimal_information(t([1] * 6), torch.stack([faces, faces**2]), [4, 15])
    monkeypatch.setattr(dual, "_MOST_STEPS", 1)
    with pytest.raises(theory.ConvergenceError):
        theory.minimal_information(t([1] * 6), faces, 5.9)


def test_hyperprior_against_quadrature(t, grid):
    y, powers, widths = 1.5, [0.5, 1, 2], [0.5, 1.2]
    weights, means = np.zeros((2, 3, 2))
    for i, j in np.ndindex(3, 2):
        noise, width = 1 / powers[i], widths[j] ** 2
        variance = 1 / (1 / noise + 1 / width)
        means[i, j] = mean = variance * y / noise
        z = np.linspace(-10, 10, 1001)
        posterior = stats.norm.logpdf(z, mean, variance**0.5)
        model = integrate.simpson(np.exp(posterior) * (posterior - stats.norm.logpdf(z, 0, width**0.5)), x=z)
        evidence = stats.norm.pdf(y, 0, (noise + width) ** 0.5)
        predictive = math.log(stats.norm.pdf(y, mean, (noise + variance) ** 0.5) / evidence)
        weights[i, j] = evidence * math.exp(predictive - 3 * model)
    weights /= weights.sum()
    prior = LogDensity(td.Normal(0, t(widths)[:, None]).log_prob(grid))
    log_likelihood = td.Normal(grid, t(powers)[:, None, None] ** -0.5).log_prob(t(y))
    result = theory.hyperprior_inference(prior, log_likelihood, lambda m, p: (p - 3 * m).exp(), "nat")
    assert_close(result.settings, t(weights))
    assert float(result.models @ grid) == pytest.approx((weights * means).sum())
    with pytest.raises(ValueError, match="rules out every setting"):
        theory.hyperprior_inference(prior, log_likelihood, lambda m, p: m > 100)


def test_misinformation_bound_holds_for_a_beta_binomial_model(t):
    truth = td.Beta(t(1), t(1)).sample((50_000,))
    heads = td.Binomial(3, truth).sample()
    bits = theory.information(Observed(truth), td.Beta(1 + heads, 4 - heads), td.Beta(t(1), t(1)))
    for level in -0.5, -2, -5:
        assert 0 < (bits <= level).double().mean() < theory.misinformation_bound(level)
    assert float(theory.misinformation_bound(t(-200).float(), "nat")) == pytest.approx(math.exp(-200), rel=1e-9, abs=0)
