"""Runs one program within limits, and leaves none of its processes behind."""

import contextlib
import enum
import errno
import functools
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from interestingness.commands.budget import Budget, Resource
from interestingness.errors import UsageError
from interestingness.execution.memory import MemoryPool
from interestingness.platforms import get_platform
from interestingness.platforms.portable import SandboxPolicy
from interestingness.serialization import serializable

type Env = Mapping[str, str] | None
POLL_SECONDS = 0.01  # This bounds how long a cancelled test keeps its core.
# A process mostly ends this soon after its output does. `poll` cannot wait for less than 1 ms.
EXIT_SECONDS = 0.0001
MEMORY_POLL_SECONDS = 0.25
DENSE_SAMPLING_SECONDS = 2.0
BUSY_TIMEOUT_SECONDS = 5.0
CLEANUP_SECONDS = 2.0  # from SIGTERM to SIGKILL, for a script to release its locks
# This many bytes are kept of each end: diagnostics come first, and stack traces last.
KEPT_OUTPUT_BYTES = 4 << 20
EARLY_OUTPUT_BYTES = 1 << 16
MAX_OUTPUT_BYTES = 1 << 30  # --mlir-print-ir-after-all on a model stays well below this


class RunStopReason(enum.StrEnum):
    """Why a run was ended from outside."""

    TIME = "time"
    MEMORY = "memory"
    OUTPUT = "output"
    BUDGET = "budget"
    SHARED_MEMORY = "shared memory"  # The tests together used too much; this one would fit alone.
    FORBIDDEN = "forbidden"  # Only stored runs have it: an untrusted command was stopped.


class RunCancelledError(Exception):
    """The run was cancelled, because its result is no longer needed."""


@dataclass(frozen=True)
class Limits:
    timeout: float | None = None
    # resident bytes: an address-space limit breaks AddressSanitizer
    memory_limit: int | None = None
    cancel: threading.Event | None = None
    pool: MemoryPool | None = None  # the memory that it shares with other runs
    budget: Budget | None = None


@serializable("status output seconds stopped=stop_reason spent=usage")
@dataclass(frozen=True)
class Run:
    status: int | None  # negative for a signal; None if it was stopped
    output: str
    seconds: float
    stop_reason: RunStopReason | None = None
    usage: float = 0.0  # the CPU seconds or bytes that it used, if it had a budget

    def describe_exit(self) -> str:
        if self.stop_reason:
            return f"was stopped after {self.seconds:.1f} s, at the {self.stop_reason} limit"
        return f"exited with status {self.status}"


def run_process(
    argv: Sequence[str | Path],
    limits: Limits,
    *,
    cwd: Path | None = None,
    env: Env = None,
    stdin: Path | None = None,
    log: Path | None = None,
    is_script: bool = False,
    sandbox: SandboxPolicy | None = None,
    early_output: bytearray | None = None,
    sample: Callable[[int], None] | None = None,
) -> Run:
    """Runs `argv` with stdout and stderr merged; with `log`, stderr goes to that file instead.

    If it must be stopped, a script first gets SIGTERM. While it runs, `early_output` gets the start
    of its output, and `sample` is called with its process id every few milliseconds.
    """
    if limits.cancel and limits.cancel.is_set():
        raise RunCancelledError
    start, platform = time.monotonic(), get_platform()
    with contextlib.ExitStack() as resources:
        source = resources.enter_context(open(stdin or os.devnull, "rb"))
        errors = resources.enter_context(log.open("wb")) if log else subprocess.STDOUT
        spawn = functools.partial(
            _spawn_with_busy_retry, argv, cwd=cwd, env=env, stdin=source, stderr=errors
        )
        child = resources.enter_context(
            platform.spawn_in_sandbox(spawn, sandbox) if sandbox else spawn()
        )
        meter = _UsageMeter(child.pid, limits.budget)
        try:
            platform.disable_core_dumps(child.pid)
            output, stopped = _collect_output_within_limits(
                child, limits, start, meter, early_output, sample
            )
        finally:
            seconds = time.monotonic() - start
            if is_script and child.poll() is None:
                _terminate_session(child)
            _kill_process_tree(child)
            if limits.pool:
                limits.pool.remove_process(child.pid)
    status = None if stopped else child.returncode
    return Run(status, output.decode(errors="replace"), seconds, stopped, meter.usage)


