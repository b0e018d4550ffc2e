"""Finds the op where a wrong value first appears, and describes it."""

from collections.abc import Callable, Iterator, Mapping

from interestingness.failures.numeric import Tensor
from reducer.dialects import queries
from reducer.edits import signature
from reducer.finding import Origin
from reducer.ir import Op, Program, Value, locations

MAX_PRODUCER_DEPTH = 3
MAX_DESCRIBED_OPS = 6


def _iter_external_operands(op: Op) -> Iterator[Value]:
    """Yields the op's operands, with the values that its regions capture and those inside lists."""
    for inner in op.walk():
        for value in inner.operands:
            if value.op and value.op.operands and queries.is_compile_time_type(value.type):
                yield from _iter_external_operands(value.op)
            elif not any(outer is op for outer in _list_enclosing_ops(value)):
                yield value


def _list_enclosing_ops(value: Value) -> list[Op]:
    owner = value.owner if isinstance(value.owner, Op) else value.owner.parent
    return [*([] if value.op else [owner]), *owner.iter_ancestors()]


def find_ops_feeding_mismatch(
    program: Program, entry: Op, is_wrong: Callable[[Value], bool]
) -> list[Op]:
    """Returns the wrong ops that feed a wrong result, in order. A NaN masked later is harmless."""
    pending = [value for op in signature.list_return_ops(entry) for value in op.operands]
    wrong: set[Op] = set()
    while pending:
        value = pending.pop()
        if value.op and value.op not in wrong and is_wrong(value):
            wrong.add(value.op)
            pending += _iter_external_operands(value.op)
    return [op for op in program.ops if op in wrong]


def describe_op_and_producers(
    op: Op, program: Program, intermediates: Mapping[int, Tensor], input_name: str
) -> list[Origin]:
    """Describes the op, and then the few ops that lead to it, the nearest first."""
    ops, frontier = [op], [op]
    for _ in range(MAX_PRODUCER_DEPTH):
        producers = dict.fromkeys(
            value.op for user in frontier for value in _iter_external_operands(user)
        )
        frontier = [
            p for p in producers if p and not queries.is_value_source_op(p) and p not in ops
        ]
        ops += frontier
    return [
        _describe_op(member, program, intermediates, input_name)
        for member in ops[:MAX_DESCRIBED_OPS]
    ]


def _describe_op(
    op: Op, program: Program, intermediates: Mapping[int, Tensor], input_name: str
) -> Origin:
    same_label_ops = [
        other for other in program.ops if queries.get_label(other) == queries.get_label(op)
    ]
    result = next(
        (intermediates[value.uid] for value in op.results if value.uid in intermediates), None
    )
    return Origin(
        queries.get_label(op),
        same_label_ops.index(op) + 1,
        len(same_label_ops),
        locations.get_source_location(op, program, input_name),
        [
            intermediates[value.uid].format_range()
            for value in _iter_external_operands(op)
            if value.uid in intermediates
        ],
        result.format_range() if result else None,
    )
