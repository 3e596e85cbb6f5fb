"""Multi-label cases with known answers: data, a kind of noise and a model's out-of-sample logits, all drawn by seed.

The audit's priors are learned from the "development" cases, and from these:

    drawn     The predictions are simulated.
    hard      Real text, on which a model can be sure and wrong, and tags with a long tail.
    rare      Most tags have too few uses to learn.
    faint     The tags are common, but the model sees little of them.
    recorded  The predictions are the record of one training run.

The "fresh" ones have other data sets and seeds, and one more model.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

import rational_info as ri
from benchmarks.detection.data import read_images

NOISES = ("none", "symmetric", "dropped", "balanced", "swapped", "difficulty", "uneven", "flat", "careless")
_MODELS = ["network", "network", "network", "linear", "linear", "overfitted", "weighted", "forest", "neighbours"]
SETS = {
    "development": (["scenes", "attributes", "topics", "scenes", "thresholds", "topics", "binary", "drawn"], _MODELS),
    "recorded": (["scenes", "attributes", "topics", "scenes", "thresholds", "topics", "binary"], ["recorded"]),
    "fresh": (
        ["scenes", "reuters", "attributes", "topics", "reuters", "scenes", "binary", "yeast"],
        [*_MODELS, "boosting"],
    ),
    "drawn": (["drawn"], []),
    "hard": (["words", "tail", "genres", "tail", "genres"], _MODELS),
    "rare": (["rare", "rare", "words", "rare"], _MODELS),
    "faint": (["faint-attributes", "faint-thresholds", "faint-genres", "faint-scenes"], _MODELS),
}
# Where most tags are too rare to learn, the question is whether their uses are noise, or the model is only weak.
_RARE_NOISES = ("none", "flat", "symmetric", "flat", "none", "swapped", "flat")


def generate(name: str, number: int, data: Path) -> dict[str, np.ndarray]:
    """Case `number` of a set: `logits`, `labels` and `truth`, each (N, K), and its `source`, `noise` and `model`."""
    rng = np.random.default_rng([8, list(SETS).index(name), number])
    torch.manual_seed(rng.integers(2**31))
    sources, models = SETS[name]
    noises = _RARE_NOISES if name == "rare" else NOISES
    source, noise = sources[number % len(sources)], noises[number % len(noises)]
    features, truth = _draw_data(source, data, rng)
    features = ((features - features.mean(0)) / features.std(0).mean()).astype(np.float32)
    labels = corrupt(features, truth, noise, rng)
    if source == "drawn":
        model, logits = _draw_logits(truth, labels, rng)
    else:
        model = rng.choice([model for model in models if truth.shape[1] <= _MOST_TAGS.get(model, np.inf)])
        variant = "" if model == "recorded" else rng.choice(["", "", "", "", "", "+weak", "+sharpened", "+pretrained"])
        seen = features[..., : features.shape[2] // 4 + 1] if variant == "+weak" else features
        logits = _predict(model, seen, truth if variant == "+pretrained" else labels, rng)
        model, logits = model + variant, logits * (3 if variant == "+sharpened" else 1)
    names = {"source": source, "noise": noise, "model": model}
    arrays = {"logits": logits.astype(np.float32), "labels": labels, "truth": truth}
    return arrays | {key: np.array(value) for key, value in names.items()}


# Data: features (N, parts, width), where a tag may show in any part, and the true tags (N, K)


def _draw_data(source: str, data: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    if source.startswith("faint-"):  # with a few tags inverted, which most samples then have
        features, truth = _draw_data(source.removeprefix("faint-"), data, rng)
        blur = features.std() * rng.uniform(1, 4) * rng.normal(size=features.shape)
        return features + blur, truth ^ (rng.random(truth.shape[1]) < 0.15)
    rows = rng.choice([300, 1000, 2000, 4000, 4000, 8000, 12000])
    if source in ("topics", "drawn"):
        return _topics(
            rows, rng.choice([1, 1, 3, 10, 30, 100] if source == "drawn" else [5, 10, 20, 50, 100, 100, 300, 1000]), rng
        )
    if source == "tail":
        return _topics(min(rows, 4000), rng.choice([50, 100, 200, 500]), rng)
    if source == "rare":  # from tags that are all alike to a steep tail, and from plain to barely seen
        rows, tags = np.clip(rows, 1000, 3000), rng.choice([30, 100, 100, 300, 600])
        uses = np.exp(rng.uniform(0.5, 4)) * (tags / np.arange(1, tags + 1)) ** rng.choice([0, 0.3, 0.6, 1])
        truth = rng.random((rows, tags)) < (uses / rows).clip(max=0.4)
        traces = truth @ rng.normal(size=(tags, 96)) * np.exp(rng.uniform(-2.5, 0.3))
        return (traces + rng.normal(size=traces.shape))[:, None], truth
    if source in ("genres", "words"):
        features, genres, words = _brown(data / "brown")
        chosen = rng.permutation(len(features))[: max(rows, 1000)]
        ranks = np.unique(np.geomspace(1, words.shape[1], rng.choice([10, 40, 150])).astype(int)) - 1
        return features[chosen, None], genres[chosen] if source == "genres" else words[chosen][:, ranks]
    if source == "thresholds":  # no gap parts the samples with a tag from those without
        features, tags = rng.normal(size=(rows, 12)), rng.choice([3, 8, 20])
        scores = features @ rng.normal(size=(12, tags)) + rng.uniform(0, 1.5) * rng.normal(size=(rows, tags))
        return features[:, None], _highest(scores, _frequencies(tags, rng))
    if source in ("reuters", "yeast"):
        features, truth = _reuters(data / "reuters") if source == "reuters" else _yeast(data / "yeast.csv.gz")
        chosen, tags = rng.permutation(len(truth))[: max(rows, 1000)], rng.choice([10, 30, 90])
        return features[chosen, None], truth[chosen, :tags]
    components, classes, measures = _images(data / "images")
    if source == "scenes":  # up to four digits or garments side by side, some classes rarer than others
        weights = np.geomspace(1, 1 / rng.choice([1, 1, 10, 100]), 10)[classes]
        chosen = rng.choice(len(classes), (rows, rng.integers(2, 5)), p=weights / weights.sum())
        chosen = np.where(rng.random(chosen.shape) < rng.choice([0, 0.3]), chosen[:, :1], chosen)
        return components[chosen], np.eye(10, dtype=bool)[classes[chosen]].any(1)
    chosen = rng.permutation(len(classes))[:rows]
    groups = rng.random((10, 12)).argsort(0) < rng.integers(1, 6, 12)
    truth = np.hstack([groups[classes[chosen]], _highest(measures[chosen], _frequencies(measures.shape[1], rng))])
    return components[chosen, None], truth[:, rng.permutation(16)[: 1 if source == "binary" else rng.choice([4, 16])]]


def _frequencies(tags: int, rng: np.random.Generator) -> np.ndarray:
    highest = rng.uniform(0.1, 0.5) / max(1, tags / 30) ** 0.8
    return rng.permutation(np.maximum(highest / np.arange(1, tags + 1) ** rng.uniform(0, 1.2), 0.001))


def _highest(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return (-scores).argsort(0).argsort(0) < shares * len(scores)


def _topics(rows: int, tags: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Correlated tags, each of which adds its own direction to the features, at a random strength."""
    rows, width = min(max(rows, 10 * tags), 4_000_000 // tags), 32 if tags <= 20 else 96 if tags <= 100 else 200
    shared = rng.normal(size=(rows, 4)) @ rng.normal(size=(4, tags)) * rng.uniform(0, 0.5)
    truth = _highest(shared + rng.normal(size=(rows, tags)), _frequencies(tags, rng))
    strengths = (
        truth * rng.lognormal(0, rng.uniform(0, 0.4), truth.shape) * rng.uniform(4, 12) * rng.lognormal(0, 0.2, tags)
    )
    features = strengths @ rng.normal(size=(tags, width)) / width**0.5 + rng.normal(size=(rows, width))
    return features[:, None], truth


@cache
def _images(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Principal components, classes, and four measures of each image: ink, edges, slant and symmetry."""
    pixels, classes = (part[:30_000] for part in read_images(folder))
    flat, axis = pixels.reshape(len(pixels), -1), np.linspace(-1, 1, 28)
    edges, lopsided = np.abs(np.diff(pixels)).sum((1, 2)), np.abs(pixels - pixels[..., ::-1]).sum((1, 2))
    measures = np.column_stack([flat.sum(1), edges, flat @ np.outer(axis, axis).ravel(), lopsided])
    return PCA(40, random_state=0).fit(flat[:3000]).transform(flat), classes, measures


@cache
def _reuters(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Reuters-21578 as NLTK holds it, commonest topics first."""
    files, topics = zip(
        *(line.split(maxsplit=1) for line in (folder / "cats.txt").read_text().splitlines()), strict=True
    )
    words = TfidfVectorizer(min_df=5, sublinear_tf=True).fit_transform((folder / f).read_text("latin-1") for f in files)
    truth = pd.Series(topics).str.get_dummies(" ").to_numpy(bool)
    return TruncatedSVD(150, n_iter=2, random_state=0).fit_transform(words), truth[:, np.argsort(-truth.sum(0))]


@cache
def _brown(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Passages of the Brown corpus with their ends unseen, their genres, and which common nouns and names they use."""
    files, genres = np.loadtxt(folder / "cats.txt", str).T
    texts = [(folder / file).read_text().lower().split() for file in files]
    passages = [text[start : start + 110] for text in texts for start in range(0, 2200, 110)]
    seen = TfidfVectorizer(analyzer=lambda words: words[:100], min_df=5, sublinear_tf=True).fit_transform(passages)
    nouns = TfidfVectorizer(analyzer=lambda words: [word for word in words if "/n" in word], max_features=1000)
    words, genres = nouns.fit_transform(passages).astype(bool).toarray(), genres.repeat(20)
    is_fiction = np.isin(genres, ["fiction", "mystery", "science_fiction", "adventure", "romance", "humor"])
    is_press = np.isin(genres, ["news", "editorial", "reviews"])
    return (
        TruncatedSVD(300, n_iter=2, random_state=0).fit_transform(seen),
        np.column_stack([pd.get_dummies(genres), is_fiction, is_press]),
        words[:, np.argsort(-words.sum(0))],
    )


def _yeast(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(path)
    return table.filter(like="Att").to_numpy(), table.filter(like="Class").to_numpy(bool)


# Noise


def corrupt(features: np.ndarray, truth: np.ndarray, noise: str, rng: np.random.Generator) -> np.ndarray:
    rate, luck, tags = rng.choice([0.03, 0.05, 0.1, 0.1, 0.2, 0.2, 0.3, 0.4]), rng.random(truth.shape), truth.shape[1]
    odds = truth.mean(0) / np.maximum(1 - truth.mean(0), 0.5)  # adds as many tags as the same rate drops
    if noise == "none":
        return truth.copy()
    if noise == "symmetric":
        return truth ^ (luck < min(rate * rng.choice([0.5, 2]) * truth.mean(), 0.25))
    if noise == "flat":  # however rare the tags, so that most of a rare one's labels are wrong
        return truth ^ (luck < rng.choice([0.002, 0.01, 0.02, 0.05, 0.1]))
    if noise == "dropped":
        return truth ^ (luck < rate * np.where(truth, 1, odds * rng.choice([0, 0.1])))
    if noise == "uneven":  # each tag has its own two rates
        missing, spurious = (rate * rng.exponential(size=(2, tags))).clip(max=0.4)
        return truth ^ (luck < np.where(truth, missing, spurious * odds))
    if noise == "careless":  # some samples get another's tags
        return np.where(luck[:, :1] < rate, rng.permutation(truth), truth)
    if noise == "swapped" and tags > 1:  # for a tag's fixed partner, or for any other
        rows, columns = np.nonzero(truth & (luck < min(rate, 0.3)))
        shifts = rng.integers(1, tags, tags)[columns] if rng.random() < 0.5 else rng.integers(1, tags, len(rows))
        labels = truth.copy()
        labels[rows, columns] = False
        labels[rows, (columns + shifts) % tags] = True
        return labels
    if noise == "difficulty":  # a simulated annotator, who errs where a second model is least sure of the truth
        scores = _train("network", features, truth, features, rng)
        unease = np.where(truth, -scores, scores) / scores.std(0) * rng.uniform(1, 4) + rng.logistic(size=truth.shape)
        missing = _highest(np.where(truth, unease, -np.inf), rate * truth.mean(0))
        return (
            truth
            ^ missing
            ^ _highest(np.where(truth, -np.inf, unease), rate * odds * (1 - truth.mean(0)) * rng.uniform(0.2, 1))
        )
    return truth ^ (luck < min(rate, 0.3) * np.where(truth, 1, odds))


# Models

_MOST_TAGS = {"forest": 30, "boosting": 16}


def _draw_logits(truth: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[str, np.ndarray]:
    """No model: the true tags seen through Gaussian noise, at any confidence, or as endless training would see them."""
    gap, kind = rng.uniform(1.5, 7), rng.choice(["scaled", "calibrated", "converged", "converged"])
    scores = gap * (truth - 0.5) + rng.normal(size=truth.shape)
    logits = rng.uniform(0.5, 3) * scores if kind == "scaled" else gap * scores + logit(truth.mean(0).clip(1e-4))
    if kind == "converged":
        without, within = (((labels & side).sum(0) + 0.1) / (side.sum(0) + 0.2) for side in (~truth, truth))
        logits = logit(without + (within - without) * expit(logits))
        logits += rng.choice([0, 0.1, 0.3, 0.6]) * rng.normal(size=truth.shape)
    return kind, logits


def _predict(model: str, features: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if model == "recorded":
        return _train(model, features, labels, features, rng)
    logits, seed = np.empty(labels.shape, np.float32), rng.integers(2**31)
    for train, test in KFold(3, shuffle=True, random_state=0).split(features):
        fit = _fit_classical if model in ("forest", "boosting", "neighbours") else _train
        logits[test] = fit(model, features[train], labels[train], features[test], np.random.default_rng(seed))
    return logits


def _fit_classical(model: str, features: np.ndarray, labels: np.ndarray, unseen: np.ndarray, _: object) -> np.ndarray:
    features, unseen, labels = features.mean(1), unseen.mean(1), labels.astype(np.float32)
    if model == "boosting":
        booster = HistGradientBoostingRegressor(max_iter=25, max_leaf_nodes=8, max_bins=16, learning_rate=0.25)
        probs = np.column_stack([booster.fit(features, tag).predict(unseen) for tag in labels.T]).clip(1e-3, 1 - 1e-3)
    else:
        forest = ExtraTreesRegressor(25, max_features="sqrt", min_samples_leaf=2, random_state=0)
        fitted = (forest if model == "forest" else KNeighborsRegressor(15)).fit(features, labels.squeeze())
        probs = fitted.predict(unseen).reshape(len(unseen), -1)
    return logit(probs.clip(0, 1))


def _train(
    model: str, features: np.ndarray, labels: np.ndarray, unseen: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A network reads each part, and a tag's logit is its highest."""
    inputs, targets = torch.from_numpy(features), torch.from_numpy(labels).float()
    width, tags, shares = inputs.shape[2], targets.shape[1], targets.mean(0).clamp(1e-4, 0.999)
    hidden = [] if model == "linear" else [torch.nn.Linear(width, 128), torch.nn.ReLU()]
    head = torch.nn.Linear(128 if hidden else width, tags)
    network, loss = torch.nn.Sequential(*hidden, head), torch.nn.BCEWithLogitsLoss()
    if model == "weighted":
        loss = torch.nn.BCEWithLogitsLoss(pos_weight=((1 - shares) / shares).clamp(max=100))
    else:
        head.bias.data = shares.logit()
    batches = min(len(inputs) // 32, 30)
    epochs = {"overfitted": 40, "recorded": rng.choice([4, 8, 16])}.get(model, rng.choice([5, 10, 15]))
    optimizer = torch.optim.Adam(network.parameters(), 0.01 if hidden else 0.03, fused=True)
    recorder = ri.Recorder(task="multilabel")
    for _ in range(epochs):
        for rows in torch.randperm(len(inputs)).chunk(batches):
            logits = network(inputs[rows]).amax(1)
            if model == "recorded":
                recorder.update(rows, logits, targets[rows])
            optimizer.zero_grad()
            loss(logits, targets[rows]).backward()
            optimizer.step()
        if model == "recorded":
            recorder.end_epoch()
    if model == "recorded":
        return logit(recorder.record().probabilities[:, -tags:])  # one tag is recorded as two classes
    return network(torch.from_numpy(unseen)).amax(1).numpy(force=True)
