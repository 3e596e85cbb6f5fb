"""From labels and predictions to an audit."""

from typing import Any, get_args

from rational_info.detection.assessment import Task
from rational_info.detection.places import assess_classes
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
            multi-label task, 0 or 1 for each tag (N, K), or each sample's list of tags. In a regression, numbers.
            None, NaN and, except in a regression, `ignore_index` mark a missing label.
        probs: (N, K, ...), or (length, K) for each sentence of a list: predicted probabilities from a model that has
            not memorized these labels, such as cross-validated ones. To audit a training run, use `Record.audit`.
        logits: In place of `probs`.
        predictions: For a regression, point predictions or a batch of `torch.distributions`.
        task: "multiclass", "multilabel" (which includes one score of a binary classifier) or "regression".
        ids: (N,) distinct integers or strings. Positions by default.
        classes: (K,) the class or tag of each column. A DataFrame's own columns by default.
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
    if task not in get_args(Task):
        raise ValueError(f"task must be one of {get_args(Task)}, not {task!r}.")
    if task == "regression":
        if predictions is None or not (probs is None and logits is None and classes is None):
            raise TypeError("A regression takes predictions=, and none of probs=, logits= and classes=.")
        return Audit(assess_numbers(labels, predictions, ids, prior))
    if predictions is not None:
        raise TypeError('predictions= is for task="regression". For classes or tags, give probs= or logits=.')
    if (probs is None) == (logits is None):
        raise TypeError("Give the predictions as either probs= or logits=, and not both.")
    assess = assess_tags if task == "multilabel" else assess_classes
    scores = probs if logits is None else logits
    return Audit(assess(labels, scores, logits is not None, ids, classes, prior, ignore_index))
