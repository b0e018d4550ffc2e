"""The one child process in which PyTorch, ONNX and onnxruntime run.

Their kernels trust their callers, and crash or hang on some ill-formed ops. Here that costs only
the answer: the process is started again for the next request.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

from interestingness.execution.process import RunCancelledError
from reducer import framework_server
from reducer.dialects.dialect import CheckerCrashedError
from reducer.session import timeouts

POLL_SECONDS = 0.1


class FrameworkClient:
    def __init__(self, env: Mapping[str, str], cancel: threading.Event) -> None:
        self._env = env
        self._cancel = cancel
        self._lock = threading.Lock()
        self._child: framework_server.FrameworkServer | None = None
        self._has_answered = False

    def prepare(self, modules: Sequence[str]) -> None:
        """Starts the process and has it import these, which takes seconds. It does not wait."""
        with self._lock:
            self._get_or_start_connection(modules)

    def call(
        self, function: str, *arguments: object, timeout: float = timeouts.OP_CHECK_TIMEOUT
    ) -> Any:
        """Calls `module:function` there.

        Raises `CheckerCrashedError` if the process dies or is too slow.
        """
        with self._lock:
            try:
                is_returned, value = self._send_request_and_wait((function, arguments), timeout)
            except BaseException:  # Its answer would be taken for that of the next request.
                self.close()
                raise
        if not is_returned:
            raise value
        return value

    def close(self) -> None:
        if self._child:
            child, self._child, self._has_answered = self._child, None, False
            child.close()

    def _send_request_and_wait(self, request: object, timeout: float) -> Any:
        connection = self._get_or_start_connection(())
        deadline = (
            time.monotonic() + timeout + (0 if self._has_answered else timeouts.IMPORT_TIMEOUT)
        )
        try:
            connection.send(request)
            while not connection.poll(POLL_SECONDS):
                if self._cancel.is_set():
                    raise RunCancelledError
                if time.monotonic() > deadline:
                    raise CheckerCrashedError(f"it ran for over {timeout:g} s")
            self._has_answered = True
            return connection.recv()
        except EOFError, ConnectionError:
            raise CheckerCrashedError("it crashed") from None

    def _get_or_start_connection(self, modules: Sequence[str]) -> Connection:
        self._child = self._child or framework_server.take_or_start_server(modules, self._env)
        return self._child.connection
