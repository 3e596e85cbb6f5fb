"""The primitive's Triton kernels.

A program works on tiles of `ROWS` positions by `BLOCK` classes. A tensor of the logits' shape comes with its
(outer, class, inner) strides, as `layout.Strided` defines them. An absent tensor is None, and costs nothing.
"""

import triton
import triton.language as tl

from rational_info.kernels import request
from rational_info.theory.inputs import SUM_TOLERANCE

_ROUNDING = tl.constexpr(request.ROUNDING)
_TALLIES = tl.constexpr(request.TALLIES)
_SUM_TOLERANCE = tl.constexpr(SUM_TOLERANCE)


@triton.jit
def _start(strides: tl.tuple, position: tl.tensor, run: tl.tensor) -> tl.tensor:
    """The offset of each position's first class."""
    if run is None:
        start = position * strides[2]
    else:
        start = position // run * strides[0] + position % run * strides[2]
    return start


@triton.jit
def _offsets(
    strides: tl.tuple, position: tl.tensor, run: tl.tensor, first: tl.tensor, BLOCK: tl.constexpr, ALIGN: tl.constexpr
) -> tl.tensor:
    """A tile's offsets. Rounding to `ALIGN` changes nothing, but proves to the compiler that wide accesses are safe."""
    start = _start(strides, position, run) + first.to(tl.int64) * strides[1]
    return (start // ALIGN * ALIGN)[:, None] + tl.arange(0, BLOCK).to(tl.int64)[None, :] * strides[1]


@triton.jit
def _shift(
    strides: tl.tuple, position: tl.tensor, run: tl.tensor, ALIGN: tl.constexpr, SHIFT: tl.constexpr
) -> tl.tensor:
    """How many classes early a lone row starts its tiles, so that they all start at aligned addresses."""
    return (_start(strides, position, run) % ALIGN).to(tl.int32) if SHIFT else 0


@triton.jit
def _columns(
    first: tl.tensor, present: tl.tensor, CLASSES: tl.constexpr, BLOCK: tl.constexpr, SHIFT: tl.constexpr
) -> tl.tuple:
    """A tile's classes, its elements that exist, and whether it is a shifted one in which they all do."""
    k = first + tl.arange(0, BLOCK)[None, :]
    inside = present & (k < CLASSES)
    if SHIFT:
        inside &= k >= 0
    return k, inside, (first >= 0) & (first + BLOCK <= CLASSES) if SHIFT else False


@triton.jit
def _load(
    pointers: tl.tensor, inside: tl.tensor, whole: tl.tensor, fill: tl.constexpr, REAL: tl.constexpr
) -> tl.tensor:
    if whole:  # a mask that may change within a vector would break the load into single elements
        tile = tl.load(pointers)
    else:
        tile = tl.load(pointers, inside, fill)
    return tile.to(REAL)


@triton.jit
def _view(
    label: tl.tensor,
    weight: tl.tensor,
    smoothing: tl.tensor,
    k: tl.tensor,
    CLASSES: tl.constexpr,
    SMOOTHED: tl.constexpr,
) -> tl.tensor:
    """The label's probabilities after smoothing and class weights."""
    is_class = (k >= 0) & (k < CLASSES)
    if SMOOTHED:
        label = tl.where(is_class, label * (1 - smoothing) + smoothing / CLASSES, 0)
    if weight is not None:
        label *= tl.load(weight + k, is_class, 0)
    return label


@triton.jit
def _weighted_sum(view: tl.tensor, values: tl.tensor) -> tl.tensor:
    """Σ view · values over the classes, with 0 · ∞ = 0."""
    return tl.sum(tl.where(view != 0, view * values, 0), 1)


@triton.jit(debug=True)
def forward(
    logits: tl.tensor,
    target: tl.tensor,
    prior: tl.tensor,
    weight: tl.tensor,
    statistics: tl.tensor,
    out: tl.tensor,
    residual: tl.tensor,
    total: tl.tensor,
    smoothing: tl.float64,
    scale: tl.float64,
    logits_strides: tl.tuple,
    target_strides: tl.tuple,
    prior_strides: tl.tuple,
    positions: tl.tensor,
    run: tl.tensor,
    ignore_index: tl.tensor,
    CLASSES: tl.constexpr,
    OUTPUT: tl.constexpr,
    RELATIVE: tl.constexpr,
    SMOOTHED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    ALIGN: tl.constexpr,
    SHIFT: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """One pass over the logits, rescaling the running sums as the top logit rises. `STEPS` tiles load ahead.

    `out` takes the predictive part, each position's loss, or each program's terms of the mean, as `OUTPUT` says.
    """
    REAL: tl.constexpr = out.dtype.element_ty
    SOFT: tl.constexpr = target_strides is not None
    DENSE: tl.constexpr = SOFT or SMOOTHED
    smoothing, scale = tl.full((), smoothing, REAL), tl.full((), scale, REAL)
    program = tl.program_id(0).to(tl.int64)
    position = program * ROWS + tl.arange(0, ROWS)
    present = position < positions
    zero = tl.zeros((ROWS,), REAL)

    kept = present
    if not SOFT:
        label = tl.load(target + position, present, ignore_index)
        kept = label != ignore_index
        in_range = (label >= 0) & (label < CLASSES)
        tl.device_assert(in_range | ~kept, "a label is out of bounds: it must be in 0..classes-1, or be ignore_index")
        kept &= in_range

    shift = _shift(logits_strides, program, run, ALIGN, SHIFT)
    top = tl.full((ROWS,), -1.7976931348623157e308 if tl.float64 == REAL else -3.4028234663852886e38, REAL)
    exp_sum, gap, mass, prior_cross, entropy = zero, zero, zero, zero, zero
    for block in tl.range(0, CLASSES + (ALIGN - 1 if SHIFT else 0), BLOCK, loop_unroll_factor=STEPS):
        first = tl.cast(block - shift, tl.int32)
        k, inside, whole = _columns(first, present[:, None], CLASSES, BLOCK, SHIFT)
        tile = _load(
            logits + _offsets(logits_strides, position, run, first, BLOCK, ALIGN), inside, whole, -float("inf"), REAL
        )
        risen = tl.maximum(top, tl.max(tile, 1))
        below = tile - risen[:, None]
        exp_sum = exp_sum * tl.exp(top - risen) + tl.sum(tl.exp(below), 1)
        if DENSE:
            if SOFT:
                view = _load(
                    target + _offsets(target_strides, position, run, first, BLOCK, ALIGN), inside, whole, 0, REAL
                )
            else:
                view = (k == label.to(tl.int32)[:, None]).to(REAL)
            view = _view(view, weight, smoothing, k, CLASSES, SMOOTHED)
            gap += tl.where(mass != 0, mass * (risen - top), 0) - _weighted_sum(view, below)
            # Triton moves a sum of freshly loaded values out of the loop, although the line above reads it.
            mass += _weighted_sum(view, 1.0)
            if prior is not None:
                belief = tl.load(prior + _offsets(prior_strides, position, run, first, BLOCK, 1), inside, 1).to(REAL)
                prior_cross -= _weighted_sum(view, tl.log(belief))
            if OUTPUT == "parts":
                entropy -= _weighted_sum(view, tl.log(view))
        top = risen

    share = kept.to(REAL)
    if not SOFT and weight is not None:
        share = tl.load(weight + label, kept, 0)
    if not DENSE:
        mass = share
        picked = tl.load(logits + _start(logits_strides, position, run) + label * logits_strides[1], kept, 0).to(REAL)
        gap = tl.where(mass != 0, mass * (top - picked), 0)
        if prior is not None:
            belief = tl.load(prior + _start(prior_strides, position, run) + label * prior_strides[1], kept, 1).to(REAL)
            prior_cross = tl.where(mass != 0, -mass * tl.log(belief), 0)
    log_sum = tl.log(exp_sum)
    mass = tl.where(kept, mass, 0)
    cross = tl.where(kept, gap + tl.where(mass != 0, mass * log_sum, 0), 0)
    prior_cross = tl.where(kept, mass * tl.log(tl.full((), CLASSES, REAL)) if prior is None else prior_cross, 0)

    if statistics is not None:
        tl.store(statistics + position, top, present)
        tl.store(statistics + position + positions, log_sum, present)
        if DENSE or weight is not None:
            tl.store(statistics + position + positions + positions, mass, present)
    if OUTPUT == "parts":
        gain = prior_cross - cross
        noise = _ROUNDING * (2.0**-52 if tl.float64 == REAL else 2.0**-23) * (1 + prior_cross)
        gain = tl.where(tl.abs(gain) < noise, 0, gain)
        if SOFT:  # a negative entry has made the entropy NaN
            valid = (entropy == entropy) & ((tl.abs(mass - 1) <= _SUM_TOLERANCE) | (mass == 0))
            scale = tl.where(valid, scale, float("nan"))
        tl.store(out + position, gain * scale, present)
        tl.store(residual + position, (cross - entropy) * scale, present)
        tl.store(total + position, (prior_cross - entropy) * scale, present)
    else:
        loss = cross - prior_cross if RELATIVE else cross
        if OUTPUT == "none":
            tl.store(out + position, loss, present)
        else:
            tl.store(out + program, tl.sum(loss, 0))
            tl.store(out + program + tl.num_programs(0), tl.sum(share, 0))


@triton.jit
def backward(
    logits: tl.tensor,
    target: tl.tensor,
    gradient: tl.tensor,
    weight: tl.tensor,
    statistics: tl.tensor,
    upstream: tl.tensor,
    smoothing: tl.float64,
    scale: tl.float64,
    logits_strides: tl.tuple,
    target_strides: tl.tuple,
    gradient_strides: tl.tuple,
    positions: tl.tensor,
    run: tl.tensor,
    ignore_index: tl.tensor,
    CLASSES: tl.constexpr,
    SHARED_UPSTREAM: tl.constexpr,
    SMOOTHED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    ALIGN: tl.constexpr,
    SHIFT: tl.constexpr,
) -> None:
    """upstream · (mass · softmax − view), one tile a program."""
    REAL: tl.constexpr = statistics.dtype.element_ty
    SOFT: tl.constexpr = target_strides is not None
    BLOCKS: tl.constexpr = (CLASSES + (ALIGN - 1 if SHIFT else 0) + BLOCK - 1) // BLOCK
    smoothing, scale = tl.full((), smoothing, REAL), tl.full((), scale, REAL)
    group = (tl.program_id(0) // BLOCKS).to(tl.int64)
    rows = group * ROWS + tl.arange(0, ROWS)
    position = rows[:, None]
    present = position < positions

    factor = (tl.load(upstream) if SHARED_UPSTREAM else tl.load(upstream + position, present, 0)) * scale
    top = tl.load(statistics + position, present, 0)
    log_sum = tl.load(statistics + position + positions, present, 0)
    if not SOFT:
        label = tl.load(target + position, present, 0)
        factor = tl.where(label != ignore_index, factor, 0)
    if SOFT or SMOOTHED or weight is not None:
        mass = tl.load(statistics + position + positions + positions, present, 0)
    else:
        mass = (label != ignore_index).to(REAL)

    first = tl.program_id(0) % BLOCKS * BLOCK - _shift(logits_strides, group, run, ALIGN, SHIFT)
    k, inside, whole = _columns(first, present, CLASSES, BLOCK, SHIFT)
    tile = _load(logits + _offsets(logits_strides, rows, run, first, BLOCK, ALIGN), inside, whole, 0, REAL)
    if SOFT:
        view = _load(target + _offsets(target_strides, rows, run, first, BLOCK, ALIGN), inside, whole, 0, REAL)
    else:
        view = (k == label.to(tl.int32)).to(REAL)
    view = _view(view, weight, smoothing, k, CLASSES, SMOOTHED)
    result = factor * (tl.where(mass != 0, mass * tl.exp(tile - top - log_sum), 0) - view)
    pointers = gradient + _offsets(gradient_strides, rows, run, first, BLOCK, ALIGN)
    if whole:
        tl.store(pointers, result.to(gradient.dtype.element_ty))
    else:
        tl.store(pointers, result.to(gradient.dtype.element_ty), inside)


@triton.jit
def tally(
    state: tl.tensor,
    predictive: tl.tensor,
    residual: tl.tensor,
    total: tl.tensor,
    target: tl.tensor,
    positions: tl.tensor,
    ignore_index: tl.tensor,
    CLASSES: tl.constexpr,
    BINS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    present = position < positions
    label = tl.load(target + position, present, -1)
    kept = (label != ignore_index) & (label >= 0) & (label < CLASSES)
    for part in tl.static_range(3):
        values = tl.load((predictive, residual, total)[part] + position, present, 0)
        tl.atomic_add(state + part, tl.sum(values.to(tl.float64), 0), sem="relaxed")
        if part == 0:
            tl.atomic_add(state + 3, tl.sum((values < 0).to(tl.int32), 0).to(tl.float64), sem="relaxed")
    tl.atomic_add(state + 4, tl.sum(kept.to(tl.int32), 0).to(tl.float64), sem="relaxed")
    if BINS:  # with few classes, one atomic addition a label would queue on the same few addresses
        bins = tl.arange(0, BINS)
        counts = tl.histogram(tl.where(kept, label, CLASSES).to(tl.int32), BINS)
        tl.atomic_add(state + _TALLIES + bins, counts.to(tl.float64), bins < CLASSES, sem="relaxed")
    else:
        tl.atomic_add(state + _TALLIES + label, tl.full((ROWS,), 1, tl.float64), kept, sem="relaxed")
