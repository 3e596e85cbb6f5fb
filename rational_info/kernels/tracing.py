"""Whether PyTorch is running the code or transforming it."""

import math

import torch
from torch import Tensor


def is_traced() -> bool:
    """Under compilation, tracing, `torch.func` or forward-mode differentiation, only PyTorch's own operations work."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    )


def can_read(tensor: Tensor) -> bool:
    """Whether Python can branch on the tensor's values at no cost."""
    return tensor.is_cpu and not is_traced()


def may_hold_nan(tensor: Tensor) -> bool:
    """Asks the sum, which is several times faster than a mask, but is also NaN where both infinities occur."""
    return math.isnan((tensor.detach().sum() if tensor.ndim else tensor).item())
