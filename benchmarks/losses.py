"""Times the function, the losses and the metric beside PyTorch's cross entropy, compiled or not, and Liger-Kernel's.

python -m benchmarks.losses [--device cuda] [--only TEXT]
"""

import argparse
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional as F
from torchmetrics import MeanMetric

import rational_info as ri
from benchmarks.loss_cases import CPU, CUDA, Case
from benchmarks.timing import hardware, interleaved, peak_bytes

RIVALS = ["eager", "compiled", "Liger"]
FIGURES = ["predictive", "residual", "total", "negative_fraction"]


class Contender(NamedTuple):
    step: Callable[[], list[Tensor]]  # gives the value, then the gradients
    figures: Callable[[], list[Tensor]]  # what its metrics have gathered


class Batch:
    """A case's tensors. Each contender has its own equal copy, since Liger overwrites the logits."""

    def __init__(self, case: Case, device: torch.device) -> None:
        torch.manual_seed(0)
        random = partial(torch.randn, device=device, dtype=case.dtype)
        samples, classes, *rest = (*case.shape, 1)[: max(2, len(case.shape))]
        if case.hidden:
            inputs = [random(samples, case.hidden), random(classes, case.hidden).div_(case.hidden**0.5)]
        else:
            inputs = [random(samples, *rest, classes).movedim(-1, 1) if case.tokens else random(case.shape)]
        self.inputs = [tensor.requires_grad_(case.backward) for tensor in inputs]
        self.weight = torch.rand(classes, device=device, dtype=case.dtype) + 0.5 if case.weighted else None
        if case.tags:
            self.target = labels = (
                random(case.shape).sigmoid() if case.soft else (random(case.shape) > 1).to(case.dtype)
            )
            self.weight = None if self.weight is None else self.weight.view(-1, *[1] * len(rest))
        elif case.interface == "regression":
            self.target = labels = random(case.shape)
        else:
            labels = torch.randint(classes, (samples, *rest), device=device)
            self.target = random(case.shape).softmax(1) if case.soft else labels
        self.upstream = torch.rand(labels.shape, device=device) if case.interface == "per-sample" else None

    def step(self, objective: Callable[..., Tensor]) -> Callable[[], list[Tensor]]:
        def run() -> list[Tensor]:
            value = objective(*self.inputs)
            return [value, *torch.autograd.grad(value, self.inputs, self.upstream)] if value.requires_grad else [value]

        return run


def ours(case: Case, batch: Batch) -> Contender:
    target, options = batch.target, {"weight": batch.weight, "label_smoothing": case.smoothing}
    loss = (ri.PredictiveInformationLoss if case.interface == "predictive" else ri.ResidualInformationLoss)(**options)
    if case.tags:
        loss = ri.BinaryResidualInformationLoss(pos_weight=batch.weight)
    if case.interface == "regression":
        loss = ri.PredictiveInformationLoss(Normal(0.0, 2.0))
    task = "multilabel" if case.tags else "multiclass"
    information = partial(ri.label_information, target=target, unit="nat", task=task)
    metric, nothing = ri.LabelInformationMetric(task=task).to(target.device), torch.zeros(())

    def measured(logits: Tensor) -> Tensor:
        metric.update(logits, target)
        return loss(logits, target) if case.backward else nothing

    step = batch.step(
        {
            "function": lambda logits: information(logits).residual.mean(),
            "per-sample": lambda logits: information(logits).residual,
            "linear": lambda *inputs: ri.linear_label_information(*inputs, target, unit="nat").residual.mean(),
            "regression": lambda mean: loss(Normal(mean, 0.5), target),
            "metric": measured,
            "loss + metric": measured,
        }.get(case.interface, lambda logits: loss(logits, target))
    )
    return Contender(step, lambda: [metric.compute()[name] for name in FIGURES])


def rival(name: str, case: Case, batch: Batch) -> Contender:
    """Plain cross entropy, with no partition. Only where we run the metric does it keep the same four figures."""
    by_hand, target, total = (
        "metric" in case.interface,
        batch.target,
        math.log2(case.shape[1]) if case.has_classes else 1,
    )
    reduction = "none" if by_hand or case.interface == "per-sample" else "mean"
    options = {"weight": batch.weight, "label_smoothing": case.smoothing, "reduction": reduction}

    def cross_entropy(*inputs: Tensor) -> Tensor:
        logits = F.linear(*inputs) if case.hidden else inputs[0]
        if case.interface == "regression":
            return -Normal(logits, 0.5).log_prob(target).mean()
        if case.tags:
            return F.binary_cross_entropy_with_logits(logits, target, reduction=reduction, pos_weight=batch.weight)
        if case.tokens or name == "Liger":  # as users flatten them; PyTorch is slower on the transposed view
            flat = logits.movedim(1, -1).flatten(0, -2)
            value = (liger if name == "Liger" else F.cross_entropy)(flat, target.flatten(), **options)
            return value.view(target.shape) if reduction == "none" else value
        return F.cross_entropy(logits, target, **options)

    def liger(logits: Tensor, target: Tensor, **options: object) -> Tensor:
        from liger_kernel.transformers.functional import liger_cross_entropy

        return liger_cross_entropy(logits, target, **options)

    def figures(*inputs: Tensor) -> list[Tensor]:
        values = cross_entropy(*inputs)
        residual = values.detach() / math.log(2)
        predictive = total - residual
        return [values.mean(), predictive, residual, predictive + residual, (predictive < 0).float()]

    function = figures if by_hand else cross_entropy
    function = torch.compile(function, dynamic=False) if name == "compiled" else function
    means, nothing = (
        [MeanMetric("warn" if case.nan_checks else "disable").to(target.device) for _ in FIGURES],
        torch.zeros(()),
    )

    def measured(logits: Tensor) -> Tensor:
        loss, *values = function(logits)
        for mean, value in zip(means, values, strict=True):
            mean.update(value)
        return loss if case.backward else nothing

    return Contender(batch.step(measured if by_hand else function), lambda: [mean.compute() for mean in means])


