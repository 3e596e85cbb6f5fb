"""Labels that are values, predicted by a `torch.distributions` object."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal, constraints

from rational_info.kernels import plain
from rational_info.kernels.request import LabelInformation
from rational_info.kernels.tracing import can_read, is_traced, may_hold_nan
from rational_info.labels.checks import broadcasts_to, check_not_ruled_out
from rational_info.labels.prior import DistributionPrior
from rational_info.labels.task import IGNORED, Task
from rational_info.theory.densities import log_density, sum_last
from rational_info.theory.families import LOG_ROOT_TWO_PI
from rational_info.theory.inputs import is_discrete, moved_to, tensors_of


class Regression(Task):
    """A label is one event of the prediction. It is missing if it holds NaN or, if discrete, `ignore_index`."""

    def checked(self, prediction: Distribution, target: Tensor) -> tuple[Distribution, Tensor]:
        """Both in the precision of the wider, and at least float32."""
        if not isinstance(prediction, Distribution):
            raise TypeError(
                f"Regression needs a torch.distributions prediction, not a {type(prediction).__name__}: a point has no "
                "density. Give it a spread, as in Normal(prediction, scale)."
            )
        if not isinstance(target, Tensor):
            raise TypeError(f"target must be a tensor, not {type(target).__name__}; convert it with torch.as_tensor.")
        _check_shape(prediction, target)
        tensors = [target, *tensors_of(prediction)]
        for tensor in tensors:
            if tensor.ndim and tensor.device != target.device:
                raise ValueError(
                    f"The prediction is on {tensor.device} but target is on {target.device}; move them to one device."
                )
        dtype = torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
        if any(tensor.is_floating_point() and tensor.dtype != dtype for tensor in tensors[1:]):
            prediction = moved_to(prediction, dtype, target.device)
        return prediction, target.to(dtype)

    def prior(self, given: Any, fixed: bool = False) -> DistributionPrior | None:
        return given if given is None or isinstance(given, DistributionPrior) else DistributionPrior(given, fixed)

    def partition(self, prediction: Distribution, target: Tensor, prior: DistributionPrior | None) -> LabelInformation:
        updated, initial, missing = self._log_densities(prediction, target, prior)
        predictive = plain.gain(-initial, -updated, updated.dtype)
        _check_defined(predictive, updated, initial)
        if is_discrete(prediction):
            return LabelInformation(predictive * self.scale, 0 - updated * self.scale, 0 - initial * self.scale)
        endless = torch.full_like(updated, math.inf)  # an exact value takes infinitely many digits to state
        endless = endless if missing is None else endless.masked_fill(missing, 0)
        return LabelInformation(predictive * self.scale, endless, endless.clone())

    def loss(self, prediction: Distribution, target: Tensor, prior: DistributionPrior | None, reduction: str) -> Tensor:
        """Minus the predictive information, in nats."""
        updated, initial, missing = self._log_densities(prediction, target, prior)
        loss = initial - updated
        if reduction == "mean":
            loss = loss.mean() if missing is None else loss.sum() / (~missing).sum()
        elif reduction == "sum":
            loss = loss.sum()
        _check_defined(loss, updated, initial)
        return loss

    def label_shape(self, prediction: Distribution, target: Tensor) -> tuple[int, ...]:
        return target.shape[: target.ndim - len(prediction.event_shape)]

    def outcomes(self, prediction: Distribution) -> int:
        return 0

    def tally(self, sums: Tensor, parts: LabelInformation, prediction: Distribution, target: Tensor) -> None:
        plain.tally_parts(sums, parts, ~self._missing(prediction, target))

    def codes(self, prediction: Distribution, target: Tensor) -> Tensor:
        return self._missing(prediction, target) * IGNORED

    def _log_densities(
        self, prediction: Distribution, target: Tensor, prior: DistributionPrior | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The prediction's and the prior's, and which labels are missing. That is None if none is."""
        if prior is None:
            raise ValueError(
                "Regression has no uniform prior. Give what you would predict without the input, such as "
                "prior=Normal(training_targets.mean(), training_targets.std())."
            )
        initial = prior.like(target)
        _check_prior(prediction, initial, target)
        is_whole = can_read(target) and not is_discrete(prediction) and not may_hold_nan(target)
        missing, axes = None if is_whole else self._missing(prediction, target), len(prediction.event_shape)
        log_prior = _log_density(initial, target, missing, axes)  # first, while no graph holds memory
        return _log_density(prediction, target, missing, axes), log_prior, missing

    def _missing(self, prediction: Distribution, target: Tensor) -> Tensor:
        absent = target.isnan() | (target == self.ignore_index) if is_discrete(prediction) else target.isnan()
        return absent.flatten(-len(prediction.event_shape)).any(-1) if prediction.event_shape else absent


