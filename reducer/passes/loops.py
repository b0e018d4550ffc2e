"""Drops the loops of a loop nest that run only once, and the operand axes that they index."""

import re
from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Op, Program, Value, references, shapes, syntax

_MAP = re.compile(r"affine_map<\((.*?)\) -> (\(.*\))>")


def drop_unit_loops(program: Program) -> Iterator[Edit]:
    """Drop the loops of one iteration from a loop nest whose operands nothing else uses."""
    nests = [op for op in program.ops if Trait.LOOP_NEST in queries.get_traits(op)]
    for op in nests:
        has_private_operands = all(
            _can_change_type(v, program) and set(program.users(v)) == {op} for v in op.operands
        )
        maps = [_MAP.fullmatch(text) for text in queries.get_indexing_maps(op)]
        uses_index = any(Trait.LOOP_INDEX in queries.get_traits(inner) for inner in op.walk())
        # An op that makes a tensor of the result would keep its old shape, and so be invalid.
        user_results = [
            v for result in op.results for user in program.users(result) for v in user.results
        ]
        if (
            not has_private_operands
            or uses_index
            or not all(maps)
            or any(shapes.parse_shaped_type(v.type) for v in user_results)
        ):
            continue
        loops = range(len(queries.get_iterator_types(op)))
        units = [
            loop for loop in loops if _is_unit_loop(op, _parse_indexing_map_results(op), f"d{loop}")
        ]
        if len(units) > 1:
            yield partial(_drop_loops, op=op, loops=units)
        for loop in units:
            yield partial(_drop_loops, op=op, loops=[loop])


def _parse_indexing_map_results(op: Op) -> list[list[str]]:
    maps = map(_MAP.fullmatch, queries.get_indexing_maps(op))
    return [syntax.split_bracketed_list(match[2]) for match in maps if match]


def _drop_loops(draft: Draft, op: Op, loops: list[int]) -> None:
    for loop in reversed(loops):
        _drop_iteration_dimension(draft, draft.op(op), loop)


def _can_change_type(value: Value, program: Program) -> bool:
    """Whether the value's type is free to change: it is a constant, or an entry's argument."""
    if value.op:
        return queries.is_constant(value.op)
    parent = value.owner.parent
    is_called = any(target is parent for _, _, target in references.list_references(program))
    return parent is not None and parent.is_function and not is_called


def _is_unit_loop(op: Op, results: list[list[str]], name: str) -> bool:
    return all(
        expression == name and size == 1
        for value, expressions in zip(op.operands, results, strict=False)
        for shape in shapes.parse_shapes(value.type)
        for expression, size in zip(expressions, shape, strict=False)
        if re.search(rf"\b{name}\b", expression)
    )


def _drop_iteration_dimension(draft: Draft, op: Op, loop: int) -> None:
    iterators, results = queries.get_iterator_types(op), _parse_indexing_map_results(op)
    del iterators[loop]
    loops = ", ".join(f"d{index}" for index in range(len(iterators)))
    maps = []
    axes: dict[Value, list[int]] = {}
    for value, expressions in zip(op.operands, results, strict=False):
        kept_axes = [axis for axis, text in enumerate(expressions) if text != f"d{loop}"]
        if value not in axes:
            _retype_to_kept_axes(value, kept_axes)
        if len(axes.setdefault(value, kept_axes)) != len(kept_axes):  # It is an operand twice.
            raise StaleEditError
        text = ", ".join(expressions[axis] for axis in kept_axes)
        text = re.sub(r"d(\d+)", lambda d: f"d{int(d[1]) - (int(d[1]) > loop)}", text)
        maps.append(f"affine_map<({loops}) -> ({text})>")
    for result, init in zip(reversed(op.results), reversed(op.operands), strict=False):
        result.type = init.type
        _keep_extract_indices_for_axes(draft, result, axes[init])
    queries.set_indexing_maps(op, maps)
    queries.set_iterator_types(op, iterators)


def _retype_to_kept_axes(value: Value, axes: list[int]) -> None:
    value.type = shapes.map_shapes(value.type, partial(_select_axes, axes=axes))
    if value.op and (key := queries.get_value_attribute_name(value.op)):
        data = (value.op.get(key) or "").rpartition(" : ")[0]
        if "[" in data or '"' in data:  # Only a splat fits any rank.
            raise StaleEditError
        value.op.set(key, f"{data} : {value.type}")


def _keep_extract_indices_for_axes(draft: Draft, tensor: Value, axes: list[int]) -> None:
    """Leaves each op that takes one element of the tensor only the indices of these axes."""
    for user in draft.base.users(tensor):
        indices = draft.op(user).operands[1:]
        is_scalar = len(user.results) == 1 and not shapes.parse_shaped_type(user.results[0].type)
        if is_scalar and len(indices) > len(axes) and all(v.type == "index" for v in indices):
            draft.op(user).operands[1:] = [indices[axis] for axis in axes]


def _select_axes(shape: shapes.Shape, axes: list[int]) -> shapes.Shape:
    return tuple(shape[axis] for axis in axes)
