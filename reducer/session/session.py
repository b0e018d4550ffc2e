"""What every step of one job shares: scratch space, workers, the journal and the clock."""

import concurrent.futures
import contextlib
import enum
import functools
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

from interestingness import Limits
from interestingness.execution.scratch import Scratch
from reducer.options import Options, get_default_worker_count
from reducer.session import cluster as clusters
from reducer.session import timeouts
from reducer.session.blobs import BlobStore
from reducer.session.cluster import Cluster
from reducer.session.framework_client import FrameworkClient
from reducer.session.journal import Journal

TICK_SECONDS = 0.1


class StopReason(enum.Enum):
    TIME_LIMIT = enum.auto()
    INTERRUPT = enum.auto()


class TimeLimitReached(BaseException):
    """`--time-limit` has passed. Like Ctrl-C, it is no error for a step to handle."""


STOP_EXCEPTIONS = (KeyboardInterrupt, TimeLimitReached)


class Listener:
    """Receives a job's notes and progress. This base class ignores them."""

    def note(self, label: str, text: str) -> None:
        """Receives something that the user should know."""

    def report_progress(self, activity: str, op_count: int | None, test_count: int) -> None:
        """Receives what is being tried now."""

    def report_substitute_tool(self, tool: str, reason: str) -> None:
        self.note("substitute", f"{reason}, so mreduce uses its own: {tool}")

    def pause(self) -> contextlib.AbstractContextManager[None]:
        """Leaves the terminal to another program for a while."""
        return contextlib.nullcontext()


@dataclass(eq=False)
class Session:
    options: Options
    listener: Listener
    scratch: Scratch
    directory: Path
    cluster: Cluster | None
    worker_count: int  # is lowered to 1 if the runs of a test turn out to share a file

    def __post_init__(self) -> None:
        self.note = self.listener.note
        self.substitutes: list[str] = []  # the tools that are used in place of the user's
        self.substitute_compiler: Path | None = None  # It may show a failure, but never clear one.
        self.cwd = Path.cwd()
        self.blobs = BlobStore(self.directory)
        self.journal = Journal()
        self.test_count = 0
        self.activity = "starting"
        self.activity_of_child = ""
        self.recheck_due = 0.0  # when the search next rechecks and saves its best case
        self.is_search_over = False
        self.stop_reason: StopReason | None = None
        self.cancel = threading.Event()  # set while runs are being abandoned
        self.frameworks = FrameworkClient(self.scratch.env, self.cancel)
        self._parent_cancel = threading.Event()
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._deadline, self._last_deadline = timeouts.get_search_and_job_deadlines(self.options)
        self.resources = contextlib.ExitStack()  # released when the job ends

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started

    def report_progress(self, activity: str, op_count: int | None = None) -> None:
        self.activity = activity
        self.listener.report_progress(activity, op_count, self.test_count)

    def report_substitute_tool(self, tool: object, reason: str) -> None:
        """Tells the user, once, that `tool` is used in place of one of theirs."""
        with self._lock:
            if is_new := str(tool) not in self.substitutes:
                self.substitutes.append(str(tool))
        if is_new:
            self.listener.report_substitute_tool(str(tool), reason)

    def increment_test_count(self, count: int = 1) -> None:
        with self._lock:
            self.test_count += count

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def create_limits(self, seconds: float) -> Limits:
        return Limits(seconds, None, self.cancel)

    @functools.cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.worker_count, "mreduce")

    def submit[**P, T](
        self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        return self._pool.submit(function, *args, **kwargs)

    def call[**P, T](self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs the function on a worker and waits for it, so that a stop is noticed meanwhile."""
        return self.wait_for_result(self.submit(function, *args, **kwargs))

    def map[T](self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return [
            self.wait_for_result(future) for future in [self.submit(function, i) for i in items]
        ]

    def wait_for_result[T](self, future: Future[T]) -> T:
        while not future.done():
            self.wait_for_any_or_tick([future])
        return future.result()

    def wait_for_any_or_tick(self, futures: Iterable[Future[Any]]) -> None:
        """Waits until a future is done, or for one tick, unless the job must stop."""
        self.raise_if_stop_requested()
        concurrent.futures.wait(futures, TICK_SECONDS, concurrent.futures.FIRST_COMPLETED)

    def raise_if_stop_requested(self) -> None:
        """Raises one of `STOP_EXCEPTIONS` if the job must stop."""
        if self._parent_cancel.is_set() and self.stop_reason is not StopReason.INTERRUPT:
            raise KeyboardInterrupt
        if self.elapsed_seconds > self._deadline:
            raise TimeLimitReached

    def record_stop_and_cancel_runs(self, stop: BaseException) -> None:
        """Notes one of `STOP_EXCEPTIONS` and cancels all runs.

        Later runs only recheck and write the result.
        """
        if self.stop_reason is not StopReason.INTERRUPT:
            is_late = isinstance(stop, TimeLimitReached)
            self.stop_reason = StopReason.TIME_LIMIT if is_late else StopReason.INTERRUPT
        self.mark_search_finished()
        self._cancel_and_wait_for_runs()

    def mark_search_finished(self) -> None:
        """Releases the share of `--time-limit` that was held back for rechecking and writing."""
        self._deadline, self.is_search_over = self._last_deadline, True

    def disable_time_limit(self) -> None:
        self._deadline = self._last_deadline = float("inf")

    def _cancel_and_wait_for_runs(self) -> None:
        self.cancel.set()
        self.wait_for_started_runs()
        self.cancel.clear()

    def wait_for_started_runs(self) -> None:
        """Waits for the runs that have started, such as the speculative runs of a script."""
        self._pool.shutdown(cancel_futures=True)
        del self._pool

    def close(self) -> None:
        self._cancel_and_wait_for_runs()
        self.journal.close()
        self.resources.close()

    @contextlib.contextmanager
    def open_child_session(
        self, options: Options, worker_count: int, shares_journal: bool = False
    ) -> Iterator[Session]:
        """Opens a session for a nested job, which runs on one of this session's workers.

        The nested job shows no notes, and stops when this one does.
        """
        with self.scratch.create_temporary_directory() as directory:
            child = Session(
                options, _ChildListener(self), self.scratch, directory, self.cluster, worker_count
            )
            child._parent_cancel, child.frameworks = self.cancel, self.frameworks
            child_journal = child.journal
            child.journal = self.journal if shares_journal else child_journal
            try:
                yield child
            finally:
                child._cancel_and_wait_for_runs()  # they may still record their verdicts
                child.journal = child_journal
                child.close()
                self.increment_test_count(child.test_count)


@dataclass
class _ChildListener(Listener):
    parent: Session

    @override
    def report_progress(self, activity: str, op_count: int | None, test_count: int) -> None:
        self.parent.activity_of_child = activity

    @override
    def report_substitute_tool(self, tool: str, reason: str) -> None:
        self.parent.report_substitute_tool(tool, reason)


@contextlib.contextmanager
def open_session(options: Options, listener: Listener) -> Iterator[Session]:
    with clusters.connect_cluster(options.scheduler) as cluster:
        worker_count = options.jobs or (
            cluster.thread_count if cluster else get_default_worker_count()
        )
        with Scratch(options.memory_limit) as scratch:
            session = Session(
                options, listener, scratch, scratch.create_directory(), cluster, worker_count
            )
            with contextlib.closing(session.frameworks), contextlib.closing(session):
                yield session
