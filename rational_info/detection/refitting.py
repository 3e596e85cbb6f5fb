"""Finishing what a slow model has begun.

An underfitted model calls a whole class by the name of a commoner or easier one, although its lesser probabilities
already tell the two apart. To the noise model, that looks just like a labeller's habit. Here the labels are regressed
on the log predictions, which mends the model's leanings and leaves the labeller's, since no prediction foresees those.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from rational_info.detection.classes.assessing import fitted_size
from rational_info.detection.classes.evidence import Evidence
from rational_info.detection.classes.findings import check_health
from rational_info.detection.classes.tempering import log_softmax
from rational_info.detection.classes.vocabulary import VOCABULARY
from rational_info.detection.inputs import slices
from rational_info.detection.threads import one_blas_thread

# A record is underfitted if refitting leaves less than this of its log loss, or of its disputes.
_LOSS_LEFT, _DISPUTES_LEFT = 0.85, 0.93
_RECALL_KEPT = 0.9
_LEAST_ROWS, _LEAST_FAIR_A_CLASS = 100, 20
_FOLDS, _FITTED_ROWS, _STEPS = 4, 6000, 30
_MIXING_RIDGE, _BIAS_RIDGE = 5, 0.1
_FLOOR = np.float32(1e-12)
_ROWS_AT_A_TIME = 1 << 14


def refit_if_underfitted(evidence: Evidence, fair: np.ndarray | None = None) -> Evidence | None:
    """The same evidence with better predictions, or None if the model has left little to gain.

    Where some rows were kept for being the worst, `fair` marks the others, and only those are learned from.
    """
    fair = np.ones(len(evidence.labels), bool) if fair is None else fair
    counts, fair_counts = evidence.label_counts, np.bincount(evidence.labels[fair], minlength=evidence.classes)
    is_unseen = fair_counts < counts.clip(max=_LEAST_FAIR_A_CLASS)
    is_ruled_out = (evidence.class_mass == 0) & (counts > 0)
    if fair.sum() < _LEAST_ROWS or (is_unseen | is_ruled_out).any() or evidence.classes >= VOCABULARY:
        return None
    with one_blas_thread():
        refitted = _refit(evidence, fair)
    if refitted is None:
        return None
    before, after = _Fit.of(evidence, fair), _Fit.of(refitted, fair)
    # Giving up the rare classes, which a weighted loss has kept, settles disputes too.
    if after.recall < _RECALL_KEPT * before.recall:
        return None
    # A robust loss makes a model surer than its labels are. Refitting lowers its log loss too, but it is no laggard.
    was_timid = after.confidence > before.confidence and after.log_loss < _LOSS_LEFT * before.log_loss
    has_gained = was_timid or after.disputed < _DISPUTES_LEFT * before.disputed
    return refitted if has_gained and _has_begun(evidence, fair) else None


def _has_begun(evidence: Evidence, fair: np.ndarray) -> bool:
    """False for a model that ignores its input or has its columns out of order. Refitting would hide those findings."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(fair))[: fitted_size(evidence.label_counts)]
    health = check_health(evidence.take(rows), evidence.label_counts, [""] * evidence.classes)
    return bool(health.judged.any()) and not health.is_reordered


class _Fit(NamedTuple):
    """Means over the fair rows. In `recall`, each class counts alike."""

    confidence: float
    log_loss: float
    disputed: float
    recall: float

    @classmethod
    def of(cls, evidence: Evidence, fair: np.ndarray) -> "_Fit":
        losses, disputed = -np.log(evidence.label_probs().clip(1e-4, 1)), evidence.likeliest() != evidence.labels
        confidence, log_loss, share = (values[fair].mean() for values in (evidence.probs.max(0), losses, disputed))
        labels = evidence.labels[fair]
        return cls(confidence, log_loss, share, np.average(~disputed[fair], weights=1 / np.bincount(labels)[labels]))


