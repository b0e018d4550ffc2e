"""Gives the command to type to a user who starts from Python. None of their files is run here."""

import re
import shlex
from pathlib import Path
from typing import NoReturn

from interestingness import UsageError
from interestingness.commands import programs
from interestingness.commands.command import (
    FILE_PLACEHOLDER,
    format_shell_command,
    to_positional_path,
)
from reducer.compiler import argv as commands

_SAVED_COMMAND, _SAVED_INPUT = "core-command-line.txt", "core-input.mlir"
_FRAME = re.compile(r'File "([^"<\n]+\.py)", line \d+')


def raise_python_script_error(name: str) -> NoReturn:
    is_test = Path(name).name.startswith("test_") or Path(name).stem.endswith("_test")
    raise UsageError(
        f"{name!r} is a Python program, and no IR. To run it, and reduce the compiles in it that "
        f"fail, type:\n  {_format_capture_command('pytest' if is_test else 'python', name)}"
    )


def raise_if_python_traceback(text: str, name: str) -> None:
    if "Traceback (most recent call last):" not in text:
        return
    user_scripts = (
        path for path in _FRAME.findall(text) if not re.search(r"/lib/python[\d.]+/", path)
    )
    runner = "pytest" if "/_pytest/" in text else "python"
    line = _format_capture_command(runner, next(user_scripts, "SCRIPT.py"))
    raise UsageError(
        f"{name!r} is a Python traceback, which does not hold the program that failed to compile. "
        f"To run that script again, and reduce it, type:\n  {line}"
    )


def raise_if_iree_save_temps(directory: Path) -> None:
    """IREE_SAVE_TEMPS keeps each command, but not whether it failed."""
    saved = sorted([*directory.glob(_SAVED_COMMAND), *directory.glob(f"*/{_SAVED_COMMAND}")])
    if not saved:
        return
    lines = list(filter(None, map(_format_reduce_command, saved[-3:]))) or [
        _format_capture_command("python", "SCRIPT.py")
    ]
    listed = "\n  ".join(lines)
    raise UsageError(f"{str(directory)!r} is a directory of IREE_SAVE_TEMPS. Type:\n  {listed}")


def _format_reduce_command(saved: Path) -> str | None:
    arguments = saved.read_text("utf-8", "replace").split()
    if not arguments or not programs.has_compiler_name(arguments[0]):
        return None
    input_argument = next(
        (argument for argument in arguments[1:] if argument == "-" or not argument.startswith("-")),
        "-",
    )
    input = saved.with_name(_SAVED_INPUT) if input_argument == "-" else Path(input_argument)
    flags = commands.without_output_flag(
        [argument for argument in arguments[1:] if argument != input_argument]
    )
    argv = (Path(arguments[0]).name, FILE_PLACEHOLDER, *flags, *commands.DISCARD_OUTPUT)
    return (
        f"mreduce {shlex.quote(to_positional_path(str(input)))} -- "
        f"{format_shell_command(argv, for_terminal=True)}"
    )


def _format_capture_command(runner: str, script: str) -> str:
    return format_shell_command(
        ("mreduce", "capture", "-o", "bugs", "--", runner, FILE_PLACEHOLDER),
        script,
        for_terminal=True,
    )
