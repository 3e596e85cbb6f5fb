"""The primitive on a GPU: allocates the results and launches the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from rational_info.kernels import gpu_kernels
from rational_info.kernels.gpu_tiling import backward_tiling, forward_tiling, power_of_two
from rational_info.kernels.layout import Strides, run_length, strided
from rational_info.kernels.request import TALLIES, LabelInformation, Request, statistics_for, working_dtype

_compiled: dict[tuple, Any] = {}
_MOST_COMPILED = 4096


def forward(logits: Tensor, target: Tensor, request: Request, keep: bool) -> tuple[tuple[Tensor, ...], Tensor | None]:
    shape, dtype, output = logits.shape, working_dtype(logits), "mean" if request.output == "sum" else request.output
    classes, positions = shape[1], logits.numel() // shape[1]
    (source, source_strides), (labels, label_strides) = _operand(logits), _labels(target)
    prior, prior_strides = (None, None) if request.prior is None else _operand(request.prior.expand(shape))
    tiling = forward_tiling(classes, source_strides, label_strides)
    programs = -(-positions // tiling.rows)
    first = logits.new_empty((2, programs) if output == "mean" else (shape[0], *shape[2:]), dtype=dtype)
    outputs = (first, torch.empty_like(first), torch.empty_like(first)) if output == "parts" else (first, None, None)
    statistics = statistics_for(logits, target, request) if keep else None
    _launch(
        gpu_kernels.forward, programs, tiling.warps,
        (source, labels, prior, _weight(request), statistics, *outputs),
        (request.smoothing, request.scale),
        (
            source_strides, label_strides, prior_strides, positions, _run(logits, positions), request.ignore_index,
            classes, output, request.relative, request.smoothing > 0,
            tiling.rows, tiling.block, tiling.align, tiling.shift, tiling.steps,
        ),
    )  # fmt: skip
    return tuple([tensor for tensor in outputs if tensor is not None]), statistics


def backward(logits: Tensor, target: Tensor, request: Request, statistics: Tensor, upstream: Tensor) -> Tensor:
    classes, positions = logits.shape[1], logits.numel() // logits.shape[1]
    (source, source_strides), (labels, label_strides) = _operand(logits), _labels(target)
    gradient, gradient_strides = _operand(torch.empty_like(source))
    tiling = backward_tiling(classes, source_strides, gradient_strides, label_strides)
    columns = classes + tiling.align - 1 if tiling.shift else classes
    _launch(
        gpu_kernels.backward, -(-positions // tiling.rows) * -(-columns // tiling.block), tiling.warps,
        (source, labels, gradient, _weight(request), statistics, upstream),
        (request.smoothing, request.scale),
        (
            source_strides, label_strides, gradient_strides, positions, _run(logits, positions), request.ignore_index,
            classes, upstream.numel() == 1, request.smoothing > 0,
            tiling.rows, tiling.block, tiling.align, tiling.shift,
        ),
    )  # fmt: skip
    return gradient if source is logits else gradient.view(logits.shape)


def tally(state: Tensor, parts: LabelInformation, target: Tensor, classes: int, ignore_index: int) -> None:
    rows, positions = 2048, target.numel()
    bins = max(32, power_of_two(classes + 1)) if classes < 256 else 0  # one more, for the ignored labels
    settings = positions, ignore_index, classes, bins, rows
    _launch(gpu_kernels.tally, -(-positions // rows), 4, (state, *parts, target), (), settings)


def probe() -> None:
    """Build and run a small kernel, raising whatever keeps Triton from working here."""
    state = torch.zeros(TALLIES + 1, dtype=torch.float64, device="cuda")
    tally(state, LabelInformation(*state[:3, None].float()), state[:1].long(), 1, -100)


def _operand(tensor: Tensor) -> tuple[Tensor, Strides]:
    operand = strided(tensor)
    return operand.tensor, operand[1:]


def _labels(target: Tensor) -> tuple[Tensor, Strides | None]:
    return _operand(target) if target.is_floating_point() else (target.contiguous(), None)


def _weight(request: Request) -> Tensor | None:
    return None if request.weight is None else request.weight.contiguous()


def _run(logits: Tensor, positions: int) -> int | None:
    """None when one run holds every position, which spares the kernels a division."""
    run = run_length(logits)
    return None if run == positions else run


def _launch(kernel: Any, programs: int, warps: int, tensors: tuple, floats: tuple, settings: tuple) -> None:
    """Launch with the arguments in that order.

    Triton takes longer to look up its compiled kernel than a small batch takes to run. It specializes a kernel on
    the tensors' dtypes and 16-byte alignment and on the settings, never on floats, so those find it again here.
    """
    device = tensors[0].get_device()
    layouts = [None if tensor is None else (tensor.dtype, tensor.data_ptr() % 16) for tensor in tensors]
    key, arguments = (id(kernel), device, warps, settings, *layouts), (*tensors, *map(float, floats), *settings)
    with torch.cuda._DeviceGuard(device):
        if (compiled := _compiled.get(key)) is not None:
            compiled[programs, 1, 1](*arguments)
            return
        if len(_compiled) > _MOST_COMPILED:
            _compiled.clear()
        _compiled[key] = kernel[programs,](*arguments, num_warps=warps, sanitize_overflow=False)
