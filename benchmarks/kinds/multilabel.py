"""The audit of tags beside cleanlab's multi-label functions, and the learning of its priors.

    python -m benchmarks.kinds.multilabel generate SET DATA_DIR CASES_DIR --count N [--first N]
    python -m benchmarks.kinds.multilabel score CASES_DIR...
    python -m benchmarks.kinds.multilabel calibrate FILE CASES_DIR...
    python -m benchmarks.kinds.multilabel speed ROWS TAGS [--jobs 1]

DATA_DIR holds `images`, a folder of IDX files, and NLTK's `brown`; or for the fresh set, NLTK's `reuters` and river's
`yeast.csv.gz`.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from cleanlab.multilabel_classification.filter import find_multilabel_issues_per_class
from cleanlab.multilabel_classification.rank import get_label_quality_scores_per_class
from scipy.special import expit

import rational_info as ri
from benchmarks.detection import calibration, scoring
from benchmarks.kinds import multilabel_cases
from benchmarks.kinds.compare import CPU, print_mistakes
from benchmarks.timing import hardware, peak_bytes
from rational_info.detection.tags.assessing import judge_tags
from rational_info.detection.tags.clues import CLUES
from rational_info.detection.tags.inputs import read_tags

app = typer.Typer(help=__doc__, add_completion=False)
# Where the search starts: the model errs; the likeliest reading is right; the sharpest is; the labeller errs.
START = [[-1.5, 1.0, 0, 0, 0, 0], [0, 1.0, 0, 0, 0, 0], [0, 0, 1.0, 0, 0, 0], [0, 0, 0, 1.5, 0, 0]]
ROWS_A_CASE = 1500

Case = dict[str, np.ndarray]


def tag_lists(labels: np.ndarray) -> list[list[int]]:
    return [np.flatnonzero(row).tolist() for row in labels]


def read_cases(folders: list[Path]) -> Iterator[tuple[str, Case]]:
    return ((path.stem, dict(np.load(path))) for folder in folders for path in sorted(folder.glob("*.npz")))


@app.command()
def generate(name: str, data: Path, folder: Path, count: int = 144, first: int = 0) -> None:
    """Write a set of cases, with cleanlab's flags. Its `find_label_issues` flags the samples that have any of these."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(first, first + count):
        case = multilabel_cases.generate(name, number, data)
        peer = find_multilabel_issues_per_class(
            tag_lists(case["labels"]), expit(case["logits"].astype(float)), n_jobs=1
        )
        np.savez(folder / f"{number:03d}.npz", peer=peer, **case)


@app.command()
def score(folders: list[Path]) -> None:
    """Mistakes by label and by sample, before and after 100 samples are reviewed; counts; calibration."""
    figures, bins = {}, np.zeros((3, len(scoring.BINS) - 1))
    for number, case in read_cases(folders):
        audit, wrong = (
            ri.audit(case["labels"], logits=case["logits"], task="multilabel"),
            case["labels"] != case["truth"],
        )
        after, (low, high) = scoring.reviewed(audit, wrong), audit.wrong_interval
        by_sample = ((flags.any(1) != wrong.any(1)).sum() for flags in (audit.flagged, case["peer"]))
        figures[f"{number} {case['source']} {wrong.shape} {case['noise']} {case['model']}"] = {
            "wrong": wrong.sum(),
            "ours": (audit.flagged != wrong).sum(),
            "cleanlab": (peer := (case["peer"] != wrong).sum()),
            "by sample": scoring.score(*by_sample),
            "reviewed": scoring.score((after.flagged != wrong).sum(), peer),
            "count off by": np.exp(np.abs(np.log((audit.expected_wrong + 20) / (wrong.sum() + 20)))),
            "covered": low <= wrong.sum() <= high,
            "interval": (high + 20) / (low + 20),
        }
        at = np.digitize(audit.p_wrong.ravel(), scoring.BINS) - 1
        sums = np.array(
            [np.bincount(at, weights, bins.shape[1]) for weights in (None, audit.p_wrong.ravel(), wrong.ravel())]
        )
        bins += sums / (audit.expected_wrong + wrong.sum() + 100)  # so that no large case decides
    print_mistakes(figures)
    table = pd.DataFrame(figures.values(), index=list(figures))
    table["by label"] = scoring.score(table["ours"], table["cleanlab"])
    scores, words = table[["by label", "by sample", "reviewed"]], table.index.str.replace("+", " ").str.split()
    noisy = table["wrong"] > 0
    print(f"all {scores.apply(scoring.geometric_mean).round(3).to_dict()}, above 1 {(scores > 1).sum().to_dict()}")
    print(f"noisy {scores[noisy].apply(scoring.geometric_mean).round(3).to_dict()}")
    for word, kept in ((4, slice(None)), (1, noisy), (5, noisy)):
        print(scores[kept].groupby(words.str[word][kept]).agg(scoring.geometric_mean).round(2).T.to_string())
    print(
        "median and 90% of noisy cases",
        table[noisy][["count off by", "interval"]].quantile([0.5, 0.9]).round(2).to_dict(),
    )
    print("covered of noisy cases", table[noisy]["covered"].mean().round(2))
    print(pd.DataFrame(bins[1:] / bins[0], ["p_wrong", "wrong"], scoring.BINS[:-1]).round(4).to_string())


