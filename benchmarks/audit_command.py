"""Time `rational-info audit`, the report and a review's answer on simulated predictions.

python -m benchmarks.audit_command [ROWS ...] [--images N]
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.special import softmax

import rational_info as ri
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
    folder.mkdir()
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


def measure_pixels(images: int, folder: Path) -> None:
    """Masks of 512 x 512 in three classes. One in five has a square of 64 x 64 with another label."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=(images, 8, 8), dtype=np.int8).repeat(64, 1).repeat(64, 2)
    labels = truth.copy()
    labels[::5, 64:128, 64:128] = (truth[::5, 64:128, 64:128] + 1) % 3
    noise = random.standard_normal((3, 512, 512), np.float32)
    logits = np.empty((images, 3, 512, 512), np.float16)
    for image, mask in enumerate(truth):
        logits[image] = np.roll(noise, image, 1) + np.float32(6) * (mask == np.arange(3)[:, None, None])
    audit, report = ri.audit(labels, logits=logits), folder / "report.html"
    audit.verdict()  # an audit computes on first use
    start = perf_counter()
    audit.report(report, lambda id: np.moveaxis(logits[id], 0, 2))
    print(f"{labels.size:,} pixels, report: {perf_counter() - start:.2f} s, {report.stat().st_size >> 10} KiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*", type=int)
    parser.add_argument("--images", type=int, help="time the report of this many masks instead")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if options.images:
            measure_pixels(options.images, Path(scratch))
        for rows in options.rows or ([] if options.images else [100_000, 1_000_000]):
            measure(rows, Path(scratch, str(rows)))
