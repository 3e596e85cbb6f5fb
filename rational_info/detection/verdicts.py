"""What an assessment and some answers imply for each label, as flat arrays that are made when first needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rational_info.detection.assessment import Assessment
from rational_info.detection.belief import Belief
from rational_info.detection.inputs import slices
from rational_info.detection.layout import Rows

# Advice is to act unseen only where that is right nine times in ten.
_SURE = 0.9
ADVICE = np.array(["keep", "review", "relabel"])


class Answers(NamedTuple):
    """Rows in ascending order, so that the order of answering cannot matter. `truth` is missing where not given."""

    rows: np.ndarray
    wrong: np.ndarray
    truth: np.ndarray

    def updated(self, later: "Answers") -> "Answers":
        latest_first = [np.concatenate(pair)[::-1] for pair in zip(self, later, strict=True)]
        kept = np.unique(latest_first[0], return_index=True)[1]
        return Answers(*(values[kept] for values in latest_first))


@dataclass(frozen=True)
class Verdicts:
    found: Assessment
    answers: Answers

    @cached_property
    def belief(self) -> Belief:
        rows, wrong, _ = self.answers
        return self.found.belief.given(rows, wrong, self.found.layout.sample_of(rows))

    @cached_property
    def p_wrong(self) -> np.ndarray:
        return self._settled(self.belief.probabilities(np.float64 if self.found.layout.is_one_each else np.float32))

    @cached_property
    def flagged(self) -> np.ndarray:
        if self.belief.cells is None or self.found.layout.is_one_each:
            return self.p_wrong > 0.5
        return self._settled(self.belief.likelier_wrong(np.float32))

    def _settled(self, wrong: np.ndarray) -> np.ndarray:
        """In place: nothing is wrong where there is no label, and answers are certain."""
        for part in slices(len(wrong)):
            wrong[part] *= self.found.classes.is_given(self.found.labels[part])
        wrong[self.answers.rows] = self.answers.wrong
        return wrong

    @cached_property
    def reviewed(self) -> np.ndarray:
        reviewed = np.zeros(len(self.found.labels), bool)
        reviewed[self.answers.rows] = True
        return reviewed

    @cached_property
    def alternative(self) -> np.ndarray:
        rows, truth = self._corrections
        if not len(rows):
            return self.found.alternative
        alternative = np.array(self.found.alternative)
        alternative[rows] = truth
        return alternative

    @cached_property
    def relabel(self) -> np.ndarray:
        sure = self.p_wrong * self.found.p_alternative_if_wrong >= _SURE
        sure[self._corrections[0]] = True
        return sure

    def suggested(self, rows: Rows) -> np.ndarray:
        labels = self.found.labels[rows]
        return np.where(self.flagged[rows] | ~self.found.classes.is_given(labels), self.alternative[rows], labels)

    def advice(self, rows: Rows) -> np.ndarray:
        """Positions in `ADVICE`."""
        return self.flagged[rows].view(np.int8) + self.relabel[rows]

    def is_open(self) -> np.ndarray:
        return self.found.labelled & ~self.reviewed

    def count_interval(self) -> np.ndarray:
        return self.belief.count_interval(self.p_wrong, self.is_open()) + self.answers.wrong.sum()

    def worst_rows(self, count: int | None) -> np.ndarray:
        """The `count` most suspect labels, or the flagged ones."""
        if count is None:
            rows = np.flatnonzero(self.flagged)
            return rows[highest(self.p_wrong[rows], len(rows))]
        return highest(self.p_wrong, count, self.found.labelled)

    # Each sample

    @cached_property
    def sample_p_wrong(self) -> np.ndarray:
        """From the root of the labels' summed squared odds. Multiplying their chances would give every image 1."""
        if self.found.layout.is_one_each:
            return self.p_wrong
        with np.errstate(divide="ignore"):
            odds = 1 - self.p_wrong
            squares = np.square(np.divide(self.p_wrong, odds, out=odds), out=odds)
            return 1 / (1 + self.found.layout.reduce(np.add, squares, 0).astype(np.float64) ** -0.5)

    def worst_samples(self, count: int, among: np.ndarray) -> np.ndarray:
        """Of the samples that have a label in this mask, worst first."""
        return highest(self.sample_p_wrong, count, self.in_sample(among))

    def most_instructive(self, count: int, skipped: np.ndarray) -> np.ndarray:
        """The samples with most expected mistakes. An answer near even odds mends one, and moves the boundary."""
        is_open = self.in_sample(self.is_open())
        is_open[skipped] = False
        risk = 1 - self.p_wrong
        return highest(self.found.layout.reduce(np.add, np.minimum(risk, self.p_wrong, out=risk), 0), count, is_open)

    def in_sample(self, mask: np.ndarray) -> np.ndarray:
        """Whether any of each sample's labels is in the mask."""
        return self.found.layout.reduce(np.logical_or, mask, False)

    @cached_property
    def _corrections(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose answers name another label, and those labels."""
        rows, wrong, truth = self.answers
        named = wrong & self.found.classes.is_given(truth)
        return rows[named], truth[named]


def highest(values: np.ndarray, count: int, among: np.ndarray | None = None) -> np.ndarray:
    """The positions of the `count` highest values, the earliest first among equals, without sorting the rest."""
    kept = []
    for part in slices(len(values) if count else 0):
        chunk = values[part] if among is None else np.where(among[part], values[part], -np.inf)
        rows = np.flatnonzero(chunk > -np.inf)
        if count < len(rows):
            least = np.partition(chunk, -count)[-count]
            rows = np.union1d(np.flatnonzero(chunk > least), np.flatnonzero(chunk == least)[:count])
        kept.append(part.start + rows)
    rows = np.concatenate([np.arange(0), *kept])
    return rows[np.argsort(-values[rows], kind="stable")[:count]]
