"""Samples in blocks that fit the cache, each sample with its votes and the classes that could be true."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array

from rational_info.detection.annotators.margins import sharpness
from rational_info.detection.annotators.votes import Votes, sums_by
from rational_info.detection.classes.evidence import Evidence
from rational_info.detection.classes.tempering import Temperature, Tempered

_FEW_CLASSES = 12
_CANDIDATES = 10
_ASSUMED_ACCURACY = 0.9
_VOTES_BLAME = 0.5
_BLOCK_VOTES = 10_000
_BLOCK_VALUES = 1 << 21
_SEED = 0x9E3779B97F4A7C15  # not one that the data may have been drawn or shuffled with


class Tally:
    """Sums of weights by key, in memory that grows with the keys seen rather than with those possible."""

    def __init__(self, keys: np.ndarray, weights: np.ndarray | None, possible: int) -> None:
        self._seen = None
        if possible > max(8 * len(keys), 1 << 18):
            keys, seen = pd.factorize(keys)
            self._seen, possible = pd.Index(seen), len(seen) + 1  # a key not seen is looked up at -1
        self._sums = sums_by(keys, possible, weights).astype(np.float32)

    def __getitem__(self, keys: np.ndarray) -> np.ndarray:
        if self._seen is not None:
            keys = self._seen.get_indexer(keys.ravel()).reshape(keys.shape)
        return self._sums.take(keys)


@dataclass(frozen=True)
class Block:
    """n samples with M candidate classes each, and their v votes.

    Attributes:
        rows: (n,) positions among all samples.
        sample, annotator, label: (v,) with `sample` counted within the block.
        agreeing: (v,) the sample's votes for the same class, this one included.
        favour: (v,) how often the annotator gives this label elsewhere.
    """

    rows: np.ndarray
    sample: np.ndarray
    annotator: np.ndarray
    label: np.ndarray
    agreeing: np.ndarray
    favour: np.ndarray
    predicted: Tempered

    def per_vote(self, values: np.ndarray) -> np.ndarray:
        """(M, n) to (M, v)."""
        return values if values.shape[1] == 1 else values.take(self.sample, axis=1)

    def per_sample(self, values: np.ndarray) -> np.ndarray:
        """Sums over each sample's votes: (M, v) to (M, n)."""
        return np.ascontiguousarray((self._membership @ values.T).T)

    @cached_property
    def _membership(self) -> csr_array:
        starts = np.append(0, np.bincount(self.sample, minlength=len(self.rows)).cumsum())
        count = len(self.sample)
        return csr_array((np.ones(count, np.float32), np.arange(count), starts), shape=(len(self.rows), count))


