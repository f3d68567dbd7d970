"""The pages of docs/recipes, run as written, against the figures that they give."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import Row, public_data
from tests.studies.pages import PAGES, follow, text_of


def run() -> Iterator[Row]:
    if not (data := public_data()):
        yield Row("Recipes", "skipped: BCT_TEST_DATA is not set")
        return
    for page in PAGES:
        lines = text_of(page).splitlines()
        with TemporaryDirectory() as folder:
            for score in follow(page, data, Path(folder)):
                auc = f"{score['auc']} ({score['interval']})"
                stated = any(line.startswith(f"| `{score['name']}`") and auc in line for line in lines)
                verdict = "as on the page" if stated else "differs from the page"
                yield Row(f"{page}: `{score['name']}`", f"AUC {auc}", "", f"accuracy {score['accuracy']}", verdict)
