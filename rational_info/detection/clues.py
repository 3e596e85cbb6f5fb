"""How every kind of label hands its clues to a `Belief`."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

_STEPS_A_UNIT = 1024  # every clue is squashed to well within ±32


class Clues(Protocol):
    """An array (F, cells), or anything that makes the columns `[:, part]` of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, key: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Packed:
    """Clues in two bytes each. NumPy converts integers ten times as fast as float16."""

    steps: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.steps.shape

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.steps[key] * np.float32(1 / _STEPS_A_UNIT)

    def __setitem__(self, key: Any, values: Any) -> None:
        np.multiply(values, _STEPS_A_UNIT, out=self.steps[key], casting="unsafe")


def squashed(log_odds: np.ndarray) -> np.ndarray:
    """Extreme odds are less sure than they claim."""
    return 4 * np.arcsinh(log_odds / 4)
