"""From votes and predictions to a consensus."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection.annotators.ballots import Ballots
from rational_info.detection.annotators.bits import Witnesses
from rational_info.detection.annotators.crowd import Posterior
from rational_info.detection.annotators.findings import check_consensus
from rational_info.detection.annotators.fitting import fit_crowd
from rational_info.detection.annotators.result import Consensus
from rational_info.detection.annotators.votes import Votes, read_list, read_table
from rational_info.detection.classes.predictions import Predictions


def consensus(
    votes: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    samples: Any = None,
    annotators: Any = None,
    ids: Any = None,
    classes: Any = None,
    ignore_index: int = -100,
) -> Consensus:
    """Combine several annotators' votes into a belief about each sample, and measure what each annotator adds.

    Every argument may be a tensor, an array, a list or a pandas object. Rows are matched by position.

    Args:
        votes: (N, annotators) class numbers or names, with None, NaN, pd.NA or `ignore_index` in the gaps. A
            DataFrame's columns name the annotators. With `samples` and `annotators`, a list (V,) of labels instead.
        probs: (N, K) a model's held-out or cross-validated probabilities, if there are any.
        logits: (N, K), in place of `probs`.
        samples: (V,) the id of the sample that each vote in a list is for.
        annotators: (V,) who cast it.
        ids: (N,) distinct integers or strings. By default a DataFrame's index, or positions; for a list of votes
            with no predictions, its samples in sorted order.
        classes: (K,) the class of each column. By default the columns of a DataFrame of predictions; with no
            predictions, the names in sorted order or the numbers up to the highest.
        ignore_index: The label that stands for no vote.

    Example:
        >>> votes = [["owl", "owl", "fox"], ["fox", None, "fox"], ["owl", "owl", None]]
        >>> consensus(votes).labels.tolist()
        ['owl', 'fox', 'owl']
    """
    if probs is not None and logits is not None:
        raise TypeError("Give the predictions as either probs= or logits=, and not both.")
    if (samples is None) != (annotators is None):
        raise TypeError(
            "A list of votes needs both samples= and annotators=, with an entry for each vote. A table needs neither: "
            "name its annotators with a DataFrame's columns."
        )
    given = probs if logits is None else logits
    if isinstance(given, pd.DataFrame):
        classes = given.columns if classes is None else classes
        ids = given.index if ids is None and samples is not None else ids
    predictions = None if given is None else Predictions.of_samples(given, logits is not None)
    shape = None if predictions is None else (predictions.layout.size, predictions.classes)
    if samples is None:
        return _combine(read_table(votes, ids, shape, classes, ignore_index), predictions)
    return _combine(read_list(votes, samples, annotators, ids, shape, classes, ignore_index), predictions)


def _combine(votes: Votes, predictions: Predictions | None) -> Consensus:
    # The one array of this size holds the predictions, until each block's belief takes their place.
    view = np.empty((len(votes.ids), len(votes.classes)), np.float32)
    if predictions is None:
        view[:] = 1 / view.shape[1]
    else:
        for part in predictions.parts():
            view[part] = predictions.read(part, np.zeros(len(view[part]), int))[0].T
    ballots = Ballots(votes, view, predictions is not None)
    fit = fit_crowd(ballots)
    witnesses = Witnesses(fit.posteriors(), len(votes.annotators), len(votes.classes))
    bits = np.zeros(len(votes.annotators))
    unseen = (Posterior(fit.crowd, block, None) for block in ballots.blocks(first=len(fit.blocks)))
    for posterior in chain(fit.posteriors(), unseen):
        bits += np.bincount(posterior.block.annotator, witnesses.bits(posterior), len(bits))
        _write_belief(view, posterior)
    result = Consensus(votes, view, bits, witnesses.prior, ballots.has_model)
    result.findings = check_consensus(ballots, fit.blocks, result.annotators, witnesses.prior)
    return result


def _write_belief(view: np.ndarray, posterior: Posterior) -> None:
    """The classes that were no candidates share what is left, as the predictions in `view` do."""
    rows, predicted, belief = posterior.block.rows, posterior.block.predicted, posterior.belief
    if not predicted.is_cut:
        view[rows] = belief.T
        return
    chosen, spread = (np.arange(len(rows)), predicted.candidates[:-1]), view[rows] + np.float32(1e-12)
    spread[chosen] = 0
    spread *= (belief[-1] / spread.sum(1))[:, None]
    spread[chosen] = belief[:-1]
    view[rows] = spread
