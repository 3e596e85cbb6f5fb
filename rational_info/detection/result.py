"""The result of an audit, and its review."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection.assessment import Assessment
from rational_info.detection.inputs import UNLABELLED, as_column

# Advice is to act unseen only where that is right nine times in ten.
_SURE = 0.9
_ADVICE = np.array(["keep", "review", "relabel"])


class Audit:
    """Which labels are probably wrong, how sure that is, and what to do. Made by `ri.audit` or `Record.audit`.

    An audit never changes: `review` returns a new one. Its arrays have a row per sample, in the input's order, and
    give labels as the input did, as numbers or as names. A sample with no label has `p_wrong` 0, is kept as it is,
    and enters no count or ranking.

    Attributes:
        ids: Each sample's id.
        predictive: The predictive information of each label, in bits.
        labelled: Whether each sample has a label.
        reviewed: Whether each sample has an answer.
        class_names: The name of each column of the predictions.
        findings: Reasons to distrust this audit, a sentence or two each. Empty when there are none.
    """

    def __init__(self, assessment: Assessment, answers: Mapping[int, int] | None = None) -> None:
        self._assessment = assessment
        # Row -> its true column, or UNLABELLED when only known to be wrong. Sorted, so that order cannot matter.
        self._answers = dict(sorted((answers or {}).items()))
        self._answered = np.array(list(self._answers), dtype=np.int64)
        self._truth = np.array(list(self._answers.values()), dtype=np.int64)
        self._wrong = self._truth != assessment.labels[self._answered]
        self._belief = assessment.belief.given(self._answered, self._wrong)
        self.ids = assessment.ids
        self.predictive = assessment.predictive
        self.labelled = assessment.labels != UNLABELLED
        self.reviewed = np.zeros(len(self), bool)
        self.reviewed[self._answered] = True
        self.class_names = assessment.classes.names
        self.findings = list(assessment.findings)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from rational_info.report.document import render_summary

        return render_summary(self)

    # Each sample

    @cached_property
    def labels(self) -> np.ndarray:
        """The given labels. A missing one is `ignore_index` among numbers and None among names."""
        return self._assessment.classes.labels(self._assessment.labels)

    @property
    def classes(self) -> np.ndarray:
        """The label that stands for each column, in the order of `class_names`."""
        return self._assessment.classes.values

    @cached_property
    def p_wrong(self) -> np.ndarray:
        """The probability that each label is wrong. Exactly 0 or 1 once it is answered."""
        return 1 / (1 + np.exp(-self._log_odds, dtype=np.float64))

    @cached_property
    def flagged(self) -> np.ndarray:
        """Whether each label is more likely wrong than right, the rule that makes the fewest mistakes."""
        return self.p_wrong > 0.5

    @cached_property
    def alternative(self) -> np.ndarray:
        """The likeliest class other than the label: what it should be if it is wrong."""
        return self._assessment.classes.labels(self._alternative)

    @cached_property
    def suggested(self) -> np.ndarray:
        """The alternative where the label is flagged or missing, and the label elsewhere."""
        return self._replaced(self.flagged | ~self.labelled)

    @cached_property
    def advice(self) -> np.ndarray:
        """What to do: "keep" if not flagged, "relabel" if the suggestion is at least 90% sure, else "review"."""
        return _ADVICE[self.flagged.astype(int) + self._relabel]

    # The dataset

    @property
    def expected_wrong(self) -> float:
        """The expected number of wrong labels, flagged or not."""
        return float(self.p_wrong.sum())

    @cached_property
    def wrong_interval(self) -> tuple[int, int]:
        """A 90% credible interval for the number of wrong labels."""
        low, high = self._belief.count_interval(np.flatnonzero(self.labelled & ~self.reviewed)) + self._wrong.sum()
        return int(min(low, self.expected_wrong)), int(np.ceil(max(high, self.expected_wrong)))

    @property
    def expected_precision(self) -> float:
        """The expected share of the flags that are right. 1 when there are none."""
        return float(self.p_wrong[self.flagged].mean()) if self.flagged.any() else 1.0

    def class_noise(self) -> pd.DataFrame:
        """A row per class, noisiest first: `class`, `samples` with that label, `flagged`, `expected_wrong`, `rate`."""
        labels, count = self._assessment.labels[self.labelled], len(self.class_names)
        samples = np.bincount(labels, minlength=count)
        expected = np.bincount(labels, self.p_wrong[self.labelled], count)
        columns = {
            "class": self.class_names,
            "samples": samples,
            "flagged": np.bincount(self._assessment.labels[self.flagged], minlength=count),
            "expected_wrong": expected,
            "rate": expected / np.maximum(samples, 1),
        }
        return pd.DataFrame(columns).sort_values("rate", ascending=False, kind="stable", ignore_index=True)

    def confused_pairs(self, count: int | None = 10) -> pd.DataFrame:
        """The flags' commonest confusions, by class name: `label`, `suggested`, `flagged`, `expected_wrong`."""
        names, rows = np.array(self.class_names), self.flagged
        flags = pd.DataFrame({"label": self._assessment.labels[rows], "suggested": self._alternative[rows]})
        grouped = flags.assign(p=self.p_wrong[rows]).groupby(["label", "suggested"], as_index=False)["p"]
        pairs = grouped.agg(flagged="size", expected_wrong="sum")
        pairs = pairs.sort_values("expected_wrong", ascending=False, kind="stable", ignore_index=True)
        pairs = pairs if count is None else pairs[: _checked_count(count)]
        return pairs.assign(label=names[pairs["label"]], suggested=names[pairs["suggested"]])

    def verdict(self) -> str:
        """The result in one sentence."""
        low, high = self.wrong_interval
        labels, flags = self.labelled.sum(), self.flagged.sum()
        precision = f", of which {self.expected_precision:.0%} should prove wrong" if flags else ""
        caution = "This audit may mislead (see its findings): about" if self.findings else "About"
        return (
            f"{caution} {self.expected_wrong:,.0f} of {labels:,} labels ({self.expected_wrong / labels:.1%}) are wrong "
            f"(90% interval {low:,} to {high:,}); {flags:,} flagged{precision}."
        )

    def summary(self) -> str:
        """The verdict and the findings, as plain text."""
        return "\n".join([self.verdict(), *(f"Finding: {finding}" for finding in self.findings)])

    # Lists and tables

    @property
    def flagged_ids(self) -> np.ndarray:
        """The ids of the flagged samples, worst first."""
        return self.worst(int(self.flagged.sum()))

    def worst(self, count: int | None = None) -> np.ndarray:
        """The ids of the `count` most suspect samples, flagged or not, worst first. By default, all labelled ones."""
        return self.ids[self._worst_rows(count)]

    def suspects(self, count: int | None = None) -> pd.DataFrame:
        """The rows of `to_frame` for the `count` most suspect samples, worst first. By default, the flagged ones."""
        return self._frame(self._worst_rows(int(self.flagged.sum()) if count is None else count))

    def to_frame(self) -> pd.DataFrame:
        """Each sample's `id`, `label`, `predictive_bits`, `p_wrong`, `flagged`, `suggested`, `advice`, `reviewed`."""
        return self._frame(np.arange(len(self)))

    def rows(self, ids: Any) -> np.ndarray:
        """The positions of these ids in the audit's arrays."""
        ids = as_column(ids, "ids", single=True)
        if ids.dtype.kind == "b":
            raise ValueError("Expected ids but got a mask. Pass audit.ids[mask].")
        rows = self._assessment.index.get_indexer(ids)
        if (rows < 0).any():
            raise ValueError(f"No sample has the id {ids.item(rows.argmin())!r}. Use values from audit.ids.")
        return rows

    def report(
        self, path: str | PathLike[str], samples: Any = None, *, title: str = "Label audit", count: int | None = None
    ) -> None:
        """Write one self-contained HTML file: the verdict, the histogram, the confused classes and the suspects.

        Args:
            path: The file, which appears whole or not at all.
            samples: Where to find the suspects' images or text, as `samples[id]` or `samples(id)`: a dataset, list,
                array, mapping or function. A string is shown as text; an image file is given as a `Path`.
            title: The page's heading.
            count: How many samples to show. By default the flagged ones, up to 120.
        """
        from rational_info.report.document import write_report

        write_report(self, path, samples, title=title, count=count)

    # Retraining

    def keep_ids(self, relabelled: bool = False) -> np.ndarray:
        """The ids that are not flagged. With `relabelled`, also those that `corrected_labels` repairs."""
        return self.ids[~self.flagged | (self._relabel & relabelled)]

    def corrected_labels(self) -> np.ndarray:
        """A label per sample: the suggestion where the advice is "relabel", and the given label elsewhere."""
        return self._replaced(self._relabel)

    # Review

    def next_to_review(self, count: int = 10, *, skip: Any = None) -> np.ndarray:
        """The ids of the unanswered samples whose answers would teach most, leaving out the ids in `skip`."""
        is_open = self.labelled & ~self.reviewed
        if skip is not None:
            is_open[self.rows(list(skip) if isinstance(skip, set | frozenset) else skip)] = False
        return self.ids[self._belief.most_instructive(is_open, _checked_count(count))]

    def review(self, ids: Any, wrong: Any = None, labels: Any = None) -> "Audit":
        """A new audit that knows these answers, and has revised its belief about every other sample.

        The result depends only on the set of answers, not on their order or grouping. A later answer for the same
        id replaces the earlier one.

        Args:
            ids: The samples that were looked at.
            wrong: Whether each one's given label is wrong.
            labels: Each one's true label or class name, or None if unknown. Either this or `wrong` is enough.
        """
        if wrong is None and labels is None:
            raise TypeError("Give the answers as wrong=[True, False, ...], as labels=[...], or both.")
        rows = self.rows(ids)
        given, truth = self._assessment.labels[rows], np.full(len(rows), UNLABELLED)
        self._refuse(rows, given == UNLABELLED, "has no label to review. Leave it out.")
        if labels is not None:
            truth = self._assessment.classes.columns(as_column(labels, "labels", len(rows), single=True))
        if wrong is None:
            self._refuse(rows, truth == UNLABELLED, "has no answer. Give its true label, or pass wrong= too.")
        else:
            wrong = as_column(wrong, "answers", len(rows), single=True)
            self._refuse(rows, ~pd.Index(wrong, dtype=object).isin([0, 1]), "needs True or False in wrong=.")
            wrong = wrong.astype(bool)
            conflict = (truth != UNLABELLED) & (wrong != (truth != given))
            self._refuse(rows, conflict, "has answers in wrong= and labels= that contradict each other.")
            truth = np.where(wrong, truth, given)
        return Audit(self._assessment, self._answers | dict(zip(rows.tolist(), truth.tolist(), strict=True)))

    def _refuse(self, rows: np.ndarray, invalid: np.ndarray, reason: str) -> None:
        if invalid.any():
            raise ValueError(f"Sample {self.ids.item(rows[invalid.argmax()])!r} {reason}")

    @cached_property
    def _log_odds(self) -> np.ndarray:
        log_odds = np.where(self.labelled, self._belief.log_odds, -np.inf)
        log_odds[self._answered] = np.where(self._wrong, np.inf, -np.inf)
        return log_odds

    @cached_property
    def _alternative(self) -> np.ndarray:
        alternative, corrected = self._assessment.alternative.copy(), self._wrong & (self._truth != UNLABELLED)
        alternative[self._answered[corrected]] = self._truth[corrected]
        return alternative

    @cached_property
    def _relabel(self) -> np.ndarray:
        sure = self.p_wrong * self._assessment.p_alternative_if_wrong >= _SURE
        sure[self._answered[self._wrong & (self._truth != UNLABELLED)]] = True
        return sure

    @cached_property
    def _ranking(self) -> np.ndarray:
        rows = np.flatnonzero(self.labelled)
        return rows[np.argsort(-self._log_odds[rows], kind="stable")]

    def _worst_rows(self, count: int | None) -> np.ndarray:
        return self._ranking if count is None else self._ranking[: _checked_count(count)]

    def _replaced(self, where: np.ndarray) -> np.ndarray:
        return self._assessment.classes.labels(np.where(where, self._alternative, self._assessment.labels))

    def _frame(self, rows: np.ndarray) -> pd.DataFrame:
        columns = {
            "id": self.ids,
            "label": self.labels,
            "predictive_bits": self.predictive,
            "p_wrong": self.p_wrong,
            "flagged": self.flagged,
            "suggested": self.suggested,
            "advice": self.advice,
            "reviewed": self.reviewed,
        }
        return pd.DataFrame({name: values[rows] for name, values in columns.items()}, index=rows)


def _checked_count(count: int) -> int:
    if not hasattr(count, "__index__") or count < 0:
        raise ValueError(f"count must be an integer, 0 or more; got {count!r}.")
    return int(count)
