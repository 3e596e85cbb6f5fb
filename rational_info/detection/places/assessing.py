"""From predictions for every place to an assessment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rational_info.detection.assessment import Assessment
from rational_info.detection.belief import Belief
from rational_info.detection.classes.assessing import checked_prior, predictive_bits
from rational_info.detection.classes.evidence import Evidence, gather_evidence
from rational_info.detection.classes.predictions import Predictions
from rational_info.detection.classes.screening import Screen
from rational_info.detection.classes.vocabulary import is_open_ended, judge_strays
from rational_info.detection.experience import Experience
from rational_info.detection.inputs import Classes, count_labels
from rational_info.detection.layout import Layout
from rational_info.detection.places.clues import examine_places


def assess_places(
    labels: np.ndarray, predictions: Predictions, ids: np.ndarray, classes: Classes, prior: Any
) -> Assessment:
    screen, gather = Screen.of_predictions(labels, predictions), partial(gather_evidence, labels, predictions)
    return _assess_screened(screen, gather, ids, predictions.layout, classes, prior)


def assess_evidence(evidence: Evidence, ids: np.ndarray, layout: Layout, classes: Classes, prior: Any) -> Assessment:
    """For evidence about every place of each sample."""
    return _assess_screened(Screen.of_evidence(evidence), evidence.take, ids, layout, classes, prior)


def _assess_screened(
    screen: Screen,
    gather: Callable[[np.ndarray], Evidence],
    ids: np.ndarray,
    layout: Layout,
    classes: Classes,
    prior: Any,
) -> Assessment:
    labels, counts = screen.labels, count_labels(screen.labels, len(classes))
    prior, is_text = checked_prior(prior, counts, len(layout)), len(layout.shape_of(0)) == 1
    strays = judge_strays(screen) if is_text and is_open_ended(screen, is_text) else None
    predictive = predictive_bits(screen.log_label, labels, layout, prior)
    if strays:
        return Assessment(ids, layout, classes, labels, predictive, *strays)
    found = examine_places(screen, gather, layout, counts, classes.names)
    hypotheses = found.alone or Experience.load("tokens" if is_text else "pixels").hypotheses(found.signs)
    belief = Belief(found.clues, found.tied, hypotheses, found.cells, found.company)
    return Assessment(ids, layout, classes, labels, predictive, found.alternative, found.share, belief, found.findings)
