"""Numeric labels, point predictions and distributions as users hold them, turned into checked arrays."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.distributions import Distribution, Independent

from rational_info.detection.inputs import as_array
from rational_info.detection.regression.rows import Pairs
from rational_info.theory.densities import log_density
from rational_info.theory.inputs import moved_to

_CPU = torch.device("cpu")
_DRAWS = 33


class Numbers:
    """A `Coding` that holds labels as they are. An answer is rounded as they were, so that it can equal one."""

    missing = np.nan

    def __init__(self, dtype: np.dtype) -> None:
        self.values: np.ndarray = np.zeros(0, dtype)
        self.names: list[str] = []

    def is_given(self, columns: np.ndarray) -> np.ndarray:
        return ~np.isnan(columns)

    def columns(self, labels: np.ndarray) -> np.ndarray:
        return _as_floats(labels, "labels").astype(self.values.dtype)

    def labels(self, columns: np.ndarray) -> np.ndarray:
        return columns


def as_pairs(labels: Any, predictions: Any) -> Pairs:
    """Arrays (N, D), with a column for each output."""
    if isinstance(labels, pd.DataFrame) and isinstance(predictions, pd.DataFrame):
        names = labels.columns
        if names.is_unique and predictions.shape[1] == len(names) and names.isin(predictions.columns).all():
            predictions = predictions[names]
    labels = _as_floats(labels, "labels").copy()
    if labels.ndim not in (1, 2) or not labels.size:
        raise ValueError(f"labels must have shape (N,), or (N, D) for D outputs, and not be empty; got {labels.shape}.")
    labels = labels.reshape(len(labels), -1)
    if isinstance(predictions, Distribution):
        belief = _one_for_each(predictions, labels, "predictions")
        centres, log_scales = (values.reshape(labels.shape) for values in _centres_and_log_scales(belief))
        pairs = Pairs(labels, centres, log_scales, _log_densities(belief, labels))
    else:
        centres = _as_floats(predictions, "predictions")
        _check_shape(centres.shape, labels, "predictions")
        pairs = Pairs(labels, centres.reshape(labels.shape))
    if (broken := ~np.isfinite(pairs.centres) & ~np.isnan(labels)).any():
        raise ValueError(
            f"The prediction in row {broken.any(1).argmax()} is {pairs.centres[broken][0]}. Mend the model, or leave "
            "that label out by setting it to NaN."
        )
    return pairs


def log_prior(prior: Any, labels: np.ndarray) -> np.ndarray | None:
    """Each label's log density, or None for the labels' own marginal."""
    if isinstance(prior, str) and prior == "empirical":
        return None
    if not isinstance(prior, Distribution):
        given = repr(prior) if prior is None or isinstance(prior, str) else f"a {type(prior).__name__}"
        raise TypeError(
            f'A regression\'s prior is "empirical" or a distribution such as Normal(mean, std), not {given}.'
        )
    shape = tuple(prior.batch_shape + prior.event_shape)
    is_shared = shape in ((), (1,), labels.shape[1:], (1, labels.shape[1]))
    return _log_densities(_elementwise(prior, "prior") if is_shared else _one_for_each(prior, labels, "prior"), labels)


def _as_floats(values: Any, name: str) -> np.ndarray:
    if isinstance(values, set | frozenset | Mapping):
        raise TypeError(f"{name} are matched by position, so give a list or an array, not a {type(values).__name__}.")
    array = as_array(values)
    if array.dtype.kind in "biuf":
        return array if array.dtype.kind == "f" else array.astype(np.float64)
    if array.dtype.kind in "mM":
        raise TypeError(f"A regression's {name} must be real numbers, not times. Convert them to a unit, such as days.")
    if array.dtype == object and not array.ndim:
        wanted = "an array of numbers" + " or one of torch.distributions" * (name == "predictions")
        raise TypeError(f"A regression's {name} must be {wanted}, not a {type(values).__name__}.")
    array = np.where(pd.isna(array), np.array(None), array)
    for value in array.flat:
        if isinstance(value, Distribution):
            raise TypeError(
                f"{name} must be one batched distribution, as in Normal(means, scales), not a list of them."
            )
        if value is not None and (isinstance(value, complex) or not isinstance(value, Number)):
            raise TypeError(
                f"A regression's {name} must be real numbers, but they hold {value!r}. Convert them, or leave "
                "task= out if they are classes."
            )
    return array.astype(np.float64)


def _check_shape(shape: tuple[int, ...], labels: np.ndarray, name: str) -> None:
    if shape not in (labels.shape, wanted := labels.shape[:1] if labels.shape[1] == 1 else labels.shape):
        is_pair = shape in ((len(labels), 2), (2, len(labels)))
        hint = " For a mean and a spread, pass Normal(means, scales)." if is_pair else ""
        raise ValueError(
            f"The labels have shape {wanted} but {name}= has shape {shape}. Give one for each label, in the same "
            f"order.{hint}"
        )


def _one_for_each(belief: Distribution, labels: np.ndarray, name: str) -> Distribution:
    belief = _elementwise(belief, name)
    _check_shape(tuple(belief.batch_shape), labels, name)
    return belief


def _elementwise(belief: Distribution, name: str) -> Distribution:
    while isinstance(belief, Independent):
        belief = belief.base_dist
    if belief.event_shape:
        raise ValueError(
            f"Each output is audited on its own, but {name}= is a {type(belief).__name__} over events of shape "
            f"{tuple(belief.event_shape)}. Give its marginals, such as Normal(belief.mean, belief.stddev)."
        )
    return moved_to(belief, torch.float64, _CPU)


@torch.no_grad()
def _log_densities(belief: Distribution, labels: np.ndarray) -> np.ndarray:
    is_column = labels.shape[1] == 1 and len(belief.batch_shape) == 1
    finite = np.isfinite(labels)
    values = torch.from_numpy(np.where(finite, labels, 0)).double()
    logs = log_density(belief, values[:, 0] if is_column else values).numpy().reshape(labels.shape)
    return np.where(finite & ~np.isnan(logs), logs, -np.inf)


@torch.no_grad()
def _centres_and_log_scales(belief: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """The moments, or quantiles of some draws if there are no moments, as for a Cauchy."""
    try:
        centres, scales = belief.mean, belief.stddev
        has_moments = bool((centres + scales).isfinite().all())
    except NotImplementedError:
        has_moments = False
    if not has_moments:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            draws = belief.sample((_DRAWS,)).sort(0).values.double()
        centres, scales = draws[_DRAWS // 2], draws[-_DRAWS // 6] - draws[_DRAWS // 6]
    return centres.numpy(force=True), scales.nan_to_num(1).clamp(min=1e-300).log().numpy(force=True)
