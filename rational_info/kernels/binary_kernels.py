"""The Numba kernels for yes-or-no labels, compiled on first use for each `Variant`. Each lane is one label."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cfunc, types

from rational_info.kernels import simd
from rational_info.kernels.cpu_kernels import ELEMENTS
from rational_info.kernels.request import ROUNDING, TALLIES
from rational_info.kernels.simd import WIDTH, exp, inlined, log, log1p, maximum, where

GRAIN = 1 << 15  # labels that a thread claims at a time
RUN = 1 << 10  # labels that are summed apart, which keeps the sum's rounding small


class Variant(NamedTuple):
    """What a kernel is specialized for. `logits` and `target` name dtypes, and `output` is a request's, or None."""

    logits: str
    target: str
    output: str | None
    has_gradient: bool
    ignores: bool
    has_prior: bool
    has_weight: bool
    has_pos_weight: bool
    has_upstream: bool


class Cycle(NamedTuple):
    """A broadcast operand: label i has `data[i % period]`."""

    data: Any
    period: int


class Job(NamedTuple):
    """A kernel's arguments as they lie in memory, eight bytes each. Absent tensors are null."""

    progress: Any  # the next label that no thread has claimed
    size: int
    ignore_index: int
    scale: float
    logits: Any
    target: Any
    gradient: Any
    first: Any  # predictive; or the loss, of each label or of each claim
    second: Any  # residual
    third: Any  # total
    prior: Cycle
    weight: Cycle
    pos_weight: Cycle
    upstream: Cycle


@inlined
def _enter(cycle: Cycle, start: int, length: int) -> tuple[int, int]:
    """Where label `start` lies in the cycle, and how many of the next `length` follow it there."""
    offset = start % cycle.period
    return offset, min(length, cycle.period - offset)


@inlined
def _cross_entropy(log_odds: Any, yes: Any, no: Any) -> tuple[Any, Any]:
    """The cross entropy, and the odds of the less likely answer."""
    distance = maximum(log_odds, 0 - log_odds)
    odds, against = exp(0 - distance), where(log_odds > 0, no, yes)
    return (yes + no) * log1p(odds) + where(against != 0, against * distance, 0), odds


