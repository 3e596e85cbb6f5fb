"""Weighted means of predictions over epochs, for samples and for their places."""

import numpy as np
import torch

from rational_info.recording import ragged
from rational_info.recording.ragged import Table
from rational_info.recording.selection import FAIR, KEPT
from rational_info.recording.visits import Visits

#: Columns that hold weighted sums, until a record divides them by `weight`.
SUMMED = ("predictive", "total", "negative_fraction")

_SAMPLES_AT_A_TIME = 1 << 10


def margins(table: Table) -> np.ndarray:
    """How firmly the model disputes each label: the likeliest class's probability less the label's."""
    probabilities, labels = table["probabilities"], table["labels"]
    if labels.ndim == 2:
        return np.where(labels < 0, np.nan, ((1 - 2 * probabilities) * (2 * labels.clip(0) - 1)).clip(0))
    likeliest = torch.from_numpy(probabilities).amax(1).numpy()  # NumPy is slow along a short axis
    return likeliest - probabilities[np.arange(len(labels)), 0 if "classes" in table else labels]


def fair_margins(visits: Visits) -> np.ndarray:
    """(samples, FAIR) at the fair places, which are the same for as long as a sample's labels are. NaN for none."""
    fair = np.flatnonzero(visits.places["fair"])
    samples = ragged.owners(visits["place_count"])[fair]
    ranks = ragged.ranks_within(samples)
    table, fits = np.full((len(visits), FAIR), np.nan, np.float32), ranks < FAIR
    table[samples[fits], ranks[fits]] = margins(visits.places)[fair[fits]]
    return table


def add_to_means(means: Table, at: np.ndarray | slice, visits: Table, weight: float) -> None:
    means["weight"][at] += weight
    for name in means.keys() & SUMMED:
        means[name][at] += weight * visits[name].astype(np.float64)
    if "probabilities" in means:
        share = (weight / means["weight"][at]).astype(np.float32)[:, None]
        old, new = means["probabilities"][at] * (1 - share), visits["probabilities"] * share
        if "classes" in means:
            means["classes"][at], means["probabilities"][at] = _add_cut(
                means["classes"][at], old, visits["classes"], new
            )
        else:
            means["probabilities"][at] = old + new


def _add_cut(
    old_classes: np.ndarray, old: np.ndarray, new_classes: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two cut predictions, cut again: the label, then the likeliest of both lists' other classes."""
    width = new.shape[1]
    same = new_classes[:, :, None] == old_classes[:, None, :]
    classes = np.concatenate([new_classes, old_classes], 1)
    summed = np.concatenate([new + np.einsum("nij,nj->ni", same, old), np.where(same.any(1), -1, old)], 1)
    likeliest = 1 + np.argsort(-summed[:, 1:], 1)[:, : width - 1]
    kept = np.pad(likeliest, ((0, 0), (1, 0)))
    return np.take_along_axis(classes, kept, 1), np.take_along_axis(summed, kept, 1)


def add_places(places: Table, samples: Table, rows: np.ndarray, visits: Visits, weight: float) -> Table:
    """The places of all `samples` after these visits to `rows`. It brings `samples` up to date.

    Places are averaged only between visits that had the same labels throughout. Of two labellings of a sample, as under
    random crops or masks, the one with more weight is kept.
    """
    is_same = samples["labelling"][rows] == visits["labelling"]
    is_new = ~is_same & (weight >= samples["labelling_weight"][rows])
    samples["labelling_weight"][rows[is_new]] = 0
    samples["labelling_weight"][rows[is_same | is_new]] += weight
    for name in "labelling", "label_count", "shape":
        samples[name][rows[is_new]] = visits[name][is_new]
    stays = np.ones(len(samples["ids"]), bool)
    stays[rows[is_new]] = False

    counts, merged = samples["place_count"], []
    starts, visit_starts = ragged.starts_of(counts), ragged.starts_of(visits["place_count"])
    for first in range(0, len(counts), _SAMPLES_AT_A_TIME):
        end = min(first + _SAMPLES_AT_A_TIME, len(counts))
        low, high = np.searchsorted(rows, [first, end])
        old = ragged.take(places, slice(starts[first], starts[end])) | {"sample": ragged.owners(counts[first:end])}
        visit = low + ragged.owners(visits["place_count"][low:high])
        new = ragged.take(visits.places, slice(visit_starts[low], visit_starts[high])) | {"sample": rows[visit] - first}
        old, new = _where(old, stays[first + old["sample"]]), _where(new, (is_same | is_new)[visit])
        merged.append(_merged(old, new, weight))
        counts[first:end] = np.bincount(merged[-1].pop("sample"), minlength=end - first)
    places.clear()
    return {name: np.concatenate([table.pop(name) for table in merged]) for name in list(merged[0])}


def weighted(places: Table, weight: float) -> Table:
    """The means of one visit."""
    sums = {name: weight * places[name].astype(np.float64) for name in places.keys() & SUMMED}
    return places | sums | {"weight": np.full(len(places["labels"]), weight)}


def _where(table: Table, kept: np.ndarray) -> Table:
    return table if kept.all() else ragged.take(table, np.flatnonzero(kept))


def _merged(old: Table, new: Table, weight: float) -> Table:
    """Each sample keeps its fair places, and the others with the most residual information, summed over epochs."""
    if not len(old["sample"]):
        return weighted(new, weight)
    if all(np.array_equal(old[name], new[name]) for name in ("sample", "position")):
        add_to_means(old, slice(None), new, weight)
        return old
    coordinates = np.concatenate([np.column_stack([each["sample"], each["position"]]) for each in (old, new)])
    coordinates -= coordinates.min(0)
    keys = np.ravel_multi_index(tuple(coordinates.T), coordinates.max(0) + 1)
    old_keys, new_keys = np.split(keys, [len(old["sample"])])
    at = np.searchsorted(old_keys, new_keys).clip(max=len(old_keys) - 1)
    known = old_keys[at] == new_keys
    add_to_means(old, at[known], _where(new, known), weight)

    table = ragged.concatenate([old, weighted(_where(new, ~known), weight)])
    with np.errstate(invalid="ignore"):  # an infinite total
        worst_first = np.lexsort((table["predictive"] - table["total"], ~table["fair"], table["sample"]))
    kept = worst_first[ragged.ranks_within(table["sample"][worst_first]) < KEPT]
    return ragged.take(table, kept[np.argsort(np.append(old_keys, new_keys[~known])[kept])])
