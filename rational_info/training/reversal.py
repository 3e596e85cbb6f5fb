"""Memorization reversal: a gradient without the directions that only one sample supports."""

import math
from contextlib import ExitStack
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from rational_info.training.calls import Call, check_calls_cover, trainable_layers, version
from rational_info.training.sample_gradients import gram, trainable


class GradientFilter:
    """Turns a loss per sample into their mean, whose gradient keeps only what several samples support.

    With the N samples' gradients as the rows of G, G Gᵀ = V Λ Vᵀ and a = Vᵀ1, the gradient is

        Gᵀ V [max(0, 1 − threshold / |a|) ⊙ a] / N,

    the mean gradient shrunk by `threshold` standard errors along each principal direction. Run the model inside
    the `with` block. The optimizer sees an ordinary gradient, so any will do.

    Args:
        model: Its trainable layers must be linear, convolutional or normalizing, with samples on their first axis.
        threshold: In standard errors. 1 removes a direction that one sample supports, and 0 removes nothing.
        per_layer: Whether each layer has principal directions of its own.

    Example:
        >>> model = torch.nn.Linear(3, 1, bias=False)
        >>> inputs = torch.tensor([[1.0, 0.0, 0.0]] * 4 + [[0.0, 3.0, 0.0]])  # the last is alone in its direction
        >>> with GradientFilter(model) as filtered:
        ...     loss = filtered(model(inputs)[:, 0])
        >>> loss.backward()
        >>> model.weight.grad  # the plain mean is (0.8, 0.6, 0)
        tensor([[0.4000, 0.0000, 0.0000]])
    """

    def __init__(self, model: nn.Module, threshold: float = 1.0, *, per_layer: bool = False) -> None:
        if not 0 <= threshold < math.inf:
            raise ValueError(f"threshold must be a finite number of standard errors, 0 or more; got {threshold}.")
        self.model, self.threshold, self.per_layer = model, threshold, per_layer
        self._layers: dict[nn.Module, str] = {}
        self._calls: dict[nn.Module, Call] = {}
        self._hooks = ExitStack()

    def __enter__(self) -> Self:
        self._layers = trainable_layers(self.model)
        for layer in self._layers:
            self._hooks.enter_context(layer.register_forward_hook(self._note, prepend=True, with_kwargs=True))
        return self

    def __exit__(self, *exception: object) -> None:
        self._hooks.close()
        self._calls = {}

    def __call__(self, losses: Tensor) -> Tensor:
        """The mean of `losses` (N,), each of which depends on its own sample alone."""
        if losses.ndim != 1:
            raise ValueError(
                f'Expected a loss for each sample, of shape (N,); got {tuple(losses.shape)}. Use reduction="none", '
                "and average over any other axes."
            )
        if not losses.requires_grad:
            return losses.mean()
        calls, self._calls = list(self._calls.values()), {}
        check_calls_cover(losses, calls, self.model)
        outputs = [call.output for call in calls]
        backprops = torch.autograd.grad(losses.sum(), outputs, retain_graph=True, allow_unused=True)
        used = [(call, each) for call, each in zip(calls, backprops, strict=True) if each is not None]
        for call, backprop in used:
            if len(backprop) != len(losses):
                raise ValueError(
                    f"{self._layers[call.layer]} gave {len(backprop)} rows for {len(losses)} losses. "
                    "Keep the samples on the first axis of each layer's input."
                )
            if "weight" in trainable(call.layer) and version(call.input) != call.input_version:
                raise ValueError(
                    f"{self._layers[call.layer]} had its input changed in place afterwards, and the filter needs it. "
                    "Write x = x + layer(x), not x += layer(x)."
                )
        loss = losses.detach().mean()
        with torch.autocast(losses.device.type, enabled=False):
            for group in [[each] for each in used] if self.per_layer else [used]:
                grams = (gram(call.layer, call.input, backprop) for call, backprop in group)
                weights = self._sample_weights(reduce(torch.add, grams))
                for call, backprop in group:
                    for parameter, gradient in call.weighted_gradients(backprop, weights):
                        linear = (parameter * gradient).sum()
                        loss = loss + (linear - linear.detach())  # adds the gradient, and nothing to the value
        return loss

    def _sample_weights(self, products: Tensor) -> Tensor:
        # An overflow has to reach the gradients, where a gradient scaler looks for it.
        directions = torch.linalg.eigh(products.nan_to_num(0, 0, 0)).eigenvectors
        return directions @ nn.functional.softshrink(directions.sum(0), self.threshold) / len(products)

    def _note(self, layer: nn.Module, args: tuple, kwargs: dict[str, Any], output: Tensor) -> Tensor:
        if not output.requires_grad:
            return output
        (input,) = *args, *kwargs.values()
        source = get_gradient_edge(input).node if input.requires_grad else None
        if output._base is not None:  # changing a view in place would take it off its place in the graph
            output = output.clone()
        self._calls[layer] = Call(layer, input.detach(), version(input), source, get_gradient_edge(output))
        return output
