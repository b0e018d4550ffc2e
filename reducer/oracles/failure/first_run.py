"""The run of the input as typed, and what the user is told while it goes on."""

import functools
import os
import threading
import time
from concurrent.futures import Future

from interestingness import Command, Limits, NotReproducedError, Observation, Run
from interestingness.commands import fast_paths
from interestingness.execution.process import RunStopReason
from interestingness.execution.runner import Monitor
from reducer.compiler import argv as commands
from reducer.compiler import diagnostics, drivers
from reducer.inputs.input_commands import InputCommand
from reducer.session import SessionRunner

QUIET_WAIT_SECONDS = 3  # A compiler that has printed an error mostly ends within this time.


class FirstRun:
    def __init__(
        self, runner: SessionRunner, input_command: InputCommand, finds_launches: bool
    ) -> None:
        """Starts the run. With `finds_launches`, `monitor` gets the compilers that it starts."""
        self.monitor = Monitor(finds_launches)
        self._runner, self._session, self._file = runner, runner.session, input_command.file
        self._compiler_runs: dict[Command, Future[Observation]] = {}
        self._cancel = threading.Event()  # of `_compiler_runs`
        self._name = os.path.basename(input_command.command.compiler or "the test")
        self._is_quiet = bool(runner.session.options.hang)
        self._started = time.monotonic()
        self._start = functools.partial(
            runner.submit_run,
            input_command.command,
            self._file.write,
            self._file.digest,
            monitor=self.monitor,
        )
        self._future = self._start()

    def wait(self) -> Observation:
        """The run is made again if reading the input beside it has left it no memory."""
        if self._wait_for_current_run().run.stop_reason is RunStopReason.SHARED_MEMORY:
            self._future = self._start()
        return self._wait_for_current_run()

    def run_script_compiler(self, command: Command, timeout: float) -> Observation:
        """A script hides what its compiler prints, so that must run once more by itself."""
        future = self._compiler_runs.get(command) or self._start_script_compiler(command, timeout)
        deadline = time.monotonic() + timeout
        while not future.done():
            if command in self._compiler_runs and time.monotonic() > deadline:
                raise NotReproducedError("the compiler does not end by itself")
            self._session.wait_for_any_or_tick([future])
        return future.result()

    def close(self) -> None:
        self._cancel.set()

    def _start_script_compiler(
        self, command: Command, timeout: float | None
    ) -> Future[Observation]:
        listing = drivers.get_driver(command).with_phase_dumps(
            fast_paths.list_commands_fastest_first(command)[1]
        )
        limits = Limits(timeout, cancel=self._cancel)
        return self._runner.submit_run(listing, self._file.write, self._file.digest, limits)

    def _wait_for_current_run(self) -> Observation:
        while not self._future.done():
            # On a large model, this overlap saves over a tenth of the whole reduction.
            if self.monitor.launches and not self._compiler_runs and self._session.worker_count > 1:
                argv = commands.to_user_facing_argv(
                    self.monitor.launches[0].argv, self._session.cwd
                )
                command = Command.from_argv(argv)
                self._compiler_runs[command] = self._start_script_compiler(command, None)
            self._report_progress()
            self._session.wait_for_any_or_tick([self._future])
        return self._future.result()

    def _report_progress(self) -> None:
        """Says what is taking so long, and whether it has already printed an error."""
        self._session.report_progress(f"waiting for the first run of {self._name}")
        if self._is_quiet or time.monotonic() - self._started <= QUIET_WAIT_SECONDS:
            return
        if error := diagnostics.classify_run(
            Run(1, self.monitor.output.decode(errors="replace"), 0)
        ):
            self._is_quiet = True
            self._session.note(
                "waiting",
                f"{self._name} has printed an error, and is still running. If it never ends, press "
                f"Ctrl-C, and reduce the hang with --hang TIME. The error: {error.summary}",
            )
