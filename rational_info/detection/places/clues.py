"""The clues of tokens and pixels. A label in doubt gets its own; the plainly right ones share a few columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rational_info.detection.belief import Hypotheses
from rational_info.detection.classes.assessing import fitted_size
from rational_info.detection.classes.clues import CLUES, Judge
from rational_info.detection.classes.evidence import Evidence
from rational_info.detection.classes.findings import check_health
from rational_info.detection.classes.screening import Screen
from rational_info.detection.clues import Packed, squashed
from rational_info.detection.experience import Experience
from rational_info.detection.inputs import UNLABELLED, slices
from rational_info.detection.layout import Layout
from rational_info.detection.places.neighbours import NEIGHBOUR_CLUES, Neighbourhood
from rational_info.detection.threads import in_threads, one_blas_thread

PLACE_CLUES = (*CLUES, "log odds as a sample by itself", *NEIGHBOUR_CLUES, "clear disputes in the same sample")
PLACE_SIGNS = (
    "clear disputes stand alone",
    "clear disputes go against their neighbours",
    "clear disputes border on their own label",
    "clear disputes' neighbours are disputed",
    "disputes stand alone",
    "disputes that the noise model upholds",
    "disputes that are upheld as samples by themselves",
    "disputes that are clear",
    "commonest label",
    "neighbours depend on each other",
)
# A label is plainly right if it leads by this many nats on the common scale. Those share cells by their lead.
_PLAIN_LEAD, _CELLS_A_NAT, _PLAIN_CELLS, _SEEN_A_CELL = 1.0, 2, 32, 64
_UNJUDGED, _FIRST_OWN = _PLAIN_CELLS, _PLAIN_CELLS + 1
_CLEAR, _SURE = 1.0, 0.99
# Regions err together too, when they share an object or a word.
_REGIONS_IN_COMPANY = 4
_JUDGED_AT_A_TIME, _SUMMED_UP = 1 << 16, 100_000


class PlaceClues(NamedTuple):
    """The arguments of a `Belief`, its signs, and for each label the alternative and its probability if wrong.

    Where neighbours say nothing, `alone` holds the hypotheses for samples by themselves, which then serve better.
    """

    clues: Packed
    tied: np.ndarray
    cells: np.ndarray
    company: np.ndarray | None
    signs: np.ndarray
    alternative: np.ndarray
    share: np.ndarray
    findings: list[str]
    alone: Hypotheses | None


def examine_places(
    screen: Screen, gather: Callable[[np.ndarray], Evidence], layout: Layout, label_counts: np.ndarray, names: list[str]
) -> PlaceClues:
    """`gather` gives the evidence in some ascending rows. This uses up the screen."""
    fitted, checked, pool = screen.samples(fitted_size(label_counts) * 2 // 3, label_counts)
    sample = replace(gather(checked), class_mass=screen.class_mass)
    # Most pixels are easy, so a good segmenter disputes hardly any. Only a sure one that disputes none is suspect.
    is_sure = sample.label_probs().mean() > _SURE and not screen.margin.max(where=screen.labels >= 0, initial=0)
    health = check_health(sample, label_counts, names, may_be_memorized=len(layout.shape_of(0)) == 1 or is_sure)
    judge = Judge(sample.take(np.searchsorted(checked, fitted)), fitted, health)
    screen.margin[:] *= judge.temperature.power
    neighbourhood = Neighbourhood(screen, layout, pool, label_counts)
    health.rename(screen.rival, screen.labels)
    alone = Experience.load("held-out").hypotheses(judge.signs)
    cells, doubted = _sort_into_cells(screen, health.judged)
    clues = Packed(np.zeros((len(PLACE_CLUES) + 1, _FIRST_OWN + len(doubted)), np.int16))
    company, tied = np.ones(clues.shape[1], np.float32), np.zeros(clues.shape[1], bool)
    share = np.zeros(len(cells), np.float16)

    def read(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        found = judge(gather(rows), rows)
        around = neighbourhood.of(rows, found)
        own = np.vstack([found.clues[:-1], squashed(alone.log_odds(found.clues)), around.clues])
        return own, around.company, found.tied, found.alternative, found.share

    def enter(part: slice) -> None:
        rows, at = doubted[part], slice(_FIRST_OWN + part.start, _FIRST_OWN + part.stop)
        clues[:-2, at], company[at], tied[at], screen.rival[rows], share[rows] = read(rows)

    in_threads(enter, _whole_samples(doubted, layout))
    seen = _some_of_each_cell(pool[cells[pool] < _UNJUDGED], cells)
    if len(seen):
        clues[:-2, :_UNJUDGED] = _cell_means(read(seen)[0], cells[seen])
    clues[-1:, _UNJUDGED] = 1
    company[:_FIRST_OWN] = _typical_region(clues[1, _FIRST_OWN:], company[_FIRST_OWN:])
    company *= _REGIONS_IN_COMPANY
    clues[-2, _FIRST_OWN:] = _sample_clue(clues[1, _FIRST_OWN:] > _CLEAR, doubted, screen.labels, layout)
    with one_blas_thread():
        signs = _signs(clues[:, _FIRST_OWN :: 1 + len(doubted) // _SUMMED_UP], label_counts, neighbourhood.dependence)
    found = PlaceClues(clues, tied.nonzero()[0], cells, company, signs, screen.rival, share, health.findings, None)
    return found if neighbourhood.is_telling else found._replace(company=None, alone=_widened(alone))


def _widened(alone: Hypotheses) -> Hypotheses:
    """With a coefficient of all but exactly 0 for each further clue."""
    size, at = len(PLACE_CLUES) + 1, np.r_[: len(CLUES), -1]
    means, covariances = np.zeros((len(alone.means), size)), np.tile(1e-6 * np.eye(size), (len(alone.means), 1, 1))
    means[:, at], covariances[:, at[:, None], at] = alone.means, alone.covariances
    return Hypotheses(alone.log_weights, means, covariances)


def _sort_into_cells(screen: Screen, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's cell, and the rows in doubt, which have one each."""
    cells = np.empty(len(screen.labels), np.int32 if len(screen.labels) < 2**31 - _FIRST_OWN else np.int64)
    judged = np.append(judged, False)

    def enter(part: slice) -> np.ndarray:
        beyond, is_judged = -_PLAIN_LEAD - screen.margin[part], judged.take(screen.labels[part])
        cells[part] = (beyond * _CELLS_A_NAT).clip(0, _PLAIN_CELLS - 1)
        cells[part][~is_judged] = _UNJUDGED
        return part.start + np.flatnonzero(is_judged & (beyond < 0))

    doubted = np.concatenate(in_threads(enter, slices(len(cells))))
    cells[doubted] = np.arange(_FIRST_OWN, _FIRST_OWN + len(doubted), dtype=cells.dtype)
    return cells, doubted


