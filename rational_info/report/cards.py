"""An audit's samples as a page or a terminal shows them: what is in doubt, by name, with their image or text."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from rational_info.detection import Audit
from rational_info.detection.sample import Sample
from rational_info.report.doubts import Change, axes, chance, change, changes_by_pair, doubted, worst_first
from rational_info.report.samples import Preview, Previews

_MOST_CHANGES = 6
_MOST_TAGS = 12

Kind = Literal["classes", "tokens", "pixels", "tags", "numbers"]


@dataclass(frozen=True)
class Card:
    """`changes` are the worst of the sample's doubts, and `more` counts the rest. `tags` are those it was given."""

    id: str
    changes: list[Change]
    more: int
    tags: str
    chance: str
    bits: str
    status: str
    preview: Preview

    @property
    def cells(self) -> list[str]:
        """The card as a row of plain text under `headings`, with its worst change."""
        worst = self.changes[0]
        middle = [worst.label, worst.alternative]
        if others := len(self.changes) + self.more - 1:
            middle = [f"{worst.where} (+{others:,} more)", *middle]
        elif worst.where:
            middle = [worst.where, *middle]
        if self.tags:
            edits = [f"−{tag.label}" if tag.label else f"+{tag.alternative}" for tag in self.changes]
            middle = [self.tags, ", ".join(edits + ["…"] * bool(self.more))]
        return [self.id, *middle, self.chance, self.bits, self.status]


def kind(audit: Audit) -> Kind:
    if audit.task != "multiclass":
        return "tags" if audit.task == "multilabel" else "numbers"
    return "classes" if audit.one_label_each else "tokens" if axes(audit.sample(audit.ids[0])) == 1 else "pixels"


def headings(audit: Audit) -> list[str]:
    middle = ["Label", "Predicted" if audit.task == "regression" else "Likely"]
    if audit.task == "multilabel":
        middle = ["Tags", "Likely change"]
    elif not audit.one_label_each:
        middle = ["Where", *middle]
    return ["Id", *middle, "Wrong", "Bits", "Advice"]


def cards(audit: Audit, ids: Any, previews: Previews | None = None, dropped: Collection[Any] = ()) -> list[Card]:
    """`dropped` are the ids of samples that no label fits."""
    shown, found = kind(audit), []
    for row in audit.rows(ids):
        id = audit.ids.item(row)
        sample = audit.sample(id)
        rows = doubted(sample)
        worst = rows[sample.p_wrong[rows].argmax()]
        if shown == "pixels":
            changes = changes_by_pair(audit, sample, rows)
            count = len(changes)
        else:
            changes = [change(audit, sample, at) for at in worst_first(sample, rows)[:_MOST_CHANGES]]
            count = len(rows)
        if id in dropped:
            changes = [replace(changes[0], alternative="no value" if shown == "numbers" else "no class")]
        card = Card(
            id=str(id),
            changes=changes[:_MOST_CHANGES],
            more=max(count - _MOST_CHANGES, 0),
            tags=_tags(audit, sample) if shown == "tags" else "",
            chance=chance(sample.p_wrong[worst], sample.reviewed[worst]),
            bits=f"{sample.predictive[rows].min():.1f}".replace("-", "−").replace("inf", "∞"),
            status=_status(sample, rows),
            preview=Preview() if previews is None else _preview(previews, shown, id, audit, sample),
        )
        found.append(card)
    return found


def _preview(previews: Previews, shown: Kind, id: Any, audit: Audit, sample: Sample) -> Preview:
    if shown == "tokens":
        return previews.of_tokens(id, audit, sample)
    return previews.of_pixels(id, audit, sample) if shown == "pixels" else previews[id]


def _status(sample: Sample, doubts: np.ndarray) -> str:
    if not sample.flagged[doubts].any():
        return "keep"
    return "confirmed" if sample.reviewed[doubts].all() else "relabel" if sample.relabel[doubts].all() else "review"


def _tags(audit: Audit, sample: Sample) -> str:
    present = (sample.labelled & (sample.labels == 1)).reshape(len(audit.class_names), -1).any(1)
    names = [audit.class_names[tag] for tag in np.flatnonzero(present)]
    return ", ".join(names[:_MOST_TAGS] + ["…"] * (len(names) > _MOST_TAGS)) or "(none)"
