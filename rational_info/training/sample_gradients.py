"""Inner products of the samples' gradients in one layer, from its input and the gradient of its output."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
SUPPORTED = nn.Linear, *_CONVOLUTIONS, nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, *BATCH_NORMS


def trainable(layer: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in layer.named_parameters(recurse=False) if parameter.requires_grad}


def gram(layer: nn.Module, input: Tensor, backprop: Tensor) -> Tensor:
    """(N, N), over the layer's trainable parameters."""
    names, dtype = trainable(layer), torch.promote_types(backprop.dtype, torch.float32)
    input, backprop = input.to(dtype), backprop.to(dtype)
    if isinstance(layer, nn.Linear) and input.ndim == 2:  # each gradient is an outer product, which is never formed
        return (backprop @ backprop.T) * (("weight" in names) * (input @ input.T) + ("bias" in names))
    products = input.new_zeros(len(input), len(input))
    for name in names:
        for part in _weight_gradients(layer, input, backprop) if name == "weight" else [_feature_sums(layer, backprop)]:
            products.addmm_(part, part.T)
    return products


def _weight_gradients(layer: Any, input: Tensor, backprop: Tensor) -> Iterator[Tensor]:
    """The gradients in parts, each with a row for each sample. Order is of no account in an inner product."""
    if isinstance(layer, nn.Linear):
        yield (backprop.flatten(1, -2).mT @ input.flatten(1, -2)).flatten(1)
    elif isinstance(layer, _CONVOLUTIONS):
        yield from _kernel_gradients(layer, input, backprop)
    else:
        yield _feature_sums(layer, backprop * _normalized(layer, input))


def _kernel_gradients(layer: Any, input: Tensor, backprop: Tensor) -> Iterator[Tensor]:
    if any(padding := layer._reversed_padding_repeated_twice):
        input = F.pad(input, padding, "constant" if layer.padding_mode == "zeros" else layer.padding_mode)
    # With the channels last, each patch is copied in long runs.
    patches = input.unflatten(1, (layer.groups, -1)).movedim(2, -1).contiguous()
    for axis, (size, stride, dilation) in enumerate(zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)):
        patches = patches.unfold(2 + axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    patches = patches.movedim(input.ndim, -1)  # samples, groups, *positions, *kernel, channels
    backprop = backprop.flatten(2).unflatten(1, (layer.groups, -1))
    # Patches repeat each pixel many times, so they are copied a few of the kernel's rows at a time.
    rows = max(1, backprop.numel() * layer.kernel_size[0] // patches.numel())
    for part in patches.split(rows, input.ndim):
        yield (backprop @ part.reshape(*backprop.shape[:2], backprop.shape[-1], -1)).flatten(1)


def _normalized(layer: Any, input: Tensor) -> Tensor:
    """What a normalization layer multiplies by its weight."""
    if isinstance(layer, nn.LayerNorm):
        return F.layer_norm(input, layer.normalized_shape, eps=layer.eps)
    if isinstance(layer, nn.RMSNorm):
        return F.rms_norm(input, layer.normalized_shape, eps=layer.eps)
    if isinstance(layer, nn.GroupNorm):
        return F.group_norm(input, layer.num_groups, eps=layer.eps)
    return F.batch_norm(input, layer.running_mean.to(input), layer.running_var.to(input), eps=layer.eps)


def _feature_sums(layer: Any, values: Tensor) -> Tensor:
    """Values shaped like the output, summed to one for each sample and feature."""
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
        return values.reshape(len(values), -1, layer.weight.numel()).sum(1)
    values = values if isinstance(layer, nn.Linear) else values.movedim(1, -1)
    return values.reshape(len(values), -1, values.shape[-1]).sum(1)
