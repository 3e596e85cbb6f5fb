"""How a flat run of labels falls into samples. A label's *row* counts over all samples, its *place* within one."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from rational_info.detection.inputs import as_array, as_column, slices

__all__ = ["Layout", "Rows", "slices"]

Rows = np.ndarray | slice


@dataclass(frozen=True, eq=False)
class Layout:
    """Either one `shape` (N, ...) for all labels, or `shapes` (N, D) with a row for each sample.

    Where a sample's labels are only some of those it had, as in a record, `places` (rows, D) says which, and
    `extents` (N, D) are the shapes that they had.
    """

    shape: tuple[int, ...] | None = None
    shapes: np.ndarray | None = None
    places: np.ndarray | None = None
    extents: np.ndarray | None = None

    @classmethod
    def ragged(cls, shapes: Any, places: np.ndarray | None = None, extents: np.ndarray | None = None) -> "Layout":
        """From each sample's length or shape."""
        shapes = np.asarray(shapes, np.int64).reshape(len(shapes), -1)
        return cls(None, shapes, None if places is None else places.reshape(len(places), -1), extents)

    def __len__(self) -> int:
        return len(self.starts) - 1 if self.shape is None else self.shape[0]

    @property
    def size(self) -> int:
        """The number of labels."""
        return int(self.starts[-1]) if self.shape is None else math.prod(self.shape)

    @property
    def is_one_each(self) -> bool:
        return self.shape is not None and len(self.shape) == 1

    @cached_property
    def starts(self) -> np.ndarray:
        """Each sample's first row, and then the number of rows."""
        if self.shapes is not None:
            return np.append(0, self.shapes.prod(1).cumsum())
        assert self.shape is not None
        return np.arange(self.shape[0] + 1) * math.prod(self.shape[1:])

    def shaped(self, flat: np.ndarray) -> Any:
        """A view in the labels' shape: an array, or a list of them if ragged."""
        if self.shapes is None:
            return flat.reshape(self.shape or ())
        parts = [flat[start:end] for start, end in pairwise(self.starts.tolist())]
        return parts if self.shapes.shape[1] == 1 else list(map(np.reshape, parts, self.shapes))

    def flattened(self, values: Any, samples: np.ndarray, name: str) -> np.ndarray:
        """What a user gave for each label of these samples, in the order of `rows_of`."""
        if self.is_one_each:
            return as_column(values, name, len(samples), single=True)
        shapes = [self.shape_of(sample) for sample in samples]
        parts = [as_array(part) for part in values] if hasattr(values, "__len__") else []
        if [part.shape for part in parts] != shapes:
            raise ValueError(
                f"{name} need a value for every label of each sample, in the shapes {shapes[:3]}"
                f"{'...' * (len(shapes) > 3)}; got {[part.shape for part in parts[:3]] or repr(values)}."
            )
        return np.concatenate([part.ravel() for part in parts if part.size] or [np.zeros(0)])

    def rows_of(self, samples: np.ndarray) -> np.ndarray:
        if self.is_one_each:
            return samples
        starts, sizes = self.starts[samples], self.starts[samples + 1] - self.starts[samples]
        return np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())

    def sample_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.is_one_each else np.searchsorted(self.starts, rows, "right") - 1

    def place_of(self, rows: np.ndarray) -> list[np.ndarray]:
        """The rows' coordinates in their samples, an array for each axis."""
        if self.places is not None:
            return list(self.places[rows].T)
        if self.shapes is None:
            return list(np.unravel_index(rows, self.shape or ())[1:])
        samples, axes = self.sample_of(rows), []
        rest = rows - self.starts[samples]
        for sizes in self.shapes[samples].T[::-1]:
            rest, coordinate = np.divmod(rest, sizes)
            axes.append(coordinate)
        return axes[::-1]

    def count(self, mask: np.ndarray) -> np.ndarray:
        """How many of each sample's labels are in the mask."""
        before, total = np.zeros(len(self.starts), np.int64), 0
        for part in slices(len(mask)):
            within, rows = (
                slice(*np.searchsorted(self.starts, [part.start, part.stop], "right")),
                mask[part].nonzero()[0],
            )
            before[within], total = total + np.searchsorted(rows, self.starts[within] - part.start), total + len(rows)
        return np.diff(before)

    def name(self, row: int) -> str:
        """Where a label is, for a message."""
        if self.is_one_each:
            return f"row {row}"
        place = tuple(int(axis[0]) for axis in self.place_of(np.array([row])))
        return f"row {self.sample_of(np.array([row]))[0]} at place {place[0] if len(place) == 1 else place}"

    def reduce(self, operation: np.ufunc, flat: np.ndarray, empty: float) -> np.ndarray:
        """A value for each sample; `empty` for one that has no labels."""
        if self.is_one_each:
            return flat
        filled = np.diff(self.starts) > 0
        reduced = operation.reduceat(flat, self.starts[:-1][filled])
        values = np.full(len(self), empty, reduced.dtype)
        values[filled] = reduced
        return values

    def shape_of(self, sample: int) -> tuple[int, ...]:
        return (self.shape or ())[1:] if self.shapes is None else tuple(self.shapes[sample].tolist())
