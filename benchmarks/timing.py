"""Times alternatives side by side: warmed up, interleaved, and summed up by median and spread."""

import ctypes
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch


class Timing(NamedTuple):
    seconds: float  # the median over rounds
    spread: float  # half the interquartile range, as a share of the median

    def __str__(self) -> str:
        return f"{float(f'{self.seconds * 1e3:.3g}'):g} ±{self.spread:.0%}"


def interleaved(
    contenders: Mapping[str, Callable[[], object]], device: torch.device, rounds: int = 7, turn: float = 0.02
) -> dict[str, Timing]:
    """Each round gives each contender a turn of about `turn` seconds, so that a slow spell hits them all."""

    def per_call(function: Callable[[], object], calls: int) -> float:
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - start) / calls

    calls = {name: max(1, round(turn / min(per_call(f, 1), per_call(f, 1)))) for name, f in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(per_call(function, calls[name]))
    quartiles = {name: statistics.quantiles(values, method="inclusive") for name, values in times.items()}
    return {name: Timing(median, (high - low) / 2 / median) for name, (low, median, high) in quartiles.items()}


def peak_bytes(function: Callable[[], object], device: torch.device) -> int:
    """The most memory that a call holds beyond what was held before it. On the CPU, this needs Linux and glibc."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    function()
    return max(0, _status("VmHWM") - before)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return f"{model[0]}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def _status(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024
