"""The primitive on the CPU: picks a Numba kernel, hands it the tensors and spreads it over threads."""

import ctypes
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from rational_info.kernels import cpu_kernels
from rational_info.kernels.cpu_kernels import Variant
from rational_info.kernels.layout import Strided, is_image, run_length, strided
from rational_info.kernels.request import LabelInformation, Request, statistics_for, working_dtype
from rational_info.kernels.simd import WIDTH

DTYPES = {torch.float32: "float32", torch.float64: "float64", torch.bfloat16: "bfloat16", torch.int64: "int64"}
_JOB = struct.Struct("Q5q2d2Q" + "Q3q" * 3 + "3Qq")  # cpu_kernels.Job
_TALLY = struct.Struct("5Q3q")
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_PROGRESS = ctypes.c_int64 * 2
_ABSENT = (0, 0, 0, 0)

# With fewer classes, a lane for each position wins. Forward pays more to sum along lanes than backward to idle them.
_ALONG_FROM_FORWARD, _ALONG_FROM_BACKWARD = 80, 10
_GRAIN = 1 << 15  # logits that a thread claims at a time
_HUGE = 1 << 22  # bytes from which NumPy asks for huge pages

# PyTorch's OpenMP threads spin for a while after each operation, so threads of our own would compete with them.
_on_torch_threads = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _on_torch_threads is not None:
    _on_torch_threads.argtypes = _KERNEL, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint
    _on_torch_threads.restype = None


def forward(logits: Tensor, target: Tensor, request: Request, keep: bool) -> tuple[tuple[Tensor, ...], Tensor | None]:
    shape, dtype, parts = logits.shape, working_dtype(logits), request.output == "parts"
    statistics = statistics_for(logits, target, request) if keep else None
    if request.output in ("sum", "mean"):
        terms = logits.new_empty((2, logits.numel() // shape[1]), dtype=dtype)
        outputs: tuple[Tensor, ...] = (terms,)
        addresses = terms.data_ptr(), terms.data_ptr() + terms.nbytes // 2, 0
    else:
        first = logits.new_empty((shape[0], *shape[2:]), dtype=dtype)
        second = torch.empty_like(first)
        outputs = (first, second, torch.empty_like(first)) if parts else (first, second)
        addresses = first.data_ptr(), second.data_ptr(), outputs[-1].data_ptr()
    prior = None if request.prior is None else _operand(request.prior.expand(shape))
    build = partial(_forward_kernel, prior and DTYPES[prior.tensor.dtype], parts, request.relative)
    _launch(build, _ALONG_FROM_FORWARD, _operand(logits), target, request, statistics, prior, (*addresses, keep))
    return outputs, statistics


def backward(logits: Tensor, target: Tensor, request: Request, statistics: Tensor, upstream: Tensor) -> Tensor:
    source = _operand(logits)
    gradient = large_like(source.tensor)
    arguments = upstream.data_ptr(), 0, 0, upstream.numel() > 1
    _launch(_backward_kernel, _ALONG_FROM_BACKWARD, source, target, request, statistics, strided(gradient), arguments)
    return gradient if source.tensor is logits else gradient.view(logits.shape).to(logits.dtype)


def tally(state: Tensor, parts: LabelInformation, target: Tensor, classes: int, ignore_index: int) -> None:
    addresses = map(Tensor.data_ptr, (state, *parts, target))
    _tally_kernel(parts.total.dtype)(_TALLY.pack(*addresses, target.numel(), classes, ignore_index))


def probe() -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set.")


@cache
def _forward_kernel(prior: str | None, parts: bool, relative: bool, *common: Any) -> Any:
    return as_callable(cpu_kernels.forward(Variant._make((*common, prior, parts, relative))))


@cache
def _backward_kernel(*common: Any) -> Any:
    return as_callable(cpu_kernels.backward(Variant(*common)))


@cache
def _tally_kernel(dtype: torch.dtype) -> Any:
    return as_callable(cpu_kernels.tally(DTYPES[dtype]))


def as_callable(compiled: Any) -> Any:
    kernel = _KERNEL(compiled.address)
    kernel.code = compiled  # type: ignore[attr-defined]  # keeps it alive
    return kernel


def _operand(tensor: Tensor) -> Strided:
    return strided(tensor if tensor.dtype in DTYPES else tensor.float())  # not every CPU can convert float16


def large_like(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Like `empty_like`. Huge pages spare a large tensor most of its page faults, which cost more than filling it."""
    if like.nbytes < _HUGE:
        return torch.empty_like(like, dtype=dtype)
    layout = torch.empty_like(like, dtype=dtype, device="meta")
    memory = torch.from_numpy(np.empty(layout.nbytes + 64, np.uint8))
    start = -memory.data_ptr() % 64 // layout.element_size()
    return like.new_empty(0, dtype=dtype).set_(memory.untyped_storage(), start, like.shape, layout.stride())


def _launch(
    build: Callable,
    along_from: int,
    logits: Strided,
    target: Tensor,
    request: Request,
    statistics: Tensor | None,
    extra: Strided | None,
    arguments: tuple[int, ...],
) -> None:
    """Pack a `cpu_kernels.Job` and run it. Lanes go along the classes if there are `along_from` of them or more."""
    source = logits.tensor
    run, classes, size = run_length(source), source.shape[1], source.numel()
    labels = _operand(target) if target.is_floating_point() else Strided(target.contiguous(), 0, 0, 0)
    weight = None if request.weight is None else request.weight.contiguous()
    along = classes >= along_from and (not is_image(logits[1:]) or run < WIDTH // 2)
    kernel = build(DTYPES[source.dtype], DTYPES[labels.tensor.dtype], along, weight is not None, request.smoothing > 0)
    grain = max(1, _GRAIN // classes) if along else -(-_GRAIN // (classes * WIDTH)) * WIDTH
    progress = _PROGRESS()
    job = _JOB.pack(
        ctypes.addressof(progress), grain, size // classes, run, classes,
        request.ignore_index, request.smoothing, request.scale, address(weight), address(statistics),
        source.data_ptr(), *logits[1:], labels.tensor.data_ptr(), *labels[1:],
        *((extra.tensor.data_ptr(), *extra[1:]) if extra else _ABSENT), *arguments,
    )  # fmt: skip
    spread(kernel, job, 1 if size < 2 * _GRAIN else torch.get_num_threads())
    if progress[1]:
        raise IndexError("A label is out of bounds.")


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def spread(kernel: Any, job: bytes, threads: int) -> None:
    """Run the kernel on every thread. It shares out the work by itself."""
    if threads == 1:
        kernel(job)
    elif _on_torch_threads is not None:
        _on_torch_threads(kernel, job, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(kernel, [job] * threads))
