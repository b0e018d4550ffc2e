"""The scratch directory of one reduction, and the environment of every process that it starts."""

import contextlib
import errno
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from interestingness.errors import MreduceError, UsageError
from interestingness.execution import cleanup_process, memory, process, removal
from interestingness.execution.process import Env, Limits, Run, RunCancelledError

SCRATCH_NAME = re.compile(r"mreduce-scratch-\w+")
MAX_ROOT_BYTES = 48
MIN_FREE_BYTES = 1 << 16  # with less room than this, a write has probably been cut short
# a build removes the compiler for about as long as it takes to link it
MISSING_COMPILER_TIMEOUT_SECONDS = 20
_NO_SPACE = re.compile(r"(?:No space left on device|Disk quota exceeded)\.?$", re.MULTILINE)


def _create_short_symlink_if_needed(root: Path) -> Path:
    """Returns `root`, or a link to it in /tmp if it is too long.

    Programs create sockets below TMPDIR, and the path of a socket has at most 103 bytes.
    """
    alias = Path("/tmp", root.name)
    if len(os.fsencode(root)) > MAX_ROOT_BYTES:
        with contextlib.suppress(OSError):
            alias.symlink_to(root)
            return alias
    return root


class Scratch:
    def __init__(self, memory_limit: int | None = None) -> None:
        try:
            self.root = Path(tempfile.mkdtemp(prefix="mreduce-scratch-")).resolve()
        except OSError as error:
            raise UsageError(
                f"cannot make a scratch directory: {error.strerror}. Free some space or set TMPDIR."
            ) from None
        self._alias = _create_short_symlink_if_needed(self.root)
        self.memory_limit = memory_limit
        self.compilers: set[Path] = set()  # A run means nothing while one of these is missing.
        self._pool = None if memory_limit else memory.MemoryPool(memory.get_total_memory_budget())
        self.env = {**os.environ, cleanup_process.MARKER_VARIABLE: str(self.root)}
        self._cleanup_process = subprocess.Popen(
            [sys.executable, "-P", cleanup_process.__file__, self.root, self._alias],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            start_new_session=True,
        )  # fmt: skip

    def __enter__(self) -> Scratch:
        return self

    def __exit__(self, *_: object) -> None:
        cleanup_process.kill_processes_and_remove_scratch(str(self.root), str(self._alias))
        self._cleanup_process.communicate(b".")

    def get_short_alias_path(self, path: Path) -> Path:
        """Returns a spelling of `path`, which is below `root`, that is short enough for TMPDIR."""
        return self._alias / path.relative_to(self.root)

    def create_directory(self) -> Path:
        """Makes a directory that lasts as long as the scratch directory."""
        return Path(tempfile.mkdtemp(dir=self.root))

    @contextlib.contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        directory = self.create_directory()
        try:
            yield directory
        finally:
            removal.remove_path(str(directory))

    def run(
        self, argv: Sequence[str | Path], limits: Limits, env: Env = None, **options: Any
    ) -> Run:
        """Calls `process.run_process`. `options` holds its further arguments.

        Raises if the disk is full, since the run may have failed for that.
        """
        merged = {**self.env, "TMPDIR": str(self._alias), **(env or {})}
        limits = replace(limits, memory_limit=self.memory_limit, pool=self._pool)
        run = process.run_process(argv, limits, env=merged, **options)
        free = shutil.disk_usage(self.root).free
        # A tool that fails removes its partial output, so the disk may have room again.
        if free < MIN_FREE_BYTES or (
            run.status and free < 1 << 30 and _NO_SPACE.search(run.output)
        ):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.root))
        return run

    def call_and_retry_if_compiler_changed[T](self, attempt: Callable[[], T], limits: Limits) -> T:
        """Calls `attempt` once all compilers exist, and once more if one was replaced meanwhile."""
        before = self._wait_for_compiler_ctimes(limits)
        try:
            outcome = attempt()
            if self._wait_for_compiler_ctimes(limits) == before:
                return outcome
        except Exception:
            if self._wait_for_compiler_ctimes(limits) == before:
                raise
        return attempt()

    def _wait_for_compiler_ctimes(self, limits: Limits) -> list[int]:
        """Waits until all compilers exist, and returns when each was last changed or moved."""
        deadline = time.monotonic() + MISSING_COMPILER_TIMEOUT_SECONDS
        while True:
            try:
                return [os.lstat(path).st_ctime_ns for path in sorted(self.compilers)]
            except FileNotFoundError as error:
                if limits.cancel and limits.cancel.is_set():
                    raise RunCancelledError from None
                if time.monotonic() > deadline:
                    raise MreduceError(
                        f"{error.filename!r} no longer exists. Restore it, and continue with "
                        "--resume."
                    ) from None
                time.sleep(0.1)
