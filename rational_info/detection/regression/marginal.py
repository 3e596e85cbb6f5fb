"""What numeric labels look like on their own: their spread, their grid, their piles and their density."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

_FAR = 1e9  # in spreads; keeps the powers of an infinite or absurd value finite
_MARGIN = 0.05


class Units(NamedTuple):
    """A robust centre and standard deviation."""

    centre: float
    spread: float

    @classmethod
    def of(cls, values: np.ndarray, step: float = 0) -> "Units":
        low, centre, high = np.quantile(values, [0.2, 0.5, 0.8])
        return cls(centre, (high - low) / 1.68 or step or np.abs(values - centre).max() or 1)

    def standard(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return ((values - self.centre) / self.spread).clip(-_FAR, _FAR)


class Marginal(NamedTuple):
    """A pile is a value far commoner than its neighbours.

    Attributes:
        grid: The values that most labels take, such as the five of a rating, or none.
        atoms: Piles that belong to the data, such as the zeros of an amount spent.
        sentinels: Piles that fall on samples at random, such as -999.
        masses: The share of the labels on each atom, then on each sentinel.
        step: Of the grid, or 0, in standard units.
        edges: Of a histogram of the labels outside the piles, in standard units.
        heights: Its densities, with a 0 at each end.
    """

    units: Units
    grid: np.ndarray
    atoms: np.ndarray
    sentinels: np.ndarray
    masses: np.ndarray
    step: float
    edges: np.ndarray
    heights: np.ndarray

    @classmethod
    def fit(cls, labels: np.ndarray, predictions: np.ndarray) -> "Marginal":
        """From finite labels, not all equal."""
        grid, step, piles = _grid_and_piles(labels)
        is_rest = ~np.isin(labels, piles)
        if is_rest.sum() < 5 or np.ptp(labels[is_rest]) == 0:
            piles, is_rest = piles[:0], np.ones(len(labels), bool)
        units = Units.of(labels[is_rest], step)
        sentinels = [pile for pile in piles if _is_sentinel(pile, labels, predictions, is_rest, units.spread)]
        atoms = [pile for pile in piles if pile not in sentinels and np.mean(labels == pile) > 0.02]
        masses = np.array([np.mean(labels == pile) for pile in atoms + sentinels])
        # Labels between the grid's values would squeeze those into narrow, tall bins.
        rest = units.standard(_on_grid(labels[~np.isin(labels, atoms + sentinels)], grid, step))
        step /= units.spread
        edges = _bin_edges(rest, step)
        heights = np.pad(np.histogram(rest, edges)[0] / np.diff(edges) / len(labels), 1)
        return cls(units, grid, np.array(atoms), np.array(sentinels), masses, step, edges, heights)

    @property
    def pile_width(self) -> float:
        """Over which a pile's mass is spread, to be compared with densities."""
        return self.step or 0.3

    def density(self, labels: np.ndarray, standard: np.ndarray) -> np.ndarray:
        """Per standard unit. Beyond the histogram, it falls off with the square of the distance."""
        # With a few dozen edges, comparing with all of them is several times quicker than a search.
        density = self.heights.take((standard >= self.edges[:, None]).view(np.uint8).sum(0, dtype=np.uint8))
        unseen = density == 0
        density[unseen] = 1e-4 / (1 + standard[unseen] ** 2)
        for pile, mass in zip((*self.atoms, *self.sentinels), self.masses, strict=True):
            density[labels == pile] = mass / self.pile_width
        return density

    def nearest_label(self, standard: np.ndarray) -> np.ndarray:
        """In the labels' own units, within their range and on their grid."""
        margin = max(self.step / 2, _MARGIN)
        values = standard.clip(self.edges[0] + margin, self.edges[-1] - margin) * self.units.spread + self.units.centre
        return _on_grid(values, self.grid, self.step * self.units.spread)

    def is_off_grid(self, labels: np.ndarray) -> np.ndarray:
        """Never, if the grid is uneven: where values merely recur, as wages do, a new one is no sign of error."""
        step = self.step * self.units.spread
        if not step or not _is_even(self.grid):
            return np.zeros(len(labels), bool)
        return np.abs(labels - _on_grid(labels, self.grid, step)) > 1e-3 * step