class Ballots:
    """The votes with their predictions (N, K), in a random order in which rare annotators' samples come early."""

    def __init__(self, votes: Votes, probs: np.ndarray, has_model: bool) -> None:
        self.votes, self.probs, self.has_model = votes, probs, has_model
        self.classes = probs.shape[1]
        possible = len(votes.annotators) * self.classes
        key_type = np.min_scalar_type(-possible - 1)
        self._favours = Tally(votes.annotator.astype(key_type) * self.classes + votes.label, None, possible)

        counts, order = np.diff(votes.starts), _learning_order(votes)
        self.overlap = float(np.mean(counts > 1))
        block = np.maximum(counts[order].clip(min=1) / _BLOCK_VOTES, self.classes / _BLOCK_VALUES).cumsum().astype(int)
        self.parts = [np.sort(part).astype(np.int32) for part in np.split(order, np.flatnonzero(np.diff(block)) + 1)]

        # The evidence's labels are the majority's, with ties left to the model. `some_votes` owe it nothing.
        voted = order[: min(np.count_nonzero(counts), max(200, _BLOCK_VALUES // self.classes), 5000)]
        self.evidence = self._evidence(voted, *self._votes_of(voted))[0]
        turns = (np.arange(len(voted)) + np.arange(2)[:, None]) % counts[voted]
        self.some_votes, next_votes = votes.label[votes.starts[voted] + turns].astype(int)
        seconded = (counts[voted] > 1) & (next_votes == self.some_votes)
        self._temperature = Temperature.fit(self.evidence) if has_model else Temperature(1.0, 1e-30)
        self.sharpness = sharpness(self.evidence, self._temperature, self.some_votes, seconded) if has_model else 1.0

    def blocks(self, first: int = 0) -> Iterator[Block]:
        votes = self.votes
        for rows in self.parts[first:]:
            cast, sample = self._votes_of(rows)
            evidence, agreeing = self._evidence(rows, cast, sample)
            annotator, label = votes.annotator[cast].astype(np.int64), votes.label[cast].astype(np.int64)
            others = self._favours[annotator * self.classes + label] - 1
            favour = (others + 2 * votes.frequencies[label]) / (votes.per_annotator[annotator] + 1).astype(np.float32)
            yield Block(rows, sample, annotator, label, agreeing, favour, self._temperature.apply(evidence))

    def apparent_accuracy(self) -> float:
        """How often a vote agrees with the model where that is surest, with five more votes in case there are few."""
        surest = np.argsort(-self.evidence.probs.max(0), kind="stable")[: max(len(self.some_votes) // 5, 50)]
        agrees = (self.evidence.likeliest() == self.some_votes)[surest if self.has_model else surest[:0]]
        # A model that its margins do not vouch for is often wrong even there, and takes the rest of the blame.
        errors = np.count_nonzero(~agrees) * (1 if self.sharpness > 1 else _VOTES_BLAME)
        return 1 - (errors + 5 * (1 - _ASSUMED_ACCURACY)) / (len(agrees) + 5)

    def _votes_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = self.votes.starts[rows]
        counts = self.votes.starts[rows + 1] - starts
        sample = np.repeat(np.arange(len(rows)), counts)
        return np.arange(len(sample)) + (starts + counts - counts.cumsum())[sample], sample

    def _evidence(self, rows: np.ndarray, cast: np.ndarray, sample: np.ndarray) -> tuple[Evidence, np.ndarray]:
        """Among many classes, the candidates are those with most votes and probability."""
        probs, cells = self.probs.take(rows, axis=0), sample * self.classes + self.votes.label[cast]
        support = np.zeros_like(probs)
        np.add.at(support.ravel(), cells, np.float32(1))
        agreeing = support.take(cells)
        majority = (support + probs / 2).argmax(1)
        candidates, rest = np.arange(self.classes)[:, None], np.zeros(len(rows), np.float32)
        if self.classes <= _FEW_CLASSES:
            kept = np.ascontiguousarray(probs.T)
        else:
            candidates = torch.from_numpy(support + 2 * probs).topk(_CANDIDATES).indices.numpy().T.copy()
            chosen = np.arange(len(rows)), candidates
            kept, probs[chosen] = probs[chosen], 0
            rest = probs.sum(1)
        with np.errstate(divide="ignore"):
            log_label = np.log(self.probs[rows, majority])
        return Evidence(majority, candidates, kept, rest, log_label, self.votes.frequencies), agreeing


def _learning_order(votes: Votes) -> np.ndarray:
    rarest, voted = np.full(len(votes.ids), np.inf), np.diff(votes.starts) > 0
    activity = votes.per_annotator.astype(np.float32)[votes.annotator]
    rarest[voted] = np.minimum.reduceat(activity, votes.starts[:-1][voted])
    return np.argsort(rarest * (1 - np.random.default_rng(_SEED).random(len(rarest))))


def agreement(blocks: list[Block], accuracy: float = _ASSUMED_ACCURACY) -> float:
    """The share of the pairs of votes on one sample that agree. In case there are none, five of `accuracy` join."""
    counts = np.concatenate([np.bincount(block.sample) for block in blocks])
    agreeing = sum(float((block.agreeing - 1).sum()) for block in blocks)
    return (agreeing / 2 + 5 * accuracy**2) / (counts @ (counts - 1) / 2 + 5)
