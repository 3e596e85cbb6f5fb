"""Watching `Trainer`'s steps over one loader, without changing anything that they compute."""

import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from rational_info.callbacks.doubts import NO_ROWS, Doubt, Reason, without_frames
from rational_info.callbacks.hugging_face.loaders import Delivery, Padding, TrainerTap
from rational_info.callbacks.hugging_face.models import Head, Prediction
from rational_info.callbacks.stage import Stage
from rational_info.recording.batch import IGNORED

_NO_SAMPLES = (
    "cannot learn which sample is in each row of a batch. That takes a dataset with indices, not an iterable one, "
    "loaded in order. For labels of tokens it also takes input_ids in the dataset, and a collator that pads or masks "
    f"them but neither packs nor sorts them. {NO_ROWS}"
)
WORDING = {
    Reason.NO_LOSS: (
        "leaves out the steps in which it finds no tensor of labels, or no forward pass on the batch's own inputs. "
        "If the labels have another name than 'labels', give it as the only one of TrainingArguments(label_names=)."
    ),
    Reason.BAD_VALUES: (
        "logs and records nothing for these logits and labels. It serves the classification of samples and of "
        "tokens, and language models, whose labels are classes or -100."
    ),
    Reason.NO_INDICES: _NO_SAMPLES,
    Reason.NOT_ONE_LABEL_EACH: _NO_SAMPLES,
    Reason.OUT_OF_ORDER: (
        "cannot confirm that the model sees the dataset's labels in the sampler's order: the collator may sort, map "
        f"or mix them. {NO_ROWS} Tokenize in the dataset, and leave the collator to pad."
    ),
    Reason.CHANGING_SAMPLES: f"found that one index of the dataset stands for different samples. {NO_ROWS}",
}
_UNKNOWN = Delivery(None, {}, 0)


class Pass:
    """An epoch of training, or an evaluation. What goes wrong in it becomes a doubt of its stage."""

    def __init__(self, stage: Stage, loader: Any, device: torch.device) -> None:
        self.stage = stage
        self._undo = ExitStack()
        self._tap: TrainerTap | None = None
        self._fetched: deque[Delivery] | None = None
        self._head: Head | None = None
        self._confirms_by_tokens: bool | None = None
        self._follow(loader)
        with self._guarded():
            stage.start(None, [None], device)

    def close(self) -> None:
        self._undo.close()

    @contextmanager
    def fetching(self, batches: Any) -> Iterator[None]:
        """Around the reading of an optimizer step's batches. A resumed epoch has a loader that no event shows."""
        is_new = inspect.isgenerator(batches) and inspect.getgeneratorstate(batches) == inspect.GEN_CREATED
        if is_new and isinstance(loader := inspect.getgeneratorlocals(batches).get("self"), DataLoader):
            self._follow(loader)
        yield
        self._fetched = self._tap.queue if self._tap else None  # a callback that reads the loader replaces it

    @contextmanager
    def observing(self, model: nn.Module, inputs: Any, label_names: list[str]) -> Iterator[None]:
        """Around a step. The labels are read first, since label smoothing takes them out of the inputs."""
        queue = self._tap.queue if self._fetched is None and self._tap else self._fetched
        delivery = queue.popleft() if queue else _UNKNOWN
        name = label_names[0] if len(label_names) == 1 else "labels"
        batch = dict(inputs) if isinstance(inputs, Mapping) else {}
        if not isinstance(batch.get(name), Tensor):
            if self.stage.name == "train":  # a prediction needs no labels
                self.stage.run.doubts.add("train", Reason.NO_LOSS)
            yield
            return
        doubts = [Doubt(Reason.NO_LOSS)]
        with model.register_forward_hook(partial(self._on_forward, batch, name, delivery, doubts), with_kwargs=True):
            yield
        if doubts:
            self.stage.run.doubts.add(self.stage.name, doubts[-1].reason, doubts[-1].detail)

    @torch.compiler.disable
    def _on_forward(
        self, batch: dict, name: str, delivery: Delivery, doubts: list[Doubt], model: nn.Module, *call: Any
    ) -> None:
        """The first pass that predicts the batch's labels counts, and settles the step's doubts."""
        args, given, outputs = call
        with self._guarded(), torch.no_grad():
            if doubts and _is_of(batch, name, args, given):
                self._head = self._head or Head(model, self.stage.task)
                labels = given[name] if isinstance(given.get(name), Tensor) else batch[name]
                try:
                    prediction = self._head.prediction(given, labels, outputs)
                except Doubt as doubt:  # generation may come before the pass with the labels
                    doubts.append(without_frames(doubt))
                else:
                    doubts.clear()
                    self._add(prediction, delivery, self._head.is_encoder_decoder, batch.get("attention_mask"))

    def _add(self, prediction: Prediction, delivery: Delivery, is_encoder_decoder: bool, attends: Any) -> None:
        logits, target, task, first_place = prediction
        draw, has_tokens = delivery.draw, logits.ndim > 2
        padding = _padding(delivery.padding, has_tokens and is_encoder_decoder)
        if draw is not None and delivery.repeats and len(draw.indices) == len(target):
            target = target.clone()
            target[-delivery.repeats :] = 0 if task == "multiclass" and target.is_floating_point() else IGNORED
        if self._confirms_by_tokens is None:
            # Or else by the labels, as for images and text that the collator tokenizes.
            self._confirms_by_tokens = has_tokens or padding is not None
        if draw is not None and self._confirms_by_tokens:
            draw = None if padding is None else draw._replace(fields=None)
        found = {"logits": logits, "target": target, "task": task}
        if has_tokens and padding is not None:
            pads = torch.from_numpy(padding).to(logits.device, non_blocking=True)
            found["first_place"] = first_place - pads
            if first_place == 1:  # the loss counts a first token that padding has to predict
                is_padding = torch.arange(logits.shape[2], device=logits.device) < pads[:, None]
                if isinstance(attends, Tensor) and attends.shape == is_padding.shape:  # the dataset may be padded too
                    is_padding |= attends.to(logits.device, non_blocking=attends.is_cpu) == 0
                found["means_only"] = is_padding
        step, listener = self.stage.next_step(None, 0)
        step.draws[0] = draw
        self.stage.add(step, listener, found)

    def _follow(self, loader: Any) -> None:
        with self.stage.run.doubts.instead_of_errors(self.stage.name, Reason.NO_INDICES):
            earlier, self._tap = self._tap, None
            self._tap = TrainerTap.on(loader)
            if self._tap is not None and self._tap is not earlier:
                self._undo.callback(self._tap.release)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.stage.fail(error)


def _is_of(batch: dict, label_name: str, args: tuple, given: dict) -> bool:
    """Whether a forward pass was given the batch's main input, and not a mixed or reordered one."""
    inputs = {name: value for name, value in batch.items() if name != label_name and isinstance(value, Tensor)}
    name = "input_ids" if "input_ids" in inputs else max(inputs, key=lambda name: inputs[name].numel(), default="")
    passed = given.get(name, args[0] if args else None)
    if name not in inputs or not isinstance(passed, Tensor):
        return False
    return passed is inputs[name] or torch.equal(passed, inputs[name].to(passed))


def _padding(padding: Padding, is_of_a_decoder: bool) -> np.ndarray | None:
    """What comes before each row's own labels, if the rows are the samples'. A decoder's labels are padded apart."""
    if is_of_a_decoder:
        return None if padding.get("input_ids", ()) is None else padding.get("labels")
    return padding.get("input_ids")
