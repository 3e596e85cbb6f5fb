"""What a table says of the samples themselves: their ids, and their text or images."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rational_info.reading.table import UNNAMED, Table, key, quoted

IDS = ("id", "ids", "sample_id")
TEXTS = ("text", "texts", "sentence")
IMAGES = ("image", "images", "image_path", "img", "path", "paths", "filepath", "file_path", "filename", "file")
_FRAME_INDEXES = (key(f"{UNNAMED}0"), "__index_level_0__")


@dataclass(frozen=True)
class Contents:
    """The names of the columns with these roles, where the table has them."""

    table: Table
    id: str | None
    text: str | None
    image: str | None

    @classmethod
    def of(
        cls, table: Table, id: str | None, text: str | None, image: str | None, *, classes: Collection[str] = ()
    ) -> Self:
        """Columns that are not chosen go by their usual names, unless one of the `classes` has that name."""
        id = table.find(IDS, id, taken=classes)
        if id is None and (index := table.find(_FRAME_INDEXES)):
            cells = pd.Index(table[index])
            id = index if cells.is_unique and not cells.hasnans else None
        return cls(table, id, table.find(TEXTS, text, taken=classes), table.find(IMAGES, image, taken=classes))

    @property
    def roles(self) -> dict[str, str]:
        roles = {"ids": self.id, "text": self.text, "images": self.image}
        return {role: name for role, name in roles.items() if name is not None}

    @property
    def shown(self) -> list[str]:
        return [name for name in (self.text, self.image) if name is not None]

    def check_length(self, rows: int) -> None:
        for name in self.roles.values():
            if self.table[name].shape[:1] != (rows,):
                shape = self.table[name].shape
                raise self.table.error(f"{quoted(name)} has shape {shape} for {rows} samples. Save one for each.")

    @cached_property
    def ids(self) -> np.ndarray:
        """Whole numbers where that loses nothing, as it would of "007", and else text. Positions by default."""
        if self.id is None:
            return np.arange(len(self.table[self.shown[0]]))
        if (cells := self.table[self.id]).ndim != 1:
            raise self.table.error(f"{quoted(self.id)} must hold one id per sample. Choose another column with --id.")
        if cells.dtype.kind not in "iu":
            text = pd.Series(cells).astype("string").str.strip()
            if (missing := (text.fillna("") == "").to_numpy(bool)).any():
                place = self.table.place(missing.argmax())
                raise self.table.error(f"the id in {place} is missing. Give every sample an id.")
            whole = text.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
            cells = text.astype("int64[pyarrow]").to_numpy(np.int64) if whole else text.to_numpy(object)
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
        rows, names = self.index.get_indexer(ids), {"text": self.text, "image": self.image}
        columns = {role: self.table[name][rows] for role, name in names.items() if name is not None}
        return {
            role: np.where(pd.isna(cells), "", cells.astype(object))
            for role, cells in columns.items()
            if pd.api.types.infer_dtype(cells) in ("string", "empty")
        }

    def sample(self, id: Any) -> dict[str, Any]:
        """The text and image of one sample. An image's path starts from the table's folder."""
        row = self.index.get_loc(id)
        text, image = (None if name is None else self.table[name][row] for name in (self.text, self.image))
        if isinstance(image, dict):  # how Hugging Face datasets store one
            image = image.get("bytes") or image.get("path")
        if isinstance(image, str):
            image = self.table.path.parent / Path(image.strip().replace("\\", "/"))
        return {"text": None if text is None or np.all(pd.isna(text)) else str(text), "image": image}
