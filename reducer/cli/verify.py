"""`mreduce verify RESULT`."""

import collections
import functools
from typing import Any

import click

from reducer.cli import common
from reducer.cli.common import option
from reducer.cli.display import escape_control_characters, open_display
from reducer.emit.build_results import FAILS, FIXED
from reducer.jobs import lifecycle
from reducer.jobs.verify import verify
from reducer.options import Options

SKIP_EXIT_CODE = 125  # `git bisect run` skips a commit for this status.


@click.command(context_settings=common.SETTINGS)
@click.argument("input", metavar="RESULT.json-OR-TRIAGE-DIRECTORY")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@option("--bin directory DIR", "The directory with the other build's tools (default: PATH).")
@option("--skip-unknown", "Exit with 125 if no bug fails alike, and yet not all are fixed.")
@common.rerun_options
def command(directory: str | None, skip_unknown: bool, **arguments: Any) -> None:
    """Recheck a result or a triage with another build. Exit with 0 only if every bug is fixed."""
    with open_display() as listener:
        verification = lifecycle.run_job(
            functools.partial(verify, directory), Options(**arguments), listener
        )
    echo = functools.partial(click.echo, err=arguments["json"] == "-")
    for bug in verification.bugs:
        echo(
            escape_control_characters(f"{bug.outcome:<17}  {bug.name}: {bug.failure.summary[:120]}")
        )
        if bug.detail and bug.outcome != FAILS:
            echo(
                escape_control_characters(
                    f"{'':<17}  {'now' if bug.command else 'since'}: {bug.detail[:400]}"
                )
            )
    counts = collections.Counter(bug.outcome for bug in verification.bugs)
    echo(
        ", ".join(f"{number} {outcome}" for outcome, number in counts.items()) or "It has no bugs."
    )
    if counts.keys() - {FIXED}:
        raise click.exceptions.Exit(SKIP_EXIT_CODE if skip_unknown and FAILS not in counts else 1)
