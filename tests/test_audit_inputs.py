"""What users may pass to the audit, and the errors for what they may not."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from audit_cases import simulate

import rational_info as ri

NAMES = ["owl", "fox", "elk", "bat"]


@pytest.fixture(scope="module")
def case():
    return simulate(rows=400, classes=4)


@pytest.fixture(scope="module")
def reference(case):
    return ri.audit(case.labels, case.probs)


@pytest.mark.parametrize(
    "convert",
    [
        lambda labels, probs: (labels.tolist(), probs.tolist()),
        lambda labels, probs: (labels.astype(np.uint8), np.asfortranarray(probs)),
        lambda labels, probs: (labels.astype(float)[:, None], probs.astype(object)),
        lambda labels, probs: (list(torch.tensor(labels)), list(torch.tensor(probs))),
        lambda labels, probs: (pd.Series(labels, index=np.arange(400)[::-1]), pd.DataFrame(probs).add_prefix("p")),
        lambda labels, probs: (pd.array(labels, "Int64"), pd.DataFrame(probs, dtype="Float64")),
        lambda labels, probs: (pd.Categorical(np.take(NAMES, labels)), pd.DataFrame(probs, columns=NAMES)),
        lambda labels, probs: (torch.tensor(labels).half(), pd.Series(list(probs))),
        lambda labels, probs: (labels.astype(str), pd.DataFrame(probs)),
        lambda labels, probs: (labels, pd.DataFrame(probs, columns=["1", "01", "1.0", "2"])),
        lambda labels, probs: (labels + 1, pd.DataFrame(probs, columns=["1", "2", "3", "4"])),
    ],
)
def test_containers_give_the_same_audit(case, reference, convert):
    np.testing.assert_array_equal(ri.audit(*convert(case.labels, case.probs)).p_wrong, reference.p_wrong)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_logit_tensors_on_any_device_are_read_and_left_alone(case, reference, device, dtype):
    logits = (torch.tensor(case.probs).log() + 1).to(device, dtype).requires_grad_()
    before = logits.clone()
    with torch.inference_mode():
        audit = ri.audit(torch.tensor(case.labels, device=device), logits=logits)
    np.testing.assert_allclose(audit.p_wrong, reference.p_wrong, atol=0.05)
    assert torch.equal(logits, before)


def test_names_are_the_same_as_integers(case, reference):
    audit = ri.audit(np.take(NAMES, case.labels).tolist(), case.probs, classes=NAMES)
    np.testing.assert_array_equal(audit.p_wrong, reference.p_wrong)
    np.testing.assert_array_equal(audit.suggested, np.take(NAMES, reference.suggested))
    np.testing.assert_array_equal(audit.corrected_labels(), np.take(NAMES, reference.corrected_labels()))


def test_boolean_labels():
    case = simulate(rows=300, classes=2)
    expected = ri.audit(case.labels, case.probs).p_wrong
    np.testing.assert_array_equal(ri.audit(case.labels == 1, case.probs).p_wrong, expected)
    np.testing.assert_array_equal(ri.audit(case.labels == 1, case.probs, classes=[False, True]).p_wrong, expected)


@pytest.mark.parametrize("columns", [[0, 1], ["no", "yes"], [True, False], ["True", "False"]])
@pytest.mark.parametrize("gap", [False, True])
def test_boolean_labels_come_back_as_booleans(columns, gap):
    case = simulate(rows=300, classes=2)
    missing = (np.arange(300) == 0) & gap
    expected = ri.audit(np.where(missing, -100, case.labels), case.probs)
    probs = pd.DataFrame(case.probs[:, ::-1] if str(columns[0]) == "True" else case.probs, columns=columns)
    audit = ri.audit(pd.Series(case.labels == 1, dtype="boolean").mask(missing), probs)
    np.testing.assert_allclose(audit.p_wrong, expected.p_wrong, atol=0.01)
    assert audit.suggested.dtype == bool
    np.testing.assert_array_equal(audit.suggested, expected.suggested)
    assert audit.review([1, 2], wrong=[False, True], labels=[audit.labels[1], None]).flagged[2]


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (np.ma.masked_equal([0, 2, 1], 2), {}),
        ([torch.tensor(0), None, torch.tensor(1)], {}),
        ([0, "?", 1], {"ignore_index": "?"}),
        ([0, None, 1], {"ignore_index": None}),
    ],
)
def test_other_marks_of_a_missing_label(labels, options):
    audit = ri.audit(labels, np.eye(3)[[0, 2, 1]], **options)
    assert audit.labelled.tolist() == [True, False, True]
    assert audit.corrected_labels()[[0, 2]].tolist() == [0, 1]


def test_ids_that_are_64_bit_hashes_keep_every_digit():
    ids = [5, 2**63 + 1, 2**63 + 2]
    audit = ri.audit([0, 1, 2], np.eye(3), ids=ids)
    assert audit.ids.tolist() == ids
    assert audit.review(ids[::2], wrong=[False, True]).flagged_ids.tolist() == ids[2:]


def test_the_audit_keeps_its_own_classes():
    classes = np.array(NAMES[:3])
    audit = ri.audit(classes.copy(), np.eye(3), classes=classes)
    classes.sort()
    assert audit.labels.tolist() == NAMES[:3]


def test_answers_may_be_names_and_come_from_a_dict_or_a_set(case):
    audit, answers = ri.audit(case.labels, case.probs, classes=NAMES), {3: "bat", 8: "owl"}
    reviewed = audit.review(answers.keys(), labels=answers.values())
    assert reviewed.corrected_labels()[[3, 8]].tolist() == [3, 0]
    first, second = audit.next_to_review(2)
    assert audit.next_to_review(1, skip={first}).tolist() == [second]
    with pytest.raises(TypeError, match="not a set"):
        audit.review({3, 8}, wrong=[True, False])


@pytest.mark.parametrize("count", [-1, 2.5])
@pytest.mark.parametrize("method", ["worst", "suspects", "next_to_review", "confused_pairs"])
def test_a_count_is_a_whole_number(reference, method, count):
    with pytest.raises(ValueError, match="count must be an integer"):
        getattr(reference, method)(count)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, -100])
@pytest.mark.parametrize("classes", [None, NAMES])
def test_unlabelled_rows_change_nothing(case, reference, missing, classes):
    labels = case.labels if classes is None else np.take(NAMES, case.labels)
    audit = ri.audit([missing, missing, *labels.tolist()], np.vstack([np.eye(4)[[0, 2]], case.probs]), classes=classes)
    np.testing.assert_allclose(audit.p_wrong, [0, 0, *reference.p_wrong], atol=1e-6)
    np.testing.assert_array_equal(audit.predictive, [0, 0, *reference.predictive])
    assert audit.suggested[:2].tolist() == ([0, 2] if classes is None else ["owl", "elk"])
    assert audit.corrected_labels()[0] == (-100 if classes is None else None)
    assert not {0, 1} & {*audit.worst(), *audit.next_to_review(1000)}


def test_the_audit_speaks_in_the_given_ids(case, reference):
    ids = np.array([f"photo-{row}" for row in range(400)])
    audit = ri.audit(case.labels, case.probs, ids=ids.tolist())
    np.testing.assert_array_equal(audit.flagged_ids, ids[reference.flagged_ids])
    np.testing.assert_array_equal(audit.next_to_review(5), ids[reference.next_to_review(5)])
    assert audit.review("photo-7", wrong=True).p_wrong[7] == 1


@pytest.mark.parametrize("prior", [None, "empirical", [0.1, 0.2, 0.3, 0.4], np.tile([0.4, 0.3, 0.2, 0.1], (400, 1))])
def test_predictive_information_is_that_of_the_labels(case, reference, prior):
    audit = ri.audit(case.labels, case.probs, prior=prior)
    explicit = np.bincount(case.labels) / 400 if isinstance(prior, str) else prior
    expected = ri.label_information(torch.tensor(case.probs).log(), torch.tensor(case.labels), explicit).predictive
    np.testing.assert_allclose(audit.predictive, expected, atol=1e-5)
    np.testing.assert_array_equal(audit.p_wrong, reference.p_wrong)


def test_information_survives_underflow():
    audit = ri.audit([0, 1, 0], logits=[[0.0, -500], [-np.inf, 0], [-500, 0]], prior=None)
    np.testing.assert_allclose(audit.predictive, [1, 1, 1 - 500 / np.log(2)], rtol=1e-6)


def test_float64_values_may_lie_beyond_float32():
    audit = ri.audit([0, 1, 0], [[1e-200, 1], [0, 1], [0, 1]], prior=np.full(2, 0.5)[::-1])
    np.testing.assert_allclose(audit.predictive, [1 + np.log2(1e-200), 1, -np.inf], rtol=1e-6)
    with np.errstate(over="raise"):
        assert ri.audit([0], logits=[[0, np.finfo(float).min]], prior=None).predictive == pytest.approx(1)


@pytest.mark.parametrize("row", [[1, 0, 0], [1.00001, 0, 0], [0.333, 0.333, 0.333]])
def test_exact_zeros_and_rounding_are_accepted(row):
    assert np.isfinite(ri.audit([1, 1, 2], [row, [0.1, 0.8, 0.1], [0, 0, 1]]).p_wrong).all()


EYE = np.eye(3).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [1, 2, 3]}, r"Label 3 in row 2 .* 0\.\.2.* count from 1"),
        ({"labels": [0, -1, 2]}, "Label -1 in row 1 .*ignore_index"),
        ({"labels": [0, 0.5, 2]}, "Label 0.5 in row 1"),
        ({"labels": ["owl", "fox", "owl"]}, "names.*classes="),
        ({"labels": ["owl", "fox", "yak"], "classes": NAMES[:3]}, "'yak' in row 2"),
        ({"labels": [0, 1]}, "2 labels for 3 rows, so row 2"),
        ({"labels": EYE}, "argmax"),
        ({"labels": [None] * 3}, "No sample has a label"),
        ({"probs": [*EYE[:2], [1.4, -0.4, 0]]}, "row 2 .*non-negative"),
        ({"probs": [EYE[0], [2, 3, 4], EYE[2]]}, "row 1 .*logits="),
        ({"probs": [EYE[0], [np.nan, 1, 0], EYE[2]]}, "row 1 hold NaN"),
        ({"probs": [EYE[0], [None, 1, 0], EYE[2]]}, "row 1 hold NaN"),
        ({"probs": [0.1, 0.9, 0.5]}, 'task="multilabel"'),
        ({"probs": None, "logits": [[-2], [2], [0]]}, 'task="multilabel"'),
        ({"labels": [0, 1] * 3, "probs": np.full((2, 6), 0.5)}, "transpose"),
        ({"probs": list(torch.eye(3).split(2))}, r"\(1, 3\) in row 1.*torch.cat"),
        ({"probs": [EYE[0], [0.5, 0.5], EYE[2]]}, r"\(2,\) in row 1"),
        ({"probs": np.array([EYE[0], ["n/a", 1, 0], EYE[2]])}, "row 1 hold NaN or something that is no number"),
        ({"labels": [0, "?", 2]}, r"'\?' in row 1"),
        ({"labels": NAMES[:3], "probs": pd.DataFrame(EYE)}, "'owl' in row 0 .*classes="),
        ({"probs": None, "logits": [*EYE[:2], [0, np.nan, 0]]}, "row 2 hold NaN"),
        ({"ids": ["a", "b", "a"]}, "Duplicate id 'a' in rows 0 and 2"),
        ({"ids": [1, None, 3]}, "row 1 is missing"),
        ({"ids": [1, 2, 3, 4]}, "4 ids for 3 rows"),
        ({"classes": NAMES}, "4 names for 3 columns"),
        ({"classes": ["owl", "fox", "owl"]}, "'owl' twice"),
        ({"prior": [0.5, 0.5]}, "prior must have shape"),
        ({"prior": [0.5, 0, 0.5]}, "rules out the label in row 1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ri.audit(**{"labels": [0, 1, 2], "probs": EYE} | arguments)


@pytest.mark.parametrize("arguments", [{}, {"probs": EYE, "logits": EYE}])
def test_the_kind_of_prediction_is_declared(arguments):
    with pytest.raises(TypeError, match="probs= or logits="):
        ri.audit([0, 1, 2], **arguments)


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_memory_map_is_read_in_bounded_memory(tmp_path, mode):
    rng, rows, classes = np.random.default_rng(0), 3000, 5000
    logits, truth = rng.random((rows, classes), np.float32), rng.integers(300, size=rows)
    np.save(tmp_path / "logits.npy", logits)
    mapped = np.load(tmp_path / "logits.npy", mmap_mode="r+" if mode == "r" else "c")
    mapped[np.arange(rows), truth] = logits[np.arange(rows), truth] = 12  # a copy-on-write map must keep these
    labels = np.where(np.arange(rows) < 100, truth + 1, truth)
    tracemalloc.start()
    audit = ri.audit(labels, logits=mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes / 3
    assert sorted(audit.flagged_ids) == list(range(100))
    np.testing.assert_array_equal(audit.p_wrong, ri.audit(labels, logits=logits).p_wrong)


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, numpy, rational_info as ri\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "print('ran')\n"
        "labels = numpy.arange(40_000) % 3\n"
        "ri.audit(labels, numpy.eye(3)[labels])\n"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("ran\n", "")
