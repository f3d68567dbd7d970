"""Checking a repo's files, and finding what it no longer needs."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bctk.errors import BctError
from bctk.outputs import new_file
from bctk.store.hashing import hash_data, hash_path
from bctk.store.repo import Repo

# Younger scratch folders may belong to a command that is still running.
_ABANDONED_AFTER_S = 24 * 3600


def damage(repo: Repo) -> Iterator[tuple[str, str | None]]:
    """Each version, with what is wrong with it or None."""
    for name in repo.names():
        for number, folder in repo.folders(name).items():
            try:
                files = repo.read_manifest(folder).files
            except BctError as error:
                yield f"{name}@{number}", str(error)
                continue
            problems = [
                f"{(folder / file).relative_to(repo.root)} {'differs' if (folder / file).exists() else 'is missing'}"
                for file, digest in files.items()
                if not (folder / file).exists() or hash_path(folder / file) != digest
            ]
            yield f"{name}@{number}", "; ".join(problems) or None


def pin(repo: Repo, run: Path, versions: Iterable[str]) -> None:
    """Record that a run uses these versions, so that pruning keeps them for as long as it is there."""
    # Both paths, so that the run is found whether it moves with the repo or stays behind.
    places = [os.path.relpath(run.resolve(), repo.root), str(run.resolve())]
    with new_file(repo.data / "runs" / f"{hash_data(places)[:24]}.json", overwrite=True) as file:
        file.write_text(json.dumps({"places": places, "versions": sorted(versions)}), encoding="utf-8")


class Surplus(NamedTuple):
    item: str
    reason: str
    path: Path

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file())


def surplus(repo: Repo) -> list[Surplus]:
    """Caches, abandoned writes, and older versions that neither a run nor a kept learned view uses."""
    wanted = [view.label for view in repo.newest()]
    # The highest number stays too, so that no number is ever given to two different versions.
    wanted += [f"{name}@{max(repo.folders(name))}" for name in repo.names()]
    lost_runs: dict[str, str] = {}
    for file in repo.data.glob("runs/*.json"):
        run = json.loads(file.read_bytes())
        if any((repo.root / place / "run.json").exists() for place in run["places"]):
            wanted += run["versions"]
        else:
            lost_runs |= dict.fromkeys(run["versions"], f"used only by {run['places'][1]}, which is no longer there")

    versions = {view.label: view for view in repo.versions()}
    kept: set[str] = set()
    while wanted:
        if (label := wanted.pop()) in versions and label not in kept:
            kept.add(label)
            if recipe := versions[label].origin.recipe:
                wanted += [*recipe.inputs, *recipe.label_views, recipe.shared_with or ""]

    found = [
        Surplus(label, lost_runs.get(label, "an older version that no run uses"), repo.folder(view))
        for label, view in versions.items()
        if label not in kept
    ]
    found += [Surplus(f"cache of {path.name}", "can be computed again", path) for path in sorted(repo.cache.glob("*"))]
    abandoned = (path for path in repo.staging.glob("*") if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S)
    return found + [Surplus("unfinished write", "left by an interrupted command", path) for path in abandoned]


def remove(repo: Repo, chosen: Iterable[Path]) -> None:
    """Remove those of these that are still surplus. Each leaves by one rename, so none is ever half there."""
    from bctk.store.registry import open_feast

    with repo.scratch() as bin_folder, repo.lock():
        for number, path in enumerate(set(chosen) & {one.path for one in surplus(repo)}):
            path.rename(bin_folder / str(number))
    open_feast(repo)
