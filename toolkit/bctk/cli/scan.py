"""`bct scan`."""

import sys
from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import shared, show
from bctk.cli.findings import date_format_option


@click.command()
@click.argument("folder", metavar="DICOM_FOLDER", type=click.Path(path_type=Path))
@click.option("--out", default="cases.csv", show_default=True, type=click.Path(path_type=Path), help="The case sheet.")
@click.option("--boxes", type=click.Path(path_type=Path), help="A table of radiologists' boxes or lines.")
@click.option(
    "--ids",
    type=click.Choice(["tag", "folder"]),
    default="tag",
    show_default=True,
    help="Take patient ids from the PatientID tag, or from the names of the top folders.",
)
@click.option("--overwrite", is_flag=True, help="Replace an existing case sheet.")
@date_format_option
@shared("jobs", "scheduler")
def scan(**arguments: Any) -> None:
    """Write a case sheet from a tree of DICOM files.

    Finds each exam's DCE phases, T2, DWI and ADC series, SEG and RTSTRUCT, and says what it left out. Of a
    patient's details, only the id and the exam's date are copied.
    """
    found = bctk.scan(**arguments).attrs
    show(found["exams"])
    if found["problems"]:
        sys.exit(1)
