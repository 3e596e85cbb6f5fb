"""A batch of logits and labels, and its reduction to a few numbers per sample. Nothing here waits for a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor

from rational_info.kernels.request import LabelInformation, working_dtype
from rational_info.labels.checks import checked_batch, checked_tags
from rational_info.labels.information import label_information
from rational_info.labels.prior import Prior, TagPrior
from rational_info.recording.predictions import predictions
from rational_info.recording.selection import chosen_places, in_chunks, summaries

Task = Literal["multiclass", "multilabel"]

IGNORED = -100
#: Up to this many tags are all kept, in about the room that places take. More are places with two classes.
WHOLE_TAGS_UP_TO = 1024
#: What the columns of a sample's places start with.
PLACE = "place_"

# Smaller batches are copied and measured many at a time, since their cost is all in the number of operations.
_MEASURE_AT_ONCE_FROM = 1 << 20
# How far from 0 the log of a sum of probabilities may be; rounding to bfloat16 comes close.
_LOG_SUM_TOLERANCE = 0.05


@dataclass(slots=True)
class Batch:
    """Logits and labels, with a row for each sample. A loss or `checked` has accepted the pair.

    Once measured, it has `parts` and `columns`, and `logits` keeps only its shape.
    """

    logits: Tensor
    target: Tensor
    ignore_index: int
    task: Task = "multiclass"
    normalizer: Tensor | None = None
    log_probabilities: bool = False  # what `nll_loss` assumes of its input, and does not check
    wants_predictions: bool = True
    first_place: Tensor | None = None  # (N,) the position of each sample's first place, where that is not 0
    means_only: Tensor | None = None  # (N, ...) true for labels that are measured, but left out of the record
    parts: LabelInformation | None = None
    columns: dict[str, Tensor] | None = None

    def held(self, prior: Prior | None) -> Self:
        """Out of reach of later changes to the caller's tensors: a small batch is copied, and a large one measured."""
        logits, target = self.logits, self.target
        logits, target = logits.detach(), target.detach() if target.requires_grad else target
        if logits.numel() < _MEASURE_AT_ONCE_FROM:
            self.logits, self.target = logits.clone(), target.clone()
            return self
        return replace(self, logits=logits, target=target).measured(prior)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """One batch from unmeasured ones of the same `kind`."""
        if len(batches) == 1:
            return batches[0]
        axes = {"logits": 0, "target": 0, "normalizer": 1, "first_place": 0, "means_only": 0}
        given = {name: axis for name, axis in axes.items() if getattr(batches[0], name) is not None}
        joined: Any = {name: torch.cat([getattr(each, name) for each in batches], axis) for name, axis in given.items()}
        return replace(batches[0], **joined)

    def kind(self) -> tuple:
        logits = self.logits
        options = self.ignore_index, self.task, self.log_probabilities, self.wants_predictions
        lacks = self.normalizer is None, self.first_place is None, self.means_only is None, self.columns is None
        return logits.shape[1:], logits.dtype, logits.device, self.target.dtype, options, lacks

    def can_replace(self, other: Self) -> bool:
        """Whether this batch of the same logits and labels takes them in the same way."""
        mine, theirs = (
            (each.logits.shape, each.ignore_index, each.task, each.log_probabilities) for each in (self, other)
        )
        return mine == theirs and other.first_place is None and other.means_only is None

    @property
    def has_one_label_each(self) -> bool:
        return self.logits.ndim == 2 and (self.task == "multiclass" or self.logits.shape[1] == 1)

    @property
    def has_places(self) -> bool:
        return self.logits.ndim > 2 or (self.task == "multilabel" and self.logits.shape[1] > WHOLE_TAGS_UP_TO)

    @property
    def has_tags(self) -> bool:
        """Whether each sample has several tags, which are all kept."""
        return self.task == "multilabel" and not self.has_places and self.logits.shape[1] > 1

    @property
    def num_classes(self) -> int:
        """Of the record's predictions: a tag that is kept alone or as a place has two."""
        return self.logits.shape[1] if self.task == "multiclass" or self.has_tags else 2

    def __len__(self) -> int:
        return self.logits.shape[0]

    def __getitem__(self, rows: slice) -> Self:
        return replace(
            self,
            logits=self.logits[rows],
            target=self.target[rows],
            normalizer=None if self.normalizer is None else self.normalizer[:, rows],
            first_place=None if self.first_place is None else self.first_place[rows],
            means_only=None if self.means_only is None else self.means_only[rows],
            parts=self.parts and LabelInformation(*(part[rows] for part in self.parts)),
            columns=self.columns and {name: column[rows] for name, column in self.columns.items()},
        )

    def flattened(self) -> Self:
        """An unmeasured batch with a row for each label."""

        def flat(values: Tensor) -> Tensor:
            if self.task == "multilabel":
                return values.reshape(-1, 1)
            return values.movedim(1, -1).flatten(0, -2) if values.is_floating_point() else values.flatten()

        normalizer = None if self.normalizer is None else self.normalizer.flatten(1)
        return replace(self, logits=flat(self.logits), target=flat(self.target), normalizer=normalizer)

    def unflattened(self, shape: tuple[int, ...]) -> Self:
        """A view of an unmeasured batch whose rows are labels, sample after sample, of the shape (N, ...)."""

        def shaped(flat: Tensor) -> Tensor:
            return flat.unflatten(0, shape) if flat.ndim == 1 else flat.unflatten(0, shape).movedim(-1, 1)

        normalizer = None if self.normalizer is None else self.normalizer.unflatten(1, shape)
        return replace(self, logits=shaped(self.logits), target=shaped(self.target), normalizer=normalizer)

    def measured(self, prior: Prior | None) -> Self:
        """The batch with each label's `parts`, and each sample's `columns`: `invalid`, and what a record keeps."""
        if self.columns is not None:
            return self
        target, parts, invalid = self._measure(prior)
        columns = {"invalid": invalid.flatten(1).any(1) if invalid.ndim > 1 else invalid}
        if self.wants_predictions:
            columns |= self._kept(target, parts)
        shape_only = self.logits.new_zeros(()).expand(self.logits.shape)
        return replace(self, logits=shape_only, target=target, normalizer=None, parts=parts, columns=columns)

    def _measure(self, prior: Prior | None) -> tuple[Tensor, LabelInformation, Tensor]:
        """The target with `IGNORED` for no label, its parts, and where it is invalid."""
        logits, target = self.logits, self.target
        if self.task == "multiclass" and target.is_floating_point():
            parts = label_information(logits, target, prior)
            return target, parts, parts.total.isnan()
        # On a GPU, a label out of range would end the process.
        target, highest = (target.long(), logits.shape[1] - 1) if self.task == "multiclass" else (target.float(), 1)
        ignored = target == self.ignore_index
        invalid = ~((target >= 0) & (target <= highest) | ignored)
        target = target.masked_fill(ignored | invalid, IGNORED)
        if self.task == "multilabel":
            # A callback learns of tags only from the step's loss.
            prior = prior if prior is None or isinstance(prior, TagPrior) else TagPrior(prior.values)
            return target, label_information(logits, target, prior, task="multilabel"), invalid
        if self.log_probabilities:
            invalid |= (logits.logsumexp(1).abs() > _LOG_SUM_TOLERANCE) & (target != IGNORED)
        return target, label_information(logits, target, prior, normalizer=self.normalizer), invalid

    def _kept(self, target: Tensor, parts: LabelInformation) -> dict[str, Tensor]:
        """`seen` is a soft label or a tag's target as one number, to compare with the dataset's."""
        logits, each = self.logits, parts._asdict() | {"labels": target}
        if self.task == "multilabel":
            each |= {"labels": (target > 0.5).char().masked_fill_(target < 0, IGNORED), "seen": target}
            if logits.shape[1] == 1:
                logits, each = logits[:, 0], {name: values[:, 0] for name, values in each.items()}
        elif target.is_floating_point():
            certainty, labels = target.to(parts.total.dtype).max(1)
            each |= {
                "labels": labels.masked_fill(certainty == 0, IGNORED),
                "seen": soft_label_as_number(labels, certainty),
            }
        if self.means_only is not None:
            each = {
                name: values.masked_fill(self.means_only, IGNORED * (name == "labels")) for name, values in each.items()
            }
        labels, residual = each["labels"], each.pop("residual")

        if self.has_places:
            predict = partial(in_chunks, partial(self._predictions_at, logits, labels), self.num_classes)
            labelling, places = chosen_places(each, residual, self.first_place, predict)
            shape = torch.tensor([labels.shape[1:]] * len(self), dtype=torch.int32, device="cpu")
            named = {PLACE + name: column for name, column in places.items()}
            return summaries(each) | {"labelling": labelling, "shape": shape} | named
        if self.has_tags:
            return each | summaries(each) | {"probabilities": logits.float().sigmoid()}
        return each | self._predictions_at(logits, labels, slice(None))

    def _predictions_at(self, logits: Tensor, labels: Tensor, *index: Any) -> dict[str, Tensor]:
        if self.task == "multilabel":
            odds = logits[index].to(working_dtype(logits))
            return {"probabilities": torch.stack([-odds, odds], 1).sigmoid().float()}
        normalizer = None if self.normalizer is None else self.normalizer[:, *index]
        return predictions(logits.movedim(1, -1)[index], labels[index].clamp(min=0), normalizer)


def checked(logits: Tensor, target: Tensor, ignore_index: int, task: Task) -> tuple[Tensor, Tensor]:
    """Logits (N, K, ...) and their target. One logit for each sample becomes one tag."""
    if task == "multiclass":
        return checked_batch(logits, target, ignore_index)
    if isinstance(logits, Tensor) and isinstance(target, Tensor) and logits.shape != target.shape:
        shorter, longer = sorted([logits.shape, target.shape], key=len)
        if longer == (*shorter[:1], 1, *shorter[1:]):  # a lone tag's axis, which only one of them has
            logits, target = logits.reshape(longer), target.reshape(longer)
    checked_tags(logits, target)
    return (logits.reshape(-1, 1), target.reshape(-1, 1)) if logits.ndim < 2 else (logits, target)


def soft_label_as_number(labels: Tensor, certainty: Tensor) -> Tensor:
    """Its class only if it is certain, so that mixing labels changes it."""
    return labels + (1 - certainty) / 2
