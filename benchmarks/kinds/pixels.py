"""The audit of pixels beside cleanlab's. DATA is Fashion-MNIST's folder for the fresh cases, and else MNIST's."""

from pathlib import Path
from timeit import timeit

import numpy as np
from cleanlab.segmentation.filter import find_label_issues
from cleanlab.segmentation.rank import get_label_quality_scores

import rational_info as ri
from benchmarks.kinds.compare import print_costs
from benchmarks.kinds.pixel_cases import generate
from benchmarks.kinds.place_scoring import commands
from benchmarks.kinds.token_cases import Case


def peer(case: Case) -> tuple[np.ndarray, np.ndarray]:
    flags = find_label_issues(case.labels, case.probs, n_jobs=1, verbose=False)
    return flags.ravel(), get_label_quality_scores(case.labels, case.probs, verbose=False)[0]


app = commands(__doc__, generate, peer, answers=6, taught={"development": 225, "weak": 72})


@app.command()
def speed(data: Path, pixels: int = 10_000_000, case: int = 30, rounds: int = 3) -> None:
    """Time and memory on a fresh case, tiled into larger images and repeated to this many pixels.

    By default cleanlab starts a pool of processes for each image, which is so slow that only eight are timed that way.
    """
    name, labels, probs, _ = generate("fresh", case, data)
    tiles = 256 // labels.shape[1]
    chosen = np.arange(-(-pixels // (labels[0].size * tiles**2))) % len(labels)
    labels, probs = np.tile(labels[chosen], (tiles, tiles)), np.tile(probs[chosen], (tiles, tiles))

    def ours() -> object:
        audit = ri.audit(labels, probs)
        return audit.flagged, audit.p_wrong

    calls = {"ours": ours, "cleanlab, one process": lambda: find_label_issues(labels, probs, n_jobs=1, verbose=False)}
    print_costs(f"{probs.shape} of {name}", calls, rounds)
    seconds = timeit(lambda: find_label_issues(labels[:8], probs[:8], verbose=False), number=1) / len(labels[:8])
    print(f"  cleanlab's defaults: {seconds * 1e3:.0f} ms an image, or {seconds * len(labels):.0f} s for all")


if __name__ == "__main__":
    app()
