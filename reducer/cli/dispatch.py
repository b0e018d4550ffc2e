"""Picks the command, and turns its errors into exit codes."""

import importlib
import os
import sys

import click

from interestingness import MreduceError
from reducer.cli import common
from reducer.cli.display import escape_control_characters, print_to_stderr
from reducer.finding import Finding

SUBCOMMANDS = ("numeric", "triage", "capture", "bisect", "verify", "cache", "checks", "passes")


def run(arguments: list[str]) -> int:
    name, program = "reduce", "mreduce"
    if arguments and arguments[0] in SUBCOMMANDS:
        name, program, arguments = arguments[0], f"mreduce {arguments[0]}", arguments[1:]
    try:
        command: click.Command = importlib.import_module(f"reducer.cli.{name}").command
        with command.make_context(program, arguments) as context:
            command.invoke(context)
    except click.exceptions.Exit as finished:
        return finished.exit_code
    except click.UsageError as error:
        error.show()
        if isinstance(error, click.NoSuchOption) and "--" not in arguments:
            print_to_stderr("If that is a flag of the compiler, put `--` before its command.")
        return error.exit_code
    except MreduceError as error:
        print_to_stderr(f"mreduce: error: {escape_control_characters(str(error))}")
        return error.exit_code
    except KeyboardInterrupt as interruption:
        if isinstance(finding := getattr(interruption, "outcome", None), Finding):
            common.print_finding_summary(finding)
        raise
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return MreduceError.exit_code
    return 0
