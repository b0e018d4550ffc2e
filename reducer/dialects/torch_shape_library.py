"""Infers a torch op's result shapes with the shape library in the user's opt tool."""

from reducer.dialects.dialect import IllFormed, PassRunner
from reducer.ir import MODULE, Block, Op, Program, Value, shapes, syntax

_COMPILE_TIME = ("torch.constant.", "torch.prim.ListConstruct", "torch.derefine")
_PASSES = (
    "--torch-reify-shape-calculations", "--inline", "--symbol-dce",
    *["--torch-simplify-shape-calculations", "--canonicalize"] * 2,
)  # fmt: skip


def infer_result_types(op: Op, tool: PassRunner) -> list[str] | None:
    answer = None if op.regions else tool(_build_single_op_program(op), *_PASSES)
    if answer is None:
        return None
    calculation = next(
        (candidate for candidate in answer.ops if candidate.name == "torch.shape.calculate"), None
    )
    if calculation is None:
        return None
    shape_ops = calculation.regions[1][0].ops
    for raised in (
        shape_op for shape_op in shape_ops if shape_op.name == "torch.prim.RaiseException"
    ):
        text = raised.operands[0].op and raised.operands[0].op.get("value")
        reason = syntax.unquote(text or '""').removeprefix("AssertionError: ")
        raise IllFormed(reason or "its operands fail an assertion of its shape function")
    lists = [value.op for value in shape_ops[-1].operands]
    if len(lists) != len(op.results) or not all(
        candidate and "List" in candidate.name for candidate in lists
    ):
        return None
    result_shapes = [
        tuple(map(_get_constant_size, candidate.operands)) for candidate in lists if candidate
    ]
    if any(size is not None and size < 0 for shape in result_shapes for size in shape):
        raise IllFormed("a size of its result would be negative")
    return [
        shapes.with_shape(v.type, shape) for v, shape in zip(op.results, result_shapes, strict=True)
    ]


def _get_constant_size(value: Value) -> int | None:
    is_constant = value.op and value.op.name == "torch.constant.int"
    return (
        syntax.parse_integers(value.op.get("value") or "")[0] if value.op and is_constant else None
    )


def _build_single_op_program(op: Op) -> Program:
    """Builds a function of just the op and its compile-time operands, with unranked results."""
    module, function = Op(MODULE), Op("func.func")
    body = Block(function)

    def map_operand(value: Value) -> Value:
        source = value.op
        if (
            source
            and not shapes.parse_shaped_type(value.type)
            and source.name.startswith(_COMPILE_TIME)
        ):
            return clone_op(source, [value.type]).results[0]
        body.arguments.append(Value(value.type, body))
        return body.arguments[-1]

    def clone_op(original: Op, types: list[str]) -> Op:
        clone = Op(original.name, [map_operand(value) for value in original.operands], types)
        clone.attributes = original.all_attributes
        body.insert(len(body.ops), [clone])
        return clone

    shaped = [(value.type, shapes.parse_shaped_type(value.type)) for value in op.results]
    types = [
        f"{shaped_type.kind}<*,{shaped_type.element_type}>" if shaped_type else type
        for type, shaped_type in shaped
    ]
    results = clone_op(op, types).results
    body.insert(len(body.ops), [Op("func.return", results)])
    inputs = [value.type for value in body.arguments]
    signature = syntax.format_function_type(inputs, types)
    function.attributes = {"sym_name": '"f"', "function_type": signature}
    function.regions, module.regions = [[body]], [[Block(module)]]
    module.blocks[0].insert(0, [function])
    return Program(module)
