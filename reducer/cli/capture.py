"""`mreduce capture -- PROGRAM`."""

from typing import Any

import click

from reducer.cli import common
from reducer.cli.common import option
from reducer.cli.display import open_display
from reducer.jobs import lifecycle
from reducer.jobs.capture import capture
from reducer.options import Options


@click.command(context_settings={**common.SETTINGS, "allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="-- PROGRAM...")
@option("-o --output DIRECTORY", "For the results.", default="captured.triage", show_default=True)
@option("--resume", "Reduce what a stopped capture has kept, without running PROGRAM again.")
@common.workarounds_option
@common.effort_options
def command(**arguments: Any) -> None:
    """Run PROGRAM once, and reduce each compile in it that fails. Exit with 1 if there is none.

    \b
      mreduce capture -o bugs -- python export.py
      mreduce capture -o bugs -- pytest -n 4 tests/
    """
    options = Options("", **arguments)
    with open_display() as listener:
        table = lifecycle.run_job(capture, options, listener)
    from reducer.cli import triage  # here, so that the program starts sooner

    triage.print_triage_summary(table, options)
    if not any(group.reproducer for group in table.groups):
        raise click.exceptions.Exit(1)
