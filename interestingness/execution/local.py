"""Runs tests on this machine, each in a workdir of its own."""

import functools
import itertools
import queue
import shutil
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import override

from interestingness.commands import programs
from interestingness.commands.command import Command
from interestingness.commands.paths import FileReferences
from interestingness.errors import UsageError
from interestingness.execution import input_backup
from interestingness.execution.directory_copy import CopyPlan
from interestingness.execution.interference import InterferenceGuard
from interestingness.execution.process import Limits, RunCancelledError
from interestingness.execution.runner import Monitor, Observation, RunContext, Runner
from interestingness.execution.scratch import Scratch
from interestingness.execution.workdir import Workdir, Writer


class LocalRunner(Runner):
    def __init__(
        self,
        scratch: Scratch,
        cwd: Path,
        input_path: Path,
        references: FileReferences,
        on_serial: Callable[[str], None] = lambda reason: None,
        path_map: Mapping[str, str] | None = None,
    ) -> None:
        """`path_map` is passed on to `RunContext`.

        `on_serial` is called with the reason if the runs turn out to disturb each other.
        """
        self._scratch = scratch
        self._references = references
        self._path_map = path_map or {}
        self._root = scratch.create_directory()
        self._indices = itertools.count()
        self._idle: queue.SimpleQueue[Workdir] = queue.SimpleQueue()
        free_bytes = shutil.disk_usage(scratch.root).free
        self._plan = CopyPlan.from_references(cwd, input_path, references, free_bytes)
        self._guard = (
            InterferenceGuard(references, cwd, on_serial) if references.is_opaque else None
        )
        # An output flag that names the input is refused, so a compiler alone cannot change it.
        backups = input_backup.create_backups(input_path, scratch.root)
        self._backups = list(backups) if references.is_opaque else []
        self._backup_lock = threading.Lock()

    @property
    def oversized_linked_directories(self) -> list[Path]:
        """The directories that a script names, and that are too large for its private copy."""
        return self._plan.oversized if self._references.is_opaque else []

    @override
    def run_in_fresh_workdir[T](
        self, write: Writer, steps: Callable[[RunContext], T], limits: Limits
    ) -> T:
        attempt = functools.partial(self._run_steps_unguarded, write, steps, limits)
        return self._guard.run(attempt, None) if self._guard else attempt()

    @override
    def run_and_observe(
        self, command: Command, write: Writer, limits: Limits, monitor: Monitor | None = None
    ) -> Observation:
        attempt = functools.partial(
            self._run_steps_unguarded,
            write,
            lambda context: context.run_and_observe(command, monitor),
            limits,
        )
        if self._guard is None or self._runs_only_compiler_binary(command):
            return attempt()
        return self._guard.run(attempt, None if command.compiler else _get_comparable_outcome)

    def _runs_only_compiler_binary(self, command: Command) -> bool:
        if command.compiler_index != 0 or command.pipe is not None:
            return False
        compiler = programs.find_program(command.argv[0], self._plan.cwd)
        return compiler is not None and programs.is_binary_or_wheel_launcher(compiler)

    def _run_steps_unguarded[T](
        self, write: Writer, steps: Callable[[RunContext], T], limits: Limits
    ) -> T:
        def run_in_pooled_workdir() -> T:
            if limits.cancel and limits.cancel.is_set():
                raise RunCancelledError
            try:
                workdir = self._idle.get_nowait()
            except queue.Empty:
                workdir = Workdir(self._root / str(next(self._indices)), self._plan, self._scratch)
            try:
                workdir.prepare(write)
                return steps(
                    RunContext(workdir, limits, self._references.is_untrusted, self._path_map)
                )
            finally:
                self._restore_input()
                self._idle.put(workdir)

        return self._scratch.call_and_retry_if_compiler_changed(run_in_pooled_workdir, limits)

    def _restore_input(self) -> None:
        with self._backup_lock:
            outcomes = [(backup.path, *backup.restore_if_changed()) for backup in self._backups]
        for path, was_changed, saved in outcomes:
            if saved:
                raise UsageError(
                    f"the input {str(path)!r} changed while the test ran. It has been restored, "
                    f"and the changed file is {str(saved)!r}. Make the test change only its $1."
                )
            if was_changed and self._guard:
                self._guard.reason = "they write the input, which is restored after each"


def _get_comparable_outcome(observation: Observation) -> object:
    return observation.is_accepted, observation.run.status == 0
