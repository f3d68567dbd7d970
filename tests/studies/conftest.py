import os
from contextlib import chdir

import pytest

from tests.studies.pages import follow

EVERY_PAGE = {"^bct fit": "--repeats 1 --importance none", "^bct (fit|extract|predict|scan|check|segment)": "--jobs 1"}


@pytest.fixture(scope="module")
def study(request, data, tmp_path_factory):
    """The test module's `PAGE`, followed once with its `QUICKER` flags: the folder, and each printed macro AUC."""
    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.fspath(folder / "cache"))
        scores = follow(request.module.PAGE, data, folder, EVERY_PAGE | request.module.QUICKER)
        return folder, {score["name"]: float(score["auc"]) for score in scores}


@pytest.fixture
def aucs(study, bct):
    """The page's scores, with its folder as the working one, so that `bct` carries on where the page stopped."""
    folder, scores = study
    with chdir(folder):
        yield scores
