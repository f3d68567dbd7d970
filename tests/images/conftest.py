import tarfile

import pytest


@pytest.fixture(scope="session")
def exams(data, tmp_path_factory):
    """The two real DCE exams, unpacked."""
    folder = tmp_path_factory.mktemp("exams")
    for archive in (data / "mri").glob("*.tar.xz"):
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
    return folder
