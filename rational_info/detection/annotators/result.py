"""The consensus of several annotators."""

from functools import cached_property

import numpy as np
import pandas as pd

from rational_info.detection.annotators.votes import Votes, sums_by
from rational_info.detection.inputs import UNLABELLED

_ANNOTATORS_SHOWN = 10


class Consensus:
    """What the votes say of each sample, and what the samples say of each annotator. Made by `ri.consensus`.

    Attributes:
        ids: (N,) each sample's id.
        view: (N, K) the probability of each class, in float32: a soft label, and a view for `ri.information`.
        labels: (N,) the likeliest class, spelled as the votes are. With neither vote nor prediction it is missing:
            `ignore_index` among numbers and None among names.
        confidence: (N,) the probability of the likeliest class.
        classes: (K,) the label that stands for each column of the view.
        class_names: The name of each.
        prior: (K,) the classes' estimated frequencies, from which bits are measured.
        annotators: A row for each, in the input's order: `votes`, `accuracy` (the expected share of right votes) and
            `bits` (the mean information of a vote). With no vote, accuracy is NaN and bits are 0.
        findings: Reasons to distrust this consensus, a sentence or two each. Empty when there are none.
    """

    def __init__(self, votes: Votes, view: np.ndarray, bits: np.ndarray, prior: np.ndarray, has_model: bool) -> None:
        self._votes = votes
        self.ids, self.view, self.prior = votes.ids, view, prior
        self.classes, self.class_names = votes.classes.values, votes.classes.names
        likeliest = view.argmax(1)
        self.confidence = view[np.arange(len(view)), likeliest]
        self._labelled = has_model | (np.diff(votes.starts) > 0)
        self.labels = votes.classes.labels(np.where(self._labelled, likeliest, UNLABELLED))
        self._p_wrong = 1 - view[votes.sample, votes.label]
        counts = votes.per_annotator
        wrong = sums_by(votes.annotator, len(counts), self._p_wrong)
        accuracy = 1 - wrong / np.where(counts > 0, counts, np.nan)
        table = {"votes": counts, "accuracy": accuracy, "bits": bits / counts.clip(min=1)}
        self.annotators = pd.DataFrame(table, index=votes.annotators)
        self.findings: list[str] = []

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        table = self.annotators.sort_values("bits", ascending=False, kind="stable")
        lines = [
            f"{self._labelled.sum():,} consensus labels from {len(self._p_wrong):,} votes by {len(table):,} "
            f"annotators; about {self.expected_wrong:,.0f} of the labels and {self._p_wrong.mean():.1%} of the votes "
            "are wrong.",
            table.to_string(max_rows=_ANNOTATORS_SHOWN, float_format="{:z.2f}".format),
        ]
        return "\n".join(lines + [f"Finding: {finding}" for finding in self.findings])

    @cached_property
    def p_wrong(self) -> np.ndarray:
        """The probability that each vote is wrong, in the votes' shape, with 0 in the gaps."""
        return self._votes.as_given(self._p_wrong)

    @property
    def expected_wrong(self) -> float:
        """The expected number of wrong consensus labels."""
        return float((1 - self.confidence[self._labelled]).sum(dtype=np.float64))

    def to_frame(self) -> pd.DataFrame:
        """Each sample's `id`, `label`, `confidence`, number of `votes`, and how many of them are `agreeing`."""
        votes = self._votes
        agreeing = np.bincount(votes.sample[votes.label == self.view.argmax(1)[votes.sample]], minlength=len(self))
        columns = {"id": self.ids, "label": self.labels, "confidence": self.confidence}
        return pd.DataFrame(columns | {"votes": np.diff(votes.starts), "agreeing": agreeing})
