"""Checks of logits and labels, with errors that name the cause. None of them waits for a GPU."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from rational_info.kernels.request import LabelInformation
from rational_info.kernels.tracing import can_read, may_hold_nan

_USE_TAGS = 'use task="multilabel" or BinaryResidualInformationLoss.'


class LabelRangeError(ValueError, IndexError):
    """A label that is no class. Also an `IndexError`, which is what PyTorch's cross entropy raises."""


def broadcasts_to(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Whether `shape` broadcasts to `whole` without enlarging it."""
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))


def checked_batch(logits: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Logits (N, K, ...) with int64 labels (N, ...) or soft labels (N, K, ...). A lone sample gains its N."""
    _check_tensors(logits, target)
    shape = logits.shape
    if len(shape) == 1:
        return checked_batch(logits.unsqueeze(0), target if _is_one_label(target) else target[None], ignore_index)
    if not shape or not shape[1] or not logits.is_floating_point():
        raise ValueError(
            f"logits must be floating point, of shape (N, classes, ...); got {logits.dtype} of shape {tuple(shape)}."
        )
    if target.is_floating_point():
        if target.shape != shape:
            raise _shape_error(logits, target)
        if ignore_index >= 0:
            raise ValueError("ignore_index applies to index labels only; give a soft label as zeros to leave it out.")
        return logits, target
    if target.shape != shape[:1] + shape[2:]:
        raise _shape_error(logits, target)
    return logits, target if target.dtype == torch.int64 else target.long()


def checked_tags(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Logits of any shape with a yes-or-no label for each."""
    _check_tensors(logits, target)
    if not logits.is_floating_point():
        raise ValueError(f"logits must be floating point, not {logits.dtype}. The logits come first, then the target.")
    if logits.shape != target.shape:
        shape, given, hint = tuple(logits.shape), tuple(target.shape), ""
        if logits.squeeze().shape == target.squeeze().shape:
            hint = " Use target.view_as(logits)."
        elif given == shape[:1] + shape[2:]:
            hint = ' For one class index per sample, use task="multiclass" or ResidualInformationLoss.'
        raise ValueError(f"Logits of shape {shape} need a yes-or-no label each, in that shape; got {given}.{hint}")
    return logits, target


def _check_tensors(logits: Tensor, target: Tensor) -> None:
    if not (isinstance(logits, Tensor) and isinstance(target, Tensor)):
        if isinstance(logits, Distribution):
            raise TypeError(
                f"Expected logits, not a {type(logits).__name__} distribution. That is a prediction for "
                'task="regression", whose loss is PredictiveInformationLoss(prior=distribution).'
            )
        raise TypeError(
            f"logits and target must be tensors, not {type(logits).__name__} and {type(target).__name__}; "
            "convert them with torch.as_tensor."
        )
    if logits.device != target.device:
        raise ValueError(f"logits are on {logits.device} but target is on {target.device}; move them to one device.")


def _is_one_label(target: Tensor) -> bool:
    return target.shape == (1,) and not target.is_floating_point()


def _shape_error(logits: Tensor, target: Tensor) -> ValueError:
    shape, given = tuple(logits.shape), tuple(target.shape)
    positions = shape[:1] + shape[2:]
    hint = ""
    if shape[1] == 1 or (shape[0] == 1 and given == shape):
        hint = f" For one logit per binary label, {_USE_TAGS}"
    elif given == positions:
        hint = " For class indices, use target.long()."
    elif given == shape:
        hint = f" For one-hot labels, use target.float(). For several tags per sample, {_USE_TAGS}"
    elif given == shape[:-1]:
        hint = " Classes go on axis 1: use logits.movedim(-1, 1)."
    return ValueError(
        f"Logits of shape {shape} need integer labels of shape {positions} or probabilities of shape {shape}; "
        f"got {target.dtype} of shape {given}.{hint}"
    )


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")


def check_parts(parts: LabelInformation, shape: tuple[int, ...], device: torch.device) -> None:
    expected = shape, device, parts.total.dtype
    if any((part.shape, part.device, part.dtype) != expected for part in parts) or parts.total.element_size() < 4:
        raise ValueError("parts must be what label_information returned for this batch: one value for each label.")


def check_range(target: Tensor, classes: int, ignore_index: int) -> None:
    """Name the first index label that is out of range. Called once a kernel has refused the batch."""
    if target.is_floating_point() or not can_read(target):
        return
    outside = ((target < 0) | (target >= classes)) & (target != ignore_index)
    if outside.any():
        place = outside.nonzero()[0].tolist()
        hint = f" For one logit per binary label, {_USE_TAGS}" if classes == 1 else ""
        raise LabelRangeError(
            f"Label {int(target[tuple(place)])} at target{place} is out of bounds: {classes} classes have labels "
            f"0..{classes - 1}. Count classes from 0, and mark missing labels with ignore_index ({ignore_index}).{hint}"
        ) from None


def check_defined(parts: LabelInformation, target: Tensor, has_prior: bool) -> None:
    """Refuse the input for which the primitive answers NaN."""
    soft = target.is_floating_point()
    if not (soft or has_prior) or not can_read(target) or not may_hold_nan(parts.predictive):
        return
    if soft and (invalid := parts.total.isnan()).any():
        raise ValueError(
            f"The soft label at {invalid.nonzero()[0].tolist()} is not a distribution: "
            "it must be non-negative and sum to 1 along axis 1. For binary labels or several tags per sample, use "
            'task="multilabel"; for real values, a torch.distributions prediction with task="regression".'
        )
    check_not_ruled_out(parts.residual.isinf() & parts.total.isinf())


def check_tags_defined(parts: LabelInformation, target: Tensor, ignore_index: int) -> None:
    """`check_defined` for yes-or-no labels."""
    if can_read(target) and may_hold_nan(parts.predictive):
        check_tag_range(target, ignore_index)
        check_not_ruled_out(parts.residual.isinf() & parts.total.isinf())


def check_tag_range(target: Tensor, ignore_index: int) -> None:
    """Name the first yes-or-no label that is not between 0 and 1."""
    if target.dtype == torch.bool or not target.numel() or not can_read(target):
        return
    lowest, highest = target.detach().aminmax()
    if lowest.item() >= 0 and highest.item() <= 1:
        return
    values = target.detach().double()
    if (invalid := ~((values >= 0) & (values <= 1) | (values == ignore_index))).any():
        place = invalid.nonzero()[0].tolist()
        raise ValueError(
            f"Label {float(values[tuple(place)]):g} at target{place} is not between 0 (no) and 1 (yes). Mark missing "
            f'labels with ignore_index ({ignore_index}). For class indices use task="multiclass", and for real '
            'values a torch.distributions prediction with task="regression".'
        )


def check_not_ruled_out(undefined: Tensor) -> None:
    if undefined.any():
        raise ValueError(
            f"Both the prior and the prediction rule out the label at {undefined.nonzero()[0].tolist()}, "
            "so its information is undefined. Give a prior that allows the label, or ignore the label."
        )
