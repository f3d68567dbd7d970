"""What `bct check` and `bct segment` share: the case sheet's options, and printing what was found."""

import sys
from pathlib import Path
from typing import Any

import click

cases_argument = click.argument("cases", default="cases.csv", type=click.Path(dir_okay=False, path_type=Path))
date_format_option = click.option("--date-format", help="How the table writes dates, such as %d/%m/%Y.")


def report_findings(table: Any) -> None:
    """Each case with a problem or warning, in full, then the counts. Exits with 1 if any failed."""
    keys = table.loc[:, :"status"].columns[:-1]
    for _, row in table[table["status"] != "ok"].iterrows():
        click.echo(
            f"{' '.join(row[keys])}: {row['status']}: {row['problems']} {row['warnings']}".replace("  ", " ").strip()
        )
    counts = table["status"].value_counts()
    ok, warning, failed = (counts.get(status, 0) for status in ("ok", "warning", "failed"))
    click.echo(f"{len(table)} lesion(s): {ok} ok, {warning} with warnings, {failed} failed.")
    if failed:
        sys.exit(1)
