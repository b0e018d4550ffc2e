"""Checks one op with ONNX's checker, shape inference and reference implementation."""

import re
import sys
import warnings
from enum import Enum, auto
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reducer.dialects import onnx_nodes
from reducer.dialects.dialect import IllFormed, UnconvertibleError
from reducer.dialects.onnx import MAX_SHAPE_ELEMENTS
from reducer.dialects.onnx_nodes import NONE
from reducer.ir import Op, Value, literals, shapes

MAX_RUN_ELEMENTS = 1 << 20  # The reference implementation is not run on larger tensors.
# A run is stopped after this many function calls. An implementation checks its operands first, and
# after that it only loops.
MAX_RUN_CALLS = 20_000
_ERROR_BOILERPLATE = re.compile(
    r"\[\w+Error\] ?|\(op_type:[^)]*\):? ?|Node ?\([^)]*\):? ?|==> Context:(?s:.*)"
)


class _NoShapes(Enum):
    """Why a run of the reference implementation gave no result shapes."""

    UNFINISHED = auto()
    FAILS = auto()
    FAILS_ON_GUESSED_SIZES = auto()  # Other values for the op's dynamic sizes might work.


def _to_node_with_default_names(op: Op) -> onnx.NodeProto:
    inputs, outputs = range(len(op.operands)), range(len(op.results))
    return onnx_nodes.to_node(op, [f"in{n}" for n in inputs], [f"out{n}" for n in outputs])


def infer_result_types(op: Op) -> list[str] | None:
    schema, opsets = onnx_nodes.get_schema(op), onnx_nodes.get_opset_versions(op)
    if schema is None or op.regions:
        return None
    try:
        node = _to_node_with_default_names(op)
        operands = {
            name: value for name, value in zip(node.input, op.operands, strict=True) if name
        }
        types = {name: onnx_nodes.to_onnx_type(value.type) for name, value in operands.items()}
    except UnconvertibleError:
        return None
    arrays = {
        name: onnx_nodes.read_constant_array(value, MAX_SHAPE_ELEMENTS)
        for name, value in operands.items()
    }
    data = [numpy_helper.from_array(a, name) for name, a in arrays.items() if a is not None]
    graph = helper.make_graph(
        [node], "op", [helper.make_value_info(*pair) for pair in types.items()], [], data
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()]
    )
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, opsets
    try:
        if not schema.deprecated:
            onnx.checker.check_node(node, context)
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise IllFormed(
            _ERROR_BOILERPLATE.sub("", str(error)).removeprefix("Inference error(s): ")
        ) from None
    inferred_types = {info.name: info.type for info in inferred.graph.value_info}
    return [
        _to_torch_type(inferred_types.get(name), value)
        for name, value in zip(node.output, op.results, strict=True)
    ]


def _to_torch_type(inferred: onnx.TypeProto | None, value: Value) -> str:
    """Spells an inferred type as a torch type. One without a known rank gets a placeholder."""
    if inferred is None:
        return NONE if value.type == NONE else ""
    tensor = inferred.tensor_type
    if not tensor.HasField("shape"):
        return f"unranked {tensor.elem_type}"
    declared = shapes.parse_shaped_type(value.type)
    names = [*([declared.element_type] if declared else []), *reversed(literals.DTYPES)]
    codes = ((name, _find_onnx_data_type(name)) for name in names)
    element = next((name for name, code in codes if code == tensor.elem_type), "unk")
    sizes = (
        str(dimension.dim_value) if dimension.HasField("dim_value") else "?"
        for dimension in tensor.shape.dim
    )
    if any(dimension.dim_value < 0 for dimension in tensor.shape.dim):
        raise IllFormed("a size of its result would be negative")
    return f"{shapes.VALUE_TENSOR}<[{','.join(sizes)}],{element}>"


def _find_onnx_data_type(element: str) -> int | None:
    try:
        return onnx_nodes.get_onnx_data_type(element)
    except UnconvertibleError:
        return None


def is_random(op: Op) -> bool | None:
    """A schema has a `seed` if its op draws numbers, though perhaps only in its training mode."""
    schema = onnx_nodes.get_schema(op)
    if schema is None or "seed" not in schema.attributes:
        return None
    names = [parameter.name for parameter in schema.inputs]
    if "training_mode" not in names:
        return True
    modes = [value for value in op.operands[names.index("training_mode") :] if value.type != NONE]
    return any(
        (mode := onnx_nodes.read_constant_array(value)) is None or bool(mode.any())
        for value in modes
    )


def fold(op: Op, operands: list[str]) -> str | None:
    """Runs the reference implementation. Returns None unless that gives the declared type."""
    from onnx.reference import ReferenceEvaluator  # Imported late, since it loads every op.

    arrays = [literals.parse_dense_attribute(text, MAX_SHAPE_ELEMENTS) for text in operands]
    declared = shapes.parse_shaped_type(op.results[0].type)
    if declared is None or is_random(op) or any(array is None for array in arrays):
        return None
    try:
        node = _to_node_with_default_names(op)
        evaluator = ReferenceEvaluator(node, opsets=onnx_nodes.get_opset_versions(op))
        with np.errstate(all="raise"):
            result = np.asarray(
                _run_with_call_limit(evaluator, dict(zip(node.input, arrays, strict=True)))[0]
            )
    except Exception, _CallLimitExceeded:  # A bad operand may cause any kind of exception.
        return None
    if result.shape != declared.shape or result.dtype != literals.DTYPES.get(declared.element_type):
        return None
    return literals.format_dense_integers(
        result, shapes.format_tensor_type(declared.shape, declared.element_type)
    )


