"""`mreduce passes`."""

import click

from reducer.cli import common
from reducer.jobs import all_passes
from reducer.passes.base import Tag


@click.command(context_settings=common.SETTINGS)
def command() -> None:
    """List the reduction passes, for --passes and --skip-passes. A * marks those that rewrite."""
    for reduction_pass in all_passes.list_all_passes():
        marker = "*" if Tag.REWRITE in reduction_pass.tags else " "
        click.echo(f"{reduction_pass.name:<18}{marker} {reduction_pass.summary}")
