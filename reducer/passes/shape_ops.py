"""Folds the chains of small integer ops with which exported models compute shapes."""

from collections.abc import Iterator, Mapping
from functools import partial

from reducer.dialects import queries
from reducer.dialects.op_checker import OpChecker
from reducer.edits.draft import Draft, Edit
from reducer.ir import Program, Value


def fold_shape_ops(op_checker: OpChecker, program: Program) -> Iterator[Edit]:
    """Replace ops that compute shapes from constants with the constants that they give."""
    folded = op_checker.compute_folded_values(program)
    for value in folded:
        yield partial(_fold_value, value=value, folded=folded)


def _fold_value(draft: Draft, value: Value, folded: Mapping[Value, str]) -> None:
    """A producer that has other users stays as it is, since the failure may need it there."""
    assert value.op
    op = draft.op(value.op)
    constant = queries.get_dialect(op).create_folded_constant(value.type, folded[value])
    draft.insert_before(op, [constant])
    draft.created_ops.add(constant)
    draft.replace(value, constant.results[0])
    draft.erase(op)
    erased = [value.op]
    for source in (operand for user in erased for operand in user.operands):
        if source in folded and source.op and not draft.is_erased(source.op):
            if all(map(draft.is_erased, draft.base.users(source))):
                draft.erase(source.op)
                erased.append(source.op)
