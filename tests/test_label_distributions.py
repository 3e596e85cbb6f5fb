"""Label information of `torch.distributions` predictions, against SciPy."""

import copy
import math

import numpy as np
import pytest
import torch
from batches import assert_close, gradient
from scipy import stats
from torch import distributions as td

import rational_info as ri

INF, NAN = math.inf, math.nan
STANDARD = td.Normal(0.0, 1.0)


def mixture(centers):
    components = td.Normal(torch.stack([centers, -centers], -1), 0.5)
    return td.MixtureSameFamily(td.Categorical(centers.new_tensor([0.25, 0.75])), components)


# Each family, from one positive parameter, in PyTorch and as SciPy's log density.
CONTINUOUS = {
    "normal": (lambda a: td.Normal(a, 0.5), lambda y, a: stats.norm.logpdf(y, a, 0.5)),
    "student": (lambda a: td.StudentT(3.0, a), lambda y, a: stats.t.logpdf(y, 3, a)),
    "gamma": (lambda a: td.Gamma(a, 2.0), lambda y, a: stats.gamma.logpdf(y, a, scale=0.5)),
    "log-normal": (lambda a: td.LogNormal(a, 0.5), lambda y, a: stats.lognorm.logpdf(y, 0.5, scale=np.exp(a))),
    "mixture": (mixture, lambda y, a: np.log(0.25 * stats.norm.pdf(y, a, 0.5) + 0.75 * stats.norm.pdf(y, -a, 0.5))),
}
DISCRETE = {
    "poisson": (td.Poisson, stats.poisson.logpmf),
    "bernoulli": (lambda a: td.Bernoulli(a / 3), lambda y, a: stats.bernoulli.logpmf(y, a / 3)),
    "categorical": (
        lambda a: td.Categorical(torch.stack([1 - a / 3, a / 3], -1)),
        lambda y, a: stats.bernoulli.logpmf(y, a / 3),
    ),
}


@pytest.mark.parametrize("family", CONTINUOUS | DISCRETE)
def test_parts_follow_the_densities_and_skip_missing_labels(family, device):
    make, log_density = (CONTINUOUS | DISCRETE)[family]
    parameter = torch.tensor([0.5, 1.0, 2.0, 2.5], device=device, requires_grad=True)
    values = np.array([1, 0, 1] if family in DISCRETE else [0.3, 1.5, 2.0])
    target = torch.tensor([*values, NAN], dtype=torch.float32, device=device)
    parts = ri.label_information(make(parameter), target, make(torch.tensor(1.5)), unit="nat")
    updated, initial = log_density(values, np.array([0.5, 1.0, 2.0])), log_density(values, 1.5)
    assert_close(parts.predictive, [*(updated - initial), 0])
    assert_close(parts.residual, [*(-updated if family in DISCRETE else [INF] * 3), 0])
    assert_close(parts.total, [*(-initial if family in DISCRETE else [INF] * 3), 0])
    criterion = ri.PredictiveInformationLoss(make(torch.tensor(1.5)))
    assert_close(criterion(make(parameter), target), (initial - updated).mean())
    assert_close(criterion(make(parameter[:3]), target[:3]), (initial - updated).mean())
    expected = gradient(make(parameter[:3]).log_prob(target[:3]).sum(), parameter)
    assert_close(gradient(parts.predictive.sum(), parameter), expected)


def test_a_categorical_prediction_is_the_multiclass_task(device):
    logits, target = torch.randn(4, 3, device=device), torch.tensor([0, -100, 2, 1], device=device)
    prior = torch.tensor([0.2, 0.3, 0.5])
    parts = ri.label_information(td.Categorical(logits=logits), target, td.Categorical(prior))
    assert_close(torch.stack(parts), torch.stack(ri.label_information(logits, target, prior)))


def test_a_continuous_label_may_equal_ignore_index():
    assert ri.label_information(td.Normal(-100.0, 1.0), torch.tensor(-100), STANDARD, unit="nat").predictive == 5000


def test_an_event_is_one_label(device):
    mean, target = torch.randn(4, 3, device=device), torch.randn(4, 3, device=device)
    each = ri.label_information(td.Normal(mean, 1.0), target, STANDARD).predictive
    target[0, 1], each[0] = NAN, 0
    joint = td.MultivariateNormal(torch.zeros(3), torch.eye(3))
    for prediction in td.Independent(td.Normal(mean, 1.0), 1), td.MultivariateNormal(mean, torch.eye(3, device=device)):
        for prior in STANDARD, td.Normal(torch.zeros(3), 1.0), joint:
            assert_close(ri.label_information(prediction, target, prior, task="regression").predictive, each.sum(1))


def test_labels_outside_a_support(device):
    rate, target = torch.ones(2, device=device, requires_grad=True), torch.tensor([-1.0, 2.0], device=device)
    predictive = ri.label_information(td.Exponential(rate), target, STANDARD, unit="nat").predictive
    assert predictive[0] == -INF
    assert_close(gradient(predictive.sum(), rate), [0, -1])
    assert ri.label_information(td.Normal(rate, 1.0), target, td.Exponential(1.0)).predictive[0] == INF


def test_a_missing_label_far_from_the_prediction_has_no_gradient(device):
    center = torch.tensor([1000.0], device=device, requires_grad=True)
    parts = ri.label_information(td.Gumbel(center, 1.0), torch.tensor([NAN], device=device), STANDARD)
    assert gradient(parts.predictive.sum(), center) == 0


