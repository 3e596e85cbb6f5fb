"""The stages of one call of `Trainer.train`, and what its checkpoints hold of them."""

from typing import Any

import torch

from rational_info.callbacks.doubts import Reason
from rational_info.callbacks.memorization import Memorization
from rational_info.callbacks.run import Run
from rational_info.callbacks.stage import Settings, Stage
from rational_info.files import replacing

_STATE_FILE, _STATE_VERSION = "label_information.pt", 1


class Fit:
    """Every rank must make the same calls."""

    def __init__(self, settings: Settings, run: Run, epoch: int) -> None:
        self._settings, self._run = settings, run
        self.train = Stage("train", settings, run)
        self.stages = {"train": self.train}
        self.epoch = self._next_epoch = epoch  # the latest to begin
        self._trained: float | None = None
        self._datasets: dict[str, object] = {}
        self._memorization: dict[str, Memorization] = {}
        self._evaluated_at: dict[str, int] = {}

    def begin_epoch(self) -> dict[str, float]:
        """Returns the means of a checkpoint's epoch, if that has turned out to be complete."""
        self.epoch, self._next_epoch = self._next_epoch, self._next_epoch + 1
        means = {} if self.train.open_epoch == self.epoch else self.end_epoch()
        self.train.open_epoch = self.epoch
        return means

    def end_epoch(self) -> dict[str, float]:
        if self.train.open_epoch is None:
            return {}
        means = self.train.end_epoch()
        self._trained = means.get("train/predictive_bits")
        return means

    def begin_evaluation(self, name: str, dataset: Any) -> Stage | None:
        """The stage that it continues. None for another dataset than that which the name first stood for."""
        identity = getattr(dataset, "_fingerprint", None) or id(dataset)  # `datasets` are copied for each evaluation
        if self._datasets.setdefault(name, identity) != identity:
            return None
        stage = self._stage(name)
        if stage.open_epoch is not None:  # an error cut the last one short
            stage.end_epoch(keep_rows=False)
        stage.open_epoch = self.epoch
        return stage

    def end_evaluation(self, name: str, step: int) -> dict[str, float]:
        """A resumed run may repeat the evaluation that its checkpoint came after."""
        means = self.stages[name].end_epoch(keep_rows=self._evaluated_at.get(name) != step)
        self._evaluated_at[name] = step
        memorization = self._memorization.setdefault(name, Memorization())
        memorization.trained = self._trained
        return means | memorization.signal(self.train, name, means)

    def save(self, checkpoint: str) -> None:
        """Where the records are and how far they have come, with the rows of an unfinished epoch."""
        with self._run.doubts.instead_of_errors("train", Reason.NOT_SAVED):
            unfinished = {} if self.train.open_epoch is None else self.train.open_state_dict()
            if self._run.writes:
                stages = {name: stage.state_dict() for name, stage in self.stages.items()}
                stages["train"] |= unfinished
                best = {name: each.best for name, each in self._memorization.items()}
                state = {"stages": stages, "best": best, "evaluated_at": self._evaluated_at, "trained": self._trained}
                with replacing(f"{checkpoint}/{_STATE_FILE}") as file:
                    torch.save({"version": _STATE_VERSION} | state, file)

    def restore(self, checkpoint: str | None) -> None:
        (state,) = self._run.from_rank_zero("train", lambda: [_read(f"{checkpoint}/{_STATE_FILE}")])
        if state is None:
            return
        self._trained, self._evaluated_at = state["trained"], state["evaluated_at"]
        self._memorization = {name: Memorization(best) for name, best in state["best"].items()}
        for name, saved in state["stages"].items():
            with self._run.doubts.instead_of_errors(name, Reason.NOT_RESTORED):
                self._stage(name).restore(saved)

    def _stage(self, name: str) -> Stage:
        if name not in self.stages:
            self.stages[name] = Stage(name, self._settings, self._run)
        return self.stages[name]


def _read(path: str) -> dict[str, Any]:
    state = torch.load(path, weights_only=True)
    if state["version"] != _STATE_VERSION:
        raise ValueError(f"{path} has version {state['version']}; upgrade rational-info to continue it.")
    return state
