"""Runs tests on a Dask cluster. The search stays here, so the result is that of a local run."""

import contextlib
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, override

from interestingness import MreduceError, TestSpec, UsageError, Writer
from interestingness.commands.python_environment import get_current_environment
from interestingness.execution.process import Limits, RunCancelledError
from interestingness.execution.runner import RunContext, Runner
from interestingness.execution.scratch import Scratch
from reducer import installation
from reducer.digests import compute_digest

MIN_SHARED_BYTES = 1 << 16  # a shorter string travels with each test
CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.05
# A test that raises is retried this often. Dask also moves the tests of a worker that dies.
RETRIES = 2
_HAS_MREDUCE = "bool(__import__('importlib.util').util.find_spec('interestingness'))"


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.packages: dict[object, str] = {}  # from each package to its plug-in's name
        self.weights: dict[str, str] = {}  # by digest, the plug-in that holds each
        self._lock = threading.Lock()

    @property
    def thread_count(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def create_runner(self, spec: TestSpec, scratch: Scratch) -> ClusterRunner:
        from interestingness.execution import remote  # here, since it needs Dask

        package = remote.TestPackage.from_spec(spec, scratch)
        with self._lock:
            if package not in self.packages:
                try:
                    self.client.run(
                        remote.require_same_compiler_versions, package.versions, package.words
                    )
                except ModuleNotFoundError:
                    raise UsageError("a worker lacks mreduce. Install it on every one.") from None
                self.packages[package] = f"mreduce-{uuid.uuid4()}"
                self.client.register_plugin(package, self.packages[package])
        return ClusterRunner(self, self.packages[package], scratch)

    def split_and_upload_weights(self, data: bytes) -> tuple[bytes | tuple[str, str], ...]:
        """Splits a file into text and references to weights. New weights go to the workers now."""
        from interestingness.execution import remote

        parts = data.split(b'"')
        digests = {
            n: compute_digest(part) for n, part in enumerate(parts) if _is_large_hex_string(part)
        }
        with self._lock:
            if new := {key: parts[n] for n, key in digests.items() if key not in self.weights}:
                name = f"mreduce-{uuid.uuid4()}"
                self.client.register_plugin(remote.Weights(new), name)
                self.weights |= dict.fromkeys(new, name)
        file_parts: list[bytes | tuple[str, str]] = []
        start = 0
        for n, key in digests.items():
            text = parts[start:n]
            if start:
                text.insert(0, b"")  # for the quote that closes the previous weight
            if n:
                text.append(b"")  # for the quote that opens this one
            file_parts += [b'"'.join(text), (self.weights[key], key)]
            start = n + 1
        rest = [b"", *parts[start:]] if start else parts
        return (*file_parts, b'"'.join(rest))


def _is_large_hex_string(string: bytes) -> bool:
    return len(string) >= MIN_SHARED_BYTES and string.startswith(b"0x")


@dataclass(frozen=True)
class ClusterRunner(Runner):
    cluster: Cluster
    package: str
    scratch: Scratch

    @override
    def run_in_fresh_workdir[T](
        self, write: Writer, steps: Callable[[RunContext], T], limits: Limits
    ) -> T:
        import distributed

        from interestingness.execution import remote

        with self.scratch.create_temporary_directory() as directory:
            write(directory / "file")
            file_parts = self.cluster.split_and_upload_weights((directory / "file").read_bytes())
        client = self.cluster.client
        client_waiting, finished = distributed.Event(client=client), threading.Event()
        memory_limit = self.scratch.memory_limit
        request = remote.Request(
            self.package, client_waiting.name, steps, file_parts, limits.timeout, memory_limit
        )
        try:
            client_waiting.set()
            future = client.submit(
                remote.run_request_on_worker, request, pure=False, retries=RETRIES
            )
            future.add_done_callback(lambda _: finished.set())
            while not finished.wait(POLL_SECONDS) and not future.done():
                if limits.cancel and limits.cancel.is_set():
                    future.release()
                    raise RunCancelledError
            outcome: T = future.result()
            return outcome
        except distributed.KilledWorker, distributed.CancelledError, OSError:
            raise MreduceError(
                "the cluster is unreachable, or keeps losing a test. Continue with --resume."
            ) from None
        finally:
            if client.status == "running":
                client_waiting.clear()


@contextlib.contextmanager
def connect_cluster(address: str | None) -> Iterator[Cluster | None]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        environments = [get_current_environment()]
        raise UsageError(
            installation.describe_missing_package("distributed", "--scheduler", environments)
        ) from None
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(
            f"cannot reach a Dask scheduler at {address!r} ({error}). Start one with `dask "
            "scheduler`, and give the address that it prints."
        ) from None
    with client:
        # The scheduler unpickles each test, so it needs mreduce too. The query goes through
        # `eval`, since a scheduler without mreduce could not load a function of ours.
        if not client.run_on_scheduler(eval, _HAS_MREDUCE):
            raise UsageError(
                "the scheduler lacks mreduce, and Dask needs it there as on the workers. Install "
                "it, or start `dask scheduler` from a worker's environment."
            )
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UsageError(f"the cluster has no workers. Run `dask worker {address}`.") from None
        cluster = Cluster(client)
        try:
            yield cluster
        finally:
            names = {*cluster.packages.values(), *cluster.weights.values()}
            for name in names if client.status == "running" else ():
                client.unregister_worker_plugin(name)
