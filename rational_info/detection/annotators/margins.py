"""How far a model may be trusted beyond its agreement with the votes, judged by its margins alone.

A lone vote that disputes a model cannot say which of the two is wrong: a flat prediction with faultless annotators
fits as well as a sharp one with annotators who err on hard samples. The predictions themselves can. A trained model's
mistakes lie beside its near ties, so where those are rare, most disputes are the votes' fault.
"""

from dataclasses import replace

import numpy as np

from rational_info.detection.classes.evidence import Evidence
from rational_info.detection.classes.tempering import Temperature, lead

_NEAR_TIE = 0.25  # of the mean margin in the predicted class
_CLASS_SMOOTHING = 5
# Up to twice the errors of normally distributed margins, of which a model that knows nothing has 16% in near ties.
_ERRORS_PER_NEAR_TIE, _MOST_NEAR_TIES = 0.45, 0.18
_MOST_REPEATS = 0.03
_LEAST_SKILL = 0.25  # the part of the way from chance to perfection that votes are taken to go


def sharpness(evidence: Evidence, temperature: Temperature, votes: np.ndarray, seconded: np.ndarray) -> float:
    """By how much the power that fits the disputed labels must grow, to fit only the mistakes that the model has.

    `votes` (N,) holds one vote of each sample, and `seconded` says whether there is a next one and it is the same.
    """
    predicted = evidence.likeliest()
    margins = lead(np.log(evidence.probs.clip(min=temperature.floor)))
    chance = evidence.class_mass[predicted].mean()
    errors = max(_error_rate(margins, predicted), _least_error_rate(predicted != votes, seconded, chance))
    excused = np.flatnonzero(predicted != evidence.labels)[round(errors * len(predicted)) :]
    if not len(excused):
        return 1.0
    labels = evidence.labels.copy()
    labels[excused] = predicted[excused]
    return float(Temperature.fit(replace(evidence, labels=labels)).power / temperature.power)


def _least_error_rate(disputes: np.ndarray, seconded: np.ndarray, chance: float) -> float:
    """What the votes prove against a model that is sure and wrong, as one for other rows or columns is."""
    by_one, by_two = disputes.mean(), disputes[seconded].sum() / (seconded.sum() + 10)
    # A second vote removes half or more of the disputes that are the votes' fault, and none that are the model's.
    return max(2 * by_two - by_one, 1 - chance - (1 - by_one - chance) / _LEAST_SKILL)


def _error_rate(margins: np.ndarray, predicted: np.ndarray) -> float:
    """About how often the predicted class is wrong, or 1 where the margins vouch for nothing."""
    rows = len(margins)
    # Votes that confuse a class shrink all of its margins, in a model that was trained on them.
    usual = (np.bincount(predicted, margins) + _CLASS_SMOOTHING * margins.mean()) / (
        np.bincount(predicted) + _CLASS_SMOOTHING
    )
    near_ties = np.count_nonzero(margins < _NEAR_TIE * usual[predicted])
    share = (near_ties + 1) / rows
    # Margins that repeat are leaves, counts of neighbours or underflows, and a lack of near ties is just their grain.
    repeats = np.square(np.unique(margins.round(4), return_counts=True)[1] / rows).sum()
    if not near_ties or share >= _MOST_NEAR_TIES or repeats > _MOST_REPEATS:
        return 1.0
    return min(1.0, _ERRORS_PER_NEAR_TIE * share / (1 - share / _MOST_NEAR_TIES))
