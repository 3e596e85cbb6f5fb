"""The crowd's parameters, fitted to the votes alone by expectation and maximization."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from rational_info.detection.annotators.ballots import Ballots, Block, agreement
from rational_info.detection.annotators.crowd import Confusions, Crowd, Posterior

# The share of the learning blocks that each round reads, and the fewest.
_SHARES = (1 / 8,) * 10 + (1 / 4, 1 / 2, 1)
_FEWEST_BLOCKS = 3
_VOTES_PER_CELL = 100
# Faint beliefs are not counted, or two samples could talk each other into a confusion that nobody has.
_LEAST_COUNTED = 0.2

# Priors: what a parameter starts from, then its deviation or the number of observations that the start is worth.
_SLOPES, _SLOPE_DEVIATION = np.array([1.1, 0], np.float32), 0.5
_BIAS_DEVIATION, _BIAS_DEVIATION_WITHOUT_MODEL = 0.3, 1.0
_BLINDNESS, _BLINDNESS_WEIGHT = 0.01, 50
_CHECKED_BLINDNESS = 0.05
_MANNERS, _MANNER_WEIGHT = np.array([0.8, 0.08, 0.04, 0.08]), 8
_LOG_SMOOTHING, _SMOOTHING_DEVIATION = 3.5, 1.2
_LONE_LOG_SMOOTHING = 2
_DECOY_ODDS, _DECOY_WEIGHT = np.array([0.3, 0.1], np.float32), 3
_GULLIBILITY, _GULLIBILITY_WEIGHT = 0.35, 20
# Were the prediction let grow flatter than its margins imply, it could take the place of its decoys.
_LOWEST_SLOPES = np.array([1, 0], np.float32)
_MOST_GULLIBLE = 0.7
_DAMPING = 0.85
# Few votes say little of a sample's kind, so the decoys' odds crawl. From 2 up, their steps could swing for ever.
_HASTE = 1.8


@dataclass(frozen=True)
class Fit:
    """The fitted crowd, the blocks that it learned from, and what each of those added to its confusions."""

    crowd: Crowd
    blocks: list[Block]
    counted: list[np.ndarray | None]

    def posteriors(self) -> Iterable[Posterior]:
        return (Posterior(self.crowd, *pair) for pair in zip(self.blocks, self.counted, strict=True))


def fit_crowd(ballots: Ballots) -> Fit:
    """Learn from as many samples as the confusion matrices can use, and from few of those in the first rounds."""
    wanted = _VOTES_PER_CELL * len(ballots.votes.annotators) * ballots.classes / len(ballots.votes.label)
    blocks = list(islice(ballots.blocks(), max(int(wanted * len(ballots.parts)), 4 * _FEWEST_BLOCKS)))
    crowd = _first_guess(ballots, blocks)
    counted: list[np.ndarray | None] = [None] * len(blocks)
    if not ballots.has_model and not ballots.overlap:
        return Fit(_taken_on_trust(crowd), blocks, counted)
    for share in _SHARES:
        expected = Expectations(crowd, ballots)
        for number, block in enumerate(blocks[: max(round(share * len(blocks)), _FEWEST_BLOCKS)]):
            counted[number] = expected.add(Posterior(crowd, block, counted[number]))
        crowd = expected.maximize(_BIAS_DEVIATION if ballots.has_model else _BIAS_DEVIATION_WITHOUT_MODEL)
    return Fit(crowd, blocks, counted)


def _first_guess(ballots: Ballots, blocks: list[Block]) -> Crowd:
    """Annotators who are all alike, and about as accurate as their agreement suggests, or failing that the model."""
    shape = annotators, classes = len(ballots.votes.annotators), ballots.classes
    accuracy = float(agreement(blocks, ballots.apparent_accuracy())) ** 0.5
    error, none = 0.8 * min(0.4, 1 - accuracy), np.empty(0, np.int64)
    manners = np.array([1 - error, 0.4 * error, 0.2 * error, 0.4 * error], np.float32)
    # Only blindness can excuse a sharpened model. It grows slowly, so it starts higher where second votes check it.
    blindness = _BLINDNESS + _CHECKED_BLINDNESS * ballots.overlap * (ballots.sharpness > 1)
    return Crowd(
        slopes=_SLOPES * ballots.sharpness,
        bias=np.zeros(classes) if ballots.has_model else np.log(ballots.votes.frequencies * classes, dtype=float),
        blindness=blindness,
        manners=np.tile(manners[:, None], annotators),
        smoothing=np.full(annotators, np.exp(_log_smoothing(ballots)), np.float32),
        decoy_odds=_DECOY_ODDS * error * (5 if ballots.has_model else 1.5),  # a few votes alone cannot reveal decoys
        gullibility=np.full(annotators, _GULLIBILITY, np.float32),
        confusions=Confusions(none, none, none, none, shape),
    )


def _taken_on_trust(crowd: Crowd) -> Crowd:
    """For votes that nothing can check. Errors follow the frequencies, or they would explain away rare classes."""
    manners = np.zeros_like(crowd.manners)
    manners[0], manners[2] = crowd.manners[0], 1 - crowd.manners[0]
    return replace(crowd, manners=manners, decoy_odds=crowd.decoy_odds * np.array([1, 0], np.float32))


def _log_smoothing(ballots: Ballots) -> float:
    """More where a model judges lone votes, since habits that are counted from those echo the fit's own verdicts."""
    return _LOG_SMOOTHING + _LONE_LOG_SMOOTHING * (1 - ballots.overlap) * ballots.has_model


