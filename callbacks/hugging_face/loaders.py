"""Learning which samples are in each of `Trainer`'s batches, and where the collator has put their tokens."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from accelerate.data_loader import BatchSamplerShard, DataLoaderShard, SkipBatchSampler
from torch import Tensor
from torch.utils.data import DataLoader

from rational_info.recording.batch import IGNORED
from rational_info.recording.loaders import Draw, Tap

#: For each sequence that both samples and batch have, the padding before it in each row. None if it is not there.
Padding = dict[str, np.ndarray | None]


class Delivery(NamedTuple):
    """One batch, as the loader delivered it."""

    draw: Draw | None
    padding: Padding
    repeats: int  # how many of the last rows are only there to even out the ranks


class TrainerTap(Tap):
    """Follows the torch loader beneath accelerate's. Both accelerate and `Trainer` read ahead, so batches queue up."""

    def __init__(self, loader: DataLoader) -> None:
        super().__init__(loader)
        self.queue: deque[Delivery] = deque()  # that of the iterator which was asked last

    @classmethod
    def on(cls, loader: Any) -> "TrainerTap | None":
        base = loader.base_dataloader if issubclass(type(loader), DataLoaderShard) else loader
        if isinstance(tap := Tap.of(base), cls):
            return tap
        if not Tap.fits(base):
            return None
        tap = cls(base)
        if base.persistent_workers and base is not loader:  # left to the garbage collector, each takes seconds to end
            weakref.finalize(loader, tap.remove)
        return tap

    def release(self) -> None:
        """Persistent workers keep the tap: starting them again would draw a random number."""
        if not self.loader.persistent_workers:
            self.remove()

    def iterate(self) -> Iterator:
        collate = self.loader.collate_fn
        self.loader.collate_fn = _LocatingCollate(collate)
        try:
            return self._queued(super().iterate())
        finally:
            self.loader.collate_fn = collate

    def _queued(self, batches: Iterator) -> Iterator:
        queue = self.queue = deque()
        for number, located in enumerate(batches):
            batch, padding = located if type(located) is _Located else (located, {})
            draw = self.take()
            queue.append(Delivery(draw, padding, _repeats(self.loader, number, len(draw.indices)) if draw else 0))
            yield batch
            self.queue = queue


class _Located(NamedTuple):
    batch: Any
    padding: Padding


class _LocatingCollate:
    """A collator may pad on either side, sort or pack, so each sample is looked for in its row."""

    def __init__(self, collate: Callable) -> None:
        self._collate = collate

    def __call__(self, samples: Any) -> _Located:
        sequences: dict[str, list[np.ndarray]] = {}
        with suppress(Exception):
            sequences = _sequences(samples)
        batch, padding = self._collate(samples), {}
        with suppress(Exception):
            padding = {name: _padding(each, batch, name) for name, each in sequences.items() if name in batch}
        return _Located(batch, padding)


def _sequences(samples: list) -> dict[str, list[np.ndarray]]:
    """Copies, since a collator may work in place. That for language models also takes bare tokens."""
    samples = [sample if isinstance(sample, Mapping) else {"input_ids": sample} for sample in samples]
    names = [name for name in ("input_ids", "labels") if np.ndim(samples[0].get(name)) == 1]
    return {name: [_copy(sample[name]) for sample in samples] for name in names}


def _copy(sequence: Any) -> np.ndarray:
    return np.array(sequence.numpy(force=True) if isinstance(sequence, Tensor) else sequence)


def _padding(sequences: list[np.ndarray], batch: Mapping, name: str) -> np.ndarray | None:
    rows, labels = batch[name], batch.get("labels")
    padding = _find(sequences, rows.numpy(force=True))
    if padding is None and name == "input_ids" and labels is not None and labels.shape == rows.shape:
        return _find(sequences, rows.where(labels == IGNORED, labels).numpy(force=True))  # masked tokens, put back
    return padding


def _find(sequences: list[np.ndarray], rows: np.ndarray) -> np.ndarray | None:
    if rows.ndim != 2 or len(rows) != len(sequences):
        return None
    starts = []
    for sequence, row in zip(sequences, rows, strict=True):
        spare = len(row) - len(kept := sequence[: len(row)])
        start = next((start for start in (0, spare) if np.array_equal(row[start : start + len(kept)], kept)), None)
        if start is None:
            return None
        starts.append(start)
    return np.array(starts)


def _repeats(loader: DataLoader, number: int, size: int) -> int:
    """Accelerate deals batches out in turn, and fills the last round with the epoch's first samples."""
    batches: Any = loader.batch_sampler
    while isinstance(batches, SkipBatchSampler):
        batches, number = batches.batch_sampler, number + batches.skip_batches
    with suppress(AttributeError, TypeError):  # a batch sampler of the user's own may not tell its samples
        if isinstance(batches, BatchSamplerShard) and batches.even_batches and batches.batch_size:
            dealt = (number * batches.num_processes + batches.process_index + 1) * size
            return min(max(dealt - len(batches.batch_sampler.sampler), 0), size)
    return 0
