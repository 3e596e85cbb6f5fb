"""Recording from a plain PyTorch loop."""

from typing import Any, Literal

import numpy as np
from torch import Tensor

from rational_info.labels.checks import check_range, check_tag_range
from rational_info.labels.prior import Prior, Probabilities, TagPrior
from rational_info.recording import ranks
from rational_info.recording.alignment import Alignment, OutOfOrderError
from rational_info.recording.batch import Batch, Task, checked
from rational_info.recording.epoch import OpenEpoch, Samples
from rational_info.recording.ids import HeldIds, hold_ids, join_ids
from rational_info.recording.ledger import Ledger
from rational_info.recording.loaders import Draw
from rational_info.recording.pipeline import Pipeline
from rational_info.recording.predicted import tag_frequencies
from rational_info.recording.record import Record
from rational_info.recording.visits import Visits

PriorOption = Probabilities | float | Literal["empirical"] | None

USE_MULTILABEL = 'For one logit per binary label or tag, pass task="multilabel".'
NO_EMPIRICAL_PLACES = (
    'A record of tokens or pixels does not keep every label, so it cannot use prior="empirical". Give the class '
    "frequencies instead, or leave the prior out: record.audit() measures against the frequencies in any case."
)


class Recorder:
    """Keeps what a model thought of each sample's label in each epoch.

    Args:
        prior: None for uniform, probabilities (K,), or "empirical" for the label frequencies of each epoch.
        task: "multiclass", or "multilabel" for a sigmoid on each logit: binary labels or tags. Its prior is 1/2,
            each tag's probability, or "empirical".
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

    def __init__(
        self, prior: PriorOption = None, *, task: Task = "multiclass", ignore_index: int = -100, sync: bool = True
    ) -> None:
        self.task, self.ignore_index, self.sync = task, ignore_index, sync
        self._empirical = is_empirical(prior)
        self._prior = fixed_prior(prior, task)
        self._pipeline: Pipeline[Samples] = Pipeline(self._prior)
        self._alignment = Alignment()
        self._open = OpenEpoch(self._alignment)
        self._epoch = 0
        self.ledger = Ledger()

    def update(self, ids: Any, logits: Tensor, target: Tensor) -> None:
        """Add a batch. Give the logits from before the optimizer's step on it.

        Args:
            ids: An integer or a string for each sample (N,). A sample of tokens or pixels then has a row of summaries,
                and its worst places. With an id for each label (N, ...), each label has a row.
            logits: (N, K, ...). Multi-label: (N,) or (N, tags, ...).
            target: Class indices (N, ...), or probabilities (N, K, ...). Multi-label: 0 to 1, in the logits' shape.
        """
        ids, batch = self._hold(ids, logits, target)
        self._add(batch, Samples(ids))

    def update_drawn(self, draw: Draw, logits: Tensor, target: Tensor, is_the_batchs_own: bool) -> None:
        """For adapters that follow a loader: `update` with the sampler's indices, checked against the labels."""
        _, batch = self._hold(np.arange(len(draw.indices)), logits, target)
        self._alignment.order_shown |= is_the_batchs_own and draw.collated_in_order
        self._add(batch, Samples.drawn(draw, batch, self._alignment))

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
        if self.task == "multiclass" and isinstance(logits, Tensor) and logits.shape[:2][-1:] == (1,):
            raise ValueError(f"Logits of shape {tuple(logits.shape)} have one class. {USE_MULTILABEL}")
        batch = Batch(*checked(logits, target, self.ignore_index, self.task), self.ignore_index, self.task)
        if self.task == "multiclass":
            check_range(batch.target, batch.logits.shape[1], self.ignore_index)
        else:
            check_tag_range(batch.target, self.ignore_index)
        ids, batch = one_row_per_id(ids, batch)
        if self._empirical and batch.has_places:
            raise ValueError(NO_EMPIRICAL_PLACES)
        return ids, batch.held(self._prior)

    def _add(self, batch: Batch, samples: Samples) -> None:
        if batch.target.numel():
            self._pipeline.add(batch, samples)
            self._collect(wait=False)

    def _collect(self, wait: bool) -> None:
        for arrival in self._pipeline.arrivals(wait):
            if (invalid := arrival.columns["invalid"]).any():
                sample = join_ids([samples.ids for samples in arrival.notes])[invalid].tolist()[0]
                valid = f"a class in 0..{arrival.num_classes - 1}, nor a distribution"
                valid = "between 0 and 1" if self.task == "multilabel" else valid
                raise ValueError(
                    f"A label of sample {sample!r} is neither {valid}, nor ignore_index ({self.ignore_index})."
                )
            self._open.add(arrival, arrival.notes)


