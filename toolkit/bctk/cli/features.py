"""`bct init` and `bct features`."""

import sys
from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import overwrite_option, shared, show

_MOST_SHOWN = 200


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@shared("repo")
def init(folder: Path | None, repo: Path | None) -> None:
    """Make a feature repo. Any command that writes does so too."""
    click.echo(bctk.init(folder or repo))


@click.group()
def features() -> None:
    """List, inspect, export and look after stored views."""


@features.command("list")
@shared("repo")
def list_versions(repo: Path | None) -> None:
    """List every version of every view."""
    from bctk.api.features import version_rows

    if not (rows := version_rows(repo)):
        click.echo("There are no views yet. Start with `bct import` or `bct extract`.", err=True)
    show(rows)


@features.command("show")
@click.argument("view")
@click.option("--all", "everything", is_flag=True, help=f"List every column and case, not the first {_MOST_SHOWN}.")
@shared("repo")
def show_view(view: str, everything: bool, repo: Path | None) -> None:
    """Show how a version was made, its columns, and its failed cases."""
    from bctk.api.features import column_rows
    from bctk.store.repo import open_repo

    found = bctk.manifest(view, repo=repo)
    origin, folder = found.origin, open_repo(repo).folder(found)
    lines = {
        "View": f"{found.label} ({found.kind}, {found.modality}), made {found.created:%Y-%m-%d %H:%M} UTC",
        "Size": f"{found.n_patients:,} patients, {found.n_rows:,} rows, {len(found.names):,} columns",
        "Time axis": found.time_axis,
        "Command": origin.command,
        "Plugin": f"{origin.plugin}, version {origin.plugin_version}",
        "Options": ", ".join(f"{name}={value}" for name, value in origin.options.items()),
        "Made from": ", ".join(origin.recipe.inputs if origin.recipe else origin.inputs),
        "Target": origin.recipe and origin.recipe.target,
        "Packages": ", ".join(f"{name} {version}" for name, version in origin.packages.items()),
        "Folder": folder,
        "Report": next(folder.glob("report/*.html"), None),
        "Notes": " ".join(found.notes),
    }
    click.echo("\n".join(f"{name + ':':<11}{text}" for name, text in lines.items() if text))
    failed = [{"failed case": one.case, "reason": one.text} for one in found.failed]
    for rows in (column_rows(found), failed, [{"case": one.case, "note": one.text} for one in found.case_notes]):
        if rows:
            click.echo()
            show(rows if everything else rows[:_MOST_SHOWN])
            if not everything and len(rows) > _MOST_SHOWN:
                click.echo(f"... and {len(rows) - _MOST_SHOWN:,} more; --all lists them.")


@features.command()
@click.argument("first")
@click.argument("second")
@shared("repo")
def diff(first: str, second: str, repo: Path | None) -> None:
    """Show what differs between two versions: options, inputs, rows, columns and values."""
    changes = bctk.diff(first, second, repo=repo)
    show(changes.head(_MOST_SHOWN))
    if not 0 < len(changes) <= _MOST_SHOWN:
        click.echo(f"... and {len(changes) - _MOST_SHOWN:,} more." if len(changes) else "They are the same.")


@features.command()
@shared("repo")
def verify(repo: Path | None) -> None:
    """Check every stored file against its hash, and rebuild Feast's registry if needed."""
    checked = bctk.verify(repo=repo)
    damaged = checked.dropna()
    show(damaged)
    click.echo(f"{len(checked) - len(damaged)} of {len(checked)} versions are whole.")
    if len(damaged):
        click.echo("Restore a damaged version from a backup, or delete its folder and make it again.", err=True)
        sys.exit(1)


@features.command()
@click.option("--yes", is_flag=True, help="Remove without asking.")
@shared("repo")
def prune(yes: bool, repo: Path | None) -> None:
    """Remove caches, and older versions that no run uses, after showing them."""

    def agree(items: Any) -> bool:
        show(items)
        if not yes and not sys.stdin.isatty():
            click.echo("Nothing was removed. Pass --yes to remove these.", err=True)
        return yes or (sys.stdin.isatty() and click.confirm("Remove these?", err=True))

    if bctk.prune(yes=agree, repo=repo).empty:
        click.echo("There is nothing to remove.")


@features.command()
@click.argument("views", metavar="VIEW...", nargs=-1, required=True)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A .csv, .tsv, .xlsx or .parquet file.")
@click.option("--as-of", metavar="WHEN", help="baseline, latest, a date or time, or a column with each patient's own.")
@overwrite_option
@shared("repo")
def export(views: tuple[str, ...], out: Path, **settings: Any) -> None:
    """Write views, or `view:column` patterns, side by side as one table."""
    table = bctk.export(views if len(views) > 1 else views[0], out=out, **settings)
    click.echo(f"{out}: {len(table):,} rows, {table.shape[1]:,} columns")
