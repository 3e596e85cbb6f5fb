"""The primitive's Numba kernels, compiled on first use for each `Variant`.

A step works on one vector. With many adjacent classes, its lanes run along the classes of one position, and a value
that belongs to the position fills every lane. Otherwise each lane is a position, and classes come one at a time.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cfunc, types

from rational_info.kernels import simd
from rational_info.kernels.request import ROUNDING, TALLIES
from rational_info.kernels.simd import WIDTH, exp, inlined, log, maximum, where
from rational_info.theory.inputs import SUM_TOLERANCE

ELEMENTS = {
    "float32": types.float32,
    "float64": types.float64,
    "bfloat16": simd.BFLOAT16,
    "int64": types.int64,
    "uint8": types.uint8,
}


class Variant(NamedTuple):
    """What a kernel is specialized for. `logits`, `target` and `prior` name dtypes."""

    logits: str
    target: str
    along_classes: bool
    weighted: bool
    smoothed: bool
    prior: str | None = None
    parts: bool = False
    relative: bool = False


class Operand(NamedTuple):
    data: Any
    outer: int
    klass: int
    inner: int


class Job(NamedTuple):
    """A kernel's arguments as they lie in memory, eight bytes each. Absent tensors are null."""

    progress: Any  # the next position that no thread has claimed; then 1 once a label was out of range
    grain: int
    positions: int
    run: int
    classes: int
    ignore_index: int
    smoothing: float
    scale: float
    weight: Any
    statistics: Any
    logits: Operand
    target: Operand
    extra: Operand  # forward: the prior; backward: the gradient
    first: Any  # forward: predictive, or the loss; backward: the upstream gradient
    second: Any  # forward: residual, or each position's share of the mean's denominator
    third: Any  # forward: total
    option: int  # forward: whether to keep statistics; backward: the upstream gradient's stride


def _entry(variant: Variant, extra: str | None) -> Any:
    integer, real = types.int64, types.CPointer(_working(variant))
    operands = [
        types.NamedTuple([types.CPointer(ELEMENTS[name]), integer, integer, integer], Operand)
        for name in (variant.logits, variant.target, extra or "float32")
    ]
    scalars = [*[integer] * 5, types.float64, types.float64]
    job = types.NamedTuple([types.CPointer(integer), *scalars, real, real, *operands, real, real, real, integer], Job)
    return cfunc(types.void(types.CPointer(job)), error_model="numpy")


def _working(variant: Variant) -> Any:
    return types.float64 if variant.logits == "float64" else types.float32


class Place(NamedTuple):
    """The positions that one vector covers."""

    along_classes: bool
    position: int
    outer: int
    inner: int
    size: int
    claimed: int  # where this thread's current claim ends


@inlined
def _advance(job: Job, along: bool, position: int, claimed: int) -> Place:
    """The place at `position`, or at a new claim once the last is used up. Its size is not positive at the end."""
    if position == claimed:
        position = simd.fetch_and_add(job.progress, job.grain)
        claimed = position + job.grain
    outer = position // job.run if position >= job.run else 0
    inner = position - outer * job.run
    size = 1 if along else min(WIDTH, job.run - inner, claimed - position)
    return Place(along, position, outer, inner, size if position < job.positions else 0, claimed)


@inlined
def _span(operand: Operand, at: Place, k: int, classes: int) -> tuple[int, int, int]:
    """Offset, stride and count of the lanes at class `k`."""
    offset = at.outer * operand.outer + at.inner * operand.inner + k * operand.klass
    return (offset, operand.klass, classes - k) if at.along_classes else (offset, operand.inner, at.size)


@inlined
def _read(operand: Operand, at: Place, k: int, classes: int, fill: Any) -> Any:
    offset, stride, count = _span(operand, at, k, classes)
    return simd.load(operand.data, offset, stride, count, fill)


@inlined
def _get(data: Any, start: int, at: Place, fill: Any) -> Any:
    """A value per position."""
    if at.along_classes:
        return simd.broadcast(data, start + at.position, fill)
    return simd.load(data, start + at.position, 1, at.size, fill)


@inlined
def _put(data: Any, start: int, at: Place, lanes: Any) -> None:
    if at.along_classes:
        simd.store_first(data, start + at.position, lanes)
    else:
        simd.store(data, start + at.position, 1, at.size, lanes)


@inlined
def _weights(job: Job, at: Place, k: int, zero: Any) -> Any:
    if at.along_classes:
        return simd.load(job.weight, k, 1, job.classes - k, zero)
    return simd.broadcast(job.weight, k, zero)


@inlined
def _smooth(job: Job, view: Any, index: Any) -> Any:
    return where(index < job.classes, view * (1 - job.smoothing) + job.smoothing / job.classes, 0)


