"""The audit of tokens and pixels, against simulated truth."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage
from scipy.special import softmax

import rational_info as ri
from rational_info.detection.belief import Belief, Hypotheses
from rational_info.detection.classes import predictions
from rational_info.detection.classes.evidence import gather_evidence
from rational_info.detection.inputs import Classes
from rational_info.detection.layout import Layout
from rational_info.detection.places.assessing import assess_evidence
from rational_info.detection.places.neighbours import _regions

TAGS = ["O", "PER", "LOC"]


def predict(truth, classes, separation, rng, reach=0):
    """Logits (N, K, ...) whose mistakes are correlated over `reach` places."""
    noise = rng.normal(size=(len(truth), classes, *truth.shape[1:]))
    noise = ndimage.gaussian_filter(noise, (0, 0, *[reach] * (truth.ndim - 1)))
    sizes = np.log(np.bincount(truth.ravel(), minlength=classes) + 1)
    scores = separation * np.moveaxis(np.eye(classes)[truth], -1, 1) + noise / noise.std()
    return (separation * scores + sizes.reshape(-1, *[1] * (truth.ndim - 1))).astype(np.float32)


def scenes(count=60, side=32, width=10, separation=3.5, classes=4, reach=1):
    """A square in each image."""
    rng, truth = np.random.default_rng(0), np.zeros((count, side, side), int)
    for number, mask in enumerate(truth):
        top, left = rng.integers(side - width, size=2)
        mask[top : top + width, left : left + width] = 1 + number % (classes - 1)
    return truth, predict(truth, classes, separation, rng, reach)


def swapped(truth, count=6):
    labels = truth.copy()
    labels[:count] = np.where(truth > 0, truth % truth.max() + 1, 0)[:count]
    return labels


@pytest.fixture(scope="module")
def pixels():
    truth, logits = scenes()
    return truth, swapped(truth), logits, ri.audit(swapped(truth), logits=logits)


@pytest.fixture(scope="module")
def tokens():
    rng = np.random.default_rng(0)
    lengths = np.append(0, rng.integers(0, 12, 250))
    truth = rng.choice(3, (1, lengths.sum()), p=[0.8, 0.1, 0.1])
    labels = np.where(rng.random(truth.shape) < 0.08, rng.integers(3, size=truth.shape), truth)
    probs = softmax(predict(truth, 3, 4, rng)[0].T, 1)
    truth, labels, probs = (np.split(each, lengths.cumsum()[:-1]) for each in (truth[0], labels[0], probs))
    return truth, labels, probs, ri.audit(labels, probs)


def test_swapped_objects_are_found_and_ranked_first(pixels):
    truth, labels, logits, audit = pixels
    assert audit.p_wrong.shape == labels.shape
    assert not audit.findings
    assert (audit.flagged != (labels != truth)).sum() < 0.25 * (logits.argmax(1) != truth).sum()
    assert set(audit.worst(6)) == set(range(6))
    assert (audit.suggested == truth)[audit.flagged].mean() > 0.9
    assert audit.wrong_interval[0] <= 600 <= audit.wrong_interval[1]
    assert len(set(audit.sample_p_wrong)) == 60
    assert audit.sample_p_wrong.max() < 1
    assert (audit.sample_p_wrong >= audit.p_wrong.max((1, 2)) - 1e-6).all()
    assert set(audit.flagged_ids) == set(np.flatnonzero(audit.flagged.any((1, 2))))


def test_neighbours_tell_stray_labels_from_the_models_mistakes():
    (truth, logits), rng = scenes(separation=2.5, reach=2), np.random.default_rng(1)
    labels = np.where(rng.random(truth.shape) < 0.05, rng.integers(4, size=truth.shape), truth)
    alone = ri.audit(labels.ravel(), logits=np.moveaxis(logits, 1, -1).reshape(-1, 4)).flagged.reshape(truth.shape)
    wrong = labels != truth
    assert (ri.audit(labels, logits=logits).flagged != wrong).sum() < 0.6 * (alone != wrong).sum()


def test_clean_masks_get_few_flags(pixels):
    truth, _, logits, _ = pixels
    assert ri.audit(truth, logits=logits).flagged.sum() < 0.1 * (logits.argmax(1) != truth).sum()


def test_a_vast_background_causes_no_finding():
    truth, logits = scenes(count=30, side=128, width=4, separation=5, reach=0)
    audit = ri.audit(swapped(truth, 3), logits=logits)
    assert not audit.findings
    assert (audit.flagged != (swapped(truth, 3) != truth)).sum() < 15


def test_a_class_that_the_model_has_only_begun_to_learn_is_not_flagged():
    truth, logits = scenes(count=30, side=128, width=4, separation=6, reach=0)
    logits = (logits - logits.mean((0, 2, 3), keepdims=True)) / 12
    logits[:, 0] += 8
    audit = ri.audit(truth, logits=logits)
    assert not audit.flagged.any()
    assert len(audit.findings) == 1
    assert "begun to learn classes 1, 2, 3" in audit.findings[0]


def test_stray_labels_of_unused_classes_are_flagged_among_many():
    rng = np.random.default_rng(0)
    truth = rng.integers(8, size=(300, 20))
    labels = np.where(rng.random(truth.shape) < 0.2, rng.integers(60, size=truth.shape), truth)
    probs = 0.8 * softmax(predict(truth, 60, 5, rng), 1) + 0.2 * softmax(0.3 * rng.normal(size=(300, 60, 20)), 1)
    assert (ri.audit(labels, probs).flagged != (labels != truth)).sum() < 40


def test_a_nearly_perfect_segmenter_is_not_taken_to_have_memorized(pixels):
    truth = pixels[0]
    probs = np.moveaxis(np.eye(4)[truth], -1, 1) * 0.996 + 0.001
    assert "memorized" in ri.audit(truth, probs).findings[0]
    probs[0, :, 0, 0] = 0.4, 0.6, 0, 0
    assert not ri.audit(truth, probs).findings


@pytest.mark.parametrize("shape", [(20,), (10, 10)])
def test_where_neighbours_say_nothing_labels_are_judged_as_samples_are(shape):
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=(1, 4000))
    logits = predict(truth, 5, 2.5, rng)[0].T
    labels = np.where(rng.random(4000) < 0.1, logits.argsort(1)[:, -2], truth[0])
    alone = ri.audit(labels, logits=logits).p_wrong
    grouped = ri.audit(labels.reshape(-1, *shape), logits=np.moveaxis(logits.reshape(-1, *shape, 5), -1, 1)).p_wrong
    np.testing.assert_allclose(grouped.ravel()[alone > 0.3], alone[alone > 0.3], atol=0.02)


def text(classes, rate, shape=(40, 30)):
    """Tokens drawn from a known language model, some replaced at random; which were; and its logits (N, length, K)."""
    rng = np.random.default_rng(0)
    logits = 4 * rng.standard_normal((*shape, classes), np.float32)
    drawn = torch.multinomial(torch.tensor(logits).flatten(0, 1).softmax(1), 1, generator=torch.manual_seed(0))
    planted = rng.random(shape) < rate
    return np.where(planted, rng.integers(classes, size=shape), drawn.view(shape)), planted, logits


@pytest.mark.parametrize(("classes", "is_flat"), [(1000, False), (5000, False), (5000, True)])
def test_a_vocabulary_is_ranked_by_surprise(classes, is_flat):
    labels, planted, logits = text(classes, 0.05)
    given = (labels.ravel(), logits.reshape(-1, classes)) if is_flat else (labels, logits.swapaxes(1, 2))
    audit = ri.audit(given[0], logits=given[1], prior=None)
    assert not audit.findings
    assert (np.diff(audit.p_wrong.ravel()[audit.predictive.argsort(None)]) < 1e-6).all()
    assert (audit.flagged.ravel() != planted.ravel()).sum() < 0.4 * planted.sum()
    assert 0.65 < audit.expected_wrong / planted.sum() < 1.1  # a stray token that fits leaves no evidence
    assert (audit.suggested.ravel() == logits.argmax(2).ravel())[audit.flagged.ravel()].all()


def test_clean_text_gets_no_flags_and_misaligned_text_a_finding():
    labels, _, logits = text(5000, 0, (10, 30))
    assert not ri.audit(list(labels), logits=list(logits)).sample_flagged.any()
    for other, finding in (logits[:, 1:], "next token"), (logits[::-1, :-1], "less likely than chance"):
        audit = ri.audit(labels[:, :-1], logits=other.swapaxes(1, 2))
        assert finding in audit.findings[0]
        assert not audit.flagged.any()


@pytest.mark.parametrize("length", [30, 200])
def test_a_record_of_text_is_ranked_by_surprise(length):
    labels, planted, logits = text(5000, 0.05, (1200 // length, length))
    recorder = ri.Recorder()
    recorder.update(torch.arange(len(labels)), torch.tensor(logits).mT, torch.tensor(labels))
    recorder.end_epoch()
    places, audit = recorder.record().places, recorder.record().audit()
    assert not audit.findings
    assert (np.diff(np.concatenate(audit.p_wrong)[places.predictive.argsort()]) < 1e-5).all()
    assert (np.concatenate(audit.flagged) != planted[places.sample, places.position[:, 0]]).sum() < 0.4 * planted.sum()


def test_sentences_keep_their_shapes(tokens):
    truth, labels, probs, audit = tokens
    assert [len(each) for each in audit.p_wrong] == [len(each) for each in labels]
    wrong = np.concatenate(labels) != np.concatenate(truth)
    assert (np.concatenate(audit.flagged) != wrong).sum() < 0.15 * wrong.sum()
    assert audit.sample_p_wrong[0] == 0
    assert 0 not in audit.worst()
    flat = torch.tensor(np.concatenate(labels))
    expected = ri.label_information(torch.tensor(np.concatenate(probs)).log(), flat, flat.bincount() / len(flat))
    np.testing.assert_allclose(np.concatenate(audit.predictive), expected.predictive, atol=1e-4)


def test_sentences_may_be_names_tensors_or_columns(tokens):
    _, labels, probs, audit = tokens
    named = ri.audit([[TAGS[k] for k in each] for each in labels], [each.tolist() for each in probs], classes=TAGS)
    held = ri.audit(
        pd.Series([torch.tensor(each) for each in labels]), pd.Series([torch.tensor(each) for each in probs])
    )
    for other in named, held:
        np.testing.assert_allclose(np.concatenate(other.p_wrong), np.concatenate(audit.p_wrong), atol=1e-3)
    assert np.concatenate(named.suggested).tolist() == [TAGS[k] for k in np.concatenate(audit.suggested)]


def test_padding_and_word_pieces_change_nothing(tokens):
    _, labels, probs, audit = tokens
    padded, table = np.full((len(labels), 24), -100), np.zeros((len(labels), 3, 24), np.float32)
    for row, (own, predicted) in enumerate(zip(labels, probs, strict=True)):
        padded[row, 1 : 2 * len(own) : 2], table[row, :, 1 : 2 * len(own) : 2] = own, predicted.T
    found = ri.audit(padded, table)
    np.testing.assert_allclose(found.p_wrong[padded >= 0], np.concatenate(audit.p_wrong), atol=1e-3)
    assert not found.p_wrong[padded < 0].any()
    assert (found.labels == padded).all()


def test_a_list_has_classes_last_even_where_the_sizes_match():
    labels, probs = (
        np.tile([0, 0, 1], (30, 1)),
        np.tile([[0.8, 0.1, 0.1], [0.7, 0.2, 0.1], [0.3, 0.6, 0.1]], (30, 1, 1)),
    )
    for audit in ri.audit(list(labels), list(probs), prior=None), ri.audit(labels, probs.swapaxes(1, 2), prior=None):
        np.testing.assert_allclose(audit.predictive[7], np.log2([2.4, 2.1, 1.8]), rtol=1e-5)


def test_images_of_different_sizes(pixels):
    _, labels, logits, audit = pixels
    masks = [np.pad(mask, ((0, row % 3), (row % 2, 0)), constant_values=255) for row, mask in enumerate(labels)]
    scores = [np.pad(image, ((0, 0), (0, row % 3), (row % 2, 0))) for row, image in enumerate(logits)]
    found = ri.audit([mask.astype(np.uint8) for mask in masks], logits=scores, ignore_index=255)
    assert [each.shape for each in found.p_wrong] == [mask.shape for mask in masks]
    kept = [p[mask != 255] for p, mask in zip(found.p_wrong, masks, strict=True)]
    np.testing.assert_allclose(np.concatenate(kept), audit.p_wrong.ravel(), atol=5e-3)


@pytest.mark.parametrize("chunk", [3000, 30_000])
def test_chunks_and_devices_change_nothing(pixels, monkeypatch, device, chunk):
    _, labels, logits, audit = pixels
    monkeypatch.setattr(predictions, "_CHUNK_VALUES", chunk)
    given = torch.tensor(logits, device=device).contiguous(memory_format=torch.channels_last)
    found = ri.audit(torch.tensor(labels, device=device), logits=given.requires_grad_())
    np.testing.assert_allclose(found.p_wrong, audit.p_wrong, atol=1e-3)
    np.testing.assert_array_equal(given.numpy(force=True), logits)


def test_gathered_evidence_gives_the_same_audit(pixels):
    _, labels, logits, audit = pixels
    layout, columns = Layout(labels.shape), labels.ravel()
    evidence = gather_evidence(columns, predictions.Predictions(logits, True, layout, 4))
    found = assess_evidence(evidence, audit.ids, layout, Classes.of(columns, 4, None, -100), "empirical")
    np.testing.assert_allclose(ri.Audit(found).p_wrong, audit.p_wrong, atol=1e-3)


def test_a_memory_map_costs_less_than_its_own_size(tmp_path):
    truth, logits = scenes(count=12, side=64, width=20, separation=5, classes=12, reach=0)
    labels = np.tile(swapped(truth, 1).astype(np.uint8), (60, 1, 1))
    np.save(tmp_path / "logits.npy", np.tile(logits, (60, 1, 1, 1)))
    mapped = np.load(tmp_path / "logits.npy", mmap_mode="r")
    tracemalloc.start()
    flagged = ri.audit(labels, logits=mapped).flagged
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * mapped.nbytes + 8e6 * torch.get_num_threads()
    assert flagged[::12].sum() == pytest.approx(60 * 400, rel=0.02) == flagged.sum()


@pytest.mark.parametrize("shape", [(40,), (9, 11), (5, 6, 7)])
def test_regions_are_connected_sets(shape):
    mask = np.random.default_rng(0).random(shape) < 0.45
    numbers = np.pad(np.where(mask, np.arange(mask.size).reshape(shape), -1), 1, constant_values=-1)
    inner = (slice(1, -1),) * len(shape)
    before = np.array([np.roll(numbers, 1, axis)[inner][mask] for axis in reversed(range(len(shape)))])
    found, expected = _regions(np.flatnonzero(mask), before, before >= 0), ndimage.label(mask)[0][mask]
    np.testing.assert_array_equal(pd.factorize(found)[0], pd.factorize(expected)[0])


def test_answers_about_whole_images_leave_the_rest_sane(pixels):
    truth, labels, _, audit = pixels
    wrong, ids = labels != truth, [0, 20, 21]
    after = audit.review(ids, wrong=wrong[ids])
    np.testing.assert_array_equal(after.p_wrong[ids], wrong[ids])
    assert after.sample_p_wrong[ids].tolist() == [1, 0, 0]
    assert not set(after.next_to_review(57)) & set(ids)
    assert (after.flagged != wrong).sum() <= (audit.flagged != wrong).sum() + 10
    low, high = after.wrong_interval
    assert low <= 600 <= high
    assert high - low > 60  # 500 independent labels would be counted far more surely
    in_steps = audit.review([21], labels=truth[[21]]).review([20, 0], labels=truth[[20, 0]])
    np.testing.assert_array_equal(in_steps.p_wrong, after.p_wrong)


def test_surprises_in_one_image_teach_less_than_in_many():
    prior = Hypotheses(np.zeros(1), np.array([[3.0]]), np.array([[[0.5]]]))
    belief, rows = Belief(np.ones((1, 201)), np.arange(0), prior, company=np.ones(201)), np.arange(200)
    in_one, in_many = (belief.given(rows, rows < 0, samples).probabilities(float)[-1] for samples in (0 * rows, rows))
    assert in_one > 0.8 > 0.2 > in_many


MASKS, MAPS = np.zeros((2, 4, 5), int), np.full((2, 3, 4, 5), 1 / 3)
WORDS, ROWS = [[0, 1], [2]], [np.eye(3)[:2], np.eye(3)[2:]]


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("labels", "probs", "message"),
    [
        (MASKS, np.moveaxis(MAPS, 1, -1), r"\(2, K, 4, 5\).*np.moveaxis\(probs, -1, 1\)"),
        (list(MASKS), list(np.moveaxis(MAPS, 1, -1)), r"row 0 .*np.moveaxis\(probs, -1, 0\)"),
        (MASKS, MAPS[:, :1], 'task="multilabel"'),
        (MASKS[:, None], MAPS, r"labels.squeeze\(1\)"),
        (MAPS, MAPS, r"labels.argmax\(1\)"),
        (MASKS, MAPS[..., ::2], "resize"),
        (MASKS[:1], MAPS, "1 samples and probs for 2"),
        ([0, 1], MAPS, "a label for each of those"),
        (changed(MASKS, (1, 2, 3), 255), MAPS, r"255 in row 1 at place \(2, 3\).*ignore_index"),
        (MASKS, changed(MAPS, (1, 0, 3, 4), np.nan), r"row 1 at place \(3, 4\) hold NaN"),
        (MASKS, 2 * MAPS, "logits="),
        (MASKS - 100, MAPS, "No sample has a label"),
        ([[], []], [np.zeros((0, 3))] * 2, "label"),
        (WORDS, [ROWS[0], ROWS[0]], r"row 1 have shape \(1,\).*\(1, 3\).*got \(2, 3\)"),
        (WORDS, [ROWS[0].T, ROWS[1].T], r"np.moveaxis\(probs, -1, 1\)|axis 0"),
        (WORDS, MAPS[:, :, 0], "Pad the labels"),
        ([["O", "O"], ["PER"]], ROWS, "'O' in row 0 at place 0.*classes="),
    ],
)
def test_bad_input_is_named(labels, probs, message):
    with pytest.raises(ValueError, match=message):
        ri.audit(labels, probs)


@pytest.mark.parametrize(("labels", "probs"), [(WORDS, ROWS), (MASKS, MAPS), ([[1]], [[[0.9, 0.1]]])])
def test_tiny_inputs_give_a_whole_audit(labels, probs):
    audit = ri.audit(labels, probs)
    assert audit.summary()
    assert np.isfinite(audit.to_frame()["p_wrong"]).all()


def test_the_interval_does_not_condemn_pixels_that_are_plainly_right():
    rng = np.random.default_rng(4)
    truth = np.zeros((200, 32, 32), int)
    truth[::2, 4:15, 6:17], truth[1::2, 12:23, 16:27] = 1, 2
    logits = 8 * np.moveaxis(np.eye(3)[truth], -1, 1) + rng.normal(size=(200, 3, 32, 32))
    masks = truth.copy()
    masks[:10] = -truth[:10] % 3
    low, high = ri.audit(masks, logits=logits).wrong_interval
    assert low <= (masks != truth).sum() <= high < 5000
