"""A feature repo's folders: finding versions, and publishing one by a single rename."""

import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from bctk.errors import BctError, suggest
from bctk.outputs import new_file
from bctk.store.hashing import hash_data, hash_path
from bctk.store.manifest import STORE_FORMAT, Manifest, Origin

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from bctk.readers.snapshot import Snapshot

log = logging.getLogger(__name__)

_TEMPLATE = Path(__file__).with_name("template")
_TEMPLATE_FILES = (".gitignore", "definitions.py", "feature_store.yaml")
_VERSION_FOLDER = re.compile(r"(\d+)-[0-9a-f]+")
_FINGERPRINT_DIGITS = 24


def open_repo(repo: "str | Path | Repo | None" = None) -> "Repo":
    """The repo at this path, at `BCT_REPO`, or at `./feature_repo`. It is made on the first write."""
    if isinstance(repo, Repo):
        return repo
    return Repo(Path(repo or os.environ.get("BCT_REPO") or "feature_repo").expanduser().resolve())


def view_name(name: str) -> str:
    """A name as stored: Feast, SQLite and some file systems cannot tell letter cases apart."""
    stored = re.sub(r"[- .]", "_", name.strip().lower())
    if not re.fullmatch(r"[a-z0-9][a-z0-9_]{0,79}", stored):
        raise BctError(f"{name!r} cannot name a view. Use up to 80 letters a-z, digits and underscores.")
    return stored


