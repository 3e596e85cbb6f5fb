"""An audit's samples as a page or a terminal shows them: by class name, with their image or text."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection import Audit
from rational_info.report.samples import Preview, Previews


@dataclass(frozen=True)
class Card:
    id: str
    label: str
    alternative: str
    chance: str
    bits: str
    status: str
    preview: Preview


def cards(audit: Audit, ids: Any, previews: Previews | None = None, dropped: Collection[Any] = ()) -> list[Card]:
    """`dropped` are the ids of samples that no class fits."""
    rows = audit.rows(ids)
    labels, alternatives = (class_names(audit, values[rows]) for values in (audit.labels, audit.alternative))
    return [
        Card(
            id=str(audit.ids[row]),
            label=label,
            alternative="no class" if audit.ids.item(row) in dropped else alternative,
            chance=_chance(audit.p_wrong[row], audit.reviewed[row]),
            bits=f"{audit.predictive[row]:.1f}".replace("-", "−").replace("inf", "∞"),
            status="confirmed" if audit.reviewed[row] and audit.flagged[row] else str(audit.advice[row]),
            preview=Preview() if previews is None else previews[audit.ids.item(row)],
        )
        for row, label, alternative in zip(rows, labels, alternatives, strict=True)
    ]


def class_names(audit: Audit, labels: np.ndarray) -> list[str]:
    return [audit.class_names[column] for column in pd.Index(audit.classes).get_indexer(labels)]


def _chance(p: float, answered: bool) -> str:
    """Rounding must not pass belief off as certainty."""
    if answered or 0.005 < p < 0.995:
        return f"{p:.0%}"
    return ">99%" if p > 0.5 else "<1%"
