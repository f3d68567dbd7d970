"""`bct sheet`."""

import sys
from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import overwrite_option, pairs
from bctk.cli.findings import date_format_option


@click.command()
@click.argument("table", type=click.Path(path_type=Path))
@click.argument("columns", metavar="NAME=SOURCE...", nargs=-1, required=True)
@click.option("--files", type=click.Path(path_type=Path), help="The folder of the images.  [default: the table's]")
@click.option("--where", metavar="SQL", help="A condition that rows must meet.")
@click.option("--out", default="cases.csv", show_default=True, type=click.Path(path_type=Path), help="The case sheet.")
@date_format_option
@overwrite_option
def sheet(columns: tuple[str, ...], **arguments: Any) -> None:
    """Write a case sheet from a cohort's own table.

    Each column of the sheet is made from a column of the table (patient_id=Case), a template
    ('image={Case}/t1.nii.gz', or {Case:03d} for leading zeros) or SQL ('spacing=10 * pixel_cm').
    """
    cases = bctk.sheet(columns=pairs(columns, "NAME=SOURCE"), **arguments)
    click.echo(f"{arguments['out']}: {len(cases):,} row(s) for {cases['patient_id'].nunique():,} patient(s)")
    if cases.attrs["missing"]:
        sys.exit(1)
