"""Votes as users hold them, and the consensus as they read it."""

import numpy as np
import pandas as pd
import pytest
import torch

import rational_info as ri

NAMES = np.array(["cat", "fox", "owl"], dtype=object)
RNG = np.random.default_rng(0)
TRUTH = RNG.integers(3, size=200)
FULL = np.where(RNG.random((200, 4)) < 0.8, TRUTH[:, None], RNG.integers(3, size=(200, 4)))
GAPS = (RNG.random((200, 4)) < 0.3) & (np.arange(4) > 0)
VOTES = np.where(GAPS, np.nan, FULL)
NAMED = np.where(GAPS, None, NAMES[FULL])
PROBS = torch.tensor(2 * np.eye(3)[TRUTH] + RNG.normal(size=(200, 3))).softmax(1).numpy()


@pytest.fixture(scope="module")
def expected():
    return ri.consensus(VOTES, PROBS)


@pytest.mark.parametrize(
    "votes",
    [
        np.where(GAPS, -100, FULL).astype(np.int8),
        np.asfortranarray(VOTES.astype(np.float16)),
        np.ma.array(FULL, mask=GAPS),
        torch.tensor(VOTES).bfloat16(),
        np.where(GAPS, None, FULL).tolist(),
        pd.DataFrame(VOTES).astype("Int64"),
        pd.DataFrame(VOTES).astype({0: int, 1: "Int8"}),
        NAMED.tolist(),
        pd.DataFrame(NAMED).astype("string"),
        pd.DataFrame(NAMED).astype("category"),
    ],
    ids=lambda votes: type(votes).__name__,
)
def test_every_kind_of_table_gives_the_same(votes, expected):
    result = ri.consensus(votes, PROBS, classes=NAMES)
    np.testing.assert_array_equal(result.view, expected.view)
    np.testing.assert_array_equal(result.p_wrong, expected.p_wrong)


def test_a_list_of_votes_gives_the_same_in_its_own_shape(expected):
    table = pd.DataFrame(NAMED, index=[f"s{row:03}" for row in range(200)], columns=list("abcd"))
    rows = table.melt(ignore_index=False).sample(frac=1, random_state=0)
    probs = pd.DataFrame(PROBS, index=table.index, columns=NAMES)
    result = ri.consensus(rows["value"], probs, samples=rows.index, annotators=rows["variable"])
    np.testing.assert_array_equal(result.view, expected.view)
    places = table.index.get_indexer(rows.index), table.columns.get_indexer(rows["variable"])
    np.testing.assert_array_equal(result.p_wrong, expected.p_wrong[places])
    assert result.labels.tolist() == NAMES[expected.labels].tolist()
    alone = ri.consensus(rows["value"], samples=rows.index, annotators=rows["variable"])
    pd.testing.assert_frame_equal(alone.to_frame(), ri.consensus(table).to_frame())
    pd.testing.assert_frame_equal(alone.annotators, ri.consensus(table).annotators)


def test_the_result_is_consistent(expected):
    view, (row, annotator) = expected.view, np.nonzero(~GAPS)
    assert (expected.labels == view.argmax(1)).all()
    assert (expected.confidence == view.max(1)).all()
    assert (expected.p_wrong[row, annotator] == 1 - view[row, FULL[row, annotator]]).all()
    assert (expected.p_wrong[GAPS] == 0).all()
    frame = expected.to_frame()
    assert (frame["votes"] == (~GAPS).sum(1)).all()
    assert (frame["agreeing"] == np.equal(VOTES, expected.labels[:, None]).sum(1)).all()
    assert repr(expected).startswith(f"200 consensus labels from {len(row)} votes by 4 annotators")


def test_the_view_is_a_soft_label_and_a_view(expected):
    view, probs = torch.from_numpy(expected.view), torch.tensor(PROBS, dtype=torch.float32)
    parts = ri.label_information(probs.log(), view)
    torch.testing.assert_close(parts.predictive, ri.information(view, probs, torch.full((3,), 1 / 3)))


