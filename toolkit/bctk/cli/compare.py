"""`bct compare`."""

from pathlib import Path

import click

import bctk
from bctk.cli.common import shared, show


@click.command()
@click.argument("runs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="RUN RUN...")
@click.option("--out", type=click.Path(path_type=Path), metavar="PAGE.html", help="Also write a page with every pair.")
@click.option("--overwrite", is_flag=True, help="Replace that page if it exists.")
@shared("seed")
def compare(runs: tuple[Path, ...], out: Path | None, overwrite: bool, seed: int) -> None:
    """Rank runs, and test their differences.

    The runs must share their patients, target and folds. Two classes are compared by DeLong's test; more
    classes, and survival, by a paired bootstrap.
    """
    from bctk.report.wording import from_columns, p_text, with_interval

    ranking = bctk.compare(*runs, out=out, overwrite=overwrite, seed=seed)
    table = ranking[["rank", "run", "modeller"]].copy()
    for key in ranking.columns.intersection(["auc_macro", "c_index", "difference"]):
        table[key] = [with_interval(estimate) for estimate in from_columns(ranking, key)]
    show(table.assign(p=ranking["p_holm"].map(p_text), views=ranking["views"]))
    click.echo(
        f"{ranking.attrs['n_patients']:,} patients. Brackets hold 95% intervals; p is from the {ranking.attrs['test']} "
        "test against the first run, corrected for all pairs (Holm).",
        err=True,
    )
