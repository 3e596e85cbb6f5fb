"""From a table to the arguments of `ri.audit`, by the kind of its labels."""

from typing import Any, NamedTuple

import numpy as np

from rational_info.reading.contents import Contents
from rational_info.reading.labels import Labels
from rational_info.reading.options import Options
from rational_info.reading.places import has_places, read_places
from rational_info.reading.predictions import Predictions, read_predictions
from rational_info.reading.regression import read_regression
from rational_info.reading.table import Table, listed, quoted
from rational_info.reading.tags import read_tags, scored_tags

LABELS = (
    *("label", "labels", "given_label", "noisy_label", "target", "targets", "class", "y", "y_true", "label_ids"),
    *("tags", "ner_tags", "mask", "masks", "actual"),
)


class Arguments(NamedTuple):
    """What `ri.audit` takes but the ids, where the predictions were found, and the arrays that identify the data."""

    keywords: dict[str, Any]
    origin: str
    data: list[np.ndarray]

    @classmethod
    def of(cls, labels: Any, predictions: Predictions, **keywords: Any) -> "Arguments":
        values, logits, classes, origin = predictions
        keywords |= {"labels": labels, "logits" if logits else "probs": values, "classes": classes}
        data = [] if isinstance(labels, list) else [labels, np.array(classes), values]  # sentences have no answers
        return cls(keywords, f"{'logits' if logits else 'probabilities'} in {origin}", data)


def read_arguments(table: Table, options: Options) -> tuple[Arguments, str | None, Contents]:
    """The arguments, the column of labels unless each tag has its own, and what else is said of the samples."""
    if not any(cells is None or cells.size for cells in table.columns.values()):
        raise table.error("it has no rows. Save a row for each sample.")
    tags = scored_tags(table) if options.task == "multilabel" else set()
    label = table.find(LABELS, options.label, taken=tags)
    if label is not None and not table[label].ndim:
        raise table.error(f"{quoted(label)} is a single value. Save a label for each sample.")
    text, image = (None, None) if options.samples else (options.text, options.image)
    contents = Contents.of(table, options.id, text, image, classes=tags)
    chosen = (options.classes, options.logits, options.ignore_index)

    def free() -> list[str]:
        return [name for name in table.columns if name not in (label, *contents.roles.values())]

    if options.task == "multilabel":
        return Arguments.of(*read_tags(table, label, free(), *chosen)), label, contents
    if label is None:
        raise table.error(
            f"no column is called 'label'. Choose one of {listed(table.columns)} with --label. If each tag has a "
            "column, add --task multilabel."
        )
    if options.task == "regression":
        values, predicted, data, origin = read_regression(table, label, options.score)
        keywords = {"labels": values, "predictions": predicted}
        return Arguments(keywords, f"predictions in {origin}", [values, *data]), label, contents
    if has_places(table, free(), options.score, options.logits):
        places = read_places(table, label, free(), options.score, *chosen)
        arguments = Arguments.of(*places, ignore_index=options.ignore_index)
        return arguments, label, contents.of_words(text) if table[label].ndim <= 2 else contents

    labels = Labels.of(table, label, options.ignore_index)
    if not labels.keys:
        raise table.error(f"column {quoted(label)} holds no label. Choose another with --label.")
    contents = Contents.of(table, options.id, text, image, classes=labels.keys)
    predictions = read_predictions(table, labels, free(), options.classes, options.score, options.logits)
    given, classes = labels.matched(predictions.classes)
    return Arguments.of(given, predictions._replace(classes=classes)), label, contents
