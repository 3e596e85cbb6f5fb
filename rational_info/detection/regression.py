"""Labels that are numbers."""

from typing import Any

import numpy as np
from scipy import stats

from rational_info.detection.assessment import Assessment
from rational_info.detection.belief import Belief, Hypotheses
from rational_info.detection.inputs import as_column, checked_ids
from rational_info.detection.layout import Layout


class Numbers:
    """A `Coding` that changes nothing."""

    missing = np.nan

    def __init__(self) -> None:
        self.values: np.ndarray = np.zeros(0)
        self.names: list[str] = []

    def is_given(self, columns: np.ndarray) -> np.ndarray:
        return ~np.isnan(columns)

    def columns(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.float64)

    def labels(self, columns: np.ndarray) -> np.ndarray:
        return columns


def assess_numbers(labels: Any, predictions: Any, ids: Any, prior: Any) -> Assessment:
    labels = Numbers().columns(as_column(labels, "labels"))
    means = as_column(predictions, "predictions", len(labels)).astype(np.float64)
    scale = stats.median_abs_deviation(labels - means, scale="normal", nan_policy="omit")
    nats = stats.t.logpdf(labels, 5, means, scale) - stats.norm.logpdf(labels, np.nanmean(labels), np.nanstd(labels))
    nats = np.nan_to_num(nats)
    hypotheses = Hypotheses(np.zeros(1), np.array([[-3.0, 1.0]]), np.diag([1.0, 0.1])[None])
    belief = Belief(np.stack([np.ones(len(nats)), -nats]).astype(np.float32), np.zeros(0, int), hypotheses)
    ids, layout, never = checked_ids(ids, len(labels)), Layout(labels.shape), np.zeros(len(labels))
    return Assessment(ids, layout, Numbers(), labels, nats / np.log(2), means, never, belief, [], "regression")
