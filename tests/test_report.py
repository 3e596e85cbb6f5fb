import os
import re
from base64 import b64decode
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from prediction_files import CLASSES, WRONG, numbered, predictions
from torch.utils.data import TensorDataset

import rational_info as ri
from rational_info.report.samples import Previews
from rational_info.report.sheets import corrections, to_csv

FRAME = predictions()
PIXELS = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
PIXELS[0, :2] = [[0], [255]]


@pytest.fixture(scope="module")
def audit():
    return ri.audit(FRAME["label"], FRAME[CLASSES])


def preview(item):
    return Previews([item], np.arange(1), pixels=64, characters=20)[0]


def decoded(uri):
    return np.asarray(Image.open(BytesIO(b64decode(uri.partition(",")[2]))))


def test_each_suspect_is_shown_with_its_own_image(audit, tmp_path):
    images = torch.arange(200, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)
    audit.report(tmp_path / "new" / "report.html", samples=TensorDataset(images, torch.zeros(200)))
    html = (tmp_path / "new" / "report.html").read_text(encoding="utf-8")
    shown = re.findall(r'<img src="(data:image/png[^"]+)" alt="Sample (\d+)"', html)
    assert [int(id) for _, id in shown] == [decoded(uri)[0, 0, 0] for uri, _ in shown] == audit.flagged_ids.tolist()
    assert set(WRONG) <= set(audit.flagged_ids)


FORMS = {
    "bytes, channels last": PIXELS,
    "floats, channels first": torch.tensor(PIXELS).permute(2, 0, 1) / 255,
    "normalized": (PIXELS / 255 - 0.5) / 0.2,
    "PIL with its label": (Image.fromarray(PIXELS), 3),
    "mapping": {"label": torch.tensor(3), "pixels": PIXELS},
}


@pytest.mark.parametrize("item", FORMS.values(), ids=FORMS)
def test_an_image_looks_the_same_in_every_form(item):
    np.testing.assert_array_equal(decoded(preview(item).image.uri), PIXELS)


def test_large_samples_are_cut_down():
    shown = preview({"image": np.zeros((300, 600)), "text": "x" * 100, "id": "a"})
    assert decoded(shown.image.uri).shape == (32, 64, 3)
    assert shown.text == "x" * 20 + "…"


def test_only_pixels_leave_a_file(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(image := tmp_path / "image.png")
    image.write_bytes(image.read_bytes() + b"secret")
    assert b"secret" not in b64decode(preview(image).image.uri.partition(",")[2])
    (tmp_path / "key.png").write_text("secret")
    (tmp_path / "plain.png").write_text("P2 2 1 255 115 101")  # text that Pillow would take for an image
    (tmp_path / "drawing.svg").write_text("<svg/>")
    os.mkfifo(tmp_path / "pipe.png")
    for name in "key.png", "plain.png", "drawing.svg", "pipe.png", "absent.png", "nul\0.png", ".":
        shown = preview(tmp_path / name)
        assert (shown.image, shown.text) == (None, None)
        assert shown.problem.startswith("Cannot")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 30)
    assert preview(image).problem == "Too many pixels in image.png"


def test_samples_that_might_be_the_wrong_ones_are_refused(audit, tmp_path):
    path, texts = tmp_path / "report.html", FRAME["text"]
    path.write_text("earlier")
    named = ri.audit(FRAME["label"], FRAME[CLASSES], ids=FRAME["id"])
    for result, samples in (named, texts.tolist()), (named, {}), (audit, texts.tolist()[1:]), (audit, texts[::-1]):
        with pytest.raises(ValueError, match=r"dict\(zip|reset_index"):
            result.report(path, samples)
    assert path.read_text() == "earlier"
    named.report(path, FRAME.set_index("id")[::-1])
    assert f"Note {WRONG[0]}," in path.read_text(encoding="utf-8")


def test_a_report_stays_small_and_says_what_it_leaves_out(tmp_path):
    large = pd.concat([FRAME] * 50)
    audit, asked = ri.audit(large["label"], large[CLASSES]), []
    audit.report(path := tmp_path / "report.html", asked.append)
    assert asked == audit.worst(120).tolist()
    assert f"The worst 120 of {audit.flagged.sum():,} suspects" in path.read_text(encoding="utf-8")


def test_a_report_without_flags_shows_its_findings(tmp_path):
    audit = ri.audit([0, 1] * 50, [[0.5, 0.5]] * 100).review(range(100), [False] * 100)
    audit.findings.append("The <model> ignores its input.")
    audit.report(path := tmp_path / "report.html")
    assert "Nothing is flagged" in path.read_text(encoding="utf-8")
    for html in path.read_text(encoding="utf-8"), audit._repr_html_():
        assert "The &lt;model&gt; ignores its input." in html


def test_a_notebook_shows_the_verdict_and_the_worst():
    audit = ri.audit(FRAME["label"], FRAME[CLASSES], ids=[f"<i>{row}" for row in range(200)])
    html = audit._repr_html_()
    assert audit.verdict() in html
    assert re.findall(r"<td>&lt;i&gt;(\d+)", html) == [id[3:] for id in audit.worst(5)]


def test_a_spreadsheet_finds_no_formula():
    cells = ["=1+1", "+SUM(A1)", "-2+3", "@x", "\t=1", " =1", "-1\n+A1", "-12.5", "a=b;=c", None]
    table = pd.read_csv(BytesIO(to_csv(pd.DataFrame({"text": cells, "bits": -1.5}))), dtype=str).fillna("")
    assert table["text"].tolist() == [*(f"'{cell}" for cell in cells[:7]), "-12.5", "a=b;=c", ""]
    assert set(table["bits"]) == {"-1.5"}


def test_corrections_leave_a_missing_label_empty():
    labels = numbered(FRAME)["label"].replace({0: -100})
    audit = ri.audit(labels, FRAME[CLASSES]).review([1], labels=[2])
    assert to_csv(corrections(audit)).splitlines()[1:3] == [b'0,"","","keep",False', b'1,1,2,"relabel",True']
