"""Predictions cut down to what the audit reads, in memory that does not grow with the classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rational_info.detection.inputs import as_array

CANDIDATES = 10
_CHUNK_VALUES = 1 << 20
# Three decimals move each entry by at most 0.0005, and such errors add like a random walk or all round to zero.
_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class Evidence:
    """For each sample, the classes that could be true: its label and the likeliest others.

    Attributes:
        labels: (N,) columns, or `UNLABELLED`.
        candidates: (N, M) columns. With few classes, all of them in order.
        probs: (N, M) the candidates' predicted probabilities.
        log_label: (N,) the label's log probability, exact even where `probs` underflows.
        class_mass: (K,) the mean prediction.
    """

    labels: np.ndarray
    candidates: np.ndarray
    probs: np.ndarray
    log_label: np.ndarray
    class_mass: np.ndarray


def as_predictions(values: Any, name: str) -> np.ndarray | torch.Tensor:
    """An (N, K) table, left where it is so that it can be read a chunk at a time."""
    table = values if isinstance(values, torch.Tensor) else as_array(values)
    if table.ndim != 2 or table.shape[1] < 2 or not len(table):
        raise ValueError(
            f"{name} must have a row for each sample and a column for each of two or more classes; got shape "
            f"{tuple(table.shape)}. For one score p per sample, pass the two columns [1 - p, p]."
        )
    return table


def gather_evidence(labels: np.ndarray, table: np.ndarray | torch.Tensor, logits: bool) -> Evidence:
    """Check and cut down the predictions in one pass."""
    rows, classes = table.shape
    width = min(classes, CANDIDATES)
    candidates = torch.empty(rows, width, dtype=torch.int64)
    probs, log_label = torch.empty(rows, width), torch.empty(rows)
    mass = torch.zeros(classes, dtype=torch.float64)
    step = max(1, _CHUNK_VALUES // classes)
    for start in range(0, rows, step):
        part = slice(start, start + step)
        chunk = torch.from_numpy(np.array(as_array(table[part]), dtype=np.float32))
        own = torch.from_numpy(labels[part]).clamp(min=0)[:, None]
        if logits:
            log_probs = _checked_log_softmax(chunk, start)
            chunk, log_label[part] = log_probs.exp(), log_probs.gather(1, own)[:, 0]
        else:
            chunk = _checked_probabilities(chunk, start)
            log_label[part] = chunk.gather(1, own)[:, 0].log()
        mass += chunk.sum(0)
        candidates[part] = chunk.scatter(1, own, 2.0).topk(width).indices if width < classes else torch.arange(classes)
        probs[part] = chunk.gather(1, candidates[part])
    return Evidence(labels, candidates.numpy(), probs.numpy(), log_label.numpy(), mass.numpy() / rows)


def _checked_log_softmax(logits: torch.Tensor, start: int) -> torch.Tensor:
    log_probs = logits.log_softmax(1)
    if (invalid := log_probs[:, 0].isnan()).any():
        raise ValueError(
            f"The logits in row {start + int(invalid.nonzero()[0])} hold NaN or +inf, or are all -inf. "
            "Predict that sample again, or leave it out."
        )
    return log_probs


def _checked_probabilities(probs: torch.Tensor, start: int) -> torch.Tensor:
    sums = probs.sum(1, keepdim=True)
    valid = ((sums[:, 0] - 1).abs() <= _SUM_TOLERANCE + min(0.0005 * probs.shape[1], 0.5)) & (probs.amin(1) >= -1e-6)
    if not valid.all():
        row = int((~valid).nonzero()[0])
        if sums[row].isnan():
            raise ValueError(f"The probabilities in row {start + row} hold NaN. Predict it again, or leave it out.")
        raise ValueError(
            f"The probabilities in row {start + row} must be non-negative and sum to 1, but their sum is "
            f"{float(sums[row]):.4g} and their minimum {float(probs[row].min()):.4g}. If they are logits, say so with "
            "logits= in place of probs=."
        )
    return probs.clamp_(min=0).div_(sums)