def _refit(evidence: Evidence, fair: np.ndarray) -> Evidence | None:
    """Each prediction is from a regression that was fitted without it. None if the candidates give the label away."""
    rng = np.random.default_rng(0)
    folds = rng.permutation(len(fair)) % _FOLDS
    probs, rest = np.empty(evidence.probs.shape, np.float32), np.empty(len(fair), np.float32)
    for fold in range(_FOLDS):
        held, known = np.flatnonzero(folds == fold), np.flatnonzero(fair & (folds != fold))
        counts = np.bincount(evidence.labels[known], minlength=evidence.classes) + 0.5
        # A sample of many rows takes more of the rare classes, and weighs them less.
        chances = _FITTED_ROWS * np.maximum(1 / len(known), 0.25 / (len(counts) * counts))
        chances = chances.clip(max=1)[evidence.labels[known]]
        is_drawn = rng.random(len(known)) < chances
        regression = _Regression.fit(evidence.take(known[is_drawn]), 1 / chances[is_drawn], counts / counts.sum())
        # A cut prediction holds its label however unlikely, so a negative slope finds it: it is the least candidate.
        if evidence.is_cut and regression.weights[0] <= 0:
            return None
        for part in slices(len(held), _ROWS_AT_A_TIME):
            found = regression.predict(evidence.take(held[part]))
            probs[:, held[part]], rest[held[part]] = found[: len(probs)], found[len(probs) :].sum(0)
    return replace(evidence, probs=probs, rest=rest, is_refitted=True)


@dataclass(frozen=True)
class _Regression:
    """A class's score is its log frequency, plus a slope times its lift, plus a linear function of all the lifts.

    Cut predictions lack most lifts, so they get only the slope. Their rest is one more candidate.
    """

    frequencies: np.ndarray
    centre: np.ndarray | float
    spread: float
    weights: np.ndarray

    @classmethod
    def fit(cls, sample: Evidence, worth: np.ndarray, frequencies: np.ndarray) -> "_Regression":
        lifts, base = _lifts(sample), _log_shares(sample, frequencies)
        worth = (worth / worth.mean()).astype(np.float32)
        centre = 0.0 if sample.is_cut else (lifts * worth).mean(1, keepdims=True)
        spread = float((lifts - centre).std()) + 1e-6
        lifts = (lifts - centre) / spread
        own = np.zeros_like(lifts)
        own[: len(sample.probs)] = sample.candidates == sample.labels
        # The weights are the slope, then a row for each class that ends in its bias.
        mixing = np.tile(np.append(np.full(len(lifts), _MIXING_RIDGE), _BIAS_RIDGE), 0 if sample.is_cut else len(lifts))
        ridge, count = np.append(0, mixing), len(sample.labels)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_probs = _log_probs(weights, lifts, base)
            errors = (np.exp(log_probs) - own) * worth
            between = np.zeros(0) if sample.is_cut else np.column_stack([errors @ lifts.T, errors.sum(1)])
            gradient = np.append(np.vdot(errors, lifts), between) + ridge * weights
            return (ridge @ weights**2 / 2 - (own * log_probs).sum(0) @ worth) / count, gradient / count

        options = {"maxiter": _STEPS, "maxfun": _STEPS, "ftol": 1e-5}
        found = minimize(loss, np.append(1, 0 * mixing), method="L-BFGS-B", jac=True, options=options)
        return cls(frequencies, centre, spread, found.x)

    def predict(self, evidence: Evidence) -> np.ndarray:
        lifts = (_lifts(evidence) - self.centre) / self.spread
        return np.exp(_log_probs(self.weights, lifts, _log_shares(evidence, self.frequencies)))


def _log_probs(weights: np.ndarray, lifts: np.ndarray, base: np.ndarray) -> np.ndarray:
    weights = weights.astype(np.float32)
    scores = base + weights[0] * lifts
    if len(weights) > 1:
        mixing = weights[1:].reshape(len(lifts), -1)
        scores += mixing[:, :-1] @ lifts + mixing[:, -1:]
    return log_softmax(scores)


def _lifts(evidence: Evidence) -> np.ndarray:
    """The log of each candidate's probability over its class's mean one, centred in each sample."""
    probs = np.vstack([evidence.probs, evidence.rest]) if evidence.is_cut else np.ascontiguousarray(evidence.probs)
    lifts = np.log(probs + _FLOOR) - _log_shares(evidence, evidence.class_mass)
    return lifts - lifts.mean(0)


def _log_shares(evidence: Evidence, per_class: np.ndarray) -> np.ndarray:
    shares = per_class[evidence.candidates]
    if evidence.is_cut:
        shares = np.vstack([shares, (1 - shares.sum(0)).clip(min=1e-6)])
    return np.log(shares + _FLOOR).astype(np.float32)
