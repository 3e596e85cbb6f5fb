"""The primitive on a GPU: picks a tiling for the tensors' layout and launches the Triton kernels."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rational_info.kernels import gpu_kernels
from rational_info.kernels.layout import Strided, is_image, run_length, strided
from rational_info.kernels.request import TALLIES, LabelInformation, Request, statistics_for, working_dtype

_VECTOR = 8  # elements in the widest access: 16 bytes of bfloat16
_FEW_CLASSES = 32


class Tiling(NamedTuple):
    rows: int
    block: int
    warps: int
    align: int = 1
    shift: bool = False
    steps: int = 1
    flat: bool = False


def forward(logits: Tensor, target: Tensor, request: Request, keep: bool) -> tuple[tuple[Tensor, ...], Tensor | None]:
    dtype, classes, shape = working_dtype(logits), logits.shape[1], logits.shape[:1] + logits.shape[2:]
    positions = logits.numel() // classes
    source, labels = strided(logits), _labels(target)
    prior = (None, None) if request.prior is None else _arguments(strided(request.prior.expand(logits.shape)))
    tiling = forward_tiling(classes, source[1:], labels[1])
    programs = -(-positions // tiling.rows)
    if request.output in ("sum", "mean"):
        outputs: tuple[Tensor, ...] = (logits.new_empty((2, programs), dtype=dtype),)
    else:
        outputs = tuple([logits.new_empty(shape, dtype=dtype) for _ in range(3 if request.output == "parts" else 1)])
    statistics = statistics_for(logits, target, request) if keep else None
    _launch(
        gpu_kernels.forward, programs, tiling.warps, *_arguments(source), *labels, *prior, _weight(request),
        outputs, statistics, positions, _run(logits, positions), request.ignore_index, request.smoothing, request.scale,
        classes, "mean" if request.output == "sum" else request.output, request.relative, request.smoothing > 0,
        tiling.rows, tiling.block, tiling.align, tiling.shift, tiling.steps,
    )  # fmt: skip
    return outputs, statistics


def backward(logits: Tensor, target: Tensor, request: Request, statistics: Tensor, upstream: Tensor) -> Tensor:
    classes = logits.shape[1]
    positions = logits.numel() // classes
    source, labels, run = strided(logits), _labels(target), _run(logits, positions)
    gradient = strided(torch.empty_like(source.tensor))
    tiling = backward_tiling(classes, run, source[1:], gradient[1:], labels[1])
    if tiling.flat:
        programs = -(-logits.numel() // (tiling.rows * tiling.block))
    else:
        columns = classes + tiling.align - 1 if tiling.shift else classes
        programs = -(-positions // tiling.rows) * -(-columns // tiling.block)
    _launch(
        gpu_kernels.backward, programs, tiling.warps, *_arguments(source), *labels, *_arguments(gradient),
        _weight(request), upstream, statistics, positions, run, request.ignore_index, request.smoothing, request.scale,
        classes, upstream.numel() == 1, request.smoothing > 0,
        tiling.rows, tiling.block, tiling.align, tiling.shift, tiling.flat,
    )  # fmt: skip
    return gradient.tensor.view(logits.shape)


def tally(state: Tensor, parts: LabelInformation, target: Tensor, classes: int, ignore_index: int) -> None:
    rows, positions = 2048, target.numel()
    bins = max(32, _power_of_two(classes + 1)) if classes < 256 else 0  # one more, for the ignored labels
    _launch(
        gpu_kernels.tally,
        -(-positions // rows),
        4,
        state,
        tuple(parts),
        target,
        positions,
        ignore_index,
        classes,
        bins,
        rows,
    )


def probe() -> None:
    """Build and run a small kernel, raising whatever keeps Triton from working here."""
    state = torch.zeros(TALLIES + 1, dtype=torch.float64, device="cuda")
    tally(state, LabelInformation(*state[:3, None].float()), state[:1].long(), 1, -100)


Strides = tuple[int, ...]


# The sizes below come from sweeps on an H100.
@lru_cache(maxsize=256)
def forward_tiling(classes: int, logits: Strides, target: Strides | None) -> Tiling:
    if is_image(logits) or (classes < _FEW_CLASSES and classes % _VECTOR):
        return Tiling(128, 1, 4, steps=min(classes, 24))  # a thread for each position, so threads exchange nothing
    tiling = _along_classes(classes, logits, target)
    is_vocabulary = classes >= 1 << 15 and tiling.align == _VECTOR and not tiling.shift
    return tiling._replace(block=8192, warps=8) if is_vocabulary else tiling


@lru_cache(maxsize=256)
def backward_tiling(classes: int, run: int | None, logits: Strides, *others: Strides | None) -> Tiling:
    if is_image(logits):
        return Tiling(128, min(_power_of_two(classes), 32), 4)
    dense = (0 if run is None else run * classes, 1, classes)
    if classes < _FEW_CLASSES and classes % _VECTOR and all(strides in (dense, None) for strides in (logits, *others)):
        return Tiling(1, 1024, 4, flat=True)
    return _along_classes(classes, logits, *others)


def _along_classes(classes: int, *operands: Strides | None) -> Tiling:
    if classes <= 1024:  # one warp needs no shared memory to sum a row
        tiling = Tiling(min(1024 // _power_of_two(classes), 128), _power_of_two(classes), 1)
    else:
        tiling = Tiling(1, 1024, 2) if classes < 8192 else Tiling(1, 2048, 4)
    known = [strides for strides in operands if strides is not None]
    if any(klass != 1 for _, klass, _ in known):
        return tiling
    remainders = {(outer % _VECTOR, inner % _VECTOR) for outer, _, inner in known}
    align = math.gcd(_VECTOR, tiling.block, *(remainder for pair in remainders for remainder in pair))
    if align < _VECTOR and classes >= 8192 and len(remainders) == 1:  # equally misaligned, as with GPT-2's 50,257
        return tiling._replace(align=_VECTOR, shift=True)
    return tiling._replace(align=align)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _arguments(operand: Strided) -> tuple[Tensor, Strides]:
    return operand.tensor, operand[1:]


def _labels(target: Tensor) -> tuple[Tensor, Strides | None]:
    return _arguments(strided(target)) if target.is_floating_point() else (target.contiguous(), None)


def _weight(request: Request) -> Tensor | None:
    return None if request.weight is None else request.weight.contiguous()


def _run(logits: Tensor, positions: int) -> int | None:
    """None when one run holds every position, which spares the kernels a division."""
    run = run_length(logits)
    return None if run == positions else run


def _launch(kernel: Any, programs: int, warps: int, *arguments: Any) -> None:
    with torch.cuda.device(arguments[0].get_device()):
        kernel[programs,](*arguments, num_warps=warps, sanitize_overflow=False)
