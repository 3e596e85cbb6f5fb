"""Belief about which labels are wrong, and how answers change it.

A hypothesis is a logistic regression of "this label is wrong" on a sample's clues, with Gaussian coefficients.
Answers revise each hypothesis's coefficients and its probability.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

from rational_info.detection.clues import Clues
from rational_info.detection.inputs import slices
from rational_info.detection.threads import in_threads

_DRAWS = 1000
_POOL = 1500
_MOST_RISE, _FEW_ERRORS = 50, 20
_MOST_ANSWERS = 2000
_SURPRISES_A_SAMPLE = 2
_CHUNK = 1 << 15


@dataclass(frozen=True)
class Hypotheses:
    """J hypotheses about F coefficients: `log_weights` (J,), `means` (J, F) and `covariances` (J, F, F)."""

    log_weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def given(self, clues: np.ndarray, wrong: np.ndarray, weights: np.ndarray | float = 1.0) -> "Hypotheses":
        """The posterior after answers (n,) about samples with these clues (F, n), by Laplace's approximation."""
        clues, precisions, signs = clues.astype(np.float64), np.linalg.inv(self.covariances), 2.0 * wrong - 1

        def log_joint(means: np.ndarray) -> np.ndarray:
            shift = means - self.means
            return (weights * log_expit(means @ clues * signs)).sum(-1) - np.einsum(
                "...jf,jfg,...jg->...j", shift, precisions, shift
            ) / 2

        means, lengths = self.means, 0.25 ** np.arange(8)
        for _ in range(50):
            p = expit(means @ clues)
            curvatures = precisions + (weights * p * (1 - p))[:, None] * clues @ clues.T
            slopes = (weights * (wrong - p)) @ clues.T - np.einsum("jfg,jg->jf", precisions, means - self.means)
            steps = np.linalg.solve(curvatures, slopes[..., None])[..., 0]
            if np.abs(steps).max() < 1e-5:
                break
            # A full Newton step overshoots when an answer is a great surprise.
            means = means + lengths[log_joint(means + lengths[:, None, None] * steps).argmax(0), None] * steps
        narrowing = np.linalg.slogdet(curvatures)[1] - np.linalg.slogdet(precisions)[1]
        return Hypotheses(self.log_weights + log_joint(means) - narrowing / 2, means, np.linalg.inv(curvatures))

    def log_odds(self, clues: np.ndarray) -> np.ndarray:
        """That each label is wrong, averaged over the hypotheses."""
        weights = softmax(self.log_weights).astype(np.float32)
        odds = np.exp((self.means.astype(np.float32) @ clues).clip(-40, 40))
        p_right = 1 / (1 + odds)
        return np.log((weights @ (odds * p_right)) / (weights @ p_right))

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        """Of each row of coefficients, up to a constant."""
        shifts = coefficients - self.means[:, None]
        distances = (shifts @ np.linalg.inv(self.covariances) * shifts).sum(2)
        scales = log_softmax(self.log_weights) - np.linalg.slogdet(self.covariances)[1] / 2
        return logsumexp(scales[:, None] - distances / 2, axis=0)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Coefficients (draws, F)."""
        chosen = np.searchsorted(softmax(self.log_weights).cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        noise = rng.standard_normal((_DRAWS, self.means.shape[1]))
        return self.means[chosen] + np.einsum("dfg,dg->df", np.linalg.cholesky(self.covariances)[chosen], noise)


@dataclass(frozen=True)
class Belief:
    """Belief about each label, once the rows in `answered` are known to be `wrong` or not.

    Attributes:
        clues: A column for each cell.
        tied: The cells that are never more than even odds.
        cells: Each label's cell, so that labels with like clues can share one. By default, each has its own.
        company: For each cell, how many labels tend to be right or wrong together with one of its own. By default, one.
        samples: The sample of each answer.
    """

    clues: Clues
    tied: np.ndarray
    prior: Hypotheses
    cells: np.ndarray | None = None
    company: np.ndarray | None = None
    answered: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    wrong: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    samples: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def given(self, rows: np.ndarray, wrong: np.ndarray, samples: np.ndarray) -> "Belief":
        return replace(self, answered=rows, wrong=wrong, samples=samples)

    @cached_property
    def hypotheses(self) -> Hypotheses:
        return self.prior.given(*self._lessons)

    def probabilities(self, dtype: type) -> np.ndarray:
        """That each label is wrong, answered or not. Only an answer makes that 1."""
        return self._spread(self._cell_probabilities(dtype))

    def likelier_wrong(self, dtype: type) -> np.ndarray:
        """Where `probabilities` exceed a half, without holding one for each label."""
        return self._spread(self._cell_probabilities(dtype) > 0.5)

    def _cell_probabilities(self, dtype: type) -> np.ndarray:
        p: np.ndarray = np.empty(self.clues.shape[1], dtype)
        hypotheses = self.hypotheses

        def enter(part: slice) -> None:
            p[part] = 1 / (1 + np.exp(-hypotheses.log_odds(self.clues[:, part]), dtype=dtype))

        in_threads(enter, slices(len(p), _CHUNK))
        p.clip(max=1 - np.finfo(dtype).epsneg, out=p)
        p[self.tied] = p[self.tied].clip(max=0.5)
        return p

    def _spread(self, by_cell: np.ndarray) -> np.ndarray:
        if (cells := self.cells) is None:
            return by_cell
        spread: np.ndarray = np.empty(len(cells), by_cell.dtype)
        in_threads(lambda part: by_cell.take(cells[part], out=spread[part], mode="clip"), slices(len(cells)))
        return spread

    def count_interval(self, p_wrong: np.ndarray, is_open: np.ndarray) -> np.ndarray:
        """The 5% and 95% quantiles of the number of wrong labels among the open ones."""
        if not is_open.any():
            return np.zeros(2)

        def importance(part: slice) -> np.ndarray:
            return (np.sqrt(p_wrong[part] * (1 - p_wrong[part])) + np.float32(0.01)) * is_open[part]

        pool, sizes = _representatives(importance, len(p_wrong), _POOL)
        rng, cells = np.random.default_rng(0), self._cells_of(pool)
        draws = self.hypotheses.draw(rng)
        drawn = expit(draws @ self.clues[:, cells])
        luck = np.sqrt((drawn * (1 - drawn)) @ (sizes * self._company_of(cells))) * rng.standard_normal(_DRAWS)
        # Weights make the draws exact. Laplace's approximation is far too wide when every answer went one way.
        clues, wrong, worth = self._lessons
        signed = clues * (2.0 * wrong - 1)
        likelihoods = np.array([log_expit(draw @ signed) @ worth for draw in draws])
        expected = p_wrong.sum(where=is_open, dtype=np.float64)
        # A Gaussian's tail also holds draws that condemn the mass of labels that are plainly right. They count little.
        excess = (drawn - _MOST_RISE * p_wrong[pool]).clip(min=0) @ sizes / (expected + _FEW_ERRORS)
        weights = softmax(self.prior.log_density(draws) + likelihoods - self.hypotheses.log_density(draws) - excess)
        counts = (expected + (drawn - p_wrong[pool]) @ sizes + luck).clip(0, np.count_nonzero(is_open))
        return np.quantile(counts, [0.05, 0.95], weights=weights, method="inverted_cdf")

    @cached_property
    def _lessons(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The answers' clues, outcomes and worth."""
        cells, wrong = self._cells_of(self.answered), self.wrong
        worth = np.ones(len(cells)) if self.company is None else self._worth_in_company(cells)
        if self.cells is not None:
            keys, merged = np.unique(2 * cells.astype(np.int64) + wrong, return_inverse=True)
            totals = np.bincount(merged, worth)
            kept, sizes = _representatives(lambda part: np.sqrt(totals[part]), len(keys), _MOST_ANSWERS)
            cells, wrong, worth = keys[kept] // 2, keys[kept] % 2 == 1, totals[kept] * sizes
        return self.clues[:, cells], wrong, worth

    def _worth_in_company(self, cells: np.ndarray) -> np.ndarray:
        """Labels that err together teach less than as many apart. A sample full of surprises mostly has one cause."""
        worth, (seen, at) = self._company_of(cells) ** -0.5, np.unique(cells, return_inverse=True)
        expected = np.empty(len(seen))
        for part in slices(len(seen), _CHUNK):
            expected[part] = expit(self.prior.log_odds(self.clues[:, seen[part]]))
        surprises = np.bincount(self.samples, worth * np.abs(self.wrong - expected[at]))
        return worth / (1 + surprises[self.samples] / _SURPRISES_A_SAMPLE)

    def _cells_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.cells is None else self.cells[rows]

    def _company_of(self, cells: np.ndarray) -> np.ndarray:
        return np.ones(len(cells)) if self.company is None else self.company[cells].astype(np.float64)


def _representatives(importance: Callable[[slice], np.ndarray], count: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of `count` positions, spread evenly over their importance, and how many each stands for."""
    if count <= most:
        positions = np.flatnonzero(importance(slice(None)))
        return positions, np.ones(len(positions))
    parts = list(slices(count))
    bounds = np.cumsum([0, *(importance(part).sum(dtype=np.float64) for part in parts)])
    spacing = bounds[-1] / most
    marks = (np.arange(most) + 0.5) * spacing
    chosen, sizes = [], []
    for part, before, own in zip(parts, bounds, np.split(marks, np.searchsorted(marks, bounds[1:-1])), strict=False):
        values = importance(part)
        cumulative = values.cumsum(dtype=np.float64)
        found = np.searchsorted(cumulative, (own - before).clip(1e-12, cumulative[-1]))
        chosen.append(part.start + found)
        sizes.append(spacing / values[found])
    return np.concatenate(chosen), np.concatenate(sizes)
