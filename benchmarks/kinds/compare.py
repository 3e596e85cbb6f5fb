"""What the benchmarks of all kinds print."""

from collections.abc import Callable, Mapping

import pandas as pd
import torch

from benchmarks.detection.scoring import LEAST_FOR_LIMIT, geometric_mean, score
from benchmarks.timing import hardware, interleaved, peak_bytes

CPU = torch.device("cpu")


def print_mistakes(cases: Mapping[str, Mapping[str, float]]) -> None:
    """Each case's figures, among them the mistakes `ours` and `cleanlab`; then the score and the other means."""
    table = pd.DataFrame(list(cases.values()), index=list(cases))
    scores = score(table["ours"], table["cleanlab"])
    print(table.assign(score=scores).round(3).to_string())
    print("\nmeans", table.mean(numeric_only=True).round(3).to_dict())
    print(
        f"score {geometric_mean(scores):.3f} over {len(table)} cases, {(scores > 1).sum()} above 1; "
        f"worst {scores[table['cleanlab'] >= LEAST_FOR_LIMIT].max():.2f} where cleanlab makes {LEAST_FOR_LIMIT} or more"
    )


def print_costs(title: str, calls: Mapping[str, Callable[[], object]], rounds: int = 3) -> None:
    """Time and peak memory, side by side. The first call is ours."""
    timings = interleaved(calls, CPU, rounds)
    ours = next(iter(timings.values())).seconds
    print(f"{title} ({hardware(CPU)})")
    for name, timing in timings.items():
        print(f"  {name}: {timing} ms, {timing.seconds / ours:.2f}x; {peak_bytes(calls[name], CPU) / 1e6:,.0f} MB")
