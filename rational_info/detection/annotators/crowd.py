"""How votes come from true classes, and the belief about the true classes that follows.

A sample's class t is drawn from the recalibrated prediction. The sample is then either

- plain: each annotator votes alone, by a confusion matrix of their own. It is counted from their other votes, and
  smoothed towards a mixture of four manners: right, confused as everyone is, fond of some labels, and at random; or
- tricky: it also looks like a decoy class, and an annotator who does not guess picks t or the decoy. This is what
  keeps votes that are wrong together from counting as independent witnesses.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rational_info.detection.annotators.ballots import Block, Tally
from rational_info.detection.classes.tempering import log_softmax

_LOWEST_LOG = np.float32(-40)
_CONFUSION_SMOOTHING = 4
_CLASS_SMOOTHING = 30


class Confusions:
    """Expected counts of the votes on plain samples, by annotator, label and true class."""

    def __init__(
        self, annotator: np.ndarray, label: np.ndarray, truth: np.ndarray, weight: np.ndarray, shape: tuple[int, int]
    ) -> None:
        annotators, self._width = shape[0], shape[1] + 1  # one more, for the classes that are no candidates
        self._own = Tally(self._key(self._key(annotator, label), truth), weight, annotators * self._width**2)
        self._own_totals = Tally(self._key(annotator, truth), weight, annotators * self._width)
        self._shared = Tally(self._key(label, truth), weight, self._width**2)
        totals = np.bincount(truth, weight, self._width)
        self.errors = np.bincount(truth, weight * (label != truth), self._width).astype(np.float32)
        mean = (self.errors.sum() + 1) / (totals.sum() + 4)
        rates = (self.errors + _CLASS_SMOOTHING * mean) / (totals + _CLASS_SMOOTHING)
        # How often a confused vote is wrong in each class: always, in the hardest.
        self.hardness = (rates / rates.max()).astype(np.float32)
        self.mean_hardness = float(np.average(self.hardness, weights=totals + 1))

    def seen_from(self, block: Block, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(M, v) each candidate's votes with this label by this annotator, with any label, and by anyone."""
        own = self._own[self._key(self._key(block.annotator, block.label), truth)]
        return own, self._own_totals[self._key(block.annotator, truth)], self._shared[self._key(block.label, truth)]

    def _key(self, major: np.ndarray, minor: np.ndarray) -> np.ndarray:
        return major * self._width + minor


@dataclass(frozen=True)
class Crowd:
    """The parameters, for A annotators and K classes.

    Attributes:
        slopes: (2,) the weights of a class's log probability and of its probability in the recalibration.
        bias: (K,) added to them.
        blindness: The share of samples whose class the prediction says nothing about.
        manners: (4, A) each annotator's mixture: right, confused, fond, random.
        smoothing: (A,) how many votes in a class that mixture counts for, against the annotator's own.
        decoy_odds: (2,) the odds of a decoy that the prediction finds plausible, and of one at random.
        gullibility: (A,) how often an annotator picks the decoy rather than the true class.
    """

    slopes: np.ndarray
    bias: np.ndarray
    blindness: float
    manners: np.ndarray
    smoothing: np.ndarray
    decoy_odds: np.ndarray
    gullibility: np.ndarray
    confusions: Confusions


