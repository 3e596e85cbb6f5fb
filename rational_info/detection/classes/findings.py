"""Reasons to distrust an audit, and the labels that they put beyond judging."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

from rational_info.detection.classes.evidence import Evidence

#: A class is hardly predicted if it is the top class less often than this for each of its labels.
HARDLY_PREDICTED = 0.1
_BEYOND_CHANCE = 3.5  # deviations; a useless model that passes would have most labels flagged
_SCARCE = 5
_LIFT = 2
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Health:
    """What the checks found.

    Attributes:
        findings: For the user.
        judged: (K,) whether the predictions say anything about labels of this class.
        column_class: (K,) the class that each column seems to predict.
    """

    findings: list[str]
    judged: np.ndarray
    column_class: np.ndarray

    @property
    def is_reordered(self) -> bool:
        return bool((self.column_class != np.arange(len(self.column_class))).any())

    def rename(self, alternative: np.ndarray, labels: np.ndarray) -> None:
        """Turn columns into the classes that they seem to predict, in place, unless that is the label."""
        if self.is_reordered:
            renamed = self.column_class.astype(alternative.dtype)[alternative]
            np.copyto(alternative, renamed, where=renamed != labels)


def check_health(sample: Evidence, label_counts: np.ndarray, names: list[str], may_be_memorized: bool = True) -> Health:
    """Check a random sample of the labelled rows."""
    findings, predicted = [], sample.likeliest()
    silent = (sample.class_mass == 0) & (label_counts > 0)
    column_class = _likely_column_order(sample.labels, predicted, sample.classes)
    one_class = np.count_nonzero(label_counts) == 1
    # A model that merely favours the wrong class also agrees more often in another order.
    reordered = replace(sample, labels=np.argsort(column_class)[sample.labels])
    uninformative = _is_uninformative(sample)
    if one_class or (uninformative and _is_uninformative(reordered)):
        column_class = np.arange(sample.classes)
    moved = column_class != np.arange(sample.classes)
    unlearned = _unlearned(sample, predicted) & ~silent & ~moved
    judged, disputed = ~silent & ~moved & ~unlearned, np.mean(predicted != sample.labels)

    if moved.any():
        order = f"in the order {listed(column_class, names)}"
        if len(names) > _NAMES_SHOWN:
            order = f"shuffled: {_classes(moved, names)} predict {listed(column_class[moved], names)}"
        effect = "labels of the misplaced classes were not judged"
        if moved[sample.labels].mean() > 0.5:  # the scarce classes among the rest are probably misplaced too
            judged[:], effect = False, "no label was judged"
        findings.append(
            f"The prediction columns seem to be {order}, so {effect}. Reorder the columns, or name them with classes=."
        )
    elif one_class:
        judged[:] = False
        findings.append(
            f"Every label is {_classes(label_counts > 0, names)}, which leaves nothing to compare with, so no label "
            "was judged. Audit all the classes together."
        )
    elif uninformative:
        judged[:] = False
        findings.append(
            "The model ignores its input: its predictions say nothing about the labels, so no label was judged. "
            "Train it further, and check that predictions and labels are in the same row order."
        )
    elif may_be_memorized and not sample.is_refitted and _looks_memorized(sample, disputed):
        findings.append(
            "The predictions look memorized: they agree with almost every label, so a lack of flags does not show "
            "that the labels are clean. Use held-out predictions, or a record of the training run."
        )
    elif disputed > 0.5:
        findings.append(
            f"The model disputes {disputed:.0%} of the labels, so its own mistakes are hard to tell from theirs. "
            "Use a better model, or review some samples."
        )
    if silent.any():
        findings.append(
            f"The predictions are all zero for {_classes(silent, names)}, so those labels were not judged. "
            "Use a model that was trained on every class."
        )
    if unlearned.any() and judged.any():
        findings.append(
            f"The model has only begun to learn {_classes(unlearned, names)}, and hardly ever predicts it, so those "
            "labels were not judged. Train it further, or give rare classes more weight."
        )
    if (scarce := (label_counts > 0) & (label_counts < _SCARCE)).any():
        findings.append(
            f"Scarce classes: there are fewer than {_SCARCE} samples of {_classes(scarce, names)}, "
            "too few for a model to learn. Check those labels by eye."
        )
    return Health(findings, judged, column_class)


def _looks_memorized(sample: Evidence, disputed: float) -> bool:
    return disputed <= 0.001 and (sample.label_probs().mean() > 0.98 or (disputed == 0 and len(sample.labels) >= 1000))


def _is_uninformative(sample: Evidence) -> bool:
    """Whether the labels get no more probability on their own rows than chance would give them."""
    probs = sample.probs
    if sample.is_cut:
        # The label is a candidate however unlikely. Only the likeliest owes nothing to that.
        probs = probs * (probs == probs.max(0))
        mass = np.bincount(sample.candidates.ravel(), probs.ravel(), sample.classes)
    else:
        mass = probs.sum(1, dtype=np.float64)
    gain = replace(sample, probs=probs).label_probs() - mass[sample.labels] / len(sample.labels)
    return bool(gain.mean() < 1e-6 or (gain.mean() < 0.05 and gain.sum() < _BEYOND_CHANCE * np.linalg.norm(gain)))


def _unlearned(sample: Evidence, predicted: np.ndarray) -> np.ndarray:
    """(K,) the classes that the model hardly predicts, though it tells their labels from others predicted alike.

    Stray labels of a class that is all but absent are not told apart, and stay open to judgement.
    """
    counts, classes = sample.label_counts, sample.classes
    favoured = np.bincount(predicted, minlength=classes)
    if not (rare := (counts >= _SCARCE) & (favoured < HARDLY_PREDICTED * counts)).any():
        return rare
    left_out = sample.rest / max(classes - len(sample.probs), 1)
    pairs = [np.broadcast_to(each, sample.probs.shape).ravel() for each in (predicted, sample.candidates)]
    mass = csr_array(((sample.probs - left_out).ravel(), pairs), shape=(classes, classes))
    usual = (mass[predicted, sample.labels] + np.bincount(predicted, left_out)[predicted]) / favoured[predicted]
    stands_out = np.bincount(sample.labels, sample.label_probs() > _LIFT * usual, classes)
    return rare & (stands_out > 0.6 * counts)


def _likely_column_order(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """The class of each column: those cycles of the best matching that clearly beat the given order."""
    given = np.arange(classes)
    counts = csr_array(coo_array((np.ones(len(labels)), (predicted, labels)), shape=(classes, classes)))
    # Every column can stay where it is, and prefers to. Each edge gains 1, since a weight of 0 is no edge.
    weights = counts + csr_array((np.full(classes, 0.5), (given, given)))
    weights.data += 1
    has_labels = np.bincount(labels, minlength=classes) > 0
    matched = _best_matching(weights, has_labels)
    cycle = connected_components(csr_array((np.ones(classes), (given, matched)), shape=counts.shape))[1]
    # Classes with no label may be matched in any way among themselves, so their cycles are judged as one.
    cycle[np.isin(cycle, cycle[~has_labels & (matched != given)])] = classes
    before = np.bincount(cycle, counts.diagonal())
    after = np.bincount(cycle, counts[given, matched] - 1)  # any matching wins one row a class by luck
    rows = np.bincount(cycle[labels], minlength=len(after))
    clear = (after > 3 * before) & (after > 0.4 * rows) & (after - before > 2 * np.sqrt(after.clip(0) + before))
    return np.where(clear[cycle], matched, given)


def _best_matching(weights: csr_array, has_labels: np.ndarray) -> np.ndarray:
    """The class of each column. A class with no label has no edges to speak for it, so it takes a column left over."""
    columns, chosen = min_weight_full_bipartite_matching(weights[:, has_labels], maximize=True)
    matched = np.full(len(has_labels), -1)
    matched[columns] = np.flatnonzero(has_labels)[chosen]
    for absent in np.flatnonzero(~has_labels):
        column = absent
        while matched[column] >= 0:  # the end of the chain that begins at its own column
            column = matched[column]
        matched[column] = absent
    return matched


def _classes(chosen: np.ndarray, names: list[str]) -> str:
    return f"{'class' if chosen.sum() == 1 else 'classes'} {listed(np.flatnonzero(chosen), names)}"


def listed(classes: np.ndarray, names: list[str]) -> str:
    more = f" and {len(classes) - _NAMES_SHOWN:,} more" if len(classes) > _NAMES_SHOWN else ""
    return ", ".join(names[k] for k in classes[:_NAMES_SHOWN]) + more
