"""`mreduce bisect RESULT`."""

import functools
from typing import Any

import click

from reducer.cli import common
from reducer.cli.common import option
from reducer.cli.display import escape_control_characters, open_display
from reducer.jobs import lifecycle
from reducer.jobs.bisect import bisect
from reducer.options import Options


@click.command(context_settings=common.SETTINGS)
@click.argument("input", metavar="RESULT.json-OR-FILE")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@option(
    "--bin directories DIR", "Search these builds, oldest first, and no releases.", multiple=True
)
@option("--report FILE", "Write the result's report again, with the releases in it.")
@common.rerun_options
def command(directories: tuple[str, ...], **arguments: Any) -> None:
    """Find the IREE releases, or your own builds, in which a bug came and went.

    \b
      mreduce bisect result.json
      mreduce bisect reduced.mlir -- iree-compile {} FLAGS
    """
    with open_display() as listener:
        result = lifecycle.run_job(
            functools.partial(bisect, directories), Options(**arguments), listener
        )
    for line in (*result.format_release_rows(), "", *result.sentences):
        click.echo(
            escape_control_characters(line), err="-" in (arguments["json"], arguments["report"])
        )
