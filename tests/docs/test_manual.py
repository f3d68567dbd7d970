"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

import bctk
from bctk.api.simulate import write_cohort
from tests.cohorts import install, measured_cohort

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def code(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


def test_tutorial(bct):
    Path("simulated").mkdir()
    write_cohort(Path("simulated"), 0)
    for line in filter(None, code("tutorial.md", "sh").splitlines()):
        result = bct(line.removeprefix("bct ").replace("$DATA", "simulated"))
    assert "Scored on" in result.stdout
    assert not pd.read_csv("older.csv")["seen"].any()


def test_notebook(repo):
    names = {}
    exec(code("python.md", "python"), names)
    assert len(set(names["chosen"]) & {f"GENE{number}" for number in range(10)}) >= 5
    assert names["external"].attrs["metrics"]["auc_macro"] > 0.6


def test_plugin_page(repo, site):
    install(site, "my_module", code("plugins.md", "python"))
    __import__("my_module").test_it_keeps_the_contract()
    measured_cohort(signal=2.5)
    assert bctk.fit("centroid", temperature=5, repeats=1, jobs=1).metrics["auc_macro"] > 0.7


def test_generated_pages_are_current():
    for file, write in runpy.run_path(str(DOCS / "make_reference.py"))["PAGES"].items():
        assert (DOCS / file).read_text() == write(), "Run `make docs`."


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")]), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings], link
