"""`mreduce numeric INPUT`."""

import dataclasses
import functools
from typing import Any

import click

from reducer.cli import common
from reducer.cli.common import option
from reducer.cli.display import open_display
from reducer.compiler.drivers import iree_runner
from reducer.jobs import lifecycle
from reducer.jobs.numeric import reduce_numeric
from reducer.options import Options
from reducer.oracles.numeric.options import NumericOptions


@click.command(context_settings=common.SETTINGS)
@click.argument("file", metavar="INPUT")
@option("--compile CMD", "The compiler under test; {} is the IR.", required=True)
@option("--reference CMD", "A compiler that is right, or onnxruntime or pytorch.")
@option("--expected @FILE.npy", "The right results; give one for each, in order.", multiple=True)
@option("--nan", "The bug is a NaN or an infinity from finite inputs.")
@option("--test script SCRIPT", "It gets the file and its inputs, and exits with 0 if wrong.")
@option("--input inputs VALUE", "One argument, written as for iree-run-module.", multiple=True)
@option("--seed N", "The seed of the random inputs, if none are given.", type=int, default=0)
@option("--function NAME", "The entry point (default: the only one, or main).")
@option("--run CMD", "A runner that prints the results; {} is the module.")
@option("--run-flag run_flags FLAG", "Give the runner this flag.", multiple=True)
@option("--parameters SCOPE=FILE", "External weights (.irpa).", multiple=True)
@option("--atol X", "Absolute tolerance (default: by element type).", type=float)
@option("--rtol X", "Relative tolerance (default: by element type).", type=float)
@common.result_options
@option("--lit FILE", "With --isolate, write a lit test of the pass that goes wrong.")
@common.search_options
def command(file: str, parameters: tuple[str, ...], **arguments: Any) -> None:
    """Reduce a program that compiles, and then computes wrong numbers or crashes.

    \b
      mreduce numeric model.mlir --input @x.npy \\
        --compile 'iree-compile {} FLAGS' --reference 'iree-compile {} SAFE-FLAGS'
      mreduce numeric model.onnx --compile 'iree-compile {} FLAGS'
    """
    arguments["run_flags"] += tuple(map(iree_runner.format_parameters_flag, parameters))
    numeric_fields = {
        field.name: arguments.pop(field.name) for field in dataclasses.fields(NumericOptions)
    }
    job = functools.partial(reduce_numeric, NumericOptions(**numeric_fields))
    with open_display() as listener:
        finding = lifecycle.run_job(job, Options(file, **arguments), listener)
    common.print_finding_summary(finding)
