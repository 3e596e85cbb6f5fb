"""Settings of the memorization experiment, apart from it so that a bad one fails before PyTorch loads."""

from dataclasses import dataclass
from typing import Any

from rational_info.experiments.settings import Settings, a_count, a_seed, a_share, allowing


def _some_of(*names: str) -> Any:
    def accepts(chosen: list) -> bool:
        return 0 < len(chosen) == sum(name in chosen for name in names)

    return allowing(f"a list of one or both of [{', '.join(names)}]", accepts)


@dataclass(frozen=True)
class MemorizationSettings(Settings):
    """configs/memorization.yaml explains each."""

    defaults = "memorization.yaml"

    datasets: list = _some_of("mnist", "fashion-mnist")  # noqa: RUF009  (a field, not a shared default)
    noises: list = _some_of("uniform", "pair")  # noqa: RUF009  (a field, not a shared default)
    seed: int = a_seed()
    seeds: int = a_count()
    accelerator: str = allowing("cpu or cuda", lambda value: value in ("cpu", "cuda"))
    uniform_fraction: float = allowing("a number from 0.05 to 0.9", lambda value: 0.05 <= value <= 0.9)
    pair_fraction: float = allowing("a number from 0.05 up to, but below, 0.5", lambda value: 0.05 <= value < 0.5)
    train_size: int = allowing("a whole number, 200 or more", lambda value: value >= 200)
    validation_size: int = a_count()
    epochs: int = a_count()
    batch_size: int = a_count()
    learning_rate: float = a_share()
    shift: int = allowing("a whole number from 0 to 4", lambda value: 0 <= value <= 4)
    reversal_epochs: int = a_count()
    variants: bool = allowing("true or false", lambda value: True)
