"""What the noise model makes of each sample (its clues) and of the data set (its signs)."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rational_info.detection.classes.evidence import Evidence, best_candidate
from rational_info.detection.classes.findings import Health
from rational_info.detection.classes.noise import Likelihood, fit_noise_model
from rational_info.detection.classes.signs import SIGNS, read_signs
from rational_info.detection.classes.tempering import Temperature
from rational_info.detection.clues import squashed
from rational_info.detection.inputs import UNLABELLED, slices
from rational_info.detection.layout import Rows
from rational_info.detection.threads import one_blas_thread

CLUES = ("constant", "noise model's log odds", "margin in the true class", "margin in the prediction")
_CHUNK_VALUES = 1 << 17


class Judgement(NamedTuple):
    """Arrays with samples along the last axis.

    Attributes:
        clues: A row for each of `CLUES`, 0 where the label was not judged; then a row that is 1 only there.
        alternative: The likeliest true class other than the label.
        share: Its probability if the label is wrong.
        tied: Whether the prediction puts the label level with its best rival.
    """

    clues: np.ndarray
    alternative: np.ndarray
    share: np.ndarray
    tied: np.ndarray

    @classmethod
    def blank(cls, labels: np.ndarray) -> "Judgement":
        clues = np.zeros((len(CLUES) + 1, len(labels)), np.float32)
        return cls(clues, np.zeros_like(labels), np.zeros(len(labels), np.float32), np.zeros(len(labels), bool))

    def take(self, at: Rows) -> "Judgement":
        return Judgement(*(values[..., at] for values in self))

    def put(self, at: Rows, other: "Judgement") -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine[..., at] = theirs


class Judge:
    """A noise model, learned from the `sample` of labels in these ascending `rows`.

    Attributes:
        fitted: Those of the rows that passed the health checks, so that the noise model was fitted to them.
        own: The judgement of those, in which no label vouches for itself.
        signs: A value for each of `SIGNS`.
    """

    def __init__(self, sample: Evidence, rows: np.ndarray, health: Health) -> None:
        self.health = health
        judged = np.flatnonzero(self.health.judged[sample.labels])
        self.fitted, self.own, self.signs = rows[judged], Judgement.blank(sample.labels[:0]), np.zeros(len(SIGNS))
        # A column of zeros is a class that the model does not know, and must not sway the others.
        self._known = np.flatnonzero((sample.class_mass > 0) | sample.is_cut)
        if not len(judged):
            self.health.judged[:], self.temperature = False, Temperature(1, 0)
            return
        sample = self._among_known(sample.take(judged))
        with one_blas_thread():
            self.temperature = Temperature.fit(sample)
            tempered = self.temperature.apply(sample)
            self._model = fit_noise_model(tempered)
            fit = self._model.on(tempered, counted=True)
        self.own, log_odds = self._read(fit)
        self.signs = read_signs(fit, expit(log_odds))

    def __call__(self, evidence: Evidence, rows: np.ndarray) -> Judgement:
        """Judge the labels in these ascending rows."""
        found = Judgement.blank(evidence.labels)
        if len(self.fitted):
            for part in slices(len(rows), _CHUNK_VALUES // len(evidence.probs)):
                tempered = self.temperature.apply(self._among_known(evidence.take(part)))
                found.put(part, self._read(self._model.on(tempered, counted=False))[0])
            among = np.arange(*np.searchsorted(self.fitted, [rows[0], rows[-1] + 1]))
            at = np.searchsorted(rows, self.fitted[among])
            same = rows[at] == self.fitted[among]
            found.put(at[same], self.own.take(among[same]))
        skipped = np.flatnonzero((evidence.labels == UNLABELLED) | ~self.health.judged[evidence.labels])
        rest = evidence.take(skipped)
        found.put(skipped, Judgement.blank(rest.labels))
        found.alternative[skipped] = best_candidate(rest.candidates, rest.probs - 2 * (rest.candidates == rest.labels))
        found.clues[-1, skipped] = 1
        self.health.rename(found.alternative, evidence.labels)
        return found

    def _among_known(self, evidence: Evidence) -> Evidence:
        return evidence if len(self._known) == evidence.classes else evidence.only(self._known)

    def _read(self, fit: Likelihood) -> tuple[Judgement, np.ndarray]:
        """The judgement, and the noise model's log odds that the labels are wrong."""
        rows = fit.rows
        rivals = fit.joint * rows.other
        wrong = rivals.sum(0)
        log_odds, margin = np.log(wrong / rows.at_label(fit.joint)), rows.margin(rows.log_probs)
        clues = squashed(np.stack([log_odds, rows.margin(fit.log_truth - rows.log_sizes), margin]))
        named = slice(-1 if rows.is_cut else None)
        alternative = self._known[best_candidate(rows.candidates[named], rivals[named])]
        clues = np.vstack([np.ones_like(margin), clues, np.zeros_like(margin)])
        return Judgement(clues, alternative, rivals[named].max(0) / wrong, margin == 0), log_odds
