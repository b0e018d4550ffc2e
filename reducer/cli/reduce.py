"""`mreduce INPUT`."""

from typing import Any

import click

from reducer.cli import common
from reducer.cli.common import option
from reducer.cli.display import open_display
from reducer.jobs import lifecycle
from reducer.jobs.reduce import reduce
from reducer.jobs.resource_usage import reduce_resource_usage
from reducer.options import Options


@click.command(context_settings=common.SETTINGS)
@click.version_option(package_name="mlir-mreduce", prog_name="mreduce")
@click.argument("input")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@option("--test TEST", 'A shell line or a script; exit 0 means "still fails".')
@option("--test-must-fail", 'A status other than 0 means "still fails".')
@option(
    "--test-arg test_arguments ARG", "Give the test this argument before the file.", multiple=True
)
@common.result_options
@option("--lit FILE", "Write a lit test that passes once the bug is fixed.")
@option("--expect-error", "Let the lit test expect the diagnostic instead.")
@option(
    "--time-factor N", "The bug is a blow-up: keep N times the baseline's CPU time.", type=float
)
@option(
    "--memory-factor N",
    "The bug is a blow-up: keep N times the baseline's peak memory.",
    type=float,
)
@option(
    "--compared-to CMD", "A command without the blow-up (default: this one, on a cheap variant)."
)
@common.failure_options
@common.search_options
def command(**arguments: Any) -> None:
    """Reduce INPUT to a few ops that fail the same way.

    \b
      mreduce model.mlir -- iree-compile {} FLAGS -o out.vmfb
      mreduce model.mlir --test ./still-fails.sh
      mreduce reproducer.mlir          a crash reproducer, an IR dump log or a lit test

    \b
    Other commands, each with its own --help:
      mreduce numeric      reduce a wrong result or a NaN
      mreduce triage       group and reduce the failures in a directory
      mreduce capture      run a script or a test suite, and reduce the compiles that fail
      mreduce bisect       find the releases in which a bug came and went
      mreduce verify       recheck a result or a triage with another build
      mreduce cache        list or remove the releases that bisect has downloaded
      mreduce checks       fill in a lit test's CHECK lines after the fix
      mreduce passes       list the reduction passes
    """
    options = Options(**arguments)
    with open_display() as listener:
        finding = lifecycle.run_job(
            reduce_resource_usage if options.usage_factor else reduce, options, listener
        )
    common.print_finding_summary(finding)
