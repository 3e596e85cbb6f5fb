"""Reasons to distrust an audit of tags, and the tags that they put beyond judging."""

from typing import NamedTuple

import numpy as np

from rational_info.detection.classes.findings import listed
from rational_info.detection.inputs import UNLABELLED
from rational_info.detection.tags.counts import Counts, total

_LEAST_DEVIATIONS, _FAINT_DEVIATIONS, _LEAST_JOINT_DEVIATIONS = 2.7, 4.0, 4.5
_TILTS = 2.0 ** np.arange(-5, 7)
_COMPARED_TAGS, _COMPARED_LABELS = 1000, 2_000_000


class TagHealth(NamedTuple):
    """A value for each tag. `predicted` is the tag that its column seems to predict; the others are masks.

    The `faint` ones say too little to be sure of alone, whether or not they are `judged` together.
    """

    predicted: np.ndarray
    judged: np.ndarray
    inverted: np.ndarray
    never: np.ndarray
    always: np.ndarray
    uninformative: np.ndarray
    memorized: np.ndarray
    rounded: np.ndarray
    faint: np.ndarray

    def findings(self, names: list[str], drowned: np.ndarray) -> list[str]:
        """One for each kind of fault. The `drowned` tags are uninformative ones whose labels seem mostly noise."""
        findings, uninformative = [], self.uninformative & ~drowned
        if len(moved := np.flatnonzero(self.predicted != np.arange(len(names)))):
            pairs = [f"{name} predicts {names[tag]}" for name, tag in zip(names, self.predicted, strict=True)]
            findings.append(
                f"Some prediction columns seem to be swapped (column {listed(moved, pairs)}), so those tags were not "
                "judged. Put the predictions' columns in the order of the labels'."
            )
        elif uninformative.any() and not (self.judged | self.inverted).any():
            uninformative[:] = False
            findings.append(
                "The model ignores its input: its predictions say nothing about the labels, so no label was judged. "
                "Train it further, and check that predictions and labels are in the same row order."
            )
        faults = {
            "The predictions run against the labels of {}, so those were not judged. "
            "Give the probability that a tag is present.": self.inverted,
            "No sample has {}, so those labels were not judged.": self.never,
            "Every sample has {}, so those labels were not judged.": self.always,
            "The predictions say too little about {}, so those labels were not judged. "
            "Use a better model or more samples, or check them by eye.": uninformative,
            "Noise seems to add every tag alike, which explains most uses of {}. "
            "The predictions cannot pick out the right ones, so all are suspect.": drowned,
            "The predictions look memorized for {}: they part the labels perfectly, so a lack of flags does not show "
            "that the labels are clean. Use held-out predictions, or a record of the training run.": self.memorized,
            "The predictions take only two values for {}, so the model's mistakes look like the labels' and are "
            "flagged with them. Give probabilities or logits from before any threshold.": self.rounded,
        }
        return findings + [text.format(_tags(tags, names)) for text, tags in faults.items() if tags.any()]


def check_tags(counts: Counts, labels: np.ndarray, levels: np.ndarray) -> TagHealth:
    absent, present = total(counts.labels)[..., 0]
    rarer, correlation, leanings = np.minimum(absent, present), _correlation(counts), _leanings(counts)
    deviations = _deviations(leanings)
    predicted = _predicted_tags(counts, labels, levels, correlation)
    in_place = predicted == np.arange(len(predicted))
    inverted = in_place & (rarer >= 10) & (correlation < -np.maximum(0.2, 6 / np.sqrt(absent + present + 1)))
    judged = in_place & ~inverted & (deviations > _LEAST_DEVIATIONS)
    if judged.sum() <= 0.02 * np.count_nonzero(rarer) and deviations.max() < 5:  # of many tags, a few pass by luck
        judged[:] = False
    parted = judged & (_highest_level(counts.labels[0]) < -_highest_level(counts.labels[1], -1))
    memorized = parted if np.array_equal(parted, judged) and rarer[parted].sum() >= 300 else parted & (rarer >= 1000)
    rounded = judged & ~parted & (np.count_nonzero(counts.samples, axis=1) == 2)
    sound = in_place & (rarer > 0) & ~inverted
    # Those that barely passed are counted in, or the rest would be picked for their bad luck.
    if (faint := sound & (deviations < _FAINT_DEVIATIONS)).any():
        judged[faint] |= _lean_together(leanings[:, faint], rarer[faint])
    never, always = (present == 0) & (absent > 0), (absent == 0) & (present > 0)
    return TagHealth(predicted, judged, inverted, never, always, sound & ~judged, memorized, rounded, faint)


