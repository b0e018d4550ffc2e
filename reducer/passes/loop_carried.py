"""Drops a value that passes through an op's regions, such as one of a loop's `iter_args`.

The value appears as an operand, a block argument, a yielded value and a result.
A `CarriedValue` lists those occurrences, which are all removed together.
"""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import queries
from reducer.dialects.dialect import CarriedValue
from reducer.edits import signature
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Program


def drop_carried_values(program: Program) -> Iterator[Edit]:
    """Drop a loop-carried value, a result of an `if`, or a linalg operand with its map."""
    for op in program.ops:
        if op.blocks and all(block.ops for block in op.blocks) and not op.symbol:
            # Go from last to first, so that dropping one does not shift the indices of the rest.
            for carried in reversed(list(queries.get_dialect(op).iter_carried_values(op))):
                yield partial(_drop_carried_value, carried=carried)


def _drop_carried_value(draft: Draft, carried: CarriedValue) -> None:
    op = draft.op(carried.op)
    arguments = [draft.get_cloned_value(argument) for argument in carried.arguments]
    result = draft.get_cloned_value(carried.result) if carried.result else None
    yields = [(draft.op(terminator), index) for terminator, index in carried.yields]
    uses = yields + ([] if carried.operand_index is None else [(op, carried.operand_index)])
    if any(index >= len(user.operands) for user, index in uses):
        raise StaleEditError
    if carried.operand_index is not None:
        initial = op.operands[carried.operand_index]
        for value in filter(None, [*arguments, result]):
            if value.type == initial.type:
                draft.replace(value, initial)
        if maps := queries.get_indexing_maps(op):
            kept_maps = [text for i, text in enumerate(maps) if i != carried.operand_index]
            queries.set_indexing_maps(op, kept_maps)
    for user, index in uses:
        signature.drop_operand(user, index)
    op.results = [value for value in op.results if value is not result]
    for block in op.blocks:
        block.arguments = [value for value in block.arguments if value not in arguments]
