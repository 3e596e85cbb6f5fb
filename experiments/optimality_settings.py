"""Settings of the optimality experiment, apart from it so that a bad one fails before PyTorch loads."""

from dataclasses import dataclass
from typing import Any

from rational_info.experiments.settings import Settings, a_seed, allowing


def _between(least: int, most: int) -> Any:
    return allowing(f"a whole number from {least:,} to {most:,}", lambda value: least <= value <= most)


@dataclass(frozen=True)
class OptimalitySettings(Settings):
    """configs/optimality.yaml explains each."""

    defaults = "optimality.yaml"

    seed: int = a_seed()
    repeats: int = _between(2, 1000)
    train_size: int = _between(20, 10_000)
    test_size: int = _between(20, 20_000)
    fixed_noise: float = allowing("a number from 0.01 to 10", lambda value: 0.01 <= value <= 10)
    components: int = _between(1, 256)
    draws: int = _between(2, 1024)
    folds: int = _between(1, 20)
