"""Tagged sentences with injected errors, and the out-of-sample predictions of a tagger trained on such labels.

The text and its true tags are the CoNLL-2000 and CoNLL-2002 shared tasks' (Tjong Kim Sang and others), as NLTK
distributes them. The "development" cases were used to design the method; the "fresh" ones have other text or tags.
"""

import re
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.detection.data import corrupt

# A file, and the column that holds its tags.
CORPORA = {
    "development": [("conll2002/esp.train", 2)] * 3 + [("conll2000/train.txt", 2), ("conll2002/esp.train", 1)],
    "fresh": [("conll2002/ned.train", 2)] * 3 + [("conll2000/test.txt", 2), ("conll2000/train.txt", 1)],
}
NOISES = ("none", "uniform", "swap", "drop", "boundary", "pair", "mixed", "entities", "popular")
_HASHES = 1 << 16


class Case(NamedTuple):
    """Lists with an entry for each sentence, or arrays with one for each image."""

    name: str
    labels: list[np.ndarray] | np.ndarray
    probs: list[np.ndarray] | np.ndarray
    truth: list[np.ndarray] | np.ndarray


class Corpus(NamedTuple):
    features: np.ndarray
    tags: np.ndarray
    names: list[str]
    sentence: np.ndarray


def generate(name: str, number: int, corpora: Path) -> Case:
    rng = np.random.default_rng([list(CORPORA).index(name), number])
    file, column = CORPORA[name][number % 5]
    features, truth, names, sentence = read_corpus(corpora / file, column)
    noise, rate = NOISES[number % len(NOISES)], rng.choice([0.02, 0.05, 0.1, 0.1, 0.2, 0.3])
    if "O" not in names and noise in ("swap", "drop", "boundary", "mixed", "entities"):
        noise = rng.choice(["uniform", "sparse", "popular"])
    if noise in ("uniform", "pair", "popular") and "O" in names:
        rate /= 2
    labels = _corrupt(truth, names, sentence, noise, rate, rng)
    if has_annotator(number):
        noise, seen = "annotator", rng.permutation(len(truth))[:8000]
        guesses = _tag(features[seen, :-3], truth[seen], features[:, :-3], len(names), 0, rng).argmax(1)
        labels = np.where(rng.random(sentence[-1] + 1)[sentence] < 0.1 + rate, guesses, truth)
    part = rng.random(sentence[-1] + 1)[sentence]
    audited = part < min(0.5, rng.choice([5000, 20_000, 40_000]) / len(truth))
    trained = ~audited & (part > rng.choice([0, 0, 0.7]))
    clean, hidden = rng.random() < 0.2, int(rng.choice([0, 32]))
    features = features[:, : rng.choice([-3, 99, 99]) if column == 2 else -3]  # the last three are parts of speech
    probs = _tag(features[trained], (truth if clean else labels)[trained], features[audited], len(names), hidden, rng)
    ends = np.flatnonzero(np.diff(sentence[audited])) + 1
    labels, truth = labels[audited], truth[audited]
    model = ("network" if hidden else "linear") + "+pretrained" * clean
    title = f"{Path(file).name} {len(truth)}x{len(names)} {noise} {np.mean(labels != truth):.1%} {model}"
    return Case(title, *(np.split(values, ends) for values in (labels, probs, truth)))


def has_annotator(number: int) -> bool:
    """Whether a weaker model, as a simulated annotator, labels some samples: its errors fall where the task is hard."""
    return number % 7 == 6


