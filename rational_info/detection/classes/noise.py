"""How labels come from true classes, fitted to the given labels alone.

    p(true class t | x) = softmax(slope_t · log q_t(x) + weight · profile_t(x) + bias_t)
    p(label y | t, x)   = 1 − rate_t  if y = t,  else  rate_t · destination(y | t, x)

A wrong label's destination mixes the class's habit (counted pairs, smoothed) with what the sample resembles (q).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rational_info.detection.classes.habits import Habits, clarity_weights
from rational_info.detection.classes.profiles import Profiles, first_membership
from rational_info.detection.classes.tempering import Tempered, log_softmax

# What each round of the fit pays for a nat of doubt about the true class, against a nat of the labels' likelihood.
# A model trained on noisy labels predicts them well as they are, so "no noise" is always a local optimum.
# Starting with a high cost keeps clear of it unless the labels lead there.
_DOUBT_COSTS = (0.15, 0.12, 0.04, 0.025)
_STEPS = 14


class Parameters(NamedTuple):
    """Unconstrained values: six numbers, then three arrays (K,) of each class's departure from them."""

    log_slope: np.ndarray
    log_profile_weight: np.ndarray
    logit_rate: np.ndarray
    logit_resemblance: np.ndarray
    logit_uniform: np.ndarray
    log_smoothing: np.ndarray
    class_log_slope: np.ndarray
    class_bias: np.ndarray
    class_logit_rate: np.ndarray

    @classmethod
    def of(cls, vector: np.ndarray) -> "Parameters":
        return cls(*vector[:6].astype(np.float32), *vector[6:].reshape(3, -1))


# For each parameter: its Gaussian prior's mean and deviation, and the rough curvature per sample that scales its steps.
_PRIOR_MEAN, _PRIOR_DEVIATION, _CURVATURE = np.array(
    [
        (0.4, 1.0, 0.02),
        (-1.5, 1.0, 0.02),
        (-2.0, 2.0, 0.05),
        (0.0, 1.5, 0.005),
        (0.0, 2.0, 0.005),
        (-1.3, 2.0, 0.002),
        (0.0, 0.15, 0.05),
        (0.0, 0.25, 0.05),
        (0.0, 0.35, 0.05),
    ]
).T


