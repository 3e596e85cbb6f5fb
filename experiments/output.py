"""Writing an experiment's files without putting earlier results at risk."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rational_info.experiments import ExperimentError


def check_writable(out: Path) -> None:
    """Create the folder and try it, so that a bad one fails before the work rather than after."""
    with _staging(out):
        pass


def to_json(summary: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(summary, indent=2)}\n".encode()


def write_files(out: Path, contents: Mapping[str, bytes]) -> None:
    """Write files by name into ``out``. None replaces an earlier one until all are written in full."""
    with _staging(out) as staging:
        for name, content in contents.items():
            if (out / name).is_dir():
                raise ExperimentError(f"Cannot write {out / name}: it is a folder. Move it, or choose another --out.")
            (staging / name).write_bytes(content)
        for name in contents:
            (staging / name).replace(out / name)


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".staging-", dir=out) as folder:  # a rename is atomic within one file system
            yield Path(folder)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ExperimentError(f"Cannot write results into {out}: {cause}. Give --out a writable folder.") from error