class Expectations:
    """What one round gathers. A `score` is a log likelihood's slope, and its squares stand in for the curvature."""

    def __init__(self, crowd: Crowd, ballots: Ballots) -> None:
        self.crowd = crowd
        self.slope_units, self.log_smoothing = np.array([ballots.sharpness, 1]), _log_smoothing(ballots)
        annotators, classes = len(crowd.smoothing), len(crowd.bias)
        self.manners, self.picks = np.zeros((4, annotators)), np.zeros((2, annotators))
        self.smoothing_score, self.bias_score = np.zeros((2, annotators)), np.zeros((2, classes))
        self.slope_score, self.slope_curvature = np.zeros(2), np.zeros((2, 2))
        self.decoys, self.decoy_chances = np.zeros(2), np.zeros(2)
        self.samples, self.blind = 0, 0.0
        self.cells: list[tuple[np.ndarray, ...]] = []

    def add(self, posterior: Posterior) -> np.ndarray:
        """Returns what the block adds to the confusions."""
        self._add_predictions(posterior)
        self._add_plain(posterior)
        self._add_tricky(posterior)
        block, classes = posterior.block, len(self.crowd.bias)
        counted = posterior.plain * ((posterior.plain > _LEAST_COUNTED) & (block.predicted.candidates < classes))
        weights = block.per_vote(counted)
        cells = np.flatnonzero(weights > 0)
        candidate, vote = np.divmod(cells, max(len(block.label), 1))
        truth = posterior.truth.take(cells) if block.predicted.is_cut else candidate
        self.cells.append((block.annotator[vote], block.label[vote], truth, weights.take(cells)))
        return counted

    def _add_predictions(self, posterior: Posterior) -> None:
        predicted = posterior.block.predicted
        blind = posterior.belief * (self.crowd.blindness * posterior.even) / posterior.prior
        seen = posterior.belief - blind
        change = seen - posterior.calibrated * seen.sum(0)
        scores = np.stack([_dots(change, predicted.log_probs), _dots(change, predicted.probs)])
        self.slope_score += scores.sum(1)
        self.slope_curvature += scores @ scores.T
        spread = np.maximum(posterior.calibrated * (1 - posterior.calibrated), change**2)
        self.bias_score += predicted.class_sums(change), predicted.class_sums(spread)
        if predicted.is_cut:  # the last candidate's score is shared among the classes that it stands for
            for row, values in enumerate([change[-1], posterior.calibrated[-1]]):
                each = np.broadcast_to(values / posterior.weight_of_rest, change.shape)
                self.bias_score[row] += np.exp(self.crowd.bias) * (each[0].sum() - predicted.class_sums(each))
        self.samples += change.shape[1]
        self.blind += float(blind.sum())

    def _add_plain(self, posterior: Posterior) -> None:
        block, plain = posterior.block, posterior.block.per_vote(posterior.plain)
        shares = plain / posterior.mannered
        total = shares.sum(0)
        manners = _dots(shares, posterior.is_label), _dots(shares, posterior.confused), total * block.favour
        self.manners += self._by_annotator(block, *manners, total / block.predicted.classes)
        change = (posterior.mannered / posterior.likelihood - 1) / posterior.smoothed_total
        score = _dots(plain, change) * posterior.smoothing
        self.smoothing_score += self._by_annotator(block, score, score**2)

    def _add_tricky(self, posterior: Posterior) -> None:
        decoys = posterior.decoys()
        self.picks += self._by_annotator(posterior.block, *map(posterior.at_label, (posterior.tricky, decoys)))
        drawn, open_to = decoys / posterior.decoy_odds, posterior.belief / posterior.all_odds
        for number, source in enumerate([posterior.plausible, posterior.even]):
            self.decoys[number] += (drawn * source).sum() * self.crowd.decoy_odds[number]
            self.decoy_chances[number] += (open_to * (1 - source * posterior.one_class)).sum()

    def _by_annotator(self, block: Block, *values: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(block.annotator, each, len(self.crowd.smoothing)) for each in values]

    def maximize(self, bias_deviation: float) -> Crowd:
        crowd = self.crowd
        annotator, label, truth, weight = map(np.concatenate, zip(*self.cells, strict=True))
        self.cells.clear()
        decoy_odds = (self.decoys + _DECOY_WEIGHT) / (self.decoy_chances + _DECOY_WEIGHT / _DECOY_ODDS)
        return Crowd(
            slopes=self._slopes().astype(np.float32),
            bias=self._bias(bias_deviation),
            blindness=(self.blind + _BLINDNESS_WEIGHT * _BLINDNESS) / (self.samples + _BLINDNESS_WEIGHT),
            manners=self._manners().astype(np.float32),
            smoothing=self._smoothing().astype(np.float32),
            decoy_odds=(crowd.decoy_odds * (decoy_odds / crowd.decoy_odds) ** _HASTE).astype(np.float32),
            gullibility=self._gullibility().astype(np.float32),
            confusions=Confusions(annotator, label, truth, weight, (len(crowd.smoothing), len(crowd.bias))),
        )

    def _slopes(self) -> np.ndarray:
        units, precision = self.slope_units, _SLOPE_DEVIATION**-2
        slopes = self.crowd.slopes / units
        pull = self.slope_score * units - precision * (slopes - _SLOPES)
        curvature = self.slope_curvature * np.outer(units, units) + precision * np.eye(2)
        step = np.linalg.solve(curvature, pull)
        if (held := (slopes <= _LOWEST_SLOPES + 1e-6) & (step < 0)).any():
            step = np.where(held, 0, pull / curvature.diagonal())
        return units * np.maximum(slopes + _DAMPING * step.clip(-0.5, 0.5), _LOWEST_SLOPES)

    def _bias(self, bias_deviation: float) -> np.ndarray:
        (score, curvature), precision = self.bias_score, bias_deviation**-2
        pull = score - precision * self.crowd.bias
        bias = self.crowd.bias + _DAMPING * (pull / (curvature + precision)).clip(-1, 1)
        return (bias - bias.mean()).clip(-10, 10)

    def _manners(self) -> np.ndarray:
        """Each annotator's are drawn towards the typical annotator's."""
        counts = self.manners * self.crowd.manners
        typical = (counts / (counts.sum(0) + _MANNER_WEIGHT)).sum(1) + _MANNERS / 2
        counts += _MANNER_WEIGHT * typical[:, None] / typical.sum()
        return counts / counts.sum(0)

    def _smoothing(self) -> np.ndarray:
        (score, curvature), precision = self.smoothing_score, _SMOOTHING_DEVIATION**-2
        current = np.log(self.crowd.smoothing)
        pull, share = current * curvature + score, 1 / (curvature + precision)
        typical = (pull @ share + self.log_smoothing) / (curvature @ share + 1)
        return np.exp(current + _DAMPING * (share * (pull + precision * typical) - current).clip(-1.5, 1.5)).clip(min=1)

    def _gullibility(self) -> np.ndarray:
        """The crowd's mean is capped, or any mistake of the model could pass for a decoy that fooled everyone."""
        deceived, picks, weight = self.picks[1], self.picks.sum(0), _GULLIBILITY_WEIGHT
        typical = min(_MOST_GULLIBLE, (deceived.sum() + weight * _GULLIBILITY) / (picks.sum() + weight))
        each = (deceived + weight * typical) / (picks + weight)
        return each * min(1, _MOST_GULLIBLE / np.average(each, weights=picks + 1e-9))


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("mn,mn->n", left, right)
