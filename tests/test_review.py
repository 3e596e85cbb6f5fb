import errno
import json
import os

import numpy as np
import pytest
from prediction_files import CLASSES, numbered, predictions

import rational_info as ri
from rational_info.errors import InputError
from rational_info.review.answers import Answer, AnswerLog, sole_writer
from rational_info.review.server import create_app, listening
from rational_info.review.session import Session

FRAME = predictions()
HEADER = '{"format": "rational-info answers", "version": 1, "data": "same"}\n'
KEEP = '{"action": "keep", "id": "s0", "given": "cat"}\n'


@pytest.fixture(scope="module")
def audit():
    return ri.audit(FRAME["label"], FRAME[CLASSES], ids=FRAME["id"])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "answers.jsonl"


@pytest.fixture
def client(audit, file):
    return create_app(Session(audit, AnswerLog(file, "same")), "Review", "key").test_client()


def send(client, action, **fields):
    return client.post("/key/answer", json={"step": client.get("/key/state").json["step"], "action": action, **fields})


@pytest.mark.parametrize("frame", [FRAME, numbered(FRAME)], ids=["names", "numbers"])
def test_a_restart_resumes_with_the_audit_of_the_answers(frame, file):
    audit = ri.audit(frame["label"], frame[CLASSES])
    session, asked = Session(audit, AnswerLog(file, "same")), []
    for action in "keep", "relabel", "wrong", "skip", "keep":
        asked.append(sample := session.state()["sample"])
        session.answer(action, sample["alternative"] if action == "relabel" else None)
    session.undo()
    ids = [int(sample["id"]) for sample in asked]
    expected = audit.review(ids[:3], [False, True, True], [None, audit.alternative[ids[1]], None])
    resumed = Session(audit, AnswerLog(file, "same"))
    assert len(set(ids)) == 5
    assert resumed.state()["sample"] == session.state()["sample"] == asked[4]
    np.testing.assert_array_equal(resumed.audit.p_wrong, expected.p_wrong)
    np.testing.assert_array_equal(resumed.audit.corrected_labels(), expected.corrected_labels())
    resumed.undo()
    assert resumed.state()["sample"] == asked[3]


def test_a_review_comes_to_an_end(file):
    session = Session(ri.audit([0, 1, None], [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]), AnswerLog(file, "same"))
    session.undo()
    session.answer("relabel", session.state()["sample"]["label"])
    session.answer("skip")
    assert session.state()["sample"] is None
    assert [answer.action for answer in session.answers] == ["keep", "skip"]


def test_the_format_is_as_documented(file):
    log = AnswerLog(file, "same")
    log.add(answer := Answer("keep", "s0", "cat"))
    log.undo(answer)
    assert file.read_text() == HEADER + KEEP + '{"action": "undo", "id": "s0"}\n'


@pytest.mark.parametrize("text", [HEADER + KEEP + '{"action": "ke', HEADER + "\n" + KEEP.strip()])
def test_an_unfinished_last_line_loses_no_answer(file, text):
    file.write_text(text)
    AnswerLog(file, "same").add(Answer("skip", "s1", "dog"))
    assert list(AnswerLog(file, "same").answers) == ["s0", "s1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "{\n" + KEEP, "Line 2 .* damaged"),
        (HEADER + KEEP.replace("keep", "relabel"), "Line 2"),
        (HEADER + "[" * 100_000 + "\n", "Line 2"),
        (KEEP, "Line 1"),
        ('{"mine": true}', "Line 1"),
        ("My notes", "Line 1"),
        (HEADER.replace("1", "2") + KEEP, "version 2.*Upgrade"),
        (HEADER.replace("same", "other") + KEEP, "other ids.*--same-ids"),
    ],
    ids=["cut", "no class", "nested", "no header", "another file", "one line", "newer", "other data"],
)
def test_answers_that_cannot_be_trusted_are_refused(file, text, message):
    file.write_text(text)
    with pytest.raises(InputError, match=message):
        AnswerLog(file, "same")


def test_vouched_for_answers_still_need_their_sample_and_label(audit, file):
    log = AnswerLog(file, "other")
    for answer in ("keep", "s0", "cat"), ("keep", "s1", "cat"), ("keep", "gone", "dog"), ("relabel", "s2", "owl", "x"):
        log.add(Answer(*answer))
    session = Session(audit, AnswerLog(file, "same", same_ids=True))
    assert audit.ids[session.audit.reviewed].tolist() == ["s0"]
    session.answer("skip")
    assert len(AnswerLog(file, "same").answers) >= 4


def test_ids_that_have_plainly_moved_are_refused_even_if_vouched_for(file):
    session = Session(ri.audit(FRAME["label"], FRAME[CLASSES]), AnswerLog(file, "other"))
    for _ in range(10):
        session.answer("keep")
    shuffled = FRAME.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="seem to name other samples"):
        Session(ri.audit(shuffled["label"], shuffled[CLASSES]), AnswerLog(file, "same", same_ids=True))


def test_one_review_writes_at_a_time(file):
    with sole_writer(file), pytest.raises(InputError, match="Another review"), sole_writer(file):
        pass


def test_an_answer_that_is_not_on_disk_is_not_taken(client, file, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = client.get("/key/state").json
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        refused = send(client, "wrong").json
    assert "No space left" in refused.pop("error")
    assert refused == before
    send(client, "keep")
    assert [json.loads(line).get("action") for line in file.read_text().splitlines()] == [None, "keep"]


def test_an_answer_to_an_earlier_question_is_not_applied_to_the_next(client, file):
    body = {"step": client.get("/key/state").json["step"], "action": "keep"}
    assert [client.post("/key/answer", json=body).status_code for _ in range(2)] == [200, 409]
    assert len(AnswerLog(file, "same").answers) == 1


def test_nonsense_is_not_saved(client, file):
    for action, label in ("drop", None), ("relabel", None), ("relabel", "cow"), ("keep", "dog"), ("relabel", []):
        assert send(client, action, label=label).status_code == 400
    assert not file.exists()


@pytest.mark.parametrize(
    ("prefix", "headers"),
    [
        ("", {}),
        ("/guess", {}),
        ("/key", {"Host": "rebound.example"}),
        ("/key", {"Host": "localhost.rebound.example"}),
        ("/key", {"Origin": "http://other.example"}),
        ("/key", {"Origin": "http://localhost:9"}),
        ("/key", {"Origin": "null"}),
    ],
)
def test_other_sites_can_neither_read_nor_answer(client, file, prefix, headers):
    replies = [client.get(f"{prefix}/{name}", headers=headers) for name in ("", "state", "corrected_labels.csv")]
    replies.append(client.post(f"{prefix}/answer", json={"step": 1, "action": "keep"}, headers=headers))
    assert {reply.status_code for reply in replies} <= {400, 403, 404}
    assert not any("/key" in reply.text for reply in replies)
    assert not file.exists()


def test_the_server_is_on_loopback_under_a_new_secret(audit, file):
    session = Session(audit, AnswerLog(file, "same"))
    with listening(session, "Review") as (server, address), listening(session, "Review") as (_, other):
        assert server.socket.getsockname()[0] == "127.0.0.1"
        assert address.split("/")[3] != other.split("/")[3]
        with pytest.raises(InputError, match="--port"), listening(session, "Review", server.port):
            pass
