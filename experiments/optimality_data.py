"""Data that a linear model with Gaussian noise cannot express."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from mlxtend.data import autompg_data
from sklearn.datasets import load_diabetes
from torch import Tensor

_PARTS = 5


class Rows(NamedTuple):
    inputs: Tensor  #: (N, D)
    labels: Tensor  #: (N,)

    def select(self, chosen: Tensor) -> "Rows":
        return Rows(self.inputs[chosen], self.labels[chosen])


# The label at x in [−1, 1], from standard normal noise z.
SYNTHETIC: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "curve": lambda x, z: np.exp(2 * x) + 0.2 * z,
    "skewed": lambda x, z: x + 0.5 * np.exp(0.8 * z),
    "heteroscedastic": lambda x, z: x + (0.55 + 0.5 * x) * z,
}


def _diabetes() -> tuple[np.ndarray, np.ndarray]:
    """From Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression" (2004)."""
    return load_diabetes(return_X_y=True)


def _cars() -> tuple[np.ndarray, np.ndarray]:
    """Auto MPG, from the UCI Machine Learning Repository."""
    inputs, miles_per_gallon = autompg_data()
    return inputs[:, :7], miles_per_gallon  # the last column held the cars' names


TABLES = {"cars": _cars, "diabetes": _diabetes}


def split(case: str, seed: int, train_size: int, test_size: int) -> tuple[Rows, Rows]:
    """Training and test rows, both standardized by the former. The sizes are for synthetic cases.

    A table is tested on a fifth of its rows, and seeds 0 to 4, 5 to 9 and so on test each row once.
    """
    if case in SYNTHETIC:
        generator = np.random.default_rng(seed)
        x = generator.uniform(-1, 1, train_size + test_size)
        table = np.column_stack([x, SYNTHETIC[case](x, generator.standard_normal(len(x)))])
        is_test = np.arange(len(table)) >= train_size
    else:
        table = np.random.default_rng(seed // _PARTS).permutation(np.column_stack(TABLES[case]()))
        is_test = np.arange(len(table)) % _PARTS == seed % _PARTS
    scaled = torch.from_numpy((table - table[~is_test].mean(0)) / table[~is_test].std(0)).float()
    rows = Rows(scaled[:, :-1], scaled[:, -1])
    return rows.select(torch.from_numpy(~is_test)), rows.select(torch.from_numpy(is_test))
