"""Labels that say yes or no to each of K tags. A binary label is the case of one tag."""

import math
from typing import Any

import torch
from torch import Tensor

from rational_info.kernels import binary, binary_plain
from rational_info.kernels.request import LabelInformation, Request, working_dtype
from rational_info.labels.checks import check_tags_defined, checked_tags
from rational_info.labels.prior import TagPrior
from rational_info.labels.task import IGNORED, CountedTask


class Multilabel(CountedTask):
    """A label's code is its tag, and each tag has two outcomes: no, then yes."""

    noun, outcomes_each = "tags", 2

    def __init__(self, ignore_index: int, scale: float = 1.0) -> None:
        if ignore_index in (0, 1):
            raise ValueError(f"ignore_index={ignore_index} is a tag's own value; mark missing labels with another.")
        super().__init__(ignore_index, scale)

    def checked(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return checked_tags(prediction, target)

    def prior(self, given: Any, fixed: bool = False) -> TagPrior | None:
        return TagPrior.of(given, fixed)

    def partition(self, prediction: Tensor, target: Tensor, prior: TagPrior | None) -> LabelInformation:
        request = Request("parts", self.ignore_index, None if prior is None else prior.like(prediction), self.scale)
        parts = LabelInformation(*binary.evaluate(prediction, target, request))
        check_tags_defined(parts, target, self.ignore_index)
        return parts

    def label_shape(self, prediction: Tensor, target: Tensor) -> tuple[int, ...]:
        return target.shape

    def outcomes(self, prediction: Tensor) -> int:
        return 2 * prediction.shape[1] if prediction.ndim > 1 else 2

    def tally(self, sums: Tensor, parts: LabelInformation, prediction: Tensor, target: Tensor) -> None:
        binary.tally(sums, parts, target, self.ignore_index)

    def codes(self, prediction: Tensor, target: Tensor) -> Tensor:
        tags = torch.arange(self.outcomes(prediction) // 2, device=target.device)
        kept = target.to(working_dtype(prediction)) != self.ignore_index
        return tags.view(-1, *[1] * (target.ndim - 2)).where(kept, IGNORED).reshape(target.shape)

    def frequencies(self, counts: Tensor) -> Tensor:
        pairs = counts.view(-1, 2)
        return (pairs / pairs.sum(1, keepdim=True)).nan_to_num(0.5).flatten()  # a tag may have no label yet

    def probabilities(self, prior: TagPrior | None, like: Tensor) -> Tensor | float:
        if prior is None:
            return 0.5
        first = like[None, ::2]
        log_odds = prior.like(first).expand(first.shape)[0]
        return torch.stack([-log_odds, log_odds], 1).sigmoid().flatten()

    def excess(self, prior: TagPrior, parts: LabelInformation, logits: Tensor, target: Tensor) -> Tensor:
        yes, no = binary_plain.sides(target, self.ignore_index, parts.total.dtype)
        return binary_plain.cross_entropy(prior.like(logits), yes, no) - (yes + no) * math.log(2)

    def details(self, target: Tensor) -> Tensor:
        return target

    def cross_entropies(self, counts: Tensor, codes: Tensor, details: Tensor) -> tuple[Tensor, Tensor]:
        yes = details[details != self.ignore_index]
        log_odds = counts[1::2].log() - counts[::2].log()
        return binary_plain.cross_entropy(log_odds[codes], yes, 1 - yes), binary_plain.entropy(yes, 1 - yes)
