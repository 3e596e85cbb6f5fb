"""The one network and training loop that every method of the memorization experiment gets."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import rational_info as ri
from rational_info.experiments.digits import CLASSES
from rational_info.experiments.memorization_data import Images, Task

#: From a model, a batch of pixels, their labels and their ids, the loss to descend.
Objective = Callable[[nn.Module, Tensor, Tensor, Tensor], Tensor]

_EVALUATION_BATCH_SIZE = 500


class Fit(NamedTuple):
    model: nn.Module
    validation_error: float


def new_network(task: Task, convolutional: bool = True) -> nn.Module:
    """Strided convolutions keep it small enough to train hundreds of times on a CPU."""
    torch.manual_seed(task.seed)
    if convolutional:
        body = nn.Conv2d(1, 16, 6, 3, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()
        network = nn.Sequential(*body, nn.Linear(32 * 4 * 4, 64), nn.ReLU(), nn.Linear(64, CLASSES))
    else:
        network = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, CLASSES))
    return network.to(task.settings.accelerator, memory_format=torch.channels_last)  # type: ignore[call-overload]


def cross_entropy(model: nn.Module, pixels: Tensor, labels: Tensor, ids: Tensor) -> Tensor:
    return F.cross_entropy(model(pixels), labels)


def filtered(threshold: float, per_layer: bool = False) -> Objective:
    def objective(model: nn.Module, pixels: Tensor, labels: Tensor, ids: Tensor) -> Tensor:
        with ri.GradientFilter(model, threshold, per_layer=per_layer) as gradient_filter:
            return gradient_filter(F.cross_entropy(model(pixels), labels, reduction="none"))

    return objective


def train_epochs(
    task: Task, model: nn.Module, objective: Objective, optimizer: torch.optim.Optimizer
) -> Iterator[nn.Module]:
    """The model after each epoch."""
    settings, (pixels, labels) = task.settings, task.train
    generator = torch.Generator().manual_seed(task.seed)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs)
    for _ in range(settings.epochs):
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for ids in torch.randperm(len(labels), generator=generator).split(settings.batch_size):
                shift = torch.randint(-settings.shift, settings.shift + 1, (2,), generator=generator).tolist()
                optimizer.zero_grad()
                objective(model, pixels[ids].roll(shift, (2, 3)), labels[ids], ids).backward()
                optimizer.step()
        schedule.step()
        yield model


def stop_early(task: Task, models: Iterable[nn.Module]) -> Fit:
    """The latest of the models that err least on the validation labels."""
    best = Fit(nn.Identity(), 1.0)
    for model in models:
        if (validation_error := error(model, task.validation)) <= best.validation_error:
            best = Fit(deepcopy(model), validation_error)
    return best


def fit(
    task: Task, objective: Objective = cross_entropy, *, speed: float = 1, decay: float = 0, convolutional: bool = True
) -> Fit:
    """Train a new network at `speed` times the learning rate, and stop early."""
    model = new_network(task, convolutional)
    optimizer = torch.optim.AdamW(
        model.parameters(), speed * task.settings.learning_rate, weight_decay=decay, fused=True
    )
    return stop_early(task, train_epochs(task, model, objective, optimizer))


@torch.no_grad()
def predict(model: nn.Module, pixels: Tensor) -> Tensor:
    return torch.cat([model(batch) for batch in pixels.split(_EVALUATION_BATCH_SIZE)])


def error(model: nn.Module, images: Images) -> float:
    return int((predict(model, images.pixels).argmax(1) != images.labels).sum()) / len(images.labels)