class Posterior:
    """The crowd's model on one block. Arrays are (M, n) for samples and (M, v) for votes.

    `counted` is what the block added to the confusions, to be taken out again so that no vote supports itself.

    Attributes:
        plain, tricky: The probability that the sample is of that kind and of the candidate class.
        belief: Their sum.
        one_class: (M, 1) one class's share of each candidate: 1, except for the one that stands for all the rest.
    """

    def __init__(self, crowd: Crowd, block: Block, counted: np.ndarray | None) -> None:
        self.crowd, self.block = crowd, block
        self.truth = block.per_vote(block.predicted.candidates)
        self.is_label = (self.truth == block.label).astype(np.float32)
        self.one_class = np.exp(-block.predicted.log_sizes)
        self._recalibrate()
        log_prior = np.log(self.prior / self._draw_decoys())
        log_plain = log_prior + block.per_sample(np.log(self._vote_plainly(counted)))
        log_tricky = self._vote_among_decoys(log_prior)

        highest = np.maximum(log_plain.max(0), log_tricky.max(0))
        self.plain, self.tricky = (np.exp(np.maximum(log - highest, _LOWEST_LOG)) for log in (log_plain, log_tricky))
        total = self.plain.sum(0) + self.tricky.sum(0)
        self.plain /= total
        self.tricky /= total
        self.belief = self.plain + self.tricky

    def _recalibrate(self) -> None:
        crowd, predicted = self.crowd, self.block.predicted
        bias = predicted.spread(crowd.bias) + predicted.log_sizes
        if predicted.is_cut:  # the last candidate stands for all other classes, so it has all their weight
            weights = np.exp(crowd.bias)
            self.weight_of_rest = weights.sum() - weights[predicted.candidates[:-1]].sum(0)
            bias[-1] = np.log(self.weight_of_rest)
        scores = crowd.slopes[0] * predicted.log_probs + crowd.slopes[1] * predicted.probs
        self.calibrated = np.exp(log_softmax(scores + bias))
        self.even = 1 / (self.one_class * predicted.classes)
        self.prior = (1 - crowd.blindness) * self.calibrated + crowd.blindness * self.even

    def _draw_decoys(self) -> np.ndarray:
        """Given each candidate class, the sum of the odds of being plain, which are 1, and of every other decoy."""
        self.plausible = self.block.predicted.probs / self.one_class
        self.decoy_odds = self.crowd.decoy_odds[0] * self.plausible + self.crowd.decoy_odds[1] * self.even
        self.all_odds = 1 + self.crowd.decoy_odds.sum() - self.decoy_odds * self.one_class
        return self.all_odds

    def _vote_plainly(self, counted: np.ndarray | None) -> np.ndarray:
        block, confusions, classes = self.block, self.crowd.confusions, self.block.predicted.classes
        own, total, shared = confusions.seen_from(block, self.truth)
        errors, hardness = confusions.errors[self.truth], confusions.hardness[self.truth]
        if counted is not None:
            mine = block.per_vote(counted)
            ours = mine * block.agreeing
            own, total = np.maximum(own - mine, 0), np.maximum(total - mine, 0)
            shared, errors = np.maximum(shared - ours, 0), np.maximum(errors - ours, 0)
        astray = (shared + _CONFUSION_SMOOTHING / (classes - 1)) * (hardness / (errors + _CONFUSION_SMOOTHING))
        self.confused = np.where(self.is_label > 0, 1 - hardness, astray)

        right, confused, fond, random = self.manners = self.crowd.manners.take(block.annotator, axis=1)
        self.mannered = right * self.is_label + confused * self.confused + (fond * block.favour + random / classes)
        self.smoothing = self.crowd.smoothing[block.annotator]
        self.smoothed_total = total + self.smoothing
        self.likelihood = (own + self.smoothing * self.mannered) / self.smoothed_total
        return self.likelihood

    def _vote_among_decoys(self, log_prior: np.ndarray) -> np.ndarray:
        """The votes' likelihood is a factor for the true class times one for the decoy, so no pair is listed."""
        block, (right, confused, fond, random) = self.block, self.manners
        astray = confused * self.crowd.confusions.mean_hardness
        attentive = right + confused - astray
        self.by_guess = fond * block.favour + (random + astray) / block.predicted.classes
        self.by_decoy = attentive * self.crowd.gullibility[block.annotator]
        self.by_truth = attentive - self.by_decoy

        log_decoy = np.log(self.decoy_odds) + block.per_sample(self.is_label * np.log1p(self.by_decoy / self.by_guess))
        highest = log_decoy.max(0)
        with np.errstate(under="ignore", divide="ignore"):
            self._decoy = np.exp(log_decoy - highest)
            self._other_decoys = self._sum_of_others(self._decoy)
            log_others = np.log(self._other_decoys) + (highest + block.per_sample(np.log(self.by_guess)))
        return log_prior + log_others + block.per_sample(self.is_label * np.log1p(self.by_truth / self.by_guess))

    @cached_property
    def _tricky_per_decoy(self) -> np.ndarray:
        return self.tricky / np.maximum(self._other_decoys, 1e-30)

    def decoys(self) -> np.ndarray:
        """(M, n) the probability that the candidate is the sample's decoy."""
        return self._decoy * self._sum_of_others(self._tricky_per_decoy)

    def at_label(self, values: np.ndarray) -> np.ndarray:
        """(M, n) to (v,), with 0 where the label is no candidate."""
        return np.einsum("mv,mv->v", self.block.per_vote(values), self.is_label)

    def without_each_vote(self) -> np.ndarray:
        """(M, v) the belief that the prediction and the sample's other votes leave."""
        block, tricky = self.block, self.block.per_vote(self.tricky)
        deceived = block.per_vote(self._tricky_per_decoy) * self.at_label(self._decoy)
        if_wrong = np.maximum(tricky - deceived, 0) / self.by_guess + deceived / (self.by_guess + self.by_decoy)
        belief = np.where(self.is_label > 0, tricky / (self.by_guess + self.by_truth), if_wrong)
        belief += block.per_vote(self.plain) / self.likelihood
        return belief / belief.sum(0)

    def _sum_of_others(self, values: np.ndarray) -> np.ndarray:
        """For each candidate, the other classes' sum. Subtracting from the total would lose it beside a large one."""
        sums, later = np.zeros_like(values), values[-1].copy()
        for row in range(1, len(values)):
            np.add(sums[row - 1], values[row - 1], out=sums[row])
        for row in range(len(values) - 2, -1, -1):
            sums[row] += later
            later += values[row]
        sums[-1] += values[-1] * (1 - self.one_class[-1])
        return sums
