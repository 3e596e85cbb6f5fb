"""Batched KL and entropy beside torch.distributions and SciPy: python -m benchmarks.theory [--device cuda]."""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from scipy import stats
from torch import distributions as td

from benchmarks.timing import hardware, interleaved
from rational_info import theory

Case = tuple[str, Callable[[], object], Callable[[], object]]


def beside_torch(device: torch.device) -> Iterator[Case]:
    """Distributions are built beforehand, so torch also has the use of whatever they cache."""

    def positive(*shape: int) -> torch.Tensor:
        return torch.rand(shape, device=device) + 0.5

    families = {
        "Categorical, logits, 1,000,000 × 10": lambda: td.Categorical(logits=positive(10**6, 10)),
        "Categorical, probs, 10,000 × 1,000": lambda: td.Categorical(positive(10**4, 1000)),
        "Bernoulli, 1,000,000": lambda: td.Bernoulli(positive(10**6) / 2),
        "Normal, 1,000,000": lambda: td.Normal(positive(10**6), positive(10**6)),
        "MultivariateNormal, 20,000 × 8": lambda: td.MultivariateNormal(
            positive(20_000, 8), scale_tril=positive(20_000, 8, 8).tril()
        ),
        "Gamma, 1,000,000": lambda: td.Gamma(positive(10**6), positive(10**6)),
        "Dirichlet, 100,000 × 10": lambda: td.Dirichlet(positive(10**5, 10)),
        "Categorical, logits, 128 × 10": lambda: td.Categorical(logits=positive(128, 10)),
        "Categorical, logits, 4,096 × 10": lambda: td.Categorical(logits=positive(4096, 10)),
        "Bernoulli, 128": lambda: td.Bernoulli(positive(128) / 2),
        "Normal, 128": lambda: td.Normal(positive(128), positive(128)),
    }
    for name, build in families.items():
        p, q = build(), build()
        yield f"KL, {name}", partial(theory.kl_divergence, p, q), partial(td.kl_divergence, p, q)
        yield f"Entropy, {name}", partial(theory.entropy, p), p.entropy


def beside_scipy(device: torch.device) -> Iterator[Case]:
    for rows, classes in (10**6, 10), (10**4, 1000):
        p, q = torch.randn(2, rows, classes, dtype=torch.float64, device=device).softmax(-1)
        a, b = p.cpu().numpy(), q.cpu().numpy()
        name = f"float64, {rows:,} × {classes:,}"
        yield f"KL, {name}", partial(theory.kl_divergence, p, q), partial(stats.entropy, a, b, axis=-1)
        yield f"Entropy, {name}", partial(theory.entropy, p), partial(stats.entropy, a, axis=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    print(hardware(device))
    for peer, cases in ("torch.distributions", beside_torch), ("scipy.stats.entropy", beside_scipy):
        print(f"\n| Case | rational-info (ms) | {peer} (ms) | Ratio |\n|---|---|---|---|")
        for name, ours, theirs in cases(device):
            nats = torch.as_tensor(ours()) * math.log(2)
            torch.testing.assert_close(nats, torch.as_tensor(theirs(), device=device), rtol=1e-4, atol=1e-4)
            mine, other = interleaved({"ours": ours, "theirs": theirs}, device, rounds=5).values()
            print(f"| {name} | {mine} | {other} | {mine.seconds / other.seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
