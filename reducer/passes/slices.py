"""Cuts the program down to the ops that lead to the one which a diagnostic points at."""

from collections.abc import Iterator
from functools import partial
from itertools import filterfalse

from reducer.dialects import queries
from reducer.edits.draft import Draft, Edit, EraseEdit
from reducer.ir import MODULE, Op, Program, graph
from reducer.passes import cut, symbols

RADII = (0, 1, 2, 4, 8, 16)
# Slices of these depths hold only producers, since a user may be fused with the op and hide its
# failure.
DEPTHS = (2, 4, 8)
MIN_OPS_FOR_DEPTHS = 40  # `DEPTHS` is used from this many ops on. Halving is as fast for fewer.
# `drop_producer_subgraphs` works between these numbers of ops. Plain cuts are as fast for fewer,
# and more ops than this mean that the failure is far from the diagnostic op.
FEW_PRODUCERS, MANY_PRODUCERS = 12, 400
MIN_GROUP_DIVISOR = 12  # It leaves a group of under a twelfth of the ops to plain cuts too.


def slice_around_ops(program: Program, diagnostic_ops: list[Op]) -> Iterator[Edit]:
    """Keep the ops near the one that the diagnostic points at."""
    seed = _find_enclosing_function_body_op(diagnostic_ops)
    if seed is None or seed.parent is None:
        return
    function = seed.parent
    siblings = graph.find_sibling_producers(function)
    near = {op: list(sources) for op, sources in siblings.items()}
    for op, sources in siblings.items():
        for source in sources:
            near[source].append(op)
    # A shared constant would make every op a neighbour of every other.
    distance = graph.compute_bfs_distances(
        seed, lambda op: filterfalse(queries.is_value_source_op, near[op]), RADII[-1]
    )
    slices = [{op for op in distance if distance[op] <= radius} for radius in RADII]
    depth = graph.compute_bfs_distances(seed, siblings.__getitem__)
    removable = [op for op in siblings if cut.is_removable(op, program)]
    if len(removable) >= MIN_OPS_FOR_DEPTHS:
        slices += [{op for op in depth if depth[op] <= max_depth} for max_depth in DEPTHS]
    if queries.is_value_source_op(seed):
        del slices[0]  # That slice would hold only a constant.
    slices = sorted([*slices, set(depth)], key=len)
    others = (
        symbols.find_unneeded_sibling_symbols(function, program)
        if _is_directly_in_module(function)
        else []
    )
    for dropped in dict.fromkeys(
        tuple(op for op in removable if op not in op_slice) for op_slice in slices
    ):
        # A large slice gains less than halving does, and costs as much.
        if len(dropped) >= len(removable) / 4:
            yield partial(_apply_slice, function=function, others=others, dropped=dropped)


def drop_producer_subgraphs(program: Program, diagnostic_ops: list[Op]) -> Iterator[Edit]:
    """Make a value an argument, and remove the ops that only served to compute it.

    An op and its producers may hold a smaller such group, and so on. Of these nested groups, each
    that is listed has at most half the ops of the one before, so that the search bisects a chain.
    """
    seed = _find_enclosing_function_body_op(diagnostic_ops)
    if seed is None or seed.parent is None:
        return
    siblings = [op for block in seed.parent.blocks for op in block.ops]
    removable = [op for op in siblings if cut.is_removable(op, program)]
    if not FEW_PRODUCERS < len(removable) <= MANY_PRODUCERS:
        return
    sources = graph.find_sibling_producers(seed.parent)
    feeding = graph.compute_bfs_distances(seed, sources.__getitem__)
    post_dominators = graph.compute_immediate_post_dominators(sources)
    # each op with those that only feed it
    groups: dict[Op, list[Op]] = {op: [] for op in post_dominators}
    for op in removable:
        post_dominator: Op | None = op
        while post_dominator:
            groups[post_dominator].append(op)
            post_dominator = post_dominators[post_dominator]
    limits: dict[Op | None, float] = {None: len(removable) / 2}
    listed = []
    for op, post_dominator in post_dominators.items():
        group, limits[op] = groups[op], limits[post_dominator]
        is_producer = op in group and op in feeding and op is not seed
        if is_producer and len(removable) / MIN_GROUP_DIVISOR < len(group) <= limits[op]:
            listed.append(group)
            limits[op] = len(group) / 2
    yield from map(EraseEdit, sorted(listed, key=len, reverse=True))


def _find_enclosing_function_body_op(diagnostic_ops: list[Op]) -> Op | None:
    """The first op that is directly in a function, and is or holds a diagnostic op."""
    enclosing_ops = (outer for op in diagnostic_ops for outer in (op, *op.iter_ancestors()))
    return next((op for op in enclosing_ops if op.parent and op.parent.is_function), None)


def _is_directly_in_module(function: Op) -> bool:
    return function.parent is not None and function.parent.name == MODULE


def _apply_slice(draft: Draft, function: Op, others: list[Op], dropped: tuple[Op, ...]) -> None:
    if others:
        symbols.make_public_and_erase_others(draft, function, others)
    for op in dropped:
        draft.erase(op)
