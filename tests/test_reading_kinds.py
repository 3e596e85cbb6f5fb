"""Files of tags, numbers, tokens and pixels, through the commands."""

import json
from pathlib import Path

import kind_cases
import numpy as np
import pandas as pd
import pytest
from kind_cases import NAMES, WRONG
from prediction_files import command
from scipy.special import logit
from torch import distributions, tensor

import rational_info as ri
from rational_info.errors import InputError
from rational_info.reading import Options, read_source
from rational_info.review.answers import AnswerLog
from rational_info.review.session import Session

MARKS, PROBS = kind_cases.tags()
LISTS = [[name for name, mark in zip(NAMES, row, strict=True) if mark] for row in MARKS]
SCORES = pd.DataFrame(PROBS, columns=NAMES)
VALUES, PREDICTED = kind_cases.numbers()
NUMBERS = pd.DataFrame({"label": VALUES, "prediction": PREDICTED})
WORDS, TAGS, TAG_PROBS = kind_cases.tokens()
SENTENCES = pd.DataFrame({"tokens": WORDS, "ner_tags": TAGS, "probs": [probs.tolist() for probs in TAG_PROBS]})
MASKS, MASK_PROBS = kind_cases.pixels()


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content):
    """Arrays as .npz, text and frames as CSV, and a frame in a tuple as Parquet."""
    if isinstance(content, dict):
        np.savez(path := Path("data.npz"), **content)
    elif isinstance(content, tuple):
        content[0].to_parquet(path := Path("data.parquet"))
    else:
        (path := Path("data.csv")).write_text(content if isinstance(content, str) else content.to_csv(index=False))
    return path


def read(content, **options):
    return read_source(saved(content), Options(**options)).audit


def joined(separator):
    return [separator.join(tags) for tags in LISTS]


def with_cell(frame, column, value):
    """The cell is in row 9 of a spreadsheet."""
    return frame.assign(**{column: frame[column].astype(object).where(frame.index != 7, value)})


WIDE = pd.DataFrame(MARKS, columns=NAMES).join(SCORES.add_prefix("prob_"))
TAG_FILES = {
    "arrays": {"labels": MARKS.astype(bool), "logits": logit(PROBS), "classes": NAMES},
    "commas": SCORES.assign(labels=joined(", "), weight=0.5),
    "spaces": SCORES.add_prefix("p_").assign(tags=joined(" ")),
    "semicolons in semicolons": SCORES.assign(labels=joined(";")).to_csv(sep=";", decimal=",", index=False),
    "lists as text": SCORES.assign(labels=LISTS),
    "lists": (SCORES.assign(labels=LISTS),),
    "two columns a tag": WIDE.assign(fold=1),
    "marked labels": SCORES.join(pd.DataFrame(MARKS == 1, columns=NAMES).add_prefix("label_")),
}
NUMBERED_TAG_FILES = {
    "marks": (pd.DataFrame({"labels": MARKS.tolist(), "probs": PROBS.tolist()}),),
    "marks as text": pd.DataFrame({"labels": MARKS.astype(float).tolist(), "probs": PROBS.tolist()}),
    "numbers": (pd.DataFrame({"labels": list(map(np.flatnonzero, MARKS)), "probs": PROBS.tolist()}),),
    "numbers, falling": pd.DataFrame(
        {"labels": [",".join(map(str, np.flatnonzero(row)[::-1])) for row in MARKS], "y_pred": PROBS.tolist()}
    ),
    "numbers as text": pd.DataFrame({"labels": list(map(np.flatnonzero, MARKS)), "probs": PROBS.tolist()}),
}


@pytest.mark.parametrize("name", TAG_FILES | NUMBERED_TAG_FILES)
def test_tags_read_the_same_in_every_form(name):
    options = {"classes": tuple(NAMES)} if name in NUMBERED_TAG_FILES else {}
    audit = read((TAG_FILES | NUMBERED_TAG_FILES)[name], task="multilabel", **options)
    assert audit.class_names == NAMES
    np.testing.assert_array_equal(audit.labels, MARKS)
    np.testing.assert_allclose(audit.predictive, ri.audit(MARKS, PROBS, task="multilabel").predictive, atol=1e-3)


