"""The commands that the benchmarks of tokens and of pixels share."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer
from sklearn.metrics import average_precision_score

import rational_info as ri
from benchmarks.detection import cases as samples
from benchmarks.detection.calibration import as_json
from benchmarks.kinds import place_calibration
from benchmarks.kinds.compare import print_mistakes
from benchmarks.kinds.token_cases import Case, flat

ROUNDS = 3
_EXTRA_CASES = 45

#: Gives cleanlab's flags, flat, and its quality score for each sample.
Peer = Callable[[Case], tuple[np.ndarray, np.ndarray]]


def measure(case: Case, peer: Peer, answers: int) -> dict[str, Any]:
    """`reviewed` counts the mistakes left after `answers` simulated ones; `unreviewed`, the same samples' before."""
    wrong = [labels != truth for labels, truth in zip(case.labels, case.truth, strict=True)]
    audit = after = ri.audit(case.labels, case.probs)
    for _ in range(ROUNDS):
        ids = after.next_to_review(answers // ROUNDS)
        after = after.review(ids, wrong=[wrong[each] for each in ids])
    (flags, quality), errors = peer(case), np.concatenate(wrong, None)
    spoilt = np.array([each.any() for each in wrong])
    ranked = spoilt.sum() >= 3 and spoilt.mean() < 0.9
    return {
        "wrong": errors.sum(),
        "expected": round(audit.expected_wrong),
        "cleanlab": (flags != errors).sum(),
        "ours": (flat(audit.flagged) != errors).sum(),
        "unreviewed": (flat(audit.flagged) != errors)[~flat(after.reviewed)].sum(),
        "reviewed": (flat(after.flagged) != errors).sum(),
        "covered": audit.wrong_interval[0] <= errors.sum() <= audit.wrong_interval[1],
        "covered after": after.wrong_interval[0] <= errors.sum() <= after.wrong_interval[1],
        "AP ours": average_precision_score(spoilt, audit.sample_p_wrong) if ranked else np.nan,
        "AP cleanlab": average_precision_score(spoilt, -quality) if ranked else np.nan,
    }


def commands(
    about: str, generate: Callable[[str, int, Path], Case], peer: Peer, answers: int, taught: dict[str, int]
) -> typer.Typer:
    app = typer.Typer(help=about, add_completion=False)

    @app.command()
    def accuracy(data: Path, cases: str = "fresh", first: int = 45, count: int = 45) -> None:
        """Mistakes, the interval's coverage, and the samples' ranking."""
        made = (generate(cases, number, data) for number in range(first, first + count))
        print_mistakes(
            {f"{number} {case.name}": measure(case, peer, answers) for number, case in enumerate(made, first)}
        )

    @app.command()
    def calibrate(data: Path, mnist: Path, out: Path) -> None:
        """Learn the prior from the development cases. Needed after any change to the clues or signs."""

        def made() -> Iterator[Case]:
            for name, number in ((name, number) for name, count in taught.items() for number in range(count)):
                yield (case := generate(name, number, data))
                if name == "development" and number < _EXTRA_CASES:
                    yield place_calibration.simulated(case, number)
                    shape = (20,) if isinstance(case.labels, list) else (10, 10)
                    yield place_calibration.folded(samples.generate("development", number, mnist), shape)

        examined = map(place_calibration.examined, made())
        lessons = [place_calibration.lesson(found, wrong) for found, wrong in examined if found.clues[0].any()]
        out.write_text(as_json(place_calibration.learn_from(lessons)))

    return app
