"""Removes functions, globals and executables."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import queries
from reducer.edits.draft import Draft, Edit, create_erase_edit
from reducer.ir import MODULE, Op, Program, graph, references

NEAREST_ROOTS = 32


def drop_symbols(program: Program) -> Iterator[Edit]:
    """Remove functions, globals and executables, with the ops that name them."""
    users: dict[Op, list[Op]] = {}
    for user, key, target in references.list_references(program):
        if not key or _is_erasable_symbol_user(user):
            users.setdefault(target, []).append(user)
    for op in program.ops:
        is_declaration = op.symbol or op.name == MODULE
        if op.parent and is_declaration and _has_siblings_or_no_body(op):
            direct_users = users.get(op, [])
            partners = (
                user for other in direct_users if other.symbol for user in users.get(other, [])
            )
            yield create_erase_edit([op, *direct_users, *partners])


def _has_siblings_or_no_body(op: Op) -> bool:
    siblings = [other for other in op.block.ops[:3] if not other.is_terminator] if op.block else []
    is_bodiless = not any(op.regions)
    return len(siblings) > 1 or is_bodiless


def _is_erasable_symbol_user(op: Op) -> bool:
    """Whether the op can go with a symbol that it names: it is no symbol and no terminator."""
    return op.parent is not None and not op.symbol and not op.is_terminator


def promote_callees_to_entry_points(program: Program) -> Iterator[Edit]:
    """Make a callee the entry point, and drop its callers."""
    callees = [
        f for f in program.functions if f.parent is program.root and program.get_symbol_users(f)
    ]
    depths = _compute_distances_to_leaf_callees(callees, program)
    callees.sort(key=lambda function: (depths[function], len(function.walk())))
    for rank, function in enumerate(callees):
        if rank < NEAREST_ROOTS or rank & (rank - 1) == 0:  # Later ones: only powers of two.
            yield partial(_promote_to_entry_point, function=function, program=program)


def _compute_distances_to_leaf_callees(callees: list[Op], program: Program) -> dict[Op, int]:
    """For each function, the fewest calls that lead from it to a function that calls none."""
    callers = {
        f: {a for op in program.get_symbol_users(f) for a in op.iter_ancestors()} for f in callees
    }
    calling = set().union(*callers.values())
    leaves = [function for function in callees if function not in calling]
    steps = graph.compute_bfs_distances(
        program.root, lambda op: leaves if op is program.root else callers.get(op, ())
    )
    return {function: steps.get(function, len(callees)) for function in callees}


def _promote_to_entry_point(draft: Draft, function: Op, program: Program) -> None:
    make_public_and_erase_others(draft, function, find_unneeded_sibling_symbols(function, program))


def find_unneeded_sibling_symbols(function: Op, program: Program) -> list[Op]:
    """The symbols in the same block as `function` that it does not need, even indirectly."""
    siblings = [op for op in function.block.ops if op is not function] if function.block else []
    if not siblings:
        return []
    named: dict[str | None, list[Op]] = {}
    for op in siblings:
        named.setdefault(op.symbol, []).append(op)

    def iter_used_symbols(op: Op) -> Iterator[Op]:
        names = (name for inner in op.walk() for name in inner.list_symbol_references())
        return (other for name in names for other in named.get(name, ()))

    needed = graph.compute_bfs_distances(function, iter_used_symbols)
    return [op for op in siblings if op not in needed and op.symbol]


def make_public_and_erase_others(draft: Draft, function: Op, others: list[Op]) -> None:
    if not queries.is_public_symbol(function):
        draft.op(function).unset("sym_visibility")
    for op in others:
        draft.erase(op)


def unwrap_modules(program: Program) -> Iterator[Edit]:
    """Move the content of a nested module into the outer one."""
    for op in program.root.blocks[0].ops if program.root.blocks else ():
        if op.name == MODULE and op.blocks:
            yield partial(_unwrap_module, module=op)


def _unwrap_module(draft: Draft, module: Op) -> None:
    module = draft.op(module)
    draft.insert_before(module, module.blocks[0].ops)
    draft.detach(module)
