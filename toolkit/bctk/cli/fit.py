"""`bct fit`."""

from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

import bctk
from bctk.cli.common import PluginGroup, given, option_flags, overwrite_option, pairs, shared, show, show_metrics

_MOST_LISTED = 1500


def _command(names: str) -> click.Command:
    from bctk.evaluation.options import EvaluationOptions
    from bctk.extraction.cohort import CohortOptions

    flags: list[click.Parameter] = [*option_flags(CohortOptions), *option_flags(EvaluationOptions)]
    command = click.Command(names, callback=partial(_fit, names), params=flags)
    click.option("--dry-run", is_flag=True, help="List each column with its role and time; train nothing.")(command)
    click.option("--out", type=click.Path(path_type=Path), help="The run's folder.  [default: runs/MODELLER]")(command)
    if "," in names:
        click.option("--set", multiple=True, metavar="MODELLER.OPTION=VALUE", help="One modeller's option.")(command)
    return shared()(overwrite_option(command))


def _fit(names: str, /, **settings: Any) -> None:
    if "," in names:
        settings["options"] = pairs(settings.pop("set"), "--set")
    result = bctk.fit(names.split(","), **given(**settings))
    if settings["dry_run"]:
        show(_abridged(result))
        return
    for run in result:
        click.echo(f"{run.modeller}: {run.metrics['n_patients']:,} patients")
        show_metrics(run.metrics)
        click.echo(f"Report: {run.report}")
    if len(result) > 1:
        show(bctk.compare(*result))


def _abridged(columns: Any) -> Any:
    """Thousands of genes must not bury the columns that need a look."""
    groups = columns.groupby(["view", "role", "use"])
    sizes, first = groups["column"].transform("size"), groups.cumcount() == 0
    folded = columns["column"] + " and " + (sizes - 1).map("{:,}".format) + " more"
    return columns.assign(column=folded.where(sizes > _MOST_LISTED, columns["column"]))[first | (sizes <= _MOST_LISTED)]


class _Modellers(PluginGroup):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        words = list(takewhile(lambda word: not word.startswith("-"), args))
        names = ",".join(name for word in words for name in word.split(",") if name)
        if "," in names:
            return names, _command(names), args[len(words) :]
        return super().resolve_command(ctx, args)


fit = _Modellers(
    ["modeller"],
    lambda entry: _command(entry.name),
    name="fit",
    subcommand_metavar="MODELLER... [OPTIONS]",
    help="Cross-validate a model, fit it on everyone, and write a report.\n\n"
    "Several modellers share their folds and refitted views. `bct fit NAME --help` lists the options.",
)
