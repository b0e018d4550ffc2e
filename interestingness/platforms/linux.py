"""The implementation of `Platform` for Linux."""

import contextlib
import errno
import resource
import socket
from collections.abc import Iterator
from typing import override

from interestingness.platforms.portable import (
    ExecListener,
    Platform,
    Process,
    SandboxPolicy,
    Spawn,
    TracedProcess,
)

# glibc fills fresh memory with the complement of such a byte: as floats, about 1e7 and -1e5.
_FILL_BYTES = ("180", "56")
_NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"  # Memory from that cache would not be filled.


class LinuxPlatform(Platform):
    """Most jobs need neither the sandbox nor the tracer, so those are imported on first use."""

    @override
    @contextlib.contextmanager
    def hold_machine_wide_lock(self, name: str) -> Iterator[None]:
        """Binds an abstract socket, on which nothing listens. No kill can leave that behind."""
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(f"\0{name}")
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise BlockingIOError from None
            yield

    @override
    def can_sandbox(self) -> bool:
        from interestingness.platforms import landlock

        return landlock.get_abi_version() > 0

    @override
    def spawn_in_sandbox(self, spawn: Spawn, policy: SandboxPolicy) -> Process:
        from interestingness.platforms import landlock

        return landlock.spawn_sandboxed(spawn, policy)

    @override
    def spawn_with_exec_tracing(self, spawn: Spawn, listener: ExecListener) -> TracedProcess:
        from interestingness.platforms import ptrace

        return ptrace.spawn_traced(spawn, listener)

    @override
    def disable_core_dumps(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))

    @override
    def get_heap_fill_environment(self, run_index: int) -> dict[str, str]:
        return {"MALLOC_PERTURB_": _FILL_BYTES[run_index], "GLIBC_TUNABLES": _NO_THREAD_CACHE}
