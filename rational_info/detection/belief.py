"""Belief about which labels are wrong, and how answers change it.

A hypothesis is a logistic regression of "this label is wrong" on a sample's clues, with Gaussian coefficients.
Answers revise each hypothesis's coefficients and its probability.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

_DRAWS = 1000
_POOL = 1500
_CHUNK = 1 << 15


@dataclass(frozen=True)
class Hypotheses:
    """J hypotheses about F coefficients: `log_weights` (J,), `means` (J, F) and `covariances` (J, F, F)."""

    log_weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def given(self, clues: np.ndarray, wrong: np.ndarray) -> "Hypotheses":
        """The posterior after answers (n,) about samples with these clues (F, n), by Laplace's approximation."""
        clues, precisions, signs = clues.astype(np.float64), np.linalg.inv(self.covariances), 2.0 * wrong - 1

        def log_joint(means: np.ndarray) -> np.ndarray:
            shift = means - self.means
            return (
                log_expit(means @ clues * signs).sum(-1)
                - np.einsum("...jf,jfg,...jg->...j", shift, precisions, shift) / 2
            )

        means, lengths = self.means, 0.25 ** np.arange(8)
        for _ in range(50):
            p = expit(means @ clues)
            curvatures = precisions + (p * (1 - p))[:, None] * clues @ clues.T
            slopes = (wrong - p) @ clues.T - np.einsum("jfg,jg->jf", precisions, means - self.means)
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
    """Belief about the samples with these clues (F, N), once the rows in `answered` are known to be `wrong` or not.

    The rows in `tied` are never more than even odds.
    """

    clues: np.ndarray
    tied: np.ndarray
    prior: Hypotheses
    answered: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    wrong: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @cached_property
    def hypotheses(self) -> Hypotheses:
        return self.prior.given(self.clues[:, self.answered], self.wrong)

    @cached_property
    def log_odds(self) -> np.ndarray:
        parts = [self.clues[:, start : start + _CHUNK] for start in range(0, self.clues.shape[1], _CHUNK)]
        log_odds = np.concatenate([self.hypotheses.log_odds(part) for part in parts])
        log_odds[self.tied] = log_odds[self.tied].clip(max=0)
        return log_odds

    def given(self, rows: np.ndarray, wrong: np.ndarray) -> "Belief":
        return replace(self, answered=rows, wrong=wrong)

    def count_interval(self, rows: np.ndarray) -> np.ndarray:
        """The 5% and 95% quantiles of the number of wrong labels among these rows."""
        if not len(rows):
            return np.zeros(2)
        rng, p = np.random.default_rng(0), expit(self.log_odds[rows]).astype(np.float64)
        pool, sizes = _representatives(np.sqrt(p * (1 - p)) + 0.01)
        draws = self.hypotheses.draw(rng)
        drawn = expit(draws @ self.clues[:, rows[pool]])
        luck = np.sqrt((drawn * (1 - drawn)) @ sizes) * rng.standard_normal(_DRAWS)
        # Weights make the draws exact. Laplace's approximation is far too wide when every answer went one way.
        signed = self.clues[:, self.answered] * (2.0 * self.wrong - 1)
        likelihoods = np.array([log_expit(draw @ signed).sum() for draw in draws])
        weights = softmax(self.prior.log_density(draws) + likelihoods - self.hypotheses.log_density(draws))
        counts = (p.sum() + (drawn - p[pool]) @ sizes + luck).clip(0, len(rows))
        return np.quantile(counts, [0.05, 0.95], weights=weights, method="inverted_cdf")


def _representatives(importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some positions, spread evenly over the importance, and how many each stands for."""
    if len(importance) <= _POOL:
        return np.arange(len(importance)), np.ones(len(importance))
    cumulative = importance.cumsum(dtype=np.float64)
    spacing = cumulative[-1] / _POOL
    positions = np.searchsorted(cumulative, (np.arange(_POOL) + 0.5) * spacing)
    return positions, spacing / importance[positions]
