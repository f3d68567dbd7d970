"""`bct plugins`."""

import click

from bctk.api.plugins import plugin_rows
from bctk.cli.common import show


@click.command()
def plugins() -> None:
    """List the installed plugins, and any that are broken."""
    show(plugin_rows())
