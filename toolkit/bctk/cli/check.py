"""`bct check`."""

from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import shared
from bctk.cli.findings import cases_argument, date_format_option, report_findings


@click.command()
@cases_argument
@click.option(
    "--out", default="check.html", show_default=True, type=click.Path(path_type=Path), help="The contact sheet."
)
@click.option("--overwrite", is_flag=True, help="Replace an existing contact sheet.")
@date_format_option
@shared("jobs", "scheduler")
def check(**arguments: Any) -> None:
    """Find every problem in a cohort's images and masks.

    Reads every file of the case sheet, computes no feature, and draws each lesion with its outline and enhancement
    curve. Exits with 1 if any case would fail.
    """
    report_findings(bctk.check(**arguments))
