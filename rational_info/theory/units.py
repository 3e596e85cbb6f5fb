"""Bits and nats."""

import math
from typing import Literal

from torch import Tensor

Unit = Literal["bit", "nat"]


def units_per_nat(unit: Unit) -> float:
    if unit not in ("bit", "nat"):
        raise ValueError(f"unit must be 'bit' or 'nat', not {unit!r}.")
    return 1 / math.log(2) if unit == "bit" else 1.0


def in_unit(nats: Tensor, unit: Unit) -> Tensor:
    return nats if unit == "nat" else nats * units_per_nat(unit)