def test_a_tag_may_hold_a_space():
    labels = [tags.replace("owl", "barn owl") for tags in joined("|")]
    audit = read(SCORES.rename(columns={"owl": "barn owl"}).assign(labels=labels), task="multilabel")
    np.testing.assert_array_equal(audit.labels, MARKS)


def test_a_tag_may_have_the_name_of_a_role():
    frame = WIDE.rename(columns=lambda name: name.replace("cat", "mask").replace("dog", "text"))
    np.testing.assert_array_equal(read(frame, task="multilabel").labels, MARKS)


def test_an_empty_mark_is_no_label():
    assert np.argwhere(~read(with_cell(WIDE, "dog", None), task="multilabel").labelled).tolist() == [[7, 2]]


NUMBER_FILES = {
    "plain": NUMBERS,
    "decimal commas": NUMBERS.set_axis(["y", "y_pred"], axis=1).to_csv(sep=";", decimal=",", index=False),
    "lists of one": NUMBERS.assign(prediction=PREDICTED[:, None].tolist()),
    "arrays": {"labels": VALUES[:, None], "predictions": PREDICTED[:, None]},
}


@pytest.mark.parametrize("content", NUMBER_FILES.values(), ids=NUMBER_FILES)
def test_numbers_read_the_same_in_every_form(content):
    audit, expected = read(content, task="regression"), ri.audit(VALUES, predictions=PREDICTED, task="regression")
    np.testing.assert_array_equal(audit.labels, VALUES)
    np.testing.assert_allclose(audit.p_wrong, expected.p_wrong)


def test_several_targets_are_audited_and_exported():
    labels, predictions = np.c_[VALUES, VALUES[::-1]], np.c_[PREDICTED, PREDICTED[::-1]]
    file = saved({"labels": labels, "predictions": predictions})
    assert command(f"audit {file} --task regression --out out --export fixed.csv").exit_code == 0
    assert sorted(pd.read_csv("out/suspects.csv").query("place == 0")["id"]) == WRONG
    assert pd.read_csv("fixed.csv")["label"].map(json.loads).tolist() == labels.tolist()
    assert "audit.review" in command(f"review {file} --task regression").stderr


@pytest.mark.parametrize("as_parquet", [False, True])
def test_several_targets_may_be_lists(as_parquet):
    labels = np.c_[VALUES, VALUES[::-1]].astype(int)
    frame = pd.DataFrame({"label": labels.tolist(), "prediction": np.c_[PREDICTED, PREDICTED[::-1]].tolist()})
    np.testing.assert_array_equal(read((frame,) if as_parquet else frame, task="regression").labels, labels)


def test_standard_deviations_make_a_distribution():
    std = np.linspace(0.3, 0.8, 300).round(3)
    expected = ri.audit(VALUES, predictions=distributions.Normal(tensor(PREDICTED), tensor(std)), task="regression")
    np.testing.assert_allclose(read(NUMBERS.assign(std=std), task="regression").predictive, expected.predictive)


