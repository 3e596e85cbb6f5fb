"""What the labels around a token or pixel say about it.

A labeller's errors come singly, against every neighbour, or in whole entities and objects. A model's own mistakes
fray the edges of regions that it otherwise gets right. Which of these a data set holds shows in its clearest disputes.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import logit

from rational_info.detection.classes.clues import Judgement
from rational_info.detection.classes.screening import Screen
from rational_info.detection.clues import squashed
from rational_info.detection.inputs import UNLABELLED
from rational_info.detection.layout import Layout

NEIGHBOUR_CLUES = (
    "neighbours fit the label",
    "neighbours fit the alternative better",
    "no neighbour has the label",
    "neighbours' margin",
    "region's log odds",
    "region's margin",
    "region borders on its own label",
    "label's class is disputed",
    "alternative often gets this label",
    "label's class is commoner than the alternative",
)
_NONE = -1
_WIDEST_GAP = 8  # of unlabelled places, such as a word's later pieces
_MOST_CLASSES = 255  # the rest count as one, so that tables of pairs stay small
_PSEUDO_PLACES = 5
_LEAST_DEPENDENCE = 0.001


class Surroundings(NamedTuple):
    """`clues` has a row for each of `NEIGHBOUR_CLUES`. `company` is the size of each label's region."""

    clues: np.ndarray
    company: np.ndarray


class Neighbourhood:
    """Which labels adjoin which classes, and which classes are disputed, counted on a fair `pool` of rows."""

    def __init__(self, screen: Screen, layout: Layout, pool: np.ndarray, label_counts: np.ndarray) -> None:
        self._screen, self._layout = screen, layout
        self._kinds = kinds = min(len(label_counts), _MOST_CLASSES + 1)
        ranks = np.argsort(np.argsort(-label_counts, kind="stable"))
        self._kind = np.append(ranks.clip(max=kinds - 1), kinds)  # no neighbour is a kind of its own
        own, predicted = self._kind[screen.labels[pool]], self._kind[screen.predicted(pool)]

        agreed = screen.margin[pool] <= 0  # where the label is probably the true class
        near = self._adjacent(pool)
        around = self._kinds_at(near)
        #: `dependence` is the mutual information of adjacent labels, in nats.
        self._affinity, self.dependence = _affinity(own[agreed], around[:, agreed], kinds)
        disputes = np.where(near == _NONE, 2, screen.margin.take(near) > 0)
        #: Whether a label says anything of the one before it, or a dispute of another.
        self.is_telling = _are_related(own, around[::2], kinds) or _are_related(1 - agreed, disputes[::2], 2)

        confusion = _pair_counts(own, predicted, kinds)[:, :-1]
        labelled, favoured = confusion.sum(1), confusion.sum(0)
        self._disputed = logit((labelled - confusion.diagonal() + 1) / (labelled + 2)).clip(-6, 6) / 2
        self._habit = np.log((confusion * (1 - np.eye(kinds)) + 1) / (favoured + 2)).clip(min=-10) / 2 + 2
        self._size = np.log(favoured + 1) / 3

    def of(self, rows: np.ndarray, found: Judgement) -> Surroundings:
        """For ascending rows, among which is every disputed label of the samples that have one there.

        A *region* is a connected set of disputed places with one label. An undisputed label is a region by itself.
        """
        screen, near = self._screen, self._adjacent(rows)
        exists, around = near != _NONE, self._kinds_at(near)
        own, other = self._kind[screen.labels[rows]], self._kind[found.alternative]
        fit, other_fit = (self._fit(kind, around) for kind in (own, other))
        margins, same = screen.margin.take(near) * exists, around == own
        linked = same & (margins > 0) & (screen.margin[rows] > 0)
        region = _regions(rows, near[::2], linked[::2])
        sizes = np.bincount(region)

        def in_region(values: np.ndarray, count: np.ndarray = sizes) -> np.ndarray:
            return (np.bincount(region, values) / count)[region]

        clues = [
            squashed(2 * fit) / 2,
            squashed(2 * (other_fit - fit)) / 2,
            ~same.any(0),
            np.tanh(margins / 3).sum(0) / exists.sum(0).clip(min=1),
            in_region(found.clues[1]),
            in_region(found.clues[3]),
            in_region((same & ~linked).sum(0), np.bincount(region, (exists & ~linked).sum(0)) + 0.5),
            self._disputed[own],
            self._habit[own, other],
            self._size[own] - self._size[other],
        ]
        return Surroundings(np.array(clues, np.float32), sizes[region])

    def _fit(self, kind: np.ndarray, around: np.ndarray) -> np.ndarray:
        """The log of how much likelier each axis's two neighbours are beside this class than anywhere."""
        first = kind * (self._kinds + 1)
        return 2 * np.mean([table.take(first + side) for table, side in zip(self._affinity, around, strict=True)], 0)

    def _kinds_at(self, near: np.ndarray) -> np.ndarray:
        return np.where(near == _NONE, self._kinds, self._kind.take(self._screen.labels.take(near)))

    def _adjacent(self, rows: np.ndarray) -> np.ndarray:
        """(2 × axes, n) the nearest labelled rows before and after these along each axis, or `_NONE`."""
        layout, labels, sides, stride = self._layout, self._screen.labels, [], np.ones(len(rows), np.int64)
        if layout.shapes is None:
            shapes, rest = np.array([layout.shape_of(0)]), rows
        else:
            samples = layout.sample_of(rows)
            shapes, rest = layout.shapes[samples], rows - layout.starts[samples]
        for size in shapes.T[::-1]:
            rest, position = np.divmod(rest, size)
            for room, step in (position, -stride), (size - 1 - position, stride):
                near = np.where(room > 0, rows + step, _NONE)
                gaps = np.flatnonzero((labels.take(near) == UNLABELLED) & (room > 0))
                for distance in range(2, _WIDEST_GAP + 2 if len(gaps) else 0):
                    near[gaps] = np.where(room[gaps] >= distance, near[gaps] + step[gaps], _NONE)
                    gaps = gaps[(labels.take(near[gaps]) == UNLABELLED) & (near[gaps] != _NONE)]
                near[gaps] = _NONE
                sides.append(near)
            stride = stride * size
        return np.array(sides)


