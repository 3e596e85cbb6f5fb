"""Theorem 1: its postulates and corollaries across families, its closed forms against SciPy, and its edges."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import distributions as td
from torch.testing import assert_close

from rational_info import theory
from rational_info.theory import LogDensity, Observed, Samples, information

seeds = st.integers(0, 2**31)
few = settings(max_examples=4)

# Each maps positive parameters of shape (2, ..., 3) to a member of the family.
FAMILIES = {
    "table": lambda p: p[0] / p[0].sum(-1, keepdim=True),
    "categorical": lambda p: td.Categorical(logits=p[0]),
    "one hot": lambda p: td.OneHotCategorical(p[0]),
    "bernoulli": lambda p: td.Bernoulli(p[0] / 3),
    "binomial": lambda p: td.Binomial(7, p[0] / 3),
    "multinomial": lambda p: td.Multinomial(5, p[0]),
    "geometric": lambda p: td.Geometric(p[0] / 3),
    "negative binomial": lambda p: td.NegativeBinomial(3, p[0] / 3),
    "poisson": lambda p: td.Poisson(p[0]),
    "normal": lambda p: td.Normal(*p),
    "multivariate": lambda p: td.MultivariateNormal(p[0], p[1].diag_embed() + p[0][..., None] * p[0][..., None, :]),
    "low rank": lambda p: td.LowRankMultivariateNormal(p[0], p[0][..., None], p[1]),
    "log normal": lambda p: td.LogNormal(*p),
    "half normal": lambda p: td.HalfNormal(p[0]),
    "exponential": lambda p: td.Exponential(p[0]),
    "gamma": lambda p: td.Gamma(*p),
    "inverse gamma": lambda p: td.InverseGamma(*p),
    "beta": lambda p: td.Beta(*p),
    "dirichlet": lambda p: td.Dirichlet(p[0]),
    "laplace": lambda p: td.Laplace(*p),
    "cauchy": lambda p: td.Cauchy(*p),
    "independent": lambda p: td.Independent(td.Gamma(*p), 1),
}
families = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def t(device):
    return lambda values: torch.tensor(values, dtype=torch.float64, device=device)


def parameters(device, *shape):
    return 0.5 + 2 * torch.rand(shape, dtype=torch.float64, device=device)


def members(family, count, device):
    return [FAMILIES[family](p) for p in parameters(device, count, 2, 2, 3)]


def joints(count, device):
    tables = parameters(device, count, 3, 4) ** 3
    return tables / tables.sum((-2, -1), keepdim=True)


@families
@few
@given(seed=seeds)
def test_postulates_3_and_4_and_corollaries_2_3_and_10(family, device, seed):
    torch.manual_seed(seed)
    r, q0, q1, q2 = members(family, 4, device)
    assert information(r, q0, q0).abs().max() < 1e-12
    assert (information(r, r, q0) > 0).all()
    assert_close(information(r, q2, q0), information(r, q2, q1) + information(r, q1, q0))
    assert_close(information(r, q0, q1), -information(r, q1, q0))
    assert_close(information(r, r, q0), information(r, r, q1) + information(r, q1, q0))
    assert (information(r, r, q0) > information(r, q1, q0)).all()


@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_postulates_1_and_2_and_corollary_9_against_draws(family, device):
    r, q1, q0 = members(family, 3, device)
    draws = r.sample((8000,))
    density = q1.log_prob(draws) - q0.log_prob(draws)
    exact = information(r, q1, q0, "nat")
    assert ((exact - density.mean(0)).abs() < 5 * density.std(0) / math.sqrt(8000)).all()
    assert_close(information(Samples(draws), q1, q0, "nat"), density.mean(0))
    assert_close(theory.information_density(q1, q0, draws[0], "nat"), density[0])
    assert_close(information(*(td.Independent(part, 1) for part in (r, q1, q0)), "nat"), exact.sum(-1))


@families
def test_gradients(family, device):
    p = parameters(device, 3, 2, 3).requires_grad_()
    assert torch.autograd.gradcheck(lambda p: information(*map(FAMILIES[family], p)), p, fast_mode=True)


@few
@given(seed=seeds)
def test_corollaries_1_4_to_8_and_11_on_joint_tables(device, seed):
    torch.manual_seed(seed)
    r, q1, q0 = tables = joints(3, device)
    z, w = r.sum(1), r.sum(0)
    conditional = theory.conditional_information(r, q1, q0)
    assert_close(conditional, z @ information(*(tables / tables.sum(-1, keepdim=True))))
    assert_close(information(*tables.flatten(1)), information(*tables.sum(-1)) + conditional)
    assert_close(theory.conditional_information(r, 1, r), theory.entropy(r.flatten()) - theory.entropy(z))
    a, b = q1.sum(1), q0.sum(1)
    surprise = theory.realization_information([0, 1, 2], a)
    assert_close(surprise, -a.log2())
    assert_close(theory.cross_entropy(z, a), z @ surprise)
    assert float(theory.entropy(z)) == pytest.approx(stats.entropy(z.cpu(), base=2))
    assert float(theory.kl_divergence(z, a)) == pytest.approx(stats.entropy(z.cpu(), a.cpu(), base=2))
    lindley = stats.entropy(b.cpu(), base=2) - stats.entropy(a.cpu(), base=2)
    assert float(theory.lindley_information(a, b)) == pytest.approx(lindley)
    futures = (r / w).T
    assert_close(w @ information(futures, a, b), information(z, a, b))
    assert_close(theory.mutual_information(r), w @ theory.kl_divergence(futures, z))
    assert information(z, a.lerp(z, 1e-3), b) > information(z, a, b)


PAIRS = [
    (td.Normal, (1, 2), stats.norm(1, 2), td.Laplace, (0, 3), stats.laplace(0, 3)),
    (td.Laplace, (1, 2), stats.laplace(1, 2), td.Normal, (0, 3), stats.norm(0, 3)),
    (td.Cauchy, (1, 2), stats.cauchy(1, 2), td.Cauchy, (0, 3), stats.cauchy(0, 3)),
    (td.Beta, (2, 3), stats.beta(2, 3), td.Gamma, (3, 2), stats.gamma(3, scale=0.5)),
    (td.Beta, (2, 3), stats.beta(2, 3), td.Beta, (4, 1.5), stats.beta(4, 1.5)),
    (td.Beta, (2, 3), stats.beta(2, 3), td.Uniform, (-1, 2), stats.uniform(-1, 3)),
    (td.HalfNormal, (2,), stats.halfnorm(0, 2), td.Gamma, (3, 2), stats.gamma(3, scale=0.5)),
    (td.Exponential, (2,), stats.expon(0, 0.5), td.Gamma, (3, 2), stats.gamma(3, scale=0.5)),
    (td.LogNormal, (0, 0.5), stats.lognorm(0.5), td.Gamma, (3, 2), stats.gamma(3, scale=0.5)),
    (td.LogNormal, (1, 0.5), stats.lognorm(0.5, scale=math.e), td.LogNormal, (0, 2), stats.lognorm(2)),
    (td.Gamma, (3, 2), stats.gamma(3, scale=0.5), td.HalfNormal, (2,), stats.halfnorm(0, 2)),
    (td.Gamma, (3, 2), stats.gamma(3, scale=0.5), td.Exponential, (2,), stats.expon(0, 0.5)),
]


@pytest.mark.parametrize(("view", "a", "scipy_view", "belief", "b", "scipy_belief"), PAIRS)
def test_cross_entropy_against_quadrature(view, a, scipy_view, belief, b, scipy_belief, t):
    # SciPy's Laplace log density underflows far out, where these views have no weight.
    expected = -scipy_view.expect(lambda z: max(scipy_belief.logpdf(z), -1e9))
    assert float(theory.cross_entropy(view(*t(a)), belief(*t(b)), "nat")) == pytest.approx(expected, rel=1e-6)
    assert float(theory.entropy(view(*t(a)), "nat")) == pytest.approx(scipy_view.entropy())


def test_gaussian_joints_and_products(t):
    joint = td.MultivariateNormal(t([0, 1]), t([[1, 0.6], [0.6, 1]]))
    product = td.Independent(td.Normal(t([0, 1]), t([1, 1])), 1)
    assert_close(theory.mutual_information(joint, split=1), -t(0.64).log2() / 2)
    assert_close(information(joint, joint, product), -t(0.64).log2() / 2)
    assert_close(theory.conditional_information(joint, 1, joint, "nat", split=1), td.Normal(0, t(0.8)).entropy())
    assert_close(information(product, 8, 2), t(2))


def test_zeros_and_infinities(t):
    q = t([[0.5, 0.5, 0], [0, 1, 0]]).requires_grad_()
    nats = information(t([0.5, 0.5, 0]), q, t([0.25, 0.25, 0]))
    assert nats.tolist() == [1, -math.inf]
    assert torch.autograd.grad(nats.sum(), q)[0].isfinite().all()
    clamped = td.Categorical(t([1, 0]))
    assert clamped.logits.isfinite().all()
    for belief in clamped, clamped.expand((1,)), td.Bernoulli(t(0)), td.Poisson(t(0)), td.Binomial(3, t(0)):
        assert theory.realization_information(1, belief) == math.inf
        assert theory.realization_information(0, belief) == 0
    assert theory.kl_divergence(td.Poisson(t(0)), td.Poisson(t(2)), "nat") == 2
    assert theory.realization_information(1, td.Categorical(logits=t([0, -2000])), "nat") == 2000
    assert theory.kl_divergence(td.Uniform(*t([0, 1])), td.Uniform(*t([2, 3]))) == math.inf
    assert theory.kl_divergence(td.Cauchy(*t([0, 1])), td.Normal(*t([0, 1]))) == math.inf
    assert information(td.Normal(*t([0, 1])), td.Gamma(*t([2, 1])), td.Normal(*t([0, 2]))) == -math.inf
    shape = t(2.0).requires_grad_()
    outside = information(Observed(t([-1, 1])), td.Gamma(shape, 1), td.Normal(*t([0, 1])))
    assert outside[0] == -math.inf
    assert torch.autograd.grad(outside[1], shape)[0].isfinite()


def test_a_rounded_view_is_normalized(t):
    assert abs(theory.kl_divergence(t([0.497, 0.497]), t([0.5, 0.5]))) < 1e-15
    assert abs(theory.mutual_information(t([[0.252, 0.252], [0.252, 0.252]]))) < 1e-15
    assert_close(theory.entropy(t([[0.333] * 3, [1, 0, 0]])), t([math.log2(3), 0]))


def test_two_normals_in_far_and_heavy_tailed_views(t):
    standard, shifted, wide = (td.Normal(*t(p).float()) for p in ([0, 1], [1e-3, 1], [0, 2]))
    assert float(information(td.Normal(*t([1e4, 1]).float()), shifted, standard, "nat")) == pytest.approx(10)
    cauchy = td.Cauchy(*t([0, 1]))
    assert [information(cauchy, q, standard) for q in (standard, wide)] == [0, math.inf]
    assert information(cauchy, standard, wide) == -math.inf
    assert float(information(td.StudentT(*t([1.5, 3, 1])), shifted, standard, "nat")) == pytest.approx(3e-3 - 5e-7)
    with pytest.raises(ValueError, match="undefined"):
        information(cauchy, shifted, standard)


def test_circular_moments_and_clamped_draws_are_refused(t):
    with pytest.raises(theory.NoExactRule):
        theory.cross_entropy(td.VonMises(*t([0, 1])), td.Normal(*t([0, 1])))
    with pytest.raises(ValueError, match="float64"):
        theory.estimate_information(*(td.Gamma(*t([shape, 1]).float()) for shape in (0.01, 0.02, 0.03)))


def test_small_chances_keep_their_digits(t):
    chances = t([1e-300, 1e-17, 1e-9, 0.3, 1 - 1e-12, 1])
    surprise = theory.realization_information(0, td.Bernoulli(chances), "nat")
    assert_close(surprise, -(-chances).log1p(), rtol=1e-14, atol=0)


def test_weighted_samples_and_improper_beliefs(t):
    view = Samples(t([1, 2, -5]), [3, 1, 0])
    assert_close(information(view, LogDensity(lambda z: -z.log()), 1), t(-0.25))
    assert_close(information(Samples([0, 1], log_weights=[-1000.0, -1000.0]), t([4, 16]), 2), t(2))
    assert_close(theory.realization_information(0.1, td.Normal(*t([0, 1])), "nat"), t(-stats.norm.logpdf(0.1)))


def test_large_batches_half_precision_and_vmap(device):
    p, q = torch.rand(2, 30_000, 10, device=device).softmax(-1)
    expected = torch.from_numpy(stats.entropy(p.cpu(), q[0].cpu(), axis=-1)).to(p)
    assert_close(theory.kl_divergence(p, q[0], "nat"), expected)
    assert_close(torch.vmap(theory.entropy)(p[:5]), theory.entropy(p[:5]))
    assert float(theory.entropy(td.Categorical(logits=p.new_zeros(1000).bfloat16()))) == pytest.approx(9.9658, 1e-5)
    assert theory.entropy(p[:0]).shape == (0,)
    assert theory.entropy(p[:5].half()).dtype == theory.entropy(td.Normal(0, p[0].half())).dtype == torch.float32


@few
@given(seed=seeds)
def test_pseudometrics(device, seed):
    torch.manual_seed(seed)
    r, a, b, c = members("table", 4, device)
    distances = [lambda x, y, p=p: theory.pseudometric(r, x, y, p) for p in (1, 2, 3.5, math.inf)]
    for distance in *distances, lambda x, y: theory.information_variance(r, x, y).sqrt():
        assert (distance(a, a) == 0).all()
        assert_close(distance(a, b), distance(b, a))
        assert (distance(a, c) <= distance(a, b) + distance(b, c) + 1e-12).all()
    assert_close(distances[2](a, b), (r * (a / b).log2().abs() ** 3.5).sum(-1) ** (1 / 3.5))
    assert_close(theory.information_variance(r, a, b), distances[1](a, b) ** 2 - information(r, a, b) ** 2)


@pytest.mark.parametrize("family", ["normal", "multivariate", "binomial"])
def test_estimates_agree_with_closed_forms(family, device):
    beliefs = members(family, 3, device)
    for exact, estimate in [
        (information, theory.estimate_information),
        (theory.information_variance, theory.estimate_variance),
        (theory.pseudometric, theory.estimate_pseudometric),
    ]:
        value, error = estimate(*beliefs, samples=20_000)
        assert ((value - exact(*beliefs)).abs() < 5 * error).all()
        assert (error < 0.05 * value.abs() + 0.05).all()


def test_standard_errors_are_calibrated_and_discrete_draws_have_a_gradient(t):
    beliefs = td.Normal(t([0.0] * 400), 1), td.Normal(*t([1, 1])), td.Normal(*t([0, 2]))
    for estimate in theory.estimate_information, theory.estimate_variance, theory.estimate_pseudometric:
        value, error = estimate(*beliefs, samples=1000)
        assert float(value.std() / error.mean()) == pytest.approx(1, abs=0.2)
    rate = t(3.0).requires_grad_()
    value, _ = theory.estimate_information(td.Poisson(rate), td.Poisson(t(4)), td.Poisson(t(2)), samples=50_000)
    assert float(torch.autograd.grad(value, rate)[0]) == pytest.approx(1, abs=0.05)


def test_a_missing_rule_is_an_error_until_one_is_registered(t):
    class Ramp(td.Distribution):
        arg_constraints = {}  # noqa: RUF012

    view = td.Exponential(t(2))
    with pytest.raises(theory.NoExactRule, match=r"Ramp belief in a Exponential view.*estimate_information"):
        information(view, Ramp(), view)
    theory.register_cross_entropy(td.Exponential, Ramp)(lambda view, belief: view.mean)
    assert_close(information(view, Ramp(), view, "nat"), view.entropy() - 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.6], [1, 1], [1, 1]), "sum to 1"),
        (([0.5, 0.5], [1, 1, 1], [1, 1]), "same outcomes"),
        ((np.full((3, 2), 0.5), np.ones((4, 2)), 1), "must broadcast"),
        (([1, 0], [1, -1], [1, 1]), "non-negative"),
        (([1, 0], [0, 1], [0, 1]), "undefined"),
        (([0.5, 0.5], [1, 0], [0, 1]), "undefined"),
        (([1.0], td.Normal(0, 1), 1), "Observed"),
        ((Observed(2), [1, 1], 1), "0 to 1"),
        ((Observed(1), td.Poisson(1.0), td.Normal(0, 1)), "discrete"),
        ((td.Normal(0, 1), td.Dirichlet(torch.ones(2)), 1), "event shape"),
        (([1, 0], 1, 1, "bits"), "unit must be"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        information(*arguments)
