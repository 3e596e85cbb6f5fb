"""Small simulated tokens, pixels, tags and numbers, each with a few labels that are plainly wrong."""

import numpy as np
from scipy.special import expit, softmax

NAMES = ["ground", "cat", "dog", "owl"]
WRONG = list(range(5, 300, 20))


def probabilities(truth, seed=0):
    """Classes last."""
    return softmax(8 * np.eye(4)[truth] + np.random.default_rng(seed).normal(size=(*truth.shape, 4)), axis=-1)


def tokens(length=None):
    """Words, labels and probabilities for each sentence. In the `WRONG` ones, the label of word 2 is."""
    random = np.random.default_rng(0)
    truth = [random.integers(4, size=length or 4 + row % 5) for row in range(300)]
    labels = [sentence.copy() for sentence in truth]
    for row in WRONG:
        labels[row][2] = (truth[row][2] + 1) % 4
    words = [[f"w{row}.{place}" for place in range(len(sentence))] for row, sentence in enumerate(truth)]
    return words, labels, [probabilities(sentence, row) for row, sentence in enumerate(truth)]


def pixels():
    """Masks of 12 x 16 with a square of cat, which the `WRONG` ones call dog, and a strip of dog."""
    truth = np.zeros((300, 12, 16), int)
    truth[:, 2:6, 8:12], truth[:, 9:] = 1, 2
    labels = truth.copy()
    labels[WRONG, 2:6, 8:12] = 2
    return labels, np.moveaxis(probabilities(truth), -1, 1)


def tags():
    """The `WRONG` samples lack the tag "cat" that they should have, and have the tag "dog" that they should not."""
    random = np.random.default_rng(0)
    truth = random.random((300, 4)) < 0.3
    truth[WRONG, 1:3] = True, False
    labels = truth.astype(int)
    labels[WRONG, 1:3] = 0, 1
    return labels, expit(10 * truth - 5 + random.normal(size=truth.shape) / 2).round(5)


def numbers():
    random = np.random.default_rng(0)
    predictions = random.normal(50, 10, 300).round(2)
    labels = (predictions + random.normal(0, 0.5, 300)).round(2)
    labels[WRONG] = (predictions[WRONG] + np.where(predictions[WRONG] < 50, 15, -15)).round(2)
    return labels, predictions
