"""Log densities at given outcomes.

`Distribution.log_prob` will not do alone: it raises outside the support, where information needs −inf, and for
discrete families it clamps zero probabilities away.
"""

import math
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor
from torch import distributions as td

from rational_info.theory.arithmetic import everywhere, log, logsumexp, weighted
from rational_info.theory.beliefs import Table, as_table, log_chances
from rational_info.theory.inputs import is_discrete, tensors_of

Counts = td.Binomial | td.Geometric | td.Multinomial | td.NegativeBinomial | td.Poisson


@singledispatch
def log_density(belief: Any, outcomes: Tensor) -> Tensor:
    """log q(z), with shapes as in `Distribution.log_prob`."""
    discrete = is_discrete(belief)
    if discrete is None:
        return belief.log_prob(outcomes)
    if not discrete and not outcomes.is_floating_point():
        outcomes = outcomes.to(tensors_of(belief, outcomes)[0].dtype)
    inside = belief.support.check(outcomes)
    if everywhere(inside):
        return belief.log_prob(outcomes)
    # Outcomes outside the support are swapped for one inside, which keeps NaN out of the gradient.
    origin = torch.zeros_like(outcomes)
    stand_in = origin if discrete else td.transform_to(belief.support)(origin).detach()
    outcomes = outcomes.where(inside.reshape(inside.shape + (1,) * len(belief.event_shape)), stand_in)
    return belief.log_prob(outcomes).where(inside, -math.inf)


@log_density.register
def _table(belief: Table | td.Categorical | td.Bernoulli, outcomes: Tensor) -> Tensor:
    table = as_table(belief)
    *batch, size = table.values.shape
    index = outcomes.long()
    if not everywhere(valid := (index == outcomes) & (index >= 0) & (index < size)):
        raise ValueError(f"Outcome {outcomes[~valid][0].item()} is not one of the belief's, which are 0 to {size - 1}.")
    # Unlike `gather`, a flat index needs no copy of the table per outcome for its gradient.
    rows = torch.arange(math.prod(batch), device=index.device).reshape(batch)
    return Table(table.values.flatten()[rows * size + index], table.is_log).log


@log_density.register
def _one_hot(belief: td.OneHotCategorical, outcomes: Tensor) -> Tensor:
    return log_density(as_table(belief), outcomes.argmax(-1)).where(belief.support.check(outcomes), -math.inf)


@log_density.register
def _independent(belief: td.Independent, outcomes: Tensor) -> Tensor:
    return sum_last(log_density(belief.base_dist, outcomes), belief.reinterpreted_batch_ndims)


@log_density.register
def _mixture(belief: td.MixtureSameFamily, outcomes: Tensor) -> Tensor:
    components = log_density(belief.component_distribution, outcomes.unsqueeze(-1 - len(belief.event_shape)))
    return logsumexp(as_table(belief.mixture_distribution).log + components)


@log_density.register
def _counts(belief: Counts, outcomes: Tensor) -> Tensor:
    counts = outcomes.to(tensors_of(belief)[0].dtype)
    if isinstance(belief, td.Multinomial):
        inside = td.constraints.nonnegative_integer.check(counts).all(-1) & (counts.sum(-1) == belief.total_count)
        counts = counts.where(inside[..., None], 0)
    else:
        inside = belief.support.check(counts)
        counts = counts.where(inside, 0)
    return (linear_part(belief, counts) + _log_arrangements(belief, counts)).where(inside, -math.inf)


def linear_part(belief: Counts, counts: Tensor) -> Tensor:
    """The terms of a log probability that hold the rate or the chances. They are linear in the counts."""
    if isinstance(belief, td.Poisson):
        return weighted(counts, log(belief.rate)) - belief.rate
    if isinstance(belief, td.Multinomial):
        return weighted(counts, as_table(belief).log).sum(-1)
    failure, success = log_chances(belief)
    if isinstance(belief, td.Geometric):
        return weighted(counts, failure) + success
    failures = belief.total_count - counts if isinstance(belief, td.Binomial) else belief.total_count
    return weighted(counts, success) + weighted(failures, failure)


def _log_arrangements(belief: Counts, counts: Tensor) -> Tensor | float:
    """The other terms: the number of orders in which the counts can come about."""
    if isinstance(belief, td.Geometric):
        return 0.0
    orders = (counts + 1).lgamma()
    if isinstance(belief, td.Poisson):
        return -orders
    if isinstance(belief, td.Multinomial):
        return math.lgamma(belief.total_count + 1) - orders.sum(-1)
    if isinstance(belief, td.Binomial):
        return (belief.total_count + 1).lgamma() - orders - (belief.total_count - counts + 1).lgamma()
    failures = belief.total_count.where(counts > 0, 1)  # no count has one order, even with no failure
    return (failures + counts).lgamma() - orders - failures.lgamma()


def sum_last(values: Tensor, axes: int) -> Tensor:
    return values.flatten(-axes).sum(-1) if axes else values
