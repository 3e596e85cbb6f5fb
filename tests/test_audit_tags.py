"""The audit of tags: what it finds, what it says of tags it cannot judge, and the forms its input takes."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit

import rational_info as ri

NAMES = ["owl", "fox", "elk", "bee"]


def audit(labels, probs=None, **options):
    return ri.audit(labels, probs, task="multilabel", **options)


def case(rows=3000, shares=(0.4, 0.2, 0.1, 0.05), missing=0.2, spurious=0.02, gap=5.0, seed=0):
    """Labels, logits, the truth, and the exact probability that each label is wrong."""
    rng, shares = np.random.default_rng(seed), np.array(shares)
    truth = rng.random((rows, len(shares))) < shares
    scores = gap * (truth - 0.5) + rng.normal(size=truth.shape)
    labels = truth ^ (rng.random(truth.shape) < np.where(truth, missing, spurious))
    odds = np.exp(gap * scores) * shares / (1 - shares)
    odds = np.where(labels, spurious / (odds * (1 - missing)), odds * missing / (1 - spurious))
    return labels.astype(int), 2 * scores - 1, truth, odds / (1 + odds)


LABELS, LOGITS, TRUTH, _ = case(600)
PROBS = expit(LOGITS)
LISTS = [np.flatnonzero(row).tolist() for row in LABELS]


# What it finds


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gap": 3.0},
        {"missing": 0.45, "spurious": 0.0},
        {"missing": 0.05, "spurious": 0.05, "shares": np.geomspace(0.3, 0.005, 40)},
        {"shares": [0.9], "spurious": 0.2, "missing": 0.05},
    ],
)
def test_it_comes_near_the_exact_posterior(options):
    labels, logits, truth, exact = case(**options)
    found, wrong = audit(labels, logits=logits), labels != truth
    assert (found.flagged != wrong).sum() <= 1.2 * ((exact > 0.5) != wrong).sum() + 10
    assert found.expected_wrong == pytest.approx(wrong.sum(), rel=0.15)
    assert found.wrong_interval[0] <= wrong.sum() <= found.wrong_interval[1]


@pytest.mark.parametrize("gap", [1.5, 3.0])
def test_a_models_own_mistakes_are_not_flagged(gap):
    labels, logits, *_ = case(missing=0, spurious=0, gap=gap)
    assert audit(labels, logits=logits).flagged.sum() < 0.03 * ((logits > 0) != labels).sum()


@pytest.mark.parametrize(("scale", "shift"), [(0.02, 0), (5, 0), (1, 4)])
def test_confidence_and_class_weights_hardly_matter(scale, shift):
    assert (audit(LABELS, logits=scale * LOGITS + shift).flagged != audit(LABELS, logits=LOGITS).flagged).sum() <= 8


def test_predictions_that_have_learned_the_noise_still_show_it():
    labels, _, truth, exact = case(missing=0.2, spurious=0.1)
    has_tag = np.where(labels, 1 - exact, exact)
    found = audit(labels, 0.1 + 0.7 * expit(8 * (has_tag - 0.5)))
    assert (found.flagged != (labels != truth)).sum() < 0.1 * (labels != truth).sum()


@pytest.mark.parametrize("score", [0.1, 0.3])
def test_a_rare_tag_that_is_never_favoured_is_kept(score):
    labels = np.arange(1000) < 10
    assert not audit(labels, np.where(labels, score, 0.01)).flagged.any()


def rare_tags(spurious, share, gap):
    """Labels, logits and the truth for 300 tags."""
    rng = np.random.default_rng(0)
    truth = rng.random((2000, 300)) < share
    logits = gap * truth + rng.normal(size=truth.shape) - 5
    return truth | (rng.random(truth.shape) < spurious), logits, truth


def test_tags_too_faint_to_judge_alone_are_judged_together():
    labels, logits, truth = rare_tags(spurious=0.02, share=0.002, gap=2.5)
    found, wrong = audit(labels, logits=logits), labels != truth
    assert (found.flagged != wrong).sum() < 0.15 * wrong.sum()
    assert found.p_wrong[labels & truth].mean() < found.p_wrong[wrong].mean() - 0.1
    assert found.expected_wrong == pytest.approx(wrong.sum(), rel=0.2)


@pytest.mark.parametrize(("share", "gap"), [(0.002, 1.0), (0.02, 0.3), (0.02, 0.6)])
def test_faint_tags_with_clean_labels_are_kept(share, gap):
    labels, logits, _ = rare_tags(0, share, gap)
    found = audit(labels, logits=logits)
    assert not any("too little" in finding or "ignores" in finding for finding in found.findings)
    assert found.flagged.sum() < 0.01 * labels.sum()


def test_a_common_tag_with_a_dead_column_does_not_pass_among_faint_ones():
    labels, logits, _ = rare_tags(0, 0.02, 0.6)
    labels[::3, 7], logits[:, 7] = True, 0
    assert any("too little about tag 7," in finding for finding in audit(labels, logits=logits).findings)


def test_votes_of_exactly_none_or_all():
    found = audit(LABELS, PROBS.round(1))
    assert (found.flagged != (LABELS != TRUTH)).sum() < 0.2 * (LABELS != TRUTH).sum()
    assert np.isneginf(found.predictive[(LABELS == 1) & (PROBS.round(1) == 0)]).all()


@pytest.mark.parametrize("prior", ["empirical", None, [0.1, 0.2, 0.3, 0.4]])
def test_predictive_information(prior):
    expected = LABELS.mean(0) if prior == "empirical" else np.array(prior or 0.5)
    bits = np.log2(np.where(LABELS, PROBS / expected, (1 - PROBS) / (1 - expected)))
    np.testing.assert_allclose(audit(LABELS, PROBS, prior=prior).predictive, bits, atol=1e-5)


def test_the_tables_tell_missing_from_spurious_and_name_swaps():
    _, logits, truth, _ = case()
    labels, rows = truth.copy(), np.arange(len(truth))
    labels[dropped := truth[:, 0] & (rows % 4 == 0), 0] = False
    labels[swapped := truth[:, 1] & ~truth[:, 2] & (rows % 5 == 0), 1:3] = False, True
    found = audit(labels, logits=logits, classes=NAMES)
    table = found.class_noise().set_index("class").loc[NAMES]
    assert table["samples"].tolist() == labels.sum(0).tolist()
    for side, counts in (("missing", [dropped.sum(), swapped.sum(), 0, 0]), ("spurious", [0, 0, swapped.sum(), 0])):
        np.testing.assert_allclose(table[[side, f"expected_{side}"]].T, [counts, counts], rtol=0.1, atol=10)
    label, suggested, flagged, expected = found.confused_pairs().iloc[0]
    assert (label, suggested) == ("elk", "fox")
    assert flagged == (found.flagged[:, 1:3] & (labels[:, 1:3] == [0, 1])).all(1).sum() >= expected > 0.8 * flagged
    assert (found.corrected_labels() != truth).sum() < 0.2 * (labels != truth).sum()


def test_review_teaches_that_the_labeller_errs_on_hard_samples():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4000, 5))
    truth, labels = scores > 0.5, scores + 0.3 * rng.logistic(size=scores.shape) > 0.5
    found, wrong = audit(labels, logits=4 * (scores - 0.5)), labels != truth
    before = (found.flagged != wrong).sum()
    for _ in range(5):
        ids = found.next_to_review(10)
        found = found.review(ids, labels=truth[ids])
    np.testing.assert_array_equal(found.p_wrong[ids], wrong[ids])
    assert (found.flagged != wrong).sum() < 0.4 * before


# Findings


def test_healthy_input_has_no_finding():
    assert audit(LABELS, PROBS).findings == []


@pytest.mark.parametrize(
    ("labels", "logits", "text"),
    [
        (0, LOGITS[:, 1], "No sample has tag fox"),
        (1, LOGITS[:, 1], "Every sample has tag fox"),
        (LABELS[:, 1], LOGITS[::-1, 1], "too little about tag fox"),
        (LABELS[:, 1], 0, "too little about tag fox"),
        (LABELS[:, 1], -LOGITS[:, 1], "against the labels of tag fox"),
    ],
)
def test_one_faulty_tag_is_named_and_spared(labels, logits, text):
    given, scores = LABELS.copy(), LOGITS.copy()
    given[:, 1], scores[:, 1] = labels, logits
    found = audit(given, logits=scores, classes=NAMES)
    assert len(found.findings) == 1
    assert text in found.findings[0]
    assert found.flagged.any(0).tolist() == [True, False, True, True]
    assert found.p_wrong[:, 1].max() < 0.06


@pytest.mark.parametrize(("order", "text"), [([1, 0, 2, 3], "owl predicts fox"), ([1, 2, 3, 0], "bee predicts owl")])
def test_swapped_columns(order, text):
    found = audit(LABELS, PROBS[:, order], classes=NAMES)
    assert len(found.findings) == 1
    assert text in found.findings[0]
    assert found.flagged.any(0).tolist() == (np.arange(4) == order).tolist()


def test_many_faulty_tags_make_one_short_finding():
    labels, logits, *_ = case(1000, np.full(300, 0.02), spurious=0)
    shuffled = audit(labels, logits=logits[::-1])
    assert ["ignores its input" in finding for finding in shuffled.findings] == [True]
    assert shuffled.expected_wrong < 0.15 * labels.sum()
    labels[:, 100:] = 0
    (finding,) = audit(labels, logits=logits).findings
    assert "and 180 more" in finding


def test_memorized_predictions():
    (finding,) = audit(LABELS, logits=10 * (LABELS - 0.5) + 0.1 * LOGITS).findings
    assert "memorized" in finding


def test_thresholded_predictions():
    (finding,) = audit(LABELS, PROBS > 0.5).findings
    assert "only two values for tags 0, 1, 2, 3" in finding


def test_a_tag_that_nobody_labelled_is_no_fault():
    assert audit(np.where(np.arange(4) == 1, np.nan, LABELS), PROBS).findings == []


def test_a_tag_that_is_all_noise_is_judged_by_the_others():
    labels, logits, *_ = case(shares=(0.4, 0.3, 0.2, 0.1, 1e-9), missing=0.05, spurious=0.05)
    found = audit(labels, logits=logits)
    assert "explains most uses of tag 4" in found.findings[0]
    np.testing.assert_array_equal(found.flagged[:, 4], labels[:, 4])


# Input


@pytest.mark.parametrize(
    "labels",
    [
        LABELS == 1,
        LABELS.tolist(),
        torch.tensor(LABELS).float(),
        list(torch.tensor(LABELS)),
        sparse.coo_matrix(LABELS),
        sparse.csc_array(LABELS == 1),
        pd.DataFrame(LABELS, columns=NAMES).iloc[:, ::-1].astype("Int8"),
        LISTS,
        [torch.tensor(tags, dtype=torch.long) for tags in LISTS],
        [{NAMES[tag] for tag in tags} for tags in LISTS],
        pd.Series([[NAMES[tag] for tag in tags] for tags in LISTS]),
    ],
)
def test_every_form_of_labels_gives_one_audit(labels):
    found = audit(labels, pd.DataFrame(PROBS, columns=NAMES))
    np.testing.assert_array_equal(found.p_wrong, audit(LABELS, PROBS).p_wrong)
    np.testing.assert_array_equal(found.labels, LABELS)
    assert found.class_names == NAMES


def test_tensors_are_read_and_left_alone(device):
    logits = torch.tensor(LOGITS, dtype=torch.float32, device=device, requires_grad=True)
    found = audit(torch.tensor(LABELS, device=device), logits=logits)
    np.testing.assert_array_equal(logits.numpy(force=True), LOGITS.astype(np.float32))
    np.testing.assert_array_equal(found.flagged, audit(LABELS, PROBS).flagged)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("scores", [PROBS[:, 0], PROBS[:, :1]])
def test_one_binary_score(shape, scores):
    labels = LABELS[:, 0].reshape(shape)
    found, wrong = audit(labels, scores), labels != TRUTH[:, 0].reshape(shape)
    assert found.p_wrong.shape == found.suggested.shape == labels.shape
    assert (found.flagged != wrong).sum() <= 5
    assert found.review([3], wrong=~wrong[[3]]).flagged[3] != wrong[3]
    assert found.class_noise()["flagged"].tolist() == [found.flagged.sum()]
    assert found.confused_pairs().empty


@pytest.mark.parametrize("gap", [np.nan, None, -100])
def test_gaps_count_for_nothing(gap):
    labels, probs = np.vstack([LABELS, np.full((50, 4), gap)]), np.vstack([PROBS, PROBS[:50]])
    probs[-1] = np.nan
    found = audit(labels, probs)
    np.testing.assert_array_equal(found.p_wrong[:600], audit(LABELS, PROBS).p_wrong)
    assert not np.any([found.p_wrong[600:], found.predictive[600:], found.labelled[600:]])
    np.testing.assert_array_equal(found.suggested[600:-1], PROBS[:49] > 0.5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).alternative[:600], 1 - LABELS)


@pytest.mark.parametrize(
    ("labels", "probs", "options", "text"),
    [
        ([[0, 1], [1, 0]], PROBS[:2, :2], {}, "could be a table"),
        (LABELS[:, :3].tolist(), PROBS, {}, "look like a table"),
        ([[0, 1], 2], PROBS[:2], {}, "Row 1 holds 2"),
        ([[0], [4]], PROBS[:2], {}, "4 in row 1 is outside"),
        ([["owl"], []], PROBS[:2], {}, "Pass classes="),
        ([["owl"], ["ant"]], PROBS[:2], {"classes": NAMES}, "'ant' in row 1"),
        (LABELS.argmax(1), PROBS, {}, "leave out task="),
        (LABELS[:, 0], PROBS[:, :2], {}, "only the column of class 1"),
        (LABELS.T, PROBS, {}, "Transpose"),
        (LABELS[1:], PROBS, {}, "a row for each sample"),
        (2 * LABELS - 1, PROBS, {}, "holds -1.*ignore_index=-1"),
        (0.9 * LABELS, PROBS, {}, "holds 0.9.*soft labels"),
        (["ham", "spam"], [0.1, 0.9], {}, "labels == x"),
        (np.full((600, 4), np.nan), PROBS, {}, "No sample has a label"),
        (LABELS, LOGITS, {}, "logits="),
        (LABELS, np.where(np.arange(4) == 2, np.nan, PROBS), {"classes": NAMES}, "row 0 for tag elk is NaN"),
        (LABELS, PROBS[..., None], {}, "a column for each tag"),
        (LABELS, PROBS, {"classes": NAMES[:3]}, "3 names for 4 columns"),
        (pd.DataFrame(LABELS, columns=["fox", "a", "b", "c"]), PROBS, {"classes": NAMES}, "different columns"),
        (LABELS, PROBS, {"prior": [0.5, 0.5, 0, 0.5]}, "rules out .* tag 2"),
        (LABELS, PROBS, {"prior": [0.5, 0.5]}, "one per tag"),
        (LABELS, PROBS, {"ignore_index": 0}, "a tag's own value"),
    ],
)
def test_bad_input(labels, probs, options, text):
    with pytest.raises(ValueError, match=text):
        audit(labels, probs, **options)


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("tags", [1, 3])
def test_tiny_input(rows, tags):
    found = audit(LABELS[:rows, :tags], PROBS[:rows, :tags])
    assert found.findings
    assert not found.flagged.any()
    assert "may mislead" in found.summary()
    assert len(found.to_frame()) == rows * tags
