"""Recording from a plain PyTorch loop."""

from typing import Any, Literal

import numpy as np
from torch import Tensor

from rational_info.labels.checks import check_range, checked_batch
from rational_info.labels.prior import Prior, Probabilities
from rational_info.recording import ranks
from rational_info.recording.alignment import Alignment, OutOfOrderError
from rational_info.recording.batch import Batch
from rational_info.recording.epoch import OpenEpoch, Samples
from rational_info.recording.ids import HeldIds, hold_ids, join_ids
from rational_info.recording.ledger import Ledger
from rational_info.recording.loaders import Draw
from rational_info.recording.pipeline import Pipeline
from rational_info.recording.record import Record
from rational_info.recording.visits import Visits

PriorOption = Probabilities | Literal["empirical"] | None


class Recorder:
    """Keeps what a model thought of each sample's label in each epoch.

    Args:
        prior: None for uniform, probabilities (K,), or "empirical" for the label frequencies of each epoch.
        ignore_index: The index that stands for no label. Such samples get no row.
        sync: Under `torch.distributed`, whether `end_epoch` joins the samples of all ranks, which must all call it.

    Example:
        >>> import torch
        >>> recorder = Recorder()
        >>> logits = torch.tensor([[0.5, 0.25, 0.125, 0.125]] * 2).log()
        >>> recorder.update(["b", "a"], logits, torch.tensor([0, 3]))
        >>> recorder.end_epoch()
        >>> record = recorder.record()
        >>> record.ids.tolist(), record.predictive.round(3).tolist()
        (['a', 'b'], [-1.0, 1.0])
    """

    def __init__(self, prior: PriorOption = None, *, ignore_index: int = -100, sync: bool = True) -> None:
        self.ignore_index, self.sync = ignore_index, sync
        self._empirical = isinstance(prior, str) and prior == "empirical"
        self._prior = fixed_prior(prior)
        self._pipeline: Pipeline[Samples] = Pipeline(self._prior)
        self._alignment = Alignment()
        self._open = OpenEpoch(self._alignment)
        self._epoch = 0
        self.ledger = Ledger()

    def update(self, ids: Any, logits: Tensor, target: Tensor) -> None:
        """Add a batch. Give the logits from before the optimizer's step on it.

        Args:
            ids: An integer or a string for each label: (N, ...).
            logits: (N, K, ...).
            target: Class indices (N, ...), or probabilities (N, K, ...).
        """
        ids, batch = self._hold(ids, logits, target)
        self._add(batch, Samples(ids))

    def update_drawn(self, draw: Draw, logits: Tensor, target: Tensor, is_the_batchs_own: bool) -> None:
        """For adapters that follow a loader: `update` with the sampler's indices, checked against the labels."""
        _, batch = self._hold(np.arange(len(draw.indices)), logits, target)
        self._alignment.order_shown |= is_the_batchs_own and draw.collated_in_order
        self._add(batch, Samples.drawn(draw, batch))

    def end_epoch(self) -> None:
        """Close the epoch: its batches become a column of the record's history."""
        self._collect(wait=True)
        shares = [(self._open.pieces, self._open.ids_are_sure)]
        self._open, self._epoch = OpenEpoch(self._alignment), self._epoch + 1
        if self.sync and ranks.is_distributed():
            shares = ranks.gather(shares[0])
        pieces, is_sure = [piece for theirs, _ in shares for piece in theirs], any(sure for _, sure in shares)
        del shares  # so that the pieces are freed once they are joined
        if pieces and not is_sure:
            raise OutOfOrderError
        if pieces:
            self.ledger.add(self.rows_of(pieces), self._epoch - 1)

    def record(self) -> Record:
        """The record of the epochs that have ended."""
        if not self.ledger.epochs:
            raise LookupError("Nothing is recorded yet: call update() with labelled samples, then end_epoch().")
        return self.ledger.record()

    def rows_of(self, pieces: list[Visits]) -> Visits:
        """For adapters that collect visits themselves: an epoch's rows for the ledger. It empties `pieces`."""
        visits = Visits.first_of_each(pieces)
        pieces.clear()
        del visits.columns["turn"]
        if self._empirical:
            _use_label_frequencies(visits)
        return visits

    def _hold(self, ids: Any, logits: Tensor, target: Tensor) -> tuple[HeldIds, Batch]:
        ids, logits, target = one_row_per_id(ids, *checked_batch(logits, target, self.ignore_index))
        check_range(target, logits.shape[1], self.ignore_index)
        return ids, Batch.hold(logits, target, self.ignore_index, self._prior)

    def _add(self, batch: Batch, samples: Samples) -> None:
        if len(batch):
            self._pipeline.add(batch, samples)
            self._collect(wait=False)

    def _collect(self, wait: bool) -> None:
        for arrival in self._pipeline.arrivals(wait):
            if (invalid := arrival.columns["invalid"]).any():
                sample = join_ids([samples.ids for samples in arrival.notes])[invalid].tolist()[0]
                raise ValueError(
                    f"The label of sample {sample!r} is neither a class in 0..{arrival.num_classes - 1}, "
                    f"nor ignore_index ({self.ignore_index}), nor a distribution."
                )
            self._open.add(arrival, arrival.notes)


def fixed_prior(prior: PriorOption) -> Prior | None:
    """The prior that batches are measured against. The empirical one is known only at an epoch's end."""
    if prior is None or (isinstance(prior, str) and prior == "empirical"):
        return None
    fixed = Prior.fixed(prior)
    if fixed.values.ndim != 1:
        raise ValueError(f"A record needs one prior for all samples, of shape (K,); got {tuple(fixed.values.shape)}.")
    return fixed


def one_row_per_id(ids: Any, logits: Tensor, target: Tensor) -> tuple[HeldIds, Tensor, Tensor]:
    """Held ids (N,), logits (N, K) and their target, from a batch that may have several positions per sample."""
    if isinstance(ids, Tensor) and not ids.is_cpu:
        ids = ids.to(logits.device)  # only copies from that device are waited for
    ids = hold_ids(ids)
    positions = (logits.shape[0], *logits.shape[2:])
    if ids.shape != positions and (ids.shape, positions) != ((), (1,)):
        raise ValueError(
            f"Logits of shape {tuple(logits.shape)} need an id for each label, of shape {positions}; "
            f"got {tuple(ids.shape)}."
        )
    if logits.ndim > 2:
        logits = logits.movedim(1, -1).flatten(0, -2)
        target = target.movedim(1, -1).flatten(0, -2) if target.is_floating_point() else target.flatten()
    return ids.reshape(-1), logits, target


def _use_label_frequencies(visits: Visits) -> None:
    """Restate information measured against the uniform prior."""
    uniform = np.log2(visits.num_classes)
    if not np.allclose(visits["total"], uniform, atol=1e-4):
        raise ValueError('A record of soft labels cannot use prior="empirical"; give the class frequencies instead.')
    total = np.log2(len(visits) / np.bincount(visits["labels"])[visits["labels"]])
    predictive = visits["predictive"] + (total - uniform)
    predictive[np.abs(predictive) < 1e-6 * (1 + total)] = 0  # a prediction equal to the prior is not negative
    visits.columns |= {"predictive": predictive.astype(np.float32), "total": total.astype(np.float32)}
