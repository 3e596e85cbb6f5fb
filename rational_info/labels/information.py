"""The partition of each label's information."""

from typing import Any, Literal

from torch import Tensor
from torch.distributions import Distribution

from rational_info.kernels.request import LabelInformation
from rational_info.labels.multiclass import Multiclass
from rational_info.labels.multilabel import Multilabel
from rational_info.labels.prior import Prior, Probabilities
from rational_info.labels.regression import Regression
from rational_info.labels.task import Task
from rational_info.theory.units import Unit, units_per_nat

TaskName = Literal["multiclass", "multilabel", "regression"]

_TASKS: dict[str, type[Task]] = {"multiclass": Multiclass, "multilabel": Multilabel, "regression": Regression}


def task_for(name: str, belief: Any, ignore_index: int, unit: Unit) -> Task:
    """The task of that name. A belief that is a distribution declares regression by its type."""
    if name not in _TASKS:
        hint = ' A binary label is "multilabel" with one tag.' if name == "binary" else ""
        raise ValueError(f'task must be "multiclass", "multilabel" or "regression", not {name!r}.{hint}')
    is_regression = name == "multiclass" and isinstance(belief, Distribution)
    return (Regression if is_regression else _TASKS[name])(ignore_index, units_per_nat(unit))


def label_information(
    logits: Tensor | Distribution,
    target: Tensor,
    prior: Probabilities | float | Distribution | Prior | None = None,
    ignore_index: int = -100,
    unit: Unit = "bit",
    *,
    task: TaskName = "multiclass",
    normalizer: Tensor | None = None,
) -> LabelInformation:
    """Split each label's information into what the model predicted and what it left.

    With r the label, q1 the prediction and q0 the prior:

        predictive = Σ r log(q1 / q0)      residual = Σ r log(r / q1)      total = Σ r log(r / q0)

    Negative predictive information means that the model finds the label less likely than the prior did.

    Args:
        logits: (N, K, ...), or (K,) for one sample. Multi-label: any shape, with the tags on axis 1.
            Regression: a `torch.distributions` object.
        target: Class indices (N, ...), or probabilities (N, K, ...). Multi-label: values from 0 to 1, in the logits'
            shape. Regression: values in the prediction's batch and event shape, with NaN for no label.
        prior: None for uniform, or probabilities: (K,), (N, K) for one per sample, or the logits' shape.
            Multi-label also takes one number. Regression needs a `torch.distributions` object.
        ignore_index: The value that stands for no label. It gets 0 in every part, as does a soft label of zeros
            among classes. It does not apply to continuous values.
        unit: "bit" or "nat".
        task: "multiclass" for a softmax over axis 1, "multilabel" for a sigmoid on each logit, or "regression",
            which a distribution as the prediction implies.
        normalizer: What a loss gave its observers for these multiclass logits. It saves a second pass over them,
            and the result then has no gradient.

    Returns:
        Three differentiable tensors with a value per label, in float32 unless the logits, or a
        distribution or its values, are float64. The residual and total information of a continuous value are infinite.

    Example:
        >>> import torch
        >>> logits = torch.tensor([[0.5, 0.25, 0.125, 0.125]] * 2).log()
        >>> parts = label_information(logits, torch.tensor([0, 3]))
        >>> parts.predictive, parts.residual, parts.total
        (tensor([ 1., -1.]), tensor([1., 3.]), tensor([2., 2.]))
        >>> tags = torch.tensor([[0.5, 0.125]]).logit()
        >>> label_information(tags, torch.tensor([[1, 1]]), [0.125, 0.25], task="multilabel").predictive
        tensor([[ 2., -1.]])
        >>> from torch.distributions import Normal
        >>> label_information(Normal(torch.zeros(1), 0.25), torch.zeros(1), Normal(0.0, 1.0))
        LabelInformation(predictive=tensor([2.]), residual=tensor([inf]), total=tensor([inf]))
    """
    kind = task_for(task, logits, ignore_index, unit)
    prediction, target = kind.checked(logits, target)
    if not isinstance(kind, Multiclass):
        if normalizer is not None:
            raise ValueError("A normalizer belongs to multiclass logits only.")
        return kind.partition(prediction, target, kind.prior(prior))
    parts = kind.partition(prediction, target, kind.prior(prior), normalizer)
    return parts if prediction is logits else LabelInformation(*(part.squeeze(0) for part in parts))
