"""A plugin and its options as a record, and back again."""

import inspect
import shutil
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar

from bctk.errors import BctError
from bctk.plugin.contracts import Plugin, Runtime
from bctk.plugin.lookup import create, find
from bctk.store.hashing import hash_path
from bctk.store.manifest import Origin, Recipe

P = TypeVar("P", bound=Plugin)
_FILES = "files"


def origin_of(
    name: str, plugin: Plugin, command: str = "", inputs: Mapping[str, str] | None = None, recipe: Recipe | None = None
) -> Origin:
    entry = find(name)
    options = plugin.options.model_dump(mode="json")
    hashes = dict(inputs or {})
    for option, paths in _option_files(plugin).items():
        names = [path.name for path in paths]
        options[option] = names if isinstance(options[option], list) else names[0]
        hashes |= {f"--{option}/{number}": hash_path(path) for number, path in enumerate(paths)}
    if entry.package != "bctk":
        # Someone editing a plugin must not be served the results of its earlier code.
        with suppress(OSError, TypeError):
            hashes["plugin source"] = hash_path(inspect.getfile(type(plugin)))
    packages = {}
    for package in ("bctk", entry.package, "numpy", *plugin.packages):
        with suppress(PackageNotFoundError):
            packages[package] = version(package)
    return Origin(
        plugin=name,
        plugin_version=plugin.version,
        options=options,
        inputs=hashes,
        recipe=recipe,
        packages=packages,
        method=plugin.method(),
        command=command,
    )


def keep_option_files(plugin: Plugin, folder: Path) -> None:
    """Copy the files that options name, so that the plugin can be rebuilt when the originals have gone."""
    for option, paths in _option_files(plugin).items():
        for number, path in enumerate(paths):
            copy = folder / _FILES / option / str(number) / path.name
            copy.parent.mkdir(parents=True)
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)


def copy_option_files(source: Path, folder: Path) -> None:
    if (source / _FILES).exists():
        shutil.copytree(source / _FILES, folder / _FILES)


def rebuild(contract: type[P], origin: Origin, folder: Path, runtime: Runtime) -> P:
    """The plugin that made something, with its option files from that thing's folder."""
    options: dict[str, Any] = dict(origin.options)
    for option, value in origin.options.items():
        if f"--{option}/0" in origin.inputs:
            names = value if isinstance(value, list) else [value]
            paths = [folder / _FILES / option / str(number) / Path(name).name for number, name in enumerate(names)]
            options[option] = paths if isinstance(value, list) else paths[0]
    plugin = create(contract, origin.plugin, runtime, **options)
    if plugin.version != origin.plugin_version:
        raise BctError(
            f"{folder} was made by version {origin.plugin_version} of the plugin {origin.plugin}, and the "
            f"installed version {plugin.version} computes something else. Make it again, or install that version."
        )
    return plugin


def settings_of(origin: Origin) -> dict[str, Any]:
    """All that decides an extractor's values, apart from the cases."""
    files = {name: digest for name, digest in origin.inputs.items() if name.startswith("--")}
    return {"plugin": origin.plugin, "plugin version": origin.plugin_version, **origin.options, **files}


def _option_files(plugin: Plugin) -> dict[str, list[Path]]:
    values = {name: list(value) if isinstance(value, tuple | list) else [value] for name, value in plugin.options}
    return {name: items for name, items in values.items() if items and all(isinstance(x, Path) for x in items)}
