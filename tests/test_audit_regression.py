"""The audit of labels that are numbers."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import expit
from torch import distributions as td

import rational_info as ri


def audit(labels, predictions, **options):
    return ri.audit(labels, predictions=predictions, task="regression", **options)


def shifted(rows=1000, rate=0.1, seed=0):
    """Labels, predictions, true values and which labels are wrong."""
    rng = np.random.default_rng(seed)
    predictions = rng.normal(size=rows)
    truth, wrong = rng.normal(predictions, 0.2), rng.random(rows) < rate
    return truth + wrong * rng.choice([-1, 1], rows) * rng.uniform(1.5, 3, rows), predictions, truth, wrong


# Name -> clean labels and their predictions, from a standard normal signal.
CLEAN = {
    "normal": lambda rng, f: (rng.normal(f, 0.3), f),
    "heavy tails": lambda rng, f: (f + 0.2 * rng.standard_t(3, len(f)), f),
    "fan": lambda rng, f: (rng.normal(f, 0.2 * np.exp(0.6 * f)), f),
    "skewed": lambda rng, f: (f + rng.exponential(0.3, len(f)), f + 0.3),
    "log-normal": lambda rng, f: (np.exp(rng.normal(f, 0.3)), np.exp(f)),
    "counts": lambda rng, f: (rng.poisson(np.exp(1 + f)), np.exp(1 + f)),
    "ratings": lambda rng, f: (rng.normal(3 + f, 0.4).round().clip(1, 5), 3 + f),
    "zero-inflated": lambda rng, f: ((rng.random(len(f)) < expit(f)) * np.exp(rng.normal(1 + f / 2, 0.3)), np.exp(f)),
    "zeros at random": lambda rng, f: ((rng.random(len(f)) < 0.6) * np.exp(rng.normal(1 + f / 2, 0.3)), np.exp(f / 2)),
    "capped": lambda rng, f: (rng.normal(f, 0.3).clip(max=1.3), f),
    "two hidden groups": lambda rng, f: (rng.normal(f + rng.choice([-1, 1], len(f)), 0.1), f),
}


def clean(name, rows=1500):
    rng = np.random.default_rng(1)
    return CLEAN[name](rng, rng.normal(size=rows))


@pytest.mark.parametrize("name", CLEAN)
def test_clean_labels_are_kept_and_sentinels_among_them_are_found(name):
    labels, predictions = clean(name)
    assert audit(labels, predictions).flagged.sum() <= 3
    wrong = np.arange(len(labels)) % 25 == 0
    found = audit(np.where(wrong, -999, labels), predictions)
    assert found.flagged[wrong].all()
    assert found.flagged[~wrong].sum() <= 3


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.3])
@pytest.mark.parametrize("rows", [300, 30_000])
def test_shifted_labels_are_found_and_counted(rows, rate):
    labels, predictions, truth, wrong = shifted(rows, rate)
    found = audit(labels, predictions)
    assert (found.flagged != wrong).sum() <= 1 + 0.02 * wrong.sum()
    assert found.expected_wrong == pytest.approx(wrong.sum(), rel=0.1, abs=2 + 0.005 * rows)
    assert np.abs(found.suggested - truth)[found.flagged].mean() < 0.25
    assert not found.findings


def test_a_large_share_shifted_one_way_is_not_taken_for_skew():
    _, predictions, truth, wrong = shifted(rate=0.3)
    assert (audit(truth + 1.3 * wrong, predictions).flagged != wrong).sum() < 10


def test_p_wrong_is_near_the_exact_posterior_for_swapped_labels():
    _, predictions, truth, wrong = shifted(4000, 0.15)
    labels = np.where(wrong, np.roll(truth, 1), truth)
    swapped, right = 0.15 * stats.norm.pdf(labels, 0, 1.04**0.5), 0.85 * stats.norm.pdf(labels, predictions, 0.2)
    assert np.abs(audit(labels, predictions).p_wrong - swapped / (swapped + right)).mean() < 0.025


def test_zeros_that_fall_at_random_on_positive_labels_are_found():
    _, predictions, truth, wrong = shifted(rate=0.04)
    assert (audit(np.where(wrong, 0, truth + 2.5), predictions + 2.5).flagged != wrong).sum() <= 2


def test_values_off_the_grid_of_ratings_are_found_and_suggestions_are_on_it():
    labels, predictions = clean("ratings")
    wrong = np.arange(len(labels)) % 10 == 0
    found = audit(labels + wrong * np.random.default_rng(0).normal(0, 2, len(labels)), predictions)
    assert (found.flagged != wrong).sum() < 0.3 * wrong.sum()
    assert set(found.alternative) <= set(range(7))


def test_ratings_that_were_all_moved_by_one_amount_do_not_join_the_grid():
    labels, predictions = clean("ratings")
    wrong, signs = np.arange(len(labels)) % 10 < 3, np.random.default_rng(0).choice([-1, 1], len(labels))
    assert (audit(labels + wrong * signs * 2.3, predictions).flagged != wrong).sum() < 10


def test_a_new_value_among_unevenly_recurring_ones_is_no_error():
    rng = np.random.default_rng(0)
    labels = np.append(rng.choice(rng.gamma(3, size=40), 300), rng.gamma(3, size=100))
    assert audit(labels, rng.normal(labels, 0.8)).flagged.sum() <= 3


@pytest.mark.parametrize("name", ["normal", "ratings", "zero-inflated"])
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, -3e13), (0.1, 1e5)])
def test_units_and_offset_change_nothing(name, unit, offset):
    labels, predictions = clean(name, 600)
    labels[:40] = labels[40:80]
    plain, moved = audit(labels, predictions), audit(labels * unit + offset, predictions * unit + offset)
    np.testing.assert_allclose(moved.p_wrong, plain.p_wrong, atol=1e-3)
    np.testing.assert_allclose(moved.predictive, plain.predictive, atol=1e-2)
    np.testing.assert_allclose((moved.alternative - offset) / unit, plain.alternative, atol=1e-3)


def test_predictive_information_of_points_is_near_the_closed_form():
    _, predictions, truth, _ = shifted(5000)
    exact = (stats.norm.logpdf(truth, predictions, 0.2) - stats.norm.logpdf(truth, 0, 1.04**0.5)) / np.log(2)
    predictive = audit(truth, predictions).predictive
    assert predictive.mean() == pytest.approx(exact.mean(), abs=0.05)
    assert np.median(np.abs(predictive - exact)) < 0.15


def test_predictive_information_of_distributions_is_exact_and_the_prior_changes_no_flag(device):
    labels, predictions, _, _ = shifted()
    belief = td.Laplace(torch.tensor(predictions, device=device, requires_grad=True), 0.2)
    found = audit(torch.tensor(labels, device=device), belief, prior=td.Normal(0.0, 2.0))
    exact = (stats.laplace.logpdf(labels, predictions, 0.2) - stats.norm.logpdf(labels, 0, 2)) / np.log(2)
    np.testing.assert_allclose(found.predictive, exact, atol=1e-5)
    np.testing.assert_array_equal(found.p_wrong, audit(labels, belief).p_wrong)


FAMILIES = {
    "Normal": lambda f: td.Normal(f, 0.1),
    "StudentT": lambda f: td.StudentT(2.0, f, 0.05),
    "Cauchy": lambda f: td.Cauchy(f, 0.01),
    "LogNormal": lambda f: td.LogNormal(f / 2, 0.1),
    "Gamma": lambda f: td.Gamma(50.0, 50 / (f / 2).exp()),
    "Poisson": lambda f: td.Poisson(50 * (f / 2).exp()),
    "transformed": lambda f: td.TransformedDistribution(td.Normal(f, 0.1), td.SigmoidTransform()),
    "mixture": lambda f: td.MixtureSameFamily(
        td.Categorical(torch.ones(len(f), 2)), td.Normal(f[:, None] + torch.tensor([-0.5, 0.5]), 0.05)
    ),
    "column": lambda f: td.Independent(td.Normal(f[:, None], 0.1), 1),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_distributions_of_any_family(family):
    torch.manual_seed(0)
    belief, wrong = FAMILIES[family](torch.randn(600)), np.arange(600) % 10 == 0
    labels = belief.sample().flatten()
    labels[wrong] -= 3 * labels.std()
    state = torch.get_rng_state()
    assert (audit(labels, belief).flagged != wrong).sum() <= (
        20 if family == "Cauchy" else 8
    )  # its tails pass for errors
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("confidence", [0.3, 1, 3])
def test_predicted_scales_help_even_when_miscalibrated(confidence):
    rng = np.random.default_rng(0)
    means, scales, wrong = rng.normal(size=2000), 0.1 * np.exp(rng.normal(size=2000)), rng.random(2000) < 0.1
    labels = np.where(wrong, rng.normal(size=2000), rng.normal(means, scales))
    belief = td.Normal(torch.tensor(means), torch.tensor(scales / confidence))
    assert (audit(labels, belief).flagged != wrong).sum() < 0.8 * (audit(labels, means).flagged != wrong).sum()


def test_missing_infinite_and_absurd_labels():
    _, predictions, labels, _ = shifted()
    labels[:6], predictions[1] = [np.nan, np.nan, np.inf, -np.inf, 1e300, 1000 * labels[5]], np.nan
    found = audit(labels, predictions)
    assert sorted(found.flagged_ids) == [2, 3, 4, 5]
    assert not found.labelled[:2].any()
    assert not found.p_wrong[:2].any()
    assert not found.predictive[:2].any()
    assert found.suggested[0] == pytest.approx(predictions[0], abs=0.1)
    assert not np.isnan(found.predictive).any()
    assert found.wrong_interval[0] >= 3


def test_a_label_that_the_prior_rules_out_tells_infinitely_much():
    labels, predictions, _, _ = shifted()
    predictive = audit(labels, predictions, prior=td.Uniform(-2.0, 2.0)).predictive
    np.testing.assert_array_equal(predictive == np.inf, np.abs(labels) > 2)


@pytest.mark.parametrize("ones", [3, 8, 100])
def test_rare_values_that_the_model_foresees_are_kept(ones):
    labels = np.arange(1000) < ones
    assert not audit(labels, np.random.default_rng(0).normal(labels, 0.02)).flagged.any()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_an_answer_equals_a_label_of_less_precision(dtype):
    labels, predictions, _, _ = shifted()
    found = audit(labels.astype(dtype), predictions.astype(dtype))
    assert (found.flagged != audit(labels, predictions).flagged).sum() <= 1
    assert found.review([0, 1], labels=[labels[0], labels[1] + 0.1]).p_wrong[:2].tolist() == [0, 1]
    assert found.labels.dtype == dtype


def test_exact_predictions():
    labels, _, truth, wrong = shifted()
    found = audit(labels, truth)
    assert (found.flagged == wrong).all()
    assert (found.advice[wrong] == "relabel").all()
    np.testing.assert_allclose(found.corrected_labels(), truth, atol=0.1)
    same = audit(truth, truth)
    assert not same.flagged.any()
    assert "memorized" in same.findings[0]


@pytest.mark.parametrize("transform", [lambda p: 100 * p + 5, lambda p: -p, np.exp])
def test_predictions_on_another_scale_are_named_and_still_serve(transform):
    labels, predictions, _, wrong = shifted()
    found = audit(labels, transform(predictions))
    assert "another scale" in found.findings[0]
    assert (found.flagged != wrong).sum() <= 5


@pytest.mark.parametrize("transform", [np.flip, np.zeros_like])
def test_useless_predictions_find_only_what_is_far_from_everything(transform):
    _, predictions, labels, _ = shifted()
    labels[7] = 500
    found = audit(labels, transform(predictions))
    assert "say nothing" in found.findings[0]
    assert found.flagged_ids[0] == 7
    assert np.abs(labels[found.flagged]).min() > 3.5


def test_few_or_equal_labels():
    for labels, predictions in (([1.0], [2.0]), ([1, 2, 9], [1, 2, 3]), ([4] * 50, range(50))):
        found = audit(labels, predictions)
        assert "no label was judged" in found.findings[0]
        assert not found.flagged.any()
    found = audit([1.1, 1.9, 3.2, 4.1, 4.8, 600, 7.1, 7.9], range(1, 9))
    assert "only 8 labels" in found.findings[0]
    assert found.flagged_ids.tolist() == [5]


def test_several_outputs_are_judged_apart():
    first, second = shifted(), shifted(rate=0.02, seed=1)
    labels, predictions = (np.column_stack([first[k], 1e4 * second[k]]) for k in (0, 1))
    found = audit(labels, predictions)
    np.testing.assert_allclose(found.p_wrong[:, 1], audit(*second[:2]).p_wrong, atol=1e-3)
    assert found.sample_p_wrong.shape == (1000,)
    by_name = audit(pd.DataFrame(labels).add_prefix("y"), pd.DataFrame(predictions).add_prefix("y")[["y1", "y0"]])
    np.testing.assert_array_equal(by_name.flagged, found.flagged)
    assert found.review([0], wrong=[[True, False]]).p_wrong[0].tolist() == [1, 0]


def test_review_settles_errors_that_look_like_heavy_tails():
    rng = np.random.default_rng(1)
    predictions, wrong = rng.normal(size=3000), rng.random(3000) < 0.15
    truth = rng.laplace(predictions, 0.2)
    labels = truth + wrong * rng.normal(0, 1.2, 3000)
    first = found = audit(labels, predictions)
    for _ in range(5):
        ids = found.next_to_review(10)
        found = found.review(ids, labels=truth[ids])
    unseen = ~found.reviewed
    assert (found.flagged != wrong)[unseen].sum() < 0.8 * (first.flagged != wrong)[unseen].sum()
    np.testing.assert_array_equal(found.corrected_labels()[~unseen], truth[~unseen])


def test_inputs_as_users_hold_them_are_neither_changed_nor_kept():
    labels, predictions, _, _ = shifted(200)
    labels[0] = np.nan
    before, expected = (labels.copy(), predictions.copy()), audit(labels, predictions)
    for given in (
        ([None, *labels[1:]], predictions.tolist()),
        (pd.Series(labels, dtype="Float64"), pd.DataFrame(predictions)),
        (torch.tensor(labels)[:, None], torch.tensor(predictions, requires_grad=True)),
    ):
        np.testing.assert_allclose(audit(*given).p_wrong, expected.p_wrong)
    np.testing.assert_array_equal((labels, predictions), before)
    labels[:] = 0
    np.testing.assert_array_equal(expected.labels, before[0])


ZEROS = torch.zeros(3)


@pytest.mark.parametrize(
    ("labels", "predictions", "options", "message"),
    [
        (["owl", "fox", "owl"], ZEROS, {}, "real numbers, but they hold 'owl'"),
        (ZEROS, ["1", "2", "3"], {}, "predictions must be real numbers"),
        ({0: 1.0}, ZEROS, {}, "matched by position"),
        ([], [], {}, "not be empty"),
        (torch.zeros(3, 2, 2), torch.zeros(3, 2, 2), {}, r"\(N, D\)"),
        ([np.nan] * 3, ZEROS, {}, "No sample has a label"),
        (ZEROS, [1, 2], {}, r"shape \(3,\) but predictions= has shape \(2,\)"),
        (ZEROS, torch.ones(3, 2), {}, r"pass Normal\(means, scales\)"),
        (ZEROS, (ZEROS, ZEROS), {}, r"pass Normal\(means, scales\)"),
        (ZEROS, stats.norm(np.zeros(3)), {}, "one of torch.distributions"),
        (np.arange(3).astype("M8[ns]"), ZEROS, {}, "not times"),
        (ZEROS, [1, np.inf, 3], {}, "row 1 is inf"),
        (ZEROS, td.Normal(0, 1), {}, "one for each label"),
        (ZEROS, [td.Normal(0, 1)] * 3, {}, "one batched distribution"),
        (torch.zeros(3, 2), td.MultivariateNormal(torch.zeros(3, 2), torch.eye(2)), {}, "Give its marginals"),
        (ZEROS, ZEROS, {"prior": None}, "prior is"),
        (ZEROS, ZEROS, {"prior": td.Normal(torch.zeros(2), 1)}, "prior= has shape"),
    ],
)
def test_wrong_input_is_explained(labels, predictions, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        audit(labels, predictions, **options)


def test_an_ignore_index_is_refused():
    with pytest.raises(TypeError, match="Replace the labels of -999 with NaN"):
        audit([1.0, -999.0], [1.0, 2.0], ignore_index=-999)
