"""The audit of tokens beside cleanlab's. DATA is the `corpora` folder of NLTK's data."""

from pathlib import Path

import numpy as np
from cleanlab.token_classification.filter import find_label_issues
from cleanlab.token_classification.rank import get_label_quality_scores

import rational_info as ri
from benchmarks.kinds.compare import print_costs
from benchmarks.kinds.place_scoring import commands
from benchmarks.kinds.token_cases import Case, generate


def peer(case: Case) -> tuple[np.ndarray, np.ndarray]:
    flags = [np.zeros(len(sentence), bool) for sentence in case.labels]
    for sentence, token in find_label_issues(case.labels, case.probs, n_jobs=1):
        flags[sentence][token] = True
    return np.concatenate(flags), get_label_quality_scores(case.labels, case.probs)[0]


app = commands(__doc__, generate, peer, answers=45, taught={"development": 135})


@app.command()
def speed(data: Path, tokens: int = 1_000_000, case: int = 1, rounds: int = 3) -> None:
    """Time and memory on a fresh case, repeated to this many tokens."""
    name, labels, probs, _ = generate("fresh", case, data)
    repeats = -(-tokens // sum(map(len, labels)))
    labels, probs = [each.tolist() for each in labels * repeats], [each.copy() for each in probs * repeats]

    def ours() -> object:
        audit = ri.audit(labels, probs)
        return audit.flagged, audit.p_wrong

    calls = {"ours": ours, "cleanlab": lambda: find_label_issues(labels, probs)}
    calls["cleanlab, one process"] = lambda: find_label_issues(labels, probs, n_jobs=1)
    print_costs(f"{sum(map(len, labels)):,} tokens of {name}", calls, rounds)


if __name__ == "__main__":
    app()
