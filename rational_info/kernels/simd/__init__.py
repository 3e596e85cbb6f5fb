"""Vectors for Numba: arithmetic, memory access, exp and log on `WIDTH` lanes at once.

Left to itself, Numba calls the C library's exp once per element. These operations compile to the vector
instructions of whichever CPU they run on, and a kernel written in them compiles in a fraction of a second.
"""

from rational_info.kernels.simd.functions import exp, log, log1p
from rational_info.kernels.simd.lanes import (
    WIDTH,
    any_lane,
    inlined,
    lane_numbers,
    maximum,
    maximum_of_lanes,
    splat,
    sum_of_lanes,
    where,
)
from rational_info.kernels.simd.memory import BFLOAT16, broadcast, fetch_and_add, load, store, store_first

__all__ = [
    "BFLOAT16",
    "WIDTH",
    "any_lane",
    "broadcast",
    "exp",
    "fetch_and_add",
    "inlined",
    "lane_numbers",
    "load",
    "log",
    "log1p",
    "maximum",
    "maximum_of_lanes",
    "splat",
    "store",
    "store_first",
    "sum_of_lanes",
    "where",
]
