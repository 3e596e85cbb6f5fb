"""The autograd front: picks a path, and keeps only per-position statistics between forward and backward."""

import warnings
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from rational_info.kernels import plain
from rational_info.kernels.request import LabelInformation, Request
from rational_info.kernels.tracing import is_traced

MAX_CLASSES = 1 << 24  # the CPU kernels count classes in float32
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def evaluate(
    logits: Tensor, target: Tensor, request: Request, keep: bool = False
) -> tuple[tuple[Tensor, ...], Tensor | None]:
    """The three parts or the loss alone, as `request` asks, and the statistics that a fused path kept.

    It keeps them when backward or `keep` asks for them. The caller has checked the shapes and devices.
    """
    backend = backend_for(logits, target, request.prior, request.weight)
    if backend is None or logits.shape[1] > MAX_CLASSES:
        return plain.evaluate(logits, target, request), None
    if logits.requires_grad and torch.is_grad_enabled():
        *outputs, statistics = _Fused.apply(logits, target, request, backend)
        return tuple(outputs), statistics
    outputs, statistics = backend.forward(logits, target, request, keep)
    return _finish(outputs, request)[0], statistics


def tally(state: Tensor, parts: LabelInformation, target: Tensor, classes: int, ignore_index: int) -> None:
    """Add a batch to `state`, which is laid out as `TALLIES` describes."""
    backend = None if target.is_floating_point() else backend_for(parts.total, target)
    if backend is None or state.dtype != torch.float64:
        plain.tally(state, parts, target, ignore_index)
    else:
        parts = LabelInformation._make(map(Tensor.contiguous, parts))
        backend.tally(state, parts, target.contiguous(), classes, ignore_index)


def backend_for(logits: Tensor, *others: Tensor | None) -> ModuleType | None:
    """The fused path for these tensors, or None where plain PyTorch must serve."""
    if is_traced() or logits.dtype not in _FLOATS or not _has_memory(logits) or not logits.numel():
        return None
    for other in others:  # the kernels differentiate in the logits alone
        if other is not None and (not _has_memory(other) or (other.requires_grad and torch.is_grad_enabled())):
            return None
    return _load("cpu") if logits.is_cpu else _load("gpu") if logits.is_cuda else None


def _has_memory(tensor: Tensor) -> bool:
    """Fake, distributed, batched and lazily negated or zeroed tensors hold no values where kernels would look."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and torch._C._has_storage(tensor)
        and not (tensor.is_neg() or tensor._is_zerotensor())
    )


@cache
def _load(name: str) -> ModuleType | None:
    try:
        backend = import_module(f"rational_info.kernels.{name}")
        backend.probe()
    except Exception as error:  # Triton may be missing, lack a C compiler or not know the GPU; Numba may be disabled
        warnings.warn(f"rational_info cannot build its {name} kernels, and uses plain PyTorch: {error}", stacklevel=1)
        return None
    return backend


def _finish(outputs: tuple[Tensor, ...], request: Request) -> tuple[tuple[Tensor, ...], Tensor | None]:
    """The results, and the mean's denominator. For a reduced loss, kernels give the terms of both as (2, n)."""
    if request.output == "parts":
        return outputs, None
    if request.output == "none":
        return outputs[:1], None
    if request.output == "sum":
        return (outputs[0][0].sum(),), None
    loss, denominator = outputs[0].sum(1).unbind()
    return (loss / denominator,), denominator


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, request: Request, backend: ModuleType) -> tuple[Tensor, ...]:
        outputs, statistics = backend.forward(logits, target, request, True)
        outputs, ctx.denominator = _finish(outputs, request)
        ctx.request, ctx.backend = request, backend
        ctx.save_for_backward(logits, target, statistics, request.weight)
        ctx.mark_non_differentiable(statistics, *outputs[2:])
        ctx.set_materialize_grads(False)
        return *outputs, statistics

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        logits, target, statistics, _ = ctx.saved_tensors
        upstream, request = cross_entropy_upstream(upstreams, ctx.request)
        if upstream is None:
            return None, None, None, None
        if ctx.denominator is not None:
            upstream = upstream / ctx.denominator
        if torch.is_grad_enabled() or is_traced() or not _has_memory(upstream):
            gradient = plain.gradient(logits, target, request, upstream * request.scale)
        else:
            gradient = ctx.backend.backward(logits, target, request, statistics.contiguous(), upstream.contiguous())
        return gradient, None, None, None


def cross_entropy_upstream(upstreams: tuple[Tensor | None, ...], request: Request) -> tuple[Tensor | None, Request]:
    """The outputs depend on the logits through the cross entropy alone.

    Its upstream gradient is the tensor returned, times the scale of the request returned.
    """
    if request.output != "parts":
        return upstreams[0], request
    predictive, residual = upstreams[:2]
    if predictive is None:
        return residual, request
    return (predictive if residual is None else predictive - residual), request._replace(scale=-request.scale)
