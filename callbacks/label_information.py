"""The Lightning callback."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from rational_info.callbacks.archive import Archive
from rational_info.callbacks.doubts import Doubts, Reason
from rational_info.callbacks.framework import Callback, CombinedLoader
from rational_info.callbacks.handover import Handover
from rational_info.callbacks.histograms import log_histogram
from rational_info.callbacks.losses import Listener, observe_our_losses
from rational_info.callbacks.memorization import Memorization
from rational_info.callbacks.run import Run
from rational_info.callbacks.stage import Settings, Stage
from rational_info.callbacks.step import Step
from rational_info.recording.batch import Task
from rational_info.recording.loaders import Tap
from rational_info.recording.record import Record
from rational_info.recording.recorder import PriorOption, fixed_prior

_STATE_VERSION = 1
_STAGES = ("train", "val", "test")
_STEPS = ("training_step", "validation_step", "test_step")


class LabelInformationCallback(Callback):
    """Logs the partition of the labels' information, and records it for every sample in every epoch.

    It finds the logits and labels in the step's cross entropy, over classes or binary, and the samples through the
    loader's sampler. A sample may have one label, tags, tokens or pixels. A step may return `logits`, `target` and
    `ids` instead. Where it cannot be sure, it warns once and records nothing.

    At each epoch's end it logs, under `train/`, `val/` and `test/`: `predictive_bits`, `residual_bits`,
    `total_bits`, `baseline_bits`, `negative_fraction` and `predictive_fraction`. `val/memorization_bits` is what
    the training labels have gained since the validation labels last did.

    Args:
        prior: None for uniform, probabilities (K,), or "empirical" for the label frequencies of each epoch.
        task: "multilabel" makes the prior each tag's probability, and passes over any cross entropy but a binary
            one. A step that has only a binary one needs no such word.
        ignore_index: The index that stands for no label in a `target` that the step returns. By default, that of
            the step's loss, or else -100.
    """

    def __init__(
        self, prior: PriorOption = None, *, task: Task = "multiclass", ignore_index: int | None = None
    ) -> None:
        fixed_prior(prior, task)
        self._settings = Settings(prior, ignore_index, task)
        self._handover = Handover()
        self._forget()

    def _forget(self) -> None:
        self._doubts = Doubts()
        self._run: Run | None = None
        self._trainer_state: Any = None  # that of the run's trainer
        self._nested = 0  # runs under way that a hook has started with this same callback; they are left out
        self._fit: dict[str, Stage] = {}
        self._running: dict[str, Stage] = {}
        self._latest: dict[str, Stage] = {}  # those that `record` answers from
        self._expected: tuple[Stage, Step, Listener] | None = None
        self._undo = ExitStack()
        self._taps: list[Tap] = []
        self._observes_losses = False
        self._memorization = Memorization()
        self._validated_at: list[int] | None = None  # epoch and step
        self._resumed_validation: list[int] | None = None

    def record(self, stage: Literal["train", "val", "test"] = "train", loader: int | None = None) -> Record:
        """The record of a stage's finished epochs: those of the latest `fit`, `validate` or `test` that ran it.

        Args:
            stage: "train", "val" or "test".
            loader: Which of the stage's loaders, counted from 0. By default, the first that has a record.
        """
        if folder := self._folder_of_a_child(stage, loader):
            return Record.load(folder)
        return self._archive(stage, loader).recorder.record()

    def folder(self, stage: Literal["train", "val", "test"] = "train", loader: int | None = None) -> str | None:
        """Where that record is saved, for `Record.load`, pandas or DuckDB. None on ranks that save nothing."""
        if folder := self._folder_of_a_child(stage, loader):
            return folder
        saved = self._archive(stage, loader).folder
        return saved.location if saved else None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._run is not None and self._trainer_state.status == "running":
            self._nested += 1
        if self._nested or stage == "predict":
            return
        self._detach()
        log_folder = None if trainer.fast_dev_run else partial(_log_folder, trainer)
        self._run = run = Run(self._doubts, log_folder, trainer.global_rank, trainer.world_size)
        self._trainer_state = trainer.state
        if stage == "fit" and not (self._fit and (trainer.global_step or trainer.current_epoch)):
            self._start_fit(run)
        if stage == "fit":
            self._running = self._fit
        else:
            name = "test" if stage == "test" else "val"
            self._running = {name: Stage(name, self._settings, run)}
        for each in self._running.values():
            each.run = run
        self._latest |= self._running
        self._replace(trainer.strategy, "process_dataloader", self._tap)
        for step in _STEPS:
            self._replace(trainer.strategy, step, self._observe)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._leave()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self._run is not None and not self._nested:
            self._run.is_alone = True
        self._leave()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("train", trainer, pl_module, trainer.train_dataloader)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("train", trainer, pl_module, trainer.train_dataloader)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("val", trainer, pl_module, trainer.val_dataloaders)

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("test", trainer, pl_module, trainer.test_dataloaders)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._expect("train", trainer, batch, None)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._expect("val", trainer, batch, dataloader_idx)

    def on_test_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._expect("test", trainer, batch, dataloader_idx)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(pl_module, self._end_epoch("train", trainer))

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._ignores("val", trainer):
            return
        if self._running is not self._fit:
            self._log(pl_module, self._end_epoch("val", trainer, is_last=True))
            return
        # A resumed run may repeat the validation that its checkpoint came after.
        position, repeated = [trainer.current_epoch, trainer.global_step], self._resumed_validation
        self._validated_at, self._resumed_validation = position, None
        means = self._end_epoch("val", trainer, keep_rows=position != repeated)
        self._log(pl_module, means | self._memorization.signal(self._fit["train"], "val", means))

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(pl_module, self._end_epoch("test", trainer, is_last=True))

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if self._nested:
            return
        self._end_epoch("train", trainer)  # that of a checkpoint after which nothing was left to run
        for stage in self._fit.values():
            self._log_histograms(stage, trainer, is_new=False, is_last=True)

    def state_dict(self) -> dict[str, Any]:
        """Where the fit's records are and how far they had come. Their rows are in the log folder."""
        stages = {name: stage.state_dict() for name, stage in self._fit.items()}
        state = {"stages": stages, "validated_at": self._validated_at, "best": self._memorization.best}
        return {"version": _STATE_VERSION} | state if stages else {}

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """In mid-epoch, add the epoch's rows so far: this hook, unlike `state_dict`, is sure to run on every rank."""
        if self._fit and self._fit["train"].open_epoch is not None:
            checkpoint["callbacks"][self.state_key]["stages"]["train"] |= self._fit["train"].open_state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Only a fit resumes: a checkpoint loaded to validate or test leaves the records alone."""
        if self._run is None or self._running is not self._fit or self._nested:
            return
        self._start_fit(self._run)
        self._running = self._fit
        self._latest |= self._fit
        if (version := state_dict.get("version")) != _STATE_VERSION:
            cause = ValueError(f"the checkpoint's state has version {version}; upgrade rational-info to continue it.")
            self._doubts.add("train", Reason.NOT_RESTORED, cause)
            return
        self._memorization.best, self._validated_at = state_dict.get("best"), state_dict.get("validated_at")
        self._resumed_validation = self._validated_at
        for name, stage in self._fit.items():
            with self._doubts.instead_of_errors(name, Reason.NOT_RESTORED):
                stage.restore(state_dict["stages"][name])
            self._hand_over(stage)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as in a spawned process, starts with no run of its own."""
        return {"_settings": self._settings, "_handover": self._handover}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def _start_fit(self, run: Run) -> None:
        self._fit = {name: Stage(name, self._settings, run) for name in ("train", "val")}
        self._memorization = Memorization()
        self._validated_at = self._resumed_validation = None

    def _replace(self, strategy: Any, name: str, wrapper: Callable) -> None:
        """Lightning has no hook for a loader on its way in, nor one that encloses a step and nothing else."""
        earlier = vars(strategy).get(name)
        setattr(strategy, name, partial(wrapper, getattr(strategy, name)))
        self._undo.callback(lambda: setattr(strategy, name, earlier) if earlier else vars(strategy).pop(name, None))

    def _ignores(self, name: str, trainer: Any) -> bool:
        return self._nested > 0 or (name == "val" and trainer.sanity_checking)

    def _leave(self) -> None:
        if self._nested:
            self._nested -= 1
        else:
            self._detach()

    def _detach(self) -> None:
        self._undo.close()
        self._keep_taps([])
        for stage in self._running.values():
            stage.forget_loaders()
        self._run, self._expected, self._observes_losses = None, None, False

    def _tap(self, process: Callable, loader: Any) -> Any:
        loader = process(loader)
        with self._doubts.instead_of_errors("loader", Reason.NO_INDICES):
            if Tap.fits(loader):
                self._taps.append(Tap(loader))
        return loader

    def _keep_taps(self, loaders: Any) -> None:
        """Give the other loaders back as they were, which also frees those that a reload has replaced."""
        in_use = [Tap.of(loader) for loader in CombinedLoader(loaders).flattened] if self._taps else []
        for tap in self._taps:
            if tap not in in_use:
                tap.remove()
        self._taps = [tap for tap in self._taps if tap in in_use]

    def _start(self, name: str, trainer: Any, pl_module: Any, loaders: Any) -> None:
        if self._ignores(name, trainer):
            return
        stage = self._running[name]
        if stage.open_epoch not in (None, trainer.current_epoch):
            self._end_epoch(name, trainer)  # that of a checkpoint, which Lightning does not end again
        stage.open_epoch = trainer.current_epoch  # even on a rank that will get no batch, since the others wait for it
        try:
            self._keep_taps([trainer.train_dataloader, trainer.val_dataloaders, trainer.test_dataloaders])
            stage.start(loaders, [Tap.of(each) for each in CombinedLoader(loaders).flattened], pl_module.device)
            if not self._observes_losses:  # no sooner, since `configure_model` may create them
                for handle in observe_our_losses(pl_module):
                    self._undo.callback(handle.remove)
                self._observes_losses = True
        except Exception as error:
            stage.fail(error)

    def _expect(self, name: str, trainer: Any, batch: Any, loader: int | None) -> None:
        if self._ignores(name, trainer):
            return
        stage = self._running[name]
        if stage.open_epoch is None:
            stage.open_epoch = trainer.current_epoch
        try:
            self._expected = stage, *stage.next_step(batch, loader)
        except Exception as error:
            stage.fail(error)

    def _observe(self, run_step: Callable, *args: Any, **kwargs: Any) -> Any:
        """Of the several evaluations that an optimizer such as L-BFGS makes, only the first precedes its update."""
        if self._expected is None:
            return run_step(*args, **kwargs)
        (stage, step, listener), self._expected = self._expected, None
        with listener:
            outputs = run_step(*args, **kwargs)
        stage.add(step, listener, outputs)
        return outputs

    def _end_epoch(self, name: str, trainer: Any, keep_rows: bool = True, is_last: bool = False) -> dict[str, float]:
        if self._ignores(name, trainer) or (stage := self._running[name]).open_epoch is None:
            return {}
        self._expected = None
        means = stage.end_epoch(keep_rows)
        self._hand_over(stage)
        self._log_histograms(stage, trainer, is_new=True, is_last=is_last)
        return means

    def _log(self, pl_module: Any, means: dict[str, float]) -> None:
        with self._doubts.instead_of_errors("logging"):
            # All ranks have the same means: `sync_dist` quiets a warning, and `rank_zero_only` spares the exchange.
            options = {"sync_dist": True, "rank_zero_only": True, "batch_size": 1, "add_dataloader_idx": False}
            pl_module.log_dict(dict(sorted(means.items())), **options)

    def _log_histograms(self, stage: Stage, trainer: Any, is_new: bool, is_last: bool) -> None:
        for loader, bits in stage.latest_bits.items() if stage.run.writes else ():
            archive = stage.archives[loader]
            name, count = f"{archive.name}/predictive_histogram", len(archive.epochs)
            for logger in trainer.loggers:
                with self._doubts.instead_of_errors(stage.name, Reason.NO_HISTOGRAM):
                    log_histogram(logger, name, bits, trainer.global_step, count, is_new, is_last)

    def _hand_over(self, stage: Stage) -> None:
        if stage.run.writes:
            with self._doubts.instead_of_errors(stage.name, Reason.NOT_SAVED):
                folders = {loader: each.folder.location for loader, each in stage.archives.items() if each.folder}
                self._handover.write(stage.name, folders)

    def _folder_of_a_child(self, stage: str, loader: int | None) -> str | None:
        if stage in self._latest and not self._handover.is_parent:
            return None  # the note may be a sibling's
        return _choose(self._handover.read().get(stage, {}), loader)

    def _archive(self, stage: str, loader: int | None) -> Archive:
        if stage not in _STAGES:
            raise ValueError(f"stage must be one of {_STAGES}, not {stage!r}.")
        archives = self._latest[stage].archives if stage in self._latest else {}
        if archive := _choose({key: each for key, each in archives.items() if each.epochs}, loader):
            return archive
        which = stage if loader is None else f"{stage} loader {loader}"
        why = "\n".join(self._doubts.messages.values()) or "No epoch of it has ended under this callback."
        raise LookupError(f"There is no record of {which}. {why}")


def _log_folder(trainer: Any) -> str:
    """The folder that Lightning's checkpoints go under by default."""
    if (logger := trainer.logger) is None:
        return trainer.default_root_dir
    return logger.log_dir or f"{logger.save_dir or trainer.default_root_dir}/{logger.name}/{logger.version}"


def _choose(by_loader: dict[int | None, Any], loader: int | None) -> Any:
    if loader is None and None not in by_loader:
        loader = min(by_loader, default=None)  # type: ignore[type-var]
    return by_loader.get(loader)
