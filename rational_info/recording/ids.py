"""Sample ids: integers, or strings."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rational_info.recording.pipeline import to_host

#: Ids that the caller can no longer change. A tensor's values may still be on their way from a GPU.
HeldIds = np.ndarray | Tensor
#: A sampler's list of integers stays one until many are joined, which takes far less of each step.
Indices = HeldIds | list[int]


def hold_ids(ids: Any) -> HeldIds:
    """A copy of integers or strings. A copy of that copy could be made before its values have arrived."""
    if _are_integers(ids):
        try:
            return np.frombuffer(struct.pack(f"{len(ids)}q", *ids), np.int64)  # thrice as quick as np.array
        except struct.error:
            raise TypeError("ids must be all integers or all strings, and integers must fit in 64 bits.") from None
    if isinstance(ids, Tensor):
        if not ids.is_floating_point():
            return to_host(ids.contiguous())  # so that reshaping it does not read it
    else:
        array = np.array(ids)
        if array.dtype.kind in "iu" or not array.size:
            return array.astype(np.int64, copy=False)
        array = np.array(ids, dtype=object)
        if all(isinstance(each, str) for each in array.flat):
            return array
        if all(isinstance(each, int | np.integer) for each in array.flat):
            return array.astype(np.int64)
    found = ids.dtype if isinstance(ids, Tensor) else sorted({type(each).__name__ for each in array.flat})
    raise TypeError(f"ids must be all integers or all strings, not {found}.")


def hold_indices(indices: Any) -> Indices:
    return indices.copy() if _are_integers(indices) else hold_ids(indices)


def join_ids(pieces: Sequence[Indices]) -> np.ndarray:
    held = [hold_ids(piece) if isinstance(piece, list) else piece for piece in pieces]
    arrays = [piece.long().numpy() if isinstance(piece, Tensor) else piece for piece in held]
    check_same_kind(arrays)
    return np.concatenate(arrays)


def _are_integers(ids: Any) -> bool:
    return type(ids) is list and bool(ids) and type(ids[0]) is int


def check_same_kind(arrays: Sequence[np.ndarray]) -> None:
    if len({array.dtype for array in arrays}) > 1:
        raise TypeError("ids must be all integers or all strings, but they have changed from one to the other.")
