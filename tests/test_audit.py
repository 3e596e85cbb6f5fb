"""The audit's result and its review, against simulated truth and the exact posterior."""

import numpy as np
import pytest
import torch
from audit_cases import simulate

import rational_info as ri


@pytest.fixture(scope="module")
def case():
    return simulate()


@pytest.fixture(scope="module")
def audit(case):
    return ri.audit(case.labels, case.probs)


def mistakes(flags, case):
    return (flags != case.wrong).sum()


@pytest.mark.parametrize(
    "options",
    [{}, {"classes": 2}, {"noise": "pair", "rate": 0.3}, {"classes": 60, "separation": 4.5}, {"rows": 40_000}],
    ids=str,
)
def test_mistakes_are_near_those_of_the_exact_posterior(options):
    case = simulate(**options)
    audit = ri.audit(case.labels, case.probs)
    assert mistakes(audit.flagged, case) <= 2 * mistakes(case.exact_p_wrong > 0.5, case) + 10
    assert audit.expected_wrong == pytest.approx(case.wrong.sum(), rel=0.1)
    assert audit.wrong_interval[0] <= case.wrong.sum() <= audit.wrong_interval[1]
    assert audit.expected_precision == pytest.approx(case.wrong[audit.flagged].mean(), abs=0.05)
    assert np.mean(audit.suggested == case.truth) > 0.95
    assert audit.findings == []


def test_a_weak_model_does_not_make_clean_labels_look_wrong():
    case = simulate(rate=0, separation=2)
    assert np.mean(case.probs.argmax(1) != case.labels) > 0.2
    assert ri.audit(case.labels, case.probs).flagged.mean() < 0.01


@pytest.mark.parametrize("power", [0.3, 4])
def test_confidence_does_not_matter(case, audit, power):
    np.testing.assert_allclose(
        ri.audit(case.labels, logits=power * np.log(case.probs)).p_wrong, audit.p_wrong, atol=0.03
    )


def test_the_order_of_rows_and_classes_does_not_matter(case, audit):
    rows, order = np.random.default_rng(0).permutation(len(audit)), np.array([3, 0, 4, 1, 2])
    shuffled = ri.audit(np.argsort(order)[case.labels[rows]], case.probs[rows][:, order])
    np.testing.assert_allclose(shuffled.p_wrong, audit.p_wrong[rows], atol=0.03)


def test_counts_masks_and_lists_agree(audit):
    flags, frame = audit.flagged.sum(), audit.to_frame()
    assert f"{flags:,} flagged" in audit.summary()
    assert sorted(audit.flagged_ids) == audit.ids[audit.flagged].tolist() == frame["id"][frame["flagged"]].tolist()
    assert sorted([*audit.flagged_ids, *audit.keep_ids()]) == sorted(audit.worst()) == audit.ids.tolist()
    assert audit.worst(3).tolist() == audit.worst(10)[:3].tolist() == audit.suspects()["id"][:3].tolist()
    assert (np.diff(audit.p_wrong[audit.worst(10**6)]) <= 0).all()
    assert audit.class_noise()["flagged"].sum() == audit.confused_pairs(None)["flagged"].sum() == flags
    assert audit.class_noise()["expected_wrong"].sum() == pytest.approx(audit.expected_wrong)
    np.testing.assert_array_equal(audit.advice == "keep", ~audit.flagged)
    np.testing.assert_array_equal(audit.suggested != audit.labels, audit.flagged)


def test_corrected_labels_are_better_labels(case, audit):
    corrected, relabel = audit.corrected_labels(), audit.advice == "relabel"
    np.testing.assert_array_equal(corrected != case.labels, relabel)
    assert np.mean(corrected[relabel] == case.truth[relabel]) > 0.95
    assert (corrected != case.truth).sum() < 0.3 * case.wrong.sum()
    np.testing.assert_array_equal(audit.keep_ids(relabelled=True), audit.ids[audit.advice != "review"])


def test_noise_is_traced_to_its_class_and_pair():
    case = simulate(rate=0.01)
    labels = np.where((case.truth == 1) & (np.arange(4000) % 4 == 0), 3, case.labels)
    audit = ri.audit(labels, case.probs, classes=list("abcde"))
    noisiest = audit.class_noise().iloc[0]
    assert noisiest["class"] == "d"
    assert noisiest["rate"] == pytest.approx(np.mean(case.truth[labels == 3] != 3), abs=0.03)
    assert audit.confused_pairs(1)[["label", "suggested"]].to_numpy().tolist() == [["d", "b"]]


