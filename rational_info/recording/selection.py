"""Choosing the few places to keep of a sample's many labels. Nothing here waits for a GPU."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

#: A sample keeps this many places: `FAIR` of them chosen regardless of the prediction, and the worst of the rest.
KEPT, FAIR = 64, 32

_AT_A_TIME_CPU, _AT_A_TIME_GPU = 1 << 20, 1 << 25


def summaries(each: dict[str, Tensor]) -> dict[str, Tensor]:
    """Means over each sample's labels, which are NaN if it has none. Each part is 0 where there is no label."""
    count = (each["labels"] >= 0).flatten(1).sum(1, dtype=torch.int32)
    summed = {"predictive": each["predictive"], "total": each["total"], "negative_fraction": each["predictive"] < 0}
    sums = {name: part.flatten(1).sum(1, dtype=each["total"].dtype) for name, part in summed.items()}
    return {"label_count": count} | {name: total / count for name, total in sums.items()}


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
    shape, device = residual.shape[1:], residual.device
    codes = _codes(shape, device)
    if first_place is not None:
        codes = codes + first_place.view(-1, *[1] * len(shape))
    flat = _scrambled(codes).flatten(1).expand(len(residual), -1), each["labels"].flatten(1), residual.flatten(1)
    chosen = in_chunks(_choose, 2 * math.prod(shape), *flat)
    labelling, kept, fair = chosen["labelling"], chosen["kept"], chosen["fair"]

    coordinates = _coordinates(kept, shape)
    samples = torch.arange(len(kept), device=device)[:, None].expand(kept.shape)
    columns = {name: values.flatten(1).gather(1, kept) for name, values in each.items()} | {"fair": fair}
    found = predict(*(axis.flatten() for axis in (samples, *coordinates)))
    columns |= {name: column.unflatten(0, kept.shape) for name, column in found.items()}
    if first_place is not None:
        coordinates[-1] = coordinates[-1] + first_place[:, None]
    return labelling, columns | {"position": torch.stack(coordinates, 2).int()}


def in_chunks(function: Callable[..., dict[str, Tensor]], width: int, *tensors: Tensor) -> dict[str, Tensor]:
    """Apply a function that makes temporaries of `width` values a row to a few rows at a time."""
    step = max(1, (_AT_A_TIME_CPU if tensors[0].is_cpu else _AT_A_TIME_GPU) // width)
    chunks = [function(*part) for part in zip(*(tensor.split(step) for tensor in tensors), strict=True)]
    return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _choose(codes: Tensor, labels: Tensor, residual: Tensor) -> dict[str, Tensor]:
    unlabelled = labels < 0
    labelling = (labels + 1).clamp_(min=0).long().mul_(codes).sum(1)
    if labels.shape[1] <= KEPT:
        kept = torch.arange(labels.shape[1], device=labels.device).expand(labels.shape)
        return {"labelling": labelling, "kept": kept, "fair": torch.ones_like(unlabelled)}
    luck = (codes * (labelling[:, None] | 1)).masked_fill_(unlabelled, torch.iinfo(torch.int64).min)
    urgency = residual.nan_to_num(0).masked_fill_(unlabelled, -math.inf)
    urgency, kept = urgency.scatter_(1, luck.topk(FAIR, sorted=False).indices, math.inf).topk(KEPT, sorted=False)
    kept, order = kept.sort()
    is_whole = unlabelled.sum(1, keepdim=True, dtype=torch.int32) >= labels.shape[1] - KEPT
    return {"labelling": labelling, "kept": kept, "fair": (urgency.gather(1, order) == math.inf) | is_whole}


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
