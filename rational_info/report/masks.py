"""An image's doubtful pixels, and its mask as given and as suggested."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageColor
from scipy.ndimage import binary_dilation

from rational_info.detection import Audit
from rational_info.detection.inputs import as_array
from rational_info.detection.sample import Sample
from rational_info.report.doubts import doubted, places
from rational_info.report.images import data_uri, is_image
from rational_info.report.plots import BLUE, GREEN, ORANGE, PURPLE, VERMILION

# Okabe and Ito's colours, after a grey for the first class, which is often the background.
_CLASS_COLOURS = ["#DDE1E6", BLUE, ORANGE, GREEN, "#56B4E9", VERMILION, "#F0E442", PURPLE]
_MASK_COLOURS = [*_CLASS_COLOURS, "#6B7480", "#FFFFFF", "#000000"]
_OTHER, _UNLABELLED, _OUTLINE = range(len(_CLASS_COLOURS), len(_MASK_COLOURS))
# Clear, a tint, and a light line inside a dark one, so that the outline shows on any image and without colour.
_OVERLAY_COLOURS = ["#00000000", "#FFE50055", "#FFE500FF", "#000000FF"]


@dataclass(frozen=True)
class Masks:
    """Data URIs of one size. Of a record, which holds only some pixels, there may be only the overlay."""

    size: tuple[int, int]
    overlay: str
    given: str | None
    suggested: str | None
    legend: list[tuple[str, str]]
    note: str | None


@dataclass(frozen=True)
class Plane:
    """The slice that is shown of labels of this `shape`: an index for each axis, and None for the two it keeps."""

    shape: tuple[int, ...]
    index: tuple[int | None, ...]

    @classmethod
    def worst(cls, shape: tuple[int, ...], doubts: np.ndarray) -> "Plane":
        """Through the most doubts, cutting the first axes, or the last if a volume is thinnest there."""
        if len(shape) == 2:
            return cls(shape, (None, None))
        cut = [2] if len(shape) == 3 and shape[2] < min(shape[:2]) else list(range(len(shape) - 2))
        sizes = [shape[axis] for axis in cut]
        worst = np.unravel_index(np.bincount(np.ravel_multi_index(tuple(doubts[cut]), sizes)).argmax(), sizes)
        at = dict(zip(cut, map(int, worst), strict=True))
        return cls(shape, tuple(at.get(axis) for axis in range(len(shape))))

    @property
    def kept(self) -> list[int]:
        return [axis for axis, at in enumerate(self.index) if at is None]

    def holds(self, points: np.ndarray) -> np.ndarray:
        on = [points[axis] == at for axis, at in enumerate(self.index) if at is not None]
        return np.all([np.ones(points.shape[1], bool), *on], axis=0)

    def of(self, volume: np.ndarray) -> np.ndarray:
        """The same slice of an array of any resolution, whose further axes are kept."""
        sizes = zip(self.index, volume.shape, self.shape, strict=False)
        return volume[tuple(slice(None) if at is None else at * size // whole for at, size, whole in sizes)]

    def image(self, values: Sequence[Any]) -> Any:
        """The first value that can be the labels' image. Of an array, with or without channels, this slice."""
        for value in values:
            if (shape := tuple(getattr(value, "shape", ()))) and min(shape) and len(shape) - len(self.shape) in (0, 1):
                volume = as_array(value)
                if volume.ndim > len(self.shape):
                    fitting = [axis for axis in range(volume.ndim) if shape[:axis] + shape[axis + 1 :] == self.shape]
                    volume = np.moveaxis(volume, min(fitting or range(volume.ndim), key=shape.__getitem__), -1)
                pixels = self.of(volume)
                is_colour = pixels.shape[2:] == (3,) or (pixels.shape[2:] == (4,) and pixels.dtype == np.uint8)
                return pixels if pixels.ndim == 2 else np.moveaxis(pixels, 2, 0) if is_colour else pixels[..., 0]
            if is_image(value):
                return value
        return None


def masks(audit: Audit, sample: Sample, given: np.ndarray | None, plane: Plane, pixels: int) -> Masks:
    """At `pixels` a side. Shrinking drops no doubt: a cell that holds one shows it."""
    rows = doubted(sample)
    points = places(sample, rows)
    on_plane = plane.holds(points)
    rows, points = rows[on_plane], points[plane.kept][:, on_plane]
    shape = np.array(plane.shape)[plane.kept]
    size = np.maximum(shape * pixels // shape.max(), 1)
    cells = np.minimum(shape, size)
    doubts = tuple(points * cells[:, None] // shape[:, None])
    marked = np.zeros(cells, bool)
    marked[doubts] = True
    marked = _resized(marked, size)
    near = binary_dilation(marked, np.ones((3, 3), bool))
    around = binary_dilation(near, np.ones((3, 3), bool))
    overlay = _png(np.select([marked, near, around], [1, 2, 3]), _OVERLAY_COLOURS)
    cuts = [
        f"slice {at:,} on axis {axis}"
        for axis, at in enumerate(plane.index)
        if at is not None and plane.shape[axis] > 1
    ]
    note = f"The worst {', '.join(cuts)}" if cuts else None
    if given is None:
        return Masks((size[1], size[0]), overlay, None, None, [], note)

    before = _resized(plane.of(given), cells).astype(np.int64)
    before[doubts] = sample.labels[rows]
    after = before.copy()
    after[doubts] = sample.alternative[rows]
    colours, legend = _colours(audit.class_names, before, after)
    pictures = (np.where(near & ~marked, _OUTLINE, colours[_resized(mask, size)]) for mask in (before, after))
    given_uri, suggested_uri = (_png(picture, _MASK_COLOURS) for picture in pictures)
    return Masks((size[1], size[0]), overlay, given_uri, suggested_uri, legend, note)


def _colours(names: list[str], before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Each class's colour, then that of no label, and a legend. Of many classes, those in doubt get colours first."""
    both = np.stack([before, after])
    areas = np.bincount(both[both >= 0], minlength=len(names))
    present = np.flatnonzero(areas)
    colours = np.append(np.full(len(names), _OTHER), _UNLABELLED)
    if len(names) <= len(_CLASS_COLOURS):
        colours[present] = present
    else:
        changed = np.bincount(both[:, before != after].ravel(), minlength=len(names))
        chosen = present[np.lexsort((-areas[present], -changed[present]))][: len(_CLASS_COLOURS)]
        colours[chosen[np.argsort(-areas[chosen], kind="stable")]] = np.arange(len(chosen))
    legend = {colours[column]: names[column] for column in present}
    legend |= {_OTHER: "other classes"} if _OTHER in legend else {}
    legend |= {_UNLABELLED: "no label"} if (before < 0).any() else {}
    return colours, [(_MASK_COLOURS[colour], name) for colour, name in sorted(legend.items())]


def _resized(grid: np.ndarray, size: np.ndarray) -> np.ndarray:
    """By the nearest cell, since classes cannot be averaged."""
    return grid[
        np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(grid.shape, size, strict=True)))
    ]


def _png(indices: np.ndarray, colours: list[str]) -> str:
    image, buffer = Image.fromarray(indices.astype(np.uint8)), BytesIO()
    image.putpalette(np.array([ImageColor.getcolor(colour, "RGBA") for colour in colours], np.uint8).tobytes(), "RGBA")
    image.save(buffer, "png")
    return data_uri("image/png", buffer.getvalue())
