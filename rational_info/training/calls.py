"""Following a forward pass through a model's layers, and refusing what leaves a sample no gradient of its own."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, Node

from rational_info.training.sample_gradients import BATCH_NORMS, SUPPORTED, trainable


class Call(NamedTuple):
    """One pass through a layer. Places in the graph stay valid when a later layer works in place."""

    layer: nn.Module
    input: Tensor
    input_version: int
    source: Node | None
    output: GradientEdge

    def weighted_gradients(self, backprop: Tensor, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each parameter, with the sum of the samples' gradients under `weights` (N,)."""
        parameters = list(trainable(self.layer).values())
        weighted = (backprop.movedim(0, -1) * weights).movedim(-1, 0).to(backprop.dtype)
        gradients = torch.autograd.grad([self.output], parameters, [weighted], retain_graph=True)
        return list(zip(parameters, gradients, strict=True))


def version(tensor: Tensor) -> int:
    """A count that rises whenever the tensor is changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def trainable_layers(model: nn.Module) -> dict[nn.Module, str]:
    """The layers to follow, each with its description for an error."""
    layers = {}
    for name, layer in model.named_modules():
        described = f"Layer {name!r} ({type(layer).__name__})"
        if isinstance(layer, BATCH_NORMS) and (layer.training or layer.running_mean is None):
            raise ValueError(
                f"{described} mixes the samples of a batch, so none has a gradient of its own. "
                "Use GroupNorm or LayerNorm, or call .eval() on it to use its running statistics."
            )
        if names := trainable(layer).keys():
            if type(layer) not in SUPPORTED or names - {"weight", "bias"}:
                raise ValueError(
                    f"{described} has parameters that the gradient filter cannot follow. Freeze them with "
                    ".requires_grad_(False), or use plain linear, convolutional and normalization layers."
                )
            layers[layer] = described
    return layers


def check_calls_cover(losses: Tensor, calls: Collection[Call], model: nn.Module) -> None:
    """Raise if anything trainable reaches the losses by another way than exactly one of these calls."""
    counted, strays = set(), []
    for call in calls:
        strays += [parameter for parameter in trainable(call.layer).values() if parameter in counted]
        counted |= set(trainable(call.layer).values())
    shortcuts = {call.output.node: call.source for call in calls}
    pending, seen = [losses.grad_fn], set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        pending += [shortcuts[node]] if node in shortcuts else [parent for parent, _ in node.next_functions]
        if hasattr(node, "variable"):
            strays.append(node.variable)
    if strays:
        names = (repr(name) for name, parameter in model.named_parameters() if parameter is strays[0])
        raise ValueError(
            f"The losses depend on {next(names, 'a trainable tensor outside the model')} other than through one call "
            "of its own layer in the `with` block. Run the model there once, uncompiled; untie or freeze shared "
            "weights; and add any penalty after the filter."
        )
