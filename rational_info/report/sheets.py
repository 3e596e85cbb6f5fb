"""An audit as tables to open in a spreadsheet or to train on."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection import Audit
from rational_info.errors import InputError
from rational_info.files import replacing
from rational_info.report.cards import kind
from rational_info.report.samples import Previews

# How a cell starts if a spreadsheet takes it for a formula. Some accept the full-width signs too.
_FORMULA = "(?:\\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r])"
_NUMBER = r"[+-]?[0-9]+(?:\.[0-9]+)?"


def suspects(audit: Audit, samples: Any = None) -> pd.DataFrame:
    """The flagged labels, worst first, each token with its `word`. Pixels are counted by image and pair of classes."""
    frame, shown = audit.suspects(), kind(audit)
    if shown == "pixels":
        groups = frame.groupby(["id", "label", "suggested"], as_index=False, sort=False, observed=True)
        frame = groups.agg(pixels=("p_wrong", "size"), p_wrong=("p_wrong", "mean"))
        rank = pd.Index(audit.flagged_ids).get_indexer(frame["id"])
        return frame.iloc[np.lexsort((-frame["pixels"], rank))]
    if shown == "tokens" and samples is not None:
        previews = Previews(samples, audit.ids)
        words = {id: previews.flagged_words(id, audit) for id in frame["id"].unique().tolist()}
        found = [words[id].get(place, ("", "")) for id, place in zip(frame["id"], frame["place"], strict=True)]
        frame.insert(2, "word", [word for word, _ in found])
        frame["text"] = [passage for _, passage in found]
    return frame


def corrections(audit: Audit, base_ids: np.ndarray | None = None) -> pd.DataFrame:
    """Every sample's `id`, given `label`, `corrected_label`, `advice` and whether it was `reviewed`.

    Tags and tokens are lists, and the advice is "review" if it is for any of them.
    """
    _check_whole(audit)
    labels, shown = {"label": audit.labels, "corrected_label": audit.corrected_labels()}, kind(audit)
    if shown == "pixels":
        raise InputError("Masks do not fit in a table. Give --export a name that ends in .npz.")
    if audit.one_label_each:
        columns = {name: pd.Series(values).convert_dtypes().where(audit.labelled) for name, values in labels.items()}
    elif shown == "tags":
        tags = np.array(audit.class_names, object)
        columns = {
            name: [tags[row].tolist() for row in values.reshape(len(audit), -1) == 1] for name, values in labels.items()
        }
    else:
        columns = {name: [sentence.tolist() for sentence in values] for name, values in labels.items()}
    answers = (
        {"advice": audit.advice, "reviewed": audit.reviewed}
        if audit.one_label_each
        else {"advice": _sample_advice(audit)}
    )
    frame = pd.DataFrame({"id": audit.ids, **columns, **answers})
    return frame if base_ids is None else frame.assign(base_id=base_ids)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """As Parquet if the name says so, and else as CSV."""
    with _writing(path) as file:
        file.write(frame.to_parquet(index=False) if path.suffix.lower() == ".parquet" else to_csv(frame))


def write_arrays(audit: Audit, path: Path) -> None:
    """The `ids`, the corrected `labels` and which were `flagged`, as .npz."""
    _check_whole(audit)
    if audit.one_label_each or isinstance(audit.flagged, list):
        raise InputError("These labels go in a table. Give --export a name that ends in .csv or .parquet.")
    ids, labels = (
        np.where(pd.isna(values), "", values).astype(str) if values.dtype == object else values
        for values in (audit.ids, audit.corrected_labels())
    )
    with _writing(path) as file:
        np.savez_compressed(file, ids=ids, labels=labels, flagged=audit.flagged)


def _check_whole(audit: Audit) -> None:
    if audit.sample(audit.ids[0]).places is not None:
        raise InputError(
            "A record keeps only some labels of each sample, so it cannot give them all. Leave out --export."
        )


def _sample_advice(audit: Audit) -> np.ndarray:
    is_settled = pd.Index(audit.ids).isin(audit.keep_ids(relabelled=True))
    return np.select([~audit.sample_flagged, is_settled], ["keep", "relabel"], "review")


@contextmanager
def _writing(path: Path) -> Iterator[Any]:
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or 'it is a folder'}. Name another file.") from error


def to_csv(frame: pd.DataFrame) -> bytes:
    """CSV in which text stays text: quoted, and with an apostrophe before any that looks like a formula."""
    text = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    safe = frame.assign(**{name: _defused(frame[name]) for name in text})
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").encode(errors="replace")


def _defused(column: pd.Series) -> pd.Series:
    if len(column) and isinstance(column.iloc[0], list):
        column = column.map(lambda items: json.dumps(items, ensure_ascii=False))
    text = column.astype("string").fillna("")
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)
