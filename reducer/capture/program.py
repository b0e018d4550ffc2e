"""Runs the user's program as they would directly, and records each compiler that it starts."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from interestingness.execution import process
from interestingness.execution.launches import INSPECTION_ERRORS, CompilerProcess
from interestingness.platforms import get_platform
from interestingness.platforms.portable import Process
from reducer.capture.hook import sitecustomize as hook
from reducer.capture.records import CompileCollector
from reducer.emit import files
from reducer.session import Session
from reducer.session.session import TICK_SECONDS


def run_and_record_compiles(
    argv: Sequence[str], collection: CompileCollector, session: Session
) -> int:
    """Returns the program's exit status. A stop signal raises `KeyboardInterrupt` once it ends."""
    paths = filter(None, (os.path.dirname(hook.__file__), os.environ.get("PYTHONPATH")))
    env = {
        **os.environ,
        hook.VARIABLE: str(collection.pending),
        "PYTHONPATH": os.pathsep.join(paths),
    }

    def spawn(**options: Any) -> Process:
        try:
            return subprocess.Popen(argv, env=env, close_fds=False, **options)
        except OSError as error:
            raise process.create_spawn_error(argv[0], str(error.strerror)) from None

    def start_recording_if_compiler(pid: int) -> _Recording | None:
        with contextlib.suppress(*INSPECTION_ERRORS):
            compiler = CompilerProcess.from_pid(pid)
            if invocation := compiler and compiler.parse(session.scratch):
                test = psutil.Process(pid).environ().get("PYTEST_CURRENT_TEST", "")
                directory = hook.create_compile_record(
                    str(collection.pending), invocation.argv, test, pid
                )
                return _Recording(invocation.input_name, Path(directory))
        return None

    with (
        files.defer_termination_signals() as signals,
        contextlib.closing(_SignalRelay(signals)) as relay,
    ):
        traced = get_platform().spawn_with_exec_tracing(spawn, start_recording_if_compiler)
        if not traced.is_traced:
            unseen = "only compiles inside a Python process are seen"
            session.note("warning", f"mreduce cannot trace programs on this system, so {unseen}")
        with ThreadPoolExecutor(1) as waiter:
            status = waiter.submit(traced.wait)
            while not wait([status], TICK_SECONDS).done:
                relay.forward_pending_signal(traced.process.pid)
                with contextlib.suppress(OSError):  # The last collection reports a full disk.
                    collection.collect_failed_compiles(has_program_ended=False)
        return status.result()


class _SignalRelay:
    """Gives the program each stop signal exactly once.

    A signal from the terminal reaches the whole process group, and a second one would interrupt
    the program's own handler. An idle process in the group shows whether a signal was of that kind.
    """

    def __init__(self, signals: list[int]) -> None:
        self._signals, self._handled_count = signals, 0
        self._probe = self._start_signal_probe_process()

    def forward_pending_signal(self, pid: int) -> None:
        if (count := len(self._signals)) == self._handled_count:
            return
        try:
            self._probe.wait(TICK_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, self._signals[count - 1])
            self._handled_count = count
        else:
            self.close()
            self._probe = self._start_signal_probe_process()
            self._handled_count = len(self._signals)

    def close(self) -> None:
        self._probe.communicate()

    @staticmethod
    def _start_signal_probe_process() -> Process:
        return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)


@dataclass(frozen=True)
class _Recording:
    """A full disk must not cost the program its compile, so an error only drops the record."""

    input_name: str
    directory: Path

    def copy_input(self, path: Path) -> None:
        with self._delete_record_on_os_error():
            shutil.copyfile(path, self.directory / hook.INPUT)

    def append_input(self, data: bytes) -> None:
        with self._delete_record_on_os_error(), (self.directory / hook.INPUT).open("ab") as file:
            file.write(data)

    def finish(self, has_succeeded: bool) -> None:
        hook.delete_or_mark_record_failed(str(self.directory), has_succeeded)

    @contextlib.contextmanager
    def _delete_record_on_os_error(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            shutil.rmtree(self.directory, ignore_errors=True)
