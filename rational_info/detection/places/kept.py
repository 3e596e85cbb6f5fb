"""The clues of the few places that a record keeps of each image or long text, whose neighbours are mostly gone.

A *group* stands in for a region: the places of one sample that have the same label and the same predicted class.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit, logit

from rational_info.detection.classes.assessing import fitted_size, judge_all
from rational_info.detection.classes.clues import CLUES, Judge, Judgement
from rational_info.detection.classes.evidence import Evidence
from rational_info.detection.classes.findings import check_health
from rational_info.detection.classes.screening import Screen
from rational_info.detection.clues import squashed
from rational_info.detection.experience import Experience
from rational_info.detection.inputs import slices

if TYPE_CHECKING:
    from rational_info.recording.places import Places

KEPT_CLUES = (
    *CLUES,
    "log odds as a sample by itself",
    "group's log odds",
    "group's margin",
    "group's size",
    "adjacent places in the group",
    "label is disputed throughout the sample",
    "prediction is disputed throughout the sample",
    "clear disputes in the same sample",
    "label's class is disputed",
    "label's class is commoner than the alternative",
)
_TELLING = slice(7, 12)  # the clues whose means over the disputes are signs
_CLEAR = 1.0


class KeptClues(NamedTuple):
    """`judgement.clues` has a row for each of `KEPT_CLUES`. `company` is the size of each place's group."""

    judgement: Judgement
    company: np.ndarray
    signs: np.ndarray
    findings: list[str]


def stands_for(places: "Places", label_counts: np.ndarray) -> np.ndarray:
    """How many labels each place stands for. A sample's milder fair places share those that were left out."""
    residual, starts = places.total - places.predictive, places.counts.cumsum() - places.counts
    cutoffs = np.minimum.reduceat(np.where(places.fair, np.inf, residual), starts)
    is_mild = residual < cutoffs[places.sample]
    is_mild |= places.fair & ~np.logical_or.reduceat(is_mild, starts)[places.sample]
    return 1 + is_mild * ((label_counts - places.counts) / np.add.reduceat(is_mild, starts))[places.sample]


def examine_kept(places: "Places", evidence: Evidence, weights: np.ndarray, names: list[str]) -> KeptClues:
    """The noise model learns from fair places alone. `weights` is what each place `stands_for`."""
    fair = np.flatnonzero(places.fair)
    counts = np.bincount(places.labels[fair], minlength=evidence.classes)
    fitted, checked, _ = (
        fair[rows] for rows in Screen.of_evidence(evidence.take(fair)).samples(fitted_size(counts), counts)
    )
    may_be_memorized = places.position.shape[1] == 1 or np.array_equal(places.predicted, places.labels)
    health = check_health(evidence.take(checked), evidence.label_counts, names, may_be_memorized)
    judge = Judge(evidence.take(fitted), fitted, health)
    found, alone = judge_all(judge, evidence), Experience.load("held-out").hypotheses(judge.signs)
    clues = np.zeros((len(KEPT_CLUES) + 1, len(places)), "f4")
    for part in slices(len(places)):
        clues[len(CLUES), part] = squashed(alone.log_odds(found.clues[:, part]))
    clues[: len(CLUES)], clues[-1] = found.clues[:-1], found.clues[-1]

    labels, disputed = places.labels, places.predicted != places.labels
    with_label = _numbered(places.sample, labels)
    group = _numbered(with_label, places.predicted)
    company, clear = _sums(group, np.ones(len(group))), found.clues[1] > _CLEAR
    clear_counts = np.bincount(places.sample, clear)
    sizes, favoured = (np.bincount(each, weights, evidence.classes) for each in (labels, places.predicted))

    def share_disputed(kind: np.ndarray) -> np.ndarray:
        return logit((_sums(kind, weights * disputed) + 1) / (_sums(kind, weights) + 2)).clip(-6, 6) / 2

    clues[len(CLUES) + 1 : -1] = [
        _sums(group, found.clues[1]) / company,
        _sums(group, found.clues[3]) / company,
        disputed * np.log(_sums(group, weights)).clip(max=8) / 2,
        2 * _adjacent_in(group, places.position),
        share_disputed(with_label),
        disputed * share_disputed(_numbered(places.sample, places.predicted)),
        np.log((clear_counts[places.sample] - clear + 1) / (clear_counts.mean() + 1)),
        share_disputed(labels),
        np.log((favoured[labels] + 1) / (favoured[found.alternative] + 1)).clip(-9, 9) / 3,
    ]
    clues[:-1] *= clues[0].copy()  # labels that were not judged have none
    signs = _signs(clues, disputed, weights, sizes, places.position.shape[1])
    return KeptClues(found._replace(clues=clues), np.where(disputed, company, 1), signs, judge.health.findings)


def _numbered(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _sums(kind: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each place, the sum over those of its kind."""
    return np.bincount(kind, values)[kind]


def _adjacent_in(group: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The share of each place's neighbours that were kept and are in its group."""
    count = np.zeros(len(group))
    for axis in range(position.shape[1]):
        line = np.column_stack([np.delete(position, axis, 1), group])
        order = np.lexsort((position[:, axis], *line.T))
        touch = (np.diff(position[order, axis]) == 1) & ~np.diff(line[order], axis=0).any(1)
        count[order[1:]] += touch
        count[order[:-1]] += touch
    return count / (2 * position.shape[1])


def _signs(clues: np.ndarray, disputed: np.ndarray, weights: np.ndarray, sizes: np.ndarray, axes: int) -> np.ndarray:
    """What the clear disputes and all of them look like, how common they are, and the kind of data."""
    log_odds, telling = clues[1].astype(np.float64), clues[_TELLING]
    means = [
        (telling @ each + 2 * telling.mean(1)) / (each.sum() + 2)
        for each in (expit(2 * log_odds - 3) * disputed, disputed)
    ]
    shares = [
        (expit(log_odds) @ disputed + 1) / (disputed.sum() + 2),
        (np.sum((log_odds > 2) & disputed) + 0.5) / (disputed.sum() + 1),
        (weights @ disputed + 1) / (weights.sum() + 2),
        sizes.max() / (sizes.sum() + 1),
    ]
    return np.concatenate([*means, logit(shares), [axes > 1]])
