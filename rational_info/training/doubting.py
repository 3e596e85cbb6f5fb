"""A loss that measures information in the view of the audit's posterior over the true class."""

import math
from typing import Any

import torch
from torch import Tensor, distributed, nn

from rational_info.kernels.request import working_dtype
from rational_info.labels.checks import can_read, check_reduction, checked_batch
from rational_info.labels.information import label_information
from rational_info.labels.losses import ResidualInformationLoss
from rational_info.recording import ranks
from rational_info.recording.recorder import Recorder

# The model's belief in another class counts by this power, or it would talk itself into its guesses.
_CAUTION = 4


class DoubtingLoss(nn.Module):
    """Cross entropy against the posterior over each sample's true class, in place of its label.

    It records the predictions that pass through it, and audits them every few epochs. From then on a label keeps
    the probability that it is right, and the rest goes to another class as far as the model is sure of one.
    Before the first audit, after `.eval()`, and where the logits need no gradient, it is plain cross entropy.

    Args:
        samples: The size of the training set. An epoch ends whenever this many have passed, over all ranks.
        audit_every: Epochs between audits. The first audit must come before the model has memorized its labels.
        ignore_index: As in `nn.CrossEntropyLoss`.
        reduction: As in `nn.CrossEntropyLoss`.

    Attributes:
        p_wrong: (samples,) the latest audit's probability that each label is wrong. It is part of `state_dict()`.

    Example:
        >>> labels = torch.arange(90) % 3
        >>> logits = (5 * torch.eye(3)[labels] + torch.randn(90, 3) / 2).requires_grad_()
        >>> labels[7] = 0  # a wrong label
        >>> criterion = DoubtingLoss(90, audit_every=1)
        >>> loss = criterion(logits, labels, torch.arange(90))
        >>> (criterion.p_wrong > 0.5).nonzero().tolist()
        [[7]]
    """

    p_wrong: Tensor

    def __init__(
        self, samples: int, audit_every: int = 3, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__()
        for name, count in ("samples", samples), ("audit_every", audit_every):
            if not isinstance(count, int) or count < 1:
                raise ValueError(f"{name} must be a whole number, 1 or more; got {count!r}.")
        check_reduction(reduction)
        self.audit_every, self.ignore_index, self.reduction = audit_every, ignore_index, reduction
        self.register_buffer("p_wrong", torch.zeros(samples))
        self._label_loss = ResidualInformationLoss(ignore_index=ignore_index, reduction="none")
        self._recorder = Recorder(ignore_index=ignore_index)
        self._passed = self._epochs = 0

    def forward(self, logits: Tensor, target: Tensor, ids: Any = None) -> Tensor:
        """The loss in nats, for logits (N, K), class indices (N,) and each sample's index in the training set (N,)."""
        _, target = checked_batch(logits, target, self.ignore_index)
        if logits.ndim != 2 or target.is_floating_point():
            raise ValueError(
                f"DoubtingLoss needs logits (N, classes) and one class index for each sample; got logits of shape "
                f"{tuple(logits.shape)} and a {target.dtype} target. For others, use ResidualInformationLoss."
            )
        losses, labelled = self._label_loss(logits, target), target != self.ignore_index
        if self.training and logits.requires_grad:
            doubt = self._doubt(logits.detach(), target, ids).to(losses.dtype) * labelled
            losses = (1 - doubt) * losses + doubt * _rival_losses(logits, target)
        if self.reduction == "none":
            return losses
        return losses.sum() / labelled.sum() if self.reduction == "mean" else losses.sum()

    @torch.compiler.disable
    def _doubt(self, logits: Tensor, target: Tensor, ids: Any) -> Tensor:
        """The samples' `p_wrong` from before this batch, which then enters the record."""
        ids, self.p_wrong = self._checked(ids), self.p_wrong.to(logits.device)
        self._recorder.update(ids, logits, target)
        doubt = self.p_wrong[ids.to(logits.device, non_blocking=True)]
        self._passed += len(target) * (distributed.get_world_size() if ranks.is_distributed() else 1)
        if self._passed >= len(self.p_wrong):
            self._end_epoch()
        return doubt

    def _end_epoch(self) -> None:
        self._recorder.end_epoch()
        self._passed, self._epochs = 0, self._epochs + 1
        if self._epochs % self.audit_every == 0 and self._recorder.ledger.epochs:
            audit = self._recorder.record().audit()
            self.p_wrong[torch.as_tensor(audit.ids)] = torch.as_tensor(audit.p_wrong).to(self.p_wrong)
            # The model has improved since, so the next audit hears only what it says from now on.
            self._recorder = Recorder(ignore_index=self.ignore_index)

    def _checked(self, ids: Any) -> Tensor:
        remedy = "StackDataset(dataset, range(len(dataset))) from torch.utils.data adds them to any dataset."
        try:
            ids = torch.as_tensor(ids)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"In training, ids must be each sample's index in the training set. {remedy}") from None
        if ids.is_floating_point() or ids.dtype == torch.bool:
            raise TypeError(f"ids must be integers, not {ids.dtype}. {remedy}")
        if can_read(ids) and (outside := (ids < 0) | (ids >= len(self.p_wrong))).any():
            raise ValueError(f"The id {ids[outside][0]} is not in 0..{len(self.p_wrong) - 1}. {remedy}")
        return ids.long()


def _rival_losses(logits: Tensor, target: Tensor) -> Tensor:
    """Cross entropy in the view that each label is wrong, in which the model's own belief names the true class."""
    classes = logits.shape[1]
    is_label = torch.arange(classes, device=logits.device) == target[:, None]
    others = logits.detach().to(working_dtype(logits)).masked_fill(is_label, -math.inf)
    weights = others.softmax(1).nan_to_num(0) ** _CAUTION  # every other class may be masked
    view = nn.functional.normalize(weights, 1, eps=torch.finfo(weights.dtype).tiny)
    return weights.sum(1) * (math.log(classes) - label_information(logits, view, unit="nat").predictive)
