import os
from pathlib import Path

import pytest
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
