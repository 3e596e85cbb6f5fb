"""The report of tokens, pixels, tags and numbers."""

import re
from base64 import b64decode
from html import unescape
from io import BytesIO

import kind_cases
import numpy as np
import pandas as pd
import pytest
import torch
from kind_cases import NAMES, WRONG
from PIL import Image, ImageColor

import rational_info as ri
from rational_info.report.cards import cards
from rational_info.report.document import render_report
from rational_info.report.samples import Previews

WORDS, TAGS, TAG_PROBS = kind_cases.tokens()
MASKS, MASK_PROBS = kind_cases.pixels()
ID = WRONG[0]
IMAGE = np.zeros((12, 16, 3), np.uint8)
IMAGE[:, 8:, 0] = 255


@pytest.fixture(scope="module")
def tokens():
    return ri.audit(TAGS, TAG_PROBS, classes=NAMES)


@pytest.fixture(scope="module")
def subwords():
    """Padded to 20, with the labels on the odd places, as if each word had two tokens after a first special one."""
    labels, probs = np.full((300, 20), -100), np.full((300, 20, 4), 0.25)
    for row, tags in enumerate(TAGS):
        labels[row, 1 : 2 * len(tags) : 2], probs[row, 1 : 2 * len(tags) : 2] = tags, TAG_PROBS[row]
    return ri.audit(labels, probs.swapaxes(1, 2), classes=NAMES)


@pytest.fixture(scope="module")
def pixels():
    return ri.audit(MASKS, MASK_PROBS, classes=NAMES)


def card(audit, item=None):
    return cards(audit, [ID], Previews(lambda id: item, audit.ids))[0]


def spelled(card):
    words = card.preview.sentence.words
    return "".join(word.space + (f"*{word.text}*" if word.change else word.text) for word in words).strip()


def text(html):
    return " ".join(unescape(re.sub(r"<style.*?</style>|<[^>]+>", " ", html, flags=re.DOTALL)).split())


def decoded(uri, mode="RGB"):
    return np.asarray(Image.open(BytesIO(b64decode(uri.partition(",")[2]))).convert("RGBA").convert(mode))


def tinted(masks, shape):
    """The overlay's doubts at the centres of the mask's pixels."""
    alpha = decoded(masks.overlay, "RGBA")[..., 3]
    step = len(alpha) // shape[0]
    return (alpha > 0)[step // 2 :: step, step // 2 :: step]


def test_each_doubtful_word_is_marked_with_its_change(tokens):
    html = render_report(tokens, WORDS).decode()
    marks = re.findall(r'<mark>(.*?)</mark>.*?"given">(\w+).*?"likely">(\w+)', html)
    assert marks == [(f"w{id}.2", NAMES[TAGS[id][2]], NAMES[TAGS[id][2] - 1]) for id in tokens.flagged_ids]
    assert sorted(tokens.flagged_ids) == WRONG


FOUR = ["a", "b", "c", "d"]
SENTENCES = {
    "array": np.array(FOUR),
    "tuple": tuple(FOUR),
    "string": "a b\n c  d",
    "pair": (FOUR, ["O"] * 4),
    "tagged words": [(word, "O") for word in FOUR],
    "row": {"id": "5", "ner_tags": ["O"] * 4, "tokens": FOUR, "input_ids": torch.arange(4)},
    "row of a frame": pd.Series({"id": "5", "text": "a b c d"}),
    "row with other lists": {"pos": ["NN"] * 4, "text": "a b c d"},
    "group of a frame": pd.Series(FOUR, index=range(7, 11)),
    "padded": [*FOUR, "</s>", "<pad>", "<pad>"],
}


@pytest.mark.parametrize("item", SENTENCES.values(), ids=SENTENCES)
def test_words_read_the_same_in_every_form(tokens, item):
    assert spelled(card(tokens, item)) == "a b *c* d"


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (FOUR, "a b *c* d"),
        (["[CLS]", "a", "##1", "b", "##2", "c", "##3", "d", "##4", "[SEP]", *["[PAD]"] * 10], "[CLS] a1 b2 *c*3 d4"),
        (["<s>", "Ġa", "1", "Ġb", "2", "Ġc", "3", "Ġd", "4", "</s>"], "<s> a1 b2 *c*3 d4"),
    ],
)
def test_labels_of_subwords_go_with_the_tokens_or_the_whole_words(subwords, item, expected):
    assert spelled(card(subwords, item)) == expected


@pytest.mark.parametrize("change", [lambda words: words[1:], lambda words: ["extra", *words]], ids=["fewer", "more"])
def test_words_that_do_not_line_up_are_never_marked(tokens, change):
    with pytest.raises(ValueError, match=r"\d words do not line up with \d labels. Give each"):
        render_report(tokens, list(map(change, WORDS)))
    html = render_report(tokens, [change(words) if id == ID else words for id, words in enumerate(WORDS)]).decode()
    assert html.count("do not line up with 4 labels") == 1
    assert f"w{ID}." not in html


