"""All that is known before any answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from rational_info.detection.belief import Belief
from rational_info.detection.clues import Judgement, judge
from rational_info.detection.evidence import Evidence
from rational_info.detection.experience import Experience, Source
from rational_info.detection.findings import check_health
from rational_info.detection.inputs import UNLABELLED, Classes, as_array
from rational_info.detection.layout import Layout
from rational_info.labels.prior import Prior

# The noise model has few parameters for each class, so a sample of this size fixes them.
_FITTED_ROWS, _FITTED_ROWS_A_CLASS, _MOST_FITTED_ROWS = 25_000, 200, 250_000


Task = Literal["multiclass", "multilabel", "regression"]


class Coding(Protocol):
    """Between labels as users give them and as an assessment holds them, such as `Classes`."""

    @property
    def values(self) -> np.ndarray: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def missing(self) -> float: ...
    def is_given(self, columns: np.ndarray) -> np.ndarray: ...
    def columns(self, labels: np.ndarray) -> np.ndarray: ...
    def labels(self, columns: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Assessment:
    """Shared by an audit and its reviews. `ids` has an entry for each sample, the other arrays one for each label.

    `labels` and `alternative` are coded by `classes`. In a multi-label task, `tags` names a sample's places.
    """

    ids: np.ndarray
    layout: Layout
    classes: Coding
    labels: np.ndarray
    predictive: np.ndarray
    alternative: np.ndarray
    p_alternative_if_wrong: np.ndarray
    belief: Belief
    findings: list[str]
    task: Task = "multiclass"
    tags: list[str] | None = None

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.classes.is_given(self.labels)

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.ids)


def assess(
    evidence: Evidence, ids: np.ndarray, layout: Layout, classes: Classes, prior: Any, source: Source
) -> Assessment:
    predictive = _predictive_bits(evidence, prior)
    found, findings = examine(evidence, classes.names)
    belief = Belief(found.clues, np.flatnonzero(found.tied), Experience.load(source).hypotheses(found.signs))
    labels = evidence.labels
    return Assessment(ids, layout, classes, labels, predictive, found.alternative, found.share, belief, findings)


def examine(evidence: Evidence, names: list[str]) -> tuple[Judgement, list[str]]:
    """Check the predictions' health, and judge the labels that pass."""
    labelled = evidence.labels != UNLABELLED
    sample = np.flatnonzero(labelled)
    if not len(sample):
        raise ValueError("No sample has a label, so there is nothing to audit.")
    size = np.clip(_FITTED_ROWS_A_CLASS * evidence.classes, _FITTED_ROWS, _MOST_FITTED_ROWS)
    if len(sample) > size:
        sample = np.sort(np.random.default_rng(0).choice(sample, size, replace=False))
    health = check_health(evidence.take(sample), evidence.label_counts, names)
    judged = labelled & health.judged[evidence.labels]
    found = judge(evidence, judged, sample[judged[sample]])
    renamed = health.column_class[found.alternative]
    return found._replace(alternative=np.where(renamed == evidence.labels, found.alternative, renamed)), health.findings


def _predictive_bits(evidence: Evidence, prior: Any) -> np.ndarray:
    labels, classes = evidence.labels, evidence.classes
    if prior is None:
        prior = np.full(classes, 1 / classes)
    elif isinstance(prior, str) and prior == "empirical":
        prior = evidence.label_counts / max(evidence.label_counts.sum(), 1)
    elif isinstance(prior, str):
        raise ValueError(f'prior={prior!r} is not accepted: give "empirical", None for uniform, or probabilities.')
    else:
        prior = as_array(Prior(np.ascontiguousarray(as_array(prior), np.float64)).values)
    if prior.shape not in ((classes,), (len(labels), classes)):
        raise ValueError(f"prior must have shape ({classes},) or ({len(labels)}, {classes}); got {prior.shape}.")
    expected = prior.astype(np.float32)[labels] if prior.ndim == 1 else prior[np.arange(len(labels)), labels]
    expected = np.where(labels == UNLABELLED, 1, expected).astype(np.float32, copy=False)
    if not expected.all():
        raise ValueError(f"The prior rules out the label in row {expected.argmin()}. Give its class some probability.")
    nats = np.where(labels == UNLABELLED, 0, evidence.log_label - np.log(expected))
    nats[np.abs(nats) < 1e-6] = 0  # a prediction equal to the prior is not negative
    return nats / np.float32(np.log(2))
