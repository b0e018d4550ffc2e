"""Clones ops."""

from collections.abc import Mapping

from reducer.ir.nodes import Block, Op, Program, Value


class Cloner:
    """Clones ops, and maps the uid of each original node to its clone."""

    def __init__(
        self, keep_uids: bool, selected_ops: Mapping[Block, list[Op]] | None = None
    ) -> None:
        """For a block that is a key of `selected_ops`, only the ops listed there are cloned."""
        self._selected_ops = selected_ops or {}
        self.ops: dict[int, Op] = {}
        self.values: dict[int, Value] = {}
        self.blocks: dict[int, Block] = {}
        self._keep_uids = keep_uids

    def clone(self, original: Op) -> Op:
        op = self._clone_op(original)
        # Operands and successors are remapped last, since a use may come before its definition.
        values, blocks = self.values, self.blocks
        for cloned in self.ops.values():
            cloned.operands = [values.get(value.uid, value) for value in cloned.operands]
            if cloned.successors:
                cloned.successors = [blocks.get(block.uid, block) for block in cloned.successors]
        return op

    def _clone_op(self, original: Op) -> Op:
        uid = original.uid if self._keep_uids else None
        op = self.ops[original.uid] = Op(original.name, (), (), original.properties, uid)
        op.attributes, op.location = original.attributes, original.location
        op.operands = original.operands  # `clone` replaces these with their clones.
        for value in original.results:
            op.results.append(self._clone_value(value, op))
        if original.successors:
            op.successors = list(original.successors)
        if original.regions:
            op.regions = [[self._clone_block(b, op) for b in region] for region in original.regions]
        return op

    def _clone_block(self, original: Block, parent: Op) -> Block:
        block = self.blocks[original.uid] = Block(parent, original.uid if self._keep_uids else None)
        block.arguments = [self._clone_value(value, block) for value in original.arguments]
        block.insert(
            0, [self._clone_op(op) for op in self._selected_ops.get(original, original.ops)]
        )
        return block

    def _clone_value(self, original: Value, owner: Op | Block) -> Value:
        value = Value(original.type, owner, original.uid if self._keep_uids else None)
        value.location = original.location
        self.values[original.uid] = value
        return value


def copy_uids(parsed: Program, printed: Program) -> None:
    """Gives a newly parsed program the uids of the one that it was printed from, if they agree."""
    old, new = ([(op.name, len(op.results)) for op in program.ops] for program in (printed, parsed))
    if old == new and len(parsed.values) == len(printed.values):
        for op, original in zip(parsed.ops, printed.ops, strict=True):
            op.uid = original.uid
        for value, original_value in zip(parsed.values, printed.values, strict=True):
            value.uid = original_value.uid