def _affinity(own: np.ndarray, around: np.ndarray, kinds: int) -> tuple[np.ndarray, float]:
    """For each side, the log of how much likelier a neighbour is beside a kind than anywhere; and its mean."""
    counts = np.array([_pair_counts(own, side, kinds) for side in around])
    usual = (counts.sum(1, keepdims=True) + 0.5) / (len(own) + 0.5 * (kinds + 1))
    given_class = (counts + _PSEUDO_PLACES * usual) / (counts.sum(2, keepdims=True) + _PSEUDO_PLACES)
    affinity = np.log(given_class / usual).astype(np.float32)
    return affinity, max(float((counts * affinity).sum() / max(counts.sum(), 1)), 0)


def _are_related(own: np.ndarray, around: np.ndarray, kinds: int) -> bool:
    """Whether the kinds depend on their neighbours clearly more than shuffled ones do."""
    found, by_luck = (_affinity(each, around, kinds)[1] for each in (own, np.random.default_rng(0).permutation(own)))
    return found - by_luck > (4 * np.sqrt(by_luck * len(own)) + 6) / len(own) + _LEAST_DEPENDENCE


def _pair_counts(first: np.ndarray, second: np.ndarray, kinds: int) -> np.ndarray:
    return np.bincount(first * (kinds + 1) + second, minlength=kinds * (kinds + 1)).reshape(kinds, -1)


def _regions(rows: np.ndarray, before: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """A number for each row's connected set. Runs along the last axis are joined first, which is far quicker."""
    run = np.cumsum(~linked[0]) - 1
    # Where two runs lie side by side, their first link is enough.
    repeated = linked[0, 1:] & linked[1:, :-1] & (np.diff(before[1:]) == 1)
    axis, at = np.nonzero(linked[1:] & ~np.pad(repeated, ((0, 0), (1, 0))))
    if not len(at):
        return run
    ends = run[at], run[np.searchsorted(rows, before[1:][axis, at])]
    return connected_components(coo_array((np.ones(len(at), bool), ends), shape=(run[-1] + 1,) * 2), False)[1][run]
