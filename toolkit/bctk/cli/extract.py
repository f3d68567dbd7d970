"""`bct extract`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from bctk.cli.common import PluginGroup, given, option_flags, overwrite_option, shared
from bctk.plugin.lookup import Entry


def _command(entry: Entry) -> click.Command:
    from bctk.api.extract import CaseOptions
    from bctk.extraction.cohort import CohortOptions

    on_cases = entry.kind == "case extractor"
    command = click.Command(entry.name, callback=partial(_extract, entry.name))
    if on_cases:
        command.params.append(click.Argument(["cases"], required=False, type=click.Path(path_type=Path)))
    command.params += option_flags(CaseOptions if on_cases else CohortOptions)
    click.option("--name", help=f"The view's name.  [default: {entry.name.replace('-', '_')}]")(command)
    click.option("--out", type=click.Path(path_type=Path), help="Also write the features to this table.")(command)
    return shared()(overwrite_option(command))


def _extract(extractor: str, /, **settings: Any) -> None:
    from bctk.api.extract import extract_view, stored_table
    from bctk.store.repo import open_repo

    view = extract_view(extractor, **given(**settings))
    if settings["out"]:
        stored_table(view, settings["repo"], settings["out"], settings["overwrite"])
    size = "images" if view.kind == "images" else f"{len(view.names):,} features"
    click.echo(f"{view.label}: {size}, {view.n_rows:,} rows, {view.n_patients:,} patients")
    for report in open_repo(settings["repo"]).folder(view).glob("report/*.html"):
        click.echo(f"Report: {report}")
    if view.case_notes:
        cases = len({note.case for note in view.case_notes})
        click.echo(f"{cases} cases have notes; see `bct features show {view.label}`.", err=True)
    if view.failed:
        click.echo(f"{len(view.failed)} cases failed; see `bct features show {view.label}`.", err=True)
        sys.exit(1)


extract = PluginGroup(
    ["case extractor", "learned extractor"],
    _command,
    name="extract",
    subcommand_metavar="EXTRACTOR [CASES] [OPTIONS]",
    help="Compute features and store them as a new version of a view.\n\n"
    "Case extractors read a case sheet (default ./cases.csv). Learned ones read views, and are refitted in "
    "every fold of `bct fit`. `bct extract NAME --help` lists one's options.",
)
