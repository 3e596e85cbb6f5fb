"""Tags, each of which a sample has or lacks."""

from dataclasses import replace
from typing import Any

import numpy as np

from rational_info.detection.assessment import Assessment
from rational_info.detection.inputs import as_array, checked_ids
from rational_info.detection.layout import Layout
from rational_info.detection.places import assess_classes


def assess_tags(
    labels: Any, predictions: Any, logits: bool, ids: Any, classes: Any, prior: Any, ignore_index: int
) -> Assessment:
    labels, scores = as_array(labels), as_array(predictions).ravel()
    pairs = np.column_stack([np.zeros_like(scores) if logits else 1 - scores, scores])
    found = assess_classes(labels.ravel(), pairs, logits, None, None, prior, ignore_index)
    tags = [str(tag) for tag in (range(labels[0].size) if classes is None else classes)]
    return replace(found, ids=checked_ids(ids, len(labels)), layout=Layout(labels.shape), task="multilabel", tags=tags)