def test_a_class_may_have_no_sample():
    labels = [0, 0, 1, 1, 3, 3]
    audit = ri.audit(labels, 0.1 + 0.6 * np.eye(4)[labels])
    assert np.isfinite(audit.p_wrong).all()
    assert np.isfinite(audit.predictive).all()
    assert not audit.flagged.any()


def test_an_all_zero_column_is_named_and_affects_no_other_row(case, audit):
    probs = np.pad(np.vstack([case.probs, case.probs[:50]]), ((0, 0), (1, 0)))
    with_zero = ri.audit([*case.labels + 1, *[0] * 50], probs, classes=["ghost", *"abcde"])
    assert len(with_zero.findings) == 1
    assert "all zero for class ghost" in with_zero.findings[0]
    np.testing.assert_allclose(with_zero.p_wrong[:-50], audit.p_wrong, atol=1e-5)
    assert (with_zero.p_wrong[-50:] < 0.5).all()


def test_a_rare_class_is_judged_against_its_frequency():
    positive = np.repeat([0.01, 0.3], [990, 10])
    audit = ri.audit(positive > 0.1, np.stack([1 - positive, positive], 1))
    assert not audit.flagged.any()
    assert audit.predictive[-1] == pytest.approx(np.log2(30))


def test_scarce_classes_get_one_finding():
    labels = [0] * 30 + [1] * 30 + [2, 3, 4]
    audit = ri.audit(labels, 0.05 + 0.75 * np.eye(5)[labels], classes=["owl", "fox", "elk", "bat", "yak"])
    assert np.isfinite(audit.p_wrong).all()
    assert len(audit.findings) == 1
    assert "classes elk, bat, yak," in audit.findings[0]


def test_labels_of_one_class_are_not_judged(case):
    audit = ri.audit(case.labels[case.labels == 2], case.probs[case.labels == 2])
    assert not audit.flagged.any()
    assert "Every label is class 2" in audit.findings[0]


def test_memorized_predictions_do_not_read_as_clean(case):
    audit = ri.audit(case.labels, 0.00025 + 0.99875 * np.eye(5)[case.labels])
    assert not audit.flagged.any()
    assert "memorized" in audit.findings[0]
    assert "may mislead" in audit.verdict()


@pytest.mark.parametrize("kind", ["uniform", "skewed", "one-hot", "other rows"])
def test_a_model_that_ignores_its_input_flags_nothing(case, kind):
    row = {"uniform": [0.2] * 5, "skewed": [0.9, 0.04, 0.03, 0.02, 0.01], "one-hot": [1, 0, 0, 0, 0]}.get(kind)
    audit = ri.audit(case.labels, case.probs[::-1] if row is None else np.tile(row, (4000, 1)))
    assert not audit.flagged.any()
    assert "ignores its input" in audit.findings[0]


@pytest.mark.parametrize("order", [[1, 2, 3, 4, 0], [4, 3, 2, 1, 0], [0, 1, 2, 4, 3]])
def test_misplaced_columns_are_named_and_flood_nothing(case, order):
    audit = ri.audit(case.labels, case.probs[:, order])
    assert f"in the order {', '.join(map(str, order))}," in audit.findings[0]
    assert (audit.flagged & ~case.wrong).sum() < 40
    assert (audit.suggested != case.truth)[audit.flagged].sum() < 50


@pytest.mark.parametrize("order", [[1, 2, 3, 4, 0], [0, 2, 3, 1, 4], [0, 2, 1, 3, 4]])
def test_misplaced_columns_are_named_though_a_class_has_no_sample(order):
    case = simulate(rows=1000, rate=0, separation=6)
    rows = case.labels != 2
    audit = ri.audit(case.labels[rows], case.probs[rows][:, order])
    assert f"in the order {', '.join(map(str, order))}," in audit.findings[0]
    assert audit.flagged.sum() < 5


def test_many_scarce_and_absent_classes_in_another_order_flood_nothing():
    case = simulate(rows=900, classes=300, rate=0.05, separation=5)
    audit = ri.audit(case.labels, case.probs[:, np.random.default_rng(0).permutation(300)])
    assert "shuffled" in audit.findings[0]
    assert (audit.flagged & ~case.wrong).sum() < 10


def test_an_untrained_model_on_skewed_labels_is_not_taken_for_misplaced_columns():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 2000, p=[0.1, 0.7, 0.2])
    audit = ri.audit(labels, logits=rng.normal([2, 0, 0], size=(2000, 3)))
    assert not audit.flagged.any()
    assert "ignores its input" in audit.findings[0]


