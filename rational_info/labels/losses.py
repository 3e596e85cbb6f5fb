"""Losses that take the place of `nn.CrossEntropyLoss` and `nn.BCEWithLogitsLoss`."""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional as F
from torch.utils.hooks import RemovableHandle

from rational_info.kernels import binary, primitive
from rational_info.kernels.request import Request, working_dtype
from rational_info.kernels.tracing import can_read
from rational_info.labels.checks import (
    broadcasts_to,
    check_not_ruled_out,
    check_range,
    check_reduction,
    checked_batch,
    checked_tags,
)
from rational_info.labels.prior import DistributionPrior, Prior, Probabilities
from rational_info.labels.regression import Regression

Observer = Callable[[Tensor, Tensor, Tensor | None], None]

# Below both these many logits and these many labels, a Python autograd function costs more than fusing saves.
_FUSE_FROM_CPU = 1 << 18, 1 << 10
_FUSE_FROM_GPU = 1 << 24, 1 << 18

_OTHER_LOSSES = (
    "For binary labels and tags, use BinaryResidualInformationLoss(), or for their predictive part call "
    "PredictiveInformationLoss(prior=Bernoulli(p)) on Bernoulli(logits=logits). For regression, call "
    "PredictiveInformationLoss(prior=Normal(mean, std)) on a torch.distributions prediction."
)


class ObservableLoss(nn.Module):
    """A loss that can show its batches to others."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._observers: OrderedDict[int, Observer] = OrderedDict()

    def register_observer(self, observer: Observer) -> RemovableHandle:
        """Call `observer(logits, target, normalizer)` after each forward pass, which it does not change.

        `normalizer` holds each position's top logit and log Σ exp(logit − top), stacked on a new first axis, for
        `label_information` to reuse. It is None where the loss ran on PyTorch's own operations, and for the binary
        loss, which has none.
        """
        handle = RemovableHandle(self._observers)
        self._observers[handle.id] = observer
        return handle


class InformationLoss(ObservableLoss, nn.CrossEntropyLoss):
    """What the two losses over classes share: cross entropy's options and checkpoint keys, and the primitive."""

    _relative = False
    _prior: Prior | None = None

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        task: str = "multiclass",
    ) -> None:
        if task != "multiclass":
            raise ValueError(f"{type(self).__name__} with logits is for classes, not task={task!r}. {_OTHER_LOSSES}")
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing)
        self._check_options()

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss in nats, for logits (N, K, ...) and indices (N, ...) or probabilities (N, K, ...)."""
        self._check_options()  # they are attributes, which schedules change
        logits, labels = checked_batch(input, target, self.ignore_index)
        weight = self.weight
        if weight is not None:
            weight = _checked_weight(weight, logits)
        try:
            loss, normalizer = self._evaluate(logits, labels, weight)
        except (IndexError, RuntimeError):
            check_range(labels, logits.shape[1], self.ignore_index)
            raise
        for observer in self._observers.values():
            observer(logits, labels, None if normalizer is None else normalizer[:2])
        return loss if logits is input else loss.squeeze(0)

    def _evaluate(self, logits: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
        smoothing, reduction = self.label_smoothing, self.reduction
        many_logits, many_labels = _FUSE_FROM_CPU if logits.is_cpu else _FUSE_FROM_GPU
        # Compiled code must not depend on the sizes, or it would be compiled again as they change.
        is_small = torch.compiler.is_compiling() or (logits.numel() < many_logits and target.numel() < many_labels)
        if self._native_is_exact(target, weight) and (is_small or primitive.backend_for(logits, target) is None):
            wide = logits if logits.element_size() >= 4 else logits.float()
            loss = F.cross_entropy(wide, target, weight, None, self.ignore_index, None, reduction, smoothing)
            return (loss - math.log(logits.shape[1]) if self._relative else loss), None
        prior = None if self._prior is None else self._prior.like(logits)
        request = Request(reduction, self.ignore_index, prior, 1.0, self._relative, weight, smoothing)
        (loss,), statistics = primitive.evaluate(logits, target, request, keep=bool(self._observers))
        if prior is not None and can_read(loss) and loss.isnan().any():
            relative, cross = (
                primitive.evaluate(logits.detach(), target, request._replace(output="none", relative=relative))[0][0]
                for relative in (True, False)
            )
            check_not_ruled_out(relative.isnan() & cross.isinf())
        return loss, statistics

    def _native_is_exact(self, target: Tensor, weight: Tensor | None) -> bool:
        """PyTorch's cross entropy takes 0 · log 0 for NaN, and knows no prior beyond a constant."""
        if target.is_floating_point() or (self.label_smoothing and weight is not None):
            return False
        return not self._relative or (self._prior is None and self.reduction == "mean")

    def _check_options(self) -> None:
        check_reduction(self.reduction)
        if not 0 <= self.label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be between 0 and 1, not {self.label_smoothing}.")


