"""The prior over hypotheses, learned from simulated cases by each benchmark's `calibrate` command."""

import json
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import log_softmax

from rational_info.detection.belief import Hypotheses

# Predictions from a training run lean towards their own labels, so their disputes mean more.
# Those of a model that was still far from fitted mean less.
Source = Literal["held-out", "recorded", "underfitted"]

# With nothing to go on, a label is wrong about one time in twenty, give or take a factor of four.
_UNJUDGED_LOG_ODDS, _UNJUDGED_VARIANCE = -3.0, 2.0


class Experience(NamedTuple):
    """What J hypotheses say about F clues, and how S signs of a data set favour each.

    Attributes:
        means: (J, F) of the clues' coefficients.
        covariances: (J, F, F).
        sign_range: (2, S) the range of the signs that was seen, beyond which nothing is inferred.
        sign_weights: (J, S).
        offsets: (J,).
    """

    means: np.ndarray
    covariances: np.ndarray
    sign_range: np.ndarray
    sign_weights: np.ndarray
    offsets: np.ndarray

    @staticmethod
    @cache
    def load(source: str) -> "Experience":
        stored = json.loads(files("rational_info.detection").joinpath("priors", f"{source}.json").read_text())
        return Experience(*(np.array(stored[name]) for name in Experience._fields))

    def hypotheses(self, signs: np.ndarray) -> Hypotheses:
        """The prior for a data set, with a last coefficient for the labels that could not be judged."""
        means = np.pad(self.means, ((0, 0), (0, 1)), constant_values=_UNJUDGED_LOG_ODDS)
        covariances = np.pad(self.covariances, ((0, 0), (0, 1), (0, 1)))
        covariances[:, -1, -1] = _UNJUDGED_VARIANCE
        return Hypotheses(
            log_softmax(self.sign_weights @ signs.clip(*self.sign_range) + self.offsets), means, covariances
        )