def test_a_word_may_have_been_read_as_a_number(tokens):
    assert spelled(card(tokens, [np.nan, 1999, "c", "d"])) == "nan 1999 *c* d"


def test_without_words_the_labels_stand_in(tokens):
    names = [NAMES[tag] for tag in TAGS[ID]]
    assert spelled(card(tokens)) == f"{names[0]} {names[1]} *#2* {names[3]}"


def test_a_long_document_is_cut_to_its_doubts():
    words, labels, probs = kind_cases.tokens(length=100)
    labels[ID][70] = (labels[ID][70] + 1) % 4
    shown = spelled(card(ri.audit(labels, probs), words[ID])).replace(f"w{ID}.", "").split()
    expected = [*range(15), "…", *range(58, 83), "…"]
    assert shown == [f"*{place}*" if place in (2, 70) else str(place) for place in expected]


def test_the_masks_are_the_given_and_the_true_one(pixels):
    shown = card(pixels)
    masks = shown.preview.masks
    colours = {name: ImageColor.getrgb(colour) for colour, name in masks.legend}
    assert list(colours) == NAMES[:3]
    for uri, mask in (masks.given, MASKS[ID]), (masks.suggested, MASKS[0]):
        np.testing.assert_array_equal(decoded(uri)[6::12, 6::12], np.array(list(colours.values()))[mask])
    np.testing.assert_array_equal(tinted(masks, (12, 16)), MASKS[ID] != MASKS[0])
    assert [(each.label, each.alternative, each.where) for each in shown.changes] == [("dog", "cat", "16 pixels")]


IMAGES = {
    "pair": (torch.tensor(IMAGE).permute(2, 0, 1) / 255, MASKS[ID]),
    "mask first": {"mask": MASKS[ID], "image": Image.fromarray(IMAGE)},
    "beside another array": {"image": Image.fromarray(IMAGE), "depth": MASKS[ID]},
    "ground truth first": {"gt": MASKS[ID], "x": IMAGE},
    "larger": IMAGE.repeat(3, 0).repeat(3, 1),
    "grey": IMAGE[..., 0],
    "many bands": IMAGE[None, ..., 0].repeat(7, 0),
}


@pytest.mark.parametrize("item", IMAGES.values(), ids=IMAGES)
def test_the_image_under_the_overlay_is_the_input(pixels, item):
    red = decoded(card(pixels, item).preview.image.uri)[..., 0]
    step = len(red) // 12
    np.testing.assert_array_equal(red[::step, ::step], IMAGE[..., 0])


def test_shrinking_keeps_a_single_doubtful_pixel():
    truth = np.zeros((2, 400, 400), int)
    truth[:, 200:] = 1
    wrong = np.zeros_like(truth, bool)
    wrong[0, 101, 303] = True
    audit = ri.audit(truth, np.moveaxis(kind_cases.probabilities(truth), -1, 1)).review([0, 1], wrong)
    alpha = decoded(cards(audit, [0], Previews(None, audit.ids))[0].preview.masks.overlay, "RGBA")[..., 3]
    assert alpha.shape == (192, 192)
    assert np.argwhere(alpha).mean(0).tolist() == [101 * 192 // 400, 303 * 192 // 400]


@pytest.mark.parametrize("axis", [0, 2])
def test_a_volume_is_shown_by_its_worst_slice(axis):
    labels = np.stack([np.broadcast_to(MASKS[0], MASKS.shape)] * 4 + [MASKS], axis=axis + 1)[:60]
    probs = np.stack([MASK_PROBS[:60]] * 5, axis=axis + 2)
    volume = np.stack([0 * IMAGE[..., 0]] * 4 + [IMAGE[..., 0]], axis=axis)
    shown = card(ri.audit(labels, probs), volume[None]).preview
    assert shown.masks.note == f"The worst slice 4 on axis {axis}"
    np.testing.assert_array_equal(decoded(shown.image.uri)[..., 0], IMAGE[..., 0])
    np.testing.assert_array_equal(tinted(shown.masks, (12, 16)), MASKS[ID] != MASKS[0])


def test_of_many_classes_those_in_doubt_get_a_colour():
    truth = np.arange(12 * 16).reshape(1, 12, 16).repeat(20, 0) % 20
    labels = truth.copy()
    labels[ID, 0, 19 % 16], labels[ID, 1, 0] = 19, -100
    audit = ri.audit(labels, np.moveaxis(0.8 * np.eye(20)[truth] + 0.01, -1, 1)).review([ID], labels=truth[[ID]])
    legend = {name: colour for colour, name in card(audit).preview.masks.legend}
    assert {"3", "19", "other classes", "no label"} <= legend.keys()
    assert len(set(legend.values())) == len(legend) == 10


def test_tags_are_called_missing_or_spurious():
    labels, probs = kind_cases.tags()
    audit = ri.audit(labels, probs, task="multilabel", classes=NAMES)
    page = text(render_report(audit).decode())
    assert page.count("+ cat missing") == page.count("− dog spurious") == len(WRONG)
    assert re.search(rf"cat [\d.]+% {labels[:, 1].sum()} {len(WRONG)} 0 ", page)
    assert re.search(r"\+cat, −dog|−dog, \+cat", audit._repr_html_())


def test_one_score_of_a_binary_classifier_is_one_tag():
    labels, probs = kind_cases.tags()
    audit = ri.audit(labels[:, 1], probs[:, 1], task="multilabel", classes=["cat"])
    assert text(render_report(audit).decode()).count("+ cat missing") == len(WRONG)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e6, 0), (1, 1e7)])
