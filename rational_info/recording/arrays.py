"""The parts of a dataset's samples that could be their tokens', pixels' or tags' labels."""

import math
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rational_info.recording.fields import Path, follow, leaves
from rational_info.recording.pipeline import to_host

_MOST_PATHS = 8
_ALL, _NONE = -1, 0
_PATIENCE = 4
_LARGE = 1 << 15


class Array(NamedTuple):
    """One field of a batch's samples: all its `values`, end to end, and each sample's shape (N, D)."""

    values: np.ndarray | Tensor  # a tensor may still be on its way from a GPU
    shapes: np.ndarray

    def at(self, samples: np.ndarray, position: np.ndarray) -> np.ndarray:
        """The values of these samples at these positions (..., D). NaN outside a sample."""
        shapes = self.shapes_in(position.shape[-1])
        sizes = shapes.prod(1)
        index, inside = np.zeros((), np.int64), np.ones((), bool)
        for coordinate, size in zip(np.moveaxis(position, -1, 0), shapes.T[:, samples], strict=True):
            index, inside = index * size + coordinate, inside & (coordinate >= 0) & (coordinate < size)
        index = (index + (sizes.cumsum() - sizes)[samples]) * inside
        return np.where(inside, np.asarray(self.values)[index], np.nan)

    def shapes_in(self, axes: int) -> np.ndarray:
        """Without a mask's lone channel, or flattened, if the loss saw fewer axes. Empty if that does not do."""
        shapes = self.shapes
        if axes == 1:
            return shapes.prod(1, keepdims=True)
        if shapes.shape[1] > axes:
            shapes = shapes[:, (shapes != 1).any(0)]
        return shapes if shapes.shape[1] == axes else np.zeros((len(shapes), axes), np.int64)


Arrays = dict[Path, Array]


class Watch:
    """Which arrays are worth a copy: all at first, and none once a few batches have passed with no `renew`.

    Args:
        is_shared: Whether a loader's workers must see it change.
    """

    def __init__(self, is_shared: bool) -> None:
        self._codes = torch.full((_MOST_PATHS,), _ALL, device="cpu")
        if is_shared:
            self._codes.share_memory_()
        self._paths: Collection[Path] | None = None
        self._idle = 0

    @property
    def is_off(self) -> bool:
        return self._idle >= _PATIENCE

    def renew(self, paths: Collection[Path] | None) -> None:
        """Ask for these, or with None for all."""
        self._idle = 0
        self._set(paths)

    def count_a_batch(self) -> None:
        self._idle += 1
        if self._idle == _PATIENCE:
            self._set(())

    def arrays(self, data: Any, is_samples: bool) -> Arrays:
        """Copies from a list of samples, or from a batch, since a step or a collate function may change it in place."""
        codes, arrays = self._codes.tolist(), {}
        if codes[0] != _NONE:
            for path, leaf in leaves(data[0] if is_samples else data, whole_lists=True):
                with suppress(LookupError, TypeError, ValueError, RuntimeError):  # then it is no label
                    if _may_be_labels(leaf if is_samples else leaf[0]) if codes[0] == _ALL else _code(path) in codes:
                        arrays[path] = _joined([follow(each, path) for each in data]) if is_samples else _copy(leaf)
        return {path: array for path, array in arrays.items() if array.shapes.shape[1] and len(array.values)}

    def _set(self, paths: Collection[Path] | None) -> None:
        if paths != self._paths:
            codes = [_ALL] if paths is None or len(paths) > _MOST_PATHS else list(map(_code, paths))
            self._codes.numpy()[:] = codes + [_NONE] * (_MOST_PATHS - len(codes))
            self._paths = paths


def _code(path: Path) -> int:
    return 1 + zlib.crc32(repr(path).encode())


def _may_be_labels(values: Any) -> bool:
    """One sample's. A large array of fractions is an image, which would be costly to copy out of every worker."""
    if not hasattr(values, "__len__") or isinstance(values, str):
        return False
    if getattr(values, "ndim", 1) < 2 or not getattr(values, "is_cpu", True) or math.prod(values.shape) < _LARGE:
        return True
    array = _numbers(values)
    return array.dtype.kind != "f" or np.mean(array.flat[:: array.size // 100] % 1 == 0) > 0.25


def _copy(field: Any) -> Array:
    if isinstance(field, Tensor) and not field.is_cpu:
        values: Any = to_host(_readable(field).flatten())
    else:
        field = _numbers(field)
        values = field.flatten()
    return Array(values, np.tile(np.array(field.shape[1:], np.int64), (len(field), 1)))


def _joined(fields: list) -> Array:
    arrays = list(map(_numbers, fields))
    return Array(np.concatenate(arrays, None), np.array([array.shape for array in arrays], np.int64))


def _numbers(field: Any) -> np.ndarray:
    array = _readable(field).numpy() if isinstance(field, Tensor) else np.asarray(field)
    if array.dtype.kind not in "biuf":
        raise TypeError
    return array


def _readable(field: Tensor) -> Tensor:
    return field.detach().float() if field.dtype == torch.bfloat16 else field.detach()
