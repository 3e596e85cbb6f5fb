"""The result of an audit, and its review."""

from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection import tables
from rational_info.detection.assessment import Assessment
from rational_info.detection.inputs import as_column
from rational_info.detection.sample import Sample
from rational_info.detection.verdicts import ADVICE, Answers, Verdicts


class Audit:
    """Which labels are probably wrong, how sure that is, and what to do. Made by `ri.audit` or `Record.audit`.

    An audit never changes: `review` returns a new one. Its arrays have the labels' shape, or are lists of arrays
    where the labels are ragged, and give labels as the input did, as numbers or as names. Where there is no label,
    `p_wrong` is 0, and nothing enters a count or ranking.

    Attributes:
        ids: Each sample's id.
        task: "multiclass", "multilabel" or "regression".
        class_names: The name of each column of the predictions: the classes, or the tags.
        findings: Reasons to distrust this audit, a sentence or two each. Empty when there are none.
    """

    def __init__(self, assessment: Assessment, answers: Answers | None = None) -> None:
        self._assessment, self._layout = assessment, assessment.layout
        answers = answers or Answers(np.zeros(0, int), np.zeros(0, bool), assessment.labels[:0])
        self._flat = Verdicts(assessment, answers)
        self.ids, self.task = assessment.ids, assessment.task
        self.class_names = assessment.tags or assessment.classes.names
        self.findings = list(assessment.findings)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from rational_info.report.document import render_summary

        return render_summary(self)

    # Each label

    @cached_property
    def labels(self) -> Any:
        """The given labels. A missing one is `ignore_index` among classes, None among names, NaN in a regression."""
        return self._as_given(self._assessment.labels)

    @property
    def classes(self) -> np.ndarray:
        """The label that stands for each class."""
        return self._assessment.classes.values

    @cached_property
    def labelled(self) -> Any:
        """Whether there is a label."""
        return self._layout.shaped(self._assessment.labelled)

    @cached_property
    def reviewed(self) -> Any:
        """Whether each label has an answer."""
        return self._layout.shaped(self._flat.reviewed)

    @cached_property
    def predictive(self) -> Any:
        """The predictive information of each label, in bits."""
        return self._layout.shaped(self._assessment.predictive)

    @cached_property
    def p_wrong(self) -> Any:
        """The probability that each label is wrong. Exactly 0 or 1 once it is answered."""
        return self._layout.shaped(self._flat.p_wrong)

    @cached_property
    def flagged(self) -> Any:
        """Whether each label is more likely wrong than right, the rule that makes the fewest mistakes."""
        return self._layout.shaped(self._flat.flagged)

    @cached_property
    def alternative(self) -> Any:
        """What each label most likely should be, if it is wrong."""
        return self._as_given(self._flat.alternative)

    @cached_property
    def suggested(self) -> Any:
        """The alternative where the label is flagged or missing, and the label elsewhere."""
        return self._as_given(self._flat.suggested(slice(None)))

    @cached_property
    def advice(self) -> Any:
        """What to do: "keep" if not flagged, "relabel" if the suggestion is at least 90% sure, else "review"."""
        return self._layout.shaped(ADVICE[self._flat.advice(slice(None))])

    # Each sample

    @property
    def one_label_each(self) -> bool:
        """False for tokens, pixels and tags."""
        return self._layout.is_one_each

    @cached_property
    def sample_p_wrong(self) -> np.ndarray:
        """A score for each sample: its worst label's `p_wrong`, raised by every other label in doubt."""
        return self._flat.sample_p_wrong

    @cached_property
    def sample_flagged(self) -> np.ndarray:
        """Whether any of each sample's labels is flagged."""
        return self._flat.in_sample(self._flat.flagged)

    # The dataset

    @cached_property
    def expected_wrong(self) -> float:
        """The expected number of wrong labels, flagged or not."""
        return float(self._flat.p_wrong.sum(dtype=np.float64))

    @cached_property
    def wrong_interval(self) -> tuple[int, int]:
        """A 90% credible interval for the number of wrong labels."""
        low, high = self._flat.count_interval()
        return int(min(low, self.expected_wrong)), int(np.ceil(max(high, self.expected_wrong)))

    @property
    def expected_precision(self) -> float:
        """The expected share of the flags that are right. 1 when there are none."""
        return float(self._flat.p_wrong[self._flat.flagged].mean()) if self._flat.flagged.any() else 1.0

    def class_noise(self) -> pd.DataFrame:
        """A row per class, noisiest first: `class`, `samples` with that label, `flagged`, `expected_wrong`, `rate`."""
        return tables.class_noise(self._assessment, self._flat.p_wrong, self._flat.flagged)

    def confused_pairs(self, count: int | None = 10) -> pd.DataFrame:
        """The flags' commonest confusions, by class name: `label`, `suggested`, `flagged`, `expected_wrong`."""
        pairs = tables.confused_pairs(self._assessment, self._flat.p_wrong, self._flat.flagged, self._flat.alternative)
        return pairs if count is None else pairs[: _checked_count(count)]

    def verdict(self) -> str:
        """The result in one sentence."""
        low, high = self.wrong_interval
        labels, flags = self._assessment.labelled.sum(), self._flat.flagged.sum()
        where = (
            "" if self.one_label_each or not flags else f" in {self.sample_flagged.sum():,} of {len(self):,} samples"
        )
        precision = f", of which {self.expected_precision:.0%} should prove wrong" if flags else ""
        caution = "This audit may mislead (see its findings): about" if self.findings else "About"
        kept = rest = ""
        if (stands_for := self._assessment.stands_for) is not None:
            wrong, every = max(self._flat.p_wrong @ stands_for, self.expected_wrong), stands_for.sum()
            kept = "kept "
            rest = (
                f" The record kept each sample's worst places and a fair few: of all {every:,.0f} labels, roughly "
                f"{wrong:,.0f} ({wrong / every:.1%}) are wrong."
            )
        return (
            f"{caution} {self.expected_wrong:,.0f} of {labels:,} {kept}labels ({self.expected_wrong / labels:.1%}) "
            f"are wrong (90% interval {low:,} to {high:,}); {flags:,} flagged{where}{precision}.{rest}"
        )

    def summary(self) -> str:
        """The verdict and the findings, as plain text."""
        return "\n".join([self.verdict(), *(f"Finding: {finding}" for finding in self.findings)])

    # Lists and tables

    @property
    def flagged_ids(self) -> np.ndarray:
        """The ids of the samples with a flagged label, worst first."""
        return self.ids[self._flat.worst_samples(len(self), self._flat.flagged)]

    def worst(self, count: int | None = None) -> np.ndarray:
        """The ids of the `count` most suspect samples, flagged or not, worst first. By default, all labelled ones."""
        count = len(self) if count is None else _checked_count(count)
        return self.ids[self._flat.worst_samples(count, self._assessment.labelled)]

    def suspects(self, count: int | None = None) -> pd.DataFrame:
        """The rows of `to_frame` for the `count` most suspect labels, worst first. By default, the flagged ones."""
        return self._frame(self._flat.worst_rows(None if count is None else _checked_count(count)))

    def to_frame(self, ids: Any = None) -> pd.DataFrame:
        """A row for each label, of all samples or of these.

        The columns are `id`, `label`, `predictive_bits`, `p_wrong`, `flagged`, `suggested`, `advice` and `reviewed`.
        Where a sample has several labels, `tag`, `place`, or `place_0`, `place_1`, ... follow the id.
        """
        return self._frame(np.arange(len(self._flat.flagged)) if ids is None else self._layout.rows_of(self.rows(ids)))

    def sample(self, id: Any) -> Sample:
        """All that is known of one sample's labels, without making arrays for the others."""
        return Sample.of(self._flat, self.rows(id).item())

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
                array, mapping or function. A string is shown as text; an image file is given as a `Path`. For
                tokens, give each sample's list of words.
            title: The page's heading.
            count: How many samples to show. By default the flagged ones, up to 120, or 30 images with masks.
        """
        from rational_info.report.document import write_report

        write_report(self, path, samples, title=title, count=count)

    # Retraining

    def keep_ids(self, relabelled: bool = False) -> np.ndarray:
        """The ids with no flagged label. With `relabelled`, also those that `corrected_labels` repairs."""
        return self.ids[
            ~self._flat.in_sample(self._flat.flagged & ~self._flat.relabel if relabelled else self._flat.flagged)
        ]

    def corrected_labels(self) -> Any:
        """The suggestion where the advice is "relabel", and the given label elsewhere."""
        return self._as_given(np.where(self._flat.relabel, self._flat.alternative, self._assessment.labels))

    # Review

    def next_to_review(self, count: int = 10, *, skip: Any = None) -> np.ndarray:
        """The ids of the unanswered samples whose answers would teach most, leaving out the ids in `skip`."""
        skipped = np.arange(0) if skip is None else self.rows(list(skip) if isinstance(skip, set | frozenset) else skip)
        return self.ids[self._flat.most_instructive(_checked_count(count), skipped)]

    def review(self, ids: Any, wrong: Any = None, labels: Any = None) -> "Audit":
        """A new audit that knows these answers, and has revised its belief about every other label.

        The result depends only on the set of answers, not on their order or grouping. A later answer for the same
        id replaces the earlier one. Where a sample has several labels, its answer has their shape.

        Args:
            ids: The samples that were looked at.
            wrong: Whether each given label is wrong.
            labels: Each true label or class name, or None if unknown. Either this or `wrong` is enough.
        """
        if wrong is None and labels is None:
            raise TypeError("Give the answers as wrong=[True, False, ...], as labels=[...], or both.")
        samples, coding = self.rows(ids), self._assessment.classes
        rows = self._layout.rows_of(samples)
        labelled = self._assessment.labelled[rows]
        if self.one_label_each:
            self._refuse(rows, ~labelled, "has no label to review. Leave it out.")
        rows = rows[labelled]
        given = self._assessment.labels[rows]
        truth = np.full(len(rows), coding.missing)
        if labels is not None:
            truth = coding.columns(self._layout.flattened(labels, samples, "labels")[labelled])
        if wrong is None:
            self._refuse(rows, ~coding.is_given(truth), "has no answer. Give its true label, or pass wrong= too.")
            wrong = truth != given
        else:
            wrong = self._layout.flattened(wrong, samples, "answers")[labelled]
            if wrong.dtype != bool:
                self._refuse(rows, ~pd.Index(wrong, dtype=object).isin([0, 1]), "needs True or False in wrong=.")
            wrong = wrong.astype(bool)
            conflict = coding.is_given(truth) & (wrong != (truth != given))
            self._refuse(rows, conflict, "has answers in wrong= and labels= that contradict each other.")
        return Audit(self._assessment, self._flat.answers.updated(Answers(rows, wrong, truth)))

    def _refuse(self, rows: np.ndarray, invalid: np.ndarray, reason: str) -> None:
        if invalid.any():
            raise ValueError(f"Sample {self.ids.item(self._layout.sample_of(rows[invalid.argmax()]))!r} {reason}")

    def _as_given(self, columns: np.ndarray) -> Any:
        return self._layout.shaped(self._assessment.classes.labels(columns))

    def _frame(self, rows: np.ndarray) -> pd.DataFrame:
        found, axes = self._assessment, self._layout.place_of(rows)
        places = {"place" if len(axes) == 1 else f"place_{number}": axis for number, axis in enumerate(axes)}
        if found.tags is not None and len(axes) == 1:
            places = {"tag": np.array(found.tags, object)[axes[0]]}
        columns = {
            "label": found.classes.labels(found.labels[rows]),
            "predictive_bits": found.predictive[rows],
            "p_wrong": self._flat.p_wrong[rows],
            "flagged": self._flat.flagged[rows],
            "suggested": found.classes.labels(self._flat.suggested(rows)),
            "advice": pd.Index(ADVICE).take(self._flat.advice(rows)),
            "reviewed": self._flat.reviewed[rows],
        }
        return pd.DataFrame({"id": self.ids[self._layout.sample_of(rows)]} | places | columns, index=rows)


def _checked_count(count: int) -> int:
    if not hasattr(count, "__index__") or count < 0:
        raise ValueError(f"count must be an integer, 0 or more; got {count!r}.")
    return int(count)
