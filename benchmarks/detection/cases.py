"""Cases with known answers: a data set, a kind of noise and a model's out-of-sample predictions, all drawn by seed.

The "development" and "recorded" cases were used to design the method; the latter's predictions are the record of one
training run. The "fresh" ones have other data sets, seeds and models.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

import rational_info as ri
from benchmarks.detection.data import NOISES, clusters, corrupt, long_tail, read_images

MODELS = {
    "logistic": lambda: LogisticRegression(max_iter=40),
    "network": lambda: MLPClassifier((96,), max_iter=14, learning_rate_init=0.004, batch_size=128, random_state=0),
    "overfitted": lambda: MLPClassifier((128,), max_iter=45, learning_rate_init=0.008, alpha=0, random_state=0),
    "forest": lambda: RandomForestClassifier(30, max_features=4, random_state=0),
    "bayes": lambda: GaussianNB(var_smoothing=1e-3),
    "discriminant": lambda: LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
    "neighbours": lambda: KNeighborsClassifier(15),
    "boosting": lambda: HistGradientBoostingClassifier(max_iter=25, max_leaf_nodes=12, max_bins=32, random_state=0),
    "extra-trees": lambda: ExtraTreesClassifier(60, random_state=0),
}
_SHARED_MODELS = ["logistic", "network", "network", "network", "overfitted", "forest", "bayes", "neighbours"]
SETS = {
    "development": (["images", "images", "images", "digits", "clusters", "tabular", "many"], _SHARED_MODELS),
    "fresh": (
        ["images", "images", "images", "cancer", "clusters", "rings", "many"],
        [*_SHARED_MODELS, "boosting", "extra-trees"],
    ),
    "recorded": (["images"] * 5 + ["clusters", "tabular"], ["recorded"]),
}


def generate(name: str, number: int, images: Path) -> dict[str, np.ndarray]:
    """Case `number` of a set: `probs`, `labels`, `true_labels` and a `name`."""
    rng = np.random.default_rng([list(SETS).index(name), number])
    sources, models = SETS[name]
    source, noise = sources[number % len(sources)], NOISES[number % len(NOISES)]
    features, truth = _draw_data(source, images, rng)
    ratio = rng.choice([1, 1, 1, 10, 50]) if len(truth) > 2000 else 1
    kept = long_tail(truth, ratio, rng)
    features, truth = features[kept], np.unique(truth[kept], return_inverse=True)[1]
    features = ((features - features.mean(0)) / features.std(0).mean()).astype(np.float32)
    classes, rate = truth.max() + 1, rng.choice([0.02, 0.05, 0.1, 0.1, 0.2, 0.2, 0.3, 0.4 if truth.max() > 3 else 0.15])
    labels = corrupt(features, truth, noise, rate, rng)
    model = rng.choice(models if classes < 30 else ["discriminant", "network"] if classes < 300 else ["discriminant"])
    if model == "recorded":
        variant, probs = "", _record_training(features, labels, classes, rng)
    else:
        variant = rng.choice(["", "", "", "", "", "+weak", "+sharpened", "+pretrained"])
        seen = features[:, : features.shape[1] // 4 + 1] if variant == "+weak" else features
        probs = _cross_validate(model, seen, truth if variant == "+pretrained" else labels, classes)
    if variant == "+sharpened":
        probs = softmax(3 * np.log(probs + 1e-30), axis=1)
    title = f"{source} {len(truth)}x{classes} 1:{ratio} {noise} {np.mean(labels != truth):.0%} {model}{variant}"
    return {"probs": probs.astype(np.float32), "labels": labels, "true_labels": truth, "name": np.array(title)}


@cache
def _image_components(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    pixels, truth = read_images(folder)
    pixels = pixels.reshape(len(pixels), -1)
    return PCA(40, random_state=0).fit(pixels[:5000]).transform(pixels), truth


def _draw_data(source: str, images: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rows, classes = rng.choice([300, 1000, 4000, 8000, 8000, 12000]), rng.choice([2, 3, 5, 10, 10, 10])
    seed = int(rng.integers(2**31))
    if source == "clusters":
        return clusters(rows, rng.choice([classes, 20]), rng, heavy_tails=rng.random() < 0.6)
    if source == "many":
        classes = rng.choice([50, 100, 100, 200, 1000])
        return clusters(20_000 if classes == 1000 else 10_000, classes, rng, heavy_tails=rng.random() < 0.6)
    if source == "tabular":
        separation = rng.uniform(1, 2.5)
        return datasets.make_classification(
            rows, 20, n_informative=10, n_classes=classes, class_sep=separation, flip_y=0, random_state=seed
        )
    if source == "rings":  # the classes are shells, so the squares are given too
        features, truth = datasets.make_gaussian_quantiles(
            n_samples=rows, n_features=4, n_classes=min(classes, 5), random_state=seed
        )
        return np.hstack([features**2 + rng.normal(0, 0.2, features.shape), features]), truth
    if source == "cancer":
        features, truth = datasets.load_breast_cancer(return_X_y=True)
        return features / features.std(0), truth
    features, truth = datasets.load_digits(return_X_y=True) if source == "digits" else _image_components(images)
    chosen = rng.permutation(np.flatnonzero(np.isin(truth, rng.choice(10, classes, replace=False))))[:rows]
    return features[chosen], np.unique(truth[chosen], return_inverse=True)[1]


def _cross_validate(model: str, features: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    probs = np.zeros((len(labels), classes))
    for train, test in KFold(3, shuffle=True, random_state=0).split(features):
        fitted = MODELS[model]().fit(features[train], labels[train])
        probs[np.ix_(test, fitted.classes_)] = fitted.predict_proba(features[test])
    return probs


def _record_training(features: np.ndarray, labels: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    torch.manual_seed(rng.integers(2**31))
    inputs, targets, recorder = torch.from_numpy(features), torch.from_numpy(labels), ri.Recorder()
    hidden = torch.nn.Linear(inputs.shape[1], 256), torch.nn.ReLU(), torch.nn.Dropout(rng.choice([0, 0, 0.3]))
    network = torch.nn.Sequential(*hidden, torch.nn.Linear(256, classes))
    optimizer = torch.optim.Adam(network.parameters(), float(rng.choice([0.002, 0.005, 0.01])), fused=True)
    for _ in range(rng.choice([4, 8, 16])):
        for rows in torch.randperm(len(labels)).split(min(128, len(labels) // 15)):
            logits = network(inputs[rows])
            recorder.update(rows, logits, targets[rows])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, targets[rows]).backward()
            optimizer.step()
        recorder.end_epoch()
    return recorder.record().probabilities