@app.command()
def calibrate(file: Path, folders: list[Path]) -> None:
    """Learn a prior over hypotheses."""
    lessons = [taught for _, case in read_cases(folders) if (taught := lesson(case))]
    file.write_text(calibration.as_json(calibration.learn(lessons, START)))


def lesson(case: Case) -> calibration.Lesson | None:
    found = judge_tags(read_tags(case["labels"], case["logits"], True, None, -100))
    if found.signs is None:
        return None
    clues, cells, wrong = found.clues[: len(CLUES)], np.asarray(found.cells), (case["labels"] != case["truth"]).ravel()
    p_wrong = expit(clues[1:3].max(0) + 1)
    chances = (clues[0] * np.sqrt(p_wrong) * (1.2 - p_wrong)).astype(float)[cells]
    chances /= chances.sum()
    rows = np.random.default_rng(0).choice(len(wrong), ROWS_A_CASE, p=chances)
    # Each case counts alike: mistakes are measured against those of flagging every disputed label, or none.
    scale = 30 + ((clues[3, cells] > 0) != wrong).sum() ** 0.7 * (30 + wrong.sum()) ** 0.3
    return calibration.Lesson(
        found.signs, clues[:, cells[rows]], wrong[rows], 1 / (chances[rows] * ROWS_A_CASE * scale)
    )


@app.command()
def speed(rows: int, tags: int, jobs: int | None = None) -> None:
    """From lists of tags, which is all that cleanlab takes, to flags, and to a score for each label."""
    rng = np.random.default_rng(0)
    truth = rng.random((rows, tags), np.float32) < min(0.3, 4 / tags)
    probs = expit(7 * truth - 5 + 1.5 * rng.standard_normal((rows, tags), np.float32)).astype(np.float32)
    labels = tag_lists(multilabel_cases.corrupt(truth, truth, "balanced", rng))
    ri.audit(labels[:100], probs[:100], task="multilabel")  # imports
    calls = {
        "ri.audit": lambda: ri.audit(labels, probs, task="multilabel").flagged,
        "cleanlab": lambda: find_multilabel_issues_per_class(labels, probs, n_jobs=jobs),
        "ri.audit, p_wrong": lambda: ri.audit(labels, probs, task="multilabel").p_wrong,
        "ri.audit, printed": lambda: str(ri.audit(labels, probs, task="multilabel")),
        "cleanlab, scores": lambda: get_label_quality_scores_per_class(labels, probs),
    }
    print(f"{rows:,} x {tags:,} ({hardware(CPU)})")
    for name, call in calls.items():  # once each, since cleanlab is slow
        start, peak = time.perf_counter(), peak_bytes(call, CPU)
        print(f"  {name}: {time.perf_counter() - start:.2f} s, {peak / 1e6:,.0f} MB")


if __name__ == "__main__":
    app()
