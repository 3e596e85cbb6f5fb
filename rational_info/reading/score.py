"""A binary task saved as one score per sample: which column that is, and which class it speaks for."""

import re
from collections.abc import Sequence

import numpy as np

from rational_info.reading.labels import Labels
from rational_info.reading.table import SCORE_WORDS, Table, key, listed, quoted


def find_score(table: Table, labels: Labels, free: list[str], chosen: Sequence[str], logits: bool) -> str | None:
    """The one column that can be the predictions, if the labels are of two classes."""
    if len(labels.keys) > 2:
        return None
    numeric = table.numeric(free, len(labels))
    if logits and (name := table.find(["logit"])) in numeric:
        return name
    fractional = [name for name, values in numeric.items() if (np.nan_to_num(values) % 1).any()]
    if len(candidates := fractional or list(numeric)) != 1:
        return None
    name, classes = candidates[0], chosen or labels.keys
    is_score = re.fullmatch(rf"(?:y_)?{SCORE_WORDS}s?", key(name)) or _is_for(name, *classes)
    return name if is_score else None


def score_classes(table: Table, labels: Labels, name: str, chosen: Sequence[str]) -> tuple[list[str], int]:
    """The two classes, and which of them the score is for: the one that it is named after, or else the second."""
    classes = list(chosen or labels.keys)
    if labels.positions is not None and not chosen:
        found = set(labels.positions.values())
        classes = [str(number) for number in sorted({0, 1} if found <= {0, 1} else found)]
    if len(classes) != 2:
        raise table.error(f"one score is for two classes, not {listed(classes)}. Give every class a column.")
    spelled = {str(number): label for label, number in (labels.positions or {}).items()}  # "0" may be "false"
    named = [column for column, label in enumerate(classes) if _is_for(name, label, spelled.get(label, label))]
    if not (named or chosen or labels.positions):
        raise table.error(
            f"nothing says which of {listed(classes)} a high {quoted(name)} stands for. "
            "Name the two with --classes, that one last."
        )
    return classes, max(named, default=1)


def as_two_columns(score: np.ndarray, column: int, logits: bool) -> np.ndarray:
    pair = [np.minimum(-score, 0), np.minimum(score, 0)] if logits else [1 - score, score]
    return np.stack(pair if column else pair[::-1], axis=1).astype(np.float32)


def _is_for(name: str, *labels: str) -> bool:
    """As `spam`, `p_spam`, `P(spam)` and `spam_score` are for spam."""
    label = f"(?:{'|'.join(re.escape(key(label)) for label in labels)})"
    return bool(re.fullmatch(rf"(?:{SCORE_WORDS}[_(]?)?{label}\)?|{label}_{SCORE_WORDS}", key(name)))
