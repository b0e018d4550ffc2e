"""Asks a tool for its flags and its version. Each answer is cached."""

import functools
import re
from pathlib import Path

from interestingness.commands import programs
from interestingness.execution.process import Limits
from interestingness.execution.scratch import Scratch

QUERY_TIMEOUT_SECONDS = 60  # for --version or --help, also from a cold network disk


def run_tool_with_flag(program: Path, flag: str, scratch: Scratch) -> str:
    with scratch.create_temporary_directory() as directory:
        argv = [str(programs.resolve_native_binary(program)), flag]
        return scratch.run(argv, Limits(QUERY_TIMEOUT_SECONDS), cwd=directory).output


@functools.cache
def query_help(program: Path, scratch: Scratch) -> str:
    return run_tool_with_flag(program, "--help-hidden", scratch)


@functools.cache
def query_flags(program: Path, scratch: Scratch) -> frozenset[str]:
    """Returns the flags and passes that this version of the tool knows, each with its `--`."""
    return frozenset(re.findall(r"(?m)^ +(--[\w.-]+)", query_help(program, scratch)))


@functools.cache
def query_flags_with_values(program: Path, scratch: Scratch) -> frozenset[str]:
    """Returns the tool's flags and pass options that take a value, without their dashes."""
    return frozenset(re.findall(r"(?m)^ +--?([\w.-]+)(?:\[?=| )<", query_help(program, scratch)))


@functools.cache
def query_flags_with_required_values(program: Path, scratch: Scratch) -> frozenset[str]:
    """Returns those of `query_flags_with_values` whose value may also be the next argument."""
    return frozenset(re.findall(r"(?m)^ {1,3}--?([\w.-]+)[= ]<", query_help(program, scratch)))


@functools.cache
def query_version(program: Path, scratch: Scratch) -> str:
    lines = [
        line.strip() for line in run_tool_with_flag(program, "--version", scratch).splitlines()
    ]
    return "; ".join(line for line in lines if "version" in line.lower() or "build" in line)
