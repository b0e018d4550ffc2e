"""Finds the input in the arguments of a running compiler, as LLVM's own parser does."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from interestingness.commands import paths
from interestingness.commands.command import FILE_PLACEHOLDER

STDIN = "-"
MAX_RESPONSE_FILE_DEPTH = 16
_QUERY_FLAGS = ("-version", "-h", "-help", "-help-hidden", "-help-list", "-help-list-hidden")


@dataclass(frozen=True)
class Invocation:
    argv: list[str]  # FILE stands for the input. Other files that it reads have absolute paths.
    input_name: str  # as the arguments spell it


def parse_invocation(
    argv: Sequence[str], cwd: Path, takes_value: Callable[[str], bool]
) -> Invocation | None:
    """Returns None if the compiler only prints its help or its version.

    `takes_value` says whether a flag, given without dashes, takes the next argument as its value.
    """
    arguments = list(_expand_response_files(argv[1:], cwd, MAX_RESPONSE_FILE_DEPTH))
    if any(argument.replace("--", "-", 1) in _QUERY_FLAGS for argument in arguments):
        return None
    outputs = set(paths.find_output_paths(arguments))
    parsed, input_name, previous, has_flags_ended = [argv[0]], None, "", False
    for argument in arguments:
        is_flag = argument.startswith("-") and argument != STDIN and not has_flags_ended
        may_be_value = previous.startswith("-") and "=" not in previous and not is_flag
        is_value = may_be_value and (previous == "-o" or takes_value(previous.lstrip("-")))
        previous = argument if is_flag and argument != "--" else ""
        if is_flag and argument == "--":
            has_flags_ended = True
        elif not is_flag and not is_value and input_name is None:
            input_name = argument
            parsed.append(FILE_PLACEHOLDER)
        else:
            flag, equals, value = argument.rpartition("=") if is_flag else ("", "", argument)
            is_read = value not in outputs and os.path.isfile(cwd / value)
            parsed.append(f"{flag}{equals}{cwd / value}" if is_read else argument)
    return (
        Invocation(parsed, input_name)
        if input_name
        else Invocation([*parsed, FILE_PLACEHOLDER], STDIN)
    )


def _expand_response_files(arguments: Sequence[str], cwd: Path, depth: int) -> Iterator[str]:
    """Only a regular file is read, since reading a pipe would take the text from the compiler."""
    for argument in arguments:
        if argument.startswith("@") and depth and os.path.isfile(path := cwd / argument[1:]):
            lexer = shlex.shlex(os.fsdecode(path.read_bytes()), posix=True)
            lexer.whitespace_split, lexer.commenters = True, ""
            yield from _expand_response_files(list(lexer), cwd, depth - 1)
        else:
            yield argument