class Repo:
    """Versions live in `data/views/<name>/<number>-<fingerprint>/` and never change."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.data = root / "data"
        self.cache = self.data / "cache"
        self.staging = self.data / "staging"
        self._manifests: dict[Path, Manifest] = {}

    def create(self) -> None:
        """Make whatever is missing of the repo; nothing that is there is touched."""
        config = self.root / "feature_store.yaml"
        if config.exists() and "bctk.store" not in config.read_text(encoding="utf-8"):
            raise BctError(f"{self.root} is another Feast project's repo. Choose another folder with --repo.")
        self.staging.mkdir(parents=True, exist_ok=True)
        for name in _TEMPLATE_FILES:
            if not (self.root / name).exists():
                with new_file(self.root / name, overwrite=True) as temporary:
                    shutil.copyfile(_TEMPLATE / name, temporary)

    def lock(self) -> "BaseFileLock":
        """Held briefly by whoever changes the set of versions. The system frees it if the holder dies."""
        from filelock import FileLock

        return FileLock(self.data / "lock", is_singleton=True)

    def names(self) -> list[str]:
        return sorted(folder.name for folder in self.data.glob("views/*") if self.folders(folder.name))

    def folders(self, name: str) -> dict[int, Path]:
        """A view's version folders, oldest first."""
        matches = ((_VERSION_FOLDER.fullmatch(path.name), path) for path in (self.data / "views" / name).glob("*"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match))

    def folder(self, manifest: Manifest) -> Path:
        return self.data / "views" / manifest.name / f"{manifest.version}-{manifest.fingerprint}"

    def versions(self) -> list[Manifest]:
        return [self.read_manifest(folder) for name in self.names() for folder in self.folders(name).values()]

    def newest(self) -> list[Manifest]:
        return [self.manifest(name) for name in self.names()]

    def manifest(self, view: str) -> Manifest:
        """`name` is the version made, or asked for again, most recently; `name@3` is a pinned one."""
        given, pinned, number = view.partition("@")
        name = view_name(given)
        folders = self.folders(name)
        if not folders:
            raise BctError(f"There is no view named {given!r} in {self.root}. {suggest(given, self.names())}")
        if not pinned:
            return self.read_manifest(folders[self._newest_number(name, folders)])
        if not number.isdecimal() or int(number) not in folders:
            raise BctError(f"There is no {view}. {name} has versions {', '.join(map(str, folders))}.")
        return self.read_manifest(folders[int(number)])

    def read_manifest(self, folder: Path) -> Manifest:
        if folder not in self._manifests:
            path = folder / "manifest.json"
            try:
                self._manifests[folder] = Manifest.read(path, "store", STORE_FORMAT)
            except (FileNotFoundError, ValueError) as error:
                raise BctError(f"{path} is damaged. Restore it, or delete its folder and make it again.") from error
        return self._manifests[folder]

    def find_same(self, name: str, origin: Origin) -> Manifest | None:
        """The version that these inputs and options already made. It becomes the view's newest again."""
        name = view_name(name)
        folders = self.folders(name)
        suffix = f"-{_fingerprint(origin)}"
        for number, folder in folders.items():
            if folder.name.endswith(suffix):
                if number != self._newest_number(name, folders):
                    with new_file(folder.with_name("remade.json"), overwrite=True) as temporary:
                        temporary.write_text(json.dumps({"version": number, "after": max(folders)}))
                return self.read_manifest(folder)
        return None

    def _newest_number(self, name: str, folders: dict[int, Path]) -> int:
        # Going back to earlier options must not leave the plain name pointing at the abandoned ones.
        pointer = self.data / "views" / name / "remade.json"
        remade = json.loads(pointer.read_bytes()) if pointer.exists() else {}
        current = remade.get("after") == max(folders) and remade["version"] in folders
        return int(remade["version"]) if current else max(folders)

    def publish(self, name: str, snapshot: "Snapshot", origin: Origin, **extras: Any) -> Manifest:
        """Store a snapshot as the view's next version, and register it with Feast."""
        from bctk.store.registry import open_feast

        manifest = self.store(name, snapshot, origin, **extras)
        self._warn_if_another_cohort(manifest)
        open_feast(self)
        return manifest

    def store(
        self,
        name: str,
        snapshot: "Snapshot",
        origin: Origin,
        add_files: Callable[[Path], object] | None = None,
        **reports: Any,
    ) -> Manifest:
        """Write a version. `add_files` may put more into its folder, and `reports` into its manifest."""
        from bctk.store.rows import write_rows

        name = view_name(name)
        with self.scratch() as folder:
            described = write_rows(snapshot, folder)
            if add_files:
                add_files(folder)
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            hashes = {path.relative_to(folder).as_posix(): hash_path(path) for path in files}
            _flush(*files)
            with self.lock():
                manifest = self.find_same(name, origin)
                if manifest is None:
                    manifest = Manifest(
                        name=name,
                        version=max(self.folders(name), default=0) + 1,
                        created=datetime.now(UTC),
                        fingerprint=_fingerprint(origin),
                        origin=origin,
                        files=hashes,
                        **described,
                        **reports,
                    )
                    path = folder / "manifest.json"
                    path.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
                    _flush(path)
                    self.folder(manifest).parent.mkdir(parents=True, exist_ok=True)
                    folder.rename(self.folder(manifest))
        return manifest

    def _warn_if_another_cohort(self, manifest: Manifest) -> None:
        from bctk.store.rows import read_keys

        earlier = {
            number: folder for number, folder in self.folders(manifest.name).items() if number < manifest.version
        }
        if earlier and not manifest.learned:
            with suppress(OSError, ValueError):
                before, now = (set(read_keys(f)["patient_id"]) for f in (earlier[max(earlier)], self.folder(manifest)))
                if len(before & now) < len(before) / 2:
                    log.warning(
                        "`%s` now means %s, which lacks %d of the %d patients of version %d. If this is another "
                        "cohort, give it a --name of its own.",
                        *(manifest.name, manifest.label, len(before - now), len(before), max(earlier)),
                    )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the repo's own file system, so that it can be renamed into place."""
        self.create()
        with TemporaryDirectory(dir=self.staging) as parent:
            # One level down, because a temporary folder is readable by its owner alone.
            (folder := Path(parent) / "new").mkdir()
            yield folder


def _fingerprint(origin: Origin) -> str:
    return hash_data(origin.identity)[:_FINGERPRINT_DIGITS]


def _flush(*paths: Path) -> None:
    """Without this, a power cut can keep the rename and lose the contents."""
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())