@pytest.mark.parametrize("label", [0, 1])
def test_an_even_prediction_is_not_flagged(label):
    assert not ri.audit([label], [[0.5, 0.5]]).flagged.any()
    case = simulate(classes=2, rate=0)
    labels = np.where(np.arange(4000) % 3 == 0, label, case.labels)  # a third of the other class gets this label
    assert not ri.audit([label, *labels], np.vstack([[0.5, 0.5], case.probs])).flagged[0]


@pytest.mark.parametrize("classes", [5, 60])
def test_a_record_is_audited_like_its_predictions(classes):
    case, recorder = simulate(classes=classes, separation=4.5), ri.Recorder()
    recorder.update(torch.arange(4000) * 2, torch.tensor(case.probs).log(), torch.tensor(case.labels))
    recorder.end_epoch()
    audit, direct = recorder.record().audit(), ri.audit(case.labels, case.probs)
    np.testing.assert_array_equal(audit.ids, direct.ids * 2)
    np.testing.assert_allclose(audit.predictive, direct.predictive, atol=1e-3)
    assert (audit.flagged != direct.flagged).sum() <= 10


def answer(audit, wrong, rounds=10):
    for _ in range(rounds):
        ids = audit.next_to_review(10)
        assert not audit.reviewed[ids].any()
        audit = audit.review(ids, wrong=wrong[ids])
    return audit


def test_answers_settle_what_predictions_cannot():
    """The same labels and predictions, from a weak model with right labels or a perfect one with a poor labeller."""
    case = simulate(rate=0, separation=2.5)
    audit, disputed = ri.audit(case.labels, case.probs), case.probs.argmax(1) != case.labels
    clean, noisy = answer(audit, np.zeros(4000, bool)), answer(audit, disputed)
    assert clean.expected_wrong < 20
    assert not clean.flagged.any()
    assert noisy.expected_wrong == pytest.approx(disputed.sum(), rel=0.2)
    assert (noisy.flagged != disputed).sum() < 0.15 * disputed.sum()
    assert np.ptp(clean.wrong_interval) < np.ptp(audit.wrong_interval) / 2


def test_answers_replay_in_any_order_and_grouping(case, audit):
    before, stepwise = audit.p_wrong.copy(), answer(audit, case.wrong, rounds=3)
    ids = audit.ids[stepwise.reviewed]
    singly = audit.review(ids[0], wrong=not case.wrong[ids[0]])  # replaced below
    for one in ids[::-1]:
        singly = singly.review(one, wrong=case.wrong[one])
    for replayed in singly, ri.audit(case.labels, case.probs).review(ids, wrong=case.wrong[ids]):
        np.testing.assert_array_equal(replayed.p_wrong, stepwise.p_wrong)
        np.testing.assert_array_equal(replayed.next_to_review(), stepwise.next_to_review())
        assert replayed.wrong_interval == stepwise.wrong_interval
    np.testing.assert_array_equal(audit.p_wrong, before)


def test_answers_are_final(case, audit):
    worst, best = audit.worst(1)[0], audit.worst()[-1]
    other = (case.labels[best] + 2) % 5
    after = audit.review([worst, best], labels=[case.labels[worst], other])
    assert after.p_wrong[[worst, best]].tolist() == [0, 1]
    assert after.advice[[worst, best]].tolist() == ["keep", "relabel"]
    assert after.corrected_labels()[[worst, best]].tolist() == [case.labels[worst], other]
    everything = audit.review(audit.ids, wrong=case.wrong)
    assert everything.wrong_interval == (case.wrong.sum(), case.wrong.sum())
    assert len(everything.next_to_review()) == 0


def test_skipped_samples_are_not_offered(audit):
    first = audit.next_to_review(10)
    assert len({*first, *audit.next_to_review(10, skip=first)}) == 20
    assert sorted(audit.next_to_review(10**6)) == audit.ids.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": [9], "wrong": [True]}, "No sample has the id 9"),
        ({"ids": [True, False, True], "wrong": [True]}, "mask"),
        ({"ids": [0, 1], "wrong": [True]}, "1 answers for 2 rows"),
        ({"ids": [0], "wrong": ["no"]}, "Sample 0 needs True or False"),
        ({"ids": [2], "wrong": [True]}, "Sample 2 has no label"),
        ({"ids": [0], "labels": [None]}, "Sample 0 has no answer"),
        ({"ids": [0], "labels": [7]}, "Label 7"),
        ({"ids": [0], "wrong": [True], "labels": [0]}, "contradict"),
    ],
)
def test_bad_answers_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ri.audit([0, 1, None], np.eye(3)).review(**arguments)
