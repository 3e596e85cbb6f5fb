"""ri.consensus against cleanlab's multi-annotator function and the majority vote, on simulated annotators.

    python -m benchmarks.kinds.annotators mistakes IMAGES [--stored DIR] [--cache DIR] [--one-vote]
    python -m benchmarks.kinds.annotators lone FILE ...
    python -m benchmarks.kinds.annotators costs [--sizes ROWS,CLASSES,ANNOTATORS,VOTES ...]

IMAGES is a folder of IDX files, and --stored one of .npz files with `probs` and `true_labels`. Each FILE is such a
file with `labels` too, which stand as lone votes. Seeds 0, 1 and 10 to 12 were used to design the method.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from scipy.special import softmax
from scipy.stats import spearmanr

import rational_info as ri
from benchmarks.detection.scoring import geometric_mean, score
from benchmarks.kinds.compare import print_costs, print_mistakes
from benchmarks.kinds.crowds import generate, majority

cleanlab_lean = partial(get_label_quality_multiannotator, return_detailed_quality=False, return_annotator_stats=False)
_BANDS = [0, 0.5, 0.7, 0.9, 0.99, 1]


def load(arguments: argparse.Namespace, number: int) -> dict[str, np.ndarray]:
    """A case with cleanlab's answers, which take longer than all the rest."""
    path = arguments.cache / f"annotators-{arguments.seed}-{number}{'-one' * arguments.one_vote}.npz"
    if not path.exists():
        case = generate(arguments.seed, number, arguments.images, arguments.stored)
        if arguments.one_vote:
            case["votes"] = one_vote_each(case["votes"], np.random.default_rng(number))
        # Its statistics change no label, are slow with many annotators, and need them to overlap.
        few = case["votes"].shape[1] <= 30 and not arguments.one_vote
        call = get_label_quality_multiannotator if few else cleanlab_lean
        theirs = call(case["votes"].astype(float), case["probs"].astype(float), verbose=False)
        case["cleanlab"] = theirs["label_quality"]["consensus_label"].to_numpy()
        case["cleanlab_confidence"] = theirs["label_quality"]["consensus_quality_score"].to_numpy()
        if few:
            case["cleanlab_quality"] = theirs["annotator_stats"].sort_index()["annotator_quality"].to_numpy()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **case)
    return dict(np.load(path))


