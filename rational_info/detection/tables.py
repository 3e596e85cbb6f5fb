"""An audit's wrong labels, summed by class or tag."""

import numpy as np
import pandas as pd

from rational_info.detection.assessment import Assessment


def class_noise(found: Assessment, p_wrong: np.ndarray, flagged: np.ndarray) -> pd.DataFrame:
    rows = np.flatnonzero(found.labelled)
    names, labels = _named(found, rows, found.labels)
    samples, expected = np.bincount(labels, minlength=len(names)), np.bincount(labels, p_wrong[rows], len(names))
    columns = {
        "class": names,
        "samples": samples,
        "flagged": np.bincount(labels[flagged[rows]], minlength=len(names)),
        "expected_wrong": expected,
        "rate": expected / np.maximum(samples, 1),
    }
    return pd.DataFrame(columns).sort_values("rate", ascending=False, kind="stable", ignore_index=True)


def confused_pairs(found: Assessment, p_wrong: np.ndarray, flagged: np.ndarray, others: np.ndarray) -> pd.DataFrame:
    rows = np.flatnonzero(flagged)
    (names, labels), (_, suggested) = _named(found, rows, found.labels), _named(found, rows, others)
    flags = pd.DataFrame({"label": labels, "suggested": suggested, "p": p_wrong[rows]})
    pairs = flags.groupby(["label", "suggested"], as_index=False)["p"].agg(flagged="size", expected_wrong="sum")
    pairs = pairs.sort_values("expected_wrong", ascending=False, kind="stable", ignore_index=True)
    return pairs.assign(label=np.array(names)[pairs["label"]], suggested=np.array(names)[pairs["suggested"]])


def _named(found: Assessment, rows: np.ndarray, columns: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The names of the groups, and the group of each of these rows. A tag's absence is a group of its own."""
    if found.task == "regression":
        raise ValueError("A regression has no classes to sum by. Group the rows of to_frame() yourself.")
    if found.tags is None:
        return found.classes.names, columns[rows]
    (tag,) = found.layout.place_of(rows)[:1] or [0]
    return [name for tag in found.tags for name in (f"no {tag}", tag)], 2 * tag + columns[rows]
