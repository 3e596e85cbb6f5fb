"""The file of answers, as docs/review.md defines it: JSON lines that are only ever added to."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from rational_info.detection import Audit
from rational_info.errors import InputError
from rational_info.report.cards import kind

FORMAT, VERSION = "rational-info answers", 1
ACTIONS = ("keep", "relabel", "wrong", "skip")
_LONGEST_LINE = 1 << 20
_MOST_MOVED = 0.1
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")


@dataclass(frozen=True)
class Answer:
    """What was said of the sample `id`, whose label was `given`. `label` is the class that it was relabelled to."""

    action: str
    id: int | str
    given: str
    label: str | None = None

    def __post_init__(self) -> None:
        well_typed = type(self.id) in (int, str) and isinstance(self.given, str)
        relabels = isinstance(self.label, str) and self.label != self.given
        if not (well_typed and self.action in ACTIONS and (relabels if self.action == "relabel" else not self.label)):
            raise ValueError("not an answer")


class AnswerLog:
    """The answers in `path`, oldest first, checked to be about the data with this fingerprint.

    With `same_ids`, the user vouches that the ids of other data name the same samples.
    """

    def __init__(self, path: Path, fingerprint: str, same_ids: bool = False) -> None:
        self.path = path
        self.answers: dict[int | str, Answer] = {}
        self._fingerprint = fingerprint
        self._saved_fingerprint: str | None = None
        self._size = 0  # of the lines that are whole
        self._read()
        if self.answers and self._saved_fingerprint != fingerprint and not same_ids:
            raise InputError(
                f"The answers in {path} were given for other ids, labels, classes or predictions. Give the options "
                "that the review had. If the data has changed but each id names the same sample, add --same-ids. "
                "To start afresh, move the answers away."
            )

    def add(self, answer: Answer) -> None:
        self._append({name: value for name, value in asdict(answer).items() if value is not None})

    def undo(self, answer: Answer) -> None:
        self._append({"action": "undo", "id": answer.id})

    def fitting(self, audit: Audit) -> list[Answer]:
        """The answers whose sample is in the audit with the same label, and whose class still exists."""
        if not self.answers:
            return []
        check_reviewable(audit, f"{self.path} holds answers about one label a sample. Move it away")
        answers = list(self.answers.values())
        rows = pd.Index(audit.ids).get_indexer([answer.id for answer in answers])
        present = np.flatnonzero((rows >= 0) & audit.labelled[rows])
        labels = label_names(audit, audit.labels[rows[present]])
        now = [(answers[at], label) for at, label in zip(present, labels, strict=True)]
        # A label that was changed as its answer said is no surprise. Many others mean that the ids have moved.
        moved = sum(answer.action != "wrong" and label not in (answer.given, answer.label) for answer, label in now)
        if moved > max(1, _MOST_MOVED * len(now)):
            raise InputError(
                f"{moved:,} of the {len(now):,} samples answered in {self.path} now have another label, so the ids "
                "seem to name other samples. Restore the earlier ids or order, or move the answers away."
            )
        same = (answer for answer, label in now if answer.given == label)
        return [answer for answer in same if answer.label is None or label_value(audit, answer.label) is not None]

    def _read(self) -> None:
        try:
            with self.path.open("rb") as file:
                for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                    self._read_line(line, number)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}. Check who may read it.") from error

    def _read_line(self, line: bytes, number: int) -> None:
        try:
            if line.strip():
                self._apply(json.loads(line))
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            unfinished = line.startswith(b"{") and not line.endswith(b"\n") and len(line) < _LONGEST_LINE
            if unfinished and isinstance(error, json.JSONDecodeError):
                return  # a write that was cut short, and so never acknowledged
            raise InputError(
                f"Line {number} of {self.path} is damaged or is not an answer. Mend or delete that line."
            ) from error
        self._size += len(line)

    def _apply(self, entry: dict[str, Any]) -> None:
        if "format" in entry or self._saved_fingerprint is None:
            if entry["format"] != FORMAT:
                raise ValueError("not a file of answers")
            if entry["version"] > VERSION:
                raise InputError(
                    f"{self.path} has format version {entry['version']}, newer than the version {VERSION} that this "
                    "release reads. Upgrade with: pip install --upgrade rational-info"
                )
            self._saved_fingerprint = entry["data"]
        elif entry["action"] == "undo":
            self.answers.pop(entry["id"], None)
        else:
            answer = Answer(entry["action"], entry["id"], entry["given"], entry.get("label"))
            self.answers.pop(answer.id, None)
            self.answers[answer.id] = answer

    def _append(self, entry: dict[str, Any]) -> None:
        """Memory follows only once the disk has the entry."""
        header = {"format": FORMAT, "version": VERSION, "data": self._fingerprint}
        entries = [entry] if self._saved_fingerprint == self._fingerprint else [header, entry]
        content = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
        with self.path.open("a+b", buffering=0) as file:
            file.truncate(self._size)
            file.seek(max(self._size - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # an editor dropped the last line end
                content = b"\n" + content
            if file.write(content) != len(content):
                raise OSError("the disk is full")
            os.fsync(file.fileno())
        self._size += len(content)
        for entry in entries:
            self._apply(entry)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Keep a second review away from these answers. The lock ends with the process, however that ends."""
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0).acquire()
    except Timeout as error:
        raise InputError(f"Another review is writing {path}. Stop it first.") from error
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file with --answers.") from error
    with lock:
        yield


def is_reviewable(audit: Audit) -> bool:
    return audit.one_label_each and audit.task != "multilabel"


def check_reviewable(audit: Audit, problem: str) -> None:
    if not is_reviewable(audit):
        raise InputError(
            f"{problem}: this file has several {kind(audit)} a sample. Answer for those in Python, with "
            "audit.review(ids, wrong=...)."
        )


def label_names(audit: Audit, labels: Any) -> list[str]:
    """Labels as answers spell them: a class's name, or a number with all its digits."""
    if audit.task == "regression":
        return [repr(float(label)) for label in labels]
    return [audit.class_names[column] for column in pd.Index(audit.classes).get_indexer(labels)]


def label_value(audit: Audit, name: str) -> Any:
    """The inverse of `label_names`; None for what cannot be a label."""
    if audit.task == "regression":
        return float(name) if _NUMBER.fullmatch(name) and math.isfinite(float(name)) else None
    return audit.classes.item(audit.class_names.index(name)) if name in audit.class_names else None


def with_answers(audit: Audit, answers: list[Answer]) -> Audit:
    """The audit after these answers, of which skips say nothing."""
    answers = [answer for answer in answers if answer.action != "skip"]
    if not answers:
        return audit
    return audit.review(
        [answer.id for answer in answers],
        wrong=[answer.action != "keep" for answer in answers],
        labels=[None if answer.label is None else label_value(audit, answer.label) for answer in answers],
    )


def dropped_ids(answers: list[Answer]) -> set[int | str]:
    return {answer.id for answer in answers if answer.action == "wrong"}


def with_drops(frame: pd.DataFrame, answers: list[Answer]) -> pd.DataFrame:
    """A table of samples in which those that no class fits have the advice "drop", and no class is put forward."""
    if not answers:
        return frame
    dropped = frame["id"].isin(dropped_ids(answers))
    proposals = frame.columns.intersection(["suggested", "corrected_label"])
    emptied = {name: frame[name].convert_dtypes().mask(dropped) for name in proposals}
    return frame.assign(**emptied, advice=frame["advice"].mask(dropped, "drop"))
