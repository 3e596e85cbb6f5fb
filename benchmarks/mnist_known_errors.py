"""Where MNIST's known label errors rank when the unaltered test set is sorted by predictive information.

The errors are those that crowd workers confirmed for Northcutt, Athalye and Mueller (2021).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from rational_info.experiments.classifier import train_and_test
from rational_info.experiments.digits import load_digits
from rational_info.experiments.settings import MnistSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("errors", type=Path, help="an .npz file whose `confirmed` array lists the errors' test rows")
    parser.add_argument("--data", type=Path, required=True, help="a torchvision root with the full MNIST")
    parser.add_argument("--config", type=Path, help="YAML that overrides the experiment's settings")
    arguments = parser.parse_args()
    try:
        known = np.load(arguments.errors)["confirmed"]
        settings = MnistSettings.load(arguments.config)
        splits = load_digits(arguments.data, seed=settings.seed)
    except (KeyError, OSError, ValueError) as error:
        parser.error(str(error))

    record = train_and_test(splits, settings).test
    ranking = pd.DataFrame(
        {"row": record.ids, "label": record.labels, "predicted": record.predicted, "bits": record.predictive}
    ).sort_values("bits", kind="stable")
    ranking.insert(0, "rank", range(1, len(ranking) + 1))
    errors = ranking[ranking["row"].isin(known)]
    print(f"{splits.name}, seed {settings.seed}; rank 1 has the least information")
    print(errors.to_string(index=False, float_format="%.2f"))
    print(f"Median rank {errors['rank'].median():g} and worst {errors['rank'].max()}, of {len(ranking):,}")
    print(f"Negative: {(errors['bits'] < 0).sum()} of these {len(errors)}, and {(ranking['bits'] < 0).sum()} in all")


if __name__ == "__main__":
    main()
