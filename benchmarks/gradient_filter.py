"""The cost of a training step under the gradient filter, on the network of `rational-info mnist`."""

import argparse
from functools import partial

import torch
from timing import hardware, interleaved
from torch.nn import functional as F

import rational_info as ri
from rational_info.experiments.classifier import DigitClassifier
from rational_info.experiments.settings import MnistSettings


def steps(batch_size: int, device: torch.device) -> dict:
    model = DigitClassifier(MnistSettings.load()).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    images = torch.randint(256, (batch_size, 28, 28), dtype=torch.uint8, device=device)
    labels = torch.randint(10, (batch_size,), device=device)

    def plain_loss():
        return F.cross_entropy(model(images), labels)

    def filtered_loss(per_layer):
        with ri.GradientFilter(model, per_layer=per_layer) as filtered:
            return filtered(F.cross_entropy(model(images), labels, reduction="none"))

    def step(loss, *arguments):
        optimizer.zero_grad()
        loss(*arguments).backward()
        optimizer.step()

    return {
        "plain": partial(step, plain_loss),
        "filtered": partial(step, filtered_loss, False),
        "per layer": partial(step, filtered_loss, True),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    print(f"{hardware(device)}; milliseconds a step")
    for batch_size in 64, 128, 256, 512:
        timings = interleaved(steps(batch_size, device), device, turn=0.05)
        cells = (f"{name} {each} ({each.seconds / timings['plain'].seconds:.1f}x)" for name, each in timings.items())
        print(f"Batch of {batch_size}:", "; ".join(cells))
