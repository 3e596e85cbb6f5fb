"""What the noise model makes of each sample (its clues) and of the data set (its signs)."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from threadpoolctl import ThreadpoolController

from rational_info.detection.evidence import Evidence, best_candidate
from rational_info.detection.noise import Likelihood, fit_noise_model
from rational_info.detection.signs import SIGNS, read_signs
from rational_info.detection.tempering import Temperature

CLUES = ("constant", "noise model's log odds", "margin in the true class", "margin in the prediction")
_CHUNK_VALUES = 1 << 17
_THREAD_POOLS = ThreadpoolController()


class Judgement(NamedTuple):
    """Arrays with samples along the last axis.

    Attributes:
        clues: A row for each of `CLUES`, 0 where the label was not judged; then a row that is 1 only there.
        alternative: The likeliest true class other than the label.
        share: Its probability if the label is wrong.
        tied: Whether the prediction puts the label level with its best rival.
        signs: A value for each of `SIGNS`.
    """

    clues: np.ndarray
    alternative: np.ndarray
    share: np.ndarray
    tied: np.ndarray
    signs: np.ndarray


def judge(evidence: Evidence, judged: np.ndarray, fitted: np.ndarray) -> Judgement:
    """Fit the noise model to the rows in `fitted`, and apply it where `judged` is true."""
    rows = len(judged)
    clues, share = np.zeros((len(CLUES) + 1, rows), np.float32), np.zeros(rows, np.float32)
    found = Judgement(clues, np.zeros(rows, np.int32), share, np.zeros(rows, bool), np.zeros(len(SIGNS)))
    if len(fitted):
        # A column of zeros is a class that the model does not know, and must not sway the others.
        known = np.flatnonzero((evidence.class_mass > 0) | evidence.is_cut)
        with _THREAD_POOLS.limit(limits=1, user_api="blas"):  # waking its threads costs more than these products
            _apply_noise_model(evidence if len(known) == evidence.classes else evidence.only(known), fitted, found)
        found.alternative[:] = known[found.alternative]
    skipped = np.flatnonzero(~judged)
    rest = evidence.take(skipped)
    found.alternative[skipped] = best_candidate(rest.candidates, rest.probs - 2 * (rest.candidates == rest.labels))
    clues[:-1, skipped], clues[-1, skipped], share[skipped], found.tied[skipped] = 0, 1, 0, False
    return found


def _apply_noise_model(evidence: Evidence, fitted: np.ndarray, found: Judgement) -> None:
    sample = evidence.take(fitted)
    temperature = Temperature.fit(sample)
    tempered = temperature.apply(sample)
    model = fit_noise_model(tempered)

    def enter_unfitted(start: int) -> None:
        part = slice(start, start + step)
        _enter(model.on(temperature.apply(evidence.take(part)), counted=False), part, found)

    if len(fitted) < len(evidence.labels):
        step = _CHUNK_VALUES // len(evidence.probs)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(enter_unfitted, range(0, len(evidence.labels), step)))
    fit = model.on(tempered, counted=True)
    found.signs[:] = read_signs(fit, expit(_enter(fit, fitted, found)))


def _enter(fit: Likelihood, at: np.ndarray | slice, found: Judgement) -> np.ndarray:
    """Write these samples' entries, and return the noise model's log odds that their labels are wrong."""
    rows = fit.rows
    rivals = fit.joint * rows.other
    wrong = rivals.sum(0)
    log_odds, margin = np.log(wrong / rows.at_label(fit.joint)), rows.margin(rows.log_probs)
    clues = np.stack([log_odds, rows.margin(fit.log_truth - rows.log_sizes), margin])
    found.clues[0, at] = 1
    found.clues[1:-1, at] = 4 * np.arcsinh(clues / 4)  # extreme odds are less sure than they claim
    named = slice(-1 if rows.is_cut else None)
    found.alternative[at] = best_candidate(rows.candidates[named], rivals[named])
    found.share[at] = rivals[named].max(0) / wrong
    found.tied[at] = margin == 0
    return log_odds
