"""Shortens the signatures of functions, together with their callers."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits import signature
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Op, Program, Value


def _iter_editable_functions_with_calls(program: Program) -> Iterator[tuple[Op, list[Op]]]:
    for function in program.functions:
        calls = program.get_symbol_users(function)
        is_only_called = all(Trait.CALL in queries.get_traits(call) for call in calls)
        if signature.has_editable_signature(function) and is_only_called:
            yield function, calls


def drop_unused_arguments(program: Program) -> Iterator[Edit]:
    """Remove the arguments that nothing uses."""
    for function, calls in _iter_editable_functions_with_calls(program):
        for argument in function.regions[0][0].arguments:
            if not program.users(argument):
                yield partial(_drop_argument, argument=argument, calls=calls)


def _drop_argument(draft: Draft, argument: Value, calls: list[Op]) -> None:
    if draft.keeps_signatures and not calls:
        raise StaleEditError
    argument = draft.get_cloned_value(argument)
    if isinstance(argument.owner, Op):
        raise StaleEditError
    kept_indices = [i for i, other in enumerate(argument.owner.arguments) if other is not argument]
    for call in [draft.op(call) for call in calls]:
        signature.keep_only_call_operands(call, kept_indices)
    signature.keep_only_arguments(argument.owner.parent, kept_indices)


def drop_function_results(program: Program) -> Iterator[Edit]:
    """Stop returning values, unless that would leave an op dead."""
    for function, calls in _iter_editable_functions_with_calls(program):
        returns = signature.list_return_ops(function)
        for index in reversed(range(len(returns[0].operands) if returns else 0)):
            is_unused = not any(program.users(call.results[index]) for call in calls)
            if is_unused and (calls or not _is_only_use_of_defining_op(returns[0], index, program)):
                value = returns[0].operands[index]
                yield partial(
                    _drop_result, return_op=returns[0], value=value, index=index, calls=calls
                )


def _is_only_use_of_defining_op(return_op: Op, index: int, program: Program) -> bool:
    """Whether only this returned value keeps its op alive.

    Without it the compiler would delete the op as dead, so a test would prove nothing.
    """
    op = return_op.operands[index].op
    if op is None or queries.is_value_source_op(op):
        return False
    is_repeated = any(value.op is op for value in return_op.operands[:index])
    users = {user for value in op.results for user in program.users(value)}
    return users == {return_op} and not is_repeated


def _drop_result(draft: Draft, return_op: Op, value: Value, index: int, calls: list[Op]) -> None:
    return_op, value = draft.op(return_op), draft.get_cloned_value(value)
    is_at_index = return_op.operands[index : index + 1] == [value]
    if (draft.keeps_signatures and not calls) or not is_at_index or not return_op.parent:
        raise StaleEditError
    kept_indices = [i for i in range(len(return_op.operands)) if i != index]
    for call in [draft.op(call) for call in calls]:
        signature.keep_only_call_results(call, kept_indices)
    signature.keep_only_results(return_op.parent, kept_indices)
    if value.op:
        draft.dead_ends.add(value.op)


def merge_same_type_arguments(program: Program) -> Iterator[Edit]:
    """Use one argument in place of another of the same type."""
    for function, calls in _iter_editable_functions_with_calls(program):
        first_of_type: dict[str, Value] = {}
        for argument in function.regions[0][0].arguments if not calls else ():
            first = first_of_type.setdefault(argument.type, argument)
            if first is not argument:
                yield partial(Draft.replace, old=argument, new=first)
