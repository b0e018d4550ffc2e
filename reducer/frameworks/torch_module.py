"""Converts a program of torch ops to the source of a `torch.nn.Module`."""

import math
from typing import Any, override

from reducer.dialects import queries, torch_checker
from reducer.dialects.dialect import UnconvertibleError
from reducer.frameworks.interpreter import Constants, needs_no_kernel
from reducer.ir import Op, Value, shapes

MAX_WRITTEN_ELEMENTS = 4096  # A constant with more elements is written only if it is a splat.
DYNAMIC_SIZE = 4
# The keys are the integers by which the torch dialect gives a dtype, memory format or layout.
_CODES = {
    "dtype": {
        0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32",
        7: "float64", 9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16",
    },
    "memory_format": {0: "contiguous_format", 1: "preserve_format", 2: "channels_last"},
    "layout": {0: "strided"},
}  # fmt: skip


class _Code(str):
    @override
    def __repr__(self) -> str:
        return str(self)


def generate_module_source(function: Op, weights: Constants) -> str:
    """Returns Python that defines `Model`, `example_inputs` and `dynamic_shapes` for export."""
    block = function.regions[0][0]
    names = {value: _Code(f"x{index}") for index, value in enumerate(block.arguments)}
    attributes, lines = [], []

    def get_name(value: Value) -> _Code:
        return names.setdefault(value, _Code(f"v{len(names) - len(block.arguments)}"))

    for op in block.ops[:-1]:
        if (data := weights.get(op.uid)) is not None:
            name = get_name(op.results[0])
            # Older importers turn a registered buffer into an argument, but not a plain attribute.
            attributes.append(f"self.{name} = {_format_tensor_constant(data, op.results[0])}")
            names[op.results[0]] = _Code(f"self.{name}")
        elif not needs_no_kernel(op):
            call = _format_torch_op_call(
                op, [torch_checker.to_python_argument(value, get_name) for value in op.operands]
            )
            lines.append(f"{', '.join(map(get_name, op.results)) or '_'} = {call}")
    results = [
        torch_checker.to_python_argument(value, get_name) for value in block.ops[-1].operands
    ]
    lines.append(f"return {', '.join(map(repr, results))}")
    constructor = []
    if attributes:
        constructor = [
            "def __init__(self):",
            *_indent_lines(["super().__init__()", *attributes]),
            "",
        ]
    forward = [
        f"def forward({', '.join(['self', *map(get_name, block.arguments)])}):",
        *_indent_lines(lines),
    ]
    inputs = [f"{_format_example_input(value)}," for value in block.arguments]
    sizes = [shapes.parse_dimension_sizes(value.type) for value in block.arguments]
    dynamic = [
        {a: _Code("torch.export.Dim.AUTO") for a, s in enumerate(row) if s is None} for row in sizes
    ]
    is_quantized = any("torch.ops.quantized_decomposed." in line for line in lines)
    imports = [f"import {torch_checker.QUANTIZED_OPS}", "", ""] if is_quantized else []
    return "\n".join([
        *imports, "class Model(torch.nn.Module):", *_indent_lines([*constructor, *forward]),
        "", "", "example_inputs = (", *_indent_lines(inputs), ")",
        f"dynamic_shapes = {tuple(dynamic) if any(dynamic) else None}", "",
    ])  # fmt: skip


def _indent_lines(lines: list[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]


def _format_torch_op_call(op: Op, arguments: list[Any]) -> str:
    operator, path = torch_checker.get_operator(op), torch_checker.get_operator_path(op)
    if op.regions or not all(map(str.isidentifier, path.split("."))):
        raise UnconvertibleError(f"PyTorch has no operator {queries.get_label(op)}")
    for index, parameter in enumerate(operator._schema.arguments[: len(arguments)]):
        if isinstance(code := arguments[index], int) and code in _CODES.get(parameter.name, {}):
            arguments[index] = _Code(f"torch.{_CODES[parameter.name][code]}")
    positional, keywords = torch_checker.split_positional_and_keyword_args(
        operator, arguments, "cpu"
    )
    argument_texts = [
        *map(_format_literal, positional),
        *(f"{key}={_format_literal(v)}" for key, v in keywords.items()),
    ]
    return f"torch.ops.{path}({', '.join(argument_texts)})"


def _format_literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_literal, value))}]"
    return (
        f"float('{value}')"
        if isinstance(value, float) and not math.isfinite(value)
        else repr(value)
    )


def _get_sizes_and_dtype_argument(value: Value) -> tuple[list[int], str]:
    shaped = shapes.parse_shaped_type(value.type)
    if not shaped or shaped.element_type not in torch_checker.DTYPES:
        raise UnconvertibleError(f"it has a value of type {value.type}")
    sizes = [DYNAMIC_SIZE if size is None else size for size in shaped.shape]
    return sizes, f"dtype=torch.{torch_checker.DTYPES[shaped.element_type]}"


def _format_example_input(value: Value) -> str:
    sizes, dtype = _get_sizes_and_dtype_argument(value)
    return f"torch.{'ones' if 'float' in dtype else 'zeros'}({sizes}, {dtype})"


def _format_tensor_constant(data: Any, value: Value) -> str:
    sizes, dtype = _get_sizes_and_dtype_argument(value)
    values = data.astype(float) if "float" in data.dtype.name else data
    if data.size and (values == values.flat[0]).all():
        return f"torch.full({sizes}, {_format_literal(values.flat[0].item())}, {dtype})"
    if data.size > MAX_WRITTEN_ELEMENTS:
        raise UnconvertibleError("it still has large weights")
    return f"torch.tensor({_format_literal(values.tolist())}, {dtype}).reshape({sizes})"
