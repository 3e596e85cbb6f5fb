"""The autograd front for yes-or-no labels. Only the CPU has a fused path."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rational_info.kernels import binary_plain, primitive
from rational_info.kernels.request import LabelInformation, Request, working_dtype
from rational_info.kernels.tracing import can_read, may_hold_nan

# Below this many labels, a Python autograd function costs a loss more than fusing saves.
_FUSE_LOSS_FROM = 1 << 10


def evaluate(logits: Tensor, target: Tensor, request: Request) -> tuple[Tensor, ...]:
    """The three parts or the loss alone, as `request` asks. The caller has checked the shapes and devices."""
    is_loss, is_readable = request.output != "parts", can_read(logits)
    is_small = is_loss and is_readable and logits.numel() < _FUSE_LOSS_FROM
    if is_small or not _can_fuse(logits, target, request.prior, request.weight, request.pos_weight):
        if is_loss:
            loss = _native_loss(logits, target, request)
            # PyTorch takes 0 · log 0 for NaN, which can be mended wherever looking costs nothing.
            if not (is_readable and may_hold_nan(loss)):
                return (loss,)
        return binary_plain.evaluate(logits, target, request)
    if logits.requires_grad and torch.is_grad_enabled():
        return _Fused.apply(logits, target, request)
    return _cpu().forward(logits, target, request, False)[0]


def tally(state: Tensor, parts: LabelInformation, target: Tensor, ignore_index: int) -> None:
    """Add a batch to `state`, which is laid out as `TALLIES` describes. Each tag has two classes: no, then yes."""
    add = _cpu().tally if _can_fuse(parts.total, target, *parts[:2]) else binary_plain.tally
    add(state, parts, target, ignore_index)


def _can_fuse(logits: Tensor, *others: Tensor | None) -> bool:
    return logits.is_cpu and primitive.backend_for(logits, *others) is not None


@cache
def _cpu() -> ModuleType:
    return import_module("rational_info.kernels.binary_cpu")  # Numba takes a while to load


def _native_loss(logits: Tensor, target: Tensor, request: Request) -> Tensor:
    dtype = working_dtype(logits)
    if logits.dtype != dtype or target.dtype != dtype:
        logits, target = logits.to(dtype), target.to(dtype)
    weight, pos_weight = request.weight, request.pos_weight
    return binary_cross_entropy_with_logits(logits, target, weight, None, None, request.output, pos_weight)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, request: Request) -> tuple[Tensor, ...]:
        # A reduced loss knows its gradient but for a factor, so one pass over the batch gives both.
        outputs, ctx.gradient = _cpu().forward(logits, target, request, request.output in ("sum", "mean"))
        ctx.request = request
        ctx.save_for_backward(logits, target, request.weight, request.pos_weight)
        ctx.mark_non_differentiable(*outputs[2:])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        logits, target, *_ = ctx.saved_tensors
        upstream, request = primitive.cross_entropy_upstream(upstreams, ctx.request)
        gradient, ctx.gradient = ctx.gradient, None  # handed over once: autograd may change it in place
        if upstream is None:
            gradient = None
        elif torch.is_grad_enabled() or not _can_fuse(logits, upstream):
            gradient = binary_plain.gradient(logits, target, request, upstream)
        elif gradient is None:
            gradient = _cpu().backward(logits, target, request, upstream)
        elif upstream.item() != 1:
            gradient *= upstream
        return gradient, None, None
