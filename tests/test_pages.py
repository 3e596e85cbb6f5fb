"""The report and the review page, in a real browser."""

import shutil
from contextlib import ExitStack
from threading import Thread

import kind_cases
import numpy as np
import pandas as pd
import pytest
from prediction_files import CLASSES, predictions

import rational_info as ri
from rational_info.review.answers import AnswerLog
from rational_info.review.server import listening
from rational_info.review.session import Session

playwright = pytest.importorskip("playwright.sync_api", reason="the pages are tested through Playwright")
expect = playwright.expect
expect.set_options(timeout=30_000)

FRAME = predictions()
MARKUP = "</script><img src=x onerror=alert(1)>\"'{{7*7}}"
NAMES = [f"{name}{MARKUP}" for name in CLASSES]


def samples(id):
    return {"text": f"About {id}", "image": np.eye(8)}


@pytest.fixture(scope="module")
def audit():
    return ri.audit(FRAME["label"] + MARKUP, FRAME[CLASSES], classes=NAMES, ids=FRAME["id"] + MARKUP)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH; on Debian: apt-get install chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    assert not page.locator("img[src=x]").count()
    page.close()
    assert not faults


@pytest.fixture
def start(audit, tmp_path):
    """Starts a review, in place of any earlier one, and returns its address."""
    with ExitStack() as running:

        def start(audit=audit):
            running.close()
            session = Session(audit, AnswerLog(tmp_path / "answers.jsonl", "same"), samples)
            server, address = running.enter_context(listening(session, MARKUP))
            Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            running.callback(server.shutdown)
            return address

        yield start


@pytest.mark.parametrize("shown", [samples, lambda id: f"About {id}"], ids=["gallery", "table"])
def test_the_report_needs_no_other_file_and_shows_text_as_text(page, audit, tmp_path, shown):
    audit.report(path := tmp_path / "report.html", shown, title=MARKUP)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()]
    assert page.title() == MARKUP
    assert page.inner_text(".verdict") == audit.verdict()
    assert page.locator("#suspects .text").all_inner_texts() == [f"About {id}" for id in audit.flagged_ids]
    assert page.locator("#pairs .given").all_inner_texts()[0] in NAMES
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize("kind", ["tokens", "pixels", "tags"])
def test_the_report_of_any_kind_fits_a_phone_and_shows_text_as_text(page, tmp_path, kind):
    names = [f"{name}{MARKUP}" for name in kind_cases.NAMES]
    *words, labels, probs = getattr(kind_cases, kind)()
    audit = ri.audit(labels, probs, classes=names, task="multilabel" if kind == "tags" else "multiclass")
    audit.report(path := tmp_path / "report.html", (lambda id: [MARKUP] * len(labels[id])) if words else samples)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(path.as_uri())
    assert page.locator("mark").all_inner_texts() == [MARKUP] * len(kind_cases.WRONG) * len(words)
    assert MARKUP in page.locator("#suspects .likely").last.inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_regression_is_answered_by_typing_a_number(page, start, tmp_path):
    labels, predictions = kind_cases.numbers()
    page.goto(start(ri.audit(labels, predictions=predictions, task="regression")))
    expect(page.locator("#answered")).to_have_text("0")
    id = int(page.inner_text("#id"))
    for key in "r", "c", *"1,5", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#error")).to_contain_text("not a number")
    page.fill("#other", "1.5")
    page.keyboard.press("Enter")
    expect(page.locator("#answered")).to_have_text("1")
    (answer,) = AnswerLog(tmp_path / "answers.jsonl", "same").answers.values()
    assert (answer.id, float(answer.given), answer.label) == (id, labels[id], "1.5")


def test_a_review_by_keyboard_is_saved_resumed_and_exported(page, start, tmp_path):
    def saved():
        return list(AnswerLog(tmp_path / "answers.jsonl", "same").answers.values())

    def press(*keys):
        sample = {name: page.inner_text(f"#{name}") for name in ("id", "label", "alternative")}
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("#id")).not_to_have_text(sample["id"])
        return sample

    def another_class():
        return next(name for name in NAMES if name != page.inner_text("#label"))

    page.goto(start())
    expect(page.locator("#answered")).to_have_text("0")
    assert page.inner_text("#text") == f"About {page.inner_text('#id')}"
    assert page.evaluate("document.getElementById('image').decode().then(() => true)")
    first_band = page.get_attribute("#band", "points")

    expected = []
    for key, action in ("k", "keep"), ("r", "relabel"), ("W", "wrong"), ("s", "skip"):
        sample = press(key)
        expected.append((action, sample["id"], sample["alternative"] if key == "r" else None))
        assert len(saved()) == len(expected)
    chosen = another_class()
    expected.append(("relabel", press(str(NAMES.index(chosen) + 1))["id"], chosen))
    chosen = another_class()
    expected.append(("relabel", press("c", *chosen[:3].upper(), "Enter")["id"], chosen))
    undone = press("k")
    press("u")
    assert page.inner_text("#id") == undone["id"]
    assert [(answer.action, answer.id, answer.label) for answer in saved()] == expected
    assert page.get_attribute("#band", "points") != first_band

    interval, address = page.inner_text("#interval"), start()
    page.keyboard.press("k")
    expect(page.locator("#error")).to_contain_text("Not saved")
    page.goto(address)
    expect(page.locator("#answered")).to_have_text("5")
    assert (page.inner_text("#id"), page.inner_text("#interval")) == (undone["id"], interval)
    with page.expect_download() as download:
        page.click(".export")
    exported = pd.read_csv(download.value.path()).set_index("id")
    assert exported["corrected_label"][expected[-1][1]] == chosen
    assert exported["advice"][expected[2][1]] == "drop"


def test_each_text_is_shown_from_its_start(page, start):
    page.goto(start())
    expect(page.locator("#answered")).to_have_text("0")
    page.evaluate("document.getElementById('text').style.minHeight = '3000px'")
    page.evaluate("document.querySelector('.stage').scrollTop = 500")
    page.keyboard.press("k")
    expect(page.locator("#answered")).to_have_text("1")
    assert page.evaluate("document.querySelector('.stage').scrollTop") == 0


def test_another_site_in_the_same_browser_cannot_answer(page, start, tmp_path):
    address = start()
    other = address.replace("127.0.0.1", "localhost")  # another origin, served by the browser's own mock
    page.route(other, lambda route: route.fulfill(body="<p>Another site", content_type="text/html"))
    page.goto(other)
    attempt = "([url, options]) => fetch(url, options).then(reply => reply.text(), () => '')"
    post = {"method": "POST", "body": '{"step": 1, "action": "keep"}'}
    for options in post | {"mode": "no-cors"}, post | {"headers": {"Content-Type": "application/json"}}:
        page.evaluate(attempt, [f"{address}answer", options])
    assert page.evaluate(attempt, [f"{address}state", {}]) == ""
    assert not (tmp_path / "answers.jsonl").exists()
