import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from prediction_files import CLASSES, WRONG, command, numbered, predictions
from werkzeug.serving import BaseWSGIServer

import rational_info as ri

FRAME = predictions()
OUT, ANSWERS = Path("results/audit-data"), Path("data.csv.answers.jsonl")


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)


@pytest.fixture
def review(monkeypatch):
    """Runs the review command, which is given these actions and then Ctrl-C."""

    def run(actions, arguments="data.csv"):
        def serve(server):
            page = next(rule.rule for rule in server.app.url_map.iter_rules() if rule.endpoint == "review.page")
            client = server.app.test_client()
            for action in actions:
                state = client.get(f"{page}state").json
                label = state["sample"]["alternative"] if action == "relabel" else None
                client.post(f"{page}answer", json={"step": state["step"], "action": action, "label": label})
            raise KeyboardInterrupt

        monkeypatch.setattr(BaseWSGIServer, "serve_forever", serve)
        return command(f"review {arguments}")

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_what_is_printed_and_written_is_the_audit_of_the_file():
    expected = ri.audit(FRAME["label"], FRAME[CLASSES], ids=FRAME["id"])
    run, suspects = command("audit data.csv"), pd.read_csv(OUT / "suspects.csv")
    assert run.exit_code == 0
    assert suspects["id"].tolist() == expected.flagged_ids.tolist()
    assert suspects["text"].tolist() == FRAME.set_index("id")["text"][suspects["id"]].tolist()
    assert expected.verdict() in run.stdout
    assert f" {suspects['id'][0]} " in run.stdout
    assert f"Note {WRONG[0]}," in (OUT / "report.html").read_text(encoding="utf-8")


def record():
    recorder = ri.Recorder()
    recorder.update(torch.arange(200), torch.tensor(FRAME[CLASSES].values).log(), torch.tensor(numbered(FRAME).label))
    recorder.end_epoch()
    return recorder.record()


def test_a_saved_record_is_audited_with_names_and_samples():
    record().save("run.parquet")
    FRAME[["text"]].to_csv("texts.csv", index=False)
    assert command("audit run.parquet --classes cat,dog,owl --samples texts.csv --out out").exit_code == 0
    assert pd.read_csv("out/suspects.csv")["id"].tolist() == record().audit().flagged_ids.tolist()
    assert f"Note {WRONG[0]}," in Path("out/report.html").read_text(encoding="utf-8")
    assert "2 names for 3" in command("audit run.parquet --classes cat,dog").stderr


def test_a_record_of_a_subset_points_into_the_whole_dataset():
    replace(record(), base_ids=np.arange(200) + 50).save("run.parquet")
    pd.DataFrame({"text": [f"Row {row}." for row in range(250)]}).to_csv("texts.csv", index=False)
    command("audit run.parquet --samples texts.csv --out out --export fixed.csv")
    worst = pd.read_csv("out/suspects.csv").iloc[0]
    assert (worst["base_id"], worst["text"]) == (worst["id"] + 50, f"Row {worst['id'] + 50}.")
    assert worst["text"] in Path("out/report.html").read_text(encoding="utf-8")
    assert pd.read_csv("fixed.csv")["base_id"].tolist() == list(range(50, 250))


def test_answers_about_a_record_need_its_class_names(review):
    record().save("run.parquet")
    review(["relabel"], "run.parquet --classes cat,dog,owl")
    assert "options that the review had" in command("audit run.parquet").stderr


@pytest.mark.parametrize("path", ["img/a.png", "img\\a.png", "set/img/a.png"])
def test_image_paths_are_shown_and_other_files_are_not(path):
    Path("set/img").mkdir(parents=True)
    Image.new("L", (4, 4)).save("set/img/a.png")
    Path("set/key.png").write_text("secret")
    FRAME.assign(image=["key.png" if row == WRONG[0] else path for row in range(200)]).to_csv("set/data.csv")
    command("audit set/data.csv")
    html = (OUT / "report.html").read_text(encoding="utf-8")
    assert html.count("data:image/png") == len(pd.read_csv(OUT / "suspects.csv")) - 1
    assert "Cannot read key.png as an image" in html
    assert "secret" not in html


def test_the_terminal_shows_text_as_text():
    ids = [f"[/b]:owl:\x1b[2J{row}" for row in range(200)]
    FRAME.assign(id=ids, text="=1+1").rename(columns={"label": "[red]\x1b"}).to_csv("data.csv", index=False)
    run = command(["audit", "data.csv", "--label", "[red]\x1b"])
    assert "[/b]:owl:" in run.stdout
    assert "[red]" in run.stdout
    assert "\x1b" not in run.stdout
    assert set(pd.read_csv(OUT / "suspects.csv")["text"]) == {"'=1+1"}


