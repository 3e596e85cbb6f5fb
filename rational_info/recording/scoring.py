"""A record from one pass of a model that is already trained."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from torch.utils.data import DistributedSampler

from rational_info.recording.batch import Task
from rational_info.recording.fields import holds
from rational_info.recording.loaders import Tap
from rational_info.recording.record import Record
from rational_info.recording.recorder import PriorOption, Recorder

_STEP = 'step=lambda batch: {"logits": ..., "target": ..., "ids": ...}'


def score(
    model: nn.Module,
    loader: Iterable,
    *,
    step: Callable[[Any], Mapping[str, Any]] | None = None,
    prior: PriorOption = None,
    task: Task = "multiclass",
    ignore_index: int = -100,
) -> Record:
    """Record what a trained model thinks of each sample's label, in evaluation mode and on the model's device.

    Args:
        model: It is left in the mode it was in.
        loader: A `DataLoader`, whose dataset's indices become the ids, or a list of batches, whose samples are
            counted from 0. With a `DistributedSampler`, every rank must call, and each gets the whole record.
        step: Turns a batch into `logits`, `target` and, if it likes, `ids`. By default a batch is
            `(inputs, target)`, and the logits are `model(inputs)`.
        prior: None for uniform, probabilities (K,), or "empirical".
        task: "multiclass", or "multilabel" for binary labels and tags.
        ignore_index: The index that stands for no label.

    Example:
        >>> import torch
        >>> from torch.utils.data import DataLoader, TensorDataset
        >>> logits = torch.tensor([[0.5, 0.25, 0.125, 0.125]] * 2).log()
        >>> loader = DataLoader(TensorDataset(logits, torch.tensor([0, 3])), shuffle=True)
        >>> score(torch.nn.Identity(), loader).predictive.round(3).tolist()
        [1.0, -1.0]
    """
    is_sharded = isinstance(getattr(loader, "sampler", None), DistributedSampler)
    recorder = Recorder(prior, task=task, ignore_index=ignore_index, sync=is_sharded)
    device = next((tensor.device for tensor in chain(model.parameters(), model.buffers())), None)
    step, count = step or partial(_predict_pair, model), 0
    with _evaluating(model), torch.no_grad(), ExitStack() as undo:
        tap = Tap.of(loader)  # the callback's, during a run
        if tap is None and Tap.fits(loader):
            loader._iterator = None  # type: ignore[attr-defined]  # workers that started earlier cannot be followed
            undo.callback((tap := Tap(loader)).remove)  # type: ignore[arg-type]
        for batch in loader:
            draw = tap.take() if tap else None
            found = step(batch := apply_to_collection(batch, Tensor, Tensor.to, device))
            if not (isinstance(found, Mapping) and {"logits", "target"} <= found.keys()):
                raise TypeError(f"step must return a dictionary with logits and target: {_STEP}")
            logits, target, ids = found["logits"], found["target"], found.get("ids")
            if ids is None and draw is not None:
                recorder.update_drawn(draw, logits, target, isinstance(target, Tensor) and holds(batch, target))
            elif ids is None and not isinstance(loader, list | tuple):
                raise ValueError(f"This loader does not tell which samples are in a batch. Give their ids: {_STEP}")
            else:
                recorder.update(np.arange(count, count + len(logits)) if ids is None else ids, logits, target)
            count += len(logits)
    recorder.end_epoch()
    if not recorder.ledger.epochs:
        raise ValueError("The loader gave no labelled sample for which the model predicts anything but NaN.")
    return recorder.record()


def _predict_pair(model: nn.Module, batch: Any) -> dict[str, Any]:
    if not (isinstance(batch, list | tuple) and len(batch) == 2):
        raise TypeError(f"A batch is not a pair (inputs, target), so say how to use it: {_STEP}")
    if not isinstance(logits := model(batch[0]), Tensor):
        raise TypeError(f"The model returns a {type(logits).__name__}, not logits, so say where they are: {_STEP}")
    return {"logits": logits, "target": batch[1]}


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training
