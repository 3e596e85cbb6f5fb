import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from prediction_files import CLASSES, numbered, predictions

import rational_info as ri
from rational_info.errors import InputError
from rational_info.reading import Options, formats, read_source

FRAME = predictions()
CSV = FRAME.to_csv(index=False)
PROBS, NUMBERS = FRAME[CLASSES].to_numpy(), numbered(FRAME)["label"].to_numpy()
LOGITS = FRAME.assign(**np.log(FRAME[CLASSES]))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected():
    return ri.audit(NUMBERS, PROBS)


def read(content, name="data.csv", **options):
    path = Path(name)
    if isinstance(content, dict):
        np.savez(path := path.with_suffix(".npz"), **content)
    elif isinstance(content, pd.DataFrame):
        content.to_parquet(path) if path.suffix == ".parquet" else content.to_csv(path, index=False)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_source(path, Options(**options))


def assert_same(source, expected):
    np.testing.assert_allclose(source.audit.predictive, expected.predictive, atol=1e-3)
    np.testing.assert_array_equal(source.audit.flagged, expected.flagged)


def with_cell(column, value, frame=FRAME):
    """The cell is in row 9 of a spreadsheet."""
    frame = frame.astype({column: object})
    frame.loc[7, column] = value
    return frame


def renamed(form, frame=FRAME, names=CLASSES):
    return frame.rename(columns={old: form.format(new) for old, new in zip(CLASSES, names, strict=True)})


