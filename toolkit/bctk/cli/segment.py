"""`bct segment`."""

from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import PluginGroup, shared, show
from bctk.cli.findings import cases_argument, date_format_option, report_findings
from bctk.plugin.lookup import Entry


def _command(entry: Entry) -> click.Command:
    @click.command()
    @cases_argument
    @click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the results.")
    @click.option("--overwrite", is_flag=True, help="Replace an earlier result in that folder.")
    @date_format_option
    @shared("jobs", "scheduler")
    def command(**arguments: Any) -> None:
        table = bctk.segment(entry.name, **arguments)
        show(
            table.drop(columns=["size", "spacing", "phases", "problems", "warnings", "notes"]).dropna(axis=1, how="all")
        )
        if table["dice"].count() > 1:
            click.echo(f"Dice: median {table['dice'].median():.3f}, least {table['dice'].min():.3f}.")
        report_findings(table)

    return command


segment = PluginGroup(
    ["segmenter"],
    _command,
    name="segment",
    help="Make masks from boxes or lines.\n\nWrites the masks, a case sheet that uses them, and overlays to look at.",
)
