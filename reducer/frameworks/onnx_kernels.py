"""Runs one ONNX op: in onnxruntime, or in ONNX's reference implementation."""

import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper

from interestingness.commands.python_environment import PythonEnvironment
from reducer.dialects import onnx_nodes, queries
from reducer.dialects.dialect import UnconvertibleError
from reducer.dialects.onnx_nodes import NONE
from reducer.frameworks import onnx_model
from reducer.frameworks.interpreter import (
    Constants,
    KernelFailedError,
    UnsupportedByFrameworkError,
    ValueReader,
)
from reducer.frameworks.onnxruntime_client import get_runtime
from reducer.ir import Op, Program, Value


def run_op_in_onnxruntime(
    op: Op, read: ValueReader, weights: Constants, python: PythonEnvironment
) -> list[Any]:
    runtime = get_runtime(python)
    model, feeds = _build_single_op_model(op, read, onnx_model.GraphBuilder(weights, runtime))
    try:
        return _insert_none_for_omitted_results(op, runtime.run_model(model, feeds))
    except NotImplementedError:
        raise UnsupportedByFrameworkError(f"the op {queries.get_label(op)}") from None
    except ValueError as error:
        raise KernelFailedError(" ".join(str(error).split())[-300:]) from None


def run_op_in_onnx_reference(op: Op, read: ValueReader, weights: Constants) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # It is slow: it imports every op.

    model, feeds = _build_single_op_model(op, read, onnx_model.GraphBuilder(weights))
    try:
        with warnings.catch_warnings(action="ignore"):
            return _insert_none_for_omitted_results(
                op, list(ReferenceEvaluator(model).run(None, feeds))
            )
    except NotImplementedError, ImportError:
        raise UnsupportedByFrameworkError(f"the op {queries.get_label(op)}") from None
    except Exception as error:  # it reports a bad operand by whatever goes wrong first
        raise KernelFailedError(" ".join(str(error).split())[:300]) from None


def _build_single_op_model(
    op: Op, read: ValueReader, builder: onnx_model.GraphBuilder
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    inner = set(Program(op).values)
    used = (value for nested in op.walk() for value in nested.operands)
    external_values = [
        value for value in dict.fromkeys(used) if value not in inner and value.type != NONE
    ]
    try:
        node = builder.build_node(op)
        inputs = [
            helper.make_value_info(builder.names[v], _to_onnx_type(v, read(v)))
            for v in external_values
        ]
    except UnconvertibleError as error:
        raise UnsupportedByFrameworkError(str(error)) from None
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = onnx_nodes.build_model(
        helper.make_graph([node], "op", inputs, outputs), onnx_nodes.get_opset_versions(op)
    )
    return model, {builder.names[value]: read(value) for value in external_values}


def _to_onnx_type(value: Value, data: Any) -> onnx.TypeProto:
    if not isinstance(data, np.ndarray):
        return onnx_nodes.to_onnx_type(value.type)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)


def _insert_none_for_omitted_results(op: Op, results: list[Any]) -> list[Any]:
    """Lines the results up with the op's own, with None for each one that the op omits."""
    arrays = (
        np.asarray(result) if isinstance(result, np.generic) else result for result in results
    )
    return [None if value.type == NONE else next(arrays) for value in op.results]
