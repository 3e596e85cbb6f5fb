"""Monte Carlo estimates, for views that have no closed form. They draw from torch's global generator."""

import math
from typing import NamedTuple

from torch import Tensor
from torch.distributions import Distribution

from rational_info.theory.beliefs import Belief, Samples, Table
from rational_info.theory.densities import log_density
from rational_info.theory.distances import check_power, norm, squared_deviation, tabulate_density
from rational_info.theory.inputs import is_discrete, prepare
from rational_info.theory.theorem import defined
from rational_info.theory.units import Unit, in_unit

_SAMPLES = 10_000


class Estimate(NamedTuple):
    """A differentiable value and its standard error, which is 0 where a draw proves the value infinite."""

    value: Tensor
    standard_error: Tensor


def estimate_information(
    view: Distribution, updated: Belief, initial: Belief, unit: Unit = "bit", *, samples: int = _SAMPLES
) -> Estimate:
    """`information` from independent draws of the view. An outcome too rare to be drawn counts in neither figure."""
    return _mean(*_draw(view, updated, initial, unit, samples))


def estimate_variance(
    view: Distribution, updated: Belief, initial: Belief, unit: Unit = "bit", *, samples: int = _SAMPLES
) -> Estimate:
    """`information_variance` from independent draws of the view."""
    weights, density = _draw(view, updated, initial, unit, samples)
    return _mean(weights, squared_deviation(weights, density) * (samples / (samples - 1)))


def estimate_pseudometric(
    view: Distribution, updated: Belief, initial: Belief, p: float = 2, unit: Unit = "bit", *, samples: int = _SAMPLES
) -> Estimate:
    """`pseudometric` from independent draws of the view, for a finite p."""
    check_power(p)
    if p == math.inf:
        raise ValueError("Draws cannot estimate a supremum: choose a finite p.")
    weights, density = _draw(view, updated, initial, unit, samples)
    distance = norm(weights, density, p)
    # The delta method: a p-th root divides the relative error by p.
    relative_error = _standard_error((density / distance[..., None]).abs() ** p) / p
    return Estimate(distance, relative_error * distance.detach().nan_to_num(0, 0))


def _draw(view: Distribution, updated: Belief, initial: Belief, unit: Unit, samples: int) -> tuple[Table, Tensor]:
    if not isinstance(view, Distribution):
        raise TypeError("Only a Distribution can be drawn from. Tables and Samples are exact: call information.")
    if samples < 2:
        raise ValueError(f"A standard error needs at least 2 samples, not {samples}.")
    view, updated, initial = prepare(view, updated, initial)
    outcomes = view.rsample((samples,)) if view.has_rsample else view.sample((samples,))
    if is_discrete(view) is False:
        _check_resolution(outcomes)
    weights, density = tabulate_density(*prepare(Samples(outcomes), updated, initial))
    if not view.has_rsample:
        # Factors of exactly 1 whose gradient is the score, since these draws carry none of their own.
        score = log_density(view, outcomes).movedim(0, -1)
        weights = Table(weights.log + (score - score.detach()), is_log=True)
    return weights, in_unit(density, unit)


def _check_resolution(outcomes: Tensor) -> None:
    """Samplers clamp draws that underflow. Beyond √S of them, the bias can exceed the standard error."""
    piled = ((outcomes == outcomes.amin(0)) | (outcomes == outcomes.amax(0))).sum(0)
    if (piled > 2 + math.sqrt(len(outcomes))).any():
        raise ValueError(
            f"{int(piled.max())} of {len(outcomes)} draws were rounded onto an end of the view's range, which would "
            "bias the estimate. Give the view in float64, or in coordinates that spread it out, such as logarithms."
        )


def _mean(weights: Table, values: Tensor) -> Estimate:
    return Estimate(defined(weights.expect(values)), _standard_error(values))


def _standard_error(values: Tensor) -> Tensor:
    return values.detach().std(-1).nan_to_num(0, math.inf) / math.sqrt(values.shape[-1])
