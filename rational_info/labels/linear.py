"""Label information for language models, whose logits are too large to keep."""

import torch
from torch import Tensor

from rational_info.kernels import linear
from rational_info.kernels.request import LabelInformation, Request
from rational_info.labels.checks import check_defined, check_range
from rational_info.labels.prior import Prior, Probabilities
from rational_info.theory.units import Unit, units_per_nat


def linear_label_information(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    prior: Probabilities | None = None,
    ignore_index: int = -100,
    unit: Unit = "bit",
) -> LabelInformation:
    """`label_information` of the logits `F.linear(hidden, weight, bias)`, without ever holding them all.

    Backward computes the logits again, a slice at a time. It cannot itself be differentiated.

    Args:
        hidden: (..., H), features last as for `nn.Linear`.
        weight: (K, H).
        target: Class indices (...).
        bias: (K,).
        prior: None for uniform, or probabilities (K,).
        ignore_index: The index that stands for no label. It gets 0 in every part.
        unit: "bit" or "nat".

    Returns:
        Three differentiable tensors of the target's shape.

    Example:
        >>> head, hidden = torch.nn.Linear(8, 1024), torch.randn(2, 5, 8)
        >>> parts = linear_label_information(hidden, head.weight, torch.randint(1024, (2, 5)), head.bias)
        >>> parts.residual.shape, round(float(parts.total.mean()))
        (torch.Size([2, 5]), 10)
    """
    _check_shapes(hidden, weight, target, bias)
    device = hidden.device.type
    if torch.is_autocast_enabled(device) and hidden.dtype != torch.float64:  # once, not for every slice
        dtype = torch.get_autocast_dtype(device)
        hidden, weight, bias = hidden.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    if prior is not None:
        prior = Prior(prior).like(hidden.new_empty(()).expand(target.numel(), len(weight)))
    request = Request("parts", ignore_index, prior, units_per_nat(unit))
    try:
        flat = linear.evaluate(hidden.reshape(-1, weight.shape[1]), weight, bias, target.flatten().long(), request)
    except (IndexError, RuntimeError):
        check_range(target, len(weight), ignore_index)
        raise
    parts = LabelInformation(*(part.view(target.shape) for part in flat))
    check_defined(parts, target, prior is not None)
    return parts


def _check_shapes(hidden: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None) -> None:
    if (
        weight.ndim != 2
        or hidden.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (hidden, weight, bias) if tensor is not None)
        raise ValueError(f"Expected hidden (..., H), weight (classes, H) and bias (classes,); got {shapes}.")
    if target.is_floating_point() or target.shape != hidden.shape[:-1]:
        raise ValueError(
            f"Hidden states of shape {tuple(hidden.shape)} need integer labels of shape {tuple(hidden.shape[:-1])}; "
            f"got {target.dtype} of shape {tuple(target.shape)}."
        )
    if hidden.device != target.device:
        raise ValueError(f"hidden is on {hidden.device} but target is on {target.device}; move them to one device.")
