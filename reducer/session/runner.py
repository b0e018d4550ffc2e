"""The one way in which a job runs the user's commands. It counts every run."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import override

from interestingness import Command, Limits, TestSpec
from interestingness.execution.local import LocalRunner
from interestingness.execution.runner import Monitor, Observation, RunContext, Runner
from interestingness.execution.workdir import Writer
from reducer.session import timeouts
from reducer.session.session import Session

JOURNALED_OUTPUT_LENGTH = 200_000  # characters of each end


@dataclass(frozen=True)
class SessionRunner(Runner):
    """`run_in_fresh_workdir` and `run_and_observe` block their thread. The other methods use a
    worker, and journal the outcome so that resuming repeats none.
    """

    session: Session
    _runner: Runner  # on the cluster, if there is one
    _local_runner: Runner

    @classmethod
    def from_test(cls, spec: TestSpec, session: Session) -> SessionRunner:
        """Call it once `spec` has built all its commands."""

        def switch_to_single_worker(reason: str) -> None:
            if session.worker_count > 1:
                session.worker_count = 1
                session.note("test", f"its runs no longer overlap, since {reason}")

        local = LocalRunner(
            session.scratch,
            spec.cwd,
            spec.input_path,
            spec.references,
            switch_to_single_worker,
        )
        if names := [f"{path.name}/" for path in local.oversized_linked_directories]:
            session.note("test", f"too large to copy, so linked and shared: {' '.join(names)}")
        remote = session.cluster.create_runner(spec, session.scratch) if session.cluster else None
        return cls(session, remote or local, local)

    @property
    def local(self) -> SessionRunner:
        """The same, on this machine, for runs that leave files to read."""
        return replace(self, _runner=self._local_runner)

    @override
    def run_in_fresh_workdir[T](
        self, write: Writer, steps: Callable[[RunContext], T], limits: Limits
    ) -> T:
        result = self._runner.run_in_fresh_workdir(write, steps, limits)
        self.session.increment_test_count()
        return result

    @override
    def run_and_observe(
        self, command: Command, write: Writer, limits: Limits, monitor: Monitor | None = None
    ) -> Observation:
        if not command.compiler and not (limits.cancel and limits.cancel.is_set()):
            # A script may hold a lock or be building, so only a stop of the job ends it early.
            limits = replace(limits, cancel=self.session.cancel)
        observation = self._runner.run_and_observe(command, write, limits, monitor)
        self.session.increment_test_count()
        return observation

    def submit_run(
        self,
        command: Command,
        write: Writer,
        content: str,
        limits: Limits | None = None,
        monitor: Monitor | None = None,
    ) -> Future[Observation]:
        """Starts one run. `content` identifies what `write` writes."""
        session, journal = self.session, self.session.journal
        key = journal.allocate_next_run_key(command, content)
        run_limits = limits or session.create_limits(
            timeouts.get_first_run_timeout(session.options)
        )

        def run_and_observe() -> Observation:
            observation = self.run_and_observe(command, write, run_limits, monitor)
            output = observation.run.output
            if len(output) > 2 * JOURNALED_OUTPUT_LENGTH:
                output = f"{output[:JOURNALED_OUTPUT_LENGTH]}\n{output[-JOURNALED_OUTPUT_LENGTH:]}"
            return replace(observation, run=replace(observation.run, output=output))

        return session.submit(journal.get_or_record_observation, command, key, run_and_observe)

    def submit_run_on_text(
        self, command: Command, text: str, limits: Limits | None = None
    ) -> Future[Observation]:
        return self.submit_run(command, self.session.blobs.create_file_writer(text), text, limits)

    def run_command_on_text(
        self, command: Command, text: str, limits: Limits | None = None
    ) -> Observation:
        return self.session.wait_for_result(self.submit_run_on_text(command, text, limits))
