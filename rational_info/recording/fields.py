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
_MOST_NUMBERS = 8  # a longer list of them, such as a text's tokens, is input


def leaves(value: Any, path: Path = (), whole_lists: bool = False) -> list[tuple[Path, Any]]:
    """What tuples, lists, mappings and objects' attributes hold, and the way to it.

    A list of strings is a leaf, and with `whole_lists` so is one of numbers.
    """
    if isinstance(value, Tensor | np.ndarray | np.generic | int | float | str):
        return [(path, value)]
    if isinstance(value, list | tuple):
        if path and value and isinstance(value[0], (str, int, float) if whole_lists else str):
            return [(path, value)]
        if path and len(value) > _MOST_NUMBERS and isinstance(value[0], int | float):
            return []
        items: Any = enumerate(value[:_LONGEST_TUPLE])
    else:
        items = _members(value).items()
    if len(path) > _DEEPEST:
        return []
    return [leaf for key, item in items for leaf in leaves(item, (*path, key), whole_lists)]


def holds(batch: Any, tensor: Tensor) -> bool:
    """Whether the tensor is the batch's own, or a view of it. In inference mode, a view does not know its base."""
    tensors = (leaf for _, leaf in leaves(batch) if isinstance(leaf, Tensor))
    return any(torch._C._is_alias_of(each, tensor) for each in tensors)  # type: ignore[attr-defined]


def label_paths(batch: Any) -> list[Path]:
    """The way to each part of a batch that could be its labels."""
    return [path for path, leaf in leaves(batch) if _may_be_labels(leaf)]


def fields_of_batch(batch: Any, paths: list[Path]) -> Fields:
    """Copies, since a step or a collate function may sort or mix its batch in place."""
    fields: Fields = {}
    for path in paths:
        try:
            fields[path] = _copy(follow(batch, path))
        except (LookupError, TypeError):  # what only some batches have is no label
            continue
    return fields


def fields_before_collation(data: Any, is_samples: bool) -> dict[Path, Any]:
    """The fields of what a collate function is given, for `received` to unpack. NumPy leaves a worker quickest."""
    batch = _columns(data) if is_samples else data
    fields = fields_of_batch(batch, label_paths(batch))
    if get_worker_info() is None:
        return fields
    return {path: each.detach().double().numpy() if isinstance(each, Tensor) else each for path, each in fields.items()}


def received(packed: dict[Path, Any]) -> Fields:
    return {path: torch.from_numpy(each) if isinstance(each, np.ndarray) else each for path, each in packed.items()}


def _members(value: Any) -> Any:
    if isinstance(value, (list, tuple, Mapping)):
        return value
    slots = getattr(value, "__slots__", ())
    return getattr(value, "__dict__", None) or {name: getattr(value, name, None) for name in slots}


def follow(value: Any, path: Path) -> Any:
    for key in path:
        value = _members(value)[key]
    return value


def _copy(field: Any) -> Tensor | list[str]:
    if isinstance(field, np.ndarray):
        field = torch.from_numpy(field.astype(np.float64))
    elif not isinstance(field, Tensor):
        return list(field)
    if field.ndim == 1:
        return to_host(field)
    return to_host(field.flatten()) if field.numel() == field.shape[0] else field.clone()


def _columns(samples: list) -> dict[Path, Any]:
    columns: dict[Path, Any] = {}
    for path, first in leaves(samples[0]):
        with suppress(LookupError, TypeError, ValueError, RuntimeError):  # what differs between samples is no label
            if not isinstance(first, list | tuple) and _may_be_a_label(first):
                stack: Any = list if isinstance(first, str) else torch.stack if isinstance(first, Tensor) else np.array
                columns[path] = stack([follow(sample, path) for sample in samples])
    return columns


def _may_be_labels(leaf: Any) -> bool:
    if isinstance(leaf, Tensor):
        is_numbers = leaf.layout is torch.strided and not leaf.is_nested and not leaf.is_complex()
    else:
        is_numbers = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"
    if is_numbers and leaf.ndim and len(leaf):
        return _may_be_a_label(leaf[0])
    return isinstance(leaf, list | tuple)


def _may_be_a_label(value: Any) -> bool:
    """One value, or a vector that sums to 1. On a GPU, where the sum would be waited for, any vector."""
    shape = getattr(value, "shape", ())
    if math.prod(shape) == 1:
        return True
    return len(shape) == 1 and (not getattr(value, "is_cpu", True) or abs(value.sum().item() - 1) < 0.02)
