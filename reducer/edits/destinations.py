"""Keeps an op from writing two of its results into one argument.

The compiler would have to copy that tensor first, and the copy can fail by itself. A result that
depends on it may stay broken after the real fix.
"""

from reducer.dialects import queries
from reducer.ir import Program


def has_no_new_shared_destination(base: Program, edited: Program) -> bool:
    sharing = _find_uids_with_shared_destination(edited)
    return not sharing or sharing <= _find_uids_with_shared_destination(base)


def _find_uids_with_shared_destination(program: Program) -> set[int]:
    """The uids of the ops that have one block argument among their destinations twice."""
    uids = set()
    for op in program.ops:
        if len(op.results) > 1:
            arguments = [
                value
                for value in queries.get_dialect(op).list_destination_operands(op)
                if not value.op
            ]
            if len(set(arguments)) < len(arguments):
                uids.add(op.uid)
    return uids