def is_valid_op_change(old: Op, new: Op) -> bool:
    """Whether the reference implementation accepts the change from `old` to `new`.

    This is needed because shape inference skips many of ONNX's rules.
    """
    has_same_types = [v.type for v in old.operands] == [v.type for v in new.operands]
    after = _compute_reference_result_shapes(new)
    if has_same_types and not _are_result_shapes_inferable(new):
        # Only a run can show that a changed attribute does not affect the result's shape.
        dropped = (text for key, text in old.attributes.items() if new.get(key) != text)
        is_harmless = all(text[0] == '"' or text.endswith("f32") for text in dropped)
        if not is_harmless and not (
            isinstance(after, list) and after == _compute_reference_result_shapes(old)
        ):
            return False
    if isinstance(after, list):
        declared = [
            shaped.shape if (shaped := shapes.parse_shaped_type(v.type)) else None
            for v in new.results
        ]
        # Compare shapes only if inference fixes them. Otherwise they may depend on the dummy data.
        pairs = zip(declared, after, strict=False) if _are_result_shapes_inferable(new) else ()
        return all(
            expected is None or None in expected or expected == actual for expected, actual in pairs
        ) or not _is_consistent_with_reference_run(old)
    if after is _NoShapes.FAILS_ON_GUESSED_SIZES:
        return not isinstance(_compute_reference_result_shapes(old), list)
    return after is _NoShapes.UNFINISHED or _compute_reference_result_shapes(old) is _NoShapes.FAILS


def _is_consistent_with_reference_run(op: Op) -> bool:
    """Whether a run of the op gives its declared result shapes, or at least proves no fault."""
    actual = _compute_reference_result_shapes(op)
    declared = [
        shaped.shape for value in op.results if (shaped := shapes.parse_shaped_type(value.type))
    ]
    return actual == declared if isinstance(actual, list) else actual is not _NoShapes.FAILS


def _are_result_shapes_inferable(op: Op) -> bool:
    pairs = zip(infer_result_types(op) or (), op.results, strict=False)
    return all(
        (inferred := shapes.parse_shaped_type(type))
        and (None not in inferred.shape or "?" in value.type)
        for type, value in pairs
        if shapes.parse_shaped_type(value.type)
    )


class _CallLimitExceeded(BaseException):
    pass


def _compute_reference_result_shapes(op: Op) -> list[shapes.Shape] | _NoShapes:
    """Runs the op on dummy data. Returns the shapes of its results, or why there are none."""
    from onnx.reference import ReferenceEvaluator  # Imported late, since it loads every op.

    shaped = [shapes.parse_shaped_type(value.type) for value in op.operands if value.type != NONE]
    if not all(
        operand_type and operand_type.element_type in literals.DTYPES for operand_type in shaped
    ):
        return _NoShapes.UNFINISHED
    sizes = sorted(
        {size for operand_type in shaped if operand_type for size in operand_type.shape if size}
        | {2}
    )
    is_dynamic = any(operand_type and operand_type.element_count is None for operand_type in shaped)
    node = _to_node_with_default_names(op)
    for size in sizes[-4:] if is_dynamic else sizes[:1]:
        for fill in (1, 0):  # 1 is valid as a count or a step, and 0 as an index.
            pairs = zip(node.input, op.operands, strict=True)
            feeds = {name: _create_dummy_array(value, size, fill) for name, value in pairs if name}
            if any(array is None for array in feeds.values()):
                return _NoShapes.UNFINISHED
            try:
                evaluator = ReferenceEvaluator(node, opsets=onnx_nodes.get_opset_versions(op))
                return [np.shape(result) for result in _run_with_call_limit(evaluator, feeds)]
            except _CallLimitExceeded, NotImplementedError, ImportError:
                return _NoShapes.UNFINISHED
            except Exception:  # A bad operand may cause any kind of exception.
                continue
    return _NoShapes.FAILS_ON_GUESSED_SIZES if is_dynamic else _NoShapes.FAILS


def _create_dummy_array(value: Value, dynamic_size: int, fill: int) -> literals.Array | None:
    shaped = shapes.parse_shaped_type(value.type)
    assert shaped
    sizes = tuple(dynamic_size if size is None else size for size in shaped.shape)
    if (shapes.compute_element_count(sizes) or 0) > MAX_RUN_ELEMENTS:
        return None
    data = onnx_nodes.read_constant_array(value, MAX_SHAPE_ELEMENTS)
    is_float = shapes.is_float(shaped.element_type)
    return (
        np.full(sizes, is_float or fill, literals.DTYPES[shaped.element_type])
        if data is None
        else data
    )


def _run_with_call_limit(evaluator: Any, feeds: dict[str, Any]) -> Any:
    """Runs the evaluator, and raises `_CallLimitExceeded` after `MAX_RUN_CALLS` function calls.

    The limit counts calls, not seconds, so that the answer is the same on every machine.
    """
    remaining_calls = MAX_RUN_CALLS

    def count_call(*_: object) -> None:
        nonlocal remaining_calls
        if (remaining_calls := remaining_calls - 1) < 0:
            raise _CallLimitExceeded

    profiler = sys.getprofile()
    with warnings.catch_warnings(action="ignore"):
        sys.setprofile(count_call)
        try:
            return evaluator.run(None, feeds)
        finally:
            sys.setprofile(profiler)
