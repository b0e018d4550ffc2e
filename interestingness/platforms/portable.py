"""The interface to the operating system, and its implementation for any POSIX system."""

import contextlib
import fcntl
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

type Process = subprocess.Popen[bytes]
type Spawn = Callable[..., Process]  # It passes its keyword arguments on to `Popen`.


@dataclass(frozen=True)
class SandboxPolicy:
    writable: tuple[Path, ...]  # the directories and devices that a process may write to
    executable: tuple[Path, ...]  # the programs that it may start; a directory allows all below it


class Recording(Protocol):
    """Receives the input and the exit status of one traced process."""

    @property
    def input_name(self) -> str:
        """The path that the process reads, as it spells it. `-` is standard input."""

    def copy_input(self, path: Path) -> None:
        """Called before the process runs, if its input is a regular file."""

    def append_input(self, data: bytes) -> None:
        """Called with what the process has read, if its input is a stream."""

    def finish(self, has_succeeded: bool) -> None: ...


# It is called with the id of each process that has started a program, before that program runs.
type ExecListener = Callable[[int], Recording | None]


@dataclass(frozen=True)
class TracedProcess:
    process: Process
    wait: Callable[[], int]  # It returns the exit status. Do not call the methods of `process`.
    is_traced: bool


class Platform:
    @contextlib.contextmanager
    def hold_machine_wide_lock(self, name: str) -> Iterator[None]:
        """Holds a lock for this machine. Raises `BlockingIOError` if another process has it."""
        path = Path("/tmp", f"{name}.lock")  # Two runs may differ in their TMPDIR.
        while True:
            with path.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not path.exists():  # Its last holder has removed it in the meantime.
                    continue
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return

    def can_sandbox(self) -> bool:
        return False

    def spawn_in_sandbox(self, spawn: Spawn, policy: SandboxPolicy) -> Process:
        """Calls `spawn`, and confines the process and its descendants. It needs `can_sandbox`."""
        raise NotImplementedError("this system has no sandbox")

    def spawn_with_exec_tracing(self, spawn: Spawn, listener: ExecListener) -> TracedProcess:
        """Calls `spawn` and, if possible, reports each program that its descendants start."""
        process = spawn()
        return TracedProcess(process, process.wait, is_traced=False)

    def disable_core_dumps(self, pid: int) -> None:
        """Does nothing here. macOS writes no core files unless the user has asked for them."""

    def get_heap_fill_environment(self, run_index: int) -> dict[str, str]:
        """Returns variables under which fresh heap memory differs between runs 0 and 1."""
        return {"MallocPreScribble": "1"} if run_index else {}
