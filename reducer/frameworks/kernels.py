"""Runs one op in the framework's process, and brings its results back."""

import contextlib
import pkgutil
from dataclasses import dataclass
from typing import Any

from interestingness.commands.python_environment import PythonEnvironment
from reducer.dialects import queries
from reducer.dialects.dialect import CheckerCrashedError
from reducer.dialects.op_extraction import clone_op_in_isolation
from reducer.frameworks import extras
from reducer.frameworks.interpreter import Constants, KernelFailedError, ValueReader, Weights
from reducer.ir import Op
from reducer.session import timeouts
from reducer.session.framework_client import FrameworkClient

_FUNCTIONS = {
    extras.PYTORCH: "reducer.frameworks.torch_kernels:run_op_in_pytorch",
    extras.ONNXRUNTIME: "reducer.frameworks.onnx_kernels:run_op_in_onnxruntime",
    extras.ONNX_REFERENCE: "reducer.frameworks.onnx_kernels:run_op_in_onnx_reference",
}


@dataclass(frozen=True)
class KernelClient:
    process: FrameworkClient
    framework: str
    python: PythonEnvironment  # the environment that has the framework

    def __call__(self, op: Op, read: ValueReader, weights: Weights) -> list[Any]:
        operands = {}
        pending = [value for nested in op.walk() for value in nested.operands]
        for value in pending:
            with contextlib.suppress(KeyError):  # It is a list, or lies inside the op.
                operands[value.uid] = read(value)
            if value.op and queries.is_value_source_op(value.op):
                pending += value.op.operands
        arguments = (
            self.framework,
            self.python,
            clone_op_in_isolation(op),
            operands,
            weights.read_nested_constants(op),
        )
        try:
            results: list[Any] = self.process.call(
                f"{__name__}:run_kernel", *arguments, timeout=timeouts.BATCH_RUN_TIMEOUT
            )
        except (CheckerCrashedError, KernelFailedError) as reason:
            raise KernelFailedError(
                f"{self.framework} fails on {queries.get_label(op)}: {reason}"
            ) from None
        return results


def run_kernel(
    framework: str, python: PythonEnvironment, op: Op, operands: dict[int, Any], weights: Constants
) -> Any:
    kernel = pkgutil.resolve_name(_FUNCTIONS[framework])
    arguments = (python,) if framework == extras.ONNXRUNTIME else ()
    return kernel(op, lambda value: operands[value.uid], weights, *arguments)
