"""One case's figures for the audit and for cleanlab, and their summary over cases."""

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score

import rational_info as ri

RANKINGS = ["self_confidence", "normalized_margin", "confidence_weighted_entropy"]
FLOOR, LEAST_FOR_LIMIT = 20, 50
ROUNDS, ANSWERS_A_ROUND = 10, 10
BINS = np.array([0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.0001])


def score(mistakes, cleanlab_mistakes):
    return np.maximum(mistakes, FLOOR) / np.maximum(cleanlab_mistakes, FLOOR)


def geometric_mean(values) -> float:
    return float(np.exp(np.log(values).mean()))


def reviewed(audit: ri.Audit, wrong: np.ndarray) -> ri.Audit:
    """After 100 answers, simulated from the known truth."""
    for _ in range(ROUNDS):
        ids = audit.next_to_review(ANSWERS_A_ROUND)
        audit = audit.review(ids, wrong=wrong[audit.rows(ids)])
    return audit


def tuned_cleanlab(quality: np.ndarray, flags: int, wrong: np.ndarray) -> int:
    """Mistakes of a cut in cleanlab's ranking that 100 answers have moved from its own number of flags.

    Each round asks about ten rows spread around the cut, then takes the cut that fits all answers best.
    """
    wrong, answered = wrong[np.argsort(quality, kind="stable")], np.zeros(len(wrong), bool)
    cut, width = flags, max(flags, FLOOR)
    for _ in range(ROUNDS):
        for place in np.linspace(cut - width, cut + width, ANSWERS_A_ROUND):
            open_rows = np.flatnonzero(~answered)
            answered[open_rows[np.abs(open_rows - place).argmin()]] = True
        errors = np.cumsum(np.append(0, np.where(wrong, -1, 1) * answered))
        best = np.flatnonzero(errors == errors.min())
        cut, width = best[np.abs(best - min(np.median(best), cut + width)).argmin()], 0.8 * width
    return int((((np.arange(len(wrong)) < cut) != wrong) & ~answered).sum())


def measure(audit: ri.Audit, labels: np.ndarray, probs: np.ndarray, wrong: np.ndarray) -> dict:
    """Compare an audit with what cleanlab makes of `probs`."""
    flags, after = find_label_issues(labels, probs, n_jobs=1), reviewed(audit, wrong)
    qualities = {method: get_label_quality_scores(labels, probs, method=method) for method in RANKINGS}
    suspicion = {"ours": audit.p_wrong} | {method: -quality for method, quality in qualities.items()}
    bins = np.digitize(audit.p_wrong, BINS) - 1
    return {
        "wrong": wrong.sum(),
        "cleanlab": (flags != wrong).sum(),
        "cleanlab tuned": tuned_cleanlab(qualities["normalized_margin"], flags.sum(), wrong),
        "ours": (audit.flagged != wrong).sum(),
        "ours reviewed": (after.flagged != wrong).sum(),
        "expected": audit.expected_wrong,
        "expected reviewed": after.expected_wrong,
        "covered": audit.wrong_interval[0] <= wrong.sum() <= audit.wrong_interval[1],
        "covered reviewed": after.wrong_interval[0] <= wrong.sum() <= after.wrong_interval[1],
        "bins": np.stack([np.bincount(bins, weights, len(BINS) - 1) for weights in (None, audit.p_wrong, wrong)]),
    } | {f"AP {name}": average_precision_score(wrong, s) if wrong.any() else np.nan for name, s in suspicion.items()}


def print_summary(cases: pd.DataFrame) -> None:
    """Every case, then each target's figure."""
    counts = cases[["wrong", "cleanlab", "ours", "ours reviewed", "cleanlab tuned", "expected", "expected reviewed"]]
    scores = {name: score(cases[name], cases["cleanlab"]) for name in ("ours", "ours reviewed", "cleanlab tuned")}
    print(counts.round().astype(int).join(pd.DataFrame(scores).round(2).add_prefix("score ")).to_string(), "\n")
    limited = cases["cleanlab"] >= LEAST_FOR_LIMIT
    for (name, values), limit in zip(scores.items(), (1.25, 0.9, 0.9), strict=True):
        print(
            f"{name}: score {geometric_mean(values):.3f}, worst {values[limited].max():.2f}, "
            f"{(values[limited] > limit).sum()} of {limited.sum()} cases above {limit}"
        )
    print(f"no mistakes at all would score {geometric_mean(score(0, cases['cleanlab'])):.3f}")
    for suffix in "", " reviewed":
        close = (cases["expected" + suffix] - cases["wrong"]).abs() <= np.maximum(0.2 * cases["wrong"], FLOOR)
        print(
            f"count{suffix}: within 20% or 20 rows in {close.sum()} of {len(cases)} cases, "
            f"in the 90% interval in {cases['covered' + suffix].sum()}"
        )
    print(cases.filter(like="AP ").mean().round(3).to_string())
    rows, expected, actual = cases["bins"].sum()
    calibration = {"p_wrong from": BINS[:-1], "rows": rows, "predicted": expected / rows, "wrong": actual / rows}
    print(pd.DataFrame(calibration).round(3).to_string(index=False))
