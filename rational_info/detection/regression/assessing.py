"""From numbers and their predictions to an assessment."""

from typing import Any, NamedTuple

import numpy as np

from rational_info.detection.assessment import Assessment
from rational_info.detection.belief import Belief, Hypotheses
from rational_info.detection.clues import Clues, Packed
from rational_info.detection.experience import Experience
from rational_info.detection.inputs import NO_LABELS, at_most, checked_ids, slices
from rational_info.detection.layout import Layout
from rational_info.detection.regression.clues import CLUES, Judge
from rational_info.detection.regression.inputs import Numbers, as_pairs, log_prior
from rational_info.detection.regression.rows import Pairs
from rational_info.detection.threads import in_threads, one_blas_thread

# The mixture has few parameters, so a sample of this size fixes them.
_FITTED_ROWS = 8000
_LEAST_VARIED = 5
_CHUNK = 1 << 14
_CLUES_OF_INFINITY = (1, 20, 20, 9, 0, 0)
_UNJUDGED = (
    "The labels are too few or hardly ever differ, which leaves nothing to compare with, so no label was judged. "
    "Audit more samples together."
)
# Outputs are judged apart. Answers then revise only how far the log odds of all are trusted.
_ACROSS_OUTPUTS = Hypotheses(np.zeros(1), np.array([[0.0, 1.0]]), np.diag([1.0, 0.05])[None])


class Output(NamedTuple):
    """What was found for one column of labels. The last row of `clues` marks the labels that were not judged."""

    predictive: np.ndarray
    alternative: np.ndarray
    share: np.ndarray
    clues: Clues
    hypotheses: Hypotheses
    findings: list[str]


def assess_numbers(labels: Any, predictions: Any, ids: Any, prior: Any) -> Assessment:
    pairs = as_pairs(labels, predictions)
    if np.isnan(pairs.labels).all():
        raise ValueError(NO_LABELS)
    rows, count = pairs.labels.shape
    ids, logs = checked_ids(ids, rows), log_prior(prior, pairs.labels)
    outputs = [_assess(pairs.output(d), None if logs is None else logs[:, d]) for d in range(count)]
    found, layout = (outputs[0], Layout((rows,))) if count == 1 else (_joined(outputs), Layout((rows, count)))
    belief, flat = Belief(found.clues, np.zeros(0, int), found.hypotheses), pairs.labels.ravel()
    return Assessment(
        ids,
        layout,
        Numbers(flat.dtype),
        flat,
        found.predictive,
        found.alternative,
        found.share,
        belief,
        found.findings,
        "regression",
    )


def _fit_judge(pairs: Pairs) -> Judge | None:
    """None if the labels leave nothing to compare with."""
    rows = np.flatnonzero(np.isfinite(pairs.labels))
    sample = pairs.take(at_most(rows, _FITTED_ROWS))
    varied = np.count_nonzero(sample.labels != np.median(sample.labels)) if len(rows) else 0
    return Judge.fit(sample) if varied >= _LEAST_VARIED else None


def _assess(pairs: Pairs, log_priors: np.ndarray | None) -> Output:
    with one_blas_thread():
        judge = _fit_judge(pairs)
    experience, count = Experience.load("regression"), len(pairs.labels)
    predictive, share = np.zeros((2, count), np.float32)
    alternative = pairs.centres.astype(np.promote_types(pairs.labels.dtype, np.float32))
    packed = Packed(np.empty((len(CLUES) + 1, count), np.int16))

    def enter(part: slice) -> None:
        own = pairs.take(part)
        clues = np.zeros((len(CLUES) + 1, len(own.labels)), np.float32)
        if judge is None:
            clues[-1] = 1
        else:
            with np.errstate(invalid="ignore", over="ignore"):  # a missing label, or an absurd one
                found = judge.judge(own)
                nats = found.log_predicted - (found.log_common if log_priors is None else log_priors[part])
                predictive[part] = np.where(found.log_predicted == -np.inf, -np.inf, nats / np.log(2))
            clues[:-1], alternative[part], share[part] = found.clues, found.alternative, found.share
        missing, infinite = np.flatnonzero(np.isnan(own.labels)), np.flatnonzero(np.isinf(own.labels))
        clues[:, missing], predictive[part][missing], share[part][missing] = 0, 0, 0
        clues.T[infinite], predictive[part][infinite] = _CLUES_OF_INFINITY, -np.inf
        packed[:, part] = clues

    in_threads(enter, slices(count, _CHUNK))
    signs, findings = (judge.signs, judge.findings) if judge else (experience.sign_range.mean(0), [_UNJUDGED])
    return Output(predictive, alternative, share, packed, experience.hypotheses(signs), findings)


def _joined(outputs: list[Output]) -> Output:
    columns = [
        (each.predictive, each.alternative, each.share, each.hypotheses.log_odds(each.clues[:, :])) for each in outputs
    ]
    predictive, alternative, share, log_odds = (np.stack(part, 1).ravel() for part in zip(*columns, strict=True))
    findings = [f"Output {d}: {finding}" for d, each in enumerate(outputs) for finding in each.findings]
    return Output(
        predictive, alternative, share, np.stack([np.ones_like(log_odds), log_odds]), _ACROSS_OUTPUTS, findings
    )
