"""Shares the machine's memory among the tests that run at once."""

import contextlib
import threading
from pathlib import Path

import psutil

MAX_MEMORY_FRACTION = 0.8  # All tests together may use this fraction of the machine's memory.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def get_total_memory_budget() -> int:
    sizes = [psutil.virtual_memory().total]
    for name in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(name).read_text()))
    return int(min(sizes) * MAX_MEMORY_FRACTION)


class MemoryPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._resident: dict[int, int] = {}
        self._lock = threading.Lock()

    def update_usage_and_check_stop(self, pid: int, resident_bytes: int) -> bool:
        """Records a test's resident bytes, and returns whether the test must be stopped.

        That is so if all tests together use too much, and this one uses the most.
        """
        with self._lock:
            self._resident[pid] = resident_bytes
            sizes = self._resident.values()
            return sum(sizes) > self.size and resident_bytes == max(sizes)

    def remove_process(self, pid: int) -> None:
        with self._lock:
            self._resident.pop(pid, None)