def _checked_weight(weight: Tensor, logits: Tensor) -> Tensor:
    if weight.shape != logits.shape[1:2]:
        raise ValueError(f"weight needs one value for each of {logits.shape[1]} classes; got {tuple(weight.shape)}.")
    return _beside("weight", weight, logits)


def _beside(name: str, weight: Tensor, logits: Tensor) -> Tensor:
    if weight.device != logits.device and (weight.ndim or not weight.is_cpu):
        raise ValueError(f"{name} is on {weight.device} but logits are on {logits.device}; move the loss with .to().")
    dtype = working_dtype(logits)
    return weight if weight.dtype == dtype else weight.to(dtype)


class ResidualInformationLoss(InformationLoss):
    """The information in the labels that the model has not predicted, in nats.

    It has the options, values and gradients of `nn.CrossEntropyLoss`. For a soft label, that is the residual
    information plus the label's own entropy. Half-precision logits give a float32 loss.

    Example:
        >>> import torch
        >>> ResidualInformationLoss()(torch.tensor([[0.5, 0.25, 0.25]]).log(), torch.tensor([0]))  # log 2
        tensor(0.6931)
    """


class PredictiveInformationLoss(InformationLoss):
    """Minus the information in the labels that the model has predicted, in nats.

    It is the model's cross entropy less the prior's, under the same options: zero for a model that knows no more
    than the prior, and negative for one that does. Its gradients are those of cross entropy.

    Args:
        prior: Probabilities of shape (K,), or None for uniform. The other options are `nn.CrossEntropyLoss`'s.
            For regression, a `torch.distributions` object: the loss then takes such a prediction, and its gradients
            are those of the negative log likelihood. A target of NaN is no label. `Bernoulli` beliefs serve tags.
        task: Only checked, since the prior's type declares the kind of label.

    Example:
        >>> import torch
        >>> PredictiveInformationLoss()(torch.tensor([[0.5, 0.25, 0.25]]).log(), torch.tensor([0]))  # −log 1.5
        tensor(-0.4055)
    """

    _relative = True

    def __init__(
        self,
        prior: Probabilities | Distribution | None = None,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        task: str = "multiclass",
    ) -> None:
        is_regression = isinstance(prior, Distribution)
        task = "multiclass" if is_regression and task == "regression" else task
        super().__init__(weight, ignore_index, reduction, label_smoothing, task=task)
        self._distribution = DistributionPrior(prior, fixed=True) if isinstance(prior, Distribution) else None
        self._prior = None if is_regression else Prior.of(prior, fixed=True)
        if is_regression:
            self._check_regression_options()

    def forward(self, input: Tensor | Distribution, target: Tensor) -> Tensor:
        """The loss in nats, for logits as in `nn.CrossEntropyLoss`, or for a distribution and its values."""
        if isinstance(input, Distribution) or self._distribution is not None:
            return self._regression(input, target)
        return super().forward(input, target)

    def _regression(self, prediction: Any, target: Tensor) -> Tensor:
        self._check_regression_options()
        task = Regression(self.ignore_index)
        prediction, target = task.checked(prediction, target)
        return task.loss(prediction, target, self._distribution, self.reduction)

    def _check_regression_options(self) -> None:
        check_reduction(self.reduction)
        if self.weight is not None or self.label_smoothing:
            raise ValueError(
                'weight and label_smoothing apply to classes, not to regression. For weights, use reduction="none".'
            )


class BinaryResidualInformationLoss(ObservableLoss, nn.BCEWithLogitsLoss):
    """The information in yes-or-no labels that the model has not predicted, in nats.

    It has the options, values and gradients of `nn.BCEWithLogitsLoss`, and also takes boolean and integer targets.
    For a soft label, it is the residual information plus the label's own entropy. Half-precision logits give a
    float32 loss.

    Example:
        >>> import torch
        >>> BinaryResidualInformationLoss()(torch.tensor([0.5, 0.5]).logit(), torch.tensor([1.0, 0.0]))  # log 2
        tensor(0.6931)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction, pos_weight)
        check_reduction(self.reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss in nats, for logits of any shape and a target of the same."""
        check_reduction(self.reduction)
        checked_tags(input, target)
        weight = _checked_factor("weight", self.weight, input)
        pos_weight = _checked_factor("pos_weight", self.pos_weight, input)
        (loss,) = binary.evaluate(input, target, Request(self.reduction, 0, weight=weight, pos_weight=pos_weight))
        for observer in self._observers.values():
            observer(input, target, None)
        return loss


def _checked_factor(name: str, factor: Tensor | None, logits: Tensor) -> Tensor | None:
    if factor is None:
        return None
    if not broadcasts_to(factor.shape, logits.shape):
        raise ValueError(
            f"{name} of shape {tuple(factor.shape)} does not broadcast to logits of shape {tuple(logits.shape)}. "
            "Last axes are matched first, so one value per tag has shape (K,) for (N, K), and (K, 1, 1) for images."
        )
    return _beside(name, factor, logits)
