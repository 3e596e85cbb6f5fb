"""From labels and predictions to an audit."""

from typing import Any, get_args

import pandas as pd

from rational_info.detection.assessment import Assessment, Task
from rational_info.detection.classes.assessing import assess, read_samples
from rational_info.detection.classes.evidence import gather_evidence
from rational_info.detection.inputs import Classes, checked_ids
from rational_info.detection.places.assessing import assess_places
from rational_info.detection.places.inputs import are_places, read_places
from rational_info.detection.regression.assessing import assess_numbers
from rational_info.detection.result import Audit
from rational_info.detection.tags.assessing import assess_tags


def audit(
    labels: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    predictions: Any = None,
    task: Task = "multiclass",
    ids: Any = None,
    classes: Any = None,
    prior: Any = "empirical",
    ignore_index: int = -100,
) -> Audit:
    """Find the labels that are probably wrong.

    Every argument may be a tensor, an array, a memory map, a list or a pandas object. Rows are matched by position.

    Args:
        labels: Column numbers or class names: (N,), or (N, ...) or a list of sentences for tokens and pixels. In a
            multi-label task, 0 or 1 for each tag (N, K), or each sample's list of tags. In a regression, numbers
            (N,) or (N, D). None, NaN and, except in a regression, `ignore_index` mark a missing label.
        probs: (N, K, ...), or (length, K) for each sentence of a list: predicted probabilities from a model that has
            not memorized these labels, such as cross-validated ones. To audit a training run, use `Record.audit`.
        logits: In place of `probs`.
        predictions: For a regression, point predictions or a batch of `torch.distributions`.
        task: "multiclass", "multilabel" (which includes one score of a binary classifier) or "regression".
        ids: (N,) distinct integers or strings. Positions by default.
        classes: (K,) the class or tag of each column. A DataFrame's own columns by default.
        prior: What predictive information is measured from: "empirical" for the labels' frequencies, None for
            uniform, or probabilities (K,) or (N, K). In a regression, "empirical" or a distribution. It has no
            effect on which labels are flagged.
        ignore_index: The label that stands for no label.

    Example:
        >>> labels = ["owl"] * 50 + ["fox"] * 50
        >>> probs = [[0.99, 0.01]] * 49 + [[0.01, 0.99]] * 51
        >>> result = audit(labels, probs, classes=["owl", "fox"])
        >>> result.flagged_ids.tolist(), result.suggested[49]
        ([49], 'fox')
    """
    if task not in get_args(Task):
        raise ValueError(f"task must be one of {get_args(Task)}, not {task!r}.")
    if task == "regression":
        if predictions is None or not (probs is None and logits is None and classes is None):
            raise TypeError("A regression takes predictions=, and none of probs=, logits= and classes=.")
        if ignore_index != -100:
            raise TypeError(f"A regression has no ignore_index. Replace the labels of {ignore_index} with NaN.")
        return Audit(assess_numbers(labels, predictions, ids, prior))
    if predictions is not None:
        raise TypeError('predictions= is for task="regression". For classes or tags, give probs= or logits=.')
    if (probs is None) == (logits is None):
        raise TypeError("Give the predictions as either probs= or logits=, and not both.")
    assess_task = assess_tags if task == "multilabel" else _assess_classes
    scores = probs if logits is None else logits
    return Audit(assess_task(labels, scores, logits is not None, ids, classes, prior, ignore_index))


def _assess_classes(
    labels: Any, scores: Any, logits: bool, ids: Any, classes: Any, prior: Any, ignore_index: int
) -> Assessment:
    if classes is None and isinstance(scores, pd.DataFrame):
        classes = scores.columns
    labels, predictions = (read_places if are_places(labels, scores) else read_samples)(labels, scores, logits)
    layout = predictions.layout
    named = Classes.of(labels, predictions.classes, classes, ignore_index, layout.name)
    labels, ids = named.columns(labels, layout.name), checked_ids(ids, len(layout))
    if layout.is_one_each:
        return assess(gather_evidence(labels, predictions), ids, layout, named, prior, "held-out")
    return assess_places(labels, predictions, ids, named, prior)
