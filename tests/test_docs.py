"""The examples in the README, the docs and the docstrings run, and print what they say."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

import rational_info

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAGS = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS


def python_blocks(page):
    """A block marked `py` is an excerpt, which runs last, on the names that the others define."""
    text, flags = page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    return [block for mark in ("python", "py") for block in re.findall(rf"^```{mark}\n(.*?)^```", text, flags)]


def modules_with_examples():
    folders = {"rational_info": ROOT / "rational_info"} | {
        f"rational_info.{name}": ROOT / name for name in ("callbacks", "experiments")
    }
    for package, folder in folders.items():
        for source in sorted(folder.rglob("*.py")):
            if ">>>" in source.read_text(encoding="utf-8"):
                yield ".".join([package, *source.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples(page):
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        if block.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(block, namespace, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            namespace |= test.globs
        else:
            exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_a_modules_examples(module):
    results = doctest.testmod(importlib.import_module(module), optionflags=FLAGS)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"`[^`]*`", "", page.read_text(encoding="utf-8")))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in rational_info.__all__ if name not in reference] == []
