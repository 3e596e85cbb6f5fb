"""From evidence about each label by itself to an assessment."""

from typing import Any

import numpy as np

from rational_info.detection.assessment import Assessment
from rational_info.detection.belief import Belief
from rational_info.detection.classes.clues import Judge, Judgement
from rational_info.detection.classes.evidence import Evidence
from rational_info.detection.classes.findings import check_health
from rational_info.detection.classes.predictions import Predictions
from rational_info.detection.classes.screening import Screen
from rational_info.detection.classes.vocabulary import VOCABULARY, is_open_ended, judge_strays
from rational_info.detection.experience import Experience, Source
from rational_info.detection.inputs import NO_LABELS, UNLABELLED, Classes, as_array, as_column, at_most, slices
from rational_info.detection.layout import Layout
from rational_info.detection.threads import in_threads
from rational_info.labels.prior import Prior

_FITTED_ROWS, _FITTED_ROWS_A_CLASS, _MOST_FITTED_ROWS = 25_000, 200, 250_000
_JUDGED_AT_A_TIME = 1 << 15


def read_samples(labels: Any, scores: Any, logits: bool) -> tuple[np.ndarray, Predictions]:
    predictions, labels = Predictions.of_samples(scores, logits), as_column(labels, "labels")
    rows, count = len(predictions.layout), predictions.classes
    if len(labels) == count > rows + 1:
        raise ValueError(
            f"There are {count} labels for {rows} rows of {count} columns, so row {rows} has no partner. "
            f"{'logits' if logits else 'probs'} needs a row for each sample: if it has one for each class, "
            "transpose it."
        )
    return as_column(labels, "labels", rows), predictions


def assess(
    evidence: Evidence, ids: np.ndarray, layout: Layout, classes: Classes, prior: Any, source: Source
) -> Assessment:
    """Judge each label by itself."""
    labels, prior = evidence.labels, checked_prior(prior, evidence.label_counts, len(layout))
    predictive = predictive_bits(evidence.log_label.copy(), labels, layout, prior)
    if len(classes) >= VOCABULARY and is_open_ended(screen := Screen.of_evidence(evidence), is_text=False):
        return Assessment(ids, layout, classes, labels, predictive, *judge_strays(screen))
    found, judge = examine(evidence, classes.names)
    belief = Belief(found.clues, np.flatnonzero(found.tied), Experience.load(source).hypotheses(judge.signs))
    findings = judge.health.findings
    return Assessment(ids, layout, classes, labels, predictive, found.alternative, found.share, belief, findings)


def examine(evidence: Evidence, names: list[str]) -> tuple[Judgement, Judge]:
    """Check the predictions' health, and judge the labels that pass."""
    sample = np.sort(at_most(np.flatnonzero(evidence.labels != UNLABELLED), fitted_size(evidence.label_counts)))
    seen = evidence.take(sample)
    judge = Judge(seen, sample, check_health(seen, evidence.label_counts, names))
    return judge_all(judge, evidence), judge


def judge_all(judge: Judge, evidence: Evidence) -> Judgement:
    found = Judgement.blank(evidence.labels)

    def enter(part: slice) -> None:
        found.put(part, judge(evidence.take(part), np.arange(part.start, part.stop)))

    in_threads(enter, slices(len(evidence.labels), _JUDGED_AT_A_TIME))
    return found


def fitted_size(label_counts: np.ndarray) -> int:
    """How many labels the noise model learns from. It has few parameters for each class, so a sample fixes them."""
    if not label_counts.any():
        raise ValueError(NO_LABELS)
    return int(np.clip(_FITTED_ROWS_A_CLASS * len(label_counts), _FITTED_ROWS, _MOST_FITTED_ROWS))


def checked_prior(prior: Any, label_counts: np.ndarray, samples: int) -> np.ndarray:
    """Probabilities (K,), or (N, K) for each sample."""
    classes = len(label_counts)
    if prior is None:
        return np.full(classes, 1 / classes)
    if isinstance(prior, str) and prior == "empirical":
        return label_counts / max(label_counts.sum(), 1)
    if isinstance(prior, str):
        raise ValueError(f'prior={prior!r} is not accepted: give "empirical", None for uniform, or probabilities.')
    prior = as_array(Prior(np.ascontiguousarray(as_array(prior), np.float64)).values)
    if prior.shape not in ((classes,), (samples, classes)):
        raise ValueError(f"prior must have shape ({classes},) or ({samples}, {classes}); got {prior.shape}.")
    return prior


def predictive_bits(log_label: np.ndarray, labels: np.ndarray, layout: Layout, prior: np.ndarray) -> np.ndarray:
    """Turn the labels' log probabilities into their predictive information, in place."""

    def convert(part: slice) -> None:
        own, nats = labels[part], log_label[part]
        expected = prior.take(own) if prior.ndim == 1 else prior[layout.sample_of(np.r_[part]), own]
        expected = np.where(own == UNLABELLED, 1, expected.astype(np.float32))
        if not expected.all():
            where = layout.name(part.start + int(expected.argmin()))
            raise ValueError(f"The prior rules out the label in {where}. Give its class some probability.")
        nats -= np.log(expected)
        nats[(own == UNLABELLED) | (np.abs(nats) < 1e-6)] = 0  # a prediction equal to the prior is not negative
        nats /= np.float32(np.log(2))

    in_threads(convert, slices(len(labels)))
    return log_label
