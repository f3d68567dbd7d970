"""What the child processes of the tests run."""

import resource
import shlex
import sys
from contextlib import redirect_stderr
from pathlib import Path

from bctk.cli.main import main


def run_commands(lines, largest_file=None):
    """Exit with the first status that is not 0. A limit on file size stands in for a full disk."""
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with Path("messages").open("w") as messages, redirect_stderr(messages):
        for line in lines:
            try:
                main(shlex.split(line))
            except SystemExit as stop:
                if stop.code:
                    sys.exit(stop.code)
