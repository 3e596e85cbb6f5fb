"""An audit's wrong labels, summed by class or tag."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from rational_info.detection.assessment import Assessment
from rational_info.detection.inputs import UNLABELLED, slices


def class_noise(found: Assessment, p_wrong: np.ndarray, flagged: np.ndarray) -> pd.DataFrame:
    names, tags = _names(found), len(found.tags or [""])
    # For each tag, if any, and each label, if only a missing one: the labels, the flags and the expected errors.
    sums = np.zeros((3, tags * (width := len(found.classes.names) + 1)))
    for part in slices(len(p_wrong)):
        groups = np.r_[part] % tags * width + found.labels[part] - UNLABELLED
        sums += [np.bincount(groups, weights, sums.shape[1]) for weights in (None, flagged[part], p_wrong[part])]
    by_label = sums.reshape(3, tags, width)[..., 1:]
    (samples, flags), expected = by_label[:2].astype(np.int64), by_label[2]
    if found.tags is None:
        columns = {"samples": samples[0], "flagged": flags[0], "expected_wrong": expected[0]}
        columns["rate"] = expected[0] / np.maximum(samples[0], 1)
    else:
        columns = {"samples": samples[:, 1], "flagged": flags.sum(1), "missing": flags[:, 0], "spurious": flags[:, 1]}
        columns |= {"expected_missing": expected[:, 0], "expected_spurious": expected[:, 1]}
        columns["expected_wrong"] = expected.sum(1)
        columns["rate"] = expected.sum(1) / np.maximum(samples[:, 1] + expected[:, 0], 1)
    table = pd.DataFrame({"class": names} | columns)
    return table.sort_values("rate", ascending=False, kind="stable", ignore_index=True)


def confused_pairs(found: Assessment, p_wrong: np.ndarray, flagged: np.ndarray, others: np.ndarray) -> pd.DataFrame:
    names, rows = np.array(_names(found)), np.flatnonzero(flagged)
    if found.tags is None:
        flags = pd.DataFrame({"label": found.labels[rows], "suggested": others[rows], "p": p_wrong[rows]})
        pairs = flags.groupby(["label", "suggested"], as_index=False)["p"].agg(flagged="size", expected_wrong="sum")
    else:
        pairs = _swapped_tags(found, rows, p_wrong[rows])
    pairs = pairs.sort_values("expected_wrong", ascending=False, kind="stable", ignore_index=True)
    return pairs.assign(label=names[pairs["label"]], suggested=names[pairs["suggested"]])


def _swapped_tags(found: Assessment, rows: np.ndarray, p_wrong: np.ndarray) -> pd.DataFrame:
    """Pairs of a spurious and a missing tag in one sample, among these flags."""
    shape = len(found.ids), len(_names(found))
    spurious, missing = (
        csr_array((p_wrong[side], np.divmod(rows[side], shape[1])), shape)
        for side in (found.labels[rows] == 1, found.labels[rows] == 0)
    )
    expected, counts = (spurious.T @ missing).tocoo(), (spurious.ceil().T.astype(int) @ missing.ceil().astype(int))
    columns = {"label": expected.row, "suggested": expected.col, "flagged": counts.tocoo().data}
    return pd.DataFrame(columns | {"expected_wrong": expected.data})


def _names(found: Assessment) -> list[str]:
    if found.task == "regression":
        raise ValueError("A regression has no classes to sum by. Group the rows of to_frame() yourself.")
    return found.tags or found.classes.names
