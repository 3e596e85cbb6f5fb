"""The labels of one sample that are in doubt, in words."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from rational_info.detection import Audit
from rational_info.detection.sample import Sample


@dataclass(frozen=True)
class Change:
    """From a label to what it likely should be. A missing tag has no `label`, and a spurious one no `alternative`."""

    label: str
    alternative: str
    chance: str
    where: str = ""


def doubted(sample: Sample) -> np.ndarray:
    """The flagged labels' rows. With none, the label that comes closest, or the pixels that come half as close."""
    if len(rows := np.flatnonzero(sample.flagged)):
        return rows
    p_wrong = np.where(sample.labelled, sample.p_wrong, -1)
    if axes(sample) > 1 and p_wrong.max() > 0:
        return np.flatnonzero(p_wrong >= p_wrong.max() / 2)
    return np.array([p_wrong.argmax()])


def worst_first(sample: Sample, rows: np.ndarray) -> np.ndarray:
    return rows[np.lexsort((sample.predictive[rows], -sample.p_wrong[rows]))]


def axes(sample: Sample) -> int:
    """0 for one label, 1 for tokens and tags, more for pixels."""
    return len(sample.shape) if sample.places is None else sample.places.shape[1]


def places(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """(axes, rows): where these labels are in their sample."""
    return np.array(np.unravel_index(rows, sample.shape)) if sample.places is None else sample.places[rows].T


def change(audit: Audit, sample: Sample, row: int) -> Change:
    label, other = sample.labels[row], sample.alternative[row]
    place = places(sample, np.array([row]))[:, 0].tolist() if axes(sample) else []
    if audit.task == "multilabel":
        tag = _visible(audit.class_names[place.pop(0) if place else 0])
        names = (tag, "") if label else ("", tag)
    elif audit.task == "regression":
        names = _numbers(float(label), float(other))
    else:
        names = _visible(audit.class_names[label]), _visible(audit.class_names[other])
    where = f"place {', '.join(map(str, place))}" if place else ""
    return Change(*names, chance(sample.p_wrong[row], sample.reviewed[row]), where)


def changes_by_pair(audit: Audit, sample: Sample, rows: np.ndarray) -> list[Change]:
    """A change for each pair of classes, the one with most pixels first."""
    names = audit.class_names
    pairs = sample.labels[rows].astype(np.int64) * len(names) + sample.alternative[rows]
    pairs, members, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    chances = np.bincount(members, sample.p_wrong[rows]) / counts
    return [
        Change(
            label=_visible(names[pairs[at] // len(names)]),
            alternative=_visible(names[pairs[at] % len(names)]),
            chance=chance(chances[at], sample.reviewed[rows[0]]),
            where=f"{counts[at]:,} pixel{'s' * int(counts[at] > 1)}",
        )
        for at in np.argsort(-counts, kind="stable")
    ]


def chance(p: Any, answered: Any) -> str:
    """Rounding must not pass belief off as certainty."""
    if answered or 0.005 < p < 0.995:
        return f"{p:.0%}"
    return ">99%" if p > 0.5 else "<1%"


def _visible(name: str) -> str:
    """A language model's classes include spaces and line breaks."""
    return name if name.strip() else repr(name)


def _numbers(*values: float) -> tuple[str, str]:
    """With digits enough to show how the two differ."""
    largest, gap = max(map(abs, values)), abs(values[0] - values[1])
    digits = 3 + math.ceil(math.log10(largest / gap)) if 0 < gap < largest else 4
    label, other = (
        f"{value:,.{digits}g}" if not 10**digits <= abs(value) + 1 < 1e15 else f"{value:,.0f}" for value in values
    )
    return re.sub("^-", "−", label), re.sub("^-", "−", other)
