"""Training, validation or test: steps go in, and at each epoch's end means and records come out."""

from typing import Any, NamedTuple

import numpy as np
import torch

from rational_info.callbacks.archive import Archive
from rational_info.callbacks.doubts import Doubt, Reason, without_frames
from rational_info.callbacks.losses import Listener
from rational_info.callbacks.run import Run
from rational_info.callbacks.step import Step
from rational_info.callbacks.track import Share, Track
from rational_info.labels.metric import LabelInformationMetric
from rational_info.recording.batch import Task
from rational_info.recording.fields import holds
from rational_info.recording.loaders import Tap
from rational_info.recording.recorder import PriorOption, Recorder, fixed_prior, is_empirical
from rational_info.recording.visits import InconsistentSamplesError

#: A loader's place among the stage's loaders; None for rows of several that cannot be told apart.
Loader = int | None
Shares = dict[Loader, list[Share]]

_IN_BITS = {"predictive", "residual", "total", "baseline"}


class Settings(NamedTuple):
    prior: PriorOption
    ignore_index: int | None
    task: Task = "multiclass"

    @property
    def tasks(self) -> set[Task]:
        """Those that a step may have. Binary labels need no declaring."""
        return {self.task, "multilabel"}

    def new_metric(self, task: Task) -> LabelInformationMetric:
        return LabelInformationMetric(self.prior, task=task, sync_on_compute=False)

    def new_recorder(self) -> Recorder:
        return Recorder(self.prior, task=self.task)


