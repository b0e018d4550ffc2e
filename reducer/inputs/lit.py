"""Reads a lit file as lit and MLIR do: its RUN lines, and its chunks."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interestingness import FILE_PLACEHOLDER
from interestingness.commands import programs, shell
from interestingness.commands.command import has_file_placeholder
from interestingness.execution.tool_queries import query_flags
from reducer.compiler.argv import Argv
from reducer.compiler.drivers import iree
from reducer.inputs.untrusted_commands import ArgumentFilter
from reducer.session import Session

MARKER = "// -----"
_DIRECTIVE = re.compile(r"\b(RUN|DEFINE|REDEFINE):[ \t]*(.*)")
_DEFINITION = re.compile(r"(%\{[\w:-]+\})\s*=\s*(.*)")
_SPLIT_FLAG = re.compile(r"--?split-input-file(?:=(.*))?")
_VERIFY_FLAG = re.compile(r"--?verify-diagnostics(=.*)?")
_PATH = re.compile(r"%%|%/?[sSptT]|%\{pathsep\}|%basename_t|%")


@dataclass(frozen=True)
class RunLine:
    """The compiler that starts a RUN line. Nothing else of an untrusted file is ever run."""

    tool: str
    arguments: tuple[str, ...]  # its arguments, before lit's substitutions
    variables: tuple[str, ...]
    checker: tuple[str, ...]  # the FileCheck that reads its output directly

    @property
    def split_marker(self) -> str | None:
        """The line at which the compiler splits its input, if it does."""
        splits = filter(None, map(_SPLIT_FLAG.fullmatch, self.arguments))
        return next((split[1] or MARKER for split in splits), None)

    @property
    def verifies_diagnostics(self) -> bool:
        return any(map(_VERIFY_FLAG.fullmatch, self.arguments))

    def build_argv(self, path: Path, argument_filter: ArgumentFilter) -> Argv:
        """Returns the command to run on one chunk of the test, without its unsafe flags.

        `path` is that of the test.
        """
        # It is relative, so that it leads into the test's private directory.
        directory = os.path.relpath(os.path.realpath(path.parent), argument_filter.session.cwd)
        variables = argument_filter.drop_unsafe_env_variables(self.variables)
        arguments = []
        for argument in self.arguments:
            # A literal `{}` could not be told from the file.
            if (value := _apply_substitutions(argument, directory)) is None or has_file_placeholder(
                argument
            ):
                argument_filter.dropped.append(argument)
            elif not _VERIFY_FLAG.fullmatch(argument):
                arguments.append(value)
        tool = programs.resolve_to_own_tool_if_missing(self.tool, argument_filter.session.cwd)
        filtered = (self.tool, *argument_filter.drop_unsafe_flags((tool, *arguments))[1:])
        argv = tuple(argument for argument in filtered if not _SPLIT_FLAG.fullmatch(argument))
        return ("env", *variables, *argv) if variables else argv


def split_keeping_markers(text: str, marker: str = MARKER) -> list[str]:
    """Splits the text into chunks and the markers between them.

    A marker may be anywhere in a line.
    """
    return re.split(rf"({re.escape(marker)}(?=[ \t]*(?://|$))[^\n]*\n?)", text, flags=re.MULTILINE)


def has_run_line(text: str) -> bool:
    return any(_iter_expanded_run_lines(text))


def parse_run_lines(text: str, session: Session) -> list[RunLine]:
    """Returns the RUN lines whose first command gives the file to an MLIR tool."""
    parsed = map(_parse_run_line, _iter_expanded_run_lines(text)) if "RUN:" in text else ()
    return [line for line in dict.fromkeys(parsed) if line and _is_mlir_tool(line.tool, session)]


def _is_mlir_tool(name: str, session: Session) -> bool:
    """Whether the tool is built on MLIR, and is not merely named like `pip-compile`.

    A tool that is missing counts as one, and gets its error later.
    """
    tool = programs.find_program(name, session.cwd)
    if tool is None or name in (*programs.KNOWN_OPT_TOOLS, iree.COMPILER):
        return True
    opt = programs.find_opt_tool(tool)
    return bool(
        opt and any(flag.startswith("--mlir-") for flag in query_flags(opt, session.scratch))
    )


def _iter_expanded_run_lines(text: str) -> Iterator[str]:
    """Yields the RUN lines, with continuation lines joined and DEFINE substitutions applied."""
    definitions: dict[str, str] = {}
    pending = ""
    for keyword, rest in _DIRECTIVE.findall(re.split(r"(?m)\bEND\.[ \t]*$", text)[0]):
        pending += rest.rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1] + " "
            continue
        line, pending = pending, ""
        if keyword == "RUN":
            for name, value in reversed(definitions.items()):
                line = line.replace(name, value)
            yield line
        elif definition := _DEFINITION.match(line):
            definitions[definition[1]] = definition[2]


def _parse_run_line(line: str) -> RunLine | None:
    commands, redirected = _parse_first_shell_pipeline(line)
    if not commands or not any(
        re.search(r"%/?s\b", argument) for argument in (*commands[0], *redirected)
    ):
        return None
    arguments, variables = commands[0], []
    while arguments and (
        arguments[0] in ("not", "--crash", "env") or shell.ASSIGNMENT.match(arguments[0])
    ):
        if "=" in (argument := arguments.pop(0)):
            variables.append(argument)
    if not arguments or not programs.has_compiler_name(arguments[0]):
        return None
    checker = commands[1] if len(commands) > 1 and commands[1][0] == "FileCheck" else []
    return RunLine(
        os.path.basename(arguments[0]), tuple(arguments[1:]), tuple(variables), tuple(checker)
    )


def _parse_first_shell_pipeline(line: str) -> tuple[list[list[str]], list[str]]:
    """Returns the words of each command before any `;` or `&&`, and the first one's redirects."""
    from lit import ShUtil  # It is imported late, since most inputs have no RUN line.

    def to_text(argument: Any) -> str:
        return str(getattr(argument, "pattern", argument))  # A glob stays as it is written.

    try:
        commands = ShUtil.ShParser(line).parse_pipeline().commands
    except ValueError, AssertionError, IndexError:  # lit refuses a line in each of these ways
        return [], []
    targets = [to_text(target) for _, target in commands[0].redirects]
    return [list(map(to_text, command.args)) for command in commands], targets


def _apply_substitutions(argument: str, directory: str) -> str | None:
    """Applies lit's substitutions.

    Returns None if one is known only to the project's lit config.
    """
    values = {
        "%": "%",
        "s": FILE_PLACEHOLDER,
        "S": directory,
        "p": directory,
        "t": "out",
        "T": ".",
        "{pathsep}": ":",
    }
    names = [
        name[1:].removeprefix("/").replace("basename_", "") for name in _PATH.findall(argument)
    ]
    remaining_names = iter(names)
    return None if "" in names else _PATH.sub(lambda _: values[next(remaining_names)], argument)
