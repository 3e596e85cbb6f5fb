"""Deciding which logits, labels and ids one step stands for, and which loader they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from rational_info.callbacks.doubts import RETURN_TASK, Doubt, Reason, without_frames
from rational_info.callbacks.losses import Call
from rational_info.labels.prior import Prior
from rational_info.recording.batch import IGNORED, Batch, Task, checked
from rational_info.recording.fields import holds, leaves
from rational_info.recording.ids import HeldIds
from rational_info.recording.loaders import Draw
from rational_info.recording.recorder import one_row_per_id


class Finding(NamedTuple):
    loader: int | None  # None where the rows of several loaders cannot be told apart
    batch: Batch
    target: Tensor  # as the step held it
    ids: HeldIds | None = None
    bad_ids: Exception | None = None
    is_cut_out: bool = False  # of one loss over several loaders


@dataclass(slots=True)
class Step:
    """A batch about to be stepped on: the draw of each loader that has a part in it."""

    batch: Any
    draws: dict[int, Draw | None]
    loaders: Any  # as they were given: one, or a collection
    samples: int = 0  # how many a loss's rows are to be shared among; 0 to leave the rows as they are
    had_places: bool = False
    had_shape: tuple[int, ...] = ()  # of a sample's logits in the first batch

    def arranged(self, batch: Batch) -> Batch:
        """With a row for each sample, where its rows may be flattened places. The labels' check shows if they are."""
        rows, samples = batch.logits.shape[0], self.samples
        if (rows == samples and not self.had_places) or not samples or not rows or rows % samples:
            return batch
        shape = 1, *self.had_shape
        if samples == 1 and batch.task == "multilabel" and _squeezed(shape) == _squeezed(batch.logits.shape) != []:
            return replace(batch, logits=batch.logits.reshape(shape), target=batch.target.reshape(shape))
        if batch.logits.ndim > 2 or (batch.task == "multilabel" and batch.logits.shape[1] > 1):
            return batch
        tensors = [leaf for _, leaf in leaves(self.batch) if isinstance(leaf, Tensor) and not leaf.is_nested]
        masks = [leaf for leaf in tensors if leaf.ndim > 2 and len(leaf) == samples and leaf.numel() == rows]
        if not masks:
            return batch.unflattened((samples, rows // samples))
        mask = next((mask for mask in masks if holds(mask, batch.target)), masks[-1])
        return batch.unflattened((samples, *(mask[:, 0] if mask.shape[1] == 1 else mask).shape[1:]))

    def findings(
        self, calls: list[Call], outputs: Any, prior: Prior | None, ignore_index: int | None, task: Task
    ) -> list[Finding]:
        returned = outputs if isinstance(outputs, Mapping) else {}
        loader = next(iter(self.draws)) if len(self.draws) == 1 else None
        if returned.get("logits") is not None and returned.get("target") is not None:
            finding = self._returned(loader, returned, calls, prior, ignore_index, task)
        elif not calls:
            return []
        elif loader is None and returned.get("ids") is None and (findings := self._loss_of_each_loader(calls)):
            return findings
        else:
            call = _the_one(calls)
            finding = Finding(loader, call.batch, call.target)
            if returned.get("ids") is not None:
                finding = _with_ids(finding, call, returned["ids"], prior)
        return self._split(finding) if loader is None and finding.ids is None else [finding]

    def _returned(
        self,
        loader: int | None,
        returned: Mapping,
        calls: list[Call],
        prior: Prior | None,
        ignore_index: int | None,
        task: Task,
    ) -> Finding:
        logits, target, ids = returned["logits"], returned["target"], returned.get("ids")
        task = _task_of(returned, calls, task)
        if ignore_index is None:
            indices = {call.batch.ignore_index for call in calls}
            ignore_index = indices.pop() if len(indices) == 1 else IGNORED
        try:
            if task == "multiclass" and isinstance(target, Tensor) and target.is_floating_point():
                ignore_index = IGNORED
            if task == "multiclass" and isinstance(logits, Tensor) and (logits.ndim < 2 or logits.shape[1] < 2):
                raise ValueError(
                    f"logits of shape {tuple(logits.shape)} do not have a column for each class. {RETURN_TASK}"
                )
            batch = Batch(*checked(logits, target, ignore_index, task), ignore_index, task)
        except (TypeError, ValueError) as error:
            raise Doubt(Reason.BAD_VALUES, error) from None

        bad_ids = None
        if ids is None:
            batch = self.arranged(batch)
        else:
            try:
                ids, batch = one_row_per_id(ids, batch)
            except (TypeError, ValueError) as error:
                ids, bad_ids = None, without_frames(error)
        batch.first_place, batch.means_only = returned.get("first_place"), returned.get("means_only")
        heard = calls[-1].batch if calls and calls[-1].is_of(logits, target) else None
        if heard is None or not heard.can_replace(batch):
            heard = batch.held(prior)
        return Finding(loader, heard, target, ids, bad_ids)

    def _loss_of_each_loader(self, calls: list[Call]) -> list[Finding]:
        """Where every loss is on the labels of one loader's part of the batch."""
        parts = _parts(self.loaders, self.batch)
        groups: dict[int, list[Call]] = {}
        for call in calls:
            owners = [index for index, part in enumerate(parts) if holds(part, call.target)]
            if len(owners) != 1:
                return []
            groups.setdefault(owners[0], []).append(call)
        chosen = {index: _the_one(group) for index, group in groups.items()}
        return [Finding(index, call.batch, call.target) for index, call in chosen.items()]

    def _split(self, finding: Finding) -> list[Finding]:
        """One loss over the loaders' batches joined end to end. The check of the labels shows whether they were."""
        sizes = {index: len(draw.indices) for index, draw in self.draws.items() if draw is not None}
        if sum(sizes.values()) != len(finding.batch):
            return [finding]
        findings, start = [], 0
        for index, size in sizes.items():
            findings.append(finding._replace(loader=index, batch=finding.batch[start : start + size], is_cut_out=True))
            start += size
        return findings


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    """A step's `squeeze()` also takes the first axis of a last batch with one sample."""
    return [size for size in shape if size != 1]


def _the_one(calls: list[Call]) -> Call:
    """Our loss, which the user chose, counts before PyTorch's."""
    candidates = calls if len(calls) == 1 else [call for call in calls if call.ours]
    if len(candidates) != 1:
        raise Doubt(Reason.SEVERAL_LOSSES)
    return candidates[0]


def _task_of(returned: Mapping, calls: list[Call], declared: Task) -> Task:
    """As the step or the callback declares it, or as the step's loss on as many labels does."""
    if isinstance(named := returned.get("task"), str) and named == "multilabel":
        return "multilabel"
    sizes = {each.numel() for each in (returned["logits"], returned["target"]) if isinstance(each, Tensor)}
    is_binary = any(call.batch.task == "multilabel" and sizes == {call.target.numel()} for call in calls)
    return "multilabel" if is_binary else declared


def _with_ids(finding: Finding, call: Call, ids: Any, prior: Prior | None) -> Finding:
    """With an id for each label, a batch that was held with a row for each sample is held again."""
    batch = call.batch
    try:
        if call.logits is None and batch.logits.shape[0] != len(call.target):
            raise ValueError("with flattened labels, also return logits and target.")
        if call.logits is None or (batch.logits.shape == call.logits.shape and getattr(ids, "ndim", 1) <= 1):
            return finding._replace(ids=one_row_per_id(ids, batch)[0])
        pair = checked(call.logits, call.target, batch.ignore_index, batch.task)
        ids, batch = one_row_per_id(ids, Batch(*pair, batch.ignore_index, batch.task, None, batch.log_probabilities))
        return finding._replace(ids=ids, batch=batch.held(prior))
    except (TypeError, ValueError) as error:
        return finding._replace(bad_ids=without_frames(error))


def _parts(loaders: Any, batch: Any) -> list:
    """Each loader's part of a combined batch, which is nested as the loaders are. None once a hook has changed that."""
    if isinstance(loaders, Mapping):
        is_alike = isinstance(batch, Mapping)
        pairs = [(loader, batch.get(key) if is_alike else None) for key, loader in loaders.items()]
    elif isinstance(loaders, list | tuple):
        is_alike = isinstance(batch, list | tuple) and len(batch) == len(loaders)
        pairs = [(loader, batch[index] if is_alike else None) for index, loader in enumerate(loaders)]
    else:
        return [batch]
    return [part for loader, inner in pairs for part in _parts(loader, inner)]