def _whole_samples(rows: np.ndarray, layout: Layout) -> list[slice]:
    """Parts of the rows that cut through no sample."""
    bounds = np.unique([*np.searchsorted(rows, layout.starts[layout.sample_of(rows[::_JUDGED_AT_A_TIME])]), len(rows)])
    return list(map(slice, bounds[:-1], bounds[1:]))


def _some_of_each_cell(rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
    own = cells[rows]
    members = (rows[own == cell] for cell in range(_PLAIN_CELLS))
    return np.sort(np.concatenate([each[:: 1 + len(each) // _SEEN_A_CELL] for each in members]))


def _cell_means(clues: np.ndarray, cells: np.ndarray) -> np.ndarray:
    filled, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
    return np.array([np.interp(np.arange(_PLAIN_CELLS), filled, np.bincount(cell, clue) / counts) for clue in clues])


def _typical_region(log_odds: np.ndarray, company: np.ndarray) -> float:
    """The size of the region that a typical error lies in, which errors that leave no trace presumably share."""
    step = 1 + len(company) // _SUMMED_UP
    return float(np.median(np.append(company[::step][log_odds[::step] > 0], 1)))


def _sample_clue(is_clear: np.ndarray, rows: np.ndarray, labels: np.ndarray, layout: Layout) -> np.ndarray:
    """How many other clear disputes each row's sample has, against what its size would lead one to expect."""
    ends = np.searchsorted(rows, layout.starts)
    clear = np.diff(np.searchsorted(np.flatnonzero(is_clear), ends))
    sizes = layout.count(labels != UNLABELLED)
    expected = sizes * (clear.sum() + 1) / sizes.sum()
    others, usual = (np.repeat(each.astype(np.float32), np.diff(ends)) for each in (clear, expected))
    return np.log((others - is_clear + 1) / (usual + 1)).clip(-5, 5)


def _signs(clues: np.ndarray, label_counts: np.ndarray, dependence: float) -> np.ndarray:
    """The `PLACE_SIGNS`, from the clues of the labels in doubt."""
    clue = dict(zip(PLACE_CLUES, clues.astype(np.float64), strict=False))
    log_odds, disputed = clue[CLUES[1]], 1.0 * (clue[CLUES[3]] > 0)
    clear = expit(2 * (log_odds - 1.5)) * disputed

    def mean(name: str, weights: np.ndarray) -> float:
        return (clue[name] @ weights + 2 * clue[name].sum() / (len(weights) + 1)) / (weights.sum() + 2)

    return np.array(
        [
            mean("no neighbour has the label", clear),
            mean("neighbours fit the alternative better", clear),
            mean("region borders on its own label", clear),
            mean("neighbours' margin", clear),
            mean("no neighbour has the label", disputed),
            logit((expit(log_odds) @ disputed + 1) / (disputed.sum() + 2)),
            logit((expit(clue["log odds as a sample by itself"]) @ disputed + 1) / (disputed.sum() + 2)),
            logit(((log_odds > 2) @ disputed + 0.5) / (disputed.sum() + 1)),
            logit(label_counts.max() / (label_counts.sum() + 1)),
            np.log(dependence + 0.02),
        ]
    )
