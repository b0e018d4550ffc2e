"""Writes output files so that a reader, or a kill, never sees a partial one."""

import contextlib
import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, cast

from boltons.fileutils import atomic_save

from interestingness import UsageError
from interestingness.commands.paths import is_same_file
from interestingness.platforms import get_platform
from reducer.digests import compute_digest
from reducer.options import STDOUT

# What a file is to hold: the text or bytes, a file to copy, or a function that writes to it.
type Content = str | bytes | Path | Callable[[BinaryIO], object]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def is_stream(name: str) -> bool:
    """Whether it is standard output, a device or a pipe, which can be written only once."""
    return name == STDOUT or (os.path.exists(name) and not os.path.isfile(name))


def validate_output_paths(outputs: Mapping[str, str | None], protected: Iterable[Path]) -> None:
    """Refuses at the start what would fail, or do harm, at the end."""
    flag_by_path: dict[str, str] = {}
    protected = list(protected)
    for flag, name in outputs.items():
        if name is None:
            continue
        if not name or os.path.isdir(name):
            raise UsageError(f"{flag} names the directory {name!r}. Give a file name.")
        real = name if name == STDOUT else os.path.realpath(name)
        if real != os.devnull and (other := flag_by_path.setdefault(real, flag)) != flag:
            raise UsageError(f"{other} and {flag} both name {name!r}. Give each its own file.")
        if is_stream(name):
            continue
        if any(is_same_file(name, Path.cwd(), path) for path in protected):
            raise UsageError(
                f"{flag} names {name!r}, which is the input or a file that the test reads. "
                "mreduce never changes those: give another name."
            )
        directory = os.path.dirname(real)
        if not os.path.isdir(directory) or not os.access(directory, os.W_OK):
            raise UsageError(
                f"cannot write {name!r}: {directory!r} is missing or read-only. Change {flag}."
            )


@contextlib.contextmanager
def lock_output_path(name: str) -> Iterator[None]:
    """Keeps other runs on this machine from writing `name`."""
    with contextlib.ExitStack() as stack:
        try:
            lock_name = f"mreduce-{compute_digest(os.path.realpath(name))}"
            stack.enter_context(get_platform().hold_machine_wide_lock(lock_name))
        except BlockingIOError:
            raise UsageError(
                f"another mreduce is writing {name!r}. Wait for it, or give another name."
            ) from None
        yield


def write_file(name: str | Path, content: Content) -> None:
    if name == STDOUT:
        _write_content(sys.stdout.buffer, content)
        sys.stdout.flush()
    elif is_stream(str(name)):
        with open(name, "wb") as stream:
            _write_content(stream, content)
    else:
        path = Path(os.path.realpath(name))
        partial = f".{path.name[:200]}.partial"
        with atomic_save(str(path), part_file=partial, overwrite_part=True) as file:
            _write_content(cast(BinaryIO, file), content)


def _write_content(file: BinaryIO, content: Content) -> None:
    if isinstance(content, Path):
        with content.open("rb") as original:
            shutil.copyfileobj(original, file)
    elif callable(content):
        content(file)
    else:
        file.write(
            content.encode(errors="surrogateescape") if isinstance(content, str) else content
        )


def write_json(name: str | Path, fields: object) -> None:
    write_file(name, json.dumps(fields, indent=2) + "\n")


@contextlib.contextmanager
def defer_termination_signals() -> Iterator[list[int]]:
    """Defers SIGINT, SIGTERM and SIGHUP until the block has ended. Yields those that arrive."""
    deferred: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    # A signal that is ignored, as under nohup, must stay so for the programs that start meanwhile.
    numbers = [n for n in _STOP_SIGNALS if is_main and signal.getsignal(n) != signal.SIG_IGN]
    handlers = {n: signal.signal(n, lambda number, _: deferred.append(number)) for n in numbers}
    try:
        yield deferred
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrived in deferred:
            signal.raise_signal(arrived)


def ignore_termination_signals() -> None:
    """For the last moments of a command that has done its work."""
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
