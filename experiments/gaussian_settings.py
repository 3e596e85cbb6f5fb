"""Settings of the Gaussian experiment, apart from it so that a bad one fails before PyTorch loads."""

from dataclasses import dataclass

from rational_info.experiments.settings import Settings, a_seed, allowing


@dataclass(frozen=True)
class GaussianSettings(Settings):
    """configs/gaussian.yaml explains each."""

    defaults = "gaussian.yaml"

    seed: int = a_seed()
    runs: int = allowing("a whole number from 100 to 50,000,000", lambda value: 100 <= value <= 5 * 10**7)
    noise: float = allowing("a number from 0.01 to 100", lambda value: 0.01 <= value <= 100)
    first_samples: int = allowing("a whole number from 1 to 10,000", lambda value: 1 <= value <= 10**4)
