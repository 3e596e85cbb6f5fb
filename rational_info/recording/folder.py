"""A record on disk while its run goes on: a folder that gains a part with each epoch."""

import itertools
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import Self

from rational_info.files import Location, locate, replacing
from rational_info.recording import storage
from rational_info.recording.ledger import Ledger
from rational_info.recording.record import Record
from rational_info.recording.storage import Part, RecordFileError


class Folder:
    """Parts numbered from 0, on any file system that fsspec knows. None is ever changed or deleted."""

    def __init__(self, location: Location) -> None:
        self._filesystem, self._path = locate(location)
        self.location = self._filesystem.unstrip_protocol(self._path).removeprefix("file://")

    @classmethod
    def create(cls, location: str) -> Self:
        """A new folder. Where an earlier run has the name, it ends in -v1, -v2, ..., as checkpoints do."""
        for version in itertools.count():
            folder = cls(f"{location}-v{version}" if version else location)
            if not folder._filesystem.exists(folder._path):
                try:
                    folder._filesystem.makedirs(folder._path, exist_ok=False)
                except FileExistsError:  # another run was quicker
                    continue
                break
        return folder

    def write(self, part: Part) -> None:
        storage.write_part(part, self._part(part.number))

    def holds(self, count: int, token: str) -> bool:
        """Whether the first `count` parts are those of the run whose last one had this token."""
        return count - 1 in self._numbers() and storage.read_token(self._part(count - 1)) == token

    def parts(self, count: int | None = None) -> Iterator[Part]:
        """The first `count` parts, or all."""
        numbers = self._numbers()
        for number in range(max(numbers, default=-1) + 1 if count is None else count):
            if number not in numbers:
                raise RecordFileError(f"{self._part(number)} is missing, so the record is damaged. Restore it.")
            part = storage.read_part(self._part(number))
            if part.number != number:
                raise RecordFileError(f"{self._part(number)} holds part {part.number}, so the record is damaged.")
            yield part

    def copy_parts(self, count: int, destination: "Folder") -> None:
        for number in range(count):
            source = self._filesystem.open(f"{self._path}/{_name(number)}", "rb")
            with source, replacing(destination._part(number)) as copy:
                shutil.copyfileobj(source, copy)

    def set_aside(self, start: int) -> None:
        """Take the parts from `start` on out of the record, under names that no reader picks up."""
        suffix = uuid.uuid4().hex[:8]
        for number in sorted(self._numbers(), reverse=True):  # the last one first, so that no gap ever shows
            if number >= start:
                name = _name(number)
                self._filesystem.mv(f"{self._path}/{name}", f"{self._path}/.{name}.{suffix}.superseded")

    def record(self) -> Record:
        ledger = Ledger()
        for part in self.parts():
            ledger.add(part.visits, part.epoch)
        if not ledger.epochs:
            raise RecordFileError(
                f"{self.location} holds no part of a record. Name a stage's folder, such as label_information/train."
            )
        return ledger.record()

    def _part(self, number: int) -> str:
        return f"{self.location}/{_name(number)}"

    def _numbers(self) -> set[int]:
        paths = self._filesystem.ls(self._path, detail=False) if self._filesystem.isdir(self._path) else []
        return {int(match[1]) for path in paths if (match := re.search(r"/part-(\d+)\.parquet$", path))}


def read_file_or_folder(location: Location) -> Record:
    filesystem, path = locate(location)
    return Folder(location).record() if filesystem.isdir(path) else storage.read_record(location)


def _name(number: int) -> str:
    return f"part-{number:05d}.parquet"
