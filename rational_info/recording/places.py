"""The places that a record keeps of samples with many labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rational_info.recording import ragged
from rational_info.recording.predicted import Predicted
from rational_info.recording.ragged import Table


@dataclass(frozen=True, eq=False, repr=False)
class Places(Predicted):
    """NumPy arrays with a row for each kept token or pixel, sample after sample and in order of position.

    A sample with up to 64 labels is kept whole. A larger one keeps 32 chosen regardless of the prediction, and the
    32 others whose labels the model finds least likely; for an epoch that left one of these out, its average takes
    an estimate. `labels`, `predictive`, `total`, `probabilities` and `top_classes` are as in `Record`.

    Attributes:
        position: places × axes, an index into the sample's target.
        fair: Whether the place was chosen regardless of the prediction.
        counts: How many places each sample of the record has.
        shapes: samples × axes, the shape of each sample's target, padding included.
    """

    position: np.ndarray
    fair: np.ndarray
    counts: np.ndarray
    shapes: np.ndarray

    def __repr__(self) -> str:
        return f"Places(places={len(self)}, samples={len(self.counts)})"

    @cached_property
    def sample(self) -> np.ndarray:
        """Each place's row in the record."""
        return ragged.owners(self.counts)

    def table(self) -> Table:
        return {"position": self.position, "fair": self.fair} | super().table()


def worst_of_each(places: Table, counts: np.ndarray) -> np.ndarray:
    """The row of each sample's place with the least predictive information."""
    starts, bits = ragged.starts_of(counts)[:-1], places["predictive"]
    rows = np.flatnonzero(~(bits > np.repeat(np.minimum.reduceat(bits, starts), counts)))
    return rows[np.searchsorted(rows, starts)]
