"""A small table of simulated predictions, some of whose labels are plainly wrong."""

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from rational_info import cli

CLASSES = ["cat", "dog", "owl"]
WRONG = list(range(5, 200, 20))


def predictions():
    random = np.random.default_rng(0)
    truth = np.arange(200) % 3
    logits = random.normal(size=(200, 3)) + 5 * np.eye(3)[truth]
    labels = truth.copy()
    labels[WRONG] = (truth[WRONG] + 1) % 3
    frame = pd.DataFrame((np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).round(5), columns=CLASSES)
    frame.insert(0, "id", [f"s{row}" for row in range(200)])
    frame.insert(1, "label", np.array(CLASSES)[labels])
    frame.insert(2, "text", [f'Note {row}, on a "{CLASSES[kind]}"; café' for row, kind in enumerate(truth)])
    return frame


def numbered(frame):
    return frame.assign(label=frame["label"].map(CLASSES.index))


def command(arguments):
    return CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