def measure(variant: Variant) -> Any:
    _, _, output, has_gradient, ignores, has_prior, has_weight, has_pos_weight, has_upstream = variant
    parts, each, reduced = output == "parts", output == "none", output in ("sum", "mean")
    real = types.float64 if variant.logits == "float64" else types.float32
    tolerance, log_two = ROUNDING * float(np.finfo(real.name).eps), math.log(2)
    integer, reals, logits = types.int64, types.CPointer(real), types.CPointer(ELEMENTS[variant.logits])
    tensors = [logits, types.CPointer(ELEMENTS[variant.target]), logits, *[reals] * 3]
    cycles = [types.NamedTuple([reals, integer], Cycle)] * 4
    layout = types.NamedTuple([types.CPointer(integer), integer, integer, types.float64, *tensors, *cycles], Job)

    @cfunc(types.void(types.CPointer(layout)), error_model="numpy")
    def kernel(arguments: Any) -> None:
        job, zero = arguments[0], simd.splat(real(0))
        claim = simd.fetch_and_add(job.progress, GRAIN)
        while claim < job.size:
            start, end, claim_sum = claim, min(claim + GRAIN, job.size), zero
            while start < end:
                length, run_sum = min(RUN, end - start), zero
                if has_prior:
                    prior_at, length = _enter(job.prior, start, length)
                if has_weight:
                    weight_at, length = _enter(job.weight, start, length)
                if has_pos_weight:
                    pos_weight_at, length = _enter(job.pos_weight, start, length)
                if has_upstream:
                    upstream_at, length = _enter(job.upstream, start, length)

                for k in range(0, length, WIDTH):
                    at, count, scale = start + k, length - k, zero + job.scale
                    x, yes = simd.load(job.logits, at, 1, count, zero), simd.load(job.target, at, 1, count, zero)
                    no = 1 - yes
                    if ignores:
                        kept = yes != job.ignore_index
                        x, yes, no = where(kept, x, 0), where(kept, yes, 0), where(kept, no, 0)
                    if has_pos_weight:
                        yes *= simd.load(job.pos_weight.data, pos_weight_at + k, 1, count, zero)
                    if has_weight:
                        weight = simd.load(job.weight.data, weight_at + k, 1, count, zero)
                        yes, no = yes * weight, no * weight
                    cross, odds = _cross_entropy(x, yes, no)

                    if has_gradient:
                        if has_upstream:
                            scale *= simd.load(job.upstream.data, upstream_at + k, 1, count, zero)
                        slope = where(x > 0, no - yes * odds, no * odds - yes) / (1 + odds)
                        simd.store(job.gradient, at, 1, count, slope * scale)
                    if reduced:
                        run_sum += cross if count >= WIDTH else where(simd.lane_numbers(zero) < count, cross, 0)
                    if each:
                        simd.store(job.first, at, 1, count, cross)
                    if parts:
                        prior_cross, entropy = (yes + no) * log_two, zero
                        if has_prior:
                            prior = simd.load(job.prior.data, prior_at + k, 1, count, zero)
                            prior_cross = _cross_entropy(prior, yes, no)[0]
                        soft = (yes != 0) & (no != 0)
                        if simd.any_lane(soft):  # the entropy is NaN for a label outside [0, 1]
                            entropy = where(soft, 0 - yes * log(yes) - no * log(no), 0)
                            scale = where(entropy == entropy, scale, math.nan)
                        gain, noise = prior_cross - cross, tolerance * (1 + prior_cross)
                        gain = where((gain < noise) & (0 - gain < noise), 0, gain)
                        simd.store(job.first, at, 1, count, gain * scale)
                        simd.store(job.second, at, 1, count, (cross - entropy) * scale)
                        simd.store(job.third, at, 1, count, (prior_cross - entropy) * scale)
                start, claim_sum = start + length, claim_sum + run_sum
            if reduced:
                simd.store_first(job.first, claim // GRAIN, simd.sum_of_lanes(claim_sum) * job.scale)
            claim = simd.fetch_and_add(job.progress, GRAIN)

    return kernel


def tally(dtype: str, target: str) -> Any:
    pointers = map(types.CPointer, [types.float64, *[ELEMENTS[dtype]] * 3, ELEMENTS[target]])

    @cfunc(types.void(types.CPointer(types.Tuple([*pointers, *[types.int64] * 4]))), error_model="numpy")
    def kernel(arguments: Any) -> None:
        state, predictive, residual, total, target, size, tags, run, ignore_index = arguments[0]
        zero = simd.splat(0.0)
        predictive_sum = residual_sum = total_sum = negatives = zero
        for at in range(0, size, WIDTH):  # where there is no label, the parts are 0
            gain = simd.load(predictive, at, 1, size - at, zero)
            predictive_sum += gain
            negatives += where(gain < 0, zero + 1, 0)
            residual_sum += simd.load(residual, at, 1, size - at, zero)
            total_sum += simd.load(total, at, 1, size - at, zero)
        for index, lanes in enumerate((predictive_sum, residual_sum, total_sum, negatives)):
            simd.store_first(state, index, simd.sum_of_lanes(lanes) + state[index])

        # A block of samples stays in the cache while each tag's labels are read from it.
        block = max(WIDTH * WIDTH, GRAIN // tags) * tags if run == 1 else tags * run
        for first in range(0, size, block):
            stride, length = (tags, min(block, size - first) // tags) if run == 1 else (1, run)
            for tag in range(tags):
                yes = no = labels = zero
                for k in range(0, length, WIDTH):
                    label = simd.load(target, first + tag * run + k * stride, stride, length - k, zero + ignore_index)
                    kept = label != ignore_index
                    yes += where(kept, label, 0)
                    no += where(kept, 1 - label, 0)
                    labels += where(kept, zero + 1, 0)
                for index, lanes in ((TALLIES - 1, labels), (TALLIES + 2 * tag, no), (TALLIES + 2 * tag + 1, yes)):
                    simd.store_first(state, index, simd.sum_of_lanes(lanes) + state[index])

    return kernel
