"""Keeps apart the runs of a script that disturb each other, as by sharing a scratch file.

Two kinds of evidence make the runs serial: a real file that the script names is rewritten or
exists only during a run, or a run that overlapped with another gives a different verdict when it is
repeated alone.
"""

import contextlib
import itertools
import os
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from interestingness.commands.paths import FileReferences

CHECKED_RUN_COUNT = 10  # The named files are compared after this many runs.
REPEATED_RUN_COUNT = 6  # This many overlapping runs are repeated alone.
MAX_DIRECTORY_ENTRIES = 1_000
POLL_SECONDS = 0.002


class InterferenceGuard:
    def __init__(
        self, references: FileReferences, cwd: Path, on_serial: Callable[[str], None]
    ) -> None:
        """`on_serial` gets the reason, each time that a run has to wait for another."""
        self.reason = ""  # why the runs must not overlap
        self._on_serial = on_serial
        self._files = _NamedFiles(references, cwd)
        self._exclusive_lock = threading.Lock()  # A run that must be alone holds it throughout.
        self._condition = threading.Condition()
        self._active_count = self._started_count = self._repeated_count = 0

    def run[T](self, attempt: Callable[[], T], get_verdict: Callable[[T], object] | None) -> T:
        """Calls `attempt`. Without `get_verdict`, only the named files are evidence."""
        if self.reason:
            return self._run_exclusively(attempt)
        with self._exclusive_lock, self._condition:
            was_busy = self._active_count > 0
            self._active_count += 1
            self._started_count = index = self._started_count + 1
        try:
            with self._files.poll_for_temporary_files() if index == 1 else contextlib.nullcontext():
                result = attempt()
        finally:
            with self._condition:
                self._active_count -= 1
                self._condition.notify_all()
        with self._condition:
            self._detect_shared_file_rewrite(index)
            has_overlapped = was_busy or self._started_count != index
            is_sampled = get_verdict is not None and self._repeated_count < REPEATED_RUN_COUNT
            if not has_overlapped or not (self.reason or is_sampled):
                return result
            self._repeated_count += 1
        alone = self._run_exclusively(attempt)
        with self._condition:
            self._detect_shared_file_rewrite(index)
        if get_verdict and get_verdict(alone) != get_verdict(result) and not self.reason:
            self.reason = "one gave another verdict when it ran alone"
        return alone

    def _detect_shared_file_rewrite(self, run_index: int) -> None:
        if run_index <= CHECKED_RUN_COUNT and (path := self._files.find_rewritten_file()):
            self.reason = f"they rewrite {str(path)!r}"

    def _run_exclusively[T](self, attempt: Callable[[], T]) -> T:
        if self.reason and (self._exclusive_lock.locked() or self._active_count):
            self._on_serial(self.reason)
        with self._exclusive_lock:
            with self._condition:
                self._condition.wait_for(lambda: not self._active_count)
            return attempt()


class _NamedFiles:
    """The real files that a script names, and those directly in the directories that it names."""

    def __init__(self, references: FileReferences, cwd: Path) -> None:
        names = (os.path.expanduser(os.path.expandvars(name)) for name in references.words)
        self._cwd = cwd
        self._paths = {cwd / name for name in names}
        directories = self._paths | {script.parent for script in references.scripts}
        self._directories = [
            path for path in directories if os.path.isdir(path) and os.access(path, os.W_OK)
        ]
        self._before = dict(self._stat_files())
        # the named files that `poll_for_temporary_files` saw with content
        self._created: set[Path] = set()

    @contextlib.contextmanager
    def poll_for_temporary_files(self) -> Iterator[None]:
        """Polls the named files that do not exist, since a run may remove its scratch file."""
        shared = (path for path in self._paths if path.parent != self._cwd)
        missing = [
            path for path in shared if not os.path.lexists(path) and os.path.isdir(path.parent)
        ]
        is_done = threading.Event()

        def record_created_files() -> None:
            while missing and not is_done.wait(POLL_SECONDS):
                self._created.update(filter(_is_nonempty_file, missing))

        thread = threading.Thread(target=record_created_files, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_done.set()
            thread.join()

    def find_rewritten_file(self) -> Path | None:
        """Compares the files with the last call. A log only grows, and a lock stays empty."""
        before, self._before = self._before, dict(self._stat_files())
        for path, new in self._before.items():
            old = before.get(path)
            if old and old.st_mtime_ns != new.st_mtime_ns and 0 < old.st_size >= new.st_size:
                # mreduce's own results may be in such a directory, but each is a new inode.
                if path in self._paths or old.st_ino == new.st_ino:
                    return path
        return min(set(self._created) - self._before.keys(), default=None)

    def _stat_files(self) -> Iterator[tuple[Path, os.stat_result]]:
        paths = set(self._paths)
        for directory in self._directories:
            with contextlib.suppress(OSError):
                paths.update(itertools.islice(directory.iterdir(), MAX_DIRECTORY_ENTRIES))
        for path in paths:
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := path.stat()).st_mode):
                    yield path, status


def _is_nonempty_file(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISREG((status := path.stat()).st_mode) and status.st_size > 0
    return False
