"""Which of a table's columns hold the predictions, and which class each is for."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import islice

import numpy as np

from rational_info.reading.labels import Labels, is_whole
from rational_info.reading.table import UNNAMED, Table, key, listed, numbers, spelling

_ROWS_TRIED = 500
_LABELS_TRIED = 20
_MOST_EXTRA_COLUMNS = 50
_ROUNDING = 0.001
_REMEDY = "Name the class columns, such as with --classes cat,dog or --classes 'prob_*'."


def class_columns(table: Table, labels: Labels, free: list[str], chosen: Sequence[str], logits: bool) -> dict[str, str]:
    """Each class column's name, with the name of its class, from among the columns that are `free` of other roles."""
    if chosen:
        names = list(dict.fromkeys(name for pattern in chosen for name in _matching(table, free, pattern)))
        named = _named_after_labels(table, names, labels, logits)
        return {name: named.get(name, spelling(name)) for name in names}
    rows = np.linspace(0, len(labels) - 1, min(len(labels), _ROWS_TRIED)).astype(int)
    shapes = {name: cells.shape for name, cells in table.columns.items() if cells is not None}
    free = [name for name in free if shapes.get(name) == (len(labels),) and not name.startswith(UNNAMED)]
    tried = {name: numbers(table[name][rows]) for name in free}
    numeric = [name for name in free if np.isnan(tried[name]).mean() < 0.5 or key(name) in labels.keys]
    named = _named_after_labels(table, numeric, labels, logits)
    if not named and labels.positions is None:
        raise table.error(
            f"no column of numbers is named after the labels ({listed(labels.keys)}), so their order is unknown. "
            f"Name a column after each class; the columns now are {listed(table.columns)}."
        )
    classes = named or {name: spelling(name) for name in numeric}
    # A column that no label names is either a class without samples or something else, such as a weight.
    doubtful = [name for name in classes if key(classes[name]) not in labels.keys]
    tried = {name: tried[name] for name in classes}
    if logits:
        doubtful = [name for name in doubtful if not named or not (is_whole(name) or named[name] != spelling(name))]
        needed = 0 if named or not labels.positions else max(labels.positions.values()) + 1
        extras = _beyond_the_logits(table, tried, doubtful, needed)
    else:
        extras = _beyond_a_sum_of_one(table, tried, doubtful)
    return {name: value for name, value in classes.items() if name not in extras}


def _matching(table: Table, free: list[str], pattern: str) -> list[str]:
    matches = [] if pattern in table.columns else [name for name in free if fnmatchcase(key(name), key(pattern))]
    return matches or [str(table.find((), pattern))]


def _named_after_labels(table: Table, names: list[str], labels: Labels, logits: bool) -> dict[str, str]:
    """The columns of the form that most labels fit, such as `cat`, `prob_cat` or `P(cat)`, with their classes."""
    keys, common = [key(name) for name in names], list(islice(labels.keys, _LABELS_TRIED))
    forms = Counter(
        (name[: match.start()], name[match.end() :])
        for label in common
        for name in set(keys)
        for match in re.finditer(rf"(?<![0-9]){re.escape(label)}(?![0-9])", name)
    )
    most = max([min(2, len(common)), *forms.values()])
    best = [form for form, count in forms.items() if count == most]
    hinted = [form for form in best if ("logit" if logits else "prob") in "".join(form)]
    if len(best := hinted or best) > 1:
        rivals = sorted("*".join(form) for form in best)
        raise table.error(f"more than one set of columns could be the predictions ({listed(rivals)}). {_REMEDY}")
    if not best and ("", "") not in forms:
        return {}
    prefix, suffix = best[0] if best else ("", "")
    classes = {
        name: spelling(name)[len(prefix) : len(spelling(name)) - len(suffix)]
        for name, folded in zip(names, keys, strict=True)
        if folded.startswith(prefix) and folded.endswith(suffix) and len(folded) > len(prefix + suffix)
    }
    numbered = all(map(is_whole, labels.keys))
    return {name: value for name, value in classes.items() if is_whole(value) or not numbered}


def _beyond_a_sum_of_one(table: Table, tried: dict[str, np.ndarray], doubtful: list[str]) -> set[str]:
    """The doubtful columns that probabilities sum to 1 without."""
    # Clipped, so that one wild cell does not cost a class its column.
    values = {name: np.nan_to_num(column).clip(-1, 2) for name, column in tried.items()}
    extras = {name for name in doubtful if np.median(np.abs(values[name] - 0.5)) > 0.5 + _ROUNDING}
    excess = sum((column for name, column in values.items() if name not in extras), np.array([-1.0]))
    for _ in range(_MOST_EXTRA_COLUMNS):
        misses = {name: np.abs(excess - values[name]).mean() for name in doubtful if name not in extras}
        worst = min(misses, key=misses.__getitem__, default=None)
        if worst is None or misses[worst] > np.abs(excess).mean() - _ROUNDING:
            break
        extras.add(worst)
        excess = excess - values[worst]
    if np.median(np.abs(excess)) > 0.02 + _ROUNDING * len(values) / 2 and len(values) > 1:
        raise table.error(
            f"the columns {listed(values)} are not probabilities that sum to 1 in each row. If they are logits, "
            "add --logits. Otherwise give every class a column, and name those columns with --classes."
        )
    return extras


def _beyond_the_logits(table: Table, tried: dict[str, np.ndarray], doubtful: list[str], needed: int) -> set[str]:
    """Logits can be any numbers, so only columns of whole ones are safely left out. `needed` of them are classes."""
    if len(doubtful) <= needed:
        return set()
    extras = {name for name in doubtful if np.array_equal(tried[name], tried[name].round())}
    if len(doubtful) - len(extras) != needed:
        unclear = [name for name in doubtful if name not in extras] or doubtful
        raise table.error(f"the labels do not tell which of the columns {listed(unclear)} are classes. {_REMEDY}")
    return extras
