"""The primitive in plain PyTorch: any device, any derivative, any transform. The fused paths must agree with it."""

import math

import torch
from torch import Tensor

from rational_info.kernels.request import ROUNDING, TALLIES, LabelInformation, Request, working_dtype
from rational_info.theory.inputs import is_distribution


def evaluate(logits: Tensor, target: Tensor, request: Request) -> tuple[Tensor, ...]:
    """The three parts, or the loss alone."""
    dtype = working_dtype(logits)
    # Where there is no label, the logits may hold anything, even NaN, and must not reach the gradient.
    if not target.is_floating_point():
        logits = logits.masked_fill((target == request.ignore_index).unsqueeze(1), 0)
    else:
        target = target.to(dtype)
        if not request.smoothing:
            logits = logits.masked_fill((target == 0).all(1, keepdim=True) & ~logits.isfinite(), 0)
    cross = _cross_entropy(logits.log_softmax(1, dtype=dtype), target, request)
    if request.output == "parts":
        return _partition(cross, logits, target, request)

    loss = cross - _prior_cross_entropy(logits, target, request) if request.relative else cross
    if request.output == "none":
        return (loss,)
    if request.output == "sum":
        return (loss.sum(),)
    if target.is_floating_point():
        return (loss.mean(),)
    return (loss.sum() / _cross_entropy(_constant(-1, logits), target, request._replace(smoothing=0.0)).sum(),)


def gradient(logits: Tensor, target: Tensor, request: Request, upstream: Tensor) -> Tensor:
    """The cross entropy's gradient in the logits, itself differentiable."""
    request, differentiable = request._replace(output="none", relative=False), torch.is_grad_enabled()
    with torch.enable_grad():
        logits = logits.view_as(logits)  # or the hooks on the user's tensor would fire here too
        (cross,) = evaluate(logits, target, request)
    return torch.autograd.grad(cross, logits, upstream.expand(cross.shape), create_graph=differentiable)[0]


def partition_from(normalizer: Tensor, logits: Tensor, target: Tensor, request: Request) -> LabelInformation:
    """The partition of index labels from a known normalizer, reading one logit per label."""
    kept = target != request.ignore_index
    top, log_sum = normalizer
    cross = top - _pick(logits, target, kept) + log_sum
    return _partition(cross.where(kept, 0), logits, target, request)


def tally(state: Tensor, parts: LabelInformation, target: Tensor, ignore_index: int) -> None:
    """Add a batch to `state`, which is laid out as `TALLIES` describes."""
    if target.is_floating_point():
        kept = target.sum(1) != 0
        state[TALLIES : TALLIES + target.shape[1]] += target.sum([0, *range(2, target.ndim)], dtype=parts.total.dtype)
    else:
        kept = target != ignore_index
        state[TALLIES:].index_add_(0, target.where(kept, 0).flatten(), kept.flatten().to(state.dtype))
    tally_parts(state, parts, kept)


def tally_parts(state: Tensor, parts: LabelInformation, kept: Tensor) -> None:
    terms = torch.stack([*parts, parts.predictive < 0, kept])
    state[:TALLIES] += terms.reshape(TALLIES, kept.numel()).sum(1, dtype=state.dtype)


def gain(prior_cross: Tensor, cross: Tensor, precision: torch.dtype) -> Tensor:
    """Predictive information from the prior's and the prediction's cross entropy, with mere rounding taken for 0."""
    difference = prior_cross - cross
    is_rounding = difference.abs() < ROUNDING * torch.finfo(precision).eps * (1 + prior_cross.abs())
    return difference - difference.detach().where(is_rounding, 0)


def _partition(cross: Tensor, logits: Tensor, target: Tensor, request: Request) -> LabelInformation:
    prior_cross = _prior_cross_entropy(logits, target, request)
    parts = [gain(prior_cross, cross, cross.dtype), cross, prior_cross]
    if target.is_floating_point():
        entropy = -times_log(target).sum(1)
        valid = is_distribution(target, 1) | (target == 0).all(1)
        parts = [part.where(valid, math.nan) for part in (parts[0], cross - entropy, prior_cross - entropy)]
    return LabelInformation(*(part * request.scale for part in parts))


def _prior_cross_entropy(logits: Tensor, target: Tensor, request: Request) -> Tensor:
    if request.prior is None:
        return _cross_entropy(_constant(-math.log(logits.shape[1]), logits), target, request)
    prior = request.prior.to(working_dtype(logits))
    log_prior = prior.where(prior > 0, 1).log().where(prior > 0, -math.inf)  # log(0) has a NaN gradient
    return _cross_entropy(log_prior.expand(logits.shape), target, request)


def _cross_entropy(log_belief: Tensor, target: Tensor, request: Request) -> Tensor:
    """−Σ view · log belief, the view being the label after smoothing and class weights."""
    weight = request.weight
    if weight is not None:
        weight = weight.view(-1, *[1] * (log_belief.ndim - 2))
    uniform = request.smoothing / log_belief.shape[1]
    if target.is_floating_point():
        view = target * (1 - request.smoothing) + uniform if request.smoothing else target
        return -product(view if weight is None else view * weight, log_belief).sum(1)

    kept = target != request.ignore_index
    if weight is not None:
        log_belief = product(weight, log_belief)
    expected = _pick(log_belief, target, kept)
    if request.smoothing == 1:
        expected = log_belief.mean(1)
    elif request.smoothing:
        expected = (1 - request.smoothing) * expected + uniform * log_belief.sum(1)
    return (-expected).where(kept, 0)


def product(view: Tensor, log_belief: Tensor) -> Tensor:
    """view · log belief with 0 · log 0 = 0, in values and gradients."""
    return view * log_belief.masked_fill((view == 0) & log_belief.isinf(), 0)


def times_log(view: Tensor) -> Tensor:
    """view · log view, likewise."""
    return view * view.where(view > 0, 1).log()


def _pick(values: Tensor, target: Tensor, kept: Tensor) -> Tensor:
    return values.gather(1, target.where(kept, 0).unsqueeze(1)).squeeze(1)


def _constant(value: float, logits: Tensor) -> Tensor:
    return torch.full((), value, dtype=working_dtype(logits), device=logits.device).expand(logits.shape)
