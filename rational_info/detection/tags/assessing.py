"""From tags and their predictions to an assessment."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.special import logit

from rational_info.detection.assessment import Assessment
from rational_info.detection.belief import Belief, Hypotheses
from rational_info.detection.experience import Experience, Source
from rational_info.detection.inputs import UNLABELLED, as_array, checked_ids, slices
from rational_info.detection.layout import Layout, Rows
from rational_info.detection.tags.clues import CLUES, TagFit
from rational_info.detection.tags.counts import Counts, count_tags, total
from rational_info.detection.tags.findings import check_tags
from rational_info.detection.tags.inputs import TagInputs, read_tags, row_slices
from rational_info.labels.prior import TagPrior

_MOST_DROWNED, _PLAINLY_ADDED = 0.95, 30


@dataclass(frozen=True, eq=False)
class Derived(NDArrayOperatorsMixin):
    """A flat array that takes no memory: `compute` makes its entries from their rows and those of the `sources`."""

    size: int
    compute: Callable[..., np.ndarray]
    sources: tuple[np.ndarray, ...]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: Rows) -> np.ndarray:
        numbers = np.arange(*rows.indices(self.size)) if isinstance(rows, slice) else rows
        return self.compute(numbers, *(source[rows] for source in self.sources))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.concatenate([self[part] for part in slices(self.size)], dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)


class TagJudgement(NamedTuple):
    """`clues` has a column for each cell, and a row for each of `CLUES`, 0 where the tag was not judged.

    Two more rows serve only there: a 1, and what to add to the usual log odds of a label that was not judged.
    The last also holds the log odds of uses that are plainly noise.
    """

    counts: Counts
    levels: np.ndarray
    cells: Any
    clues: np.ndarray
    signs: np.ndarray | None
    findings: list[str]


def assess_tags(
    labels: Any,
    predictions: Any,
    logits: bool,
    ids: Any,
    classes: Any,
    prior: Any,
    ignore_index: int,
    source: Source = "held-out",
) -> Assessment:
    given = read_tags(labels, predictions, logits, classes, ignore_index)
    ids, found = checked_ids(ids, len(given.labels)), judge_tags(given)
    flat, levels = given.labels.ravel(), found.levels.ravel()
    for rows in row_slices(given.labels):  # a gap has no use for a level, so its prediction is kept there
        np.copyto(found.levels[rows], given.logits[rows] > 0, where=given.labels[rows] == UNLABELLED)
    alternative: Any = Derived(len(flat), _alternative, (flat, levels))
    predictive = _predictive_bits(given, _log_prior(prior, found.counts, given.labels.shape)).ravel()
    belief = Belief(found.clues, np.arange(0), _hypotheses(source, found.signs), found.cells)
    arrays = flat, predictive, alternative, np.broadcast_to(np.float32(1), len(flat))
    layout = Layout(given.shape)
    return Assessment(ids, layout, given.coding, *arrays, belief, found.findings, "multilabel", given.names)


def judge_tags(given: TagInputs) -> TagJudgement:
    counts, levels = count_tags(given.labels, given.logits)
    health, frequency = check_tags(counts, given.labels, levels), counts.frequency
    clues, signs, even_noise = np.zeros((len(CLUES) + 2, *counts.labels.shape), np.float32), None, 0.0
    if health.judged.any():
        fit = TagFit.of(counts.take(health.judged))
        even_noise = fit.even_noise(counts)
        signs = fit.signs(mostly_noise := fit.counts.frequency < 2 * even_noise)
        for row, clue in zip(clues, fit.clues(mostly_noise), strict=False):
            row[:, health.judged] = clue
    # With nothing to go on, a tag is missing no more often than it is spurious, however rare it is.
    offsets = (np.array([1, -1])[:, None, None] * logit(frequency)).clip(max=0)
    drowned = health.uninformative & (frequency[:, 0] < 2 * even_noise)
    offsets[1, drowned] = logit((even_noise / frequency[drowned]).clip(max=_MOST_DROWNED))
    clues[-2], clues[-1] = 1, offsets
    clues[-2, 1, drowned], clues[-2:, :, health.judged] = 0, 0
    # Many uses that taught nothing to a model that learned other tags are plainly noise. The two readings rank them.
    plain = health.judged & health.faint & (frequency[:, 0] < 1.5 * even_noise)
    plain &= even_noise * total(counts.samples)[:, 0] >= _PLAINLY_ADDED
    plain &= np.count_nonzero(health.judged & ~health.faint) >= 3
    clues[-1, 1, plain], clues[:-1, 1, plain] = clues[1:3, 1, plain].mean(0), 0
    cells = Derived(levels.size, partial(_cells, *counts.scores.shape), (given.labels.ravel(), levels.ravel()))
    return TagJudgement(
        counts, levels, cells, clues.reshape(len(clues), -1), signs, health.findings(given.names, drowned)
    )


def _cells(tags: int, count: int, rows: np.ndarray, labels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return (rows % tags + tags * (labels == 1)) * count + levels


def _alternative(_: np.ndarray, labels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.where(labels == UNLABELLED, levels.astype(np.int8), 1 - labels)


def _hypotheses(source: Source, signs: np.ndarray | None) -> Hypotheses:
    """The prior, with a last coefficient that stays at 1."""
    experience = Experience.load(f"tags-{source}")
    prior = experience.hypotheses(experience.sign_range.mean(0) if signs is None else signs)
    covariances = np.pad(prior.covariances, ((0, 0), (0, 1), (0, 1)))
    covariances[:, -1, -1] = 1e-4
    return Hypotheses(prior.log_weights, np.pad(prior.means, ((0, 0), (0, 1)), constant_values=1), covariances)


def _log_prior(prior: Any, counts: Counts, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Of the labels 0 and 1, each broadcast to this shape."""
    if isinstance(prior, str) and prior == "empirical":
        prior = (total(counts.labels[1]) / total(counts.samples).clip(min=1))[:, 0]
    elif isinstance(prior, str):
        raise ValueError(f'prior={prior!r} is not accepted: give "empirical", None for even odds, or probabilities.')
    prior = np.array(as_array(0.5 if prior is None else prior), np.float64)
    prior = prior[:, None] if (*prior.shape, 1) == shape else prior
    log_odds = TagPrior(prior).like(torch.zeros(()).expand(shape)).numpy()
    return [np.broadcast_to(_log_sigmoid(sign * log_odds), shape) for sign in (-1, 1)]


def _log_sigmoid(values: np.ndarray) -> np.ndarray:
    """Several times quicker than SciPy's."""
    return np.minimum(values, 0) - np.log1p(np.exp(-np.abs(values)))


def _predictive_bits(given: TagInputs, log_prior: list[np.ndarray]) -> np.ndarray:
    """Takes the place of the logits."""
    for rows in row_slices(given.labels):
        labels, logits = given.labels[rows], given.logits[rows]
        expected = np.where(labels == 1, log_prior[1][rows], log_prior[0][rows])
        expected[unlabelled := labels == UNLABELLED] = 0
        if np.isinf(expected.min()):
            row, tag = divmod(int(expected.argmin()), len(given.names))
            raise ValueError(
                f"The prior rules out the label in row {rows.start + row} for tag {given.names[tag]}. "
                "Give it a probability between 0 and 1."
            )
        nats = _log_sigmoid((2 * labels - 1) * logits) - expected
        nats[unlabelled | (np.abs(nats) < 1e-6)] = 0  # a prediction equal to the prior is not negative
        np.divide(nats, np.float32(np.log(2)), out=logits)
    return given.logits
