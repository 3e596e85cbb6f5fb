"""Records of models that learn slowly."""

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from torch.nn import functional as F

import rational_info as ri
from rational_info.detection.recorded import recorded_evidence
from rational_info.detection.refitting import refit_if_underfitted
from rational_info.recording.averaging import _completed


def record_of(epochs, labels):
    recorder = ri.Recorder()
    for logits in epochs:
        recorder.update(range(len(labels)), logits, labels)
        recorder.end_epoch()
    return recorder.record()


def skewed(classes, ratio, *shape):
    frequencies = F.normalize(ratio ** -torch.linspace(0, 1, classes), 1, 0)
    return frequencies, torch.multinomial(frequencies, int(np.prod(shape)), replacement=True).view(shape)


def slow_run(truth, labels):
    """Five epochs of a linear model on clusters that are well apart, at a rate that leaves the rare ones unlearned."""
    inputs = 4.5 * torch.eye(8)[truth] + torch.randn(*truth.shape, 8)
    weight, bias = torch.zeros(8, 8, requires_grad=True), torch.zeros(8, requires_grad=True)
    recorder = ri.Recorder()
    for _ in range(5):
        for rows in torch.randperm(len(labels)).chunk(20):
            logits = ((inputs[rows] + 1) @ weight + bias).movedim(-1, 1)
            recorder.update(rows, logits, labels[rows])
            gradients = torch.autograd.grad(F.cross_entropy(logits, labels[rows]), [weight, bias])
            for values, gradient in zip([weight, bias], gradients, strict=True):
                values.data -= 0.006 * gradient
        recorder.end_epoch()
    return recorder.record()


@pytest.mark.parametrize("shape", [(4000,), (400, 10)], ids=["samples", "tokens"])
@pytest.mark.parametrize("rate", [0, 0.1])
def test_a_slow_models_own_mistakes_are_not_flagged(shape, rate):
    truth = skewed(8, 10, *shape)[1]
    wrong = torch.rand(shape) < rate
    record = slow_run(truth, torch.where(wrong, (truth + torch.randint(1, 8, shape)) % 8, truth))
    predicted = (record.places or record).predicted
    assert np.mean(predicted != truth.numpy().ravel()) > 0.1
    mistakes = np.ravel(record.audit().flagged) != wrong.numpy().ravel()
    assert mistakes.sum() <= 10 + 0.2 * wrong.sum()


def test_a_labellers_habit_outlasts_the_refitting():
    truth = skewed(8, 10, 4000)[1]
    wrong = torch.rand(4000) < 0.15
    record = slow_run(truth, torch.where(wrong, (truth + 1) % 8, truth))
    assert (record.audit().flagged != wrong.numpy()).sum() < 0.25 * wrong.sum()


@pytest.mark.parametrize(("classes", "rows"), [(3, 150), (30, 300), (10, 5000), (200, 1000)])
def test_calibrated_predictions_are_left_alone(classes, rows):
    logits = 4 * torch.randn(rows, classes)
    record = record_of([logits, logits], torch.multinomial(logits.softmax(1), 1)[:, 0])
    assert refit_if_underfitted(recorded_evidence(record, classes)) is None


def test_a_model_that_is_surer_than_its_labels_is_left_alone():
    truth = torch.arange(2000) % 4
    labels = torch.where(torch.rand(2000) < 0.3, torch.randint(4, (2000,)), truth)
    logits = 8 * F.one_hot(truth) + torch.randn(2000, 4)
    assert refit_if_underfitted(recorded_evidence(record_of([logits, logits], labels), 4)) is None