class Likelihood:
    """The model on some samples, with all that does not depend on the parameters worked out once."""

    def __init__(self, rows: Tempered, profiles: Profiles | None, habits: Habits, counted: bool) -> None:
        self.rows = rows
        self.profile = np.zeros_like(rows.log_probs) if profiles is None else profiles.scores(rows)
        self.pair_count, self.class_count = habits.seen_from(rows, counted)
        self.uniform = np.float32(1 / (rows.classes - 1))
        self.popular = habits.frequencies[rows.labels] / (1 - rows.spread(habits.frequencies))
        label_probs = rows.at_label(rows.probs)
        self.resemblance = label_probs / np.maximum(1 - rows.probs, label_probs)
        # A class must keep more labels than it loses to any other, or the two could trade names.
        self.highest_rate = np.float32(0.5 if rows.classes == 2 else 0.6)

    def evaluate(self, values: Parameters) -> "Likelihood":
        """Compute `log_truth`, the log of p(t | x), and `joint`, p(t, label | x), both (M, N)."""
        rows = self.rows
        self.sloped = np.exp(values.log_slope + rows.spread(values.class_log_slope) * rows.on_merit) * rows.log_probs
        self.profiled = np.exp(values.log_profile_weight) * self.profile
        bias = rows.spread(values.class_bias - values.class_bias.mean()) * rows.on_merit + rows.log_sizes
        self.log_truth = log_softmax(self.sloped + self.profiled + bias)
        self.truth = np.exp(self.log_truth)

        self.rate = self.highest_rate * expit(values.logit_rate + rows.spread(values.class_logit_rate))
        self.by_resemblance, self.by_uniform = expit(values.logit_resemblance), expit(values.logit_uniform)
        smoothing = rows.classes * np.exp(values.log_smoothing)
        self.base = self.by_uniform * self.uniform + (1 - self.by_uniform) * self.popular
        self.by_base = smoothing / (self.class_count + smoothing)
        self.habit = self.by_base * (self.pair_count / smoothing + self.base)
        destination = self.habit + self.by_resemblance * (self.resemblance - self.habit)
        self.rate_effect = rows.other * destination - rows.own
        self.joint = self.truth * (rows.own + self.rate * self.rate_effect) + np.float32(1e-30)
        return self

    def loss(self, values: Parameters, doubt_cost: float) -> tuple[float, np.ndarray]:
        """Minus the labels' log likelihood, plus the cost of the true classes' entropy; and its gradient."""
        rows = self.evaluate(values).rows
        marginal = self.joint.sum(0)
        surprise = rows.log_sizes - self.log_truth
        entropy = (self.truth * surprise).sum(0)
        loss = (doubt_cost * entropy - np.log(marginal)).sum(dtype=np.float64)

        d_score = self.truth * (1 + doubt_cost * (surprise - entropy)) - self.joint / marginal
        d_slope, d_bias = d_score * self.sloped, rows.class_sums(d_score * rows.on_merit)
        d_log_rate = self.truth / -marginal * self.rate
        d_rate = d_log_rate * self.rate_effect * (1 - self.rate / self.highest_rate)
        d_destination = d_log_rate * rows.other
        d_base = d_destination * self.by_base * (1 - self.by_resemblance)
        shared = [
            d_slope.sum(),
            _dot(d_score, self.profiled),
            d_rate.sum(),
            _dot(d_destination, self.resemblance - self.habit) * self.by_resemblance * (1 - self.by_resemblance),
            _dot(d_base, self.uniform - self.popular) * self.by_uniform * (1 - self.by_uniform),
            _dot(d_base, self.base - self.habit),
        ]
        d_class_slope = rows.class_sums(d_slope * rows.on_merit)
        return loss, np.concatenate([shared, d_class_slope, d_bias - d_bias.mean(), rows.class_sums(d_rate)])


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    return np.einsum("ij,ij", left, right)


@dataclass(frozen=True)
class NoiseModel:
    profiles: Profiles | None
    habits: Habits
    values: Parameters

    def on(self, rows: Tempered, counted: bool) -> Likelihood:
        return Likelihood(rows, self.profiles, self.habits, counted).evaluate(self.values)


def fit_noise_model(rows: Tempered) -> NoiseModel:
    """Each round estimates profiles and habits from the last round's beliefs, then climbs the posterior."""
    classes, count = rows.classes, len(rows.labels)
    repeats = [1] * 6 + [classes] * 3
    mean, deviation = np.repeat(_PRIOR_MEAN, repeats), np.repeat(_PRIOR_DEVIATION, repeats)
    step = (deviation**-2 + count * np.repeat(_CURVATURE / repeats, repeats)) ** -0.5

    def objective(position: np.ndarray, likelihood: Likelihood, doubt_cost: float) -> tuple[float, np.ndarray]:
        loss, gradient = likelihood.loss(Parameters.of(mean + step * position), doubt_cost)
        departure = step * position / deviation
        return loss + departure @ departure / 2, step * (gradient + departure / deviation)

    position, bounds = np.zeros(len(mean)), np.stack([-8 / step, 8 / step], 1)
    membership = habitual = first_membership(rows)
    clarity = clarity_weights(rows)
    options = {"maxfun": _STEPS, "maxiter": _STEPS, "ftol": 1e-6}
    for doubt_cost in _DOUBT_COSTS:
        profiles, habits = Profiles.fit(rows, membership), Habits.count(rows, habitual * clarity)
        fit = Likelihood(rows, profiles, habits, counted=True)
        position = minimize(objective, position, (fit, doubt_cost), "L-BFGS-B", True, bounds=bounds, options=options).x
        values = Parameters.of(mean + step * position)
        # Profiles are learned without the labels, or each label would vouch for itself.
        membership = np.exp(log_softmax(2 * fit.evaluate(values).log_truth))
        by_habit = (1 - fit.by_resemblance) * fit.habit
        habitual = fit.joint / fit.joint.sum(0) * by_habit / (by_habit + fit.by_resemblance * fit.resemblance)
    return NoiseModel(profiles, habits, values)
