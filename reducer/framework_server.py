"""Starts the child process in which PyTorch, ONNX and onnxruntime run, and is its main loop.

This module imports nothing of mreduce, so that the child can start before mreduce has loaded.
"""

import contextlib
import gc
import importlib
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe

PEEKED_BYTES = 1 << 18
TORCH_OP, TORCH_MODULE = b"torch.aten.", "reducer.dialects.torch_checker"
PARENT_POLL_SECONDS = 0.5
_START = (
    f"import sys; sys.path[:] = sys.argv[4:]; import {__name__} as it; it.serve(*sys.argv[1:4])"
)
# Otherwise the threads of numpy's BLAS spin for a tenth of a second after the import.
_NO_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "4"}
_unclaimed: list[FrameworkServer] = []


class FrameworkServer:
    def __init__(self, modules: Sequence[str], env: Mapping[str, str]) -> None:
        """Starts a child that imports `modules` before it answers any request."""
        self.connection, child_end = Pipe()
        settings = (str(child_end.fileno()), ",".join(modules), str(os.getpid()))
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *settings, *map(os.path.abspath, sys.path)],
                env={**_NO_SPINNING, **env},
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def close(self) -> None:
        self.connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # It may have started the user's Python.
        self._process.wait()


@contextlib.contextmanager
def prestart_server_for_torch_input(input: str) -> Iterator[None]:
    """Starts to import PyTorch if the file has torch ops. A small reduction waits for it."""
    with contextlib.suppress(OSError, ValueError):  # Loading the input will name the problem.
        if os.path.isfile(input):
            with open(input, "rb") as file:
                if TORCH_OP in file.read(PEEKED_BYTES):
                    _unclaimed.append(FrameworkServer([TORCH_MODULE], os.environ))
    try:
        yield
    finally:
        while _unclaimed:
            _unclaimed.pop().close()


def take_or_start_server(modules: Sequence[str], env: Mapping[str, str]) -> FrameworkServer:
    """Returns the child that was started early, or else a new one."""
    return _unclaimed.pop() if _unclaimed else FrameworkServer(modules, env)


def _exit_with_parent(parent_pid: int) -> None:
    """The main thread may be in a long kernel, and a child that started early has no cleanup
    process.
    """
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def serve(descriptor: str, modules: str, parent_pid: str) -> None:
    """The child's side. It ends when mreduce does."""
    threading.Thread(target=_exit_with_parent, args=[int(parent_pid)], daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()  # Importing PyTorch makes many objects and little garbage.
    for module in filter(None, modules.split(",")):
        with contextlib.suppress(Exception):  # The first request then raises it again.
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
    connection = Connection(int(descriptor))
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((True, pkgutil.resolve_name(function)(*arguments)))
        except Exception as error:
            # To unpickle a framework's own exception, mreduce would have to import the framework.
            is_known = type(error).__module__.partition(".")[0] in ("builtins", "reducer")
            connection.send((False, error if is_known else RuntimeError(traceback.format_exc())))
