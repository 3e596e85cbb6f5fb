"""How often each true class is given each wrong label."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rational_info.detection.classes.evidence import best_candidate
from rational_info.detection.classes.tempering import Tempered, lead


@dataclass(frozen=True)
class Habits:
    """Expected counts of (true class, wrong label).

    Attributes:
        pairs: With many classes, the pairs that were seen, as true class × K + label. Otherwise None.
        counts: Those pairs' counts, then a 0 for all others; or, with few classes, (K, K).
        totals: (K,) the sum of each true class's counts.
        shares: (M, N) what each counted sample added.
        frequencies: (K,) of the labels.
    """

    pairs: pd.Index | None
    counts: np.ndarray
    totals: np.ndarray
    shares: np.ndarray
    frequencies: np.ndarray

    @classmethod
    def count(cls, rows: Tempered, shares: np.ndarray) -> "Habits":
        shares = shares * rows.other * (rows.candidates < rows.classes)
        if rows.is_cut:
            codes, keys = pd.factorize(_pair_keys(rows))
            pairs, counts = pd.Index(keys), np.bincount(codes, shares.ravel(), len(keys) + 1).astype(np.float32)
        else:
            pairs, counts = None, np.array([np.bincount(rows.labels, row, rows.classes) for row in shares], np.float32)
        frequencies = (np.bincount(rows.labels, minlength=rows.classes) + 1) / (len(rows.labels) + rows.classes)
        return cls(pairs, counts, rows.class_sums(shares), shares, frequencies.astype(np.float32))

    def seen_from(self, rows: Tempered, counted: bool) -> tuple[np.ndarray, np.ndarray]:
        """For each candidate, the count of its pair with the label, and its total.

        If these are the `counted` samples, each one's own share is left out, or it would vouch for itself.
        """
        if self.pairs is None:
            counts = self.counts.take(rows.labels, axis=1)
        else:
            counts = self.counts[self.pairs.get_indexer(_pair_keys(rows))].reshape(rows.candidates.shape)
        totals = rows.spread(self.totals)
        return ((counts - self.shares).clip(min=0), (totals - self.shares).clip(min=0)) if counted else (counts, totals)


def clarity_weights(rows: Tempered) -> np.ndarray:
    """How much each sample counts: most, the clearest of each predicted class.

    Among the unclear ones, the model's own mistakes would pass for the labeller's habits.
    """
    predicted = best_candidate(rows.candidates, rows.log_probs)
    return pd.Series(lead(rows.log_probs)).groupby(predicted).rank(pct=True).to_numpy(np.float32) ** 2


def _pair_keys(rows: Tempered) -> np.ndarray:
    return (rows.candidates * rows.classes + rows.labels).ravel()
