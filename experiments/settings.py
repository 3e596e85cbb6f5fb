"""The experiments' settings: defaults from configs/, a user's overrides, and the values that each allows."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Self

import yaml

from rational_info.errors import InputError


def allowing(wording: str, accepts: Callable[[Any], bool]) -> Any:
    """A field of `Settings`. ``wording`` completes the error "Setting ... must be"."""
    return field(metadata={"wording": wording, "accepts": accepts})


def a_seed() -> Any:
    return allowing("a whole number from 0 to 4,294,967,295", lambda value: 0 <= value < 2**32)


def a_count() -> Any:
    return allowing("a whole number from 1 to 1,000,000,000", lambda value: 1 <= value <= 10**9)


def a_share() -> Any:
    return allowing("a number above 0 and at most 1", lambda value: 0 < value <= 1)


@dataclass(frozen=True)
class Settings:
    """An experiment's settings, checked on construction. ``defaults`` names their file in configs/."""

    defaults: ClassVar[str]

    @classmethod
    def load(cls, overrides: Path | None = None) -> Self:
        """The defaults, with the keys that the YAML file ``overrides`` names replaced."""
        values = yaml.safe_load(files("rational_info.configs").joinpath(cls.defaults).read_bytes())
        types = {setting.name: setting.type for setting in fields(cls)}
        for key, value in ({} if overrides is None else _read_mapping(overrides)).items():
            if key not in types:
                close = get_close_matches(str(key), types, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The settings are: {', '.join(types)}."
                raise InputError(f"{overrides} names an unknown setting, {key!r}. {hint}")
            if types[key] is float and isinstance(value, str):  # YAML 1.1 reads 1e-3 as text
                with suppress(ValueError):
                    value = float(value)
            values[key] = value
        return cls(**values)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            types = (int, float) if setting.type is float else (setting.type,)
            if type(value) not in types or not setting.metadata["accepts"](value):
                raise InputError(f"Setting {setting.name!r} must be {setting.metadata['wording']}, not {value!r}.")


@dataclass(frozen=True)
class MnistSettings(Settings):
    """Settings of the MNIST experiment; configs/mnist.yaml explains each."""

    defaults = "mnist.yaml"

    seed: int = a_seed()
    accelerator: str = allowing("auto, cpu or cuda", lambda value: value in ("auto", "cpu", "cuda"))
    relabel_fraction: float = a_share()
    batch_size: int = a_count()
    dropout: float = allowing("a number from 0 up to, but below, 1", lambda value: 0 <= value < 1)
    learning_rate: float = a_share()
    half_life_steps: int = a_count()
    max_epochs: int = a_count()
    patience: int = a_count()
    min_gain_bits: float = allowing("a finite number, 0 or more", lambda value: 0 <= value < math.inf)


def _read_mapping(path: Path) -> dict[Any, Any]:
    form = "Write one 'key: value' on each line."
    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give --config a YAML file.") from error
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path} is not valid YAML{line}: {error.problem}. {form}") from error
    except (yaml.YAMLError, ValueError) as error:  # bytes that are not text; a date that does not exist
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}. {form}") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} does not map settings to values. {form}")
    return content or {}
