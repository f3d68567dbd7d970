"""`bct demo`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bctk
from bctk.cli.common import shared

if TYPE_CHECKING:
    from bctk.api.demo import Step


@click.command()
@click.option("--out", type=click.Path(path_type=Path), default="bct-demo", show_default=True, help="Its folder.")
@shared("jobs", "seed", "device")
def demo(out: Path, **options: Any) -> None:
    """Try everything on a simulated cohort.

    Writes MRI, mutations, expression and a clinical table as ordinary files, then imports, extracts, fits and
    compares, printing each command. It needs no network, and touches nothing outside its folder.
    """
    bct = click.get_current_context().find_root().command

    def run(step: "Step") -> None:
        bct.main(shlex.split(step.line)[1:], "bct", standalone_mode=False)

    pages = bctk.demo(out, run=run, **options)
    click.echo("\n# Done. Open these in a browser:\n" + "\n".join(map(str, pages)))
