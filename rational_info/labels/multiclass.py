"""Labels that choose one of K classes."""

import math
from typing import Any

import torch
from torch import Tensor

from rational_info.kernels import plain, primitive
from rational_info.kernels.request import LabelInformation, Request
from rational_info.labels.checks import check_defined, check_range, checked_batch
from rational_info.labels.prior import Prior
from rational_info.labels.task import IGNORED, CountedTask

_SOFT = -2  # the code of a soft label; an index label's is its class


class Multiclass(CountedTask):
    noun, outcomes_each = "classes", 1

    def checked(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        prediction, target = checked_batch(prediction, target, self.ignore_index)
        # Binary labels (N, 1) would pass for soft labels of one class, with every 0 taken for no label.
        if target.is_floating_point() and prediction.shape[1] == 1:
            raise ValueError(
                'A softmax over one class predicts nothing. For one logit per binary label, use task="multilabel"; '
                'for real values, a torch.distributions prediction with task="regression".'
            )
        return prediction, target

    def prior(self, given: Any, fixed: bool = False) -> Prior | None:
        return Prior.of(given, fixed)

    def partition(
        self, prediction: Tensor, target: Tensor, prior: Prior | None, normalizer: Tensor | None = None
    ) -> LabelInformation:
        if normalizer is not None and normalizer.shape != (2, *self.label_shape(prediction, target)):
            raise ValueError(f"A normalizer of shape {tuple(normalizer.shape)} does not belong to these logits.")
        request = Request("parts", self.ignore_index, None if prior is None else prior.like(prediction), self.scale)
        try:
            if normalizer is None:
                parts = LabelInformation(*primitive.evaluate(prediction, target, request)[0])
            elif target.is_floating_point():  # a soft label reads every logit in any case
                parts = LabelInformation(*primitive.evaluate(prediction.detach(), target.detach(), request)[0])
            else:
                parts = plain.partition_from(normalizer, prediction.detach(), target, request)
        except (IndexError, RuntimeError):
            check_range(target, prediction.shape[1], self.ignore_index)
            raise
        check_defined(parts, target, prior is not None)
        return parts

    def label_shape(self, prediction: Tensor, target: Tensor) -> tuple[int, ...]:
        return prediction.shape[:1] + prediction.shape[2:]

    def outcomes(self, prediction: Tensor) -> int:
        return prediction.shape[1]

    def tally(self, sums: Tensor, parts: LabelInformation, prediction: Tensor, target: Tensor) -> None:
        primitive.tally(sums, parts, target, prediction.shape[1], self.ignore_index)

    def codes(self, prediction: Tensor, target: Tensor) -> Tensor:
        if target.is_floating_point():
            return torch.where(target.sum(1) != 0, _SOFT, IGNORED)
        return target.where(target != self.ignore_index, IGNORED)

    def frequencies(self, counts: Tensor) -> Tensor:
        return counts / counts.sum()

    def probabilities(self, prior: Prior | None, like: Tensor) -> Tensor | float:
        return 1 / len(like) if prior is None else prior.like(like[None])[0]

    def excess(self, prior: Prior, parts: LabelInformation, logits: Tensor, target: Tensor) -> Tensor:
        classes, dtype = logits.shape[1], parts.total.dtype
        if target.is_floating_point():
            return -target.to(dtype).xlogy(prior.like(logits).to(dtype) * classes).sum(1)
        return (parts.total / self.scale - math.log(classes)).where(target != self.ignore_index, 0)

    def details(self, target: Tensor) -> Tensor | None:
        return target.movedim(1, -1) if target.is_floating_point() else None

    def cross_entropies(self, counts: Tensor, codes: Tensor, details: Tensor) -> tuple[Tensor, Tensor]:
        frequencies, soft = self.frequencies(counts), details.view(-1, len(counts))
        soft = soft[soft.sum(1) != 0]
        cross = -frequencies.log()[codes.clamp(min=0)]
        entropy = torch.zeros_like(cross)
        cross[codes == _SOFT] = -soft.xlogy(frequencies).sum(1)
        entropy[codes == _SOFT] = -soft.xlogy(soft).sum(1)
        return cross, entropy
