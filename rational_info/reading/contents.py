"""What a table says of the samples themselves: their ids, and their text or images."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rational_info.reading.table import Table, as_list, as_text, quoted

IDS = ("id", "ids", "sample_id")
TEXTS = ("text", "texts", "sentence")
WORDS = ("tokens", "words")
IMAGES = ("image", "images", "image_path", "img", "path", "paths", "filepath", "file_path", "filename", "file")


@dataclass(frozen=True)
class Contents:
    """The names of the columns with these roles, where the table has them."""

    table: Table
    id: str | None
    text: str | None
    image: str | None
    has_words: bool = False

    @classmethod
    def of(
        cls, table: Table, id: str | None, text: str | None, image: str | None, *, classes: Collection[str] = ()
    ) -> Self:
        """Columns that are not chosen go by their usual names, unless one of the `classes` has that name."""
        id = table.find(IDS, id, taken=classes)
        if id is None and table.index is not None:
            cells = pd.Index(table[table.index])
            id = table.index if cells.is_unique and not cells.hasnans else None
        return cls(table, id, table.find(TEXTS, text, taken=classes), table.find(IMAGES, image, taken=classes))

    @property
    def roles(self) -> dict[str, str]:
        roles = {"ids": self.id, "text": self.text, "images": self.image}
        return {role: name for role, name in roles.items() if name is not None}

    @property
    def shown(self) -> list[str]:
        return [name for name in (self.text, self.image) if name is not None]

    def of_words(self, chosen: str | None) -> Self:
        """For labels of tokens, a list of them is better than the text."""
        return replace(self, text=self.table.find((*WORDS, *TEXTS), chosen), has_words=True)

    def check_length(self, rows: int) -> None:
        for name in self.roles.values():
            shape = self.table[name].shape
            if (shape[:1] if name == self.image or (self.has_words and name == self.text) else shape) != (rows,):
                raise self.table.error(f"{quoted(name)} has shape {shape} for {rows} samples. Save one for each.")

    @cached_property
    def ids(self) -> np.ndarray:
        """Whole numbers where that loses nothing, as it would of "007", and else text. Positions by default."""
        if self.id is None:
            return np.arange(len(self.table[self.shown[0]]))
        cells = self.table[self.id]
        if cells.dtype.kind not in "iu":
            text = as_text(cells)
            if (missing := (text.fillna("") == "").to_numpy(bool)).any():
                place = self.table.place(missing.argmax())
                raise self.table.error(f"the id in {place} is missing. Give every sample an id.")
            if text.str.fullmatch(r"(?:0|-?[1-9][0-9]{0,17})(?:\.0)?").all():
                cells = text.str.removesuffix(".0").astype("int64[pyarrow]").to_numpy(np.int64)
            else:
                cells = text.to_numpy(object)
        if (repeated := pd.Index(cells).duplicated()).any():
            value = cells[repeated.argmax()]
            first, second = map(self.table.place, np.flatnonzero(cells == value)[:2])
            raise self.table.error(
                f"duplicate id {quoted(value)} in {first} and {second}. Give each sample its own id, or choose "
                "another column with --id."
            )
        return cells

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.ids)

    def cells(self, ids: Any) -> dict[str, np.ndarray]:
        """These samples' `text` and the paths of their `image`, where the table has them."""
        rows, cells = self.index.get_indexer(ids), {}
        if self.text is not None:
            texts = self.table[self.text][rows]
            if self.has_words:
                texts = np.array(
                    [text if isinstance(text, str) else " ".join(text) for text in map(_words, texts)], object
                )
            cells["text"] = texts
        if self.image is not None and pd.api.types.infer_dtype(paths := self.table[self.image][rows]) == "string":
            cells["image"] = paths
        return {role: as_text(values).fillna("").to_numpy(object) for role, values in cells.items()}

    def sample(self, id: Any) -> dict[str, Any]:
        """The text and image of one sample. A path starts from the table's folder or the working one."""
        row = self.index.get_loc(id)
        image = None if self.image is None else self.table[self.image][row]
        if isinstance(image, dict):  # how Hugging Face datasets store one
            image = image.get("bytes") or image.get("path")
        if isinstance(image, str):
            path = Path(image.strip().replace("\\", "/"))
            beside = self.table.path.parent / path
            image = beside if os.path.isfile(beside) else path
        if self.has_words and self.text is not None:
            return {"text": _words(self.table[self.text][row]), "image": image}
        return {"text": self.cells([id]).get("text", [None])[0], "image": image}


def _words(cell: Any) -> list[str] | str:
    if isinstance(cell, np.ndarray):
        return [word.decode(errors="replace") if isinstance(word, bytes) else str(word) for word in cell.tolist()]
    text = "" if pd.isna(cell) else str(cell).strip()
    return (text[1:2] in ("'", '"') and as_list(text)) or text
