"""Learns the audit's priors for tokens and for pixels, in rational_info/detection, from the development cases."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.special import expit, softmax

from benchmarks.detection.calibration import Lesson, learn
from benchmarks.kinds.token_cases import Case, flat
from rational_info.detection.classes.clues import CLUES
from rational_info.detection.classes.evidence import gather_evidence
from rational_info.detection.classes.screening import Screen
from rational_info.detection.experience import Experience
from rational_info.detection.places.clues import PLACE_CLUES, PlaceClues, examine_places
from rational_info.detection.places.inputs import read_places

CELLS_A_CASE = 800


def simulated(case: Case, number: int) -> Case:
    """The case's labels with made-up predictions, whose mistakes are smooth or not; at times with places shuffled."""
    rng, ragged = np.random.default_rng(number), isinstance(case.labels, list)
    classes = case.probs[0].shape[ragged]
    images = slice(max(8, 100_000 // case.labels[0].size))
    labels, truth = (flat(each) if ragged else each[images] for each in (case.labels, case.truth))
    kind = rng.choice(["iid", "smooth", "shuffled"])
    if kind == "shuffled":
        order = rng.permutation(labels.size).reshape(labels.shape)
        labels, truth = labels.take(order), truth.take(order)
    errors = rng.standard_normal((*labels.shape, classes), np.float32)
    if kind == "smooth":
        reach = rng.uniform(0.7, 1.5) if ragged else rng.uniform(1, 4)
        errors = ndimage.gaussian_filter(errors, (reach, 0) if ragged else (0, reach, reach, 0))
        errors /= errors.std()
    separation, sizes = rng.uniform(2.5, 5.5), np.bincount(truth.ravel(), minlength=classes) + 1
    logits = separation * (separation * np.eye(classes, dtype=np.float32)[truth] + errors)
    probs = softmax((logits + rng.choice([0, 1]) * np.log(sizes)) * rng.choice([0.3, 0.6, 1]), -1)
    if rng.random() < 0.4:  # a model that has learned the noise
        flips = np.bincount((truth * classes + labels).ravel(), minlength=classes**2).reshape(classes, classes)
        flips = flips + 0.1 * np.eye(classes) + 1e-3
        probs = softmax(
            np.log(probs @ (flips / flips.sum(1, keepdims=True))) + 0.15 * rng.standard_normal(probs.shape), -1
        )
    name, probs = f"{kind} {case.name}", probs.astype(np.float32)
    if ragged:
        ends = np.cumsum([len(sentence) for sentence in case.labels])[:-1]
        return Case(name, *(np.split(each, ends) for each in (labels, probs, truth)))
    return Case(name, labels, np.moveaxis(probs, -1, 1), truth)


def folded(case: dict[str, np.ndarray], shape: tuple[int, ...]) -> Case:
    """A case of `benchmarks.detection` cut into samples of this shape, in which neighbours say nothing."""
    kept = len(case["labels"]) // np.prod(shape) * np.prod(shape)
    labels, truth = (case[name][:kept].reshape(-1, *shape) for name in ("labels", "true_labels"))
    return Case(str(case["name"]), labels, np.moveaxis(case["probs"][:kept].reshape(*labels.shape, -1), -1, 1), truth)


def examined(case: Case) -> tuple[PlaceClues, np.ndarray]:
    """The case's clues, and which labels are wrong."""
    labels, predictions = read_places(case.labels, case.probs, logits=False)
    screen, counts = Screen.of_predictions(labels, predictions), np.bincount(labels, minlength=predictions.classes)
    gather = partial(gather_evidence, labels, predictions)
    return examine_places(screen, gather, predictions.layout, counts, [""] * len(counts)), labels != flat(case.truth)


def lesson(found: PlaceClues, wrong: np.ndarray) -> Lesson:
    """A sample of the cells, each with its share of wrong labels and the number of labels that it stands for."""
    clues = found.clues[:-1]
    sizes, errors = (np.bincount(found.cells, weights, clues.shape[1]) for weights in (None, wrong))
    chances = clues[0] * np.where(clues[3] > 0, 1, 0.25) * np.sqrt(sizes)
    marks = (np.arange(CELLS_A_CASE) + np.random.default_rng(0).random(CELLS_A_CASE)) * chances.sum() / CELLS_A_CASE
    cells = np.searchsorted(chances.cumsum(), marks)
    weights = sizes[cells] * chances.sum() / (CELLS_A_CASE * chances[cells])
    return Lesson(found.signs, clues[:, cells], errors[cells] / sizes[cells], weights)


def learn_from(lessons: Iterable[Lesson]) -> Experience:
    """Each case counts alike: its loss is measured against that of the noise model alone."""
    start = np.zeros((4, len(PLACE_CLUES)))
    start[:, 0], start[:3, 1], start[3, len(CLUES)] = [-1.5, 0, 1, 0], 1, 1
    scaled = []
    for taught in lessons:
        mistakes = np.abs(expit(2 * taught.clues[1]) - taught.wrong) @ taught.weights
        scaled.append(taught._replace(weights=taught.weights / (40 + mistakes)))
    experience = learn(scaled, start.tolist())
    # Cases seem to differ more than they do, since a region's cells pass for independent answers.
    return experience._replace(covariances=experience.covariances / 4)
