"""Inlines calls."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits.draft import Draft, Edit
from reducer.ir import Op, Program
from reducer.ir.cloning import Cloner


def inline_calls(program: Program) -> Iterator[Edit]:
    """Replace the calls of a function with its body."""
    for callee in program.functions:
        calls = program.get_symbol_users(callee)
        is_recursive = any(callee in call.iter_ancestors() for call in calls)
        is_only_called = all(Trait.CALL in queries.get_traits(call) for call in calls)
        if calls and is_only_called and not is_recursive and len(callee.regions[0]) == 1:
            yield partial(_inline_callee, callee=callee, calls=calls)


def _inline_callee(draft: Draft, callee: Op, calls: list[Op]) -> None:
    callee = draft.op(callee)
    for call in [draft.op(call) for call in calls]:
        body = Cloner(keep_uids=False).clone(callee).regions[0][0]
        *ops, returning = body.ops
        draft.insert_before(call, ops)
        for old, new in zip(body.arguments, call.operands, strict=False):
            draft.replace(old, new)
        for old, new in zip(call.results, returning.operands, strict=False):
            draft.replace(old, new)
        draft.detach(call)
    draft.erase(callee)
