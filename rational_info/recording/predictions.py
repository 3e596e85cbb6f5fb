"""What is kept of a prediction. Nothing here waits for a GPU."""

import torch
from torch import Tensor

#: Predictions over at most this many classes are kept whole; others are cut to the label and its `RIVALS`.
WHOLE_UP_TO = 32
RIVALS = 8

_BLOCK = 128


def predictions(logits: Tensor, labels: Tensor, normalizer: Tensor | None = None) -> dict[str, Tensor]:
    """Every class's probability, or, with `classes`, the label's and then those of the likeliest other classes."""
    columns, chosen = {}, logits
    if logits.shape[1] > WHOLE_UP_TO:
        top = _likeliest(logits, RIVALS + 1)
        past_label = (top[:, :-1] == labels[:, None]).cumsum(1) > 0
        classes = torch.cat([labels[:, None], top[:, 1:].where(past_label, top[:, :-1])], 1)
        columns["classes"], chosen = classes.int(), logits.gather(1, classes)
    if normalizer is None:
        top_logit = logits.amax(1).to(torch.promote_types(logits.dtype, torch.float32))
        log_sum = (logits - top_logit[:, None]).exp_().sum(1).log_()
    else:
        top_logit, log_sum = normalizer
    return columns | {"probabilities": (chosen - top_logit[:, None] - log_sum[:, None]).exp_().float()}


def _likeliest(logits: Tensor, count: int) -> Tensor:
    """`topk`'s indices. In a vocabulary, only the blocks with the highest maxima need be searched."""
    classes = logits.shape[1]
    if classes < 4 * count * _BLOCK:
        return logits.topk(count).indices
    whole, steps = classes - classes % _BLOCK, torch.arange(_BLOCK, device=logits.device)
    blocks = logits[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2).topk(count).indices
    last = (whole + steps[: classes - whole]).expand(len(logits), -1)
    candidates = torch.cat([(blocks[:, :, None] * _BLOCK + steps).flatten(1), last], 1)
    return candidates.gather(1, logits.gather(1, candidates).topk(count).indices)
