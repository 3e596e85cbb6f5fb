"""Reasons to distrust a consensus."""

import numpy as np
import pandas as pd

from rational_info.detection.annotators.ballots import Ballots, Block
from rational_info.detection.annotators.votes import LONG_FORM
from rational_info.detection.findings import _listed as listed, check_health

_ENOUGH = 30


def check_consensus(ballots: Ballots, blocks: list[Block], annotators: pd.DataFrame, prior: np.ndarray) -> list[str]:
    findings = [_check_votes(ballots, blocks), _check_annotators(annotators, prior)]
    if ballots.has_model:
        findings.append(_check_model(ballots, blocks))
    elif unvoted := np.count_nonzero(np.diff(ballots.votes.starts) == 0):
        findings.append(
            f"{unvoted:,} of the samples have no vote, so they have no label and their view is the prior. "
            "Leave them out of training, or pass a model's predictions."
        )
    return [finding for finding in findings if finding]


def _check_votes(ballots: Ballots, blocks: list[Block]) -> str | None:
    compared = np.count_nonzero(np.diff(ballots.votes.starts) > 1)
    if compared < min(_ENOUGH, len(ballots.probs) / 2):
        basis = "the model alone" if ballots.has_model else "assumption"
        return (
            f"Only {compared} of the samples have two or more votes, so how far to trust the annotators rests almost "
            f"wholly on {basis}. Have more samples labelled twice."
        )
    frequencies = ballots.votes.frequencies
    if frequencies.max() > 1 - len(frequencies) / len(ballots.votes.label):
        return None  # the votes are all but unanimous, by chance or not
    chance, agreement = float(frequencies @ frequencies), _agreement(blocks)
    if agreement - chance < 0.05 * (1 - chance):
        return (
            f"Two votes on a sample agree {agreement:.0%} of the time, and would by chance {chance:.0%}. Check that "
            f"each row is one sample and that all annotators use the same labels. {LONG_FORM}"
        )
    return None


def _agreement(blocks: list[Block]) -> float:
    """The share of the pairs of votes on one sample that agree."""
    counts = np.concatenate([np.bincount(block.sample) for block in blocks])
    pairs = float(counts @ (counts - 1))
    return sum(float((block.agreeing - 1).sum()) for block in blocks) / pairs if pairs else 1.0


def _check_annotators(table: pd.DataFrame, prior: np.ndarray) -> str | None:
    entropy = -prior @ np.log2(prior)
    contrary = (table["votes"] >= _ENOUGH) & (table["accuracy"] < 0.25) & (table["bits"] > 0.3 * entropy)
    if not contrary.any():
        return None
    return (
        f"The votes of {listed(np.flatnonzero(contrary), [repr(name) for name in table.index])} are mostly wrong but "
        "in a regular way, and were read accordingly. Check whether they number or name the classes differently."
    )


def _check_model(ballots: Ballots, blocks: list[Block]) -> str | None:
    evidence, names = ballots.evidence, ballots.votes.classes.names
    if len(evidence.labels) < _ENOUGH or np.count_nonzero(evidence.label_counts) < 2:
        return None
    health = check_health(evidence, evidence.label_counts, names)
    if (health.column_class != np.arange(len(names))).any():
        return (
            f"The prediction columns seem to be in the order {listed(health.column_class, names)}. "
            "Reorder the columns, or name them with classes=."
        )
    if not health.judged.any():
        return (
            "The predictions say nothing about the votes. Check that both are in the same row order, or leave the "
            "predictions out."
        )
    disputed = np.count_nonzero(evidence.likeliest() != evidence.labels)
    # Two wrong votes outvote the truth about this often, and a model that never saw them would object.
    outvoted = len(evidence.labels) * (1 - _agreement(blocks)) ** 2 / 50
    if disputed == 0 and outvoted > 3:
        return (
            "The predictions look memorized: they never dispute the majority, though the annotators often differ. "
            "Use held-out predictions, or leave them out."
        )
    return None
