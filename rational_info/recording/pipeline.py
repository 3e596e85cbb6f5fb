"""The way from a training step's device to NumPy, on which no step waits."""

from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from rational_info.labels.prior import Prior
from rational_info.recording.batch import Batch, Task

Note = TypeVar("Note")

_MOST_BATCHES, _MOST_LOGITS = 256, 1 << 21


def to_host(tensor: Tensor) -> Tensor:
    """A copy on the CPU. From a CUDA device it is under way, and complete once a later batch has arrived."""
    return tensor.clone() if tensor.is_cpu else tensor.to("cpu", non_blocking=tensor.is_cuda)


def _steady_the_heap() -> None:
    """Free one large block, never touched, after which glibc keeps twice as much free memory before it trims.

    The copies held here split the gaps that a step's activations reuse. Those then go to the top of the heap, which
    would be trimmed and faulted in again at every step: a third of a small network's time on a CPU.
    """
    np.empty(30 << 20, np.uint8)


class Arrival(NamedTuple, Generic[Note]):
    """The columns of some consecutive batches, and the note that came with each."""

    task: Task
    num_classes: int
    columns: dict[str, np.ndarray]
    notes: list[Note]


class Pipeline(Generic[Note]):
    """Measures batches several at a time, and hands over their columns once these have reached the CPU."""

    def __init__(self, prior: Prior | None, on_measured: Callable[[Batch, list[Note]], None] | None = None) -> None:
        _steady_the_heap()
        self._prior, self._on_measured = prior, on_measured
        self._batches: list[Batch] = []
        self._notes: list[Note] = []
        self._kind: tuple = ()
        self._logits = 0
        self._under_way: deque[tuple[torch.cuda.Event | None, Task, int, dict[str, Tensor], list[Note]]] = deque()

    def add(self, batch: Batch, note: Note) -> None:
        # The first batch of several labels a sample shows which of the dataset's arrays need not be held any longer.
        is_urgent = batch.columns is not None or not (self._kind or batch.has_one_label_each)
        if (kind := batch.kind()) != self._kind:
            self.flush()
            self._kind = kind
        self._batches.append(batch)
        self._notes.append(note)
        self._logits += batch.logits.numel()
        if is_urgent or self._logits >= _MOST_LOGITS or len(self._batches) >= _MOST_BATCHES:
            self.flush()

    def flush(self) -> None:
        """Measure what has gathered, and send it on its way."""
        if not self._batches:
            return
        batches, notes = self._batches, self._notes
        self._batches, self._notes, self._logits = [], [], 0
        batch = Batch.join(batches).measured(self._prior)
        assert batch.columns is not None
        if self._on_measured is not None:
            self._on_measured(batch, notes)
        names = batch.columns if batch.wants_predictions else ["invalid"]
        columns = {name: batch.columns[name].to("cpu", non_blocking=batch.logits.is_cuda) for name in names}
        copied = torch.cuda.current_stream(batch.logits.device).record_event() if batch.logits.is_cuda else None
        self._under_way.append((copied, batch.task, batch.num_classes, columns, notes))

    def arrivals(self, wait: bool = False) -> list[Arrival[Note]]:
        """What has reached the CPU, in order; with `wait`, all that was added."""
        if wait:
            self.flush()
        arrived = []
        while self._under_way:
            copied, task, num_classes, columns, notes = self._under_way[0]
            if copied is not None and not copied.query():
                if not wait:
                    break
                copied.synchronize()
            self._under_way.popleft()
            arrived.append(Arrival(task, num_classes, {name: each.numpy() for name, each in columns.items()}, notes))
        return arrived

    def __getstate__(self) -> dict[str, object]:
        """A CUDA event cannot be copied, so a copy waits for what is under way."""
        for copied, *_ in self._under_way:
            if copied is not None:
                copied.synchronize()
        return vars(self) | {"_under_way": deque((None, *rest) for _, *rest in self._under_way)}
