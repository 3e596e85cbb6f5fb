"""Simulated annotators over real predictions, all drawn by seed."""

from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

from benchmarks.detection.cases import _cross_validate, _draw_data
from benchmarks.detection.data import long_tail

CROWDS = ("uniform", "confused", "biased", "spammers", "decoys", "perceiving", "careful")
_SOURCES = ("stored", "images", "stored", "clusters", "images", "many", "stored", "tabular", "digits")
_MODELS = ("logistic", "network", "network", "forest", "bayes", "neighbours")


def generate(seed: int, number: int, images: Path, stored: Path | None) -> dict[str, np.ndarray]:
    """A case: `votes` with NaN for gaps, `probs`, `truth` and a `name`."""
    rng = np.random.default_rng([seed, number])
    source, crowd = _SOURCES[number % len(_SOURCES)], CROWDS[number % len(CROWDS)]
    if source == "stored" and stored:
        path = rng.choice(sorted(stored.glob("*.npz")))
        sibling = rng.choice(sorted(stored.glob(path.stem.split("-")[0] + "-*.npz")))
        source, model, data = path.stem, "stored", np.load(path)
        truth, features, judged = data["true_labels"], data["probs"], np.load(sibling)["probs"]
        kept = rng.permutation(len(truth))[: rng.choice([100, 1000, 5000, 10_000, 20_000])]
        if rng.random() < 0.25:  # two classes
            kept = kept[np.isin(truth[kept], [3, 5])] if len(kept) > 1000 else kept
    else:
        features, truth = _draw_data("images" if source == "stored" else source, images, rng)
        features = ((features - features.mean(0)) / features.std(0).mean()).astype(np.float32)
        model = rng.choice(_MODELS) if truth.max() < 30 else "discriminant"
        judged, kept = _cross_validate("discriminant", features, truth, truth.max() + 1), np.arange(len(truth))
    ratio = rng.choice([1, 1, 1, 10, 50]) if len(kept) > 2000 else 1
    kept = kept[long_tail(truth[kept], ratio, rng)]
    present, truth = np.unique(truth[kept], return_inverse=True)
    features, judged, classes = features[kept], judged[kept][:, present], len(present)

    # cleanlab's time grows with annotators × classes.
    annotators = min(rng.choice([3, 5, 10, 30, 100, 1000]), 10_000 // classes)
    mean_votes = min(rng.choice([1.2, 2, 2, 3, 3, 5, 10]), annotators)
    votes = simulate(crowd, truth, judged, annotators, mean_votes, rng)
    variant = rng.choice(["", "", "", "+weak", "+overconfident"])
    if model == "stored":
        scores = np.log(features[:, present] + 1e-9)
        probs = softmax(scores + (variant == "+weak") * 1.5 * scores.std() * rng.normal(size=scores.shape), 1)
    else:
        seen = features[:, : features.shape[1] // 6 + 1] if variant == "+weak" else features
        probs = _cross_validate(model, seen, majority(votes, classes, rng), classes)
    if variant == "+overconfident":
        probs = softmax(4 * np.log(probs + 1e-30), 1)
    name = f"{source} {len(truth)}x{classes} 1:{ratio} {model}{variant}, {annotators} {crowd}, {mean_votes:g} votes"
    return {"votes": votes, "probs": probs.astype(np.float32), "truth": truth, "name": np.array(name)}


def simulate(
    crowd: str, truth: np.ndarray, judged: np.ndarray, annotators: int, mean_votes: float, rng: np.random.Generator
) -> np.ndarray:
    """Votes (N, annotators). `judged` holds another model's predictions, which say what each sample looks like."""
    rows, classes = judged.shape
    counts = np.full(rows, round(mean_votes))
    if mean_votes < 2 or rng.random() < 0.5:
        counts = 1 + rng.poisson(mean_votes - 1, rows)
    eagerness = rng.normal(0, rng.choice([0, 1.5]), annotators)  # some vote far more than others
    order = np.argsort(-eagerness - rng.gumbel(size=(rows, annotators)), 1)
    row, rank = np.nonzero(np.arange(annotators) < counts[:, None])
    who, true = order[row, rank], truth[row]

    level = (0.02 if crowd == "careful" else rng.choice([0.1, 0.2, 0.3, 0.4])) * (0.7 if classes == 2 else 1)
    error = (level * rng.gamma(4, 1 / 4, annotators)).clip(max=0.9 - 0.9 / classes)
    rate, wrong = error[who], (true + rng.integers(1, classes, len(row))) % classes
    looks = np.log(judged + 1e-6)
    looks /= looks.std()
    if crowd == "confused":  # everyone mixes up the same classes
        habit = (true + rng.integers(1, classes, (classes, 2))[true, (rng.random(len(row)) < 0.3) * 1]) % classes
        rate = (rate * rng.uniform(0.3, 1.7, classes)[true]).clip(max=0.5)
        wrong = np.where(rng.random(len(row)) < 0.85, habit, wrong)
    elif crowd == "biased":  # each has blind spots of their own
        habit = (true + rng.integers(1, classes, (annotators, classes))[who, true]) % classes
        blind = (rng.random((annotators, classes)) < level * 0.8)[who, true]
        rate, wrong = np.where(blind, 0.75, rate / 2), np.where(blind, habit, wrong)
    elif crowd == "decoys":  # a hard sample leads everyone towards the same wrong class
        others = np.where(np.arange(classes) == truth[:, None], -np.inf, looks)
        decoy = (rng.choice([0.1, 3]) * others + rng.gumbel(size=looks.shape)).argmax(1)
        margin = others.max(1) - looks[np.arange(rows), truth]
        difficulty = rng.choice([0, 1.2]) * (margin - margin.mean()) / margin.std() + rng.normal(0, 1.3, rows)
        rate = 0.8 * expit(np.log(rate / (1 - rate)) + difficulty[row])
        wrong = np.where(rng.random(len(row)) < 0.8, decoy[row], wrong)
    labels = np.where(rng.random(len(row)) < rate, wrong, true)
    if crowd == "perceiving":  # each names the class that the sample looks most like to them
        looks[np.arange(rows), truth] += rng.uniform(0.5, 1.5)
        labels = (looks[row] + 3 * rate[:, None] * rng.gumbel(size=(len(row), classes))).argmax(1)
    elif crowd == "spammers":  # two in five answer at random, always the same, or one class off
        kind = np.where(np.arange(annotators) % 5 % 2, rng.choice(3, annotators, p=[0.6, 0.3, 0.1]), 3)[who]
        spam = rng.integers(classes, size=len(row)), rng.integers(classes, size=annotators)[who], (true + 1) % classes
        labels = np.choose(kind, [*spam, labels])
    votes = np.full((rows, annotators), np.nan, np.float32)
    votes[row, who] = labels
    return votes[:, ~np.isnan(votes).all(0)]  # cleanlab refuses an annotator with no vote


def majority(votes: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """The commonest vote, with ties broken at random."""
    tally, (row, who) = rng.random((len(votes), classes)), np.nonzero(~np.isnan(votes))
    np.add.at(tally, (row, votes[row, who].astype(int)), 1)
    return tally.argmax(1)
