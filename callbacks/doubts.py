"""What the callback says when it cannot be sure, and the lines that would settle it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import TypeVar

E = TypeVar("E", bound=Exception)

_RETURN_VALUES = """Have the step return the pair that counts:
    return {"loss": loss, "logits": logits, "target": target}"""
RETURN_TASK = 'For one logit per binary label or tag, also return "task": "multilabel".'
_RETURN_IDS = """Have the dataset give each sample's id, and the step return the ids in the order of the logits' rows:
    return {"loss": loss, "logits": logits, "target": target, "ids": ids}"""
_RETURN_PLACES = "For tokens or pixels, return logits (N, classes, ...), a target (N, ...) and an id for each sample."
_SCORE = """Under mixup or CutMix, score the unmixed data after training:
    record = rational_info.score(model, loader)"""
_REGRESSION = """It does not record regression. For that, use rational_info.LabelInformationMetric(task="regression")
and rational_info.audit(task="regression")."""
NO_ROWS = "Means are still logged, but no rows are recorded."


class LabelInformationWarning(UserWarning):
    """The callback has left something out sooner than guess it."""


class Reason(Enum):
    NO_LOSS = (
        f"found no cross entropy on the step's logits, binary or not, so it logs nothing. {_RETURN_VALUES}\n"
        f"{RETURN_TASK}\n{_REGRESSION}"
    )
    SEVERAL_LOSSES = (
        "found several cross entropies in one step, and leaves out such steps, since it cannot tell which one is "
        f"about the labels. {_RETURN_VALUES}\n{_SCORE}"
    )
    BAD_VALUES = (
        "logs nothing for an epoch with invalid logits or labels. It needs logits or log probabilities "
        f"(N, classes, ...), and labels that are classes, ignore_index or distributions; or binary logits, and labels "
        f"from 0 to 1. {_RETURN_VALUES}\n{_REGRESSION}"
    )
    NO_INDICES = (
        "cannot learn which samples are in a batch: that takes a torch DataLoader that batches a map-style dataset, "
        f"in order. {NO_ROWS} {_RETURN_IDS}"
    )
    NOT_ONE_LABEL_EACH = (
        "found that the loss does not have one label for each sample of the batch, nor equally many, as with dropped "
        f"rows or tokens picked by a mask. {NO_ROWS} {_RETURN_IDS}\n{_RETURN_PLACES}"
    )
    EMPIRICAL_PLACES = (
        f'does not keep every token or pixel, so it cannot record them against prior="empirical". {NO_ROWS} '
        "Give the class frequencies as the prior, or none."
    )
    OUT_OF_ORDER = (
        "cannot confirm that the loss sees the dataset's labels in the sampler's order: the collate function or the "
        f"step may sort, map or mix them. {NO_ROWS} {_RETURN_IDS}\n{_RETURN_PLACES}\n{_SCORE}"
    )
    BAD_IDS = f"cannot use the ids of this step. {NO_ROWS} {_RETURN_IDS}"
    CHANGING_SAMPLES = f"found that one id stands for different samples. {NO_ROWS} {_RETURN_IDS}"
    OTHER_SAMPLES = (
        "found other samples than those of the record that this fit continues, as after a random split with no seed. "
        "A new record starts here, and the earlier one stays in its folder."
    )
    NOT_SAVED = "cannot write to the log folder. Keep the record with:\n    callback.record().save(path)"
    NOT_RESTORED = "cannot find or read the record that the checkpoint continues, so the record starts here."
    NO_HISTOGRAM = "could not give a histogram to a logger."
    FAILED = "met an error, and leaves out the epochs in which that happens. The run itself is not affected."


class Doubt(Exception):
    def __init__(self, reason: Reason, detail: object = "") -> None:
        self.reason, self.detail = reason, detail


def without_frames(error: E) -> E:
    """For an error that is kept. Its frames would keep the user's step alive: activations, model and process group."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


class Doubts:
    """The reasons met so far. Each is said once, by rank zero."""

    def __init__(self, callback: str = "LabelInformationCallback", wording: Mapping[Reason, str] | None = None) -> None:
        """`wording` replaces the reasons' own text, whose remedies are Lightning's."""
        self._callback, self._wording = callback, wording or {}
        self.messages: dict[Reason, str] = {}
        self.speaks = True

    def add(self, stage: str, reason: Reason, detail: object = "") -> None:
        if reason not in self.messages:
            cause = f"\nCause: {type(detail).__name__}: {detail}" if isinstance(detail, Exception) else ""
            self.adopt({reason: f"{self._callback} ({stage}) {self._wording.get(reason, reason.value)}{cause}"})

    def adopt(self, messages: dict[Reason, str]) -> None:
        for reason, message in messages.items():
            if reason not in self.messages:
                self.messages[reason] = message
                if self.speaks:
                    _say(message)

    @contextmanager
    def instead_of_errors(self, stage: str, reason: Reason = Reason.FAILED) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.add(stage, reason, error)


def _say(message: str) -> None:
    try:
        warnings.warn(message, LabelInformationWarning, stacklevel=1)
    except LabelInformationWarning as warning:  # not even a filter that makes warnings errors may end the run
        warnings.showwarning(warning, LabelInformationWarning, __file__, 0)
