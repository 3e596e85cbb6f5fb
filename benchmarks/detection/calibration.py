"""Learns the audit's priors over hypotheses, the .json files in rational_info/detection, from simulated cases."""

import json
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from rational_info.detection.belief import Hypotheses
from rational_info.detection.classes.assessing import examine
from rational_info.detection.classes.evidence import Evidence, gather_evidence
from rational_info.detection.classes.predictions import Predictions
from rational_info.detection.experience import Experience

ROWS_A_CASE = 400
# Where the search starts: the model errs; the noise model is right; it misses some errors; the labeller errs.
START = [[-1.5, 1.0, -1.0, 0.0], [0.0, 1.0, 0.0, 0.0], [1.5, 1.0, 0.0, 0.0], [0.0, 0.0, 0.5, 2.0]]


class Lesson(NamedTuple):
    """What is kept of a case: its signs, and a weighted sample of its rows that favours the doubtful ones."""

    signs: np.ndarray
    clues: np.ndarray
    wrong: np.ndarray
    weights: np.ndarray


def lesson(case: dict[str, np.ndarray]) -> Lesson | None:
    evidence = gather_evidence(case["labels"], Predictions.of_samples(case["probs"], logits=False))
    return lesson_of(evidence, case["labels"] != case["true_labels"])


def lesson_of(evidence: Evidence, wrong: np.ndarray) -> Lesson | None:
    found, judge = examine(evidence, [""] * evidence.classes)
    log_odds, margin, judged = found.clues[1], found.clues[3], found.clues[0] == 1
    if not judged.any():
        return None
    chances = judged * (0.03 + (np.maximum(log_odds, margin) > -1.5) * np.where(log_odds > 4, 0.3, 1))
    chances /= chances.sum()
    rows = np.random.default_rng(0).choice(len(wrong), ROWS_A_CASE, p=chances)
    # Each case counts alike: mistakes are measured against those of flagging every disputed label, or none.
    scale = 30 + ((margin > 0) != wrong).sum() ** 0.7 * (30 + wrong.sum()) ** 0.3
    return Lesson(judge.signs, found.clues[:-1, rows], wrong[rows], 1 / (chances[rows] * ROWS_A_CASE * scale))


def learn(lessons: list[Lesson], start: list[list[float]] = START) -> Experience:
    """Means and sign weights minimize the log loss with no answers. Covariances cover how cases depart from them."""
    if len(lessons) < 2:
        raise ValueError(f"A prior is learned from two lessons or more; got {len(lessons)}. Give more cases.")
    signs, clues, wrong, weights = (
        torch.tensor(np.stack(part), dtype=torch.float32) for part in zip(*lessons, strict=True)
    )
    sign_range = np.quantile(signs.numpy(), [0.002, 0.998], axis=0)
    centre, spread = signs.mean(0), signs.std(0)
    spread[spread < 1e-6] = 1  # a few cases may all have the same sign
    means = torch.tensor(start, requires_grad=True)
    gate = torch.zeros(len(start), signs.shape[1] + 1, requires_grad=True)
    search = torch.optim.LBFGS([means, gate], max_iter=300, line_search_fn="strong_wolfe")

    def log_weights() -> torch.Tensor:
        return ((signs - centre) / spread @ gate[:, 1:].T + gate[:, 0]).log_softmax(1)

    def loss() -> torch.Tensor:
        search.zero_grad()
        p = (log_weights().exp()[:, None] @ (means @ clues).sigmoid())[:, 0].clamp(1e-6, 1 - 1e-6)
        total = torch.nn.functional.binary_cross_entropy(p, wrong, weights, reduction="sum")
        total = total + 0.07 * gate.square().sum() + 0.1 * means.square().sum()
        total.backward()
        return total

    search.step(loss)
    sign_weights = (gate[:, 1:] / spread).detach()
    offsets, centres = gate[:, 0].detach() - sign_weights @ centre, means.detach().double().numpy()
    covariances = _covariances(lessons, log_weights().detach().numpy(), centres)
    return Experience(centres, covariances, sign_range, sign_weights.numpy(), offsets.numpy())


def _covariances(lessons: list[Lesson], log_weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """By expectation maximization, with each case's rows as its answers."""
    covariances = np.tile(0.3 * np.eye(means.shape[1]), (len(means), 1, 1))
    for _ in range(6):
        posteriors = [
            Hypotheses(prior, means, covariances).given(taught.clues, taught.wrong)
            for prior, taught in zip(log_weights, lessons, strict=True)
        ]
        shares = softmax([posterior.log_weights for posterior in posteriors], axis=1)
        shifts = np.array([posterior.means - means for posterior in posteriors])
        moments = shifts[..., None] * shifts[..., None, :] + [posterior.covariances for posterior in posteriors]
        covariances = np.einsum("cj,cjfg->jfg", shares / shares.sum(0), moments)
    return covariances


def as_json(experience: Experience) -> str:
    lines = [
        f'  "{name}": {json.dumps(part.astype(float).round(4).tolist())}' for name, part in experience._asdict().items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"