def _log_density(belief: Distribution, target: Tensor, missing: Tensor | None, axes: int) -> Tensor:
    """0 for a missing label. A label has `axes` axes, and a prior with fewer serves each of its values."""
    # `log_density` waits for the GPU and cannot be compiled, which a belief without bounds has no need of.
    is_unbounded = _is_unbounded(belief)
    if missing is not None:  # a stand-in must keep NaN out of the gradient; `log_density` finds one for NaN itself
        stand_in = _center(belief) if is_unbounded else math.nan if is_discrete(belief) is False else 0.0
        target = target.where(~missing.view(missing.shape + (1,) * axes), stand_in)
    log = _unbounded_log_density(belief, target) if is_unbounded else log_density(belief, target)
    log = sum_last(log, axes - len(belief.event_shape))
    return log if missing is None else log.masked_fill(missing, 0)


def _unbounded_log_density(belief: Distribution, target: Tensor) -> Tensor:
    """A Normal's takes half as many passes over the labels here as in PyTorch."""
    if type(belief) is Independent:
        return sum_last(_unbounded_log_density(belief.base_dist, target), belief.reinterpreted_batch_ndims)
    if type(belief) is not Normal:
        return belief.log_prob(target)
    scale = belief.scale
    if not (is_traced() or scale.requires_grad or any(scale.stride())) and scale.numel() > 1:
        scale = scale.as_strided((), ())  # one value, which the distribution has broadcast
    distance = (target - belief.loc) / scale
    return torch.add(-LOG_ROOT_TWO_PI - scale.log(), distance.square(), alpha=-0.5)


def _is_unbounded(belief: Distribution) -> bool:
    support = None if is_discrete(belief) is None else belief.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint  # type: ignore[union-attr]
    return support is constraints.real


def _center(belief: Distribution) -> Tensor | float:
    if isinstance(belief, Independent):
        return _center(belief.base_dist)
    return belief.loc.detach() if hasattr(belief, "loc") else 0.0


def _check_defined(result: Tensor, updated: Tensor, initial: Tensor) -> None:
    if can_read(result) and may_hold_nan(result):
        check_not_ruled_out(updated.isinf() & (updated == initial))


def _check_shape(prediction: Distribution, target: Tensor) -> None:
    batch, event, given = tuple(prediction.batch_shape), tuple(prediction.event_shape), tuple(target.shape)
    axes = len(given) - len(event)
    if axes < 0 or given[axes:] != event or (batch and not (len(batch) == axes and broadcasts_to(batch, given[:axes]))):
        raise ValueError(
            f"A prediction of batch shape {batch} and event shape {event} needs a target of shape {batch + event}; "
            f"got {given}. Remove any spare axis with squeeze(-1)."
        )


def _check_prior(prediction: Distribution, prior: Distribution, target: Tensor) -> None:
    if bool(is_discrete(prediction)) != bool(is_discrete(prior)):
        raise ValueError(
            f"A probability cannot be compared with a density: of the {type(prediction).__name__} prediction and "
            f"the {type(prior).__name__} prior, one is discrete. Give a prior of the prediction's kind."
        )
    event = tuple(prior.event_shape)
    if event and event != tuple(prediction.event_shape)[-len(event) :]:
        raise ValueError(
            f"The prior has event shape {event} but the prediction has {tuple(prediction.event_shape)}. "
            "To make one label of several values, use Independent(prediction, 1)."
        )
    if not broadcasts_to(shape := tuple(prior.batch_shape) + event, tuple(target.shape)):
        raise ValueError(
            f"A prior of shape {shape} does not fit a target of shape {tuple(target.shape)}: give one distribution "
            "for all labels, or one for each. Remove any spare axis with squeeze(-1)."
        )
