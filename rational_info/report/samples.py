"""What there is to see of a sample, from whatever holds the user's data."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from rational_info.detection import Audit
from rational_info.detection.inputs import as_array
from rational_info.detection.sample import Sample
from rational_info.recording.selection import KEPT
from rational_info.report.doubts import doubted, places
from rational_info.report.images import Thumbnail, UnreadableImage, is_image, thumbnail
from rational_info.report.masks import Masks, Plane, masks
from rational_info.report.words import Sentence, as_words, lined_up, passage, sentence

_BY_ID = "Samples are looked up by id: for a list in the audit's order, pass dict(zip(audit.ids, samples))."
_LABELS = re.compile(
    r"(?:^|[\W_])(?:label|mask|tag|target|annotation|seg|segmentation|gt|truth|y)s?(?:$|[\W_])", re.IGNORECASE
)
_WORDS = re.compile(r"(?:token|word|text|sentence)s?", re.IGNORECASE)


@dataclass(frozen=True)
class Preview:
    image: Thumbnail | None = None
    text: str | None = None
    problem: str | None = None
    sentence: Sentence | None = None
    masks: Masks | None = None


class Previews:
    """Looks samples up by id, in anything that can be indexed or called."""

    def __init__(self, samples: Any, ids: np.ndarray, *, pixels: int = 192, characters: int = 400) -> None:
        self._item = _lookup(samples, ids)
        self._pixels, self._characters = pixels, characters

    def __getitem__(self, id: Any) -> Preview:
        item = self._item(id)
        inputs = _inputs(item)
        if not isinstance(item, Mapping | pd.Series) and len(getattr(inputs[-1], "shape", ())) == 1 and len(inputs[-1]):
            inputs.append(np.array2string(as_array(inputs[-1]), precision=3, threshold=20))
        return self._preview(next(filter(is_image, inputs), None), _longest_text(inputs))

    def of_tokens(self, id: Any, audit: Audit, sample: Sample) -> Preview:
        item = self._item(id)
        marked = sentence(audit, sample, _given_labels(audit, sample, item), word_lists(item))
        return Preview(problem=marked.problem, sentence=marked)

    def flagged_words(self, id: Any, audit: Audit) -> dict[int, tuple[str, str]]:
        """Each flagged place's word, and the passage around it. Empty if the words do not line up."""
        item, sample = self._item(id), audit.sample(id)
        if (found := lined_up(sample, _given_labels(audit, sample, item), word_lists(item))) is None:
            return {}
        words, positions = found
        flagged = places(sample, np.flatnonzero(sample.flagged))[0].tolist()
        return {place: (words[positions[place]], passage(words, positions[place])) for place in flagged}

    def of_pixels(self, id: Any, audit: Audit, sample: Sample) -> Preview:
        item = self._item(id)
        given, inputs = _given_labels(audit, sample, item), _inputs(_without_labels(item))
        shape = _label_shape(sample) if given is None else given.shape
        plane = Plane.worst(shape, places(sample, doubted(sample)))
        shown = self._preview(plane.image(inputs), _longest_text(inputs))
        return replace(shown, masks=masks(audit, sample, given, plane, self._pixels))

    def _preview(self, image: Any, text: str | None) -> Preview:
        if text is not None and len(text) > self._characters:
            text = f"{text[: self._characters]}…"
        try:
            return Preview(None if image is None else thumbnail(image, self._pixels), text)
        except UnreadableImage as error:
            return Preview(None, text, str(error))


def word_lists(item: Any) -> list[list[str]]:
    """What may be the sample's words, the likeliest first."""
    if isinstance(item, pd.Series) and item.index.dtype.kind in "iu":  # a group of a frame with a row for each word
        item = item.tolist()
    if isinstance(item, Mapping | pd.Series):  # any list of strings, such as parts of speech, could pass for the words
        item = {name: value for name, value in item.items() if _WORDS.fullmatch(str(name))} or item
    inputs = _inputs(_without_labels(item))
    lists, split = list(filter(None, map(as_words, inputs))), (_longest_text(inputs) or "").split()
    return [*lists, split] if len(split) > bool(lists) else lists  # beside a list, a lone word is its first or an id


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


def _inputs(item: Any) -> list[Any]:
    """A mapping's values, or a sequence and its first item, which is the input of an (input, label) pair."""
    if isinstance(item, Mapping | pd.Series):
        return [value for _, value in item.items()]
    return [item, *_inputs(item[0])] if isinstance(item, tuple | list) and item else [item]


def _without_labels(item: Any) -> Any:
    """Since a mask could pass for the image, and tags for the words."""
    if isinstance(item, Mapping | pd.Series):
        return {name: value for name, value in item.items() if not _LABELS.search(str(name))}
    return item


def _longest_text(values: list[Any]) -> str | None:
    return max((value for value in values if isinstance(value, str)), key=len, default=None)


def _given_labels(audit: Audit, sample: Sample, item: Any) -> np.ndarray | None:
    """All the sample's labels as columns, -1 for none. A record holds only some, but the item may hold the rest."""
    if sample.places is None:
        return np.where(sample.labelled, sample.labels, -1).reshape(sample.shape)
    held, labels = places(sample, np.flatnonzero(sample.labelled)), sample.labels[sample.labelled]
    if len(labels) < KEPT:  # a record keeps so few only if there are no others
        whole = np.full(_label_shape(sample), -1)
        whole[tuple(held)] = labels
        return whole
    values = item
    if isinstance(item, Mapping | pd.Series):  # by name first, since token_type_ids also fit labels that are all 0
        values = [value for _, value in sorted(item.items(), key=lambda entry: not _LABELS.search(str(entry[0])))]
    for value in values if isinstance(values, list | tuple) else ():
        if hasattr(value, "__array__") or isinstance(value, Image.Image | list):
            with suppress(ValueError, IndexError):  # ragged, or too small to be the labels
                array = as_array(value)
                array = array[0] if array.ndim == len(held) + 1 and len(array) == 1 else array
                if array.dtype.kind in "iu" and array.ndim == len(held) and (array[tuple(held)] == labels).all():
                    return np.where((array >= 0) & (array < len(audit.class_names)), array.astype(np.int64), -1)
    return None


def _label_shape(sample: Sample) -> tuple[int, ...]:
    """A language model's places are shifted, and so may lie beyond the shape that the record saw."""
    reach = places(sample, np.arange(len(sample.labels))).max(1) + 1
    return tuple(np.maximum(sample.shape, reach).tolist())
