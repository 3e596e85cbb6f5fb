"""Hearing the cross entropies, binary ones too, that a step computes, without changing anything that it computes.

For the length of a step, PyTorch's loss functions are replaced by ones that call them and take note. A
`TorchFunctionMode` would see the same calls, but it slows every other operation, and it turns off the fast paths of
the transformer layers, which changes their results.
"""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch._guards import active_fake_mode
from torch.nn import functional as F
from torch.utils.hooks import RemovableHandle

from rational_info.callbacks.doubts import without_frames
from rational_info.labels.losses import ObservableLoss
from rational_info.labels.prior import Prior
from rational_info.recording.batch import IGNORED, Batch, Task, checked

Takes = Literal["logits", "log probabilities", "binary logits"]


@dataclass(slots=True)
class _Function:
    namespace: dict[str, Any]
    name: str
    takes: Takes
    is_native: bool
    original: Any = None
    overheard: Any = None

    def replace(self) -> None:
        if (current := self.namespace[self.name]) is not self.original:
            self.original, self.overheard = current, _overheard(current, self.takes, self.is_native)
        self.namespace[self.name] = self.overheard


# The compiler sees only the public functions, while one that was imported by name is out of reach but for the native
# function that it ends in.
_FUNCTIONS = [
    _Function(vars(F), "cross_entropy", "logits", False),
    _Function(vars(F), "nll_loss", "log probabilities", False),
    _Function(vars(F), "binary_cross_entropy_with_logits", "binary logits", False),
    _Function(vars(torch._C._nn), "cross_entropy_loss", "logits", True),
    _Function(vars(torch._C._nn), "nll_loss_nd", "log probabilities", True),
    _Function(vars(torch), "binary_cross_entropy_with_logits", "binary logits", True),
]
_MOST_CALLS = 32

_lock = threading.Lock()
_listening: list["Listener"] = []
_compiled_calls: list[tuple] = []  # compiled code can do no more than append its tensors to a list


@dataclass(slots=True)
class Call:
    """One pair of logits and target, however many losses in a row it went through."""

    batch: Batch
    logits: Tensor | None  # only while it is the latest call: a loss taken in chunks must not keep them all alive
    target: Tensor
    ours: bool

    def is_of(self, logits: Tensor, target: Tensor) -> bool:
        return self.logits is not None and _same(self.logits, logits) and _same(self.target, target)


class Listener:
    """A context that collects this thread's `calls`. What goes wrong in doing so is kept as `error`.

    Args:
        task: Whose losses to hear. With None, binary ones count unless the step has one over classes.
        arrange: Gives a batch a row for each sample, where the step has flattened it.
    """

    def __init__(
        self, prior: Prior | None, wants_predictions: bool, task: Task | None, arrange: Callable[[Batch], Batch]
    ) -> None:
        self.calls: list[Call] = []
        self.error: Exception | None = None
        self.thread = threading.get_ident()
        self._prior, self._wants_predictions, self._task, self._arrange = prior, wants_predictions, task, arrange

    def __enter__(self) -> Self:
        with _lock:
            if not _listening:
                for function in _FUNCTIONS:
                    function.replace()
            _listening.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        while _compiled_calls:
            logits, *details = _compiled_calls.pop(0)
            _hear(_negated_if_half(logits), *details)
        with _lock:
            _listening.remove(self)
            if not _listening:
                for function in _FUNCTIONS:
                    function.namespace[function.name] = function.original

    def hear(
        self, logits: Tensor, target: Tensor, ignore_index: int, normalizer: Tensor | None, takes: Takes, ours: bool
    ) -> None:
        task: Task = "multilabel" if takes == "binary logits" else "multiclass"
        if self._task is None and task == "multiclass":
            self._task, self.calls, self.error = task, [], None
        elif self._task is not None and task != self._task:
            return
        try:
            if calls := self.calls:
                if calls[-1].is_of(logits, target):
                    calls[-1].ours |= ours
                    return
                calls[-1].logits = None
            if len(calls) < _MOST_CALLS and not logits.is_meta:
                logs = takes == "log probabilities"
                batch = Batch(logits, target, ignore_index, task, normalizer, logs, self._wants_predictions)
                if logits.ndim != 2:
                    batch.logits, batch.target = checked(logits, target, ignore_index, task)
                calls.append(Call(self._arrange(batch).held(self._prior), logits, target, ours))
        except Exception as error:
            self.error = without_frames(error)


def observe_our_losses(model: nn.Module) -> list[RemovableHandle]:
    """Our losses have a fused path of their own, and tell what it has found."""
    losses = [module for module in model.modules() if isinstance(module, ObservableLoss)]
    return [loss.register_observer(functools.partial(_hear_ours, loss)) for loss in losses]


def _overheard(function: Callable, takes: Takes, is_native: bool) -> Callable:
    def overheard(*args: Any, **kwargs: Any) -> Tensor:
        loss = function(*args, **kwargs)
        if is_native or torch.compiler.is_dynamo_compiling():
            logits, target, ignore_index = _arguments(*args, **kwargs)
            _hear(logits, target, IGNORED if takes == "binary logits" else ignore_index, None, takes, False)
        return loss

    return overheard


def _arguments(
    input: Tensor, target: Tensor, weight: Any = None, _: Any = None, ignore_index: int = -100, *more: Any, **named: Any
) -> tuple[Tensor, Tensor, int]:
    """These three have the same places in all of `_FUNCTIONS` that take them."""
    return input, target, ignore_index


def _hear_ours(loss: nn.Module, logits: Tensor, target: Tensor, normalizer: Tensor | None) -> None:
    if isinstance(loss, nn.CrossEntropyLoss):
        _hear(logits, target, loss.ignore_index, normalizer, "logits", True)
    else:
        _hear(logits, target, IGNORED, None, "binary logits", True)


def _hear(logits: Tensor, *details: Any) -> None:
    if torch.compiler.is_dynamo_compiling():
        if _listening:
            _compiled_calls.append((_negated_if_half(logits.detach()), *details))
    # The compiler also calls losses with tensors that hold nothing.
    elif not torch._C._len_torch_dispatch_stack() or active_fake_mode() is None:
        for listener in tuple(_listening):
            if listener.thread == threading.get_ident():
                listener.hear(logits, *details)


def _negated_if_half(logits: Tensor) -> Tensor:
    """Compiled code must not output half-precision logits themselves.

    Its backward pass would then reuse them, rounded, where it otherwise computes them again in float32.
    """
    return -logits if logits.dtype.itemsize == 2 else logits


def _same(one: Tensor, other: Tensor) -> bool:
    return one is other or (one.dtype == other.dtype and one.device == other.device and one.is_set_to(other))
