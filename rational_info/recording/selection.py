"""Choosing the few places to keep of a sample's many labels. Nothing here waits for a GPU."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

#: A sample keeps this many places: `FAIR` of them chosen regardless of the prediction, and the worst of the rest.
KEPT, FAIR = 64, 32

_LOGITS_AT_A_TIME_CPU, _LOGITS_AT_A_TIME_GPU = 1 << 20, 1 << 25


def summaries(each: dict[str, Tensor]) -> dict[str, Tensor]:
    """Means over each sample's labels, which are NaN if it has none. Each part is 0 where there is no label."""
    count = (each["labels"] >= 0).flatten(1).sum(1)
    summed = {"predictive": each["predictive"], "total": each["total"], "negative_fraction": each["predictive"] < 0}
    return {"label_count": count} | {name: part.flatten(1).sum(1) / count for name, part in summed.items()}


def chosen_places(
    each: dict[str, Tensor], residual: Tensor, first_place: Tensor | None, predict: Callable[..., dict[str, Tensor]]
) -> tuple[Tensor, dict[str, Tensor]]:
    """Each sample's `labelling`, and columns (N, kept, ...) for its places, in order. A negative label is none.

    The labelling is a hash of which label is where, whatever the padding. It seeds the fair choice, which is therefore
    the same in every epoch.

    Args:
        each: Values (N, ...) to keep at the places, `labels` among them.
        residual: (N, ...) the higher, the worse the place.
        first_place: (N,) what to add to each sample's positions along their last axis.
        predict: Gives the predictions' columns at an index into `labels`.
    """
    shape, device, labels = residual.shape[1:], residual.device, each["labels"].flatten(1)
    offset = 0 if first_place is None else first_place.view(-1, *[1] * len(shape))
    codes = _scrambled(_codes(shape, device) + offset).flatten(1)
    unlabelled = labels < 0
    labelling = (codes * (labels + 1).clamp_(min=0)).sum(1)
    if labels.shape[1] <= KEPT:
        kept = torch.arange(labels.shape[1], device=device).expand(labels.shape)
        fair = torch.ones_like(unlabelled)
    else:
        luck = (codes * (labelling[:, None] | 1) >> 40).float().masked_fill_(unlabelled, -math.inf)
        lucky = (luck.topk(FAIR, sorted=False)).indices
        urgency = residual.flatten(1).nan_to_num(0).masked_fill_(unlabelled, -math.inf).scatter_(1, lucky, math.inf)
        urgency, kept = urgency.topk(KEPT, sorted=False)
        kept, order = kept.sort()
        fair = (urgency.gather(1, order) == math.inf) | ((~unlabelled).sum(1, keepdim=True) <= KEPT)

    coordinates = _coordinates(kept, shape)
    samples = torch.arange(len(kept), device=device)[:, None].expand(kept.shape)
    columns = {name: values.flatten(1).gather(1, kept) for name, values in each.items()} | {"fair": fair}
    found = predict(*(axis.flatten() for axis in (samples, *coordinates)))
    columns |= {name: column.unflatten(0, kept.shape) for name, column in found.items()}
    if first_place is not None:
        coordinates[-1] = coordinates[-1] + first_place[:, None]
    return labelling, columns | {"position": torch.stack(coordinates, 2).int()}


def in_chunks(predict: Callable[..., dict[str, Tensor]], classes: int, *index: Tensor) -> dict[str, Tensor]:
    """So that a vocabulary's logits are copied a few rows at a time."""
    step = max(1, (_LOGITS_AT_A_TIME_CPU if index[0].is_cpu else _LOGITS_AT_A_TIME_GPU) // classes)
    chunks = [predict(*part) for part in zip(*(axis.split(step) for axis in index), strict=True)]
    return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _codes(shape: torch.Size, device: torch.device) -> Tensor:
    """(1, ...) a number for each place that depends on its coordinates alone."""
    codes = torch.ones(1, dtype=torch.int64, device=device)
    for size in shape:
        codes = codes[..., None] * 1_000_003 + torch.arange(size, device=device)
    return codes


def _scrambled(codes: Tensor) -> Tensor:
    for factor in 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D:
        codes = codes * factor
        codes ^= codes >> 32 & 0xFFFFFFFF
    return codes


def _coordinates(flat: Tensor, shape: torch.Size) -> list[Tensor]:
    """Unlike `torch.unravel_index`, this copies nothing to the device."""
    return [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
