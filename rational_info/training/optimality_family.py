"""A module and its likelihood, as a function of many parameter vectors at once."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.utils._pytree import tree_map

Likelihood = Callable[[Any], Distribution]


class Family(nn.Module):
    """p(y | x, θ), where θ joins the module's trainable parameters, and `unit` is the length that it counts in."""

    def __init__(self, model: nn.Module, likelihood: Likelihood, unit: float, vectorize: bool) -> None:
        super().__init__()
        self.shapes = {name: weights.shape for name, weights in model.named_parameters() if weights.requires_grad}
        if not self.shapes:
            raise ValueError("The model has no trainable parameters. Call requires_grad_() on those that may vary.")
        if any(model.get_parameter(name).dtype == torch.float16 for name in self.shapes):
            raise ValueError("The fit's steps underflow in float16. Call .float() on the model and the data.")
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.likelihood, self.unit, self.vectorize = likelihood, unit, vectorize
        self.train()

    def train(self, mode: bool = True) -> "Family":
        """Whatever the mode, θ alone decides a prediction: no dropout, and no statistics of the batch."""
        self.model.eval()
        for module in self.model.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN differentiates them only in training mode
                module.train().dropout = 0
        return self

    def start(self) -> Tensor:
        """The θ that the module came with."""
        return torch.cat([self.model.get_parameter(name).flatten() for name in self.shapes]) / self.unit

    def forward(self, thetas: Tensor, inputs: Tensor) -> Any:
        """The module's outputs, stacked for the S rows of `thetas`."""
        columns = (self.unit * thetas).split([shape.numel() for shape in self.shapes.values()], dim=1)
        named = {
            name: part.reshape(-1, *shape) for (name, shape), part in zip(self.shapes.items(), columns, strict=True)
        }

        def run(parameters: dict[str, Tensor]) -> Any:
            return torch.func.functional_call(self.model, parameters, (inputs,))

        if self.vectorize:
            return torch.vmap(run)(named)
        rows = zip(*named.values(), strict=True)
        return tree_map(lambda *parts: torch.stack(parts), *(run(dict(zip(named, row, strict=True))) for row in rows))

    def each(self, outputs: Any, ask: Callable[[Distribution], Tensor]) -> Tensor:
        """What `ask` gets from the likelihood of each of the stacked outputs."""
        return torch.vmap(lambda output: ask(self.likelihood(output)))(outputs)

    def log_likelihood(self, outputs: Any, labels: Tensor) -> Tensor:
        """Of shape (S, N). All the values of one sample count as one label."""
        return self.each(outputs, lambda belief: belief.log_prob(labels).reshape(len(labels), -1).sum(1))

    def check(self, inputs: Tensor, labels: Tensor) -> None:
        output = self.model(inputs)
        if isinstance(output, Distribution):
            raise TypeError("The model must return tensors. Build the Distribution from them in the likelihood.")
        belief = self.likelihood(output)
        if not isinstance(belief, Distribution):
            raise TypeError(
                f"The likelihood must return a torch Distribution, not a {type(belief).__name__}: "
                "for example, lambda output: Normal(output, 0.1)."
            )
        check_labels(belief.batch_shape + belief.event_shape, labels)
        if belief.log_prob(labels).requires_grad:
            raise ValueError(
                "The likelihood has trainable parameters, which would not be fitted. "
                "Move them into the model and return them with its output, or detach them."
            )
        if len(labels) > 2:
            self._check_takes_any_batch(inputs[1:], labels[1:])
        if self.vectorize:
            try:
                self(self.start()[None], inputs)
            except RuntimeError as error:
                raise ValueError(f"torch.vmap cannot run the model. Pass vectorize=False. ({error})") from error

    def _check_takes_any_batch(self, inputs: Tensor, labels: Tensor) -> None:
        """Batches are shuffled, so a tensor with a row for each sample would meet the wrong samples."""
        try:
            belief = self.likelihood(self.model(inputs))
            check_labels(belief.batch_shape + belief.event_shape, labels)
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                "The model and the likelihood must take any batch of samples. Put what belongs to each sample, "
                "such as a known noise scale, in the inputs, and return it with the model's output."
            ) from error


def check_labels(shape: torch.Size, labels: Tensor) -> None:
    if labels.shape != shape:  # broadcasting would score every label against every sample
        raise ValueError(
            f"The likelihood describes labels of shape {tuple(shape)}, but they have shape {tuple(labels.shape)}. "
            "Squeeze or reshape one of them."
        )
