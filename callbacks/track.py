"""One loader's batches in one stage, from the step to the end of the epoch."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from rational_info.callbacks.doubts import Reason, without_frames
from rational_info.labels.metric import LabelInformationMetric
from rational_info.labels.prior import Prior
from rational_info.recording.alignment import Alignment, OutOfOrderError
from rational_info.recording.batch import Batch, Task
from rational_info.recording.epoch import OpenEpoch, Samples
from rational_info.recording.ids import HeldIds
from rational_info.recording.loaders import Draw
from rational_info.recording.pipeline import Pipeline
from rational_info.recording.ragged import Table
from rational_info.recording.visits import InconsistentSamplesError, Visits, check_same_outcomes


class _Note(NamedTuple):
    samples: Samples | None
    padded: bool


@dataclass
class Share:
    """What one rank has found in an epoch so far."""

    task: Task = "multiclass"
    outputs: int = 0  # classes or tags; 0 before any batch
    metric: dict[str, Any] = field(default_factory=dict)
    visits: list[Visits] = field(default_factory=list)
    ids_are_sure: bool = False
    no_rows: Reason | None = None
    is_invalid: bool = False
    may_mix_loaders: bool = False

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, which load with `weights_only=True`."""
        visits = [(piece.num_classes, _storable(piece.columns), _storable(piece.places)) for piece in self.visits]
        return vars(self) | {"visits": visits, "no_rows": self.no_rows and self.no_rows.name}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "Share":
        share = replace(cls(**state), no_rows=Reason[state["no_rows"]] if state["no_rows"] else None, visits=[])
        for num_classes, stored, places in state["visits"]:
            columns = _restored(stored)
            # They came before any visit of the resumed run.
            columns["turn"] = columns["turn"] - columns["turn"].max() - 1
            share.visits.append(Visits(share.task, num_classes, columns, _restored(places)))
        return share


class Track:
    """Sums the labels' information for the log, and keeps rows for as long as their ids are beyond doubt."""

    def __init__(self, metrics: dict[Task, LabelInformationMetric], prior: Prior | None, is_empirical: bool) -> None:
        """`metrics` has one for each task that a batch may have. They are made beforehand, on the right device."""
        self._metrics, self._prior, self._is_empirical = metrics, prior, is_empirical
        self._start(None)

    def _start(self, task: Task | None) -> None:
        self.task = task
        self.no_rows: Reason | None = None
        self.cause: object = ""
        self.is_cut_out = self.has_own_ids = self.has_places = False
        self.shape: tuple[int, ...] = ()  # of a sample's logits in the first batch
        self.alignment = Alignment()
        self._metric = self._metrics[task or "multilabel"]
        self._pipeline: Pipeline[_Note] = Pipeline(self._prior, self._count)
        self.reset()

    def accepts(self, batch: Batch, ids: HeldIds | None) -> bool:
        """The first batch tells what kind to expect. Where steps differ, binary labels give way to classes."""
        if not batch.target.numel():  # as after shifting texts of one token
            return False
        if batch.task != self.task:
            if self.task == "multiclass":
                return False
            self._start(batch.task)
            self.has_own_ids, self.has_places, self.shape = ids is not None, batch.has_places, batch.logits.shape[1:]
        return True

    def add(self, batch: Batch, ids: HeldIds | None, draw: Draw | None) -> None:
        """Add a batch that it `accepts`, with the step's own ids if it gave any."""
        samples, is_whole = None, draw is not None and len(draw.indices) == len(batch)
        if self.has_own_ids != (ids is not None):
            self.stop_rows(Reason.BAD_IDS, ValueError("only some steps return ids"))
        elif ids is None and draw is None:
            self.stop_rows(Reason.NO_INDICES)
        elif batch.has_places != self.has_places or (ids is None and not is_whole):
            self.stop_rows(Reason.NOT_ONE_LABEL_EACH)
        elif self.has_places and self._is_empirical:
            self.stop_rows(Reason.EMPIRICAL_PLACES)
        elif ids is not None:
            samples = Samples(ids)
        elif draw is not None and self.no_rows is None:
            samples = Samples.drawn(draw, batch, self.alignment)
        batch.wants_predictions &= self.no_rows is None
        note = _Note(samples, is_whole and draw is not None and draw.padded)
        self._pipeline.add(batch, note)
        if note.padded:
            self._pipeline.flush()  # so that `_count` finds the repeat in the last row
        self._collect(wait=False)

    def stop_rows(self, reason: Reason, cause: object = "") -> None:
        if self.no_rows is None:
            self.no_rows, self.cause, self._open = reason, cause, OpenEpoch(self.alignment)

    def share(self) -> Share:
        self._collect(wait=True)
        metric = {name: _on_cpu(state) for name, state in self._metric.metric_state.items()}
        is_sure, pieces = self._open.ids_are_sure, self._open.pieces
        may_mix = self.is_cut_out and not is_sure
        return Share(
            self.task or "multiclass", self._outputs, metric, pieces, is_sure, self.no_rows, self._is_invalid, may_mix
        )

    def reset(self) -> None:
        self._metric.reset()
        self._open, self._outputs, self._is_invalid = OpenEpoch(self.alignment), 0, False

    def _count(self, batch: Batch, notes: list[_Note]) -> None:
        if notes[-1].padded:
            batch = batch[:-1]
        earlier, self._outputs = self._outputs, batch.logits.shape[1]
        if earlier and batch.task == "multilabel":
            check_same_outcomes(f"{earlier} tags", f"{self._outputs} tags")
        if self._metric.device != batch.logits.device:
            self._metric.to(batch.logits.device)
        if len(batch):
            self._metric.update(batch.logits, batch.target, parts=batch.parts)

    def _collect(self, wait: bool) -> None:
        for arrival in self._pipeline.arrivals(wait):
            self._is_invalid |= bool(arrival.columns["invalid"].any())
            if self.no_rows is None and not self._is_invalid:
                try:
                    self._open.add(arrival, [note.samples for note in arrival.notes if note.samples])
                except OutOfOrderError:
                    self.stop_rows(Reason.OUT_OF_ORDER)
                except InconsistentSamplesError as error:
                    self.stop_rows(Reason.CHANGING_SAMPLES, without_frames(error))


def _on_cpu(state: Any) -> Any:
    return [piece.cpu() for piece in state] if isinstance(state, list) else state.to("cpu", copy=True)


def _storable(table: Table) -> dict[str, torch.Tensor | list[str]]:
    return {
        name: list(map(str, each)) if each.dtype == object else torch.from_numpy(each) for name, each in table.items()
    }


def _restored(table: dict[str, torch.Tensor | list[str]]) -> Table:
    return {
        name: np.array(each, object) if isinstance(each, list) else each.numpy(force=True)
        for name, each in table.items()
    }