@pytest.mark.parametrize("classes", [5, 40, 100])
def test_predictions_for_other_rows_flag_nothing_and_say_so(classes):
    labels = torch.arange(3000) % classes
    logits = 5 * F.one_hot(torch.arange(3000) // (3000 // classes)) + torch.randn(3000, classes)
    audit = record_of([logits, logits], labels).audit()
    assert not audit.flagged.any()
    assert "ignores its input" in audit.findings[0]


@pytest.mark.parametrize("order", [[1, 0, 2, 3, 4], [*range(1, 40), 0]], ids=["two", "all"])
def test_refitting_does_not_hide_columns_that_are_out_of_order(order):
    labels = torch.arange(2000) % len(order)
    logits = (5 * F.one_hot(labels) + torch.randn(2000, len(order)))[:, order]
    audit = record_of([logits, logits], labels).audit()
    assert audit.flagged.sum() < 20
    assert "columns seem to be" in audit.findings[0]


def test_refitting_does_not_find_a_label_by_its_place_among_the_candidates():
    labels = torch.arange(5000) % 500
    logits = 0.4 * F.one_hot(labels) + torch.randn(5000, 500)
    assert refit_if_underfitted(recorded_evidence(record_of([logits, logits], labels), 500)) is None


def test_a_model_that_weighs_skewed_classes_alike_is_left_alone():
    labels = skewed(5, 20, 5000)[1]
    logits = 0.8 * (0.8 * F.one_hot(labels) + torch.randn(5000, 5))  # the posterior under a uniform prior
    assert refit_if_underfitted(recorded_evidence(record_of([logits, logits], labels), 5)) is None


@pytest.mark.parametrize("classes", [5, 40])
def test_refitting_recovers_a_timid_models_posterior(classes):
    logits = 3 * torch.randn(8000, classes)
    labels, leaning = torch.multinomial(logits.softmax(1), 1)[:, 0], torch.linspace(0, 0.3, classes)
    refitted = refit_if_underfitted(recorded_evidence(record_of([logits / 5 + leaning] * 2, labels), classes))
    assert np.abs(refitted.label_probs() - logits.softmax(1)[range(8000), labels].numpy()).mean() < 0.04
    np.testing.assert_allclose(refitted.probs.sum(0) + refitted.rest, 1, atol=1e-5)


def test_refitting_keeps_a_class_of_one_in_thousands():
    labels = torch.arange(60_000) % 3
    labels[:12] = 3
    logits = 1.5 * F.one_hot(labels) + 0.2 * torch.randn(60_000, 4)
    refitted = refit_if_underfitted(recorded_evidence(record_of([logits, logits], labels), 4))
    assert (refitted.likeliest()[:12] == 3).sum() >= 10


@pytest.mark.parametrize(("classes", "shape"), [(50, (3000,)), (4, (60, 50)), (4, (100, 12, 12)), (50, (60, 50))])
def test_cut_predictions_and_places_discount_epochs_that_know_only_frequencies(classes, shape):
    frequencies, labels = skewed(classes, 30 if classes < 10 else 10_000, *shape)
    known = 9 * F.one_hot(labels, classes)
    epochs = [frequencies.log() + skill * known + (0.1 + skill) * torch.randn(known.shape) for skill in (0, 0, 0, 1, 1)]
    record = record_of([logits.movedim(-1, 1) for logits in epochs], labels)
    assert record.epoch_weights[:3].sum() < 0.05


def test_the_leanings_that_a_model_is_born_with_count_for_little():
    labels, born = torch.arange(10_000) % 5, torch.randn(10_000, 5)
    record = record_of([born + skill * F.one_hot(labels) for skill in (0, 0.1, 0.2, 2, 2.2)], labels)
    assert record.epoch_weights[:3].sum() < 0.05


def test_a_cut_predictions_entropy_is_that_of_its_completion():
    rng = np.random.default_rng(0)
    frequencies, named = rng.dirichlet(np.ones(40)), rng.random((50, 40)).argsort(1)[:, :9]
    kept = rng.dirichlet(np.ones(10), 50)[:, :9]
    whole = np.tile(0.99 * frequencies + 0.01 / 40, (50, 1))
    np.put_along_axis(whole, named, 0, 1)
    whole *= (1 - kept.sum(1, keepdims=True)) / whole.sum(1, keepdims=True)
    np.put_along_axis(whole, named, kept, 1)
    mean, mean_entropy = _completed(kept, named, frequencies)
    np.testing.assert_allclose(mean, whole.mean(0))
    assert mean_entropy == pytest.approx(entropy(whole, axis=1).mean())


@pytest.mark.parametrize(("classes", "ratio"), [(100, 10), (100, 100)])
def test_a_model_that_knows_only_the_frequencies_condemns_no_label(classes, ratio):
    frequencies, labels = skewed(classes, ratio, 5000)
    epochs = frequencies.log() + 0.02 * torch.randn(3, 5000, classes)
    for found in record_of(epochs, labels).audit(), ri.audit(labels, logits=epochs[-1]):
        assert not found.flagged.any()
        assert "ignores its input" in found.findings[0]


def test_a_useless_model_does_not_pass_by_luck():
    for _ in range(150):
        frequencies, labels = skewed(5, 10, 300)
        assert not ri.audit(labels, logits=frequencies.log() + 0.1 * torch.randn(300, 5)).flagged.any()


def test_a_refit_that_settles_every_dispute_is_not_called_memorized():
    labels = torch.arange(3000) % 3
    logits = 0.5 * F.one_hot(labels) + torch.tensor([1, 0, 0]) + 0.02 * torch.randn(3000, 3)
    found = record_of([logits, logits], labels).audit()
    assert not found.flagged.any()
    assert not found.findings
