"""What every path of the primitive is asked, and what it answers."""

from typing import NamedTuple

import torch
from torch import Tensor

#: Predictive information within this many float epsilons (times 1 + the prior's cross entropy) of zero is zero.
#: It is the difference of two rounded logarithms, and a prediction equal to the prior must not count as negative.
ROUNDING = 8

#: A tally starts with this many sums: the three parts, the negative labels and all labels. Each class's labels follow.
TALLIES = 5


class LabelInformation(NamedTuple):
    """The partition of each label's information: `predictive + residual = total`."""

    predictive: Tensor
    residual: Tensor
    total: Tensor


class Request(NamedTuple):
    """Everything the primitive takes besides logits and target.

    Attributes:
        output: "parts" for the partition, or a loss's reduction: "none", "sum" or "mean".
        ignore_index: The index label that stands for no label.
        prior: Probabilities that broadcast to the logits, or None for uniform.
        scale: Units per nat, for the partition.
        relative: Whether the loss has the prior's own loss subtracted from it.
        weight: Class weights, for the loss.
        smoothing: Label smoothing, for the loss.
        pos_weight: The weight of yes against no, for the loss of yes-or-no labels.
    """

    output: str
    ignore_index: int
    prior: Tensor | None = None
    scale: float = 1.0
    relative: bool = False
    weight: Tensor | None = None
    smoothing: float = 0.0
    pos_weight: Tensor | None = None


def working_dtype(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype == torch.float64 else torch.float32


def statistics_for(logits: Tensor, target: Tensor, request: Request) -> Tensor:
    """Room for all that backward needs of each position besides its logits and label.

    The rows are the top logit, log Σ exp(logit − top) and, unless it is 1, the label's mass after smoothing and
    weights. The first two stay apart because their sum would round away the second when logits are large.
    """
    has_mass = target.is_floating_point() or request.weight is not None or request.smoothing > 0
    shape = logits.shape
    return logits.new_empty((3 if has_mass else 2, shape[0], *shape[2:]), dtype=working_dtype(logits))
