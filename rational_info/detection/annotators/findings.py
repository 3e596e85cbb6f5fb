"""Reasons to distrust a consensus."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rational_info.detection.annotators.ballots import Ballots, Block, agreement
from rational_info.detection.annotators.votes import LONG_FORM
from rational_info.detection.classes.findings import check_health, listed

_ENOUGH = 30


def check_consensus(ballots: Ballots, blocks: list[Block], annotators: pd.DataFrame, prior: np.ndarray) -> list[str]:
    informative = annotators[(annotators["votes"] >= _ENOUGH) & (annotators["bits"] > -0.3 * prior @ np.log2(prior))]
    findings = [_check_votes(ballots, blocks, len(informative) > 0), _check_contrary(informative)]
    if ballots.has_model:
        findings.append(_check_model(ballots, blocks))
    elif unvoted := np.count_nonzero(np.diff(ballots.votes.starts) == 0):
        findings.append(
            f"Nobody voted on {unvoted:,} of the samples. Such a sample has no label, and its view is the prior: "
            "leave it out of training, or pass a model's predictions."
        )
    return [finding for finding in findings if finding]


def _check_votes(ballots: Ballots, blocks: list[Block], anyone_informs: bool) -> str | None:
    compared = np.count_nonzero(np.diff(ballots.votes.starts) > 1)
    if compared < min(_ENOUGH, len(ballots.probs) / 2):
        basis = "the model alone" if ballots.has_model else "assumption"
        return (
            f"{f'Only {compared}' if compared else 'None'} of the samples have two or more votes, so how far to trust "
            f"the annotators rests almost wholly on {basis}. Have more samples labelled twice."
        )
    frequencies = ballots.votes.frequencies
    if frequencies.max() > 1 - len(frequencies) / len(ballots.votes.label):
        return None  # the votes are all but unanimous, by chance or not
    chance, observed = float(frequencies @ frequencies), agreement(blocks)
    if not anyone_informs and observed - chance < 0.05 * (1 - chance):
        return (
            f"Two votes on a sample agree {observed:.0%} of the time, and would by chance {chance:.0%}. Check that "
            f"each row is one sample and that all annotators use the same labels. {LONG_FORM}"
        )
    return None


def _check_contrary(informative: pd.DataFrame) -> str | None:
    names = [str(name) for name in informative.index[informative["accuracy"] < 0.25]]
    if not names:
        return None
    who = f"{'annotator' if len(names) == 1 else 'annotators'} {listed(np.arange(len(names)), names)}"
    return (
        f"The votes of {who} are mostly wrong but in a regular way, and were read accordingly. "
        "Check whether they number or name the classes differently."
    )


def _check_model(ballots: Ballots, blocks: list[Block]) -> str | None:
    evidence, names = ballots.evidence, ballots.votes.classes.names
    if len(evidence.labels) < _ENOUGH or np.count_nonzero(evidence.label_counts) < 2:
        return None
    voted = replace(evidence, labels=ballots.some_votes)
    health = check_health(voted, voted.label_counts, names)
    if health.is_reordered:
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
    outvoted = len(evidence.labels) * (1 - agreement(blocks)) ** 2 / 50
    if 5 * disputed + 3 < outvoted:
        return (
            "The predictions look memorized: they hardly ever dispute the majority, though annotators often differ. "
            "Use held-out predictions, or leave them out."
        )
    return None
