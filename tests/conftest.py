import logging
import os
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real public data; tests that need it skip without it."""
    folder = os.environ.get("BCT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BCT_TEST_DATA does not name the folder of public data")
    return Path(folder).resolve()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """An empty working folder whose `feature_repo` is the default repo."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BCT_REPO", raising=False)
    return tmp_path / "feature_repo"


@pytest.fixture
def bct(repo):
    """Runs the command in this process: `bct("fit gbdt --folds 3")`. The exit status must be `status`."""
    from bctk.cli.main import main

    def run(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line) if isinstance(line, str) else line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(autouse=True)
def _logging_as_in_a_new_process():
    """The command sets up logging for its process, which must not hide later tests' records from `caplog`."""
    yield
    for package in ("bctk", "bctk_plugins"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An empty folder that this process and those that it starts import packages from."""
    from bctk.plugin.lookup import installed

    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    installed.cache_clear()
    yield folder
    installed.cache_clear()
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)
