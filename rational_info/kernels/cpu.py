"""The primitive on the CPU: picks a Numba kernel, hands it the tensors and spreads it over threads."""

import ctypes
import math
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rational_info.kernels import cpu_kernels
from rational_info.kernels.cpu_kernels import Variant
from rational_info.kernels.layout import Strided, run_length, strided
from rational_info.kernels.request import LabelInformation, Request, statistics_for, working_dtype
from rational_info.kernels.simd import WIDTH

_DTYPES = {torch.float32: "float32", torch.float64: "float64", torch.bfloat16: "bfloat16", torch.int64: "int64"}
_JOB = struct.Struct("Q5q2d2Q" + "Q3q" * 3 + "3Qq")  # cpu_kernels.Job
_TALLY = struct.Struct("5Q3q")
_PROGRESS = ctypes.c_int64 * 2
_ABSENT = (0, 0, 0, 0)

_GRAIN = 1 << 15  # logits that a thread claims at a time
_HUGE = 1 << 22  # bytes from which NumPy asks for huge pages

# PyTorch's OpenMP threads spin for a while after each operation, so threads of our own would compete with them.
_on_torch_threads = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _on_torch_threads is not None:
    _on_torch_threads.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint
    _on_torch_threads.restype = None


def forward(logits: Tensor, target: Tensor, request: Request, keep: bool) -> tuple[tuple[Tensor, ...], Tensor | None]:
    dtype, parts = working_dtype(logits), request.output == "parts"
    positions = logits.shape[:1] + logits.shape[2:]
    statistics = statistics_for(logits, target, request) if keep else None
    if request.output in ("sum", "mean"):
        terms = logits.new_empty((2, math.prod(positions)), dtype=dtype)
        outputs: tuple[Tensor, ...] = (terms,)
        pointers = terms.data_ptr(), terms.data_ptr() + terms.nbytes // 2, 0
    else:
        outputs = tuple([logits.new_empty(positions, dtype=dtype) for _ in range(3 if parts else 2)])
        pointers = outputs[0].data_ptr(), outputs[1].data_ptr(), outputs[-1].data_ptr()
    prior = None if request.prior is None else _operand(request.prior.expand(logits.shape))
    _launch(cpu_kernels.forward, logits, target, request, statistics, prior, (*pointers, keep), request.scale)
    return outputs, statistics


def backward(
    logits: Tensor, target: Tensor, request: Request, statistics: Tensor, upstream: Tensor, scale: float
) -> Tensor:
    gradient = _gradient_for(_operand(logits).tensor)
    arguments = upstream.data_ptr(), 0, 0, upstream.numel() > 1
    _launch(cpu_kernels.backward, logits, target, request, statistics, strided(gradient), arguments, scale)
    return gradient.view(logits.shape).to(logits.dtype)


def tally(state: Tensor, parts: LabelInformation, target: Tensor, classes: int, ignore_index: int) -> None:
    pointers = [tensor.data_ptr() for tensor in (state, *parts, target)]
    kernel = cpu_kernels.tally(_DTYPES[parts.total.dtype])
    _function(kernel)(_TALLY.pack(*pointers, target.numel(), classes, ignore_index))


def _operand(tensor: Tensor) -> Strided:
    return strided(tensor if tensor.dtype in _DTYPES else tensor.float())  # not every CPU can convert float16


def _gradient_for(logits: Tensor) -> Tensor:
    """Like `empty_like`. Huge pages spare a large gradient most of its page faults, which cost more than filling it."""
    if logits.nbytes < _HUGE:
        return torch.empty_like(logits)
    memory = torch.from_numpy(np.empty(logits.nbytes + 64, np.uint8))
    start = -memory.data_ptr() % 64 // logits.element_size()
    strides = torch.empty_like(logits, device="meta").stride()
    return logits.new_empty(0).set_(memory.untyped_storage(), start, logits.shape, strides)


def _launch(
    build: Any,
    logits: Tensor,
    target: Tensor,
    request: Request,
    statistics: Tensor | None,
    extra: Strided | None,
    arguments: tuple[int, ...],
    scale: float,
) -> None:
    source, run, classes, size = _operand(logits), run_length(logits), logits.shape[1], logits.numel()
    labels = _operand(target) if target.is_floating_point() else Strided(target.contiguous(), 0, 0, 0)
    weight = None if request.weight is None else request.weight.contiguous()
    along = classes >= _ALONG[build] and (
        source.klass == 1 or (source.inner != 1 and source.klass < source.inner) or run < WIDTH // 2
    )
    variant = Variant(
        _DTYPES[source.tensor.dtype],
        _DTYPES[labels.tensor.dtype],
        None,
        along,
        weight is not None,
        request.smoothing > 0,
    )
    if build is cpu_kernels.forward:
        prior = extra and _DTYPES[extra.tensor.dtype]
        variant = Variant(*variant[:2], prior, *variant[3:6], request.output == "parts", request.relative)
    grain = max(1, _GRAIN // classes) if along else -(-_GRAIN // (classes * WIDTH)) * WIDTH
    progress = _PROGRESS()
    job = _JOB.pack(
        ctypes.addressof(progress), grain, size // classes, run, classes, request.ignore_index, request.smoothing, scale,
        0 if weight is None else weight.data_ptr(), 0 if statistics is None else statistics.data_ptr(),
        *_fields(source), *_fields(labels), *(_fields(extra) if extra else _ABSENT), *arguments,
    )  # fmt: skip
    _spread(build(variant), job, min(torch.get_num_threads(), size // _GRAIN))
    if progress[1]:
        raise IndexError("A label is out of bounds.")


_ALONG = {cpu_kernels.forward: 12, cpu_kernels.backward: 5}


def _fields(operand: Strided) -> tuple[int, ...]:
    return operand.tensor.data_ptr(), *operand[1:]


_function = __import__("functools").cache(lambda kernel: ctypes.CFUNCTYPE(None, ctypes.c_char_p)(kernel.address))


def _spread(kernel: Any, job: bytes, threads: int) -> None:
    """Run the kernel on each of `threads` threads, among which it shares out the work by itself."""
    if threads < 2:
        _function(kernel)(job)
    elif _on_torch_threads is not None:
        _on_torch_threads(kernel.address, job, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_function(kernel), [job] * threads))