def _on_grid(values: np.ndarray, grid: np.ndarray, step: float) -> np.ndarray:
    if not step:
        return values
    nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values)]
    with np.errstate(over="ignore"):
        return nearest + np.round((values - nearest) / step) * step


def _normal_scores(values: np.ndarray) -> np.ndarray:
    _, at, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ndtri((counts.cumsum() - counts / 2) / len(values))[at]


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of their normal scores, and 0 if either is constant."""
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return float(np.corrcoef(_normal_scores(first), _normal_scores(second))[0, 1])


def _grid_and_piles(labels: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The grid, its step and up to three piles."""
    values, counts = np.unique(labels, return_counts=True)
    common, step = counts >= max(3, len(labels) / 200), 0.0
    if counts[common].sum() - counts.max() > (len(labels) - counts.max()) / 2:
        kept = _grid_among(values[common], counts[common])
        values, counts = values[common][kept], counts[common][kept]
        step = _step(values)
    beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    if step:
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        beside[np.minimum(gaps[1:], gaps[:-1]) > 10 * step] = 0
    piles = np.flatnonzero(counts > np.maximum(3 * beside + 2, len(labels) / 200))
    return values if step else values[:0], step, values[piles[np.argsort(-counts[piles], kind="stable")[:3]]]


def _grid_among(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Shifted ratings recur too. If they make the grid uneven, it is that of the values that hold most labels."""
    order = np.argsort(-counts, kind="stable")
    chief = np.sort(values[order[: max(3, np.searchsorted(counts[order].cumsum(), counts.sum() / 2) + 1)]])
    if _is_even(values) or not _is_even(chief):
        return np.ones(len(values), bool)
    kept = _is_whole((values - values[order[0]]) / _step(chief))
    return kept | (kept.sum() < 3 or counts[kept].sum() < 0.6 * counts.sum())


def _step(grid: np.ndarray) -> float:
    return float(np.quantile(np.diff(grid), 0.5, method="lower"))


def _is_even(grid: np.ndarray) -> bool:
    return bool(_is_whole(np.diff(grid) / _step(grid)).mean() > 0.8)


def _is_whole(steps: np.ndarray) -> np.ndarray:
    """But for rounding, as of thirds to two decimals."""
    return np.abs(steps - steps.round()) < 0.04


def _is_sentinel(pile: float, labels: np.ndarray, predictions: np.ndarray, is_rest: np.ndarray, spread: float) -> bool:
    """Whether the predictions do not see it coming, and it is either far from all else or a small minority."""
    scores, here = _normal_scores(predictions), labels == pile
    own = ndtri(((labels < pile).mean() + (labels <= pile).mean()) / 2)
    agreement = np.clip(rank_correlation(scores[is_rest], labels[is_rest]), -0.9, 0.9)

    # The log likelihood ratio of a Gaussian copula to independence.
    leftover = 1 - agreement**2
    fit = (scores**2 - (scores - agreement * own) ** 2 / leftover - np.log(leftover)) / 2
    foreseen = fit[here].mean() - fit.mean() > 3.5 * fit.std() * np.sqrt(1 / here.sum() - 1 / len(here))
    if np.quantile(np.abs(labels[is_rest] - pile), 0.02) > 6 * spread:
        return not (foreseen and here.mean() > 0.15) and here.mean() < 0.35
    return not foreseen and here.mean() < 0.15 and fit[here].sum() < -2


def _bin_edges(labels: np.ndarray, step: float) -> np.ndarray:
    """Bins that hold fewer labels towards the tails, and never split equal labels."""
    reach, ordered = -ndtri(min(4 / len(labels), 0.4)), np.sort(labels)
    positions = ndtr(np.linspace(-reach, reach, int(2 * len(labels) ** (1 / 3)))) * len(labels)
    after = np.unique(np.searchsorted(ordered, ordered[positions.astype(int)], "right"))
    after = after[after < len(labels)]
    margin = max(step / 2, _MARGIN)
    return np.unique([ordered[0] - margin, *(ordered[after - 1] + ordered[after]) / 2, ordered[-1] + margin])
