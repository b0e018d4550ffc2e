"""Inspects running processes for compilers."""

import contextlib
import filecmp
import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from interestingness.commands import programs
from interestingness.commands.arguments import STDIN, Invocation, parse_invocation
from interestingness.execution import process
from interestingness.execution.scratch import Scratch
from interestingness.execution.tool_queries import query_flags_with_required_values

# A process may end, or deny access, at any moment. A response file may have unbalanced quotes.
INSPECTION_ERRORS = (psutil.Error, OSError, ValueError)


@dataclass(frozen=True)
class Launch:
    """A compiler that a test has given its file to."""

    argv: list[str]
    reads_copy: bool  # Its input has the text of the test's file, but is another file.


@dataclass(frozen=True)
class CompilerProcess:
    """A snapshot, since the process may have ended by the time that its arguments are parsed."""

    argv: list[str]  # It starts with the path of the binary.
    cwd: Path

    @classmethod
    def from_pid(cls, pid: int) -> CompilerProcess | None:
        """Wheels start a compiler through a Python launcher, so only the binary itself counts."""
        running = psutil.Process(pid)
        if not programs.has_compiler_name(binary := running.exe()) or not (
            argv := running.cmdline()
        ):
            return None
        return cls([binary, *argv[1:]], Path(running.cwd()))

    def parse(self, scratch: Scratch) -> Invocation | None:
        def takes_value(flag: str) -> bool:
            return flag in query_flags_with_required_values(Path(self.argv[0]), scratch)

        return parse_invocation(self.argv, self.cwd, takes_value)


class LaunchFinder:
    """Samples the processes of a run. It may miss a compiler that runs for a few milliseconds."""

    def __init__(self, file: Path, copy_root: Path, scratch: Scratch) -> None:
        self.launches: list[Launch] = []
        self._file, self._copy_root, self._scratch = file, copy_root, scratch
        self._compiler_pids: set[int] = set()

    def sample_processes(self, leader: int) -> None:
        for pid in set(process.list_session_pids(leader)) - self._compiler_pids:
            with contextlib.suppress(*INSPECTION_ERRORS):
                if compiler := CompilerProcess.from_pid(pid):
                    self._compiler_pids.add(pid)
                    self._add_launch_if_reads_input(pid, compiler)

    def _add_launch_if_reads_input(self, pid: int, compiler: CompilerProcess) -> None:
        # The script may soon remove its copy, so the files are compared before the slower parsing.
        paths = {name: compiler.cwd / name for name in compiler.argv[1:]}
        with contextlib.suppress(psutil.Error):
            for file in (file for file in psutil.Process(pid).open_files() if file.fd == 0):
                paths[STDIN] = Path(file.path)
        is_copy = {
            name: not path.samefile(self._file)
            for name, path in paths.items()
            if os.path.isfile(path) and filecmp.cmp(path, self._file, shallow=False)
        }
        if is_copy and (invocation := compiler.parse(self._scratch)):
            if invocation.input_name in is_copy:
                argv = [argument.replace(str(self._copy_root), "") for argument in invocation.argv]
                self.launches.append(Launch(argv, is_copy[invocation.input_name]))
