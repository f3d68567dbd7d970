"""Runs the commands of a page in docs/recipes in this process, as a shell would read them."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import chdir
from glob import glob
from pathlib import Path
from string import Template
from typing import Any

from click.testing import CliRunner

from bctk.cli.main import main

RECIPES = Path(__file__).parents[2] / "docs" / "recipes"
PAGES = sorted(page.stem for page in RECIPES.glob("*.md") if page.stem != "README")
_SCORES = re.compile(
    r"(?:^(?P<table>\S+\.csv): .*\n.*\n)?  macro AUC +(?P<auc>\S+)  95% CI (?P<interval>\S+ to \S+).*\n.*\n"
    r"  accuracy +(?P<accuracy>\S+).*\n(?:Report: (?P<run>.*)/report\.html)?",
    re.M,
)


def text_of(page: str) -> str:
    return (RECIPES / f"{page}.md").read_text(encoding="utf-8")


def commands(page: str, data: Path) -> Iterator[list[str]]:
    """Each command's words. Patterns are expanded only when it is asked for, as earlier commands make files."""
    variables = {"DATA": str(data)}
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text_of(page), re.M | re.S))
    for line in filter(None, script.replace("\\\n", " ").replace(" && ", "\n").splitlines()):
        words = [Template(word).substitute(variables) for word in shlex.split(line, comments=True)]
        if assignment := re.fullmatch(r"(\w+)=(.*)", words[0]):
            variables[assignment[1]] = assignment[2]
        else:
            yield [path for word in words for path in ("*" in word and sorted(glob(word))) or [word]]  # noqa: PTH207


def follow(page: str, data: Path, folder: Path, extra: Mapping[str, str] | None = None) -> Iterator[dict[str, str]]:
    """Run a page in a folder, and yield the `name`, `auc`, `interval` and `accuracy` of each score that it prints.

    `extra` maps regular expressions to the flags that are added to the commands that they match.
    """
    with chdir(folder):
        for words in commands(page, data):
            if words[0] == "cd":
                os.chdir(words[1])
            elif words[0] != "bct":
                subprocess.run(words, check=True)
            else:
                line = shlex.join(words)
                added = " ".join(flags for pattern, flags in (extra or {}).items() if re.search(pattern, line))
                result = CliRunner().invoke(
                    main, words[1:] + shlex.split(added), catch_exceptions=False, env={"BCT_REPO": None}
                )
                assert result.exit_code == 0, f"{line}\n{result.output}"
                for found in _SCORES.finditer(result.stdout):
                    yield found.groupdict() | {"name": found["run"] or found["table"]}


def metrics(run: str) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(Path(run, "metrics.json").read_text(encoding="utf-8"))
    return found
