"""The generalized Fisher score and matrix (Definitions 4 and 5)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rational_info.theory.beliefs import Belief, View
from rational_info.theory.theorem import information
from rational_info.theory.units import Unit

Model = Callable[[Any], Belief]


def fisher_score(view: View, model: Model, parameters: Any, unit: Unit = "nat") -> Any:
    """∇_z I_r[p(x|z)‖q0]: how the parameters should move to gain information in this view.

    Args:
        view: r. The members of a batch count as independent observations, so their information adds.
        model: A function from parameters to a belief, which `torch.func` can differentiate.
        parameters: A tensor, or a dict or tuple of them. The result has the same structure.
        unit: Nats by default, as for losses: only in nats is the inverse matrix a variance, or a Newton step right.
    """
    return torch.func.grad(_gain(view, model, parameters, unit))(parameters)


def fisher_matrix(view: View, model: Model, parameters: Any, unit: Unit = "nat") -> Any:
    """∇²_z I_r[p(x|z)‖q0], with arguments as for `fisher_score`. A dict of parameters gives a dict of dicts.

    This is the plain Hessian, so in the model's own view it is *minus* the textbook Fisher information.

    Example:
        >>> Poisson, rate = torch.distributions.Poisson, torch.tensor(4.0)
        >>> fisher_matrix(Poisson(rate), Poisson, rate)
        tensor(-0.2500)
    """
    return torch.func.jacrev(torch.func.grad(_gain(view, model, parameters, unit)))(parameters)


def _gain(view: View, model: Model, parameters: Any, unit: Unit) -> Callable[[Any], Tensor]:
    # No derivative depends on q0. One from the model's own family lets terms without a closed form cancel.
    initial = model(parameters)
    return lambda moved: information(view, model(moved), initial, unit).sum()
