"""An audit as tables to open in a spreadsheet or to train on."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from rational_info.detection import Audit
from rational_info.errors import InputError
from rational_info.files import replacing

# How a cell starts if a spreadsheet takes it for a formula. Some accept the full-width signs too.
_FORMULA = "(?:\\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r])"
_NUMBER = r"[+-]?[0-9]+(?:\.[0-9]+)?"


def corrections(audit: Audit, base_ids: np.ndarray | None = None) -> pd.DataFrame:
    """Every sample's `id`, given `label`, `corrected_label`, `advice` and whether it was `reviewed`."""
    labels = {"label": audit.labels, "corrected_label": audit.corrected_labels()}
    columns = {name: pd.Series(values).convert_dtypes().where(audit.labelled) for name, values in labels.items()}
    frame = pd.DataFrame({"id": audit.ids, **columns, "advice": audit.advice, "reviewed": audit.reviewed})
    return frame if base_ids is None else frame.assign(base_id=base_ids)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """As Parquet if the name says so, and else as CSV."""
    try:
        with replacing(path) as file:
            file.write(frame.to_parquet(index=False) if path.suffix.lower() == ".parquet" else to_csv(frame))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or 'it is a folder'}. Name another file.") from error


def to_csv(frame: pd.DataFrame) -> bytes:
    """CSV in which text stays text: quoted, and with an apostrophe before any that looks like a formula."""
    text = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    safe = frame.assign(**{name: _defused(frame[name]) for name in text})
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").encode(errors="replace")


def _defused(column: pd.Series) -> pd.Series:
    text = column.astype("string").fillna("")
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)