SAVED = {
    "byte-order mark and Windows line ends": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "titles": f'sep=,\n"Run 7\nfinal",,\nLabel,by a script\n\n{CSV}',
    "empty rows": CSV.replace("\ns7,", "\n\n   \n,,,,,\ns7,") + ",,,,,\n\n",
    "trailing separators": CSV.replace("\n", ",\n"),
    "padded capitals": CSV.replace("id,label,text,cat,dog,owl", "ID , Label ,TEXT, Cat,DOG,Owl "),
    "a label in capitals": with_cell("label", " DOG "),
    "percentages": FRAME.assign(**FRAME[CLASSES].map("{:.3%}".format)),
    "a frame's index": FRAME.to_csv(),
    "prefixes": renamed("prob_{}"),
    "brackets": renamed("P({})"),
    "one-hot columns too": renamed("prob_{}").join(pd.get_dummies(FRAME["label"], prefix="is", dtype=int)),
    "bare one-hot columns too": renamed("score_{}").join(pd.get_dummies(FRAME["label"])),
    "saved twice by pandas": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "other numbers": FRAME.assign(fold=np.arange(200) % 2, confidence=PROBS.max(1), loss=3.5, guess="cat"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(content, expected):
    source = read(content)
    assert_same(source, expected)
    assert source.audit.class_names == CLASSES
    assert source.audit.ids.tolist() == FRAME["id"].tolist()
    assert source.samples("s3")["text"] == FRAME["text"][3]


VECTORS = pd.DataFrame({"label": NUMBERS, "probs": list(PROBS)})
LAID_OUT = {
    "columns reversed": (FRAME.iloc[:, ::-1], {}),
    "numbers for named columns": (numbered(FRAME).assign(confidence=PROBS.max(1), epoch=4), {}),
    "numbered columns out of order": (renamed("p{}", numbered(FRAME), range(3)).iloc[:, ::-1].assign(pred=1), {}),
    "counting from 1": (renamed("{}", FRAME.assign(label=NUMBERS + 1.0), [1, 2, 3]), {}),
    "only the columns counting from 1": (renamed("V{}", numbered(FRAME), [1, 2, 3]).iloc[:, ::-1], {}),
    "padded numbers": (renamed("p{:02}", numbered(FRAME), range(3)).iloc[:, ::-1], {}),
    "names for numbered columns": (renamed("p{}", FRAME, range(3)).iloc[:, ::-1], {"classes": tuple(CLASSES)}),
    "numbered one-hot columns too": (numbered(FRAME).join(pd.get_dummies(NUMBERS, prefix="is", dtype=int)), {}),
    "classes called like roles": (
        renamed("{}", FRAME[CLASSES], ["id", "text", "NA"]).assign(label=np.array(["id", "text", "NA"])[NUMBERS]),
        {},
    ),
    "classes that differ in case": (renamed("{}", FRAME, "aAb").assign(label=np.array([*"aAb"])[NUMBERS]), {}),
    "logits": (LOGITS.assign(fold=2), {"logits": True}),
    "logits by position": (numbered(LOGITS), {"logits": True}),
    "chosen columns": (
        renamed("a_{}", LOGITS).join(-renamed("b_{}", LOGITS[CLASSES])).rename(columns={"label": "Kind", "id": "key"}),
        {"logits": True, "classes": ("a_*",), "label": "kind", "id": "key"},
    ),
    "lists as text": (VECTORS, {}),
    "lists of NumPy's numbers as text": (VECTORS.assign(probs=list(map(list, PROBS))), {}),
    "Parquet": (FRAME.astype({"label": "category"}).assign(raw=b"\xff", day=pd.Timestamp(0)), {"name": "data.parquet"}),
    "Parquet lists": (VECTORS, {"name": "data.parquet"}),
    "npz": ({"labels": NUMBERS, "probs": PROBS, "notes": np.array([{}])}, {}),
    "npz logits": ({"y": NUMBERS[:, None], "logits": np.log(PROBS)}, {}),
    "npz names": ({"labels": FRAME["label"].tolist(), "pred_probs": PROBS, "classes": CLASSES}, {}),
}


@pytest.mark.parametrize(("content", "options"), LAID_OUT.values(), ids=LAID_OUT)
def test_each_layout_gives_the_audit_of_its_arrays(content, options, expected):
    assert_same(read(content, **options), expected)


BINARY = FRAME[FRAME["label"] != "owl"]
IS_DOG, P_DOG = (BINARY["label"] == "dog").to_numpy(), (BINARY["dog"] / (BINARY["cat"] + BINARY["dog"])).to_numpy()
LOG_ODDS = np.log(P_DOG / (1 - P_DOG))
SCORED = {
    "numbers": ({"label": IS_DOG * 1, "score": P_DOG, "pred": P_DOG.round()}, {}),
    "truth values": ({"label": IS_DOG, "y_prob": P_DOG}, {}),
    "named after false": ({"label": IS_DOG, "p_False": 1 - P_DOG}, {}),
    "signs": ({"label": IS_DOG * 2 - 1, "logit": LOG_ODDS, "loss": P_DOG}, {"logits": True}),
    "named after the second class": ({"label": BINARY["label"], "P(dog)": P_DOG}, {}),
    "named after the first class": ({"label": IS_DOG * 1, "p0": 1 - P_DOG}, {}),
    "named after the first chosen class": ({"label": IS_DOG * 1, "p_cat": 1 - P_DOG}, {"classes": ("cat", "dog")}),
    "chosen": ({"label": BINARY["label"], "a": 0.5, "b": P_DOG}, {"score": "b", "classes": ("cat", "dog")}),
}


@pytest.mark.parametrize(("columns", "options"), SCORED.values(), ids=SCORED)
def test_one_score_is_read_as_two_columns(columns, options):
    assert_same(read(pd.DataFrame(columns), **options), ri.audit(IS_DOG * 1, np.c_[1 - P_DOG, P_DOG]))


@pytest.mark.parametrize("arrays", [{"probs": P_DOG}, {"logits": LOG_ODDS[:, None]}], ids=["probs", "logits"])
def test_an_array_may_hold_one_score(arrays):
    assert_same(read({"labels": IS_DOG, **arrays}), ri.audit(IS_DOG * 1, np.c_[1 - P_DOG, P_DOG]))


def test_classes_are_named_without_their_columns_prefix():
    assert read(renamed("prob_{}", numbered(FRAME))).audit.class_names == CLASSES


@pytest.mark.parametrize("index", [pd.RangeIndex(500, 700), pd.Index(FRAME["id"], name="key")], ids=["range", "named"])
def test_the_index_that_pandas_saves_in_parquet_gives_the_ids(index):
    assert read(FRAME.drop(columns="id").set_index(index), "data.parquet").audit.ids.tolist() == index.tolist()


def test_a_class_without_samples_keeps_its_column():
    assert read(FRAME[FRAME["label"] != "owl"].assign(weight=0.5)).audit.class_names == CLASSES


@pytest.mark.parametrize("frame", [FRAME, numbered(FRAME)], ids=["names", "numbers"])
@pytest.mark.parametrize("blank", ["", "NaN", "-100"])
def test_a_sample_may_have_no_label(frame, blank):
    assert np.flatnonzero(~read(with_cell("label", blank, frame)).audit.labelled).tolist() == [7]


def test_ids_keep_their_spelling():
    assert read(FRAME.assign(id=[f"{row:03}" for row in range(200)])).audit.ids[7] == "007"
    assert read(FRAME.assign(id=np.arange(200) + 2**53)).audit.ids[7] == 2**53 + 7
    assert read(FRAME.assign(id=np.arange(200.0))).audit.ids[7] == 7
    assert read(FRAME.drop(columns="id").iloc[::-1].to_csv()).audit.ids[0] == 199


MISTAKES = {
    "empty": ("", {}, "holds no table"),
    "header only": (FRAME[:0], {}, "no rows"),
    "another encoding": (CSV.encode("cp1252"), {}, "not UTF-8"),
    "no label": (FRAME.rename(columns={"label": "kind"}), {}, "'kind'.* with --label"),
    "no such column": (FRAME, {"id": "key"}, "no column is called 'key'"),
    "repeated column": (CSV.replace("dog,owl", "dog,dog", 1), {}, "more than one column is called 'dog'"),
    "unknown label": (with_cell("label", "cow"), {}, "'cow' in row 9 is none of the classes"),
    "counting from 1": (FRAME.assign(label=NUMBERS + 1), {}, "label '3' .* range 0..2 .* count from 1"),
    "an array counting from 1": ({"labels": NUMBERS + 1, "probs": PROBS}, {}, "label '3' .* count from 1"),
    "names without columns": (renamed("p{}", FRAME, range(3)), {}, "order is unknown"),
    "NaN": (with_cell("dog", np.nan), {}, "'dog' in row 9 is empty or NaN"),
    "a word": ("Title\n\n" + with_cell("dog", "#REF!").to_csv(index=False), {}, "'dog' in row 11 holds '#REF!'"),
    "a bad sum": (with_cell("dog", 0.2), {}, "in row 9 must .* sum to 1"),
    "undeclared logits": (LOGITS, {}, "add --logits"),
    "undeclared logits in an array": ({"labels": NUMBERS, "probs": np.log(PROBS)}, {}, "row 0 .*--logits"),
    "logits and a weight": (LOGITS.assign(weight=0.5), {"logits": True}, "'weight'.*--classes"),
    "two models": (renamed("a_{}").join(renamed("b_{}", FRAME[CLASSES])), {}, "more than one set"),
    "duplicate id": (with_cell("id", "s2"), {}, "duplicate id 's2' in row 4 and row 9"),
    "missing id": (with_cell("id", ""), {}, "id in row 9 is missing"),
    "one cell too many": (CSV.replace("\ns7,", "\ns7,x,"), {}, "row 9 has more cells"),
    "many cells too many": (CSV.replace("\ns7,", "\ns7,x,y,z,"), {}, "row 9 has more cells"),
    "too many in the first row": (CSV.replace("\ns0,", "\ns0,x,y,z,"), {}, "row 2 has more cells"),
    "unclosed quote": (CSV + 's200,cat,"Note', {}, "unclosed quote"),
    "lengths differ": ({"labels": NUMBERS[:-1], "probs": PROBS}, {}, "199 labels for 200 rows"),
    "too few ids": ({"labels": NUMBERS, "probs": PROBS, "ids": [1, 2]}, {}, "'ids' has shape"),
    "one-hot labels": ({"labels": np.eye(3)[NUMBERS], "probs": PROBS}, {}, "argmax"),
    "one score for three classes": (FRAME, {"score": "cat"}, "one score is for two classes"),
    "a score for either class": (BINARY[["label"]].assign(score=P_DOG), {}, "which of .* a high 'score'"),
    "a score among others": (pd.DataFrame({"label": IS_DOG, "score": P_DOG, "loss": 0.1}), {}, "--score"),
    "a score above 1": ({"labels": IS_DOG, "probs": LOG_ODDS}, {}, "row 0 .*--logits"),
    "names for columns without numbers": (renamed("p_{}"), {"classes": ("owl", "dog", "cat")}, "no 3 numbered"),
    "unquoted tabs": ('label\ttext\ta\tb\na\t"Go\t1\t0\nb\tstop" now\t0\t1\n', {}, "quote in row 2 runs on"),
    "unnamed vectors": ({"labels": FRAME["label"].tolist(), "probs": PROBS}, {}, "--classes"),
    "damaged npz": (b"PK\x03\x04", {"name": "data.npz"}, "damaged"),
    "damaged Parquet": (b"PAR1", {"name": "data.parquet"}, "damaged"),
    "a workbook": (b"PK", {"name": "data.xlsx"}, "csv"),
}


@pytest.mark.parametrize(("content", "options", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named(content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


class LeavesATrace:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled():
    with pytest.raises(InputError, match="'labels' holds pickled"):
        read({"labels": np.array([LeavesATrace()]), "probs": PROBS})
    with pytest.raises(InputError, match="damaged"):
        read(pickle.dumps(LeavesATrace()), "data.npz")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["data.csv", "data.parquet", "data.npz"])
def test_data_past_the_limit_is_refused(monkeypatch, name):
    monkeypatch.setattr(formats, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is"):
        read({"labels": NUMBERS, "probs": PROBS} if name.endswith("npz") else FRAME, name)


def test_samples_from_another_file_are_joined_by_id():
    FRAME[["text", "id"]].iloc[::-1].to_csv("samples.csv", index=False)
    source = read(FRAME.drop(columns="text"), samples=Path("samples.csv"))
    assert source.samples("s3")["text"] == FRAME["text"][3]
    FRAME[["text", "id"]].drop(7).to_csv("samples.csv", index=False)
    with pytest.raises(InputError, match="no row has the id 's7'"):
        read(FRAME, samples=Path("samples.csv"))


def test_samples_that_could_be_joined_in_two_ways_are_refused():
    for samples, message in (
        (FRAME[["text"]][::-1].to_csv(), "positions or its column"),
        ("text" + "\nx\n" * 200, "empty"),
    ):
        Path("samples.csv").write_text(samples, encoding="utf-8")
        with pytest.raises(InputError, match=message):
            read(FRAME.drop(columns="id"), samples=Path("samples.csv"))


def test_the_fingerprint_follows_the_data_and_not_the_layout():
    clean = read(CSV).fingerprint
    assert read(SAVED["titles"]).fingerprint == read(FRAME, "data.parquet").fingerprint == clean
    assert read(FRAME.rename(columns={"text": "comment"})).fingerprint == clean
    changes = FRAME[::-1], FRAME[:-1], with_cell("label", "owl"), FRAME.round(3)
    assert len({clean, *(read(changed).fingerprint for changed in changes)}) == 1 + len(changes)
