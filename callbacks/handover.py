"""Telling the parent process where the records are, since `ddp_spawn` hands no callback state back to it."""

import json
import os
import tempfile
import uuid
import weakref
from pathlib import Path

from rational_info.files import replacing

Folders = dict[str, dict[int | None, str]]


class Handover:
    """A note in the temporary folder. Only a child process writes it, and it goes when the parent's callback does."""

    def __init__(self) -> None:
        self._parent = os.getpid()
        self._path = Path(tempfile.gettempdir(), f"rational-info-{uuid.uuid4().hex}.json")
        weakref.finalize(self, _remove, self._path, self._parent)

    @property
    def is_parent(self) -> bool:
        return os.getpid() == self._parent

    def write(self, stage: str, folders: dict[int | None, str]) -> None:
        """Note a stage's folders, by loader."""
        if self.is_parent:
            if not self._path.exists():
                return
            folders = {}  # this process has run the stage since
        noted = self.read() | {stage: folders}
        with replacing(self._path) as file:
            file.write(json.dumps({name: list(each.items()) for name, each in noted.items()}).encode())

    def read(self) -> Folders:
        noted = json.loads(self._path.read_text()) if self._path.exists() else {}
        return {stage: dict(folders) for stage, folders in noted.items()}


def _remove(path: Path, parent: int) -> None:
    if os.getpid() == parent:
        path.unlink(missing_ok=True)
