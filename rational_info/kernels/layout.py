"""How the fused kernels address a tensor of shape (N, K, ...)."""

from typing import NamedTuple

from torch import Tensor

Strides = tuple[int, ...]  # a `Strided`'s three


class Strided(NamedTuple):
    """Class k of position p lies at `p // run * outer + k * klass + p % run * inner`, `run` being `run_length`."""

    tensor: Tensor
    outer: int
    klass: int
    inner: int


def run_length(logits: Tensor) -> int:
    """How many consecutive positions lie one stride apart: a sample's own, or else the whole batch."""
    samples, classes = logits.shape[:2]
    per_sample = logits.numel() // (samples * classes)
    return per_sample if per_sample > 1 else samples


def strided(tensor: Tensor) -> Strided:
    """Copies only where the trailing axes cannot be merged, as after cropping an image."""
    if tensor.ndim > 3:
        tensor = tensor.flatten(2)
    strides = tensor.stride()
    if len(strides) == 2 or tensor.shape[2] == 1:
        return Strided(tensor, 0, strides[1], strides[0])
    return Strided(tensor, *strides)


def is_image(strides: Strides) -> bool:
    """Whether positions lie closer together than classes."""
    _, klass, inner = strides
    return klass != 1 and inner < klass
