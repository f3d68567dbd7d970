"""The `bct` command: finds subcommands, and turns users' mistakes into messages."""

import atexit
import errno
import gc
import logging
import os
import pkgutil
import sys
from typing import Any

import click

from bctk.cli.common import shared
from bctk.errors import BctError

# In the order of the work.
_COMMANDS = {
    "init": "features:init",
    "demo": "demo:demo",
    "plugins": "plugins:plugins",
    "import": "importing:import_group",
    "scan": "scan:scan",
    "sheet": "sheet:sheet",
    "check": "check:check",
    "segment": "segment:segment",
    "extract": "extract:extract",
    "robustness": "robustness:robustness",
    "features": "features:features",
    "fit": "fit:fit",
    "predict": "predict:predict",
    "compare": "compare:compare",
}


class _NothingDone(click.ClickException):
    exit_code = 2


class _Bct(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(f"bctk.cli.{_COMMANDS[cmd_name]}") if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BctError as error:
            raise _NothingDone(str(error)) from error
        except KeyboardInterrupt:
            raise _NothingDone("Interrupted. The store is whole; run the command again to resume.") from None
        except MemoryError as error:
            raise _NothingDone("Out of memory. Use fewer --jobs or features, or a larger machine.") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise _NothingDone(
                    "The disk is full. The store is whole; free some space (see `bct features prune`) and run "
                    "the command again."
                ) from error
            raise _NothingDone(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


_HANDLER = _ToStderr()


@click.group(cls=_Bct, name="bct", context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="bctk", message="bct %(version)s")
@shared()
def main(**_: Any) -> None:
    """From a breast-cancer cohort's files to a validated model and its report.

    Exit status: 0 done; 1 some cases failed and the rest were stored; 2 nothing done.
    """
    # OpenMP threads that spin while they wait slow training manyfold on a machine that is in other use.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Importing Feast and torch makes millions of lasting objects; scanning them over and over wastes a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for package in ("bctk", "bctk_plugins"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(_HANDLER)
        # Feast gives the root logger a handler, which would print every message again.
        logger.propagate = False
