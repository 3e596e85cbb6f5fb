"""The primitive for yes-or-no labels on the CPU: picks a Numba kernel and hands it the tensors."""

import ctypes
import math
import struct
from functools import cache
from typing import Any

import torch
from torch import Tensor

from rational_info.kernels import binary_kernels
from rational_info.kernels.binary_kernels import GRAIN, RUN, Variant
from rational_info.kernels.cpu import DTYPES, address, as_callable, large_like, spread
from rational_info.kernels.request import LabelInformation, Request, working_dtype
from rational_info.kernels.simd import WIDTH

_JOB = struct.Struct("Q2qd6Q" + "Qq" * 4)  # binary_kernels.Job
_TALLY = struct.Struct("5Q4q")
_TARGETS = DTYPES | {torch.bool: "uint8", torch.uint8: "uint8"}


def forward(
    logits: Tensor, target: Tensor, request: Request, with_gradient: bool
) -> tuple[tuple[Tensor, ...], Tensor | None]:
    """The outputs and, if asked, a reduced loss's gradient. For float16 logits it is float32, to be scaled first."""
    logits, dtype, output = _dense(logits, DTYPES), working_dtype(logits), request.output
    gradient = large_like(logits) if with_gradient else None
    if output in ("sum", "mean"):
        sums = logits.new_empty(-(-logits.numel() // GRAIN), dtype=dtype)
        _launch(logits, target, request, output, (sums,), gradient)
        return (sums.sum(),), gradient
    outputs = tuple(large_like(logits, dtype) for _ in range(3 if output == "parts" else 1))
    _launch(logits, target, request, output, outputs)
    return outputs, None


def backward(logits: Tensor, target: Tensor, request: Request, upstream: Tensor) -> Tensor:
    logits = _dense(logits, DTYPES)
    gradient = large_like(logits)
    _launch(logits, target, request._replace(prior=None), None, (), gradient, upstream)
    return gradient


def tally(state: Tensor, parts: LabelInformation, target: Tensor, ignore_index: int) -> None:
    target, shape = _dense(target, _TARGETS), target.shape
    tensors = state, *map(Tensor.contiguous, parts), target
    sizes = target.numel(), shape[1] if len(shape) > 1 else 1, math.prod(shape[2:])
    kernel = _tally_kernel(DTYPES[parts.total.dtype], _TARGETS[target.dtype])
    kernel(_TALLY.pack(*map(Tensor.data_ptr, tensors), *sizes, ignore_index))


@cache
def _kernel(*variant: Any) -> Any:
    return as_callable(binary_kernels.measure(Variant(*variant)))


@cache
def _tally_kernel(dtype: str, target: str) -> Any:
    return as_callable(binary_kernels.tally(dtype, target))


def _dense(tensor: Tensor, dtypes: dict[torch.dtype, str]) -> Tensor:
    return (tensor if tensor.dtype in dtypes else tensor.float()).contiguous()


def _cycle(operand: Tensor, logits: Tensor) -> Tensor:
    """Values that give the broadcast operand if they are repeated end to end."""
    if operand.shape != logits.shape or not operand.is_contiguous():
        operand = operand.expand(logits.shape)
        while operand.ndim and not operand.stride(0):
            operand = operand[0]
        operand = operand.contiguous()
    if (period := operand.numel()) < RUN and logits.numel() > RUN * period // WIDTH:  # or few vectors would be whole
        operand = operand.view(1, -1).expand(WIDTH * -(-RUN // (WIDTH * period)), -1).contiguous()
    dtype = working_dtype(logits)
    return operand if operand.dtype == dtype else operand.to(dtype)


def _launch(
    logits: Tensor,
    target: Tensor,
    request: Request,
    output: str | None,
    outputs: tuple[Tensor, ...],
    gradient: Tensor | None = None,
    upstream: Tensor | None = None,
) -> None:
    """Pack a `binary_kernels.Job` and run it."""
    target, size = _dense(target, _TARGETS), logits.numel()
    operands = request.prior, request.weight, request.pos_weight, upstream
    cycles = [None if operand is None else _cycle(operand, logits) for operand in operands]
    kernel = _kernel(
        DTYPES[logits.dtype], _TARGETS[target.dtype], "sum" if output == "mean" else output, gradient is not None,
        request.output == "parts", *[cycle is not None for cycle in cycles],
    )  # fmt: skip
    progress = ctypes.c_int64()
    job = _JOB.pack(
        ctypes.addressof(progress), size, request.ignore_index, 1 / size if request.output == "mean" else request.scale,
        *map(address, (logits, target, gradient, *outputs, None, None, None)[:6]),
        *[field for cycle in cycles for field in ((0, 0) if cycle is None else (cycle.data_ptr(), cycle.numel()))],
    )  # fmt: skip
    spread(kernel, job, 1 if size < 2 * GRAIN else torch.get_num_threads())
