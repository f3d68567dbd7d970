"""The command that would repeat a call, for manifests and reports."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bctk.plugin.contracts import Options, Plugin

HOST_FLAGS = {"cases", "name", "out", "overwrite", "dry_run", "repo", "jobs", "seed", "device", "scheduler"}


def command_line(words: str | Sequence[object], /, **options: object) -> str:
    """`command_line(["fit", "gbdt"], as_of="baseline")` is `bct fit gbdt --as-of baseline`.

    None and empty values are left out. Paths are shown from the working folder, since reports get shared.
    """
    parts = words.split() if isinstance(words, str) else [_text(word) for word in words]
    parts = parts if parts[:1] == ["bct"] else ["bct", *parts]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            parts += [word for key, item in value.items() for word in (flag, f"{key}={_text(item)}")]
        elif isinstance(value, list | tuple):
            parts += [flag, ",".join(map(_text, value))] if value else []
        elif value is True:
            parts.append(flag)
        elif value is not None and value is not False:
            parts += [flag, _text(value)]
    return shlex.join(parts)


def _text(value: object) -> str:
    if isinstance(value, Path) and value.is_absolute():
        return str(value.relative_to(Path.cwd())) if value.is_relative_to(Path.cwd()) else value.name
    return "DATAFRAME" if hasattr(value, "to_numpy") else str(value)


def plugin_flags(name: str, plugin: "Plugin", *hosts: "type[Options]") -> dict[str, object]:
    """The options that the user set, named as their flags are: one that clashes has the plugin's name first."""
    taken = {field for host in hosts for field in host.model_fields} | HOST_FLAGS
    flags: dict[str, object] = {}
    for option, value in plugin.options.model_dump(exclude_unset=True).items():
        flag = f"{name}_{option}" if option in taken else option
        flags |= {f"no_{flag}": True} if value is False else {flag: value}
    return flags
