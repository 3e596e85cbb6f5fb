"""A batch of logits and labels, and its reduction to a few numbers per label. Nothing here waits for a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from rational_info.labels.checks import checked_batch
from rational_info.labels.information import label_information
from rational_info.labels.prior import Prior

IGNORED = -100
#: Predictions over at most this many classes are kept whole; others are cut to the label and its `RIVALS`.
WHOLE_UP_TO = 32
RIVALS = 8

# Smaller batches are copied and measured many at a time, since their cost is all in the number of operations.
_MEASURE_AT_ONCE_FROM = 1 << 20
# How far from 0 the log of a sum of probabilities may be; rounding to bfloat16 comes close.
_LOG_SUM_TOLERANCE = 0.05


@dataclass(slots=True)
class Batch:
    """Logits and labels that later changes to the caller's tensors cannot reach.

    Once measured, it has `columns`, and `logits` keeps only its shape.
    """

    logits: Tensor
    target: Tensor
    ignore_index: int
    normalizer: Tensor | None = None
    log_probabilities: bool = False  # what `nll_loss` assumes of its input, and does not check
    wants_predictions: bool = True
    columns: dict[str, Tensor] | None = None

    @classmethod
    def hold(
        cls,
        logits: Tensor,
        target: Tensor,
        ignore_index: int,
        prior: Prior | None,
        normalizer: Tensor | None = None,
        log_probabilities: bool = False,
        wants_predictions: bool = True,
    ) -> Self:
        """Copy a small batch, and measure a large one. A loss or `checked_batch` has accepted the pair."""
        if logits.ndim != 2:
            logits, target = checked_batch(logits, target, ignore_index)
            wants_predictions &= logits.ndim == 2
        logits, target = logits.detach(), target.detach() if target.requires_grad else target
        if logits.numel() < _MEASURE_AT_ONCE_FROM:
            return cls(logits.clone(), target.clone(), ignore_index, normalizer, log_probabilities, wants_predictions)
        return cls(logits, target, ignore_index, normalizer, log_probabilities, wants_predictions).measured(prior)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """One batch from unmeasured ones of the same `kind`."""
        if len(batches) == 1:
            return batches[0]
        normalizers = [batch.normalizer for batch in batches if batch.normalizer is not None]
        return replace(
            batches[0],
            logits=torch.cat([batch.logits for batch in batches]),
            target=torch.cat([batch.target for batch in batches]),
            normalizer=torch.cat(normalizers, 1) if normalizers else None,
        )

    def kind(self) -> tuple:
        logits = self.logits
        options = self.ignore_index, self.normalizer is None, self.log_probabilities, self.wants_predictions
        return logits.shape[1:], logits.dtype, logits.device, self.target.dtype, self.columns is None, options

    def __len__(self) -> int:
        return self.logits.shape[0]

    def __getitem__(self, rows: slice) -> Self:
        return replace(
            self,
            logits=self.logits[rows],
            target=self.target[rows],
            normalizer=None if self.normalizer is None else self.normalizer[:, rows],
            columns=self.columns and {name: column[rows] for name, column in self.columns.items()},
        )

    def measured(self, prior: Prior | None) -> Self:
        """The batch with its `columns`: the three parts, `invalid`, and what `_predictions` gives."""
        if self.columns is not None:
            return self
        logits, target = self.logits, self.target
        if soft := target.is_floating_point():
            parts = label_information(logits, target, prior)
            invalid = parts.total.isnan()
        else:
            # On a GPU, a label out of range would end the process.
            target = target.long()
            ignored = target == self.ignore_index
            invalid = ((target < 0) | (target >= logits.shape[1])) & ~ignored
            target = target.masked_fill(ignored | invalid, IGNORED)
            parts = label_information(logits, target, prior, normalizer=self.normalizer)
        if self.log_probabilities:
            invalid |= (logits.logsumexp(1).abs() > _LOG_SUM_TOLERANCE) & (target != IGNORED)
        columns = parts._asdict() | {"invalid": invalid.flatten(1).any(1) if invalid.ndim > 1 else invalid}
        if self.wants_predictions:
            labels = target
            if soft:
                columns["certainty"], labels = target.to(parts.total.dtype).max(1)
                labels = labels.masked_fill(columns["certainty"] == 0, IGNORED)
            columns |= {"labels": labels, **_predictions(logits, labels.clamp(min=0), self.normalizer)}
        shape_only = logits.new_zeros(()).expand(logits.shape)
        return replace(self, logits=shape_only, target=target, normalizer=None, columns=columns)


def _predictions(logits: Tensor, labels: Tensor, normalizer: Tensor | None) -> dict[str, Tensor]:
    """Every class's probability, or, with `classes`, the label's and then those of the likeliest other classes."""
    columns, chosen = {}, logits
    if logits.shape[1] > WHOLE_UP_TO:
        top = logits.topk(RIVALS + 1).indices
        past_label = (top[:, :-1] == labels[:, None]).cumsum(1) > 0
        classes = torch.cat([labels[:, None], top[:, 1:].where(past_label, top[:, :-1])], 1)
        columns["classes"], chosen = classes.int(), logits.gather(1, classes)
    if normalizer is None:
        top_logit = logits.amax(1).to(torch.promote_types(logits.dtype, torch.float32))
        log_sum = (logits - top_logit[:, None]).exp_().sum(1).log_()
    else:
        top_logit, log_sum = normalizer
    return columns | {"probabilities": (chosen - top_logit[:, None] - log_sum[:, None]).exp_().float()}
