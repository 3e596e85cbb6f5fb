"""Deciding which of a Transformers model's logits predict which of a batch's labels."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from rational_info.callbacks.doubts import Doubt, Reason
from rational_info.labels.information import label_information
from rational_info.recording.batch import IGNORED, Task

_MULTILABEL = "multi_label_classification"
_DECLARE = "For a binary loss of your own, give the callback task='multilabel'."


class Prediction(NamedTuple):
    logits: Tensor  # (N, K) or (N, K, T)
    target: Tensor
    task: Task = "multiclass"
    first_place: int = 0  # where in the batch's labels the first of the target stands


class Head:
    """What a model predicts. Wrappers such as PEFT's, the compiler's and DDP are looked through."""

    def __init__(self, model: nn.Module, task: Task) -> None:
        self._task = task
        self._core: Any = next((each for each in model.modules() if isinstance(each, PreTrainedModel)), None)
        self._config = getattr(model, "config", None) or getattr(self._core, "config", None)
        adapters = (getattr(each, "active_peft_config", None) for each in model.modules())
        self._has_prompt = any(getattr(adapter, "is_prompt_learning", False) for adapter in adapters)
        self._is_causal: bool | None = None
        self.is_encoder_decoder = bool(getattr(self._config, "is_encoder_decoder", False))

    def prediction(self, given: Mapping, labels: Tensor, outputs: Any) -> Prediction:
        """From one forward pass, with the keyword arguments that it was `given`."""
        loss, logits = _loss_and_logits(outputs)
        logits, labels = logits.detach(), labels.to(logits.device, non_blocking=labels.is_cpu)
        problem = _MULTILABEL if self._task == "multilabel" else getattr(self._config, "problem_type", None)
        if problem == "regression" or logits.ndim < 2 or (logits.shape[-1] == 1 and problem != _MULTILABEL):
            raise _unsupported(f"this is a regression head, for audit(task='regression'). {_DECLARE}")
        if problem == _MULTILABEL and logits.shape in (labels.shape, (*labels.shape, 1)):
            return Prediction(logits.movedim(-1, 1), labels.view_as(logits).movedim(-1, 1), "multilabel")
        if labels.is_floating_point():
            if problem != "single_label_classification" or logits.shape != labels.shape:
                raise _unsupported(f"the labels are floats, but config.problem_type does not say what of. {_DECLARE}")
            return Prediction(logits.movedim(-1, 1), labels.movedim(-1, 1))
        if logits.ndim == 2 and labels.numel() == len(logits):
            return Prediction(logits, labels.flatten())
        if logits.ndim == 3 and labels.ndim == 2:
            prompt = logits.shape[1] - labels.shape[1] if self._has_prompt else 0  # virtual tokens come first
            if logits.shape[:2] == (len(labels), prompt + labels.shape[1]):
                return self._of_tokens(given, logits.movedim(-1, 1), labels, prompt, loss)
        raise _unsupported(f"logits of shape {tuple(logits.shape)} do not fit labels of shape {tuple(labels.shape)}.")

    def _of_tokens(self, given: Mapping, logits: Tensor, labels: Tensor, prompt: int, loss: Any) -> Prediction:
        """The labels are shifted and never the logits, which would copy them."""
        aligned = F.pad(labels, (prompt, 0), value=IGNORED)
        shifted = given.get("shift_labels")
        shifted = F.pad(aligned[:, 1:], (0, 1), value=IGNORED) if shifted is None else shifted.to(labels.device)
        if self._is_causal is None:
            # The model's own loss has the last word: the decoders cut from BART and its kin expect shifted inputs.
            fits = [_explains(loss, logits, target, given.get("num_items_in_batch")) for target in (aligned, shifted)]
            self._is_causal = fits[1] if fits[0] != fits[1] else self._is_built_causal(given, labels, logits.shape[1])
        return Prediction(logits, shifted if self._is_causal else aligned, first_place=self._is_causal - prompt)

    def _is_built_causal(self, given: Mapping, labels: Tensor, classes: int) -> bool:
        vocabulary = None if self._core is None else self._core.get_output_embeddings()
        if vocabulary is not None and getattr(vocabulary, "out_features", classes) == classes:
            return self._core.can_generate() and not self.is_encoder_decoder
        # With a head of the user's own, labels that repeat the input can only be meant for the position before.
        tokens = given.get("input_ids")
        if not isinstance(tokens, Tensor) or tokens.shape != labels.shape:
            return False
        has_label = labels != IGNORED
        return bool(has_label.any() and torch.equal(labels[has_label], tokens.to(labels)[has_label]))


def _unsupported(why: str) -> Doubt:
    return Doubt(Reason.BAD_VALUES, ValueError(why))


def _loss_and_logits(outputs: Any) -> tuple[Any, Tensor]:
    if isinstance(outputs, Mapping):
        loss, logits = outputs.get("loss"), outputs.get("logits")
    elif isinstance(outputs, tuple | list):
        # DataParallel returns a loss for each device.
        loss, logits = outputs[:2] if len(outputs) > 1 and outputs[0].ndim < 2 else (None, outputs[0])
    else:
        loss, logits = None, outputs
    if not isinstance(logits, Tensor):
        raise _unsupported("the model returns no logits, as with a fused loss such as Liger's.")
    return loss, logits


def _explains(loss: Any, logits: Tensor, target: Tensor, items: Any) -> bool:
    """Whether the loss is this target's cross entropy, over its own labels or those of the accumulated batches."""
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        return False
    summed = float(label_information(logits, target, unit="nat").residual.sum(dtype=torch.float32))
    counts = [int((target != IGNORED).sum()), *([] if items is None else [int(items)])]
    tolerance = max(1e-5, 2 * torch.finfo(loss.dtype).eps)
    return any(math.isclose(summed, loss.item() * count, rel_tol=tolerance) for count in counts)
