"""The callback for Hugging Face's `Trainer`."""

import inspect
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

try:
    import accelerate  # noqa: F401
    from transformers import Trainer, TrainerCallback
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"TrainerInformationCallback needs the package {error.name}. "
        'In a clone of rational-info, run: pip install ".[transformers]"',
        name=error.name,
    ) from error

from rational_info.callbacks.archive import Archive
from rational_info.callbacks.doubts import Doubts
from rational_info.callbacks.hugging_face.fit import Fit
from rational_info.callbacks.hugging_face.steps import WORDING, Pass
from rational_info.callbacks.run import Run
from rational_info.callbacks.stage import Settings, Stage
from rational_info.recording.batch import Task
from rational_info.recording.record import Record
from rational_info.recording.recorder import PriorOption, fixed_prior

# `push_to_hub` uploads the output folder but for names like this one, and a record holds the data's labels.
_PRIVATE = "_records"


class TrainerInformationCallback(TrainerCallback):
    """Logs the partition of the labels' information, and records it for every sample in every epoch.

    It serves sequence classification, single-label or multi-label, token classification and language models. Ids are
    indices into the dataset, and a token's place is its index in the sample's `input_ids`, whatever the padding and
    the shift. Where it cannot be sure, it warns once and records nothing.

    It logs `predictive_bits`, `residual_bits`, `total_bits`, `baseline_bits`, `negative_fraction` and
    `predictive_fraction` at each epoch's end, and adds them to each evaluation's metrics, as `eval_predictive_bits`
    and so on. `eval_memorization_bits` is what the training labels have gained since the evaluation's last did.

    Args:
        prior: None for uniform, probabilities (K,), or "empirical" for the label frequencies of each epoch.
        task: "multilabel" declares binary labels or tags, and makes the prior each tag's probability. Otherwise the
            model's config says what its labels are.
    """

    def __init__(self, prior: PriorOption = None, *, task: Task = "multiclass") -> None:
        fixed_prior(prior, task)
        self._settings = Settings(prior, None, task)
        self._doubts = Doubts(type(self).__name__, WORDING)
        self._fit: Fit | None = None
        self._pass: Pass | None = None
        self._latest: dict[str, Stage] = {}

    def record(self, stage: str = "train") -> Record:
        """The record of a stage's finished epochs: those of the latest `train`, `evaluate` or `predict` that ran it.

        Args:
            stage: "train", or the prefix of an evaluation's metrics: "eval", "test", or "eval_name" for one of several.
        """
        return self._archive(stage).recorder.record()

    def folder(self, stage: str = "train") -> str | None:
        """Where that record is saved, for `Record.load`, pandas or DuckDB. None on ranks that save nothing."""
        saved = self._archive(stage).folder
        return saved.location if saved else None

    def on_init_end(self, *_: Any, **__: Any) -> None:
        with self._doubts.instead_of_errors("setup"):
            self._attach(_caller()["self"])

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._fit = self._pass = None
        self._doubts = Doubts(type(self).__name__, WORDING)
        with self._doubts.instead_of_errors("setup"):
            caller = _caller()
            self._attach(trainer := caller["self"])
            run = self._run(trainer, caller.get("trial"))
            self._fit = fit = Fit(self._settings, run, int(state.epoch or 0))
            if state.global_step:
                fit.restore(caller.get("resume_from_checkpoint"))
            self._latest = dict(fit.stages)

    def on_epoch_begin(self, args: Any, *_: Any, train_dataloader: Any = None, **__: Any) -> None:
        if self._fit is not None:
            self._log(self._fit.begin_epoch())
            self._pass = Pass(self._fit.train, train_dataloader, args.device)

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        if self._pass is not None:
            self._pass.close()
            self._pass = None
        if self._fit is not None:
            self._log(self._fit.end_epoch())

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.on_epoch_end()  # that of a checkpoint after which nothing was left to run
        self._fit = None

    def __reduce__(self) -> tuple:
        """A copy, as in a trial's process, starts with no run of its own."""
        return partial(type(self), self._settings.prior, task=self._settings.task), ()

    def _attach(self, trainer: Trainer) -> None:
        """No event shows a batch or encloses a step, nor comes before an evaluation or a checkpoint."""
        wrappers: dict[str, Callable] = {
            "get_batch_samples": self._fetch,
            "training_step": partial(self._step, True),
            "prediction_step": partial(self._step, False),
            "evaluation_loop": self._evaluate,
            "_save_checkpoint": self._save,
        }
        attached = vars(trainer).setdefault("_information_callbacks", [])
        if self not in attached:
            attached.append(self)
            for name, wrapper in wrappers.items():
                setattr(trainer, name, _Wrapped(self, wrapper, trainer, name, vars(trainer).get(name)))

    def _fetch(self, _: Trainer, fetch: Callable, /, epoch_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        with self._pass.fetching(epoch_iterator) if self._pass else nullcontext():
            return fetch(epoch_iterator, *args, **kwargs)

    def _step(
        self, trains: bool, trainer: Trainer, step: Callable, /, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self._pass is None or trains != (self._pass.stage.name == "train"):
            return step(model, inputs, *args, **kwargs)
        with self._pass.observing(model, inputs, trainer.label_names):
            return step(model, inputs, *args, **kwargs)

    def _evaluate(self, trainer: Trainer, loop: Callable, /, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        prefix, fit = kwargs.get("metric_key_prefix", "eval"), self._fit if trainer.is_in_train else None
        name = "eval_train" if prefix == "train" else prefix
        stage = fit.begin_evaluation(name, getattr(dataloader, "dataset", None)) if fit else None
        if stage is None:
            fit, stage = None, Stage(name, self._settings, self._run(trainer))
            stage.open_epoch = 0
        training, self._pass = self._pass, (evaluation := Pass(stage, dataloader, trainer.args.device))
        try:
            output = loop(dataloader, *args, **kwargs)
        finally:
            evaluation.close()
            self._pass = training
        means = fit.end_evaluation(name, trainer.state.global_step) if fit else stage.end_epoch()
        self._latest[name] = stage
        if trainer.state.is_hyper_param_search:  # whose default objective is the sum of all metrics
            self._log(means, f"{prefix}_")
        elif output.metrics is not None:
            output.metrics.update(_named(means, f"{prefix}_") | output.metrics)
        return output

    def _save(self, trainer: Trainer, save: Callable, /, model: Any, trial: Any, *args: Any, **kwargs: Any) -> Any:
        """First, so that no checkpoint is complete without it."""
        if self._fit is not None:
            self._fit.save(f"{trainer._get_output_dir(trial)}/checkpoint-{trainer.state.global_step}")
        return save(model, trial, *args, **kwargs)

    def _run(self, trainer: Trainer, trial: Any = None) -> Run:
        args = trainer.args
        return Run(
            self._doubts, lambda: f"{trainer._get_output_dir(trial)}/{_PRIVATE}", args.process_index, args.world_size
        )

    def _log(self, means: dict[str, float], prefix: str = "") -> None:
        if means:
            with self._doubts.instead_of_errors("logging"):
                trainer = _caller()["self"]
                was_due = trainer.control.should_log  # which any entry would call off
                trainer.log(_named(means, prefix))
                trainer.control.should_log = was_due

    def _archive(self, stage: str) -> Archive:
        recorded = {name: each.archives[0] for name, each in self._latest.items() if 0 in each.archives}
        recorded = {name: archive for name, archive in recorded.items() if archive.epochs}
        if stage in recorded:
            return recorded[stage]
        others = f"There are records of {list(recorded)}." if recorded else "No epoch has ended under this callback."
        raise LookupError("\n".join([f"There is no record of {stage!r}. {others}", *self._doubts.messages.values()]))


class _Wrapped:
    """Stands in for a trainer's method while the callback is among its own.

    It holds the trainer weakly, so that deleting that frees the model's memory and ends the workers at once.
    """

    def __init__(self, callback: Any, wrapper: Callable, trainer: Trainer, name: str, earlier: Callable | None) -> None:
        self._callback, self._wrapper, self._name, self._earlier = callback, wrapper, name, earlier
        self._trainer: Callable[[], Any] = weakref.ref(trainer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer()
        method = self._earlier or partial(getattr(type(trainer), self._name), trainer)
        if self._callback in trainer.callback_handler.callbacks:
            return self._wrapper(trainer, method, *args, **kwargs)
        return method(*args, **kwargs)

    def __reduce__(self) -> tuple:
        return _Wrapped, (self._callback, self._wrapper, self._trainer(), self._name, self._earlier)


def _named(means: dict[str, float], prefix: str) -> dict[str, float]:
    return {prefix + name.rpartition("/")[2]: value for name, value in means.items()}


def _caller() -> dict[str, Any]:
    """The variables of the `Trainer` method that is running. Events tell neither the trainer nor its checkpoint."""
    frame = inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    if frame is None:
        raise RuntimeError("The callback was not called by a transformers.Trainer.")
    return frame.f_locals
