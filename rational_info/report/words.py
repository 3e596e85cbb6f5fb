"""A sentence with its doubtful words marked."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rational_info.detection import Audit
from rational_info.detection.sample import Sample
from rational_info.report.doubts import Change, change, doubted, places, worst_first

_MOST_PASSAGES = 8
_LONGEST_WHOLE = 60
_WORDS_AROUND, _LABELS_AROUND = 12, 4
_LONGEST_WORD = 60
_SPECIAL_TOKEN = re.compile(r"\[[A-Z]+\]|<[^<>]+>|")
# How byte-level and SentencePiece tokenizers spell white space.
_SPACES = str.maketrans({"Ġ": " ", "▁": " ", "Ċ": "↵"})

LINE_UP = "Give each sample a list with a word or token for each label, such as tokenizer.convert_ids_to_tokens(ids)."


@dataclass(frozen=True)
class Word:
    text: str
    space: str = " "  # before it
    change: Change | None = None


@dataclass(frozen=True)
class Sentence:
    """Without words to show, `words` are the labels around each doubtful one."""

    words: list[Word]
    has_words: bool
    problem: str | None = None


def as_words(value: Any) -> list[str] | None:
    """A sequence of strings, or of (word, tag) pairs."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        value = value.tolist()
    if not isinstance(value, list | tuple) or not value:
        return None
    if isinstance(value, list) and all(isinstance(pair, tuple) and pair for pair in value):
        value = [pair[0] for pair in value]
    # In a list, a number is a word too: pandas reads "1999" as one, and "null" as NaN.
    kinds = str | int | float if isinstance(value, list) else str
    is_words = any(isinstance(word, str) for word in value) and all(isinstance(word, kinds) for word in value)
    return list(map(str, value)) if is_words else None


def lined_up(
    sample: Sample, given: np.ndarray | None, candidates: Sequence[list[str]]
) -> tuple[list[str], np.ndarray] | None:
    """The first of the `candidates` that fits the labels, and each place's position in it. `given` holds all labels."""
    for words in candidates:
        if (positions := _positions(words, sample, given)) is not None:
            return words, positions
    return None


def sentence(audit: Audit, sample: Sample, given: np.ndarray | None, candidates: Sequence[list[str]]) -> Sentence:
    """The words with the doubts marked. `lined_up` explains the arguments."""
    rows = worst_first(sample, doubted(sample))
    doubts = dict(zip(places(sample, rows)[0].tolist(), rows.tolist(), strict=True))
    if found := lined_up(sample, given, candidates):
        words, positions = found
        marks, spelled = {int(positions[place]): row for place, row in doubts.items()}, _Speller(words)
        length = len(words)
        while length > positions[-1] + 1 and _SPECIAL_TOKEN.fullmatch(words[length - 1]):  # padding
            length -= 1
        shown = _passages(length, list(marks), length if length <= _LONGEST_WHOLE else _WORDS_AROUND)
        return Sentence([_word(audit, sample, at, spelled, marks) for at in shown], has_words=True)
    held = _held(sample, given)
    problem = None
    if candidates:
        labels = f"{max(sample.shape[0], held.max() + 1):,} places" if given is None else f"{len(held):,} labels"
        problem = f"{len(candidates[0]):,} words do not line up with {labels}"

    spelled_label = _Speller([] if given is None else [audit.class_names[column] for column in given.tolist()])

    def label_at(place: int) -> tuple[str, str]:
        return (" ", f"#{place}") if given is None or place in doubts else spelled_label(place)

    shown = _passages(held.max() + 1, list(doubts), 0 if given is None else _LABELS_AROUND)
    shown = [at for at in shown if at is None or given is None or given[at] >= 0]
    return Sentence([_word(audit, sample, at, label_at, doubts) for at in shown], False, problem)


def passage(words: list[str], at: int) -> str:
    return " ".join(words[max(at - _WORDS_AROUND, 0) : at + _WORDS_AROUND + 1]).strip()


def _held(sample: Sample, given: np.ndarray | None) -> np.ndarray:
    """The places that are known to have a label."""
    return places(sample, np.flatnonzero(sample.labelled))[0] if given is None else np.flatnonzero(given >= 0)


def _positions(words: list[str], sample: Sample, given: np.ndarray | None) -> np.ndarray | None:
    """Each place's word, up to the last label; None if that is unclear."""
    labelled = _held(sample, given)
    end = labelled.max() + 1
    if given is None:
        length = sample.shape[0] + 1  # a language model's record is one place short of its tokens
    elif len(words) == len(labelled):  # whole words, whose labels are on their first tokens
        return np.searchsorted(labelled, np.arange(end))
    else:  # words after the last label are a sign of other words than were labelled, unless others lack a label too
        length = len(given) if len(words) == len(given) or len(labelled) < end else end
    fits = len(words) >= end and all(map(_SPECIAL_TOKEN.fullmatch, set(words[length:])))
    return np.arange(end) if fits else None


def _passages(length: int, doubts: list[int], around: int) -> list[int | None]:
    """The positions near the worst doubts, and None for each stretch that is left out."""
    worst = doubts[:_MOST_PASSAGES]
    near = {at for doubt in worst for at in range(max(doubt - around, 0), min(doubt + around + 1, length))}
    shown: list[int | None] = []
    for at in sorted(near):
        shown += [at] if at == 0 or at - 1 in near else [None, at]
    return shown if length - 1 in near else [*shown, None]


def _word(
    audit: Audit, sample: Sample, at: int | None, spelled: Callable[[int], tuple[str, str]], marks: dict[int, int]
) -> Word:
    if at is None:
        return Word("…")
    space, text = spelled(at)
    text = text if len(text) <= _LONGEST_WORD else f"{text[:_LONGEST_WORD]}…"
    return Word(text, space, change(audit, sample, marks[at]) if at in marks else None)


class _Speller:
    """The space before a word and its text, with the pieces of a tokenizer joined as they were written."""

    def __init__(self, words: list[str]) -> None:
        self._words = words
        self._marks_spaces = sum(word.startswith(("Ġ", "▁")) for word in words) > len(words) / 4

    def __call__(self, at: int) -> tuple[str, str]:
        word = self._words[at]
        if self._marks_spaces:
            word = word.translate(_SPACES)
            return " " * word.startswith(" "), word.removeprefix(" ")
        return ("", word[2:]) if re.match(r"##\w", word) else (" ", word)
