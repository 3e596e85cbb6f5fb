"""One sample at a time: what to ask next, and what the answers have done to the estimate."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection import Audit
from rational_info.report.cards import Card, cards
from rational_info.report.samples import Previews
from rational_info.report.sheets import corrections
from rational_info.review.answers import Answer, AnswerLog, label_names, label_value, with_answers, with_drops


class Session:
    """A review in progress. `step` counts its changes, so that a page can say which question it is answering."""

    def __init__(self, audit: Audit, log: AnswerLog, samples: Any = None, base_ids: np.ndarray | None = None) -> None:
        self._unreviewed, self._log, self._base_ids = audit, log, base_ids
        self._previews = Previews(samples, audit.ids, pixels=768, characters=20_000)
        self._estimates = [_estimate(audit)]
        self.answers = log.fitting(audit)
        self.step = 0
        self._advance()

    def answer(self, action: str, label: str | None = None) -> None:
        value = label_value(self.audit, label) if isinstance(label, str) else None
        if self._card is None or (label is not None and value is None):
            raise ValueError("There is no sample to answer for, or no such label.")
        (given,) = label_names(self.audit, self.audit.labels[self.audit.rows([self._asking])])
        label = None if value is None else label_names(self.audit, np.array([value]))[0]
        if action == "relabel" and label == given:
            action, label = "keep", None
        answer = Answer(action, self._asking, given, label)
        self._log.add(answer)
        self.answers.append(answer)
        self._advance()

    def undo(self) -> None:
        """Take the latest answer back, and ask about its sample again."""
        if self.answers:
            self._log.undo(self.answers[-1])
            self._advance(self.answers.pop().id)

    def corrections(self) -> pd.DataFrame:
        return with_drops(corrections(self.audit, self._base_ids), self.answers)

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "sample": self._card and asdict(self._card) | self._question(self._card),
            "latest": asdict(self.answers[-1]) | {"id": str(self.answers[-1].id)} if self.answers else None,
            "estimates": self._estimates,
            "flagged": int(self.audit.flagged.sum()),
            "found": int((self.audit.flagged & self.audit.reviewed).sum()),
            "skipped": len(self._skipped),
        }

    def _question(self, card: Card) -> dict[str, str]:
        """The page sends the alternative back as an answer, so a class is spelled exactly."""
        if self.audit.task == "regression":
            return {"label": card.changes[0].label, "alternative": card.changes[0].alternative}
        sample, names = self.audit.sample(self._asking), self.audit.class_names
        return {"label": names[sample.labels[0]], "alternative": names[sample.alternative[0]]}

    def _advance(self, asking: Any = None) -> None:
        self.step += 1
        self.audit = with_answers(self._unreviewed, self.answers)
        self._skipped = [answer.id for answer in self.answers if answer.action == "skip"]
        ids = self.audit.next_to_review(1, skip=self._skipped).tolist() if asking is None else [asking]
        self._asking: Any = ids[0] if ids else None
        self._card: Card | None = cards(self.audit, ids, self._previews)[0] if ids else None
        now = _estimate(self.audit)
        self._estimates = [*(earlier for earlier in self._estimates if earlier["answers"] < now["answers"]), now]


def _estimate(audit: Audit) -> dict[str, float]:
    low, high = audit.wrong_interval
    return {"answers": int(audit.reviewed.sum()), "expected": audit.expected_wrong, "low": low, "high": high}