def test_inputs_are_left_as_they_were():
    votes, probs = VOTES.copy(), PROBS.astype(np.float32)
    votes.flags.writeable = probs.flags.writeable = False
    assert not np.shares_memory(ri.consensus(votes, probs).view, probs)


@pytest.mark.parametrize("classes", [3, 30])
def test_samples_and_annotators_with_no_vote(classes):
    votes = np.pad(VOTES, ((0, 0), (0, 2)), constant_values=np.nan)
    votes[:20], votes[20, 4] = np.nan, 1
    result = ri.consensus(votes, classes=range(classes))
    assert (result.labels[:20] == -100).all()
    assert result.findings[0].startswith("Nobody voted on 20 of the samples")
    assert result.annotators["votes"].tolist()[4:] == [1, 0]
    assert np.isnan(result.annotators["accuracy"][5])
    assert np.isfinite(result.annotators["bits"]).all()
    guided = ri.consensus(votes, np.pad(PROBS, ((0, 0), (0, classes - 3))))
    assert (guided.labels[:20] == PROBS[:20].argmax(1)).mean() > 0.8


def test_many_samples_with_no_vote():
    votes = np.pad(VOTES, ((0, 130_000), (0, 0)), constant_values=np.nan)
    result = ri.consensus(votes, np.resize(PROBS, (len(votes), 3)))
    assert (result.labels[:200] == TRUTH).mean() > 0.95
    assert (result.labels[-200:] == PROBS.argmax(1)).mean() > 0.9


@pytest.mark.parametrize("votes", [[[1]], [[0, 0], [0, 0]], [[True, True], [False, None]], [[0], [1], [2]]])
def test_tiny_tables_keep_their_unopposed_votes(votes):
    result = ri.consensus(votes)
    assert result.labels.tolist() == [row[0] for row in votes]
    assert np.isfinite(result.annotators.to_numpy()).all()


LIST = {"samples": [0, 0, 1], "annotators": ["a", "b", "a"]}


@pytest.mark.parametrize(
    ("votes", "options", "message"),
    [
        (TRUTH, {}, "ri.audit"),
        (np.zeros((5, 3, 2)), {}, "a column for each annotator"),
        (np.zeros((0, 3)), {}, "a column for each annotator"),
        (VOTES.T, {"probs": PROBS}, "Transpose"),
        (VOTES[1:], {"probs": PROBS}, "199 rows of votes for 200"),
        (VOTES, {"probs": np.log(PROBS)}, "logits="),
        (VOTES, {"probs": PROBS, "logits": PROBS}, "not both"),
        (VOTES, {"annotators": list("abcd")}, "both samples= and annotators="),
        (NAMED, {"probs": PROBS}, "classes="),
        ([[0, 0], [0, 1], [1, 1], [1, -1]], {}, "-1 in row 3.*ignore_index"),
        ([[1, 1], [2, 3]], {"probs": PROBS[:2]}, "3 in row 1.*count from 1"),
        (PROBS, {}, "outside the range"),
        ([[0, np.inf]], {}, "no class number"),
        ([["owl", ""], ["fox", "fox"]], {}, "None in the gaps"),
        ([["owl", 1]], {}, "all class numbers or all names"),
        ([["owl", "owl"]], {}, "only one class"),
        (pd.DataFrame({"a": [[0, 1], [1]]}), {}, "one class"),
        (pd.DataFrame({"a": [None]}), {}, "no vote"),
        ([0, 1, 1], LIST | {"annotators": ["a", "a", "b"]}, "'a' votes twice on sample 0"),
        ([0, 1, 1], LIST | {"annotators": ["a", None, "b"]}, "row 1 names no annotator"),
        ([0, 1, 1], LIST | {"samples": list("xxy"), "probs": PROBS[:2]}, "'x' in row 0.*ids="),
        ([0, 1], LIST, "3 samples for 2 rows"),
    ],
)
def test_bad_input_is_named(votes, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ri.consensus(votes, **options)
