"""Changes a function's arguments and results, along with attributes such as `arg_attrs`."""

from collections.abc import Sequence

from reducer.dialects import queries
from reducer.ir import Op, Program, Value, syntax
from reducer.ir.nodes import SIGNATURES

SEGMENTS = "operandSegmentSizes"


def has_editable_signature(function: Op) -> bool:
    """Whether mreduce can change the function's signature.

    The function needs a body, and a dialect that can rewrite its type. It must be nested only in
    modules, and not be a device kernel, whose caller is fixed.
    """
    return (
        function.is_function
        and bool(function.regions[0])
        and queries.get_dialect(function).get_signature(function) is not None
        and all(map(queries.is_module, function.iter_ancestors()))
        and not queries.is_in_device_kernel(function)
    )


def is_editable_entry_point(function: Op, program: Program) -> bool:
    """Whether the function's signature can be changed and nothing in the program refers to it."""
    return has_editable_signature(function) and not program.get_symbol_users(function)


def list_return_ops(function: Op) -> list[Op]:
    last_ops = (block.ops[-1] for block in function.regions[0] if block.ops)
    return [op for op in last_ops if op.name.endswith((".return", ".output"))]


def add_argument(function: Op, replaced: Value) -> Value:
    """Appends an argument to replace the value `replaced`.

    The argument takes over the value's uid, so that data captured for the value still applies.
    """
    entry = function.regions[0][0]
    argument = Value(replaced.type, entry, replaced.uid)
    argument.location = replaced.op.location if replaced.op else replaced.location
    entry.arguments.append(argument)
    return argument


def keep_only_arguments(function: Op, kept_indices: Sequence[int]) -> None:
    entry = function.regions[0][0]
    entry.arguments = [entry.arguments[index] for index in kept_indices]
    _filter_array_attribute(function, "arg_attrs", kept_indices, "{}")
    if tied := function.get(_get_tied_operands_attribute_name(function)):
        moved = [
            kept_indices.index(i) if i in kept_indices else -1 for i in syntax.parse_integers(tied)
        ]
        function.set(
            _get_tied_operands_attribute_name(function),
            f"[{', '.join(f'{i} : index' for i in moved)}]",
        )


def keep_only_results(function: Op, kept_indices: Sequence[int]) -> None:
    for op in list_return_ops(function):
        op.operands = [op.operands[index] for index in kept_indices]
    _filter_array_attribute(function, "res_attrs", kept_indices, "{}")
    _filter_array_attribute(
        function, _get_tied_operands_attribute_name(function), kept_indices, "-1 : index"
    )


def keep_only_call_operands(call: Op, kept_indices: Sequence[int]) -> None:
    call.operands = [call.operands[index] for index in kept_indices]
    _filter_array_attribute(call, "arg_attrs", kept_indices, "{}")
    call.unset(_get_tied_operands_attribute_name(call))


def keep_only_call_results(call: Op, kept_indices: Sequence[int]) -> None:
    call.results = [call.results[index] for index in kept_indices]
    _filter_array_attribute(call, "res_attrs", kept_indices, "{}")
    _filter_array_attribute(
        call, _get_tied_operands_attribute_name(call), kept_indices, "-1 : index"
    )


def get_body_argument_and_return_types(function: Op) -> tuple[list[str], list[str] | None]:
    """The types of the body's arguments and of its returned values (None if it never returns)."""
    inputs = [argument.type for argument in function.regions[0][0].arguments]
    returns = list_return_ops(function)
    return inputs, [value.type for value in returns[0].operands] if returns else None


def snapshot_signature(function: Op) -> object:
    """A snapshot of the body's types and the signature.

    If it changes, call `update_signature_from_body`.
    """
    return get_body_argument_and_return_types(function), *map(
        function.get, (*SIGNATURES, "arg_attrs", "res_attrs")
    )


def update_signature_from_body(function: Op) -> None:
    """Updates the function's type, and attributes such as `arg_attrs`, to match its body."""
    inputs, results = get_body_argument_and_return_types(function)
    dialect = queries.get_dialect(function)
    if results is None:
        results = (dialect.get_signature(function) or ([], []))[1]
    dialect.set_signature(function, inputs, results)
    _filter_array_attribute(function, "arg_attrs", range(len(inputs)), "{}")
    _filter_array_attribute(function, "res_attrs", range(len(results)), "{}")
    _filter_array_attribute(
        function, _get_tied_operands_attribute_name(function), range(len(results)), "-1 : index"
    )


def _get_tied_operands_attribute_name(op: Op) -> str:
    return queries.get_dialect(op).tie_attribute


def _filter_array_attribute(op: Op, name: str, kept_indices: Sequence[int], default: str) -> None:
    """Keeps the items at `kept_indices` of an array attribute, or unsets it if all would be
    `default`.
    """
    if (array := op.get(name)) is None:
        return
    items = syntax.split_bracketed_list(array)
    items = [items[index] if index < len(items) else default for index in kept_indices]
    if set(items) <= {default}:
        op.unset(name)
    else:
        op.set(name, f"[{', '.join(items)}]")


def get_operand_segment_sizes(op: Op) -> list[int]:
    return syntax.parse_integers(op.get(SEGMENTS) or "")


def set_operand_segment_sizes(op: Op, sizes: list[int]) -> None:
    op.set(SEGMENTS, f"array<i32: {', '.join(map(str, sizes))}>")


def drop_operand(op: Op, index: int) -> None:
    sizes, end = get_operand_segment_sizes(op), 0
    del op.operands[index]
    for segment, size in enumerate(sizes):
        end += size
        if index < end:
            sizes[segment] -= 1
            set_operand_segment_sizes(op, sizes)
            return
