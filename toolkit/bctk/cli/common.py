"""What the commands share: common options, flags made from typed options, and printing."""

import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import click

from bctk.plugin.lookup import Entry, PluginKind, find, installed

F = TypeVar("F", bound=Callable[..., Any])

_SHARED: dict[str, dict[str, Any]] = {
    "repo": {
        "type": click.Path(file_okay=False, path_type=Path),
        "help": "The feature repo.  [default: $BCT_REPO or ./feature_repo]",
    },
    "jobs": {"type": int, "help": "Processes to use.  [default: all cores]"},
    "seed": {"type": click.IntRange(min=0), "help": "Seed for all that is random.  [default: 0]"},
    "device": {
        "metavar": "auto|cpu|cuda",
        "help": "Where models train.  [default: networks take a GPU if there is one]",
    },
    "scheduler": {"metavar": "ADDRESS", "help": "A Dask scheduler to send the work to."},
}
_SHARED_DEFAULTS = {"seed": 0, "device": "auto"}


def shared(*names: str) -> Callable[[F], F]:
    """Add common options. Each may also come before the command's name; there are all five without names."""

    def inherit(context: click.Context, option: click.Parameter, value: Any) -> Any:
        name = str(option.name)
        return context.find_root().params.get(name, _SHARED_DEFAULTS.get(name)) if value is None else value

    def decorate(command: F) -> F:
        for name in reversed(_SHARED):
            if name in names or not names:
                command = click.option(f"--{name}", callback=inherit, **_SHARED[name])(command)
            elif name != "scheduler":
                # So that a script can pass the same flags to every command.
                command = click.option(f"--{name}", hidden=True, expose_value=False)(command)
        return command

    return decorate


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an earlier output.")


def given(**values: Any) -> dict[str, Any]:
    """Only what the user set, so that defaults stand in one place."""
    return {name: value for name, value in values.items() if value is not None and value != ()}


def pairs(settings: Iterable[str], flag: str) -> dict[str, str]:
    """Repeated `A=B` values as a dict."""
    for setting in settings:
        if "=" not in setting:
            raise click.BadParameter(f"expected NAME=VALUE; got {setting!r}.", param_hint=flag)
    return dict(setting.split("=", 1) for setting in settings)


def option_flags(model: Any, taken: Collection[str] = (), prefix: str = "") -> list[click.Option]:
    """A flag for each field of a pydantic model. One whose name is `taken` gets the prefix."""
    flags = []
    for name, field in model.model_fields.items():
        flag = (f"{prefix}_{name}" if name in taken else name).replace("_", "-")
        kind = _bare(field.annotation)
        default = field.get_default(call_default_factory=True)
        text = " ".join((field.description or "").split())
        if field.is_required():
            text += "  [required]"
        elif default is not None and default != () and default is not False:
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            text += f"  [default: {'on' if shown is True else shown}]"
        if kind is bool:
            flags.append(click.Option([f"--{flag}/--no-{flag}"], default=None, help=text))
        elif get_origin(kind) is Literal:
            choices = _Choices([str(choice) for choice in get_args(kind)], get_args(kind))
            flags.append(click.Option([f"--{flag}"], type=choices, help=text))
        elif get_origin(kind) in (tuple, list):
            flags.append(click.Option([f"--{flag}"], multiple=True, metavar="A,B", callback=_joined, help=text))
        else:
            types: dict[Any, Any] = {int: int, float: float, Path: click.Path(path_type=Path)}
            flags.append(click.Option([f"--{flag}"], type=types.get(kind, str), help=text))
    return flags


def _bare(annotation: Any) -> Any:
    """The type without `| None` and constraints."""
    if get_origin(annotation) is Annotated:
        return _bare(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        kinds = [kind for kind in get_args(annotation) if kind is not NoneType]
        return _bare(kinds[0]) if len(kinds) == 1 else str
    return annotation


class _Choices(click.Choice[str]):
    def __init__(self, names: Sequence[str], values: Sequence[Any]) -> None:
        super().__init__(names, case_sensitive=False)
        self.values = dict(zip(names, values, strict=True))

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self.values[super().convert(value, param, ctx)]


def _joined(context: click.Context, option: click.Parameter, values: Sequence[str]) -> str | None:
    """Options split their own lists at commas, so that the Python API takes the same text."""
    return ",".join(values) if values else None


class PluginGroup(click.Group):
    """A subcommand for each plugin of some kinds. Only the one that is named gets imported.

    `make_command(entry)` gives the host's part of the command. The plugin's flags and help are added here,
    and its callback gets the options that the user set as keyword arguments.
    """

    def __init__(
        self, kinds: Sequence[PluginKind], make_command: Callable[[Entry], click.Command], **attributes: Any
    ) -> None:
        super().__init__(**attributes)
        self.kinds = kinds
        self.make_command = make_command

    def entries(self) -> list[Entry]:
        return [entry for entry in installed().entries.values() if entry.kind in self.kinds]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [entry.name for entry in self.entries()]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for kind in self.kinds:
            with formatter.section(f"{kind.capitalize()}s"):
                formatter.write_dl([(entry.name, entry.summary) for entry in self.entries() if entry.kind == kind])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(e.name, help=e.summary) for e in self.entries() if e.name.startswith(incomplete)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        entry = find(cmd_name, *self.kinds)
        plugin = entry.load()
        command = self.make_command(entry)
        model = plugin.options_model()
        taken = {str(parameter.name) for parameter in command.params}
        flags = option_flags(model, taken, entry.name)
        fields = {str(flag.name): field for flag, field in zip(flags, model.model_fields, strict=True)}
        callback = command.callback

        def call(**values: Any) -> Any:
            assert callback is not None
            options = given(**{field: values.pop(flag) for flag, field in fields.items()})
            clashing = {name: options.pop(name) for name in taken & options.keys()}
            return callback(**values, **options, **({"options": clashing} if clashing else {}))

        arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
        others = [parameter for parameter in command.params if parameter not in arguments]
        help_text = plugin.__doc__ or entry.summary
        return click.Command(entry.name, callback=call, params=[*arguments, *flags, *others], help=help_text)


def show(table: Any) -> None:
    """Print a DataFrame, or a list of dicts, as aligned columns."""
    rows: Sequence[Mapping[str, Any]] = table if isinstance(table, list) else table.to_dict("records")
    if not rows:
        return
    lines = [list(map(str, rows[0])), *([_cell(value) for value in row.values()] for row in rows)]
    # One long cell must not push every other row's columns off the screen.
    widest = max(shutil.get_terminal_size().columns // 2, 40) if sys.stdout.isatty() else 60
    widths = [min(max(map(len, column)), widest) for column in zip(*lines, strict=True)]
    text = ("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) for line in lines)
    click.echo("\n".join(line.rstrip() for line in text))


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """The headline numbers, each with its interval and baseline."""
    names = {"auc_macro": "macro AUC", "ap_macro": "macro AP", "accuracy": "accuracy", "c_index": "C-index"}
    for key, name in names.items():
        if metrics.get(key) is not None:
            low, high = metrics["intervals"].get(key) or (None, None)
            interval = "" if low is None or high is None else f"  95% CI {low:.3f} to {high:.3f}"
            baseline = metrics["baseline"].get(key)
            click.echo(f"  {name:<10}{metrics[key]:.3f}{interval}" + (f"  baseline {baseline:.3f}" if baseline else ""))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return "" if value is None else " ".join(str(value).split())
