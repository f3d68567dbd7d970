"""`bct predict`."""

import sys
from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import given, overwrite_option, pairs, shared, show, show_metrics


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), help="The table to write; printed if left out.")
@click.option(
    "--cases",
    multiple=True,
    metavar="[VIEW=]SHEET",
    help="A case sheet to extract with the run's options; or one for each view, if they had their own.",
)
@click.option("--use", multiple=True, metavar="VIEW=OTHER", help="Read another view in place of one of the run's.")
@click.option("--where", metavar="SQL", help="A condition that patients must meet.")
@click.option("--as-of", metavar="WHEN", help="When features are read.  [default: the run's, unless that is a date]")
@click.option("--target", help="The labels to score against, if not the run's column.")
@click.option("--duration", help="Their follow-up times, if not the run's column.")
@click.option(
    "--standardise",
    is_flag=False,
    flag_value="*",
    metavar="[VIEWS]",
    help="Scale these views (or all expression views) by this cohort's own mean and SD, for another platform.",
)
@click.option("--extrapolate", is_flag=True, help="Predict even for inputs far outside the training range.")
@click.option("--new-patients", is_flag=True, help="These are other people, even if their ids occur in training.")
@click.option("--date-format", help="How the sheet's dates are written, such as %d/%m/%Y.")
@overwrite_option
@shared("repo", "jobs", "device", "scheduler")
def predict(run: Path, cases: tuple[str, ...], use: tuple[str, ...], standardise: str | None, **settings: Any) -> None:
    """Predict for new patients with a run's final model, and score it where they have labels."""
    scaled = standardise == "*" or standardise or ()
    one_sheet = len(cases) == 1 and ("=" not in cases[0] or Path(cases[0]).exists())
    sheets = cases[0] if one_sheet else pairs(cases, "--cases") or None
    table = bctk.predict(run, cases=sheets, use=pairs(use, "--use"), standardise=scaled, **given(**settings))
    if settings["out"]:
        click.echo(f"{settings['out']}: {len(table):,} patients")
    else:
        show(table)
    if metrics := table.attrs["metrics"]:
        click.echo(f"Scored on {metrics['n_patients']:,} labelled patients that the model had not seen:")
        show_metrics(metrics)
    if table.attrs["failed"]:
        sys.exit(1)