class Stage:
    """Every rank must call `gather`, `end_epoch` and `restore` alike, whatever went wrong on it."""

    def __init__(self, name: str, settings: Settings, run: Run) -> None:
        self.name, self.run, self.task = name, run, settings.task
        self.archives: dict[Loader, Archive] = {}
        self.latest_bits: dict[Loader, np.ndarray] = {}
        self.open_epoch: int | None = None
        self._settings, self._prior = settings, fixed_prior(settings.prior, settings.task)
        self._tracks: dict[Loader, Track] = {}
        self._resumed: Shares = {}
        self._loaders: Any = None
        self._taps: list[Tap | None] = []
        self._steps = self._steps_with_loss = 0
        self._has_failed = False

    def start(self, loaders: Any, taps: list[Tap | None], device: torch.device) -> None:
        """Prepare for a pass over the loaders, which may be new ones. `taps` has an entry for each."""
        self._loaders, self._taps = loaders, taps
        for loader in [*range(len(self._taps)), *([None] if len(self._taps) > 1 else [])]:
            if loader not in self._tracks:
                metrics = {task: self._settings.new_metric(task).to(device) for task in self._settings.tasks}
                self._tracks[loader] = Track(metrics, self._prior, is_empirical(self._settings.prior))

    def forget_loaders(self) -> None:
        self._loaders, self._taps = None, []

    def next_step(self, batch: Any, loader: int | None) -> tuple[Step, Listener]:
        places = range(len(self._taps)) if loader is None else [loader]
        draws = {place: tap.take() if (tap := self._taps[place]) else None for place in places}
        step, track, draw = Step(batch, draws, self._loaders), self._tracks[places[0]], draws[places[0]]
        if len(draws) == 1 and draw is not None and not track.has_own_ids:
            step.samples, step.had_places, step.had_shape = len(draw.indices), track.has_places, track.shape
        wants_predictions = len(draws) > 1 or track.no_rows is None
        heard = self.task if self.task in ("multilabel", track.task) else None
        return step, Listener(self._prior, wants_predictions, heard, step.arranged)

    def add(self, step: Step, listener: Listener, outputs: Any) -> None:
        self._steps += 1
        if listener.error is not None:
            self.fail(listener.error)
            return
        try:
            findings = step.findings(listener.calls, outputs, self._prior, self._settings.ignore_index, self.task)
            self._steps_with_loss += bool(findings)
            for finding in findings:
                track, draw = self._tracks[finding.loader], step.draws.get(finding.loader)  # type: ignore[arg-type]
                if not track.accepts(finding.batch, finding.ids):
                    continue
                if finding.bad_ids is not None:
                    track.stop_rows(Reason.BAD_IDS, finding.bad_ids)
                if not track.alignment.order_shown and draw is not None and draw.collated_in_order:
                    track.alignment.order_shown = holds(step.batch, finding.target)
                track.is_cut_out |= finding.is_cut_out
                track.add(finding.batch, finding.ids, draw)
                if track.no_rows is not None:
                    self.run.doubts.add(self.name, track.no_rows, track.cause)
        except Doubt as doubt:
            self._steps_with_loss += 1
            self.run.doubts.add(self.name, doubt.reason, doubt.detail)
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self._has_failed = True
        self.run.doubts.add(self.name, Reason.FAILED, error)

    def gather(self, with_rows: bool = True) -> Shares:
        """What all ranks have found in the open epoch."""
        mine = {}
        for loader, track in self._tracks.items():
            try:
                mine[loader] = share = track.share()
                share.visits = list(share.visits) if with_rows else []
                if track.no_rows is not None:
                    self.run.doubts.add(self.name, track.no_rows, track.cause)
            except Exception as error:
                self.fail(error)
        gathered = self.run.gather((mine, self._has_failed))
        shares = {loader: list(resumed) for loader, resumed in self._resumed.items()}
        for theirs, _ in gathered:
            for loader, share in theirs.items():
                shares.setdefault(loader, []).append(share)
        if any(share.is_invalid for each in shares.values() for share in each):
            self.run.doubts.add(self.name, Reason.BAD_VALUES)
        if any(has_failed for _, has_failed in gathered):
            return {loader: [Share(is_invalid=True)] for loader in shares}
        return shares

    def means(self, shares: Shares) -> dict[str, float]:
        """The figures to log: over all loaders that have the same classes, and for each of several."""
        valid = {
            loader: [share for share in each if share.outputs]
            for loader, each in shares.items()
            if not any(share.is_invalid for share in each)
        }
        groups = {"": [share for each in valid.values() for share in each]} if len(valid) == len(shares) else {}
        if len(self._taps) > 1:
            for loader, each in valid.items():
                if loader is not None and not any(share.may_mix_loaders for share in each):
                    groups[f"/dataloader_idx_{loader}"] = each
        means = {}
        for suffix, group in groups.items():
            if len({(share.task, share.outputs) for share in group}) == 1:
                metric = self._settings.new_metric(group[0].task)
                for share in group:
                    metric.merge_state(share.metric)
                metric._update_count = len(group)  # or torchmetrics warns that it has seen nothing
                if not (values := metric.compute())["negative_fraction"].isnan():  # every label may be ignored
                    for name, value in values.items():
                        means[f"{self.name}/{name}{'_bits' * (name in _IN_BITS)}{suffix}"] = float(value)
        return means

    def end_epoch(self, keep_rows: bool = True) -> dict[str, float]:
        """Enter the open epoch in the records, and return its means."""
        epoch, self.open_epoch = self.open_epoch, None
        assert epoch is not None
        if self._steps and not self._steps_with_loss and not self._has_failed:
            self.run.doubts.add(self.name, Reason.NO_LOSS)
        shares, means = self.gather(), {}
        self._resumed, self.latest_bits, self._has_failed = {}, {}, False
        self._steps = self._steps_with_loss = 0
        with self.run.doubts.instead_of_errors(self.name):
            for track in self._tracks.values():
                track.reset()
            means = self.means(shares)
            for loader, each in shares.items():
                if keep_rows and not any(share.is_invalid for share in each):
                    self._keep_rows(loader, each, epoch)
        return means

    def state_dict(self) -> dict[str, Any]:
        return {"archives": [(loader, archive.state_dict()) for loader, archive in self.archives.items()]}

    def open_state_dict(self) -> dict[str, Any]:
        shares = [(loader, [share.state_dict() for share in each]) for loader, each in self.gather().items()]
        return {"open_epoch": self.open_epoch, "shares": shares}

    def restore(self, state: dict[str, Any]) -> None:
        for loader, saved in state["archives"]:
            self._archive(loader).restore(saved, self.run)
        self.open_epoch = state.get("open_epoch")
        self._resumed = {loader: list(map(Share.from_state_dict, each)) for loader, each in state.get("shares", [])}

    def _keep_rows(self, loader: Loader, shares: list[Share], epoch: int) -> None:
        pieces = [piece for share in shares for piece in share.visits]
        for share in shares:
            share.visits.clear()  # so that the pieces are freed once they are joined
        reason, cause = next((share.no_rows for share in shares if share.no_rows), None), None
        if pieces and reason is None:
            if not any(share.ids_are_sure for share in shares):
                self.run.doubts.add(self.name, Reason.OUT_OF_ORDER)  # a later epoch may yet show it
                return
            archive = self._archive(loader)
            try:
                self.latest_bits[loader] = archive.add(pieces, epoch, self.run)["predictive"]
            except InconsistentSamplesError as error:
                reason, cause = Reason.CHANGING_SAMPLES, without_frames(error)
                archive.withdraw_a_lone_epoch(self.run)
        if reason is not None:
            self.run.doubts.add(self.name, reason, cause)
            if loader in self._tracks:
                self._tracks[loader].stop_rows(reason)

    def _archive(self, loader: Loader) -> Archive:
        if loader not in self.archives:
            name = self.name if loader == 0 else f"{self.name}_{'joined' if loader is None else loader}"
            self.archives[loader] = Archive(name, self._settings.new_recorder)
        return self.archives[loader]
