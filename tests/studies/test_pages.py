"""What the pages name exists. These need no data."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest

from bctk.plugin.lookup import installed
from tests.studies.pages import PAGES, RECIPES, commands

PAPERS = (RECIPES.parent / "papers.md").read_text(encoding="utf-8")


def check_flags(bct, words):
    group, *rest = takewhile(lambda word: not word.startswith("-"), words[1:])
    names = rest if group == "fit" else rest[:1] if group in ("import", "extract", "segment") else []
    known = re.findall(r"--[\w-]+", bct([group, *names, "--help"]).stdout)
    assert {word for word in words if word.startswith("--")} <= set(known), shlex.join(words)
    assert set(names) <= {*installed().entries, "table", "expression", "mutations", "cbioportal"}


@pytest.mark.parametrize("page", PAGES)
def test_a_recipe_has_real_flags_and_a_test(bct, page):
    for words in commands(page, Path("data")):
        if words[0] == "bct":
            check_flags(bct, words)
    assert Path(__file__).with_name(f"test_{page.replace('-', '_')}.py").exists()


def test_the_table_of_methods_has_real_commands(bct):
    lines = re.findall(r"`(bct [^`]+)`", PAPERS)
    assert len(lines) > 40
    for line in lines:
        check_flags(bct, shlex.split(line))
