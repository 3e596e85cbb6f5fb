"""The partition of each label's information."""

from torch import Tensor

from rational_info.kernels import plain, primitive
from rational_info.kernels.request import LabelInformation, Request
from rational_info.labels.checks import check_defined, check_range, checked_batch
from rational_info.labels.prior import Prior, Probabilities
from rational_info.theory import Unit, units_per_nat


def label_information(
    logits: Tensor,
    target: Tensor,
    prior: Probabilities | Prior | None = None,
    ignore_index: int = -100,
    unit: Unit = "bit",
    *,
    normalizer: Tensor | None = None,
) -> LabelInformation:
    """Split each label's information into what the model predicted and what it left.

    With r the label, q1 = softmax(logits) and q0 the prior:

        predictive = Σ r log(q1 / q0)      residual = Σ r log(r / q1)      total = Σ r log(r / q0)

    Negative predictive information means that the model finds the label less likely than the prior did.

    Args:
        logits: (N, K, ...), or (K,) for one sample.
        target: Class indices (N, ...), or probabilities (N, K, ...).
        prior: None for uniform, or probabilities: (K,), (N, K) for one per sample, or the logits' shape.
        ignore_index: The index that stands for no label. It gets 0 in every part, as does a soft label of zeros.
        unit: "bit" or "nat".
        normalizer: What a loss gave its observers for these logits. It saves a second pass over them,
            and the result then has no gradient.

    Returns:
        Three differentiable tensors of shape (N, ...), in float32 unless the logits are float64.

    Example:
        >>> import torch
        >>> logits = torch.tensor([[0.5, 0.25, 0.125, 0.125]] * 2).log()
        >>> parts = label_information(logits, torch.tensor([0, 3]))
        >>> parts.predictive, parts.residual, parts.total
        (tensor([ 1., -1.]), tensor([1., 3.]), tensor([2., 2.]))
    """
    batch, target = checked_batch(logits, target, ignore_index)
    if prior is not None:
        prior = (prior if isinstance(prior, Prior) else Prior(prior)).like(batch)
    if normalizer is not None and normalizer.shape != (2, len(batch), *batch.shape[2:]):
        raise ValueError(f"A normalizer of shape {tuple(normalizer.shape)} does not belong to these logits.")
    request = Request("parts", ignore_index, prior, units_per_nat(unit))
    try:
        if normalizer is None:
            parts = LabelInformation(*primitive.evaluate(batch, target, request)[0])
        elif target.is_floating_point():  # a soft label reads every logit in any case
            parts = LabelInformation(*primitive.evaluate(batch.detach(), target.detach(), request)[0])
        else:
            parts = plain.partition_from(normalizer, batch.detach(), target, request)
    except (IndexError, RuntimeError):
        check_range(target, batch.shape[1], ignore_index)
        raise
    check_defined(parts, target, prior is not None)
    return parts if batch is logits else LabelInformation(*(part.squeeze(0) for part in parts))
