"""Removes ops. What is left is a subgraph of the user's own program."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits import signature
from reducer.edits.draft import Draft, Edit, EraseEdit, create_erase_edit
from reducer.ir import MODULE, Op, Program


def is_removable(op: Op, program: Program) -> bool:
    is_frame = op.symbol or op.name == MODULE or op.is_terminator
    if is_frame or not queries.is_outside_hidden_body(op):
        return False
    return not queries.is_value_source_op(op) or not any(map(program.users, op.results))


def is_directly_in_function_or_module(op: Op) -> bool:
    """Whether the op is directly in a function or a module, and not in a loop or the like."""
    return op.parent is not None and (op.parent.is_function or op.parent.name == MODULE)


def cut_ops(program: Program) -> Iterator[Edit]:
    """Remove the ops of function bodies; their results become arguments."""
    outer = {op for op in program.ops if op.regions and (op.is_function or op.name == MODULE)}
    for op in program.ops:
        if op.block and op.block.parent in outer and is_removable(op, program):
            yield EraseEdit((op,))


def cut_nested_ops(program: Program) -> Iterator[Edit]:
    """Remove the ops inside loops, branches and linalg bodies."""
    for op in program.ops:
        if op.parent and not is_directly_in_function_or_module(op) and is_removable(op, program):
            yield partial(Draft.erase, op=op)


def replace_ops_with_splats(program: Program) -> Iterator[Edit]:
    """Remove ops but keep every signature; their results become constants."""
    if not any(
        signature.is_editable_entry_point(function, program) for function in program.functions
    ):
        return  # Without an entry point, the other cuts have already used constants.
    for op in program.ops:
        if op.parent and is_removable(op, program):
            yield partial(_erase_keeping_signatures, op=op)


def _erase_keeping_signatures(draft: Draft, op: Op) -> None:
    draft.keeps_signatures = True
    draft.erase(op)


def drop_annotation_ops(program: Program) -> Iterator[Edit]:
    """Remove annotation ops, which only describe a value but make it look used."""
    if annotations := queries.find_ops_with_trait(Trait.ANNOTATION, program):
        yield create_erase_edit(annotations)
