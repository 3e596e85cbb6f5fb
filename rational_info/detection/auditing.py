"""From labels and predictions to an audit."""

from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection.belief import first_belief
from rational_info.detection.evidence import Evidence, as_predictions, gather_evidence
from rational_info.detection.inputs import UNLABELLED, Classes, as_array, as_column, checked_ids
from rational_info.detection.result import Assessment, Audit
from rational_info.labels.prior import Prior


def audit(
    labels: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    ids: Any = None,
    classes: Any = None,
    prior: Any = "empirical",
    ignore_index: int = -100,
) -> Audit:
    """Find the labels that are probably wrong.

    Every argument may be a tensor, an array, a memory map, a list or a pandas object. Rows are matched by position.

    Args:
        labels: (N,) column numbers or class names. None, NaN and `ignore_index` mark a sample with no label.
        probs: (N, K) predicted probabilities from a model that has not memorized these labels: held-out or
            cross-validated predictions. To audit a training run, use `Record.audit`.
        logits: (N, K), in place of `probs`.
        ids: (N,) distinct integers or strings. Positions by default.
        classes: (K,) the class of each column. A DataFrame's own columns by default.
        prior: What predictive information is measured from: "empirical" for the labels' frequencies, None for
            uniform, or probabilities (K,) or (N, K). It has no effect on which labels are flagged.
        ignore_index: The label that stands for no label.

    Example:
        >>> labels = ["owl"] * 50 + ["fox"] * 50
        >>> probs = [[0.99, 0.01]] * 49 + [[0.01, 0.99]] * 51
        >>> result = audit(labels, probs, classes=["owl", "fox"])
        >>> result.flagged_ids.tolist(), result.suggested[49]
        ([49], 'fox')
    """
    if (probs is None) == (logits is None):
        raise TypeError("Give the predictions as either probs= or logits=, and not both.")
    predictions, name = (probs, "probs") if logits is None else (logits, "logits")
    if classes is None and isinstance(predictions, pd.DataFrame):
        classes = predictions.columns
    table = as_predictions(predictions, name)
    rows, count = table.shape
    labels = as_column(labels, "labels", rows)
    named = Classes.of(labels, count, classes, ignore_index)
    columns, ids = named.columns(labels), checked_ids(ids, rows)
    return audit_evidence(gather_evidence(columns, table, logits is not None), ids, named, prior)


def audit_evidence(evidence: Evidence, ids: np.ndarray, classes: Classes, prior: Any) -> Audit:
    """Audit predictions that are already checked and cut down."""
    if (evidence.labels == UNLABELLED).all():
        raise ValueError("No sample has a label, so there is nothing to audit.")
    predictive = _predictive_bits(evidence, prior)
    belief, alternative, share = first_belief(evidence)
    return Audit(Assessment(ids, classes, evidence.labels, predictive, alternative, share, belief, []))


def _predictive_bits(evidence: Evidence, prior: Any) -> np.ndarray:
    labelled, count = evidence.labels != UNLABELLED, len(evidence.class_mass)
    labels = evidence.labels[labelled]
    if prior is None:
        expected = np.full(len(labels), 1 / count)
    elif isinstance(prior, str) and prior == "empirical":
        expected = np.bincount(labels)[labels] / len(labels)
    else:
        values = as_array(Prior(prior if isinstance(prior, str) else as_array(prior)).values)
        if values.shape not in ((count,), (len(labelled), count)):
            raise ValueError(f"prior must have shape ({count},) or ({len(labelled)}, {count}); got {values.shape}.")
        expected = values[labels] if values.ndim == 1 else values[labelled.nonzero()[0], labels]
        if not expected.all():
            row = labelled.nonzero()[0][expected.argmin()]
            raise ValueError(f"The prior rules out the label in row {row}. Give its class some probability.")
    bits = np.zeros(len(labelled), np.float32)
    bits[labelled] = (evidence.log_label[labelled] - np.log(expected.astype(np.float32))) / np.log(2)
    return bits
