"""The parts of a batch, or of its samples, that could be the labels."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rational_info.recording.pipeline import to_host

Path = tuple
#: A number for each sample (N,), a vector for each that may be a soft label (N, K), or a string for each.
Fields = dict[Path, Tensor | np.ndarray | list[str]]

_DEEPEST = 4
_LONGEST_TUPLE = 64
_LONGEST_SOFT_LABEL = 1 << 15


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What tuples, lists, mappings and objects' attributes hold, and the way to it."""
    if isinstance(value, Tensor | np.ndarray | Real | str) or _is_names(value, path):
        yield path, value
    elif len(path) < _DEEPEST:
        if isinstance(value, list | tuple):
            items: Any = enumerate(value[:_LONGEST_TUPLE])
        else:
            items = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items()
        for key, item in items:
            yield from leaves(item, (*path, key))


def holds(batch: Any, tensor: Tensor) -> bool:
    """Whether the tensor is the batch's own, or a view of it."""
    return any(leaf is tensor or leaf is tensor._base for _, leaf in leaves(batch))


def fields_of_batch(batch: Any) -> Fields:
    """Numbers are copied, since a step may change them in place. Vectors are many, and are not."""
    fields: Fields = {}
    for path, leaf in leaves(batch):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf" and leaf.ndim <= 2:
            leaf = torch.tensor(np.ascontiguousarray(leaf))
        if isinstance(leaf, list | tuple):
            fields[path] = list(leaf)
        elif isinstance(leaf, Tensor) and leaf.ndim and leaf.layout == torch.strided and not leaf.is_nested:
            if leaf.numel() == leaf.shape[0]:
                fields[path] = to_host(leaf if leaf.ndim == 1 else leaf.flatten())
            elif leaf.ndim == 2:
                fields[path] = leaf
    return fields


def fields_of_samples(samples: list) -> Fields:
    """The same from samples not yet collated, as NumPy arrays, which leave a worker at less cost than tensors."""
    fields: Fields = {}
    for path, first in leaves(samples[0]):
        shape = getattr(first, "shape", ())
        if isinstance(first, list | tuple) or len(shape) > 1 or np.prod(shape) > _LONGEST_SOFT_LABEL:
            continue
        try:
            values = samples
            for key in path:
                is_attribute = not isinstance(values[0], list | tuple | Mapping)
                values = [(vars(value) if is_attribute else value)[key] for value in values]
            if isinstance(first, str):
                fields[path] = values
            else:
                fields[path] = torch.stack(values).numpy(force=True) if isinstance(first, Tensor) else np.array(values)
        except (LookupError, TypeError, ValueError, RuntimeError):
            continue  # it differs in shape or kind between samples, so it is not their label
    return fields


def _is_names(value: Any, path: Path) -> bool:
    return bool(path) and isinstance(value, list | tuple) and bool(value) and isinstance(value[0], str)