@cache
def read_corpus(path: Path, column: int) -> Corpus:
    lines = [line.split() for line in path.read_text("latin-1").split("\n")]
    sentence = np.cumsum([len(line) != 3 for line in lines])[[len(line) == 3 for line in lines]]
    columns = np.array([line for line in lines if len(line) == 3], object).T
    words, word = np.unique(columns[0], return_inverse=True)
    own = np.array([[_hash(part) for part in _parts(each)] for each in words])[word]
    speech = np.unique(columns[1], return_inverse=True)[1]
    near = [np.roll(own[:, part], shift) for shift in (-2, -1, 1, 2) for part in (0, 1)]
    pairs = [31 * own[:, part] + np.roll(own[:, part], shift) for shift in (-1, 1) for part in (0, 1)]
    features = np.column_stack([own, *near, *pairs, *(np.roll(speech, shift) for shift in (-1, 0, 1))])
    names, tags = np.unique(columns[column], return_inverse=True)
    return Corpus((features + 7919 * np.arange(features.shape[1])) % _HASHES, tags, names.tolist(), sentence)


def _parts(word: str) -> list[str]:
    shape = re.sub(r"(.)\1+", r"\1", "".join("A" if c.isupper() else "a" if c.isalpha() else c for c in word))
    return [word.lower(), re.sub(r"\d+", "0", shape), word, word[-1:], word[-2:], word[-3:], word[:3]]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode())


def _corrupt(
    truth: np.ndarray, names: list[str], sentence: np.ndarray, noise: str, rate: float, rng: np.random.Generator
) -> np.ndarray:
    if noise in ("none", "uniform", "pair", "sparse"):
        return corrupt(truth, truth, noise, rate, rng)
    if noise == "popular":  # as often as each tag occurs
        return np.where(rng.random(len(truth)) < rate, rng.permutation(truth), truth)
    if noise == "entities":  # single words of entities
        return np.where(truth == names.index("O"), truth, corrupt(truth, truth, "uniform", rate, rng))
    tags = np.array(names, object)[truth]
    kinds = sorted({name[2:] for name in names if name[0] == "I"})
    begins = np.flatnonzero([tag[0] != "I" for tag in tags])
    for start, end in zip(begins, [*begins[1:], len(tags)], strict=True):
        if (kind := names[truth[start]][2:]) not in kinds or rng.random() > rate:
            continue
        error = rng.choice(["swap", "drop", "boundary"]) if noise == "mixed" else noise
        if error == "swap":
            kind = rng.choice([other for other in kinds if other != kind])
        elif error == "drop":
            tags[start:end] = "O"
            continue
        elif end - start > 1 and rng.random() < 0.5:
            tags[start:end] = "O"
            start, end = (start + 1, end) if rng.random() < 0.5 else (start, end - 1)
        else:
            wider = (max(start - 1, 0), end) if rng.random() < 0.5 else (start, min(end + 1, len(tags)))
            start, end = wider if sentence[wider[0]] == sentence[wider[1] - 1] else (start, end)
        tags[start:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - start - 1)
    known = {name: column for column, name in enumerate(names)}
    return np.array([known.get(tag, column) for tag, column in zip(tags, truth, strict=True)])


def _tag(
    features: np.ndarray, labels: np.ndarray, unseen: np.ndarray, classes: int, hidden: int, rng: np.random.Generator
) -> np.ndarray:
    """Sums of hashed features' embeddings: a logistic regression, or a network with a hidden layer."""
    torch.manual_seed(rng.integers(2**31))
    embedding = torch.nn.EmbeddingBag(_HASHES, hidden or classes, mode="sum", sparse=True)
    torch.nn.init.normal_(embedding.weight, std=0.01)
    tagger = torch.nn.Sequential(embedding, *([torch.nn.ReLU(), torch.nn.Linear(hidden, classes)] if hidden else []))
    optimizer = torch.optim.Adagrad(tagger.parameters(), float(rng.choice([0.05, 0.1])))
    inputs, targets = torch.from_numpy(features), torch.from_numpy(labels)
    for _ in range(rng.choice([1, 1, 2])):
        for rows in torch.randperm(len(labels)).split(1024):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(tagger(inputs[rows]), targets[rows]).backward()
            optimizer.step()
    return tagger(torch.from_numpy(unseen)).softmax(1).numpy(force=True)


def flat(values: list[np.ndarray] | np.ndarray) -> np.ndarray:
    return np.concatenate(values) if isinstance(values, list) else values.ravel()
