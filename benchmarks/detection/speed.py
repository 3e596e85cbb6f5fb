"""The audit's time and memory on large inputs."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from cleanlab.filter import find_label_issues
from scipy.special import softmax

import rational_info as ri
from benchmarks.detection.scoring import reviewed, score
from benchmarks.timing import hardware, interleaved, peak_bytes

CPU = torch.device("cpu")


def predictions(rows: int, classes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels of which a tenth are redrawn, their true classes, and a good model's probabilities."""
    truth, logits = rng.integers(classes, size=rows), rng.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), truth] += np.sqrt(2 * np.log(classes)) + 1.5
    labels = np.where(rng.random(rows) < 0.1, rng.integers(classes, size=rows), truth)
    return labels, truth, softmax(3 * logits, axis=1)


def time_calls(rows: int, classes: int) -> None:
    labels, truth, probs = predictions(rows, classes, np.random.default_rng(0))
    wrong = labels != truth
    audit = ri.audit(labels, probs)
    after = reviewed(audit, wrong)
    ids = after.next_to_review(10)
    calls = {
        "cleanlab": lambda: find_label_issues(labels, probs),
        "cleanlab, n_jobs=1": lambda: find_label_issues(labels, probs, n_jobs=1),
        "audit": lambda: ri.audit(labels, probs).flagged,
        "review": lambda: after.review(ids, wrong=wrong[ids]).flagged,
        "review and next_to_review": lambda: after.review(ids, wrong=wrong[ids]).next_to_review(10),
    }
    print(f"{rows:,} rows in {classes} classes, in ms ({hardware(CPU)})")
    for name, timing in interleaved(calls, CPU, rounds=5).items():
        print(f"  {name}: {timing}")
    theirs, ours = (calls["cleanlab"]() != wrong).sum(), [(one.flagged != wrong).sum() for one in (audit, after)]
    print(f"  mistakes: cleanlab {theirs}, ours {ours[0]}, reviewed {ours[1]}; scores {score(ours, theirs).round(2)}")


def measure_memory(rows: int, classes: int) -> None:
    rng, labels, truth = np.random.default_rng(0), np.empty(rows, int), np.empty(rows, int)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probs")
        with path.open("wb") as file:
            for part in np.array_split(np.arange(rows), max(1, rows // 1000)):
                labels[part], truth[part], probs = predictions(len(part), classes, rng)
                probs.tofile(file)
        mapped, audit, flags = np.memmap(path, np.float32, "r", shape=(rows, classes)), ri.audit, []
        start = time.perf_counter()
        peak = peak_bytes(lambda: flags.append(audit(labels, mapped).flagged), CPU)
        seconds = time.perf_counter() - start
    print(f"{rows:,} rows in {classes:,} classes, memory-mapped: {peak / 1e6:.0f} MB more, {seconds:.1f} s")
    print(f"  {(flags[0] != (labels != truth)).sum():,} mistakes with {(labels != truth).sum():,} wrong labels")
