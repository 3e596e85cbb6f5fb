"""What every command prints through."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.text import Text

from rational_info.errors import InputError

# Paths are printed as they are: not read as markup, and not broken across lines.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str) -> str:
    """Users' text on one line, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+", " ", text)


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        stderr.print(Text.assemble(("Error: ", "bold red"), plain(str(error))))
        raise typer.Exit(1) from error
    except KeyboardInterrupt as interrupt:
        stderr.print("Interrupted before any results were written.")
        raise typer.Exit(130) from interrupt
