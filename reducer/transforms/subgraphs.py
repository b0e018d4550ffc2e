"""Extracts a few ops of a model as a program of their own, or removes them from the model."""

import re
from collections.abc import Collection, Iterable
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits import repair, signature
from reducer.edits.draft import Draft, create_erase_edit
from reducer.ir import Block, Op, Program, Value, references, shapes
from reducer.passes import cut, symbols
from reducer.passes.constants import MAX_SMALL_ELEMENTS

# An extracted subgraph includes about this many ops that compute its sizes and axes.
MAX_CONTEXT_OPS = 200
_SIZE = re.compile(r"(?<![\w.])([2-9]|[1-9]\d+)(?![\w.])")


def list_function_body_compute_ops(program: Program) -> list[Op]:
    """The ops directly in function bodies that compute something (`queries.is_compute_op`), except
    calls.
    """
    ops = (op for f in program.functions for block in f.blocks for op in block.ops)
    return [
        op for op in ops if queries.is_compute_op(op) and Trait.CALL not in queries.get_traits(op)
    ]


def get_size_independent_op_key(op: Op) -> tuple[object, ...]:
    """A key that is equal for ops that differ only in their sizes."""

    def get_size_independent_operand_key(value: Value) -> object:
        source = value.op if value.op and queries.is_value_source_op(value.op) else None
        is_read = source and (
            queries.is_compile_time_type(value.type) or _has_small_static_shape(value)
        )
        return (
            get_size_independent_op_key(source)
            if source and is_read
            else (_normalize_sizes(value.type), bool(source))
        )

    attributes = {
        _normalize_sizes(f"{key}={text[:200]}") for key, text in op.all_attributes.items()
    }
    inner = tuple(nested.name for nested in op.walk()[1:])
    results = tuple(_normalize_sizes(value.type) for value in op.results)
    return (
        op.name,
        frozenset(attributes),
        tuple(map(get_size_independent_operand_key, op.operands)),
        results,
        inner,
    )


def _normalize_sizes(text: str) -> str:
    clamped = shapes.map_shapes(text, lambda shape: tuple(size and min(size, 2) for size in shape))
    return _SIZE.sub("2", re.sub(r"dense_resource<[^>]*>", "dense_resource", clamped))


def _has_small_static_shape(value: Value) -> bool:
    shaped = shapes.parse_shaped_type(value.type)
    return bool(
        shaped and shaped.element_count is not None and shaped.element_count <= MAX_SMALL_ELEMENTS
    )


def _may_hold_sizes(value: Value) -> bool:
    return value.type == "index" or (_has_small_static_shape(value) and "i64" in value.type)


def extract_subgraph(program: Program, ops: Collection[Op]) -> Program | None:
    """A program of just `ops`, all from one function, and the ops for their constants and sizes."""
    function = next(iter(ops)).parent
    if function is None or function.block is None or len(function.blocks) != 1:
        return None
    body = function.blocks[0]
    kept_ops = _with_constant_and_size_producers(ops, function) | set(
        filter(lambda op: op.is_terminator, body.ops[-1:])
    )
    named = _find_referenced_symbols(kept_ops, program) | {function}
    selected_ops = {
        body: [op for op in body.ops if op in kept_ops],
        function.block: [op for op in function.block.ops if op in named or not op.symbol],
    }
    edit = partial(symbols.make_public_and_erase_others, function=function, others=[])
    return repair.apply_edits(program, [edit], selected_ops=selected_ops)


def _with_constant_and_size_producers(ops: Iterable[Op], function: Op) -> set[Op]:
    """`ops`, together with the ops that compute their constants and sizes.

    If a size that the compiler can fold became an argument, the subgraph could fail for a new
    reason.
    """
    kept_ops = set(ops)
    pending = [(op, False) for op in ops]
    for op, is_context in pending:
        for user in op.walk():
            for index, value in enumerate(user.operands):
                source = value.op
                if not source or source.parent is not function or source in kept_ops:
                    continue
                is_size = _may_hold_sizes(value) or (is_context and _has_small_static_shape(value))
                is_needed = queries.is_value_source_op(source) or queries.needs_constant(
                    user, index
                )
                if is_needed or (is_size and len(pending) < MAX_CONTEXT_OPS):
                    kept_ops.add(source)
                    pending.append((source, True))
    return kept_ops


def _find_referenced_symbols(ops: set[Op], program: Program) -> set[Op]:
    targets: dict[Op, list[Op]] = {}
    for user, _, target in references.list_references(program):
        targets.setdefault(user, []).append(target)
    named: set[Op] = set()
    pending = list(ops) if targets else []
    while pending:
        for target in (t for inner in pending.pop().walk() for t in targets.get(inner, ())):
            if target not in named:
                named.add(target)
                pending.append(target)
    return named