def forward(variant: Variant) -> Any:
    along, weighted, smoothed, parts = variant.along_classes, variant.weighted, variant.smoothed, variant.parts
    soft, has_prior, relative = variant.target != "int64", variant.prior is not None, variant.relative
    real, step, dense = _working(variant), WIDTH if along else 1, soft or smoothed
    tolerance = ROUNDING * float(np.finfo(real.name).eps)

    @_entry(variant, variant.prior)
    def kernel(arguments: Any) -> None:
        job, zero = arguments[0], simd.splat(real(0))
        classes, lowest = job.classes, zero - math.inf
        lanes, log_classes = simd.lane_numbers(zero) if along else zero, log(zero + classes)
        at = _advance(job, along, 0, 0)
        while at.size:
            if not soft:
                label = _get(job.target.data, 0, at, zero)
                kept = label != job.ignore_index
                if simd.any_lane(kept & ((label < 0) | (label > classes - 1))):
                    job.progress[1] = 1

            top = lowest
            for k in range(0, classes, step):
                top = maximum(_read(job.logits, at, k, classes, lowest), top)
            if along:
                top = simd.maximum_of_lanes(top)

            exp_sum = gap = mass = share = prior_cross = entropy = zero
            index = lanes
            for k in range(0, classes, step):
                below = _read(job.logits, at, k, classes, lowest) - top
                exp_sum += exp(below)
                view = _read(job.target, at, k, classes, zero) if soft else where(index == label, 1, zero)
                if weighted:
                    weight = _weights(job, at, k, zero)
                    share += view * weight
                if smoothed:
                    view = _smooth(job, view, index)
                if weighted:
                    view *= weight
                seen = view != 0
                gap = where(seen, gap - view * below, gap)
                if dense or weighted:
                    mass += view
                if has_prior and (dense or simd.any_lane(seen)):
                    prior_cross = where(
                        seen, prior_cross - view * log(_read(job.extra, at, k, classes, zero)), prior_cross
                    )
                if parts and soft:
                    entropy = where(seen, entropy - view * log(view), entropy)
                index += step
            if along:
                exp_sum, gap, mass = simd.sum_of_lanes(exp_sum), simd.sum_of_lanes(gap), simd.sum_of_lanes(mass)
                share, prior_cross = simd.sum_of_lanes(share), simd.sum_of_lanes(prior_cross)
                entropy = simd.sum_of_lanes(entropy)

            if not (dense or weighted):
                mass = zero + 1
            if soft or not weighted:
                share = zero + 1
            log_sum = log(exp_sum)
            cross = where(mass != 0, gap + mass * log_sum, gap)
            if not has_prior:
                prior_cross = mass * log_classes
            if not soft:
                cross, prior_cross = where(kept, cross, 0), where(kept, prior_cross, 0)
                mass, share = where(kept, mass, 0), where(kept, share, 0)

            if job.option:
                _put(job.statistics, 0, at, top)
                _put(job.statistics, job.positions, at, log_sum)
                if dense or weighted:
                    _put(job.statistics, 2 * job.positions, at, mass)
            if parts:
                gain, noise = prior_cross - cross, tolerance * (1 + prior_cross)
                gain = where((gain < noise) & (0 - gain < noise), 0, gain)
                scale = zero + job.scale
                if soft:  # a negative entry has made the entropy NaN
                    sums_to_one = (mass > 1 - SUM_TOLERANCE) & (mass < 1 + SUM_TOLERANCE)
                    scale = where((entropy == entropy) & (sums_to_one | (mass == 0)), scale, math.nan)
                _put(job.first, 0, at, gain * scale)
                _put(job.second, 0, at, (cross - entropy) * scale)
                _put(job.third, 0, at, (prior_cross - entropy) * scale)
            else:
                _put(job.first, 0, at, cross - prior_cross if relative else cross)
                _put(job.second, 0, at, share)
            at = _advance(job, along, at.position + at.size, at.claimed)

    return kernel


def backward(variant: Variant) -> Any:
    along, weighted, smoothed, soft = (
        variant.along_classes,
        variant.weighted,
        variant.smoothed,
        variant.target != "int64",
    )
    real, step, has_mass = _working(variant), WIDTH if along else 1, soft or smoothed or weighted

    @_entry(variant, variant.logits)
    def kernel(arguments: Any) -> None:
        job, zero = arguments[0], simd.splat(real(0))
        classes, lanes = job.classes, simd.lane_numbers(zero) if along else zero
        at = _advance(job, along, 0, 0)
        while at.size:
            top, log_sum = _get(job.statistics, 0, at, zero), _get(job.statistics, job.positions, at, zero)
            mass = _get(job.statistics, 2 * job.positions, at, zero) if has_mass else zero + 1
            upstream = (_get(job.first, 0, at, zero) if job.option else simd.broadcast(job.first, 0, zero)) * job.scale
            if not soft:
                label = _get(job.target.data, 0, at, zero)
                kept = label != job.ignore_index
                mass, upstream = where(kept, mass, 0), where(kept, upstream, 0)
            index = lanes
            for k in range(0, classes, step):
                view = _read(job.target, at, k, classes, zero) if soft else where(index == label, 1, zero)
                if smoothed:
                    view = _smooth(job, view, index)
                if weighted:
                    view *= _weights(job, at, k, zero)
                belief = exp(_read(job.logits, at, k, classes, top) - top - log_sum)
                offset, stride, count = _span(job.extra, at, k, classes)
                simd.store(
                    job.extra.data, offset, stride, count, upstream * (where(mass != 0, mass * belief, 0) - view)
                )
                index += step
            at = _advance(job, along, at.position + at.size, at.claimed)

    return kernel


def tally(dtype: str) -> Any:
    pointers = map(types.CPointer, [types.float64, *[ELEMENTS[dtype]] * 3, types.int64])

    @cfunc(types.void(types.CPointer(types.Tuple([*pointers, *[types.int64] * 3]))))
    def kernel(arguments: Any) -> None:
        state, predictive, residual, total, target, positions, classes, ignore_index = arguments[0]
        predictive_sum = residual_sum = total_sum = 0.0
        negatives = labels = 0
        for position in range(positions):
            label = target[position]
            if label != ignore_index and 0 <= label < classes:
                predictive_sum += predictive[position]
                residual_sum += residual[position]
                total_sum += total[position]
                negatives += predictive[position] < 0
                labels += 1
                state[TALLIES + label] += 1
        state[0] += predictive_sum
        state[1] += residual_sum
        state[2] += total_sum
        state[3] += negatives
        state[4] += labels

    return kernel
