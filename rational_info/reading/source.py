"""From a file to its audit."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rational_info.detection import Audit, audit
from rational_info.errors import InputError
from rational_info.reading.arguments import LABELS, read_arguments
from rational_info.reading.contents import IDS, IMAGES, TEXTS, WORDS, Contents
from rational_info.reading.formats import is_record, read_table
from rational_info.reading.labels import NO_LABEL
from rational_info.reading.options import Options
from rational_info.reading.regression import PREDICTIONS
from rational_info.reading.table import Table, key, listed, quoted
from rational_info.recording.record import Record
from rational_info.report.cards import kind

_HASHED_AT_A_TIME = 1 << 12


@dataclass(frozen=True)
class Source:
    """An audited file.

    Attributes:
        description: How the file was understood, in a line.
        contents: The samples' text and images, if there are any.
        data: The arrays that tell this file's samples from any others.
        base_ids: For a record of a `Subset`, each sample's index in the whole dataset, which `contents` goes by.
    """

    audit: Audit
    description: str
    contents: Contents | None
    data: list[np.ndarray]
    base_ids: np.ndarray | None = None

    @property
    def samples(self) -> Callable[[Any], dict[str, Any]] | None:
        """What `Audit.report` takes as `samples`."""
        contents = self.contents
        return None if contents is None else lambda id: contents.sample(self._content_ids([id])[0])

    def with_contents(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table of samples by `id`, with their `base_id`, text and image paths added where it lacks them."""
        ids = self._content_ids(frame["id"])
        if self.base_ids is not None:
            frame = frame.assign(base_id=ids)
        return frame if self.contents is None or "text" in frame else frame.assign(**self.contents.cells(ids))

    def _content_ids(self, ids: Any) -> Any:
        return ids if self.base_ids is None else self.base_ids[self.audit.rows(ids)]

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the ids, their order, labels, classes or predictions, but not with the file's layout."""
        digest = hashlib.sha256()
        for array in self.data:
            for start in range(0, len(array), _HASHED_AT_A_TIME):
                rows = array[start : start + _HASHED_AT_A_TIME]
                digest.update(ascii(rows.tolist()).encode() if rows.dtype.kind in "OU" else rows.tobytes())
        return digest.hexdigest()


def read_source(path: Path, options: Options) -> Source:
    """Audit a saved record, .npz, Parquet or CSV. Whatever is wrong with the file is raised as an `InputError`."""
    source = _from_record(path, options) if is_record(path) else _from_table(path, options)
    if options.samples is None:
        return source
    ids, by = (source.audit.ids, "id") if source.base_ids is None else (source.base_ids, "base_id")
    description = f"{source.description}; samples in {options.samples}, by {by}"
    contents = _separate_contents(options.samples, options, ids, has_words=kind(source.audit) == "tokens")
    return replace(source, description=description, contents=contents)


def _from_record(path: Path, options: Options) -> Source:
    of_samples = options.id or options.text or options.image
    of_columns = options.logits or options.label or options.score or options.ignore_index != NO_LABEL
    if of_columns or (of_samples and not options.samples):
        raise InputError(f"{path} is a record, which has no columns to choose. Give only --classes and --samples.")
    try:
        record = Record.load(path)
        result = record.audit(classes=list(options.classes) or None)
    except (OSError, ValueError) as error:
        raise InputError(str(error)) from error
    if options.task not in ("multiclass", result.task):
        raise InputError(f"{path} is the record of a {result.task} task. Leave out --task.")
    description = f"a record of {_size(result)}"
    data = [record.ids, record.labels, np.array(result.class_names), record.history]
    return Source(result, description, None, data, record.base_ids)


def _from_table(path: Path, options: Options) -> Source:
    landmarks = _keys([options.label]) or set(LABELS) - {"y"}  # a "y" may be a yes in a row of data
    predicted = {*PREDICTIONS, *_keys([options.score])} if options.task == "regression" else set()
    table = read_table(path, landmarks | predicted, (set() if predicted else landmarks) | _content_keys(options))
    arguments, label, contents = read_arguments(table, options)
    contents.check_length(len(arguments.keywords["labels"]))
    roles = ({} if label is None else {"labels": label}) | contents.roles
    ids = None if contents.id is None else contents.ids
    try:
        result = audit(**arguments.keywords, task=options.task, ids=ids)
    except ValueError as error:
        raise table.error(_reworded(str(error), table)) from error
    facts = [_size(result), arguments.origin, *(f"{role} in {quoted(name)}" for role, name in roles.items())]
    if ids is None:
        facts.append("ids are positions from 0")
    return Source(result, "; ".join(facts), contents if contents.shown else None, [result.ids, *arguments.data])


def _size(result: Audit) -> str:
    shown, count = kind(result), len(result.class_names)
    if shown in ("numbers", "tags"):
        return f"{len(result):,} samples {f'with {count:,} tags' if shown == 'tags' else 'of a regression'}"
    return f"{len(result):,} samples{'' if shown == 'classes' else f' of {shown}'} in {count:,} classes"


def _separate_contents(path: Path, options: Options, ids: np.ndarray, has_words: bool) -> Contents:
    table = read_table(path, _content_keys(options), _content_keys(options))
    contents = Contents.of(table, options.id, options.text, options.image)
    if has_words:
        contents = contents.of_words(options.text)
    if not contents.shown:
        raise table.error(f"it has no 'text' or 'image'. Choose one of {listed(table.columns)} with --text or --image.")
    contents.check_length(len(np.atleast_1d(table[contents.shown[0]])))
    if (absent := contents.index.get_indexer(ids) < 0).any():
        raise table.error(f"no row has the id {quoted(ids[absent.argmax()])}. Give every audited sample a row.")
    if contents.id is None and table.sheet_rows is not None and (np.diff(table.sheet_rows) > 1).any():
        raise table.error("it has empty rows and no ids, so its rows cannot be told apart. Add an 'id' column.")
    could_be_positions = ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() < len(contents.ids)
    if could_be_positions and options.id is None and not np.array_equal(contents.ids[ids], ids):
        raise table.error(
            f"the audit's ids could be its positions or its column {quoted(contents.id)}, and those differ. "
            "Name that column with --id, or remove it."
        )
    return contents


def _content_keys(options: Options) -> set[str]:
    return {*IDS, *TEXTS, *WORDS, *IMAGES} | _keys([options.id, options.text, options.image])


def _keys(names: Iterable[str | None]) -> set[str]:
    return {key(name) for name in names if name is not None}


def _reworded(message: str, table: Table) -> str:
    """`ri.audit` counts rows from 0, and its remedies are keyword arguments."""
    message = re.sub(r"\brow (\d+)", lambda match: table.place(int(match[1])), message)
    message = message.replace("logits= in place of probs=", "--logits").replace("ignore_index", "--ignore-index")
    return message[0].lower() + message[1:]
