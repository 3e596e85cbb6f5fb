"""Writing files without putting earlier ones at risk."""

import json
import posixpath
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from rational_info.errors import InputError

Location = str | PathLike[str]


def locate(location: Location) -> tuple[AbstractFileSystem, str]:
    """The file system of a URL or a local path, and the path within it."""
    text = fspath(location)
    if "://" in text:
        return url_to_fs(text)
    return LocalFileSystem(), make_path_posix(text)  # `url_to_fs` would cut it short at a "::"


@contextmanager
def replacing(location: Location) -> Iterator[Any]:
    """A binary file that takes the place of `location` once it is complete."""
    filesystem, path = locate(location)
    folder, name = posixpath.split(path)
    if filesystem.isdir(path):
        raise IsADirectoryError(f"{location} is a folder; move it, or name a file.")
    filesystem.makedirs(folder, exist_ok=True)
    draft = f"{folder}/.{name}.{uuid.uuid4().hex}.tmp"  # readers of a Parquet folder skip names with a leading dot
    try:
        with filesystem.open(draft, "wb") as file:
            yield file
        filesystem.mv(draft, path)
    finally:
        if filesystem.exists(draft):
            filesystem.rm_file(draft)


def write_files(out: Path, contents: Mapping[str, bytes]) -> None:
    """Write files by name into a command's folder. None replaces an earlier one until all are written in full."""
    with _output_folder(out), ExitStack() as drafts:
        for name, content in contents.items():
            file = drafts.enter_context(replacing(out.absolute() / name))
            file.write(content)
            file.flush()


def check_writable(out: Path) -> None:
    """Create the folder and try it, so that a bad one fails before the work rather than after."""
    with _output_folder(out):
        TemporaryFile(dir=out).close()


def to_json(summary: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(summary, indent=2)}\n".encode()


@contextmanager
def _output_folder(out: Path) -> Iterator[None]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror or str(error).rstrip(".")
        raise InputError(f"Cannot write results into {out}: {cause}. Give --out a writable folder.") from error
