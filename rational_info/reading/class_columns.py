"""Which of a table's columns hold the predictions, and which class each is for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice

import numpy as np

from rational_info.reading.labels import Labels, is_whole
from rational_info.reading.table import SCORE_WORDS, Table, key, listed, spelling, tried_rows

_LABELS_TRIED = 20
_MOST_EXTRA_COLUMNS = 50
_ROUNDING = 0.001
_REMEDY = "Name the class columns, such as with --classes cat,dog or --classes 'prob_*'."


def class_columns(table: Table, labels: Labels, free: list[str], chosen: Sequence[str], logits: bool) -> dict[str, str]:
    """Each class column's name, with the name of its class, from among the columns that are `free` of other roles."""
    if len(chosen) > 1 and not any(fnmatchcase(key(name), key(pattern)) for name in free for pattern in chosen):
        return _numbered_columns(table, labels, free, chosen, logits)
    if chosen:
        names = list(dict.fromkeys(name for pattern in chosen for name in _matching(table, free, pattern)))
        named = _named_after_labels(table, names, labels, logits)
        return {name: named.get(name, spelling(name)) for name in names}
    tried = _without_one_hot_labels(table.numeric(free, len(labels)), labels)
    numeric = list(tried)
    named = _named_after_labels(table, numeric, labels, logits)
    if not named and labels.positions is None:
        raise table.error(
            f"no column of numbers is named after the labels ({listed(labels.keys)}), so their order is unknown. "
            f"The columns are {listed(table.columns)}. Name one after each class or, if they are numbered, give the "
            "classes in that order with --classes. For tags or numbers, add --task multilabel or --task regression."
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
    if not named:  # `prob_cat` is for the class "cat"
        classes = {name: re.sub(rf"(?i)^{SCORE_WORDS}_(?=[^\W\d])", "", value) for name, value in classes.items()}
    return {name: value for name, value in classes.items() if name not in extras}


def tag_columns(table: Table, tags: Labels, free: list[str], chosen: Sequence[str], logits: bool) -> dict[str, str]:
    """As `class_columns`. Tags have no sum to tell their columns by, so a bare name must be among the `tags`."""
    if chosen:
        return class_columns(table, tags, free, chosen, logits)
    named = _named_after_labels(table, list(table.numeric(free, tags.row_count)), tags, logits)
    if not named:
        raise table.error(
            f"no column of numbers is named after the tags ({listed(tags.keys)}). The columns are "
            f"{listed(table.columns)}. Name one after each tag, such as 'prob_cat'. For one score, leave out --task."
        )
    return {name: tag for name, tag in named.items() if tag != spelling(name) or key(tag) in tags.keys}


def _numbered_columns(
    table: Table, labels: Labels, free: list[str], classes: Sequence[str], logits: bool
) -> dict[str, str]:
    """Columns such as `p0`, `p1`, ..., with these classes in the order of their numbers."""
    by_number = {str(number): name for number, name in enumerate(classes)}
    counting = replace(labels, codes=np.arange(len(classes)), spellings=list(by_number))
    columns = _named_after_labels(table, list(table.numeric(free, labels.row_count)), counting, logits)
    if sorted(columns.values()) != sorted(by_number):
        raise table.error(
            f"no column is called {listed(classes)}, and it has no {len(classes)} numbered columns to give those "
            f"names to. Choose from {listed(table.columns)}."
        )
    return {name: by_number[columns[name]] for name in sorted(columns, key=lambda name: int(columns[name]))}


def _without_one_hot_labels(tried: dict[str, np.ndarray], labels: Labels) -> dict[str, np.ndarray]:
    """Leave out a column per label that only repeats it, if there are as many others to be the predictions."""
    codes = labels.codes[tried_rows(len(labels))]
    repeats = {name for name, values in tried.items() if np.array_equal(values, codes == codes[values.argmax()])}
    repeated = {codes[tried[name].argmax()] for name in repeats}
    if repeated >= set(codes[codes >= 0]) and len(tried) - len(repeats) >= len(labels.keys):
        return {name: values for name, values in tried.items() if name not in repeats}
    return tried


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
        for match in re.finditer(rf"(?<![0-9])0*{re.escape(label)}(?![0-9])", name)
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
    if not all(map(is_whole, labels.keys)):
        return classes
    found = {name: int(value) for name, value in classes.items() if is_whole(value)}
    spelled = {int(label): label for label in labels.keys}
    if 0 in spelled and max(spelled) < len(found) and sorted(found.values()) == list(range(1, len(found) + 1)):
        found = {name: number - 1 for name, number in found.items()}  # the columns count from 1, the labels from 0
    return {name: spelled.get(number, str(number)) for name, number in found.items()}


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
            "add --logits. Otherwise name a column for every class with --classes, or a binary task's with --score. "
            "For tags or numbers, add --task multilabel or --task regression."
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
