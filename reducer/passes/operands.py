"""Drops optional operands and results, and shortens variadic ones."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import queries
from reducer.edits import signature
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Op, Program, Value, references, shapes

LONG_GROUP_SIZE = 12  # operands


def drop_optional_operands_and_results(program: Program) -> Iterator[Edit]:
    """Drop optional operands, and optional results that nothing uses."""
    # These ops call or launch other code, so their operands must match its arguments.
    launches = {
        user for user, key, target in references.list_references(program) if key and target.regions
    }
    for op in filter(queries.is_outside_hidden_body, program.ops):
        dialect = queries.get_dialect(op)
        if dialect.has_optional_last_operand(op):
            yield from _iter_trailing_operand_drops(op, len(op.operands), len(op.operands))
        if dialect.has_optional_last_result(op) and not program.users(op.results[-1]):
            yield partial(_drop_last_result, op=op)
        if dialect.find_omittable_operand(op):
            yield partial(_replace_optional_operand_with_none, op=op)
        is_plain = not (op.successors or op.regions or op in launches)
        if is_plain and not queries.has_mixed_static_dynamic_operands(op):
            # The text does not say which segments are optional, so the verifier decides.
            end = 0
            for position, size in enumerate(signature.get_operand_segment_sizes(op)):
                end += size
                if size and (end > 1 or dialect.has_optional_first_operand):
                    is_offset = position == 0 and size == 1
                    if is_offset or not _is_segment_length_fixed_by_shape(
                        op, op.operands[end - size : end]
                    ):
                        yield from _iter_trailing_operand_drops(op, end, size)


def _iter_trailing_operand_drops(op: Op, end: int, size: int) -> Iterator[Edit]:
    """Yields an edit to drop the last of a group of `size` operands that ends before `end`.

    For a long group, it yields one for each operand past the first `LONG_GROUP_SIZE`, from last to
    first, so that the search can apply many together.
    """
    for index in range(end - 1, end - 1 - max(1, size - LONG_GROUP_SIZE), -1):
        yield partial(_drop_operand, op=op, index=index)


def _is_segment_length_fixed_by_shape(op: Op, segment: list[Value]) -> bool:
    """Whether the segment may hold one index for each axis, or one size for each `?`.

    Such a segment must keep its length, and few verifiers check that.
    """
    op_shapes = [
        shape for v in (*op.operands, *op.results) for shape in shapes.parse_shapes(v.type)
    ]
    counts = {*map(len, op_shapes), *(shape.count(None) for shape in op_shapes)}
    if len(segment) == 1 and queries.get_dialect(op).has_optional_first_operand:
        counts = {shape.count(None) for shape in op_shapes}
    is_counted = len(segment) in counts or any(None in shape for shape in op_shapes)
    return is_counted and all(value.type == "index" for value in segment)


def _drop_operand(draft: Draft, op: Op, index: int) -> None:
    op = draft.op(op)
    if index >= len(op.operands):
        raise StaleEditError
    signature.drop_operand(op, index)


def _drop_last_result(draft: Draft, op: Op) -> None:
    draft.op(op).results.pop()


def _replace_optional_operand_with_none(draft: Draft, op: Op) -> None:
    op = draft.op(op)
    if not op.block or not (absent := queries.get_dialect(op).find_omittable_operand(op)):
        raise StaleEditError
    index, new = absent
    earlier = op.block.ops[: op.block.ops.index(op)]
    constant = next((other for other in earlier if other.name == new.name), new)
    if constant is new:
        draft.insert_before(op, [new])
    op.operands[index] = constant.results[0]


def drop_concat_and_list_items(program: Program) -> Iterator[Edit]:
    """Concatenate fewer tensors, and drop an item from lists that run in parallel."""
    for op in program.ops:
        lists = queries.get_dialect(op).get_parallel_list_ops(op)
        if lists and len(lists[0].operands) > 1:
            for index in range(-len(lists[0].operands), 0):
                yield partial(_drop_operand_from_list_ops, lists=lists, index=index)
        list_op, axis = queries.get_dialect(op).get_concat_inputs_op_and_axis(op) or (None, 0)
        # The result's shape changes, so each user must be a return or an op whose result types can
        # be inferred.
        if (
            list_op
            and len(list_op.operands) > 1
            and _users_accept_type_change(op.results[0], program)
        ):
            # A negative index stays valid when earlier operands are dropped.
            for index, part in enumerate(list_op.operands, -len(list_op.operands)):
                if _get_concat_type_without_operand(op.results[0], part, axis):
                    yield partial(
                        _drop_concat_operand, op=op, list_op=list_op, index=index, axis=axis
                    )


def _users_accept_type_change(value: Value, program: Program) -> bool:
    returns = [
        return_op
        for function in program.functions
        for return_op in signature.list_return_ops(function)
    ]
    return all(
        user in returns or queries.get_dialect(user).uses_type_inference(user)
        for user in program.users(value)
    )


def _get_concat_type_without_operand(result: Value, operand: Value, axis: int) -> str | None:
    """The type of the concatenation `result` once `operand` is dropped, or None if unknown."""
    total, part = shapes.parse_shaped_type(result.type), shapes.parse_shaped_type(operand.type)
    if not total or not part or len(total.shape) != len(part.shape) or not total.shape:
        return None
    sizes = list(total.shape)
    size, part_size = sizes[axis], part.shape[axis]
    if size is not None and part_size is not None and size < part_size:  # The input is ill formed.
        return None
    sizes[axis] = None if size is None or part_size is None else size - part_size
    return shapes.map_shapes(result.type, lambda _: tuple(sizes))


def _drop_operand_from_list_ops(draft: Draft, lists: list[Op], index: int) -> None:
    for op in map(draft.op, lists):
        if len(op.operands) < max(2, -index):
            raise StaleEditError
        signature.drop_operand(op, len(op.operands) + index)


def _drop_concat_operand(draft: Draft, op: Op, list_op: Op, index: int, axis: int) -> None:
    result, parts = draft.op(op).results[0], draft.op(list_op).operands
    if len(parts) < -index or not (
        type := _get_concat_type_without_operand(result, parts[index], axis)
    ):
        raise StaleEditError
    _drop_operand_from_list_ops(draft, [list_op], index)
    result.type = type
