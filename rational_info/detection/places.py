"""Classes for samples, or for their places: tokens and pixels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection.assessment import Assessment, assess, checked_prior, predictive_bits
from rational_info.detection.belief import Belief
from rational_info.detection.evidence import Evidence, gather_evidence
from rational_info.detection.experience import Experience
from rational_info.detection.inputs import Classes, as_column, checked_ids, count_labels
from rational_info.detection.layout import Layout
from rational_info.detection.place_clues import examine_places
from rational_info.detection.place_inputs import are_places, read_places
from rational_info.detection.predictions import Predictions
from rational_info.detection.screening import Screen


def assess_classes(
    labels: Any, scores: Any, logits: bool, ids: Any, classes: Any, prior: Any, ignore_index: int
) -> Assessment:
    if classes is None and isinstance(scores, pd.DataFrame):
        classes = scores.columns
    labels, predictions = (read_places if are_places(labels, scores) else _read_samples)(labels, scores, logits)
    layout = predictions.layout
    named = Classes.of(labels, predictions.classes, classes, ignore_index, layout.name)
    labels, ids = named.columns(labels, layout.name), checked_ids(ids, len(layout))
    if layout.is_one_each:
        return assess(gather_evidence(labels, predictions), ids, layout, named, prior, "held-out")
    screen = Screen.of_predictions(labels, predictions)
    return _assess_places(screen, partial(gather_evidence, labels, predictions), ids, layout, named, prior)


def assess_evidence(evidence: Evidence, ids: np.ndarray, layout: Layout, classes: Classes, prior: Any) -> Assessment:
    """For evidence about every place of each sample."""
    return _assess_places(Screen.of_evidence(evidence), evidence.take, ids, layout, classes, prior)


def _read_samples(labels: Any, scores: Any, logits: bool) -> tuple[np.ndarray, Predictions]:
    predictions, labels = Predictions.of_samples(scores, logits), as_column(labels, "labels")
    rows, count = len(predictions.layout), predictions.classes
    if len(labels) == count > rows + 1:
        raise ValueError(
            f"There are {count} labels for {rows} rows of {count} columns, so row {rows} has no partner. "
            f"{'logits' if logits else 'probs'} needs a row for each sample: if it has one for each class, "
            "transpose it."
        )
    return as_column(labels, "labels", rows), predictions


def _assess_places(
    screen: Screen,
    gather: Callable[[np.ndarray], Evidence],
    ids: np.ndarray,
    layout: Layout,
    classes: Classes,
    prior: Any,
) -> Assessment:
    labels, counts = screen.labels, count_labels(screen.labels, len(classes))
    predictive = predictive_bits(screen.log_label, labels, layout, checked_prior(prior, counts, len(layout)))
    found = examine_places(screen, gather, layout, counts, classes.names)
    hypotheses = Experience.load("tokens" if len(layout.shape_of(0)) == 1 else "pixels").hypotheses(found.signs)
    belief = Belief(found.clues, found.tied, hypotheses, found.cells, found.company)
    return Assessment(ids, layout, classes, labels, predictive, found.alternative, found.share, belief, found.findings)
