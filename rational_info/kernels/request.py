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
    """

    output: str
    ignore_index: int
    prior: Tensor | None = None
    scale: float = 1.0
    relative: bool = False
    weight: Tensor | None = None
    smoothing: float = 0.0


def working_dtype(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype == torch.float64 else torch.float32