def _tags(chosen: np.ndarray, names: list[str]) -> str:
    tags = np.flatnonzero(chosen)
    return "the tag" if len(names) == 1 else f"{'tag' if len(tags) == 1 else 'tags'} {listed(tags, names)}"


def _correlation(counts: Counts) -> np.ndarray:
    """Between each tag's labels and its scores."""
    samples, rows, levels = counts.samples, total(counts.samples).clip(min=1), np.arange(counts.scores.shape[1])
    centred = levels - total(samples * levels) / rows
    variances = total(samples * centred**2) * total(counts.labels).prod(0) / rows
    return (total(counts.labels[1] * centred) / np.sqrt(variances.clip(min=1e-9)))[:, 0]


def _leanings(counts: Counts) -> np.ndarray:
    """(T, K) the log-likelihood, over chance's, that each tag's rarer label leans its own way by each of T tilts."""
    is_common = counts.frequency > 0.5
    rarer, shares = np.where(is_common, *counts.labels), counts.samples / total(counts.samples).clip(min=1)
    levels = np.where(is_common, -1, 1) * np.linspace(0, 1, shares.shape[1])
    leaning, uses = total(rarer * levels), total(rarer)
    nats = [tilt * leaning - uses * np.log(total(shares * np.exp(tilt * levels)) + 1e-99) for tilt in _TILTS]
    return (nats / np.maximum(counts.frequency, 1 - counts.frequency))[..., 0]


def _deviations(leanings: np.ndarray) -> np.ndarray:
    """How far beyond chance that is, by Chernoff's bound, since scores are skewed."""
    return np.sqrt(2 * leanings.max(0).clip(min=0))


def _lean_together(leanings: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """Which of these tags, each too faint to be sure of, share a lean that is beyond chance for them all.

    A tag with far more uses than the others, or whose own labels speak against that lean, has some other fault.
    """
    alike = uses <= 10 + 4 * np.median(uses)
    joint = leanings[:, alike].sum(1)
    return alike & (leanings[joint.argmax()] > -3) & (_deviations(joint) > _LEAST_JOINT_DEVIATIONS)


def _highest_level(labels: np.ndarray, sign: int = 1) -> np.ndarray:
    return np.where(labels > 0, sign * np.arange(labels.shape[1]), -np.inf).max(1)


def _predicted_tags(counts: Counts, labels: np.ndarray, levels: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The tag that each column predicts: another's if it fits that far better than either fits its own partner."""
    predicted = np.arange(len(own))
    rarer, weak = total(counts.labels).min(0)[:, 0], own < 0.5
    size = min(len(labels), _COMPARED_LABELS // np.clip(weak.sum(), 40, _COMPARED_TAGS))
    tags = np.flatnonzero(weak & (rarer * size >= 10 * len(labels)))
    tags = tags[np.argsort(own[tags])[:_COMPARED_TAGS]]
    if len(tags) < 2:
        return predicted
    rows = np.random.default_rng(0).choice(len(labels), size, replace=False)
    at = np.ix_(rows, tags)
    given = labels[at] != UNLABELLED
    scores, ticks = _standardized(levels[at], given), _standardized(labels[at], given)
    fits, own = scores.T @ ticks, own[tags].clip(min=0)
    fits[fits < 2 * np.maximum(own, own[:, None]) + max(6 / np.sqrt(size), 0.1)] = 0
    # A misplaced column has lost its own tag to another, which tells it from one that is only weak.
    moved = fits.any(1) & fits.any(0)
    predicted[tags[moved]] = tags[fits[moved].argmax(1)]
    return predicted


def _standardized(values: np.ndarray, given: np.ndarray) -> np.ndarray:
    values = values.astype(np.float32) * given
    values = (values - values.sum(0) / given.sum(0, dtype=np.float32).clip(min=1)) * given
    return values / np.linalg.norm(values, axis=0).clip(min=1e-9)
