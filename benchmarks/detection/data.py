"""Data sets whose true labels are known, and simulated ways of getting labels wrong."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neural_network import MLPClassifier

# Most wrong labels in practice are people's, so a third of the cases have an annotator.
NOISES = ("none", "uniform", "annotator", "pair", "sparse", "annotator", "similar", "instance", "annotator")


@cache
def read_images(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The training images (N, 28, 28) in [0, 1] and their labels, from a folder of IDX files, gzipped or not."""

    def read(name: str, header: int) -> np.ndarray:
        path = min(folder.rglob(f"train-{name}-ubyte*"), default=None)
        if path is None:
            raise FileNotFoundError(f"There is no train-{name}-ubyte file under {folder}.")
        raw = path.read_bytes()
        return np.frombuffer(gzip.decompress(raw) if path.suffix == ".gz" else raw, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28) / np.float32(255), read("labels-idx1", 8).astype(np.int64)


def clusters(rows: int, classes: int, rng: np.random.Generator, heavy_tails: bool) -> tuple[np.ndarray, np.ndarray]:
    """Classes in families of about four, closer within a family, overlapping by a random amount."""
    width = 32
    families = rng.normal(size=(classes // 4 + 1, width))
    centres = rng.uniform(0, 1) * families[rng.integers(len(families), size=classes)]
    centres += rng.normal(size=(classes, width))
    truth = rng.integers(classes, size=rows)
    spread = rng.normal(size=(rows, width)) * (rng.lognormal(-0.1, 0.3, (rows, 1)) if heavy_tails else 1)
    return centres[truth] * rng.uniform(0.45, 0.85) * (classes / 10) ** 0.12 + spread, truth


def long_tail(truth: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Rows to keep so that the commonest class is `ratio` times the rarest."""
    shares = rng.permutation(np.geomspace(1, 1 / ratio, truth.max() + 1))
    return np.flatnonzero(rng.random(len(truth)) < shares[truth])


def corrupt(features: np.ndarray, truth: np.ndarray, noise: str, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Labels of which about `rate` are wrong."""
    rows, classes = len(truth), truth.max() + 1
    flip = rng.random(rows) < rate
    if noise == "none":
        return truth.copy()
    if noise == "uniform":
        other = (truth + rng.integers(1, classes, rows)) % classes
    elif noise == "pair":
        other = (truth + 1) % classes
    elif noise == "sparse":  # each class has its own rate and three classes that it turns into
        other = (
            truth + rng.integers(1, classes, (classes, 3))[truth, rng.choice(3, rows, p=[0.6, 0.3, 0.1])]
        ) % classes
        flip = rng.random(rows) < np.minimum(rng.uniform(0, 2 * rate, classes), 0.42)[truth]
    elif noise == "similar":  # each class turns into the one whose mean is nearest
        means = np.stack([features[truth == k].sum(0) / max(1, (truth == k).sum()) for k in range(classes)])
        distance = (means**2).sum(1) - 2 * means @ means.T + np.diag(np.full(classes, np.inf))
        other = distance.argmin(1)[truth]
    elif noise == "instance":  # a random projection of the sample chooses the wrong label
        scores = np.empty((rows, classes))
        for k in range(classes):
            scores[truth == k] = features[truth == k] @ rng.normal(size=(features.shape[1], classes))
        other = _draw_other(3 * scores / scores.std(), truth, rng)
        flip = rng.random(rows) < rng.normal(rate, min(0.1, rate / 2), rows)
    else:
        return _annotate(features, truth, rate, rng)
    return np.where(flip, other, truth)


def _annotate(features: np.ndarray, truth: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """A simulated annotator, who errs most on the samples that a second model finds hard, towards its second guess."""
    seed = int(rng.integers(2**31))
    judge = MLPClassifier((32,), max_iter=8, learning_rate_init=0.01, random_state=seed)
    judge = (judge if truth.max() < 30 else LinearDiscriminantAnalysis(solver="lsqr")).fit(features, truth)
    scores = np.full((len(truth), truth.max() + 1), -30.0)
    scores[:, judge.classes_] = np.log(judge.predict_proba(features) + 1e-12)
    scores *= rng.uniform(1, 3) / scores.std()
    own = scores[np.arange(len(truth)), truth]
    other = _draw_other(scores, truth, rng)
    difficulty = np.where(np.arange(scores.shape[1]) == truth[:, None], -np.inf, scores).max(1) - own
    # From a careless annotator, whose errors hardly follow the difficulty, to a careful one.
    difficulty = difficulty / difficulty.std() * np.exp(rng.uniform(-1, 1)) + rng.logistic(size=len(truth))
    return np.where(difficulty > np.quantile(difficulty, 1 - rate), other, truth)


def _draw_other(scores: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    weights = softmax(np.where(np.arange(scores.shape[1]) == truth[:, None], -np.inf, scores), axis=1)
    return (weights.cumsum(1) < rng.random((len(truth), 1))).sum(1)
