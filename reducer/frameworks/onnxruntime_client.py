"""Calls the onnxruntime of any Python environment. This runs in the frameworks' child process."""

import contextlib
import functools
import pickle
import subprocess
from collections.abc import Callable
from typing import Any, cast

import onnx
from onnx import helper

from interestingness.commands.python_environment import PythonEnvironment
from reducer.dialects import onnx_nodes
from reducer.dialects.dialect import CheckerCrashedError
from reducer.scripts import onnxruntime_server as server


class OnnxRuntime:
    def __init__(self, python: PythonEnvironment) -> None:
        self._python = python
        self._process: subprocess.Popen[bytes] | None = None

    def run_model(self, model: onnx.ModelProto, feeds: dict[str, Any] | None) -> list[Any]:
        """Returns and raises as `onnxruntime_server.run_model` does."""
        return self._call_in_environment(
            server.run_model, self.downgrade_to_supported_opset(model).SerializeToString(), feeds
        )

    def downgrade_to_supported_opset(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Converts a model down to the newest opset that onnxruntime loads, if ONNX can."""
        opset = max((entry.version for entry in model.opset_import if not entry.domain), default=0)
        if opset <= self._newest_supported_opset:
            return model
        try:
            converted = onnx.version_converter.convert_version(model, self._newest_supported_opset)
        except RuntimeError, onnx.version_converter.ConvertError:  # An op is newer than that.
            return model
        converted.ir_version = onnx_nodes.get_min_ir_version(converted.opset_import)
        return converted

    @functools.cached_property
    def registered_operators(self) -> set[tuple[str, str]]:
        return self._call_in_environment(server.list_operators)

    @functools.cached_property
    def _newest_supported_opset(self) -> int:
        """onnxruntime also has schemas of opsets that it refuses, so this loads a trivial model."""
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
        for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
            model = onnx_nodes.build_model(graph, {"": opset})
            with contextlib.suppress(NotImplementedError):
                self._call_in_environment(server.run_model, model.SerializeToString(), None)
                return opset
        raise CheckerCrashedError("it loads no model at all")

    def _call_in_environment[T](self, function: Callable[..., T], *arguments: object) -> T:
        try:
            if self._python.is_mreduce_environment:
                return function(*arguments)
            return cast(T, self._call_in_subprocess(function, arguments))
        except ImportError as error:
            raise CheckerCrashedError(f"it cannot be imported: {error}") from None

    def _call_in_subprocess(
        self, function: Callable[..., Any], arguments: tuple[object, ...]
    ) -> Any:
        process = self._process = self._process or subprocess.Popen(
            [self._python.executable, server.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert process.stdin and process.stdout
        try:
            server.send_message((function.__name__, arguments), process.stdin)
            result, error = pickle.load(process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            self._process = None
            process.kill()
            process.wait()
            raise CheckerCrashedError("it crashed") from None
        if error:
            raise error
        return result


get_runtime = functools.cache(OnnxRuntime)