def test_answers_reach_the_audit_and_the_export(review):
    before = Path("data.csv").read_bytes()
    assert "http://127.0.0.1:" in review(["relabel"]).stdout
    assert review(["keep", "skip"]).exit_code == 0
    _, relabelled, kept, _ = map(json.loads, ANSWERS.read_text().splitlines())
    for name, read in ("fixed.csv", pd.read_csv), ("fixed.parquet", pd.read_parquet):
        assert "2 answers" in command(f"audit data.csv --export {name}").stdout
        fixed = read(name).set_index("id")
        assert fixed.index.tolist() == FRAME["id"].tolist()
        reviewed = fixed.query("reviewed")["corrected_label"].to_dict()
        assert reviewed == {relabelled["id"]: relabelled["label"], kept["id"]: kept["given"]}
    assert Path("data.csv").read_bytes() == before


def test_answers_are_found_from_any_folder_and_with_any_out(review, monkeypatch):
    review(["relabel"], "data.csv --out first")
    assert pd.read_csv("first/suspects.csv")["reviewed"].sum() == 1
    monkeypatch.chdir("first")
    assert "Using 1 answer" in command("audit ../data.csv --out second").stdout


def test_answers_about_a_read_only_folder_are_kept_with_the_results(review, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    review(["keep"])
    assert (OUT / ANSWERS).exists()
    assert "Using 1 answer" in command("audit data.csv").stdout
    assert "No answers yet in other" in command("audit data.csv --out other").stdout


def test_answers_can_be_taken_to_another_file(review):
    review(["keep"])
    FRAME.round(3).to_csv("retrained.csv", index=False)
    assert "--answers" in command("audit retrained.csv --same-ids").stderr
    assert "Using 1 answer" in command(f"audit retrained.csv --same-ids --answers {ANSWERS}").stdout


def test_a_sample_that_no_class_fits_is_not_given_one(review):
    review(["wrong"])
    assert "no class" in command("audit data.csv --export fixed.csv").stdout
    assert "no class" in (OUT / "report.html").read_text(encoding="utf-8")
    for file, proposal in (OUT / "suspects.csv", "suggested"), ("fixed.csv", "corrected_label"):
        frame = pd.read_csv(file)
        assert frame.query("reviewed")["advice"].tolist() == ["drop"]
        assert frame[proposal].isna().tolist() == frame["reviewed"].tolist()


def test_answers_do_not_follow_a_changed_file_unless_vouched_for(review):
    review(["wrong"])
    FRAME[::-1].to_csv("data.csv", index=False)
    earlier = contents(Path())
    for run in command("audit data.csv"), review(["keep"]):
        assert run.exit_code == 1
        assert "--same-ids" in run.stderr
    assert contents(Path()) == earlier
    command("audit data.csv --same-ids")
    answered = json.loads(earlier[ANSWERS].splitlines()[1])["id"]
    assert pd.read_csv(OUT / "suspects.csv").query("reviewed")["id"].tolist() == [answered]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit [red]absent.csv", "Cannot read [red]absent.csv"),
        ("review absent.parquet", "no such file"),
        ("audit data.csv --answers absent.jsonl", "no such file"),
        ("audit data.csv --answers data.csv", "Line 1 of data.csv"),
        ("review data.csv --answers data.csv/answers.jsonl", "Cannot write"),
        ("review out/suspects.csv", "would replace out/suspects.csv"),
        ("audit out", "holds no part of a record"),
        ("audit data.csv --label kind", "no column is called 'kind'"),
        ("audit data.csv --export data.csv", "would replace data.csv"),
        ("audit data.csv --export out/../data.csv", "would replace data.csv"),
        ("audit data.csv --export out/suspects.csv", "would replace"),
        ("audit data.csv --export fixed.xlsx", ".csv or .parquet"),
        ("audit data.csv --export data.csv/fixed.csv", "Cannot write"),
        ("audit out/suspects.csv", "would replace out/suspects.csv"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(arguments, message):
    Path("out").mkdir()
    FRAME.to_csv("out/suspects.csv", index=False)
    earlier = contents(Path())
    run = command(f"{arguments} --out out")
    assert run.exit_code == 1
    assert message in run.stderr
    assert run.stderr.count("\n") == 1
    assert contents(Path()) == earlier
