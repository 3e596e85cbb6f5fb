"""Labels from a vocabulary, where many classes are right and most are seen too seldom to have habits.

Disputes say nothing here. A label is either drawn from the prediction q, or is a stray that could be any class:

    p(label | input) = (1 − rate) · q(label) + rate / K

So the odds of a stray are the rate's odds, lowered by the label's predictive information against a uniform prior.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from rational_info.detection.belief import Belief, Hypotheses
from rational_info.detection.classes.screening import Screen
from rational_info.detection.clues import squashed
from rational_info.detection.inputs import UNLABELLED, at_most

#: No set of tags has this many classes.
VOCABULARY = 5000
_ALPHABET = 32
_MOST_FITTED = 200_000
_MOST_NATS = 85  # as far as a margin goes
# A small language model takes one or two tokens in a hundred of clean text for strays, such as unknown names.
# So a rate of that size is mostly the model's own lapses, and only one well beyond it is mostly wrong labels.
_LAPSES, _LEAST_SHARE = 0.035, 0.1
# The coefficients of a constant, of the log odds, and of a constant for labels that were not judged.
# The first is negative since a stray misleads the model about the tokens after it, which then look like strays too.
_MEANS, _VARIANCES = np.array([[-0.8, 1.0, -3.0]]), np.diag([0.6, 0.05, 2.0])[None]


class Strays(NamedTuple):
    """The last four arguments of an `Assessment`."""

    alternative: np.ndarray
    share: np.ndarray
    belief: Belief
    findings: list[str]


def is_open_ended(screen: Screen, is_text: bool, fair: np.ndarray | None = None) -> bool:
    """Whether this is a vocabulary's text, or most labels are disputed and many of those are plausible all the same."""
    classes = len(screen.class_mass)
    if classes <= _ALPHABET or not len(rows := _fitted_rows(screen, fair)):
        return False
    disputed = screen.margin[rows] > 0
    plausible = disputed & (screen.log_label[rows] > -np.log(classes))
    return bool((is_text and classes >= VOCABULARY) or (disputed.mean() > 1 / 2 and plausible.mean() > 1 / 3))


def judge_strays(screen: Screen, fair: np.ndarray | None = None) -> Strays:
    """If some labels were picked for their errors, `fair` marks the others, to learn from."""
    log_label, rows = screen.log_label.clip(min=-_MOST_NATS), _fitted_rows(screen, fair)
    surprise = -log_label - np.float32(np.log(len(screen.class_mass)))
    rate, clues = _stray_rate(surprise[rows].astype(np.float64)), np.zeros((3, len(surprise)), np.float32)
    if findings := _faults(screen, rows, rate):
        clues[2] = 1
    else:
        wrong = rate * (_LEAST_SHARE + (1 - _LEAST_SHARE) * rate**2 / (rate**2 + _LAPSES**2))
        clues[0], clues[1] = 1, _bounded(surprise + np.float32(logit(wrong)))
    share = (np.exp(screen.margin + log_label) / -np.expm1(log_label.clip(max=-1e-6))).clip(max=1)
    belief = Belief(clues, np.zeros(0, int), Hypotheses(np.zeros(1), _MEANS, _VARIANCES))
    return Strays(screen.rival, share, belief, findings)


def _fitted_rows(screen: Screen, fair: np.ndarray | None) -> np.ndarray:
    rows = np.flatnonzero((screen.labels != UNLABELLED) & (True if fair is None else fair))
    return at_most(rows, _MOST_FITTED)


def _stray_rate(surprise: np.ndarray) -> float:
    """The likeliest, after one more stray and twenty more right labels."""

    def excess(log_odds: float) -> float:
        return (expit(log_odds + surprise).sum() + 1) / (len(surprise) + 21) - expit(log_odds)

    return float(expit(brentq(excess, -30, 30, xtol=1e-3)))


def _bounded(log_odds: np.ndarray) -> np.ndarray:
    """The model's lapses pass for strays, so high odds are less sure than they claim. Low ones stand."""
    return np.minimum(log_odds, squashed(log_odds))


def _faults(screen: Screen, rows: np.ndarray, rate: float) -> list[str]:
    predicted = screen.predicted(rows)
    here, following = (np.sum(predicted == screen.labels.take(rows + by, mode="clip")) for by in (0, 1))
    if following > 2 * here + 10:
        return [
            "The predictions seem to be for the next token, so no label was judged. Shift them: pair the labels from "
            "the second token on with the predictions up to the last but one."
        ]
    if rate > 1 / 2:
        return [
            "The model finds most labels less likely than chance, so no label was judged. Train it further, and check "
            "that the labels come from its own tokenizer and are in the predictions' order."
        ]
    return []
