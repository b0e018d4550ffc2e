"""Removes an op from the middle of a chain, by giving its users another value."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Op, Program, Value, shapes
from reducer.passes import cut

MAX_TRIED_OPERANDS = 8  # At most this many operands of an op are tried in place of its result.
MAX_EARLIER_VALUES = 2  # This many are tried for each op. More rarely help, and each costs a test.


def _iter_ops_with_one_used_result(program: Program) -> Iterator[tuple[Op, Value]]:
    """Yields each op that has exactly one used result, with that result."""
    for op in program.ops:
        used = [value for value in op.results if program.users(value)]
        # A constant directly in a function body is better turned into an argument.
        is_liftable = queries.is_constant(op) and cut.is_directly_in_function_or_module(op)
        if len(used) == 1 and queries.is_outside_hidden_body(op) and not is_liftable:
            yield op, used[0]


def bypass_ops(program: Program) -> Iterator[Edit]:
    """Let the users of an op read one of its operands instead."""
    for op, result in _iter_ops_with_one_used_result(program):
        if not queries.must_stay_constant(result, program):
            same_type_values = [
                value for value in dict.fromkeys(op.operands) if value.type == result.type
            ]
            for operand in reversed(same_type_values[:MAX_TRIED_OPERANDS]):
                yield partial(_replace_result_and_erase_dead_ops, result=result, source=operand)


def replace_with_earlier_values(program: Program) -> Iterator[Edit]:
    """Let the users of an op read an earlier value of the same type."""
    for op, result in _iter_ops_with_one_used_result(program):
        if not queries.must_stay_constant(result, program):
            operands = set(op.operands)
            earlier = [
                v
                for v in _iter_dominating_values(op)
                if v.type == result.type and v not in operands
            ]
            for value in earlier[:MAX_EARLIER_VALUES]:
                yield partial(_replace_result_and_erase_dead_ops, result=result, source=value)


def replace_captures_with_block_args(program: Program) -> Iterator[Edit]:
    """Let a region use its own block argument in place of a value from outside."""
    for value in program.values:
        blocks = {user.block for user in program.users(value)}
        block = blocks.pop() if len(blocks) == 1 else None
        owner = value.owner
        is_outer = (
            cut.is_directly_in_function_or_module(owner)
            if isinstance(owner, Op)
            else owner.parent.is_function
        )
        if (
            block
            and is_outer
            and not block.parent.is_function
            and queries.is_outside_hidden_body(block.ops[0])
        ):
            is_input = not value.op or queries.is_value_source_op(value.op)
            if is_input and not queries.must_stay_constant(value, program):
                same_type_values = [
                    argument for argument in block.arguments if argument.type == value.type
                ]
                for argument in dict.fromkeys([*same_type_values[:1], *same_type_values[-1:]]):
                    yield partial(Draft.replace, old=value, new=argument)


def _iter_dominating_values(op: Op) -> Iterator[Value]:
    """Yields the values that `op` could use, from its own block outwards.

    For each block, the arguments come first, then the results of earlier ops, the nearest first.
    """
    while op.block:
        yield from op.block.arguments
        for earlier in reversed(op.block.ops[: op.block.ops.index(op)]):
            yield from earlier.results
        op = op.block.parent
        if queries.is_isolated_from_above(op):
            return


def _replace_result_and_erase_dead_ops(draft: Draft, result: Value, source: Value) -> None:
    if result.op is None:
        raise StaleEditError
    op = draft.op(result.op)
    draft.replace(draft.get_cloned_value(result), draft.get_cloned_value(source))
    draft.erase(op)
    # Also erase the ops whose results only this op needed.
    pending = [value.op for value in result.op.operands if value is not source]
    erased = {result.op}
    while pending:
        producer = pending.pop()
        if producer is None or producer in erased or producer is source.op:
            continue
        if all(user in erased for value in producer.results for user in draft.base.users(value)):
            erased.add(producer)
            draft.erase(producer)
            pending += [value.op for value in producer.operands]


def bypass_producers_of_extracts(program: Program) -> Iterator[Edit]:
    """Remove the op before one that takes a single element, and take one of its operand's."""
    for op, result in _iter_ops_with_one_used_result(program):
        tensor = op.operands[0] if op.operands else None
        takes_element = tensor and all(value.type == "index" for value in op.operands[1:])
        if not tensor or not tensor.op or not takes_element or program.users(tensor) != [op]:
            continue
        for source in (
            tensor.op.operands[:MAX_TRIED_OPERANDS]
            if _is_tensor_with_element_type(tensor, result.type)
            else ()
        ):
            if _is_tensor_with_element_type(source, result.type):
                yield partial(_redirect_extract_to_source, op=op, source=source)


def _is_tensor_with_element_type(value: Value, element: str) -> bool:
    shaped = shapes.parse_shaped_type(value.type)
    return bool(shaped and shaped.kind == "tensor" and shaped.element_type == element)


def _redirect_extract_to_source(draft: Draft, op: Op, source: Value) -> None:
    clone, zero = draft.op(op), queries.create_constant("index", "0", op)
    if zero is None or op.operands[0].op is None:
        raise StaleEditError
    draft.insert_before(clone, [zero])
    draft.created_ops.add(zero)
    clone.operands = [
        draft.get_cloned_value(source),
        *zero.results * len(shapes.parse_dimension_sizes(source.type)),
    ]
    draft.erase(op.operands[0].op)


def fold_reshapes_into_producers(program: Program) -> Iterator[Edit]:
    """Remove a reshape or a slice, and let the pointwise op before it work on the new shape."""
    for op, result in _iter_ops_with_one_used_result(program):
        source = op.operands[0] if op.operands else None
        if not source or not source.op or len(program.users(source)) > 1:
            continue
        old, new = shapes.parse_shaped_type(source.type), shapes.parse_shaped_type(result.type)
        if (
            old
            and new
            and old != new
            and (old.kind, old.element_type) == (new.kind, new.element_type)
        ):
            inputs = [v for v in source.op.operands if not queries.is_compile_time_type(v.type)]
            is_pointwise = Trait.POINTWISE in queries.get_traits(source.op)
            if is_pointwise and all(shapes.parse_shaped_type(value.type) for value in inputs):
                yield partial(
                    _fold_reshape_into_producer, op=op, producer=source.op, shape=new.shape
                )


def _fold_reshape_into_producer(draft: Draft, op: Op, producer: Op, shape: shapes.Shape) -> None:
    op, producer = draft.op(op), draft.op(producer)
    draft.replace(op.results[0], producer.results[0])
    draft.erase(op)
    producer.results[0].type = op.results[0].type
    # No op defines these new values, so repair turns them into function arguments.
    producer.operands = [
        Value(shapes.map_shapes(value.type, lambda _: shape), op)
        if shapes.parse_shaped_type(value.type)
        else value
        for value in producer.operands
    ]
