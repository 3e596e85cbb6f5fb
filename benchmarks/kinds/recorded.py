"""`record.audit()` on tokens and pixels, beside `ri.audit` on every prediction.

    python -m benchmarks.kinds.recorded compare --corpora DIR --images FASHION_MNIST_DIR
    python -m benchmarks.kinds.recorded calibrate --corpora DIR --images MNIST_DIR

`compare` takes fresh cases. `calibrate` learns the prior for a record's kept places from the development cases.
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from sklearn.metrics import average_precision_score
from torch.nn.utils.rnn import pad_sequence

import rational_info as ri
from benchmarks.detection.calibration import Lesson, as_json, learn
from benchmarks.detection.scoring import geometric_mean, score
from benchmarks.kinds import pixel_cases, token_cases
from benchmarks.kinds.place_calibration import simulated
from benchmarks.kinds.token_cases import Case, flat
from rational_info import detection
from rational_info.detection.places.kept import KEPT_CLUES, examine_kept, stands_for
from rational_info.detection.recorded import recorded_evidence

TEXT_LENGTH, PLACES_A_CASE = 256, 400


def as_long_texts(case: Case) -> Case:
    """The sentences joined into texts that a record cannot keep whole."""
    ends = np.arange(TEXT_LENGTH, len(flat(case.labels)), TEXT_LENGTH)
    return Case(case.name, *(np.split(np.concatenate(each), ends) for each in case[1:]))


def recorded(case: Case) -> tuple[ri.Record, np.ndarray]:
    """The record of one pass, and each kept place's row among the case's flattened labels."""
    if isinstance(case.labels, list):
        probs = pad_sequence(list(map(torch.from_numpy, case.probs)), True, 1).mT
        labels = pad_sequence(list(map(torch.from_numpy, case.labels)), True, -100)
    else:
        probs, labels = torch.from_numpy(case.probs), torch.from_numpy(case.labels)
    recorder = ri.Recorder()
    recorder.update(range(len(labels)), probs.log(), labels)
    recorder.end_epoch()
    record, starts = recorder.record(), np.cumsum([0, *(each.size for each in case.labels)])
    return record, starts[record.places.sample] + np.ravel_multi_index(record.places.position.T, labels.shape[1:])


def measured(case: Case) -> dict[str, float]:
    """Mistakes are counted among the kept places. Average precision is of the samples that hold a wrong label."""
    (record, rows), wrong = recorded(case), flat(case.labels) != flat(case.truth)
    is_wrong = np.array([(labels != truth).any() for labels, truth in zip(case.labels, case.truth, strict=True)])
    ours, full = record.audit(), ri.audit(case.labels, case.probs)
    figures = {
        "labels kept": len(rows) / len(wrong),
        "wrong labels kept": wrong[rows].sum() / wrong.sum() if wrong.any() else np.nan,
        "mistakes": (flat(ours.flagged) != wrong[rows]).sum(),
        "full mistakes": (flat(full.flagged) != wrong)[rows].sum(),
        "disputes' mistakes": ((record.places.predicted != record.places.labels) != wrong[rows]).sum(),
    }
    if 0 < is_wrong.mean() < 1:
        for name, audit in ("precision", ours), ("full precision", full):
            figures[name] = average_precision_score(is_wrong, audit.sample_p_wrong)
    return figures


def compare(kinds: dict[str, Iterable[Case]]) -> None:
    rows = {}
    for kind, cases in kinds.items():
        table = pd.DataFrame(map(measured, cases))
        rows[kind] = {"cases": len(table)} | dict(table.mean().drop(table.filter(like="mistakes").columns))
        for name in "full mistakes", "disputes' mistakes":
            rows[kind][f"÷ {name}"] = geometric_mean(score(table["mistakes"], table[name]))
    print(pd.DataFrame(rows).round(2).to_string())


def lessons(cases: Iterable[Case]) -> Iterator[Lesson]:
    """A sample of each case's places that favours the disputed ones. Each case counts alike."""
    for case in cases:
        record, rows = recorded(case)
        places, classes = record.places, record.num_classes
        found = examine_kept(
            places, recorded_evidence(places, classes), stands_for(places, record.label_count), [""] * classes
        )
        clues = found.judgement.clues[:-1]
        if (chances := clues[0] * np.where(clues[3] > 0, 1, 0.1)).any():
            spacing = chances.sum() / PLACES_A_CASE
            chosen = np.searchsorted(chances.cumsum(), (np.arange(PLACES_A_CASE) + 0.5) * spacing)
            wrong, weights = 1.0 * (flat(case.labels) != flat(case.truth))[rows[chosen]], spacing / chances[chosen]
            mistakes = np.abs(expit(2 * clues[1, chosen]) - wrong) @ weights
            yield Lesson(found.signs, clues[:, chosen], wrong, weights / (40 + mistakes))


def calibrate(sentences: Iterable[Case], images: Iterable[Case]) -> None:
    def with_simulated(cases: Iterable[Case]) -> Iterator[Case]:
        for number, case in enumerate(cases):
            yield from [case] if number % 4 else [case, simulated(case, number)]

    start = np.zeros((3, len(KEPT_CLUES)))
    start[:, 0], start[:, 1] = [-1.5, 0, 1], 1
    taught = list(lessons(with_simulated(chain(map(as_long_texts, sentences), images))))
    path = Path(detection.__file__).with_name("priors") / "kept-places.json"
    path.write_text(as_json(learn(taught, start.tolist())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["compare", "calibrate"])
    parser.add_argument("--corpora", type=Path, required=True, help="NLTK's corpora folder")
    parser.add_argument("--images", type=Path, required=True)
    options = parser.parse_args()
    name, texts, scenes = ("fresh", 27, 27) if options.what == "compare" else ("development", 90, 225)
    sentences = [token_cases.generate(name, number, options.corpora) for number in range(texts)]
    images = (pixel_cases.generate(name, number, options.images) for number in range(scenes))
    if options.what == "compare":
        compare({"sentences": sentences, "long texts": map(as_long_texts, sentences), "images": images})
    else:
        calibrate(sentences, images)


if __name__ == "__main__":
    main()
