"""Runs ONNX models in onnxruntime.

As a script, it reads pickled calls of this module's functions from standard input, and writes each
outcome to standard output. Only built-in types and arrays may cross that boundary.
"""

from __future__ import annotations

import os
import pickle
import re
import sys
from typing import IO, Any

import numpy as np

_FATAL_ONLY = 4
_UNSUPPORTED = re.compile(r"NOT_IMPLEMENTED|not support|[Uu]nsupported")


def list_operators() -> set[tuple[str, str]]:
    """Returns the name and the domain of each operator that onnxruntime has a schema for."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return {(schema.name, schema.domain) for schema in get_all_operator_schema()}


def run_model(model: bytes, feeds: dict[str, Any] | None) -> list[Any]:
    """Returns the outputs of `model`. If `feeds` is None, the model is only loaded.

    Raises `NotImplementedError` if onnxruntime cannot load the model or lacks one of its types, and
    `ValueError` if it rejects the data in `feeds`.
    """
    import onnxruntime

    onnxruntime.set_seed(0)  # A resumed run must draw the same numbers.
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base class.
        raise NotImplementedError(str(error)) from None
    try:
        return [] if feeds is None else list(session.run(None, feeds))
    except Exception as error:
        # It raises RuntimeError for an element type that it cannot exchange with numpy.
        is_unsupported = isinstance(error, RuntimeError) or _UNSUPPORTED.search(str(error))
        raise (NotImplementedError if is_unsupported else ValueError)(str(error)) from None


class _PortablePickler(pickle.Pickler):
    """numpy's own pickles name private modules, which differ between its versions."""

    # `typing.override` needs Python 3.12.
    def reducer_override(self, value: Any) -> Any:  # type: ignore[explicit-override]
        if not isinstance(value, np.ndarray):
            return NotImplemented
        if value.dtype.hasobject:
            return np.array, (value.tolist(), "O")
        return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))


def send_message(message: object, stream: IO[bytes]) -> None:
    _PortablePickler(stream, protocol=5).dump(message)
    stream.flush()


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # What a library prints must not end up in a reply.
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            try:
                send_message((globals()[name](*arguments), None), replies)
            except (ImportError, NotImplementedError, ValueError) as error:
                send_message((None, error), replies)


if __name__ == "__main__":
    main()