def test_a_number_is_shown_with_digits_enough(scale, offset):
    labels, predictions = (scale * values + offset for values in kind_cases.numbers())
    audit = ri.audit(labels, predictions=predictions, task="regression")
    (change,) = card(audit).changes
    shown = [float(value.replace(",", "")) for value in (change.label, change.alternative)]
    np.testing.assert_allclose(shown, [labels[ID], audit.alternative[ID]], rtol=0, atol=0.1 * scale)
    assert f"{change.label} → {change.alternative}" in text(render_report(audit).decode())


def test_a_notebook_says_where_the_doubts_are(tokens, pixels):
    assert text(tokens._repr_html_()).count("place 2") == 5
    assert text(pixels._repr_html_()).count("16 pixels dog cat") == 5


def test_a_sample_with_no_flag_shows_its_closest_label(tokens, pixels):
    for audit, labels in (tokens, TAGS), (pixels, MASKS):
        clean = audit.review(audit.ids, labels=labels)
        assert "Nothing is flagged; these 12 come closest" in render_report(clean).decode()


def recorded(labels, probs):
    recorder = ri.Recorder()
    recorder.update(torch.arange(len(labels)), torch.tensor(probs).log(), torch.tensor(labels))
    recorder.end_epoch()
    return recorder.record().audit(NAMES)


def test_a_record_of_pixels_is_drawn_where_its_places_are():
    audit = recorded(MASKS, MASK_PROBS)
    places = audit.to_frame([ID])[["place_0", "place_1"]].to_numpy().T
    assert "wrong, of the labels that the record kept" in render_report(audit, count=1).decode()
    audit = audit.review([ID], [(MASKS[ID] != MASKS[0])[tuple(places)]])
    for item in None, IMAGE.repeat(2, 0).repeat(2, 1), (IMAGE, MASKS[ID, ::-1]), (IMAGE, torch.tensor(MASKS[[ID]])):
        masks = card(audit, item).preview.masks
        np.testing.assert_array_equal(tinted(masks, (12, 16)), MASKS[ID] != MASKS[0])
        assert (masks.given is not None) == (isinstance(item, tuple) and torch.is_tensor(item[1]))


@pytest.mark.parametrize("length", [10, 100])
def test_a_record_of_tokens_marks_its_words(length):
    words, labels, probs = kind_cases.tokens(length)
    audit = recorded(np.array(labels), np.array(probs).swapaxes(1, 2))
    assert f"w{ID}.1 *w{ID}.2* w{ID}.3" in spelled(card(audit, words[ID]))
    assert "*#2*" in spelled(card(audit))
    assert "do not line up" in card(audit, {"tokens": words[ID][1:], "labels": labels[ID]}).preview.problem


def test_a_record_of_a_truncated_text_marks_none_of_its_words():
    words, labels, probs = kind_cases.tokens(100)
    audit = recorded(np.array(labels), np.array(probs).swapaxes(1, 2))
    assert card(audit, "A whole document " * 50).preview.problem == "150 words do not line up with 100 places"
    assert f"*w{ID}.2*" in spelled(card(audit, words[ID] + ["[PAD]"] * 28))


def test_other_zeros_in_a_row_do_not_pass_for_a_records_labels():
    _, labels, probs = kind_cases.tokens(10)
    labels = np.array(labels)
    labels[ID], labels[:, ::2] = 0, -100
    audit = recorded(labels, np.array(probs).swapaxes(1, 2))
    row = {"tokens": list("abcde"), "token_type_ids": [0] * 10, "labels": labels[ID]}
    assert spelled(card(audit, row)).replace("*", "") == "a b c d e"


def test_each_of_several_targets_is_named_by_its_place():
    labels, predictions = kind_cases.numbers()
    labels, predictions = (
        np.c_[predictions[::-1] + np.sin(np.arange(300)), labels],
        np.c_[predictions[::-1], predictions],
    )
    labels[0, 0] = np.inf
    page = text(render_report(ri.audit(labels, predictions=predictions, task="regression")).decode())
    assert page.count("place 1") == len(WRONG)
