"""The op dependency graph. An edge leads from an op to an op that needs it.

networkx is imported inside the function that uses it, because the import takes as long as ten tests
and many runs never need it.
"""

import enum
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from reducer.ir.nodes import Op, Program

if TYPE_CHECKING:
    import networkx as nx


class EdgeKind(enum.Flag):
    VALUE = enum.auto()  # from a definition to its use
    NESTING = enum.auto()  # from an op to the op that holds it
    SYMBOL = enum.auto()  # from a symbol to an op that names it
    ALL = VALUE | NESTING | SYMBOL


def _create_graph_without_edges(ops: list[Op]) -> nx.DiGraph[Op]:
    import networkx as nx

    graph: nx.DiGraph[Op] = nx.DiGraph()
    graph.add_nodes_from(ops)
    return graph


def build_dependency_graph(program: Program, edge_kinds: EdgeKind = EdgeKind.ALL) -> nx.DiGraph[Op]:
    graph = _create_graph_without_edges(program.ops)
    if EdgeKind.VALUE in edge_kinds:
        graph.add_edges_from((v.op, op) for op in program.ops for v in op.operands if v.op)
    if EdgeKind.NESTING in edge_kinds:
        graph.add_edges_from((op, op.parent) for op in program.ops if op.parent)
    if EdgeKind.SYMBOL in edge_kinds:
        graph.add_edges_from(
            (op, user) for op in program.ops for user in program.get_symbol_users(op)
        )
    return graph


def find_sibling_producers(function: Op) -> dict[Op, list[Op]]:
    """Maps each op directly in `function` to the sibling ops whose results it uses.

    A use inside one of the op's regions counts as a use by the op.
    """
    return {
        op: [
            v.op for inner in op.walk() for v in inner.operands if v.op and v.op.parent is function
        ]
        for block in function.blocks
        for op in block.ops
    }


def compute_immediate_post_dominators(siblings: dict[Op, list[Op]]) -> dict[Op, Op | None]:
    """Maps each op of `find_sibling_producers` to the nearest sibling that all its uses lead
    through.

    It maps to None if there is no such op. A post-dominator comes before the ops that map to it.
    """
    import networkx as nx

    # The edges lead from users to producers, and from the exit to each op that has no user.
    exit_node = Op("exit")
    graph = nx.DiGraph(siblings)
    graph.add_edges_from([(exit_node, op) for op, user_count in graph.in_degree if not user_count])
    graph.add_node(exit_node)
    dominators = nx.immediate_dominators(graph, exit_node)
    inner = {op: dominator for op, dominator in dominators.items() if dominator is not exit_node}
    return {op: inner.get(op) for op in reversed(siblings)}


def compute_bfs_distances(
    seed: Op, get_neighbors: Callable[[Op], Iterable[Op]], radius: float = math.inf
) -> dict[Op, int]:
    """The number of steps from `seed` to each op within `radius` of it.

    Nearly every reduction calls this, so it avoids the slow import of networkx.
    """
    distances, pending = {seed: 0}, [seed]
    for op in pending:
        for other in get_neighbors(op) if distances[op] < radius else ():
            if other not in distances:
                distances[other] = distances[op] + 1
                pending.append(other)
    return distances
