"""Learning which samples a DataLoader has put in each batch, without changing what it loads."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    Subset,
    default_collate,
    default_convert,
)

from rational_info.recording.arrays import Arrays, Watch
from rational_info.recording.fields import Fields, Path, fields_before_collation, fields_of_batch, label_paths, received
from rational_info.recording.ids import Indices, hold_ids, hold_indices, join_ids


class Draw(NamedTuple):
    """What the sampler and the dataset gave for one batch."""

    indices: Indices
    fields: Fields | None  # None where the caller has confirmed the indices
    padded: bool  # whether the last sample is only there to even out the ranks
    collated_in_order: bool
    base_indices: np.ndarray | None  # for a `Subset`, where all its samples are in the dataset beneath it
    arrays: Arrays | None = None
    watch: Watch | None = None


class Tap:
    """Follows one loader. Until `remove`, the loader is of a subclass that passes its batches by here."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader, self._class = loader, type(loader)
        self._sampler = _NotingSampler(loader._index_sampler)
        self._delivered: deque[Draw | None] = deque()
        self._watch = Watch(is_shared=loader.num_workers > 0)
        loader.__class__ = _tapped_class(self._class, self, self._sampler)
        if loader._iterator is not None:  # persistent workers that started earlier
            loader._iterator._index_sampler = self._sampler

    @staticmethod
    def of(loader: object) -> "Tap | None":
        return getattr(type(loader), "_label_information_tap", None)

    @staticmethod
    def fits(loader: Any) -> bool:
        return (
            isinstance(loader, DataLoader)
            and type(loader).__iter__ is DataLoader.__iter__
            and not isinstance(loader.dataset, IterableDataset)
            and (loader.in_order or not loader.num_workers)
        )

    def remove(self) -> None:
        self.loader.__class__ = self._class
        self.loader._iterator = None  # persistent workers would go on collating for the tap

    def take(self) -> Draw | None:
        """The draw of the oldest batch that the running iterator has delivered and no step has taken."""
        self._watch.count_a_batch()
        return self._delivered.popleft() if self._delivered else None

    def iterate(self) -> Iterator:
        loader, collate = self.loader, self.loader.collate_fn
        is_plain = collate is default_collate or (loader.batch_sampler is None and collate is default_convert)
        if not is_plain:
            loader.collate_fn = _WitnessedCollate(collate, loader.batch_sampler is not None, self._watch)
        try:
            batches = self._class.__iter__(loader)  # now, not at the first batch: it draws random numbers
        finally:
            loader.collate_fn = collate
        return _Following(self, loader, batches, self._sampler.drawn, is_plain)


class _Following:
    """A loader's iterator that pairs each batch with its indices, which workers draw ahead."""

    def __init__(self, tap: Tap, loader: DataLoader, batches: Iterator, drawn: deque, is_plain: bool) -> None:
        self._tap, self._batches, self._drawn, self._is_plain = tap, batches, drawn, is_plain
        self._padded_at = self._base_indices = None
        with suppress(Exception):
            self._padded_at, self._base_indices = _padded_at(loader), _base_indices(loader.dataset)
        self._count = 0
        self._paths: list[Path] | None = None
        self._delivered: deque[Draw | None] = deque(maxlen=2)  # Lightning reads one ahead where it knows no length

    def __iter__(self) -> Iterator:
        return self

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __next__(self) -> Any:
        batch = next(self._batches)
        witness: dict = {}
        watch, arrays = self._tap._watch, None
        if type(batch) is _Witnessed:
            batch, witness, arrays = batch
        try:
            indices = self._drawn.popleft()
            self._count += len(indices)
            if self._paths is None and self._is_plain:
                self._paths = label_paths(batch)
            fields = received(witness) if self._paths is None else fields_of_batch(batch, self._paths)
            if self._is_plain and not watch.is_off:
                arrays = watch.arrays(batch, is_samples=False)
            is_padded = self._count == self._padded_at
            draw = Draw(indices, fields, is_padded, self._is_plain, self._base_indices, arrays, watch)
        except Exception:  # without a draw, the callback says that it does not know the samples
            draw = None
        if batch is not None:  # no step runs on None
            self._delivered.append(draw)
        self._tap._delivered = self._delivered
        return batch


class _NotingSampler:
    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.drawn: deque[Indices | None] = deque()  # those of the latest iterator

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator:
        drawn = self.drawn = deque()

        def note(indices: Any) -> Any:
            try:
                drawn.append(hold_indices(indices))
            except Exception:
                drawn.append(None)
            return indices

        return map(note, iter(self._sampler))


class _Witnessed(NamedTuple):
    batch: Any
    witness: Any
    arrays: Any


class _WitnessedCollate:
    """A collate function may sort or mix its samples, so their labels are noted before it runs."""

    def __init__(self, collate: Callable, gets_samples: bool, watch: Watch) -> None:
        self._collate, self._gets_samples, self._watch = collate, gets_samples, watch

    def __call__(self, data: Any) -> _Witnessed:
        witness: Any = {}
        arrays = None
        is_samples = self._gets_samples and isinstance(data, list)  # `__getitems__` may have made the batch itself
        with suppress(Exception):
            witness = fields_before_collation(data, is_samples)
            arrays = self._watch.arrays(data, is_samples)
        return _Witnessed(self._collate(data), witness, arrays)


def _tapped_class(base: type, tap: Tap, sampler: _NotingSampler) -> type:
    members = {
        "__module__": base.__module__,
        "__iter__": lambda _: tap.iterate(),
        "__reduce_ex__": lambda loader, _: (object.__new__, (base,), vars(loader)),  # copies are ordinary loaders
        "__new__": lambda _, *args, **kwargs: base(*args, **kwargs),
        "_index_sampler": sampler,
        "_label_information_tap": tap,
    }
    return type(base.__name__, (base,), members)


def _base_indices(dataset: Any) -> np.ndarray | None:
    indices = None
    while isinstance(dataset, Subset):
        own = join_ids([hold_ids(dataset.indices.cpu() if torch.is_tensor(dataset.indices) else dataset.indices)])
        dataset, indices = dataset.dataset, own if indices is None else own[indices]
    return indices


def _padded_at(loader: DataLoader) -> int | None:
    """How many samples this rank draws, if `DistributedSampler` makes the last of them a repeat."""
    batches = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = batches.sampler if type(batches) is BatchSampler else None
    if isinstance(sampler, DistributedSampler):
        repeats = sampler.total_size - len(sampler.dataset)  # type: ignore[arg-type]
        ranks = sampler.num_replicas
        if len(sampler) == sampler.num_samples and ranks - sampler.rank <= repeats < ranks:
            return sampler.num_samples
    return None
