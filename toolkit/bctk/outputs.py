"""Outputs appear whole or not at all, and never replace anything unasked."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bctk.errors import BctError, some_of

MARKER = ".bct"
"""Lists what we wrote in an output folder. One that holds anything else is never replaced."""


def check_free(path: str | Path, overwrite: bool = False) -> None:
    """Fail before the work, not after it, if the output could not be written."""
    path = Path(path)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if path.is_dir() and not (path / MARKER).exists():
        raise BctError(f"{path} is a folder with other files in it. Choose another --out.")
    if not overwrite:
        raise BctError(f"{path} already exists. Choose another --out, or pass --overwrite.")
    if path.is_dir():
        written = set((path / MARKER).read_text(encoding="utf-8").splitlines())
        if theirs := [name for name, stamp in _contents(path) if stamp not in written]:
            raise BctError(
                f"{path} has files that were added or changed since it was written: {some_of(theirs)}. Move them, "
                "delete the folder yourself, or choose another --out."
            )


def _contents(folder: Path) -> Iterator[tuple[Path, str]]:
    for file in sorted(folder.rglob("[!.]*")):
        if file.is_file():
            name, status = file.relative_to(folder), file.stat()
            yield name, f"{status.st_size} {status.st_mtime:.0f} {name.as_posix()!r}"


@contextmanager
def new_file(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """A temporary path of the same name, which becomes `path` if the block succeeds."""
    if Path(path).is_dir():
        raise BctError(f"{path} is a folder. Give a file name.")
    with _beside(path, overwrite) as temporary:
        yield temporary
        check_free(path, overwrite)
        temporary.replace(path)


@contextmanager
def new_folder(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """A temporary folder, which becomes `path` if the block succeeds."""
    path = Path(path).resolve()
    if path.is_file():
        raise BctError(f"{path} is a file. Give a folder name.")
    if Path.cwd().is_relative_to(path):
        raise BctError(f"{path} is the working folder, or holds it. Name a new folder with --out.")
    with _beside(path, overwrite) as temporary:
        temporary.mkdir()
        yield temporary
        (temporary / MARKER).write_text("".join(f"{stamp}\n" for _, stamp in _contents(temporary)), encoding="utf-8")
        check_free(path, overwrite)
        if path.exists():
            shutil.move(path, temporary.with_name(f"{path.name}.old"))
        temporary.rename(path)


@contextmanager
def _beside(path: str | Path, overwrite: bool) -> Iterator[Path]:
    path = Path(path).absolute()
    check_free(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".bct-", dir=path.parent) as folder:
        yield Path(folder) / path.name
