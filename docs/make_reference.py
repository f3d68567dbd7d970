"""Writes reference.md and features.md from the code. Run it with `make docs`."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from bctk.cli.common import PluginGroup, option_flags
from bctk.cli.main import main
from bctk.plugin import CaseExtractor, create
from bctk.plugin.examples import example_lesion
from bctk.plugin.lookup import installed

GENERATED = "`make docs` writes this page from the code."


def option_table(parameters: list[click.Parameter], context: click.Context) -> Iterator[str]:
    rows = [record for one in parameters if isinstance(one, click.Option) and (record := one.get_help_record(context))]
    if rows:
        lines = (
            f"| `{flag}` | {' '.join(text.split())} |"
            for flag, text in ([c.replace("|", r"\|") for c in r] for r in rows)
        )
        yield "\n".join(["| Option | Meaning |", "|---|---|", *lines])


def describe(command: click.Command, context: click.Context, level: int) -> Iterator[str]:
    yield f"{'#' * level} {context.command_path}"
    yield f"`{context.command_path} {' '.join(command.collect_usage_pieces(context))}`"
    yield inspect.cleandoc(command.help or "").replace("\b\n", "")
    yield from option_table(command.params, context)
    if isinstance(command, PluginGroup):
        for kind in command.kinds:
            entries = [entry for entry in command.entries() if entry.kind == kind and entry.package == "bctk"]
            host = command.make_command(entries[0]).params
            yield f"Options of every {kind}:"
            yield from option_table(host, context)
            for entry in entries:
                yield f"{'#' * (level + 1)} {context.command_path} {entry.name}"
                yield inspect.cleandoc(entry.load().__doc__)
                flags = option_flags(entry.load().options_model(), {one.name for one in host}, entry.name)
                yield from option_table(flags, context)
    elif isinstance(command, click.Group):
        for name in command.list_commands(context):
            child = command.get_command(context, name)
            yield from describe(child, click.Context(child, context, name), level + 1)


def reference() -> str:
    _, *parts = describe(main, click.Context(main, info_name="bct"), 1)
    return "\n\n".join(["# Commands and options", GENERATED, *parts]) + "\n"


def features() -> str:
    parts = [
        "# Feature names",
        f"{GENERATED} These are each case extractor's features with default options, for a four-phase exam with T2 "
        "and diffusion images. They are defined in [radiomics](radiomics.md) and [MRI features](mri-features.md).",
    ]
    for name, entry in installed().entries.items():
        if entry.kind == "case extractor" and entry.package == "bctk":
            found = create(CaseExtractor, name).extract(example_lesion())
            if isinstance(found, Mapping):
                parts += [f"## {name} ({len(found)})", ", ".join(f"`{feature}`" for feature in _abridged(list(found)))]
    return "\n\n".join(parts) + "\n"


def _abridged(names: list[str]) -> Iterator[str]:
    """Long numbered runs, such as histogram bins, as their first and last."""
    stems = [name.rstrip("0123456789") for name in names]
    for place, (name, stem) in enumerate(zip(names, stems, strict=True)):
        if stems.count(stem) <= 10:
            yield name
        elif stems.index(stem) == place:
            yield f"{name} ... {names[len(stems) - 1 - stems[::-1].index(stem)]}"


PAGES = {"reference.md": reference, "features.md": features}

if __name__ == "__main__":
    for file, write in PAGES.items():
        Path(__file__).with_name(file).write_text(write(), encoding="utf-8")