def one_vote_each(votes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sample with most votes keeps them all, or cleanlab would refuse the table."""
    kept = np.arange(votes.shape[1]) == np.where(np.isnan(votes), -1, rng.random(votes.shape)).argmax(1)[:, None]
    kept[np.isnan(votes).sum(1).argmin()] = True
    votes = np.where(kept, votes, np.nan)
    return votes[:, ~np.isnan(votes).all(0)]


def true_bits(votes: np.ndarray, truth: np.ndarray) -> float:
    """The mutual information of one annotator's votes and the true classes."""
    cast = ~np.isnan(votes)
    joint = pd.crosstab(votes[cast], truth[cast], normalize=True).to_numpy()
    independent = joint.sum(1, keepdims=True) * joint.sum(0)
    return float(joint[joint > 0] @ np.log2(joint[joint > 0] / independent[joint > 0]))


def rank_annotators(case: dict[str, np.ndarray], table: pd.DataFrame) -> dict[str, float]:
    """Rank correlations with the truth, among five or more annotators with enough votes to know it."""
    votes, truth = case["votes"], case["truth"]
    known = table["votes"].to_numpy() >= 20 * case["probs"].shape[1]
    if known.sum() < 5 or "cleanlab_quality" not in case:
        return {}
    accuracy = (votes[:, known] == truth[:, None]).sum(0) / table["votes"][known]
    bits = [true_bits(column, truth) for column in votes[:, known].T]
    return {
        "bits~bits": spearmanr(table["bits"][known], bits).statistic,
        "bits~accuracy": spearmanr(table["bits"][known], accuracy).statistic,
        "accuracy~accuracy": spearmanr(table["accuracy"][known], accuracy).statistic,
        "cleanlab~bits": spearmanr(case["cleanlab_quality"][known], bits).statistic,
        "cleanlab~accuracy": spearmanr(case["cleanlab_quality"][known], accuracy).statistic,
    }


def mistakes(arguments: argparse.Namespace) -> None:
    rows, ranks, samples = {}, [], []
    for number in range(arguments.cases):
        case = load(arguments, number)
        votes, probs, truth = case["votes"], case["probs"], case["truth"]
        result = ri.consensus(votes, probs)
        answers = {
            "ours": result.labels,
            "cleanlab": case["cleanlab"],
            "majority": majority(votes, probs.shape[1], np.random.default_rng(0)),
            "model": probs.argmax(1),
            "no model": ri.consensus(votes, classes=range(probs.shape[1])).labels,
        }
        wrong = {name: (labels != truth).sum() for name, labels in answers.items()}
        rows[f"{number} {case['name']}"] = wrong | {"expected": round(result.expected_wrong)}
        ranks.append(rank_annotators(case, result.annotators))
        crowd = str(case["name"]).split(", ")[1].split()[1]
        for name, confidence in ("ours", result.confidence), ("cleanlab", case["cleanlab_confidence"]):
            columns = {"crowd": crowd, "by": name, "confidence": confidence, "right": answers[name] == truth}
            samples.append(pd.DataFrame(columns))
    print_mistakes(rows)
    table = pd.DataFrame(rows).T
    for crowd, cases in table.groupby(lambda name: name.split(", ")[1].split()[1]):
        against = {other: geometric_mean(score(cases["ours"], cases[other])) for other in ("cleanlab", "majority")}
        against["no model / majority"] = geometric_mean(score(cases["no model"], cases["majority"]))
        against["expected / wrong"] = geometric_mean(score(cases["expected"], cases["ours"]))
        print(crowd, len(cases), pd.Series(against).round(2).to_dict())
    for name in "ours", "no model":
        print(f"{name} / majority {geometric_mean(score(table[name], table['majority'])):.3f}")
    either = score(table["ours"], table[["model", "majority"]].min(axis=1))
    print(
        f"ours / the better of model and majority {geometric_mean(either):.3f}, {(either > 1.25).sum()} above 1.25, "
        f"worst {either.max():.2f}"
    )
    pooled = pd.concat(samples)
    bands = pooled.groupby(["by", pd.cut(pooled["confidence"].clip(upper=1), _BANDS)], observed=True)
    print(bands.agg(samples=("right", "size"), confidence=("confidence", "mean"), right=("right", "mean")).round(4))
    ranked = pd.DataFrame(ranks).dropna()
    print(f"mean rank correlations over {len(ranked)} cases", ranked.mean().round(3).to_dict())


def lone(arguments: argparse.Namespace) -> None:
    for path in arguments.files:
        labels, probs, truth = map(np.load(path).get, ("labels", "probs", "true_labels"))
        answers = {"votes": labels, "model": probs.argmax(1), "ours": ri.consensus(labels[:, None], probs).labels}
        print(path.stem, len(truth), {name: int((answer != truth).sum()) for name, answer in answers.items()})


def costs(arguments: argparse.Namespace) -> None:
    for size in arguments.sizes:
        rows, classes, annotators, per_sample = map(int, size.split(","))
        rng = np.random.default_rng(0)
        truth, first = rng.integers(classes, size=rows), rng.integers(annotators, size=rows)
        logits, votes = rng.normal(size=(rows, classes)), np.full((rows, annotators), np.nan)
        logits[np.arange(rows), truth] += 3
        for turn in range(per_sample):
            labels = np.where(rng.random(rows) < 0.8, truth, rng.integers(classes, size=rows))
            votes[np.arange(rows), (first + turn) % annotators] = labels
        probs = softmax(2 * logits, 1)
        calls = {
            "ri.consensus": lambda votes=votes, probs=probs: ri.consensus(votes, probs).p_wrong,
            "cleanlab without statistics": partial(cleanlab_lean, votes, probs, verbose=False),
        }
        if arguments.statistics:
            calls["cleanlab"] = partial(get_label_quality_multiannotator, votes, probs, verbose=False)
        title = f"{rows:,} rows, {classes} classes, {annotators} annotators, {per_sample} votes a row"
        print_costs(title, calls, arguments.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("mistakes")
    command.set_defaults(run=mistakes)
    command.add_argument("images", type=Path)
    command.add_argument("--stored", type=Path)
    command.add_argument("--cache", type=Path, default=Path("results/cases"))
    command.add_argument("--seed", type=int, default=2)
    command.add_argument("--cases", type=int, default=63)
    command.add_argument("--one-vote", action="store_true", help="keep one of each sample's votes")
    command = commands.add_parser("lone")
    command.set_defaults(run=lone)
    command.add_argument("files", nargs="+", type=Path)
    command = commands.add_parser("costs")
    command.set_defaults(run=costs)
    command.add_argument("--sizes", nargs="+", default=["1000000,10,5,3", "200000,10,10,10", "10000,1000,10,3"])
    command.add_argument("--statistics", action="store_true", help="also time cleanlab with its default statistics")
    command.add_argument("--rounds", type=int, default=3)
    warnings.simplefilter("ignore")
    parsed = parser.parse_args()
    parsed.run(parsed)
