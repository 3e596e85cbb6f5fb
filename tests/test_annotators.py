"""The consensus of simulated annotators, against the posterior and the information that their true habits give."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import norm

import rational_info as ri
from rational_info.detection.annotators.ballots import Ballots, Tally
from rational_info.detection.annotators.crowd import Posterior
from rational_info.detection.annotators.fitting import fit_crowd
from rational_info.detection.annotators.margins import _error_rate
from rational_info.detection.annotators.votes import read_table


def confusion(accuracy, classes):
    return np.where(np.eye(classes), accuracy, (1 - accuracy) / (classes - 1))


def simulate(matrices, rows=3000, signal=1.5, gaps=0.0, seed=0, frequencies=None):
    """Votes by these confusion matrices, calibrated predictions, the truth, and the exact posterior."""
    rng, classes = np.random.default_rng(seed), len(matrices[0])
    frequencies = np.full(classes, 1 / classes) if frequencies is None else frequencies
    truth = rng.choice(classes, rows, p=frequencies)
    features = rng.normal(size=(rows, classes)) + signal * np.eye(classes)[truth]
    probs = softmax(signal * features + np.log(frequencies), 1)
    votes, exact = np.full((rows, len(matrices)), np.nan), probs.copy()
    for annotator, matrix in enumerate(matrices):
        labels, cast = (matrix[truth].cumsum(1) < rng.random((rows, 1))).sum(1), rng.random(rows) >= gaps
        votes[cast, annotator] = labels[cast]
        exact[cast] *= matrix[:, labels[cast]].T
    return votes, probs, truth, exact / exact.sum(1, keepdims=True)


def mixed_crowd(classes):
    biased = confusion(0.9, classes)
    biased[0] = 0.2 * biased[0] + 0.8 * biased[1]
    return [confusion(0.95, classes), confusion(0.8, classes), confusion(0.6, classes), biased, confusion(0.7, classes)]


@pytest.mark.parametrize("classes", [2, 5, 40])
@pytest.mark.parametrize("with_model", [True, False])
def test_the_view_is_near_the_exact_posterior(classes, with_model):
    votes, probs, truth, exact = simulate(mixed_crowd(classes), signal=1.5 * with_model, gaps=0.3)
    result = ri.consensus(votes, probs if with_model else None)
    np.testing.assert_allclose(result.view.sum(1), 1, atol=1e-5)
    assert np.abs(result.view - exact).sum(1).mean() / 2 < 0.06
    wrong = (result.view.argmax(1) != truth).sum()
    assert wrong < 1.15 * (exact.argmax(1) != truth).sum()
    assert result.expected_wrong == pytest.approx(wrong, rel=0.35)
    accuracy = (votes == truth[:, None]).sum(0) / np.isfinite(votes).sum(0)
    np.testing.assert_allclose(result.annotators["accuracy"], accuracy, atol=0.04)


def test_bits_are_near_the_mutual_information_when_the_others_are_sure():
    classes = 4
    constant, contrary = np.eye(classes)[[2] * classes], np.roll(confusion(0.9, classes), 1, 1)
    matrices = [confusion(accuracy, classes) for accuracy in (0.99, 0.9, 0.6, 0.25)] + [constant, contrary]
    votes, probs, *_ = simulate(matrices, signal=4)
    result = ri.consensus(votes, probs)
    views = torch.tensor(np.array(matrices))
    exact = ri.information(views, views, views.mean(1, keepdim=True)).mean(1)
    np.testing.assert_allclose(result.annotators["bits"], exact, atol=0.06)
    assert result.annotators["accuracy"].iloc[-1] < 0.06
    assert [finding[:25] for finding in result.findings] == ["The votes of annotator 5 "]


def test_the_best_annotator_earns_most_among_weak_ones():
    votes, *_ = simulate([confusion(accuracy, 5) for accuracy in (0.999, 0.8, 0.6, 0.6)], gaps=0.3)
    bits = ri.consensus(votes).annotators["bits"]
    assert bits[0] > bits[2] > 0
    assert bits[1] > bits[2]
    assert bits[0] > 0.9 * bits[1]


def test_nobody_vouches_for_themselves():
    votes, *_ = simulate([confusion(0.9, 3)] * 4)
    votes[:1000, :3] = votes[1000:, 3] = np.nan
    bits = ri.consensus(votes).annotators["bits"]
    assert bits[:3].min() > 0.5
    assert abs(bits[3]) < 0.02


def test_always_naming_the_common_class_earns_nothing():
    matrices = [confusion(0.9, 2)] * 3 + [np.eye(2)[[0, 0]]]
    votes, probs, truth, _ = simulate(matrices, frequencies=np.array([0.95, 0.05]))
    result = ri.consensus(votes, probs)
    assert result.annotators["accuracy"][3] > 0.93
    assert abs(result.annotators["bits"][3]) < 0.01 < result.annotators["bits"][:3].min() / 5
    assert result.prior[1] == pytest.approx(truth.mean(), abs=0.01)


def test_votes_that_are_wrong_together_count_for_less():
    rng = np.random.default_rng(0)
    _, probs, truth, _ = simulate([confusion(0.9, 6)], signal=3)
    decoy, fooled = (truth + rng.integers(1, 6, len(truth))) % 6, 0.6 * expit(rng.normal(-1, 3, (len(truth), 1)))
    votes = np.where(rng.random((len(truth), 7)) < fooled, decoy[:, None], truth[:, None])
    outvoted = ((votes == truth[:, None]).sum(1) < 4).sum()
    assert (ri.consensus(votes, probs).labels != truth).sum() < outvoted / 5


def test_decoys_and_true_classes_do_not_trade_places():
    rng = np.random.default_rng(1)
    _, probs, truth, _ = simulate([confusion(0.9, 6)], rows=6000, signal=3.5)
    runner_up = np.where(np.eye(6)[truth], 0, probs).argmax(1)
    fooled = 0.8 * expit(rng.normal(-0.2, 1.5, (len(truth), 1)))
    votes = np.where(rng.random((len(truth), 3)) < fooled, runner_up[:, None], truth[:, None])
    outvoted = ((votes == truth[:, None]).sum(1) < 2).sum()
    assert (ri.consensus(votes, probs).labels != truth).sum() < outvoted / 2


@pytest.mark.parametrize("power", [0.3, 5])
def test_the_models_temperature_does_not_matter(power):
    votes, probs, *_ = simulate(mixed_crowd(5), gaps=0.5)
    tempered = ri.consensus(votes, logits=power * np.log(probs))
    np.testing.assert_allclose(tempered.view, ri.consensus(votes, probs).view, atol=0.01)


def test_a_useless_model_does_no_harm_and_is_reported():
    votes, probs, truth, _ = simulate(mixed_crowd(5), signal=4, gaps=0.1)
    result = ri.consensus(votes, probs[::-1])
    assert (result.labels != truth).sum() < 1.15 * (ri.consensus(votes).labels != truth).sum()
    assert "same row order" in result.findings[0]


def test_agreeing_votes_overrule_a_probability_of_zero():
    votes, probs, truth, _ = simulate([confusion(0.95, 5)] * 4, signal=3)
    probs[:30] = np.eye(5)[(truth[:30] + 1) % 5]
    assert (ri.consensus(votes, probs).labels[:30] == truth[:30]).mean() > 0.9


def test_samples_beyond_those_learned_from_fare_as_well_and_rare_annotators_are_known():
    matrices = [confusion(0.9, 3), confusion(0.7, 3), confusion(0.8, 3), np.roll(confusion(0.95, 3), 1, 1)]
    votes, probs, truth, _ = simulate(matrices, rows=150_000)
    votes[100:, 3] = np.nan
    exact = simulate(matrices[:3], rows=150_000)[3]
    result = ri.consensus(votes, probs)
    assert np.abs(result.view - exact)[100:].sum(1).mean() / 2 < 0.04
    assert (result.labels != truth).sum() < 1.05 * (exact.argmax(1) != truth).sum()
    assert result.annotators["bits"][3] > 0.7


def test_the_posterior_equals_a_sum_over_every_class_and_decoy():
    votes, probs, *_ = simulate(mixed_crowd(4), rows=60, gaps=0.3)
    fit = fit_crowd(Ballots(read_table(votes, None, probs.shape, None, -100), probs.astype(np.float32), True))
    posterior = Posterior(replace(fit.crowd, decoy_odds=np.float32([1, 0.5])), fit.blocks[0], None)
    block = posterior.block

    def belief(row, cast):
        joint, labels = posterior.likelihood[:, cast].prod(1).astype(float), block.label[cast]
        odds = posterior.decoy_odds[:, row]
        for truth, decoy in itertools.permutations(range(4), 2):
            picks = posterior.by_truth[cast] * (labels == truth) + posterior.by_decoy[cast] * (labels == decoy)
            joint[truth] += odds[decoy] * (picks + posterior.by_guess[cast]).prod()
        joint *= posterior.prior[:, row] / (1 + odds.sum() - odds)
        return joint / joint.sum()

    others = posterior.without_each_vote()
    for row in range(60):
        cast = np.flatnonzero(block.sample == row)
        np.testing.assert_allclose(posterior.belief[:, row], belief(row, cast), atol=1e-5)
        for vote in cast:
            np.testing.assert_allclose(others[:, vote], belief(row, cast[cast != vote]), atol=1e-4)


@pytest.mark.parametrize("possible", [10, 10**15])
def test_a_tally_needs_no_room_for_keys_that_it_never_saw(possible):
    tally = Tally(np.array([3, 7, 3]), np.array([1, 2, 0.5]), possible)
    assert tally[np.array([[3, 4], [7, 9]])].tolist() == [[1.5, 0], [2, 0]]


def test_hundreds_of_votes_on_a_sample_stay_finite():
    votes, _, truth, _ = simulate([confusion(0.6, 3)] * 400, rows=50)
    result = ri.consensus(votes)
    assert (result.labels == truth).all()
    assert result.annotators["bits"].mean() == pytest.approx(0.214, abs=0.05)


@pytest.mark.parametrize("frequencies", [[0.5, 0.5], [0.9, 0.1], [0.9, 0.07, 0.03]])
def test_lone_votes_with_no_model_stand_and_are_reported(frequencies):
    rng = np.random.default_rng(0)
    labels, votes = rng.choice(len(frequencies), 900, p=frequencies), np.full((900, 3), np.nan)
    votes[np.arange(900), np.arange(900) % 3] = labels
    result = ri.consensus(votes)
    assert (result.labels == labels).all()
    assert "two or more votes" in result.findings[0]


@pytest.mark.parametrize("annotators", [1, 30, 900])
@pytest.mark.parametrize("counts", [[810, 90], [880, 19, 1], [700, *[10] * 20]])
def test_rare_classes_survive_lone_votes_with_no_model(annotators, counts):
    labels = np.random.default_rng(0).permutation(np.repeat(range(len(counts)), counts))
    result = ri.consensus(labels, samples=np.arange(900), annotators=np.arange(900) % annotators)
    assert (result.labels == labels).all()
    assert 0.8 < result.confidence.mean() < 0.999


def test_findings():
    votes, probs, truth, _ = simulate([confusion(0.7, 5)] * 3, signal=3)
    assert ri.consensus(votes, probs).findings == []
    assert "in the order 1, 0, 2, 3, 4" in ri.consensus(votes, probs[:, [1, 0, 2, 3, 4]]).findings[0]
    majority = np.eye(5)[votes.astype(int)].sum(1) + probs / 2
    assert "memorized" in ri.consensus(votes, logits=5 * majority).findings[0]
    assert "by chance" in ri.consensus(np.random.default_rng(0).permuted(votes, axis=0)).findings[0]
    assert ri.consensus(np.tile(truth[:, None], 3), np.eye(5)[truth]).findings == []


@pytest.mark.parametrize("annotators", [3, 30])
def test_a_strong_model_corrects_careless_votes_that_never_overlap(annotators):
    votes, probs, truth, _ = simulate([confusion(0.6, 10)] * annotators, rows=5000, signal=4)
    votes[np.arange(5000)[:, None] % annotators != np.arange(annotators)] = np.nan
    result = ri.consensus(votes, probs)
    assert (result.labels != truth).mean() < 0.08  # the votes: 0.4
    assert result.findings[0].startswith("None of the samples")


@pytest.mark.parametrize(("annotators", "classes"), [(127, 2), (128, 127), (129, 128), (3, 129), (300, 300)])
def test_narrow_integers_hold_every_annotator_and_class(annotators, classes):
    truth, votes = np.arange(600) % classes, np.full((600, annotators), np.nan)
    for turn in range(3):
        votes[np.arange(600), (np.arange(600) + turn) % annotators] = truth
    probs = softmax(3.0 * np.eye(classes)[truth], 1)
    result, row, column = ri.consensus(votes, probs), *np.nonzero(~np.isnan(votes))
    assert (result.labels == truth).all()
    assert not result.findings
    assert (result.annotators["votes"] == np.bincount(column)).all()
    listed = ri.consensus(votes[row, column], probs, samples=row, annotators=column)
    np.testing.assert_allclose(result.view, listed.view)


@pytest.mark.parametrize(("classes", "votes_each"), [(2, 1), (10, 1), (20, 1), (10, 1.2)])
def test_a_strong_model_corrects_lone_votes_that_err_on_hard_samples(classes, votes_each):
    rng = np.random.default_rng(0)
    _, probs, truth, _ = simulate([confusion(0.9, classes)], rows=5000, signal=4)
    looks = np.log(probs) + 3 * rng.gumbel(size=probs.shape)
    votes = (looks[:, None] + 6 * rng.gumbel(size=(5000, 3, classes))).argmax(2).astype(float)
    votes[:, 1:][rng.random((5000, 2)) >= (votes_each - 1) / 2] = np.nan
    by_votes, by_model = (votes[:, 0] != truth).mean(), (probs.argmax(1) != truth).mean()
    assert by_votes > 0.1 > 0.04 > by_model
    assert (ri.consensus(votes, probs).labels != truth).mean() < by_model + by_votes / 10


def test_careful_lone_votes_stand_against_a_weak_model():
    votes, probs, truth, _ = simulate([confusion(0.98, 10)], signal=1)
    probs = softmax(np.log(probs) + np.random.default_rng(1).normal(0, 0.5, (10, 10))[truth], 1)
    assert (ri.consensus(votes, probs).labels != truth).sum() < 1.5 * (votes[:, 0] != truth).sum()


@pytest.mark.parametrize("separation", [1.3, 1.7, 2.2])
def test_near_ties_bound_the_error_rate_of_normal_margins(separation):
    scores = np.random.default_rng(0).normal(separation, 1, 50_000)
    assert 1 < _error_rate(np.abs(scores), np.zeros(50_000, int)) / norm.cdf(-separation) < 2.2


def test_the_leaves_of_a_tree_do_not_pass_for_a_strong_model():
    rng = np.random.default_rng(0)
    leaves = np.append(rng.uniform(0.7, 0.85, 15), 0.52)
    chance = rng.choice(leaves, 3000, p=np.append(np.full(15, 0.066), 0.01))
    chance = np.where(rng.random(3000) < 0.5, chance, 1 - chance)
    truth = (rng.random(3000) < chance).astype(int)
    assert (ri.consensus(truth[:, None], np.c_[1 - chance, chance]).labels != truth).mean() < 0.03


def test_lone_votes_stand_against_sure_predictions_for_other_rows():
    votes, probs, *_ = simulate([confusion(0.95, 5)], signal=4)
    assert (ri.consensus(votes, probs[::-1]).labels == votes[:, 0]).mean() > 0.99


def test_second_votes_expose_a_model_that_is_sure_and_wrong():
    votes, probs, truth, _ = simulate([confusion(0.9, 10)] * 2, signal=5)
    probs[:600] = probs[:600][::-1].copy()
    assert (ri.consensus(votes, probs).labels != truth).sum() < 0.5 * (probs.argmax(1) != truth).sum()
