"""How the Triton kernels cut a batch into tiles. The sizes come from sweeps on an H100."""

import math
from functools import lru_cache
from typing import NamedTuple

from rational_info.kernels.layout import Strides, is_image

_VECTOR = 8  # elements in the widest access: 16 bytes of bfloat16


class Tiling(NamedTuple):
    rows: int
    block: int
    warps: int
    align: int = 1  # every tile's rows start at a multiple of this many elements
    shift: bool = False  # they do so only because they start early
    steps: int = 1


@lru_cache(maxsize=256)
def forward_tiling(classes: int, logits: Strides, target: Strides | None) -> Tiling:
    if is_image(logits) or (classes < 64 and classes % _VECTOR):
        return Tiling(128, 1, 4, steps=min(classes, 24))  # a thread for each position, so threads exchange nothing
    tiling = _along_classes(classes, logits, target)
    is_vocabulary = classes >= 1 << 15 and tiling.align == _VECTOR and not tiling.shift
    return tiling._replace(block=8192, warps=8) if is_vocabulary else tiling


@lru_cache(maxsize=256)
def backward_tiling(classes: int, logits: Strides, gradient: Strides, target: Strides | None) -> Tiling:
    if is_image(logits):
        return Tiling(128, min(power_of_two(classes), 32), 4)
    return _along_classes(classes, logits, gradient, target)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _along_classes(classes: int, *operands: Strides | None) -> Tiling:
    known = [strides for strides in operands if strides is not None]
    adjacent = all(klass == 1 for _, klass, _ in known)
    remainders = {(outer % _VECTOR, inner % _VECTOR) for outer, _, inner in known}
    block = min(power_of_two(classes), 1024 if classes < 8192 else 2048)
    align = math.gcd(_VECTOR, block, *(remainder for pair in remainders for remainder in pair)) if adjacent else 1
    if classes <= 1024:  # one warp needs no shared memory to sum a row
        return Tiling(min(1024 // block, 8 if block == 64 and align == 1 else 128), block, 1, align)
    # Rows of an odd length, like GPT-2's 50,257, can be shifted if all operands are misaligned alike.
    shift = adjacent and align < _VECTOR and classes >= 8192 and len(remainders) == 1
    return Tiling(1, block, block // 512, _VECTOR if shift else align, shift)