@dataclass
class _UsageMeter:
    """Measures a run by sampling. The kernel's peak for a child would start at this process's."""

    leader: int
    budget: Budget | None
    usage: float = 0.0
    _next_sample_time: float = 0.0

    def sample_and_check_budget(self, now: float) -> bool:
        if self.budget is None or now < self._next_sample_time:
            return False
        read = (
            _get_session_cpu_seconds
            if self.budget.resource is Resource.TIME
            else _get_session_resident_bytes
        )
        self._next_sample_time = now + POLL_SECONDS
        self.usage = max(self.usage, read(self.leader))
        return self.usage > self.budget.limit


def _spawn_with_busy_retry(argv: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            return subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True, **options)
        except OSError as error:
            # Another thread's fork may briefly hold a script open that was just copied.
            if error.errno != errno.ETXTBSY or time.monotonic() > deadline:
                raise create_spawn_error(str(argv[0]), str(error.strerror)) from None
            time.sleep(POLL_SECONDS)


def create_spawn_error(program: str, reason: str) -> UsageError:
    return UsageError(
        f"cannot run {program!r}: {reason}. Check the path, that it is executable, and that a "
        "script's #! line names an installed program."
    )


def _collect_output_within_limits(
    child: subprocess.Popen[bytes],
    limits: Limits,
    start: float,
    meter: _UsageMeter,
    early_output: bytearray | None,
    sample: Callable[[int], None] | None,
) -> tuple[bytearray, RunStopReason | None]:
    assert child.stdout
    pipe = child.stdout.fileno()
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    output = bytearray()
    total, memory_checked, is_open = 0, start, True
    while True:
        # A background child may hold the pipe open, so the exit decides, not the end of the pipe.
        exited = child.poll() is not None
        is_sampled_densely = sample and time.monotonic() - start < DENSE_SAMPLING_SECONDS
        wait = POLL_SECONDS if is_open and not is_sampled_densely else POLL_SECONDS / 10
        events = dict(poller.poll(0 if exited else wait * 1000))
        if sample and not exited:
            sample(child.pid)
        if pipe in events:
            chunk = os.read(pipe, 1 << 16)
            total += len(chunk)
            output += chunk
            if early_output is not None and len(early_output) < EARLY_OUTPUT_BYTES:
                early_output.extend(chunk)
            if len(output) > 4 * KEPT_OUTPUT_BYTES:
                del output[KEPT_OUTPUT_BYTES:-KEPT_OUTPUT_BYTES]
            if not chunk:
                is_open = False
                poller.unregister(pipe)
                time.sleep(EXIT_SECONDS)
        elif exited:
            return output, None
        now = time.monotonic()
        if limits.cancel and limits.cancel.is_set():
            raise RunCancelledError
        if limits.timeout is not None and now - start > limits.timeout:
            return output, RunStopReason.TIME
        if meter.sample_and_check_budget(now):
            return output, RunStopReason.BUDGET
        if total > MAX_OUTPUT_BYTES:
            return output, RunStopReason.OUTPUT
        if now - memory_checked > MEMORY_POLL_SECONDS:
            memory_checked = now
            resident = _get_session_resident_bytes(child.pid)
            if limits.memory_limit and resident > limits.memory_limit:
                return output, RunStopReason.MEMORY
            if limits.pool and limits.pool.update_usage_and_check_stop(child.pid, resident):
                return (
                    output,
                    RunStopReason.MEMORY
                    if resident > limits.pool.size
                    else RunStopReason.SHARED_MEMORY,
                )


def list_session_pids(leader: int) -> list[int]:
    """Lists processes by session and not by group, since `timeout` starts a group of its own."""
    members = []
    for pid in psutil.pids():
        try:
            if os.getsid(pid) == leader:
                members.append(pid)
        except OSError:
            continue
    return members


def _get_session_resident_bytes(leader: int) -> int:
    total = 0
    for pid in list_session_pids(leader):
        with contextlib.suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total


def _get_session_cpu_seconds(leader: int) -> float:
    """Returns the CPU time of the session's processes, including their children that have ended."""
    total = 0.0
    for pid in list_session_pids(leader):
        with contextlib.suppress(psutil.Error):
            total += sum(psutil.Process(pid).cpu_times()[:4])
    return total


def _terminate_session(child: subprocess.Popen[bytes]) -> None:
    for pid in list_session_pids(child.pid):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(CLEANUP_SECONDS)


def _kill_process_tree(child: subprocess.Popen[bytes]) -> None:
    pids = set(list_session_pids(child.pid))
    if child.poll() is None:
        with contextlib.suppress(psutil.Error):  # also those that left the session
            pids.update(p.pid for p in psutil.Process(child.pid).children(recursive=True))
    killed: set[int] = set()
    while pids:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= pids
        pids = set(list_session_pids(child.pid)) - killed  # forked in the meantime