@pytest.mark.parametrize(("cell", "labelled"), [("NA", False), (None, False), ("-100", True)])
def test_a_missing_number_is_no_label(cell, labelled):
    frame = with_cell(with_cell(NUMBERS, "label", cell), "prediction", 1)
    assert read(frame, task="regression").labelled[7] == labelled


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TAG_FILES["arrays"], {}, "--task multilabel"),
        (TAG_FILES["commas"], {}, "--task multilabel"),
        (WIDE, {}, "--task multilabel"),
        (NUMBERS, {}, "--task regression"),
        (with_cell(TAG_FILES["commas"], "labels", "cat, eel"), {"task": "multilabel"}, "'eel' in row 9"),
        (with_cell(WIDE, "dog", 2), {"task": "multilabel"}, "'2' in row 9 of 'dog' is neither"),
        (WIDE.drop(columns="dog"), {"task": "multilabel"}, "goes with 'prob_dog'"),
        (WIDE.assign(pred_cat=1), {"task": "multilabel"}, "several predictions"),
        ({"labels": MARKS, "probs": PROBS[:, 1:]}, {"task": "multilabel"}, r"not \(300, 3\)"),
        (NUMBERS[["label"]], {"task": "regression"}, "--score"),
        (NUMBERS, {"task": "regression", "logits": True}, "none of --logits"),
        (with_cell(NUMBERS, "label", "1,234"), {"task": "regression"}, "'1,234' in column 'label', row 9, may mark"),
        (with_cell(NUMBERS, "label", "many"), {"task": "regression"}, "row 9 holds 'many'"),
        (with_cell(NUMBERS, "prediction", None), {"task": "regression"}, "row 9 is empty"),
        (pd.concat([NUMBERS, NUMBERS.agg(["sum"])]), {"task": "regression"}, "row 302 is the total"),
        ({"labels": 1, "probs": PROBS}, {"task": "multilabel"}, "single value"),
        (WIDE[:0], {"task": "multilabel"}, "no rows"),
        ("label;prediction\n987;990,5\n1.234;1230,25", {"task": "regression"}, "'label', row 3, has a point"),
        ((SENTENCES.assign(label=TAGS, prediction=TAGS),), {"task": "regression"}, "row 0 .* is empty"),
        ((SENTENCES,), {"task": "multilabel"}, "lists of lists"),
        (SENTENCES, {}, "save Parquet"),
        ({"labels": MASKS == 1, "probs": MASK_PROBS[:, 1:2]}, {}, "add --score probs"),
        ({"labels": MASKS, "probs": MASK_PROBS}, {"score": "probs"}, "leave out --score"),
        (NUMBERS.assign(std=0), {"task": "regression"}, "not above 0"),
        ({"labels": MASKS, "probs": MASK_PROBS[..., ::2]}, {}, "labels' shape"),
        ({"labels": np.where(MASKS == 1, 255, MASKS), "probs": MASK_PROBS}, {}, "--ignore-index"),
        ((SENTENCES.assign(ner_tags=TAGS[::-1]),), {}, "row 0 .* 8 labels for 4 predictions"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_tags_are_listed_and_exported_in_a_form_that_reads_back():
    run = command(f"audit {saved(WIDE)} --task multilabel --out out --export fixed.csv")
    assert "+cat" in run.stdout
    suspects = pd.read_csv("out/suspects.csv")
    assert set(zip(suspects["id"], suspects["tag"], strict=True)) == {(id, tag) for id in WRONG for tag in NAMES[1:3]}
    fixed, corrected = pd.read_csv("fixed.csv"), read(WIDE, task="multilabel").corrected_labels()
    assert fixed["label"].map(json.loads).tolist() == LISTS
    assert fixed.query("advice != 'keep'")["id"].tolist() == WRONG
    again = read(SCORES.assign(labels=fixed["corrected_label"]), task="multilabel")
    np.testing.assert_array_equal(again.labels, corrected)


@pytest.mark.parametrize("form", ["lists", "names", "padded"])
def test_suspect_tokens_are_listed_with_their_words(form):
    content = (SENTENCES.assign(ner_tags=[np.array(NAMES)[tags] for tags in TAGS]) if form == "names" else SENTENCES,)
    if form == "padded":
        gaps = [8 - len(words) for words in WORDS]
        content = {
            "words": [words + [""] * gap for words, gap in zip(WORDS, gaps, strict=True)],
            "labels": [[*tags, *[-100] * gap] for tags, gap in zip(TAGS, gaps, strict=True)],
            "probs": [[*probs, *[[0.25] * 4] * gap] for probs, gap in zip(TAG_PROBS, gaps, strict=True)],
        }
    assert (
        command(f"audit {saved(content)} --classes {','.join(NAMES)} --out out --export fixed.parquet").exit_code == 0
    )
    suspects = pd.read_csv("out/suspects.csv").sort_values("id")
    assert suspects["word"].tolist() == [f"w{id}.2" for id in WRONG]
    assert suspects["text"].tolist() == [" ".join(WORDS[id]) for id in WRONG]
    assert f"<mark>w{WRONG[0]}.2</mark>" in Path("out/report.html").read_text(encoding="utf-8")
    assert pd.read_parquet("fixed.parquet").query("advice != 'keep'")["id"].tolist() == WRONG


def test_text_that_does_not_line_up_does_not_stop_the_command():
    assert command(f"audit {saved((SENTENCES.assign(tokens='Two words'),))} --out out").exit_code == 0
    assert "2 words do not line up" in Path("out/report.html").read_text(encoding="utf-8")


def test_suspect_pixels_are_counted_and_masks_are_exported():
    masks = MASKS.astype(np.uint8)
    masks[:, 0] = 255
    file = saved({"masks": masks[:, None], "probs": MASK_PROBS, "images": np.zeros((300, 24, 32), np.uint8)})
    assert ".npz" in command(f"audit {file} --ignore-index 255 --out out --export fixed.csv").stderr
    assert not Path("out").exists()
    assert command(f"audit {file} --ignore-index 255 --out out --export fixed.npz").exit_code == 0
    suspects = pd.read_csv("out/suspects.csv").sort_values("id")
    assert suspects[["id", "label", "suggested", "pixels"]].values.tolist() == [[id, 2, 1, 16] for id in WRONG]
    expected = ri.audit(masks, MASK_PROBS, ignore_index=255).corrected_labels()
    np.testing.assert_array_equal(np.load("fixed.npz")["labels"], expected)


@pytest.mark.parametrize(("name", "channel"), [("probs", ()), ("logits", (None,))])
def test_masks_of_two_classes_may_have_one_score(name, channel):
    masks, scores = MASKS == 1, MASK_PROBS[:, 1].clip(0.001, 0.999)
    audit = read({"masks": masks, name: (logit(scores) if name == "logits" else scores)[:, *channel]}, score=name)
    expected = ri.audit(masks.astype(int), np.stack([1 - scores, scores], axis=1))
    np.testing.assert_allclose(audit.predictive, expected.predictive, atol=1e-3)


def test_masks_may_hold_the_values_of_their_classes():
    audit = read({"masks": 80 * MASKS, "probs": MASK_PROBS, "classes": [0, 80, 160, 240]})
    np.testing.assert_array_equal(audit.corrected_labels(), 80 * ri.audit(MASKS, MASK_PROBS).corrected_labels())


@pytest.mark.parametrize(("content", "options"), [(WIDE, "--task multilabel"), ((SENTENCES,), "")])
def test_review_refuses_samples_with_several_labels(content, options):
    file = saved(content)
    run = command(f"review {file} {options}")
    assert (run.exit_code, "audit.review" in run.stderr) == (1, True)
    assert list(Path().iterdir()) == [file]


def record(labels, logits, task="multiclass"):
    recorder = ri.Recorder(task=task)
    recorder.update(np.arange(300), tensor(logits), tensor(labels))
    recorder.end_epoch()
    recorder.record().save("run.parquet")
    return recorder.record()


RECORDS = {
    "tags": (MARKS.astype(float), logit(PROBS), "multilabel"),
    "pixels": (MASKS, np.log(MASK_PROBS)),
    "tokens": (np.array([tags[:4] for tags in TAGS]), np.log([probs[:4].T for probs in TAG_PROBS])),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_a_saved_record_of_any_kind_is_audited(kind):
    expected = record(*RECORDS[kind]).audit()
    samples = saved(pd.DataFrame({"tokens" if kind == "tokens" else "text": [words[:4] for words in WORDS]}))
    assert command(f"audit run.parquet --classes {','.join(NAMES)} --samples {samples} --out out").exit_code == 0
    suspects = pd.read_csv("out/suspects.csv")
    assert set(suspects["id"]) == set(expected.flagged_ids) >= set(WRONG)
    assert kind != "tokens" or f"w{WRONG[0]}.2" in set(suspects["word"])
    assert ("only some labels" in command("audit run.parquet --export fixed.csv").stderr) == (kind != "tags")


def test_a_regression_is_reviewed_with_typed_values():
    source = read_source(saved(NUMBERS), Options(task="regression"))
    session = Session(source.audit, AnswerLog(Path("data.csv.answers.jsonl"), source.fingerprint))
    for typed in "1,5", "nan", "1e999", "", 3:
        with pytest.raises(ValueError, match="no such label"):
            session.answer("relabel", typed)
    session.answer("relabel", "-1.25e1")
    session.answer("relabel", f"{VALUES[int(session.state()['sample']['id'])]:.4f}")
    session.answer("wrong")
    assert [answer.action for answer in session.answers] == ["relabel", "keep", "wrong"]
    assert "Using 3 answers" in command("audit data.csv --task regression --export fixed.csv").stdout
    ids = [answer.id for answer in session.answers]
    np.testing.assert_array_equal(pd.read_csv("fixed.csv")["corrected_label"][ids], [-12.5, VALUES[ids[1]], np.nan])
