"""Time `rational-info audit`, the report and a review's answer on simulated predictions.

python -m benchmarks.audit_command [ROWS ...]
"""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.special import softmax

from rational_info.reading import Options, read_source
from rational_info.review.answers import AnswerLog
from rational_info.review.session import Session

CLASSES = np.array([f"class_{letter}" for letter in "abcdefghij"])
# The process reports its own peak, since the one that its parent is told includes the parent's memory.
COMMAND = """
import atexit, pathlib
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
from rational_info.cli import main
main()
"""


def simulate(rows: int) -> pd.DataFrame:
    """Text ids, a short text each, and a tenth of the labels drawn again at random."""
    random = np.random.default_rng(0)
    truth = random.integers(len(CLASSES), size=rows)
    labels = np.where(random.random(rows) < 0.1, random.integers(len(CLASSES), size=rows), truth)
    logits = random.normal(size=(rows, len(CLASSES))) + 5 * np.eye(len(CLASSES))[truth]
    frame = pd.DataFrame(softmax(logits, axis=1).round(5), columns=CLASSES)
    ids = "sample-" + frame.index.astype(str)
    return frame.assign(id=ids, label=CLASSES[labels], text="A sentence or so about " + ids)


def measure(rows: int, folder: Path) -> None:
    frame = simulate(rows)
    for file, write in (folder / "data.csv", frame.to_csv), (folder / "data.parquet", frame.to_parquet):
        write(file, index=False)
        start = perf_counter()
        output = subprocess.check_output([sys.executable, "-c", COMMAND, "audit", file, "--out", folder])
        print(f"{rows:,} rows, audit {file.name}: {perf_counter() - start:.1f} s, {int(output.split()[-1]) >> 10} MiB")

    source, report = read_source(file, Options()), folder / "report.html"
    start = perf_counter()
    source.audit.report(report, source.samples)
    print(f"{rows:,} rows, report: {perf_counter() - start:.2f} s, {report.stat().st_size >> 10} KiB")

    session, seconds = Session(source.audit, AnswerLog(folder / "answers.jsonl", ""), source.samples), []
    for action in ["keep", "wrong"] * 5:
        start = perf_counter()
        session.answer(action)
        session.state()
        seconds.append(perf_counter() - start)
    print(f"{rows:,} rows, from an answer to the next sample: {median(seconds):.3f} s")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or [100_000, 1_000_000]):
        with TemporaryDirectory() as scratch:
            measure(size, Path(scratch))
