"""Says what an untrusted command may do: write to the scratch directory, and start its own build.

Screening its flags is not enough: a transform script in the IR may run any pass with any options.
"""

import errno
import functools
import os
from pathlib import Path

from interestingness.commands import programs
from interestingness.commands.command import Command
from interestingness.commands.paths import read_text_if_script
from interestingness.errors import UsageError
from interestingness.execution.process import Run
from interestingness.platforms import get_platform
from interestingness.platforms.portable import SandboxPolicy

_DEVICES = (Path(os.devnull), Path("/dev/pts"))  # MLIR's action log goes to a terminal.
_HELPERS = ("*lld", "*lld-[0-9]*", "llvm-symbolizer*")
_HELPER_VARIABLES = ("LLVM_SYMBOLIZER_PATH", "ASAN_SYMBOLIZER_PATH")


def create_policy(command: Command, cwd: Path, scratch_root: Path) -> SandboxPolicy:
    """Raises `UsageError` if this system has no sandbox."""
    if not get_platform().can_sandbox():
        raise UsageError(
            "the command comes from a file, and this system has no sandbox for it (Landlock, from "
            f"Linux 5.13). If you trust it, add it yourself:\n  -- {command.to_shell_text()}"
        )
    first, compiler = (
        programs.require_program(argument, cwd)
        for argument in (command.argv[0], command.compiler or command.argv[0])
    )
    executable = (
        first,
        *_list_allowed_executables(programs.resolve_native_binary(compiler).resolve()),
    )
    return SandboxPolicy((scratch_root, *_DEVICES), executable)


@functools.cache
def _list_allowed_executables(compiler: Path) -> list[Path]:
    """Lists the compiler, the linkers and symbolizers that it may find, and their shell."""
    if read_text_if_script(compiler) is not None:  # The user's own wrapper may need any program.
        return [Path("/")]
    root = compiler.parent.parent  # A CMake tree has the linker in `llvm-project/bin`.
    directories = (
        compiler.parent,
        root / "lib",
        *root.glob("*/bin"),
        *map(Path, os.get_exec_path()),
        *map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))),
    )
    helpers = [path for parent in directories for name in _HELPERS for path in parent.glob(name)]
    helpers += [Path(path) for path in map(os.environ.get, _HELPER_VARIABLES) if path]
    return [compiler, Path("/bin/sh"), *filter(Path.is_file, helpers)]


def raise_if_access_denied(command: Command, run: Run) -> None:
    """The compiler reports a denial as an error of its own, which must not pass for the bug."""
    denials = (line for line in run.output.splitlines() if os.strerror(errno.EACCES) in line)
    if run.status and (denial := next(denials, None)):
        raise UsageError(
            "the command comes from a file, so it may not start other programs or write your "
            f"files, but it tried to: {denial.strip()[:300]}\nIf you trust it, add it yourself:"
            f"\n  -- {command.to_shell_text()}"
        )
