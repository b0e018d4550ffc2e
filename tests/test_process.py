"""Limits on one run."""

import sys
import threading

import psutil
import pytest
from interestingness.execution import process
from interestingness.execution.process import Limits, RunCancelledError, RunStopReason

from support import wait_until


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("child", ["sleep 600", "timeout 600 sleep 600", "setsid sleep 600"])
def test_a_hang_is_stopped_with_its_children(child):
    run = process.run_process(["bash", "-c", f"{child} & echo $!; wait"], Limits(timeout=1))
    assert run.stop_reason is RunStopReason.TIME
    wait_until(lambda: has_exited(int(run.output)), 10)


def test_a_background_child_neither_delays_nor_outlives_the_run():
    run = process.run_process(["bash", "-c", "sleep 600 & echo $!"], Limits(timeout=60))
    assert run.status == 0
    wait_until(lambda: has_exited(int(run.output)), 10)


def test_excessive_output_is_stopped_and_truncated(monkeypatch):
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 64 << 20)
    run = process.run_process(["bash", "-c", "echo first; yes"], Limits(timeout=60))
    assert run.stop_reason is RunStopReason.OUTPUT
    assert run.output.startswith("first") and len(run.output) <= 4 * process.KEPT_OUTPUT_BYTES


@pytest.mark.parametrize(
    ("code", "stopped"),
    [("x = b'1' * (300 << 20); time.sleep(60)", RunStopReason.MEMORY), ("x = mmap.mmap(-1, 1 << 30); time.sleep(0.5)", None)],
)
def test_the_memory_limit_counts_resident_pages_only(code, stopped):
    run = process.run_process([sys.executable, "-c", f"import mmap, time; {code}"], Limits(120, 100 << 20))
    assert run.stop_reason is stopped


def test_cancelled_run_raises():
    cancel = threading.Event()
    threading.Timer(0.1, cancel.set).start()
    with pytest.raises(RunCancelledError):
        process.run_process(["sleep", "600"], Limits(cancel=cancel))
