"""Keeping each sample's places up to date, although its worst ones differ from epoch to epoch."""

import numpy as np

from rational_info.recording import ragged
from rational_info.recording.averaging import SUMMED, add_to_means, label_entries, margins
from rational_info.recording.ragged import Table
from rational_info.recording.selection import FAIR, KEPT
from rational_info.recording.visits import Visits

_SAMPLES_AT_A_TIME = 1 << 10
# In segmentation runs, a place that is among the worst in some epochs has about this much of the cutoff in the others.
_SHARE_OF_CUTOFF = 0.7


def fair_margins(visits: Visits) -> np.ndarray:
    """(samples, FAIR) at the fair places, which are the same for as long as a sample's labels are. NaN for none."""
    fair = np.flatnonzero(visits.places["fair"])
    samples = ragged.owners(visits["place_count"])[fair]
    ranks = ragged.ranks_within(samples)
    table, fits = np.full((len(visits), FAIR), np.nan, np.float32), ranks < FAIR
    table[samples[fits], ranks[fits]] = margins(visits.places)[fair[fits]]
    return table


def add_places(places: Table, samples: Table, rows: np.ndarray, visits: Visits, weight: float) -> Table:
    """The places of all `samples` after these visits to `rows`. It brings `samples` up to date.

    Places are averaged only between visits that had the same labels throughout. Of two labellings of a sample, as under
    random crops or masks, the one with more weight is kept.
    """
    is_same = samples["labelling"][rows] == visits["labelling"]
    is_new = ~is_same & (weight >= samples["labelling_weight"][rows])
    for name in "labelling", "label_count", "shape":
        samples[name][rows[is_new]] = visits[name][is_new]
    samples["labelling_weight"][rows[is_new]] = samples["cutoff"][rows[is_new]] = 0
    is_used, cutoffs = is_same | is_new, np.full(len(samples["ids"]), np.nan)
    cutoffs[rows[is_used]] = _cutoffs(visits)[is_used]

    counts, merged = samples["place_count"], []
    starts, visit_starts = ragged.starts_of(counts), ragged.starts_of(visits["place_count"])
    for first in range(0, len(counts), _SAMPLES_AT_A_TIME):
        end = min(first + _SAMPLES_AT_A_TIME, len(counts))
        low, high = np.searchsorted(rows, [first, end])
        visit = low + ragged.owners(visits["place_count"][low:high])
        old = ragged.take(places, slice(starts[first], starts[end])) | {
            "sample": first + ragged.owners(counts[first:end])
        }
        new = ragged.take(visits.places, slice(visit_starts[low], visit_starts[high])) | {"sample": rows[visit]}
        old, new = _where(old, samples["labelling_weight"][old["sample"]] > 0), _where(new, is_used[visit])
        merged.append(_merged(old, new, weight, samples, cutoffs))
        counts[first:end] = np.bincount(merged[-1].pop("sample") - first, minlength=end - first)
    samples["labelling_weight"][rows[is_used]] += weight
    samples["cutoff"][rows[is_used]] += weight * cutoffs[rows[is_used]]
    places.clear()
    return {name: np.concatenate([table.pop(name) for table in merged]) for name in list(merged[0])}


def weighted(places: Table, weight: np.ndarray | float) -> Table:
    """The means of one visit."""
    sums = {name: weight * places[name].astype(np.float64) for name in places.keys() & SUMMED}
    return places | sums | {"weight": weight * np.ones(len(places["labels"]))}


def _cutoffs(visits: Visits) -> np.ndarray:
    """For each visit, the residual information that no place left out exceeds."""
    residual = np.where(visits.places["fair"], np.inf, _residual(visits.places))
    return np.minimum.reduceat(residual, ragged.starts_of(visits["place_count"])[:-1])


def _residual(places: Table) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a label that the prior rules out
        return np.nan_to_num(places["total"] - places["predictive"], nan=0, posinf=np.inf)


def _where(table: Table, kept: np.ndarray) -> Table:
    return table if kept.all() else ragged.take(table, np.flatnonzero(kept))


def _merged(old: Table, new: Table, weight: float, samples: Table, cutoffs: np.ndarray) -> Table:
    """Each sample keeps its fair places, and the worst of the others on average. `cutoffs` is NaN for no visit."""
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
    is_left_out = ~np.isnan(cutoffs[old["sample"]])
    is_left_out[at[known]] = False
    left_out = _where(old, is_left_out)
    left_out |= {name: left_out[name] / left_out["weight"] for name in ("predictive", "total")}
    add_to_means(old, np.flatnonzero(is_left_out), _no_worse_than(left_out, cutoffs[left_out["sample"]]), weight)
    add_to_means(old, at[known], _where(new, known), weight)

    newcomers = _where(new, ~known)
    before, cutoff = (samples[name][newcomers["sample"]] for name in ("labelling_weight", "cutoff"))
    means, late = weighted(newcomers, weight), np.flatnonzero(before)
    means["probabilities"] = means["probabilities"].copy()
    add_to_means(means, late, _no_worse_than(ragged.take(newcomers, late), cutoff[late] / before[late]), before[late])

    table = ragged.concatenate([old, means])
    worst_first = np.lexsort((-_residual(table), ~table["fair"], table["sample"]))
    kept = worst_first[ragged.ranks_within(table["sample"][worst_first]) < KEPT]
    return ragged.take(table, kept[np.argsort(np.append(old_keys, new_keys[~known])[kept])])


def _no_worse_than(places: Table, cutoffs: np.ndarray) -> Table:
    """What stands in for the visits that left a place out: the place as it was seen, eased to below their cutoff.

    A mean over only the visits that found it among the worst would make a place look worse than it is.
    """
    cutoffs = cutoffs * _SHARE_OF_CUTOFF
    probabilities, label = places["probabilities"], label_entries(places)
    seen = probabilities[label]
    eased = np.maximum(seen, np.exp2(-cutoffs)).astype(np.float32)
    probabilities = probabilities * np.divide(1 - eased, 1 - seen, out=np.ones_like(seen), where=seen < 1)[:, None]
    probabilities[label] = eased
    predictive = np.where(_residual(places) > cutoffs, places["total"] - cutoffs, places["predictive"])
    return places | {"probabilities": probabilities, "predictive": predictive}