def find_neighbor_ops(
    op: Op, labels: Collection[str], max_distance: int, program: Program
) -> list[Op]:
    """`op`, and the ops within `max_distance` def-use steps of it, through only these labels."""
    neighbors = frontier = [op]
    for _ in range(max_distance):
        producers = (
            v.op for other in frontier for inner in other.walk() for v in inner.operands if v.op
        )
        users = (user for other in frontier for v in other.results for user in program.users(v))
        near = dict.fromkeys(other for other in (*producers, *users) if other.block is op.block)
        frontier = [
            other for other in near if other not in neighbors and queries.get_label(other) in labels
        ]
        neighbors = neighbors + frontier
    return neighbors


def find_dependent_ops(ops: Collection[Op], program: Program) -> list[Op]:
    """The ops of function bodies that depend on one of `ops`."""
    reached = set(ops)
    for op in list_function_body_compute_ops(program) if ops else ():
        if any(value.op in reached for inner in op.walk() for value in inner.operands):
            reached.add(op)
    return [op for op in program.ops if op in reached and op not in ops]


def remove_ops(program: Program, ops: Collection[Op]) -> Program | None:
    """Removes `ops` and turns their results into arguments. Returns None if that fails.

    A user that needs a constant there, and cannot take an argument, is removed too.
    """
    foldable = _find_foldable_ops(program)
    removed_ops = list(ops)
    visited = set(removed_ops)
    for op in removed_ops:
        for value in op.results:
            for user, index in program.iter_uses(value):
                outer = next(
                    (
                        ancestor
                        for ancestor in (user, *user.iter_ancestors())
                        if cut.is_directly_in_function_or_module(ancestor)
                    ),
                    user,
                )
                is_bound = op in foldable or queries.needs_constant(user, index)
                if is_bound and outer not in visited and not outer.is_terminator:
                    visited.add(outer)
                    removed_ops.append(outer)
    rest = repair.apply_edits(program, [create_erase_edit(removed_ops)])
    uids = {op.uid for op in ops}
    return rest if rest and not any(op.uid in uids for op in rest.ops) else None


def _find_foldable_ops(program: Program) -> set[Op]:
    """The ops that compute small values from constants alone."""
    foldable: set[Op] = set()
    for op in program.ops:
        is_small = all(
            _has_small_static_shape(v) or queries.is_compile_time_type(v.type) for v in op.results
        )
        has_inputs = op.operands or queries.is_value_source_op(op)
        if op.results and is_small and has_inputs and all(v.op in foldable for v in op.operands):
            foldable.add(op)
    return foldable


def find_argument_and_return_uids(program: Program) -> set[int]:
    """The uids of the values that functions take or return."""
    taken = (value for f in program.functions for value in f.regions[0][0].arguments)
    returns = (op for function in program.functions for op in signature.list_return_ops(function))
    return {value.uid for value in (*taken, *(value for op in returns for value in op.operands))}


def build_identity_program(program: Program, values: list[Value]) -> Program | None:
    """The program with its entry point reduced to returning arguments of the types of `values`."""
    function = next(
        (f for f in program.functions if signature.is_editable_entry_point(f, program)), None
    )
    if function is None or len(function.blocks) != 1 or not signature.list_return_ops(function):
        return None

    def return_arguments(draft: Draft) -> None:
        clone = draft.op(function)
        signature.keep_only_results(clone, [])
        signature.keep_only_arguments(clone, [])
        signature.list_return_ops(clone)[0].operands = [
            signature.add_argument(clone, v) for v in values
        ]

    return repair.apply_edits(
        program, [return_arguments], selected_ops={function.blocks[0]: function.blocks[0].ops[-1:]}
    )


def replace_size_args_with_constants(program: Program, values: list[Value]) -> Program | None:
    """Replaces the arguments among `values` that may be sizes or axes with constants.

    Returns None if there are no such arguments.
    """
    sizes = [v for v in values if not v.op and program.users(v) and _may_hold_sizes(v)]

    def fill(draft: Draft) -> None:
        for value in map(draft.get_cloned_value, sizes):
            assert isinstance(value.owner, Block)
            if constant := queries.create_placeholder_constant(value.type, value.owner.ops[0]):
                value.owner.insert(0, [constant])
                draft.replace(value, constant.results[0])

    return repair.apply_edits(program, [fill]) if sizes else None
