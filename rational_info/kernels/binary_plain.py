"""The primitive for yes-or-no labels in plain PyTorch. The fused path must agree with it.

Each logit is a belief of its own, and a request's prior holds log odds, like the logits.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rational_info.kernels import plain
from rational_info.kernels.request import TALLIES, LabelInformation, Request, working_dtype


def evaluate(logits: Tensor, target: Tensor, request: Request) -> tuple[Tensor, ...]:
    """The three parts, or the loss alone. As in PyTorch, the loss ignores no label and takes any target."""
    dtype = working_dtype(logits)
    if request.output == "parts":
        return _partition(logits.to(dtype), target, request)
    yes = target.to(dtype)
    yes, no = yes if request.pos_weight is None else yes * request.pos_weight, 1 - yes
    if request.weight is not None:
        yes, no = yes * request.weight, no * request.weight
    loss = cross_entropy(logits.to(dtype), yes, no)
    return (loss if request.output == "none" else loss.sum() if request.output == "sum" else loss.mean(),)


def gradient(logits: Tensor, target: Tensor, request: Request, upstream: Tensor) -> Tensor:
    """The gradient in the logits of the loss or of the residual information, itself differentiable."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        logits = logits.view_as(logits)  # or the hooks on the user's tensor would fire here too
        value = evaluate(logits, target, request._replace(prior=None))[request.output == "parts"]
    return torch.autograd.grad(value, logits, upstream, create_graph=differentiable)[0]


def sides(target: Tensor, ignore_index: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The probability that each label gives to yes and to no. Both are 0 where there is no label."""
    target = target.to(dtype)
    kept = target != ignore_index
    return target.where(kept, 0), (1 - target).where(kept, 0)


def cross_entropy(log_odds: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return 0 - plain.product(yes, logsigmoid(log_odds)) - plain.product(no, logsigmoid(-log_odds))


def entropy(yes: Tensor, no: Tensor) -> Tensor:
    return -(plain.times_log(yes) + plain.times_log(no))


def tally(state: Tensor, parts: LabelInformation, target: Tensor, ignore_index: int) -> None:
    yes, no = sides(target, ignore_index, parts.total.dtype)
    both = torch.stack([no, yes]).reshape(2, *(*target.shape, 1, 1)[:2], math.prod(target.shape[2:]))
    state[TALLIES : TALLIES + 2 * both.shape[2]] += both.sum((1, 3), dtype=state.dtype).T.flatten()
    plain.tally_parts(state, parts, yes + no != 0)


def _partition(logits: Tensor, target: Tensor, request: Request) -> LabelInformation:
    yes, no = sides(target, request.ignore_index, logits.dtype)
    mass = yes + no
    cross = cross_entropy(logits.where(mass != 0, 0), yes, no)  # with no label, even NaN must not reach the gradient
    prior = request.prior
    prior_cross = mass * math.log(2) if prior is None else cross_entropy(prior.to(logits.dtype), yes, no)
    own = entropy(yes, no) if target.is_floating_point() else 0
    parts = plain.gain(prior_cross, cross, cross.dtype), cross - own, prior_cross - own
    valid = (yes >= 0) & (no >= 0)
    return LabelInformation(*(part.where(valid, math.nan) * request.scale for part in parts))
