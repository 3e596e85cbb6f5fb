"""From labels and predictions to an audit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rational_info.detection.assessment import assess
from rational_info.detection.evidence import as_predictions, gather_evidence, recorded_evidence
from rational_info.detection.experience import Source
from rational_info.detection.inputs import Classes, as_column, checked_ids
from rational_info.detection.result import Audit

if TYPE_CHECKING:
    from rational_info.recording.record import Record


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
    labels = as_column(labels, "labels")
    if len(labels) == count > rows + 1:
        raise ValueError(
            f"There are {count} labels for {rows} rows of {count} columns, so row {rows} has no partner. "
            f"{name} needs a row for each sample: if it has one for each class, transpose it."
        )
    labels = as_column(labels, "labels", rows)
    named = Classes.of(labels, count, classes, ignore_index)
    columns, ids = named.columns(labels), checked_ids(ids, rows)
    return Audit(assess(gather_evidence(columns, table, logits is not None), ids, named, prior, "held-out"))


def audit_record(record: "Record", classes: Any = None, prior: Any = "empirical") -> Audit:
    """What `Record.audit` does."""
    named = Classes.of(record.labels, record.num_classes, classes, ignore_index=-100)
    named = replace(named, values=np.arange(len(named)))  # a record's labels are columns, whatever the names
    # In a single epoch, each prediction is made before the model has seen that sample.
    source: Source = "recorded" if len(record.epochs) > 1 else "held-out"
    return Audit(assess(recorded_evidence(record), record.ids, named, prior, source))
