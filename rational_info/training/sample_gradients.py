"""Each sample's gradient, layer by layer, from one backward pass."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

# These hold parameters and treat each sample by itself. Batch normalization does so only with stored statistics.
_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
_SUPPORTED = nn.Linear, *_CONVOLUTIONS, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.PReLU, *_BATCH_NORMS


def trainable(layer: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in layer.named_parameters(recurse=False) if parameter.requires_grad}


def trainable_layers(model: nn.Module) -> dict[nn.Module, str]:
    """The layers to follow, with their names. Raises for any that leaves a sample without a gradient of its own."""
    layers = {}
    for name, layer in model.named_modules():
        described = f"Layer {name!r} ({type(layer).__name__})"
        if isinstance(layer, _BATCH_NORMS) and (layer.training or layer.running_mean is None):
            raise ValueError(
                f"{described} mixes the samples of a batch, so none has a gradient of its own. "
                "Use GroupNorm or LayerNorm, or call .eval() on it to use its running statistics."
            )
        if trainable(layer):
            if type(layer) not in _SUPPORTED:
                raise ValueError(
                    f"{described} has parameters that the gradient filter cannot follow. Freeze them with "
                    ".requires_grad_(False), or use linear, convolutional and normalization layers."
                )
            layers[layer] = described
    return layers


@dataclass(frozen=True)
class Call:
    """One pass through a layer."""

    layer: nn.Module
    input: Tensor
    output: Tensor

    def gram(self, backprop: Tensor) -> Tensor:
        """Inner products (N, N) of the samples' gradients, given the gradient `backprop` of the output."""
        parameters, dtype = trainable(self.layer), torch.promote_types(backprop.dtype, torch.float32)
        input, backprop = self.input.detach().to(dtype), backprop.to(dtype)
        if isinstance(self.layer, nn.Linear) and input.ndim == 2:  # each gradient is an outer product, never formed
            return (backprop @ backprop.T) * (("weight" in parameters) * (input @ input.T) + ("bias" in parameters))
        state = {name: value.to(dtype) for name, value in self.layer.state_dict().items()}

        def gradient(one_input: Tensor, one_backprop: Tensor) -> dict[str, Tensor]:
            def forward(values: dict[str, Tensor]) -> Tensor:
                return functional_call(self.layer, state | values, one_input[None])

            return vjp(forward, {name: state[name] for name in parameters})[1](one_backprop[None])[0]

        rows = [each.flatten(1) for each in vmap(gradient)(input, backprop).values()]
        return torch.stack([each @ each.T for each in rows]).sum(0)

    def weighted_gradients(self, backprop: Tensor, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each parameter, with the sum of the samples' gradients under `weights` (N,)."""
        parameters = list(trainable(self.layer).values())
        weighted = (backprop.movedim(0, -1) * weights).movedim(-1, 0).to(backprop.dtype)
        return list(zip(parameters, torch.autograd.grad(self.output, parameters, weighted, True), strict=True))


def check_calls_cover(losses: Tensor, calls: Mapping[nn.Module, Call], model: nn.Module) -> None:
    """Raise if a parameter reaches the losses by any way other than one of these calls."""
    shortcuts = {call.output.grad_fn: call.input.grad_fn for call in calls.values()}
    counted = [parameter for call in calls.values() for parameter in trainable(call.layer).values()]
    strays = [parameter for index, parameter in enumerate(counted) if any(parameter is p for p in counted[:index])]
    pending, seen = [losses.grad_fn], set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        pending += [shortcuts[node]] if node in shortcuts else [parent for parent, _ in node.next_functions]
        if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
            strays.append(leaf)
    if strays:
        name = next((repr(name) for name, each in model.named_parameters() if each is strays[0]), "outside the model")
        raise ValueError(
            f"The losses depend on a parameter ({name}) other than through a single call of its own layer inside the "
            "`with` block. Run the model once in the block, untie or freeze shared weights, and add penalties later."
        )