def test_predicting_a_sharp_prior_is_never_negative(device):
    target = torch.rand(1000, device=device) * 2e-4
    same = td.MultivariateNormal(target.new_zeros(1), scale_tril=target.new_full((1, 1), 1e-4))  # rounded otherwise
    assert not ri.label_information(same, target[:, None], td.Normal(0.0, 1e-4)).predictive.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_precision(dtype, device):
    mean, scale, target = torch.rand(3, 50, device=device).to(dtype) + 0.1
    predictive = ri.label_information(td.Normal(mean, scale), target, STANDARD, unit="nat").predictive
    assert predictive.dtype == torch.promote_types(dtype, torch.float32)
    y, mean, scale = (tensor.double().cpu().numpy() for tensor in (target, mean, scale))
    assert_close(predictive, stats.norm.logpdf(y, mean, scale) - stats.norm.logpdf(y))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_loss_is_the_negative_log_likelihood_less_the_priors(reduction, device):
    mean = torch.tensor([1.0, 2.0, 3.0], device=device, requires_grad=True)
    criterion = copy.deepcopy(ri.PredictiveInformationLoss(STANDARD, reduction=reduction)).half()
    target = torch.tensor([2.0, NAN, 1.0], device=device)
    with torch.inference_mode():
        criterion(td.Normal(mean.double(), 1.0), target)
    loss = criterion(td.Normal(mean.double(), 1.0), target * 2)
    assert_close(loss, {"none": [-3.5, 0, -1.5], "sum": -5, "mean": -2.5}[reduction])
    assert_close(gradient(loss.sum(), mean) * (2 if reduction == "mean" else 1), [-3, 0, 1])
    assert not criterion.state_dict()


def test_transforms(device):
    mean, target = torch.randn(5, device=device, requires_grad=True), torch.randn(5, device=device)
    criterion = ri.PredictiveInformationLoss(STANDARD, reduction="sum")

    def loss(mean, target):
        return criterion(td.Normal(mean, 1.0, validate_args=False), target)

    # Dynamo 2.11 cannot list the attributes of a distribution that the graph has made.
    compiled = torch.compile(loss, fullgraph=torch.__version__ >= "2.14", backend="aot_eager")
    assert_close(gradient(compiled(mean, target), mean), mean - target)
    assert_close(torch.func.vmap(torch.func.grad(loss))(mean, target), mean - target)


@pytest.mark.parametrize("own_prior", [True, False])
def test_the_metric(own_prior, device):
    mean, target = torch.tensor([[1.0, 2, 3, 0], [4, NAN, 1, 0]], device=device)
    metric = ri.LabelInformationMetric(STANDARD if own_prior else None, task="regression", unit="nat")
    for rows in slice(1), slice(1, None):
        metric(td.Normal(mean[rows], 1.0), target[rows], None if own_prior else STANDARD)
    expected = {
        "predictive": 2 / 3,
        "residual": INF,
        "total": INF,
        "negative_fraction": 1 / 3,
        "predictive_fraction": 0,
    }
    assert {name: float(value) for name, value in metric.compute().items()} == pytest.approx(expected)


def test_the_metric_keeps_each_count(device):
    metric = ri.LabelInformationMetric(td.Poisson(1.0), unit="nat", reduction="none")
    result = metric(td.Poisson(torch.tensor([2.0, 3, 4], device=device)), torch.tensor([0, -100, 0], device=device))
    assert_close(result["residual"], [2, 4])
    assert result["position"].tolist() == [0, 2]
    assert result["predictive_fraction"] == pytest.approx(-2)


FLAT, COLUMN = torch.zeros(3), torch.zeros(3, 1)
NORMAL = td.Normal(FLAT, 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ri.label_information(td.Normal(COLUMN, 1.0), FLAT, STANDARD), r"target of shape \(3, 1\)"),
        (lambda: ri.label_information(NORMAL, COLUMN, STANDARD), r"target of shape \(3,\)"),
        (lambda: ri.label_information(NORMAL, torch.zeros(3, 3), STANDARD), r"target of shape \(3,\)"),
        (lambda: ri.label_information(NORMAL, FLAT, td.Normal(COLUMN, 1.0)), "does not fit"),
        (lambda: ri.label_information(NORMAL, FLAT, td.Independent(NORMAL, 1)), "event shape"),
        (lambda: ri.label_information(NORMAL, FLAT), "no uniform prior"),
        (lambda: ri.label_information(NORMAL, FLAT, [0.5, 0.5]), "needs a torch.distributions prior"),
        (lambda: ri.label_information(NORMAL, FLAT, td.Poisson(1.0)), "one is discrete"),
        (lambda: ri.label_information(NORMAL, FLAT + INF, STANDARD), "rule out"),
        (lambda: ri.label_information(td.Poisson(FLAT + 1), FLAT + 0.5, td.Poisson(1.0)), "rule out"),
        (lambda: ri.label_information(FLAT, FLAT, STANDARD, task="regression"), "a point has no density"),
        (lambda: ri.label_information(FLAT, FLAT, STANDARD), "torch.distributions prediction"),
        (lambda: ri.label_information(NORMAL, FLAT, STANDARD, task="multilabel"), 'task="regression"'),
        (lambda: ri.ResidualInformationLoss()(NORMAL, FLAT), "PredictiveInformationLoss"),
        (lambda: ri.PredictiveInformationLoss()(NORMAL, FLAT), "no uniform prior"),
        (lambda: ri.PredictiveInformationLoss(STANDARD)(FLAT, FLAT), "a point has no density"),
        (lambda: ri.PredictiveInformationLoss(STANDARD, label_smoothing=0.1), "not to regression"),
        (lambda: ri.PredictiveInformationLoss(td.Normal(torch.zeros(1, requires_grad=True), 1.0)), "detached"),
        (lambda: ri.LabelInformationMetric().update(NORMAL, FLAT), 'task="regression"'),
        (lambda: ri.LabelInformationMetric("empirical", task="regression"), "give a distribution"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