def is_empirical(prior: PriorOption) -> bool:
    return isinstance(prior, str) and prior == "empirical"


def fixed_prior(prior: PriorOption, task: Task = "multiclass") -> Prior | None:
    """The prior that batches are measured against. The empirical one is known only at an epoch's end."""
    if task not in ("multiclass", "multilabel"):
        raise ValueError(
            f'A record\'s task must be "multiclass" or "multilabel", which covers binary labels; got {task!r}. '
            'For regression, give the predictions to audit(task="regression").'
        )
    if prior is None or is_empirical(prior):
        return None
    fixed = (Prior if task == "multiclass" else TagPrior).fixed(prior)  # type: ignore[arg-type]
    if fixed.values.ndim > 1:
        raise ValueError(f"A record needs one prior for all samples, of shape (K,); got {tuple(fixed.values.shape)}.")
    return fixed


def one_row_per_id(ids: Any, batch: Batch) -> tuple[HeldIds, Batch]:
    """Held ids (N,), and the batch with a row for each. With an id for each label, it must not be measured yet."""
    if isinstance(ids, Tensor) and not ids.is_cpu:
        ids = ids.to(batch.logits.device)  # only copies from that device are waited for
    ids, shape = hold_ids(ids), tuple(batch.logits.shape)
    labels = shape if batch.task == "multilabel" else shape[:1] + shape[2:]
    if ids.shape == shape[:1] or (ids.shape, len(batch)) == ((), 1):
        return ids.reshape(-1), batch
    if ids.shape != labels:
        hint = f" {USE_MULTILABEL}" if (len(batch), ids.shape) == (1, shape[1:]) else ""
        raise ValueError(
            f"Logits of shape {shape} need an id for each sample, of shape {shape[:1]}"
            f"{f', or an id for each label, of shape {labels}' * (len(labels) > 1)}; got {tuple(ids.shape)}.{hint}"
        )
    return ids.reshape(-1), batch.flattened()


def _use_label_frequencies(visits: Visits) -> None:
    """Restate information measured against the uniform prior."""
    if visits.places:
        raise ValueError(NO_EMPIRICAL_PLACES)
    labels = visits["labels"]
    uniform = np.log2(visits.num_classes) if labels.ndim == 1 else 1
    if not np.allclose(visits["total"], uniform, atol=1e-4):
        raise ValueError('A record of soft labels cannot use prior="empirical"; give the class frequencies instead.')
    if labels.ndim == 1:
        total = np.log2(len(visits) / np.bincount(labels)[labels])
    else:
        expected, count = tag_frequencies(labels), visits["label_count"]
        total = -np.log2(expected).sum(1) / count
        is_negative = (np.where(labels, visits["probabilities"], 1 - visits["probabilities"]) < expected - 1e-6) & (
            labels >= 0
        )
        visits.columns["negative_fraction"] = (is_negative.sum(1) / count).astype(np.float32)
    predictive = visits["predictive"] + (total - uniform)
    predictive[np.abs(predictive) < 1e-6 * (1 + total)] = 0  # a prediction equal to the prior is not negative
    visits.columns |= {"predictive": predictive.astype(np.float32), "total": total.astype(np.float32)}
