"""Runs a test on a machine that has the compiler but none of the user's files."""

import functools
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import distributed

from interestingness.commands import programs
from interestingness.commands.parse_test import TestSpec
from interestingness.commands.paths import FileReferences
from interestingness.errors import UsageError
from interestingness.execution.local import LocalRunner
from interestingness.execution.process import Limits, RunCancelledError
from interestingness.execution.runner import RunContext
from interestingness.execution.scratch import Scratch
from interestingness.execution.tool_queries import query_version

MAX_SHIPPED_FILE_BYTES = 64 << 20
POLL_SECONDS = 0.2  # each poll is a question to the scheduler
_lock = threading.Lock()


@dataclass(frozen=True)
class TestPackage(distributed.WorkerPlugin):
    """What a test needs on a worker: the files that it names, and the versions of its compilers.

    It is a Dask plug-in, so it is sent once to each worker, including those that join late.
    """

    cwd: Path
    input_path: Path
    words: frozenset[str]
    outputs: frozenset[str]
    files: tuple[tuple[Path, bytes, int], ...]  # path, content, mode
    versions: tuple[tuple[str, str], ...]
    is_untrusted: bool

    @classmethod
    def from_spec(cls, spec: TestSpec, scratch: Scratch) -> TestPackage:
        references, compilers = spec.references, spec.list_compilers()
        named = (*references.list_relative_paths(spec.cwd), *references.scripts)
        shipped = {Path(os.path.normpath(path)) for path in named} - {*compilers, spec.input_path}
        files = tuple(
            (path, path.read_bytes(), path.stat().st_mode)
            for path in sorted(shipped)
            if os.path.isfile(path) and path.stat().st_size <= MAX_SHIPPED_FILE_BYTES
        )
        versions = tuple((str(tool), query_version(tool, scratch)) for tool in compilers)
        words, outputs = frozenset(references.words), frozenset(references.outputs)
        return cls(
            spec.cwd, spec.input_path, words, outputs, files, versions, references.is_untrusted
        )


@dataclass(frozen=True)
class Weights(distributed.WorkerPlugin):
    """Long hex strings by their digests. They reach each worker once, not with every test."""

    data: dict[str, bytes]


@dataclass(frozen=True)
class Request:
    package: str  # the name of the plug-in
    event_name: str  # the name of an event that is set while the client waits
    steps: Callable[[RunContext], object]
    # These make up the file. Each is text, or the name of a plug-in and the digest of a weight in
    # it.
    parts: tuple[bytes | tuple[str, str], ...]
    timeout: float | None
    memory_limit: int | None

    @override
    def __repr__(self) -> str:
        return f"Request({self.event_name})"


@functools.cache
def _get_worker_scratch(memory_limit: int | None) -> Scratch:
    """Returns the worker's scratch directory.

    Its cleanup process removes it however the worker ends.
    """
    scratch = Scratch(memory_limit)
    # A worker is seldom started from an activated environment. `require_same_compiler_versions`
    # checks its compilers.
    scratch.env["PATH"] = os.pathsep.join([*os.get_exec_path(), str(programs.OWN_SCRIPTS)])
    return scratch


def _find_program_on_worker(program: str, is_named: bool) -> Path | None:
    """Finds a program here: at the client's path if the test names that, or else by name."""
    at_same_path = programs.find_program(program, Path("/")) if is_named else None
    name = programs.resolve_to_own_tool_if_missing(os.path.basename(program), Path("/"))
    return at_same_path or programs.find_program(name, Path("/"))


def require_same_compiler_versions(
    versions: tuple[tuple[str, str], ...], words: frozenset[str]
) -> None:
    for program, expected in versions:
        actual = _query_version_on_worker(_find_program_on_worker(program, program in words))
        if actual != expected:
            raise UsageError(
                f"a worker on {os.uname().nodename} has {actual} for {os.path.basename(program)}, "
                f"and this machine has {expected}. Install the same version on every worker."
            )


@functools.cache
def _query_version_on_worker(program: Path | None) -> str:
    return query_version(program, _get_worker_scratch(None)) if program else "nothing"


@functools.lru_cache(maxsize=16)
def _create_runner_from_package(package: TestPackage, memory_limit: int | None) -> LocalRunner:
    require_same_compiler_versions(
        package.versions, package.words
    )  # again, since workers may join late
    scratch = _get_worker_scratch(memory_limit)
    root = scratch.create_directory()

    def to_local_path(path: Path) -> Path:
        return root / path.relative_to(path.anchor)

    to_local_path(package.cwd).mkdir(parents=True, exist_ok=True)
    path_map = {}
    for path, content, mode in package.files:
        to_local_path(path).parent.mkdir(parents=True, exist_ok=True)
        to_local_path(path).write_bytes(content)
        to_local_path(path).chmod(mode)
        path_map[str(path)] = str(to_local_path(path))
    for program, _ in package.versions:
        local = str(_find_program_on_worker(program, program in package.words))
        spellings = (w for w in package.words if os.path.normpath(package.cwd / w) == program)
        path_map.update(dict.fromkeys(spellings, local))
    references = FileReferences(
        set(package.words), set(package.outputs), is_untrusted=package.is_untrusted
    )
    for word in filter(os.path.isabs, package.words - path_map.keys()):
        if not os.path.exists(word) and (tool := _find_program_on_worker(word, False)):
            path_map[word] = str(tool)
    return LocalRunner(
        scratch,
        to_local_path(package.cwd),
        to_local_path(package.input_path),
        references,
        path_map=path_map,
    )


class _RemoteCancelEvent(threading.Event):
    """An event that is set once the client stops waiting. Dask cannot stop a running task."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._client_waiting = distributed.Event(name)
        self._next_poll_time = time.monotonic() + POLL_SECONDS

    @override
    def is_set(self) -> bool:
        if time.monotonic() < self._next_poll_time:
            return False
        self._next_poll_time = time.monotonic() + POLL_SECONDS
        return not self._client_waiting.is_set()


def run_request_on_worker(request: Request) -> object:
    """Runs one test on a worker. Returns None if the client no longer wants the outcome."""
    plugins: dict[str, Any] = distributed.get_worker().plugins
    with _lock:
        runner = _create_runner_from_package(plugins[request.package], request.memory_limit)

    def write(path: Path) -> None:
        with path.open("wb") as file:
            for part in request.parts:
                file.write(part if isinstance(part, bytes) else plugins[part[0]].data[part[1]])

    try:
        return runner.run_in_fresh_workdir(
            write,
            request.steps,
            Limits(request.timeout, None, _RemoteCancelEvent(request.event_name)),
        )
    except RunCancelledError:
        return None
