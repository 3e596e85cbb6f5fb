"""Classes for samples, or for their places: tokens and pixels."""

from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection.assessment import Assessment, assess
from rational_info.detection.evidence import gather_evidence
from rational_info.detection.inputs import Classes, as_array, as_column, checked_ids
from rational_info.detection.layout import Layout
from rational_info.detection.predictions import Predictions, as_predictions


def assess_classes(
    labels: Any, predictions: Any, logits: bool, ids: Any, classes: Any, prior: Any, ignore_index: int
) -> Assessment:
    name, layout = "logits" if logits else "probs", None
    if classes is None and isinstance(predictions, pd.DataFrame):
        classes = predictions.columns
    if getattr(predictions, "ndim", 2) > 2 and np.ndim(labels) > 1:
        labels, predictions = as_array(labels), as_array(predictions)
        layout, labels = Layout(labels.shape), labels.ravel()
        predictions = np.moveaxis(predictions, 1, -1).reshape(-1, predictions.shape[1])
    elif (
        isinstance(predictions, list)
        and isinstance(labels, list)
        and labels
        and np.ndim(labels[0]) == 1 < np.ndim(predictions[0])
    ):
        layout = Layout.ragged([len(sentence) for sentence in labels])
        labels, predictions = (np.concatenate([as_array(part) for part in each]) for each in (labels, predictions))
    table = as_predictions(predictions, name)
    rows, count = table.shape
    labels = as_column(labels, "labels")
    if len(labels) == count > rows + 1:
        raise ValueError(
            f"There are {count} labels for {rows} rows of {count} columns, so row {rows} has no partner. "
            f"{name} needs a row for each sample: if it has one for each class, transpose it."
        )
    labels, layout = as_column(labels, "labels", rows), layout or Layout((rows,))
    named = Classes.of(labels, count, classes, ignore_index)
    columns, ids = named.columns(labels), checked_ids(ids, len(layout))
    return assess(
        gather_evidence(columns, Predictions.of_samples(table, logits)), ids, layout, named, prior, "held-out"
    )
