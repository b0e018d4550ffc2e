"""Copies an op out of its program, so that it is small enough to send to another process."""

from collections.abc import Mapping

from reducer.dialects import queries
from reducer.ir import Block, Op, Value
from reducer.ir.cloning import Cloner


def clone_op_in_isolation(op: Op) -> Op:
    """Copies the op and the constants and lists that it uses into empty copies of its ancestors.

    Any other value from outside becomes an argument of the op's block. The op, its constants and
    its values keep their uids.
    """
    cloner = Cloner(keep_uids=True)
    block = _clone_ancestors_without_bodies(op)
    inner = set(op.walk())
    pending = [value for member in op.walk() for value in member.operands]
    sources: dict[Op, None] = {}
    for value in pending:
        owner = value.op or (value.owner.parent if isinstance(value.owner, Block) else None)
        if owner in inner or owner in sources or value.uid in cloner.values:
            continue
        if value.op and queries.is_value_source_op(value.op):
            sources[value.op] = None
            pending += value.op.operands
        else:
            cloner.values[value.uid] = Value(value.type, block, value.uid)
            block.arguments.append(cloner.values[value.uid])
    block.insert(0, [cloner.clone(member) for member in (*reversed(sources), op)])
    return block.ops[-1]


def extract_op_with_folded_operands(op: Op, data: Mapping[Value, str]) -> Op:
    """Returns an extracted op in which each operand that has `data` is a constant."""
    clone = clone_op_in_isolation(op)
    assert clone.block
    for index, value in enumerate(op.operands):
        if value.op and value in data:
            constant = queries.get_dialect(value.op).create_folded_constant(value.type, data[value])
            clone.block.insert(0, [constant])
            clone.operands[index] = constant.results[0]
    return clone


def _clone_ancestors_without_bodies(op: Op) -> Block:
    block: Block | None = None
    for original in reversed(list(op.iter_ancestors())):
        parent = Op(original.name, properties=original.properties)
        parent.attributes = original.attributes
        parent.regions = [[Block(parent)]]
        if block:
            block.insert(0, [parent])
        block = parent.blocks[0]
    assert block
    return block
