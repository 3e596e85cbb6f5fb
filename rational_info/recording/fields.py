"""The parts of a batch, or of its samples, that could be the labels."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from rational_info.recording.pipeline import to_host

Path = tuple
#: A number for each sample (N,), a vector for each that may be a soft label (N, K), or a string for each.
Fields = dict[Path, Tensor | list[str]]

_DEEPEST = 4
_LONGEST_TUPLE = 64


def leaves(value: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    """What tuples, lists, mappings and objects' attributes hold, and the way to it. A list of strings is a leaf."""
    if isinstance(value, (list, tuple)):
        if path and value and isinstance(value[0], str):
            return [(path, value)]
        items: Any = enumerate(value[:_LONGEST_TUPLE])
    elif isinstance(value, (Tensor, np.ndarray, np.generic, int, float, str)):
        return [(path, value)]
    else:
        items = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items()
    found = []
    for key, item in items:
        if type(item) is Tensor:  # spares a call, on every step's path
            found.append(((*path, key), item))
        elif len(path) < _DEEPEST:
            found += leaves(item, (*path, key))
    return found


def holds(batch: Any, tensor: Tensor) -> bool:
    """Whether the tensor is the batch's own, or a view of it."""
    return any(leaf is tensor or leaf is tensor._base for _, leaf in leaves(batch))


def fields_of_batch(batch: Any) -> Fields:
    """Numbers are copied, since a step may change them in place. Vectors are many, and are not."""
    fields: Fields = {}
    for path, leaf in leaves(batch):
        if not isinstance(leaf, Tensor):
            if isinstance(leaf, (list, tuple)):
                fields[path] = list(leaf)
            if not (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf" and leaf.ndim <= 2):
                continue
            leaf = torch.from_numpy(leaf.astype(np.float64))
        if leaf.layout is not torch.strided or leaf.is_nested:
            continue
        if (ndim := leaf.ndim) == 1:
            fields[path] = to_host(leaf)
        elif ndim and leaf.numel() == leaf.shape[0]:
            fields[path] = to_host(leaf.flatten())
        elif ndim == 2:
            fields[path] = leaf
    return fields


def fields_before_collation(data: Any, is_samples: bool) -> dict[Path, Any]:
    """The fields of what a collate function is given, for `received` to unpack.

    They may have to leave a worker, which costs least as NumPy arrays and with no vectors that are not soft labels.
    """
    packed: dict[Path, Any] = {}
    for path, field in fields_of_batch(_columns(data) if is_samples else data).items():
        if isinstance(field, Tensor) and field.ndim == 2 and not _may_be_a_label(field[0]):
            continue
        if isinstance(field, Tensor) and get_worker_info() is not None:
            packed[path] = field.detach().double().numpy().copy()
        else:  # a collate function may mix soft labels in place
            packed[path] = field.clone() if isinstance(field, Tensor) and field.ndim == 2 else field
    return packed


def received(packed: dict[Path, Any]) -> Fields:
    return {path: torch.from_numpy(each) if isinstance(each, np.ndarray) else each for path, each in packed.items()}


def _columns(samples: list) -> dict[Path, Any]:
    columns: dict[Path, Any] = {}
    for path, first in leaves(samples[0]):
        if isinstance(first, list | tuple) or not _may_be_a_label(first):
            continue
        with suppress(LookupError, TypeError, ValueError, RuntimeError):  # what differs between samples is no label
            values = samples
            for key in path:
                is_attribute = not isinstance(values[0], list | tuple | Mapping)
                values = [(vars(value) if is_attribute else value)[key] for value in values]
            stack: Any = list if isinstance(first, str) else torch.stack if isinstance(first, Tensor) else np.array
            columns[path] = stack(values)
    return columns


def _may_be_a_label(value: Any) -> bool:
    """One value, or a vector that sums to 1. On a GPU, where the sum would be waited for, any vector."""
    shape = getattr(value, "shape", ())
    if math.prod(shape) == 1:
        return True
    return len(shape) == 1 and (not getattr(value, "is_cpu", True) or abs(float(value.sum()) - 1) < 0.02)