def check(case: Case, contenders: dict[str, Contender], device: torch.device) -> None:
    """Every contender must agree with eager PyTorch in float32 before it is timed."""
    batch = Batch(case, device)
    if not case.hidden:
        batch.inputs = [tensor.detach().float().requires_grad_(case.backward) for tensor in batch.inputs]
        batch.weight = None if batch.weight is None else batch.weight.float()
        batch.target = batch.target.float() if case.tags else batch.target

    def results(contender: Contender) -> list[Tensor]:
        return contender.step() + (contender.figures() if "metric" in case.interface else [])

    expected = [tensor.detach().float() for tensor in results(rival("eager", case, batch))]
    for name, contender in contenders.items():
        value, *others = results(contender)
        if name == "ours" and case.interface == "predictive":
            value = value + math.log(case.shape[1])
        if name == "ours" and case.interface == "regression":
            value = value - Normal(0.0, 2.0).log_prob(batch.target).mean()
        if name == "ours" and case.soft and case.interface == "function":
            view = torch.stack([batch.target, 1 - batch.target], 1) if case.tags else batch.target
            value = value + torch.special.entr(view).sum(1).mean()
        for actual, wanted in zip([value, *others], expected, strict=True):
            error = float((actual.detach().float() - wanted).norm() / wanted.norm().clamp(min=1e-30))
            if not error < (2e-3 if case.dtype == torch.float32 else 3e-2):
                if name == "ours":
                    raise AssertionError(f"{case}: our result is off by {error:.2g}")
                print(f"<!-- {case}: {name} is off by {error:.2g} -->")


def copy_rate(device: torch.device) -> float:
    """Bytes read and written per second by a large copy."""
    source = torch.randn(1 << 28 if device.type == "cuda" else 1 << 26, device=device)
    destination = torch.empty_like(source)
    return 2 * source.nbytes / interleaved({"copy": lambda: destination.copy_(source)}, device)["copy"].seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", default="", help="run the cases whose name contains this text")
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=RIVALS)
    arguments = parser.parse_args()
    device, on_gpu = arguments.device, arguments.device.type == "cuda"
    rivals = [name for name in arguments.rivals if name != "Liger" or (on_gpu and find_spec("liger_kernel"))]

    print(f"{hardware(device)}; a large copy moves {copy_rate(device) / 1e9:.0f} GB/s.\n")
    columns = ["ours", *rivals, *(f"vs {name}" for name in rivals), "MB: " + " / ".join(["ours", *rivals])]
    print("| Case, ms a call |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    speedups: dict[str, list[float]] = defaultdict(list)
    for case in filter(lambda case: arguments.only in str(case), CUDA if on_gpu else CPU):
        torch.compiler.reset()
        able = [name for name in rivals if name != "Liger" or (case.has_classes and not case.soft)]
        contenders = {"ours": ours(case, Batch(case, device))} | {n: rival(n, case, Batch(case, device)) for n in able}
        check(case, contenders, device)
        steps = {name: contender.step for name, contender in contenders.items()}
        timings = interleaved(steps, device)
        ratios = {name: timings[name].seconds / timings["ours"].seconds for name in able}
        large = math.prod(case.shape) >= 1e6
        peaks = {name: f"{peak_bytes(step, device) / 1e6:.0f}" for name, step in steps.items() if large}
        cells = [str(timings.get(name, "–")) for name in ["ours", *rivals]]
        cells += [f"{ratios[name]:.2f}x" if name in ratios else "–" for name in rivals]
        memory = " / ".join(peaks.get(name, "–") for name in ["ours", *rivals]) if large else ""
        print(f"| {case} |", " | ".join([*cells, memory]), "|", flush=True)
        if large and case.backward and case.interface not in ("linear", "loss + metric", "regression"):
            for name, ratio in ratios.items():
                speedups[f"{name} on tags" if case.tags else name].append(ratio)
    means = [f"{statistics.geometric_mean(ratios):.2f}x {name}" for name, ratios in speedups.items()]
    print(
        "\nGeometric mean from a million logits up, with backward, linear, metric and regression aside:",
        ", ".join(means),
    )


if __name__ == "__main__":
    main()
