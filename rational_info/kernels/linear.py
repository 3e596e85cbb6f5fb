"""The primitive behind a linear layer, whose logits exist only a slice at a time."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from rational_info.kernels import primitive
from rational_info.kernels.request import Request, working_dtype

# Into how many slices the logits are cut. Backward also holds a slice's gradient, and the weight's.
_FORWARD_SLICES, _BACKWARD_SLICES = 4, 16
_SMALLEST_SLICE, _LARGEST_SLICE = 1 << 21, 1 << 28  # logits; smaller ones cost more in calls than they save


def evaluate(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, request: Request
) -> tuple[Tensor, ...]:
    """The three parts for hidden states (P, H), weight (K, H) and index labels (P,)."""
    backend = primitive.backend_for(hidden, request.prior)
    if backend is not None and primitive.backend_for(weight) is not None and len(weight) <= primitive.MAX_CLASSES:
        return _FusedLinear.apply(hidden, weight, bias, target, request, backend)

    def parts(hidden: Tensor, target: Tensor, request: Request) -> tuple[Tensor, ...]:
        return primitive.evaluate(F.linear(hidden, weight, bias), target, request)[0]

    slices = [
        checkpoint(parts, hidden[rows], target[rows], _for_rows(request, rows), use_reentrant=False)
        for rows in _slices(len(hidden), len(weight), 2 * _BACKWARD_SLICES)
    ]
    return tuple(torch.cat(part) for part in zip(*slices, strict=True))


def _slices(length: int, width: int, count: int) -> list[slice]:
    """Cuts `length` into multiples of 128, which matrix products favour."""
    elements = min(max(length * width // count, _SMALLEST_SLICE), _LARGEST_SLICE)
    step = max(1, elements // (max(width, 1) * 128)) * 128
    return [slice(start, start + step) for start in range(0, max(length, 1), step)]


def _for_rows(request: Request, rows: slice) -> Request:
    return request if request.prior is None or len(request.prior) == 1 else request._replace(prior=request.prior[rows])


class _FusedLinear(torch.autograd.Function):
    """Forward slices the positions, as it needs all of a position's classes. Backward, knowing the statistics,
    slices the classes: each row of the weight's gradient then comes whole from one product, and needs no wide sum.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        target: Tensor,
        request: Request,
        backend: ModuleType,
    ) -> tuple[Tensor, ...]:
        cuts = _slices(len(hidden), len(weight), _FORWARD_SLICES)
        room, slices = hidden.new_empty(len(hidden[cuts[0]]) * len(weight)), []
        for rows in cuts:
            logits = _linear(hidden[rows], weight, bias, room)
            slices.append(backend.forward(logits, target[rows], _for_rows(request, rows), True))
        parts = tuple(torch.cat(part) for part in zip(*(outputs for outputs, _ in slices), strict=True))
        ctx.save_for_backward(hidden, weight, bias, target, torch.cat([statistics for _, statistics in slices], 1))
        ctx.request, ctx.backend = request, backend
        ctx.mark_non_differentiable(parts[2])
        ctx.set_materialize_grads(False)
        return parts

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, target, statistics = ctx.saved_tensors
        upstream, request = primitive.cross_entropy_upstream(upstreams, ctx.request)
        if upstream is None:
            return (None,) * 6
        wanted = ctx.needs_input_grad
        for_hidden = hidden.new_zeros(hidden.shape, dtype=working_dtype(hidden)) if wanted[0] else None
        for_weight = weight.new_empty(weight.shape) if wanted[1] else None
        for_bias = torch.empty_like(bias) if wanted[2] else None
        cuts, upstream = _slices(len(weight), len(hidden), _BACKWARD_SLICES), upstream.contiguous()
        room = hidden.new_empty(len(hidden) * len(weight[cuts[0]]))
        for classes in cuts:
            logits = _linear(hidden, weight[classes], None if bias is None else bias[classes], room)
            # Counted from the slice's first class, a label outside the slice matches none of its columns.
            shifted = request._replace(ignore_index=request.ignore_index - classes.start)
            gradient = ctx.backend.backward(logits, target - classes.start, shifted, statistics, upstream)
            if for_hidden is not None:
                _add_product(for_hidden, gradient, weight[classes])
            if for_weight is not None:
                torch.mm(gradient.T, hidden, out=for_weight[classes])
            if for_bias is not None:
                torch.sum(gradient, 0, out=for_bias[classes])
            del gradient
        del room, logits
        return None if for_hidden is None else for_hidden.to(hidden.dtype), for_weight, for_bias, None, None, None


def _linear(hidden: Tensor, weight: Tensor, bias: Tensor | None, room: Tensor) -> Tensor:
    """`F.linear` into memory that every slice reuses, since the CPU's allocator would hold on to each slice's own."""
    logits = room[: len(hidden) * len(weight)].view(len(hidden), len(weight))
    return torch.mm(hidden, weight.T, out=logits) if bias is None else torch.addmm(bias, hidden, weight.T, out=logits)


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    """total += a @ b, without rounding the running total to half precision."""
    if a.dtype == total.dtype:
        total.addmm_(a, b)
    elif total.is_cuda:
        torch.addmm(total, a, b, out_dtype=total.dtype, out=total)
    else:
        total += a @ b
