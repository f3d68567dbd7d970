"""`bct robustness`."""

import sys
from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import PluginGroup, given, option_flags, shared, show
from bctk.cli.findings import cases_argument
from bctk.plugin.lookup import Entry


def _command(entry: Entry) -> click.Command:
    from bctk.api.robustness import RobustnessOptions

    @click.command(params=list(option_flags(RobustnessOptions)))
    @cases_argument
    @click.option("--out", type=click.Path(path_type=Path), help="Save the table, rather than print it.")
    @click.option("--overwrite", is_flag=True, help="Replace that file.")
    @shared("jobs", "seed", "scheduler")
    def command(**arguments: Any) -> None:
        table = bctk.robustness(entry.name, **given(**arguments))
        if not arguments["out"]:
            show(table.sort_values("icc", ascending=False, kind="stable"))
        click.echo(
            f"{table['robust'].sum()} of {len(table)} features are robust by {table.attrs['model']}, over "
            f"{table['lesions'].max()} lesions. The outlines' median Dice is {table.attrs['dice']:.2f}."
        )
        if table.attrs["failed"]:
            sys.exit(1)

    return command


robustness = PluginGroup(
    ["case extractor"],
    _command,
    name="robustness",
    help="Find the features that survive a change of outline.\n\nGives each feature's intraclass correlation (ICC) "
    "under random changes to the masks, or between readers' masks. Nothing is stored.",
)
