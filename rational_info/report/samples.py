"""What there is to see of a sample, from whatever holds the user's data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection.inputs import as_array
from rational_info.report.images import Thumbnail, UnreadableImage, is_image, thumbnail

_BY_ID = "Samples are looked up by id: for a list in the audit's order, pass dict(zip(audit.ids, samples))."


@dataclass(frozen=True)
class Preview:
    image: Thumbnail | None = None
    text: str | None = None
    problem: str | None = None


class Previews:
    """Looks samples up by id, in anything that can be indexed or called."""

    def __init__(self, samples: Any, ids: np.ndarray, *, pixels: int, characters: int) -> None:
        self._item = _lookup(samples, ids)
        self._pixels, self._characters = pixels, characters

    def __getitem__(self, id: Any) -> Preview:
        parts = _parts(self._item(id))
        text = max((part for part in parts if isinstance(part, str)), key=len, default=None)
        if text is not None and len(text) > self._characters:
            text = f"{text[: self._characters]}…"
        image = next(filter(is_image, parts), None)
        try:
            return Preview(None if image is None else thumbnail(image, self._pixels), text)
        except UnreadableImage as error:
            return Preview(None, text, str(error))


def _lookup(samples: Any, ids: np.ndarray) -> Callable[[Any], Any]:
    if samples is None:
        return lambda id: None
    if isinstance(samples, pd.Series | pd.DataFrame):
        if np.array_equal(ids, np.arange(len(ids))) and not np.array_equal(samples.index, ids):
            raise ValueError(
                "The audit's ids are positions, and the index of samples is not. If its rows are in the audit's "
                "order, pass samples.reset_index(drop=True); if its index holds the ids, samples.sort_index()."
            )
        samples = samples.loc
    if not hasattr(samples, "__getitem__") and callable(samples):
        return samples
    if not hasattr(samples, "__getitem__") or isinstance(samples, str):
        raise TypeError(f"samples must be a dataset, list, array, mapping or function; got {type(samples).__name__}.")
    is_sequence = isinstance(samples, list | tuple) or hasattr(samples, "shape")
    if is_sequence and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(samples)):
        raise ValueError(f"The audit's ids are not all positions among the {len(samples):,} samples. {_BY_ID}")

    def item(id: Any) -> Any:
        try:
            return samples[id]
        except (LookupError, TypeError) as error:
            raise ValueError(f"samples[{id!r}] failed with {error!r}. {_BY_ID}") from error

    return item


def _parts(item: Any) -> list[Any]:
    """A mapping's values, or the input of an (input, label) pair. A vector is shown as text."""
    if isinstance(item, Mapping | pd.Series):
        return [value for _, value in item.items()]
    if isinstance(item, tuple | list) and item:
        return _parts(item[0])
    if len(getattr(item, "shape", ())) == 1:
        return [np.array2string(as_array(item), precision=3, threshold=20)]
    return [item]
