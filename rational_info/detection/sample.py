"""What an audit says of one sample."""

from typing import NamedTuple

import numpy as np

from rational_info.detection.verdicts import Verdicts


class Sample(NamedTuple):
    """Flat arrays with an entry for each of the sample's labels, named as in `Audit`.

    Attributes:
        shape: The shape of the sample's labels; () for a single one.
        places: None if all the labels are here, in C order. Of a record, (labels, axes): where the kept ones are.
        labels: Indices into `Audit.class_names`, as `alternative` is too; for tags 0 or 1; in a regression, numbers.
        relabel: Whether the advice is "relabel".
    """

    shape: tuple[int, ...]
    places: np.ndarray | None
    labels: np.ndarray
    alternative: np.ndarray
    labelled: np.ndarray
    predictive: np.ndarray
    p_wrong: np.ndarray
    flagged: np.ndarray
    relabel: np.ndarray
    reviewed: np.ndarray

    @classmethod
    def of(cls, verdicts: Verdicts, position: int) -> "Sample":
        found, layout = verdicts.found, verdicts.found.layout
        rows = slice(position, position + 1) if layout.is_one_each else slice(*layout.starts[position : position + 2])
        shape = layout.shape_of(position) if layout.extents is None else tuple(layout.extents[position].tolist())
        places, labels = None if layout.places is None else layout.places[rows], found.labels[rows]
        judged = (found.predictive, verdicts.p_wrong, verdicts.flagged, verdicts.relabel, verdicts.reviewed)
        alternative, labelled = verdicts.alternative[rows], found.classes.is_given(labels)
        return cls(shape, places, labels, alternative, labelled, *(values[rows] for values in judged))
