"""`bct import`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_origin

import click

import bctk
from bctk.cli.common import given, option_flags, pairs, shared, show

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MOST_LINES = 150
_aliases = click.option("--aliases", type=_FILE, help="A table of other gene names and their approved symbols.")


class _ImportCommand(click.Command):
    """A command whose further flags come from a model of options, which is loaded only when needed."""

    model_name = ""
    _flags: list[click.Option] | None = None

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if self._flags is None:
            from bctk.readers import import_options

            model = getattr(import_options, self.model_name)
            self._flags = [_repeatable(flag, model) for flag in option_flags(model)]
            self.params += self._flags
        return super().get_params(ctx)


def _repeatable(flag: click.Option, model: Any) -> click.Option:
    """An option that is a mapping becomes a flag to give once for each entry."""
    field = model.model_fields[flag.name]
    if get_origin(field.annotation) is not dict:
        return flag

    def parse(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> Any:
        return (_recodings(settings) if flag.name == "recode" else pairs(settings, flag.opts[0])) or None

    return click.Option(flag.opts, multiple=True, callback=parse, help=f"{field.description}  [repeatable]")


def _recodings(settings: tuple[str, ...]) -> dict[str, str]:
    changes: dict[str, list[str]] = {}
    for setting in settings:
        column, colon, change = setting.partition(":")
        if not colon:
            raise click.BadParameter(f"expected COLUMN:OLD=NEW,OLD=NEW; got {setting!r}.", param_hint="--recode")
        changes.setdefault(column, []).append(change)
    return {column: ",".join(listed) for column, listed in changes.items()}


@click.group("import")
def import_group() -> None:
    """Store clinical tables, expression, mutations or a cBioPortal study."""


def _command(model_name: str) -> Callable[[Callable[..., None]], click.Command]:
    def register(function: Callable[..., None]) -> click.Command:
        command = click.command(cls=_ImportCommand)(shared("repo")(function))
        command.model_name = model_name
        import_group.add_command(command)
        return command

    return register


@_command("TableOptions")
@click.argument("files", nargs=-1, required=True, type=_FILE)
@click.option("--name", required=True, help="The view's name.")
def table(files: tuple[Path, ...], **options: Any) -> None:
    """Clinical data or ready-made features: CSV, TSV, XLSX or Parquet.

    Several files are joined by patient. Each column gets a role: feature, outcome or context.
    """
    _report(bctk.import_table(files, **given(**options)))


@_command("ExpressionOptions")
@click.argument("file", type=_FILE)
@click.option("--name", help="The view's name.  [default: expression]")
@click.option("--samples", type=_FILE, help="A table of samples, with their patients and any visits or types.")
@click.option("--probes", type=_FILE, help="A table of probes or other ids, and their gene symbols.")
@_aliases
def expression(file: Path, **options: Any) -> None:
    """An expression matrix, with genes in rows or columns."""
    _report(bctk.import_expression(file, **given(**options)))


@_command("MutationOptions")
@click.argument("file", type=_FILE)
@click.option("--name", help="The view's name.  [default: mutations]")
@click.option("--samples", type=_FILE, help="Who was sequenced: a list, or a table that also names their panels.")
@click.option("--panels", type=_FILE, multiple=True, help="A panel's gene list.  [repeatable]")
@_aliases
def mutations(file: Path, **options: Any) -> None:
    """A MAF, as counts of non-silent variants by gene."""
    _report(bctk.import_mutations(file, **given(**options)))


@_command("TableOptions")
@click.argument("study", type=click.Path(exists=True, path_type=Path), metavar="FOLDER_OR_ARCHIVE")
@click.option("--name", help="Goes before the views' names: NAME_clinical and so on.")
@_aliases
def cbioportal(study: Path, **options: Any) -> None:
    """A cBioPortal study, as the views clinical, mutations and expression.

    The options for tables apply to its clinical files.
    """
    _report(bctk.import_cbioportal(study, **given(**options)))


def _report(summary: Any) -> None:
    """Each view's columns by role. In a long list, plain features that are alike share a line."""
    for view, columns in summary.groupby("view", sort=False):
        lines = columns.assign(default_fit=columns["default_fit"].map({True: "yes", False: "no"}))
        if len(lines) > _MOST_LINES:
            features = lines[lines["role"] == "feature"].assign(detail="")
            alike = features.groupby([name for name in lines if name != "column"], dropna=False, sort=False)["column"]
            lines = [*lines[lines["role"] != "feature"].to_dict("records")]
            for names in (group for _, group in alike):
                line = features.loc[names.index[0]].to_dict()
                lines.append(
                    line | ({"column": f"{names.iloc[0][:30]} and {len(names) - 1:,} more"} if len(names) > 1 else {})
                )
        else:
            lines = lines.to_dict("records")
        hidden = {"view", *(["visit"] if columns["visit"].isna().all() else [])}
        lines.sort(key=lambda line: ("outcome", "feature", "context").index(line["role"]))
        click.echo(view)
        show([{name: value for name, value in line.items() if name not in hidden} for line in lines])
