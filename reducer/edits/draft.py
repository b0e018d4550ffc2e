"""A working copy of a program, which edits change."""

from collections.abc import Callable, Iterable, Mapping

from reducer.ir import Block, Op, Program, Value
from reducer.ir.cloning import Cloner


class StaleEditError(Exception):
    """The edit cannot be applied, usually because an earlier edit changed the same ops."""


class Draft:
    """A clone of the program `base`. An edit looks up its nodes with `op`, `get_cloned_value` and
    `get_cloned_block`.

    An edit may leave the draft ill formed, because `repair.apply_edits` cleans up afterwards. It
    replaces a value whose definition is gone with an argument or a constant, makes the function
    return the values that lost their users, and removes the constants that are no longer used.
    """

    def __init__(
        self,
        base: Program,
        keeps_signatures: bool = False,
        selected_ops: Mapping[Block, list[Op]] | None = None,
    ) -> None:
        self.base = base
        self.keeps_signatures = keeps_signatures
        self._cloner = Cloner(keep_uids=True, selected_ops=selected_ops)
        self.root = self._cloner.clone(base.root)
        self.aliases = base.aliases
        self.resources = base.resources
        self.shows_locations = base.shows_locations
        self.erased: set[Op] = set()
        self.replacements: dict[Value, Value] = {}
        # Repair removes these constants and lists if they end up unused.
        self.created_ops: set[Op] = set()
        # These ops lose their users on purpose, so repair does not return their results.
        self.dead_ends: set[Op] = set()
        self.rerouted: set[Op] = set()  # These ops may now hold unreachable blocks.
        # The branches to each block. The first edit that needs this index fills it.
        self.branches: dict[Block, dict[Op, None]] = {}

    def op(self, original: Op) -> Op:
        """This draft's clone of an op."""
        op = self._cloner.ops.get(original.uid)
        if op is None or op in self.erased:
            raise StaleEditError
        return op

    def get_cloned_value(self, original: Value) -> Value:
        """This draft's clone of a value."""
        if original.uid not in self._cloner.values:
            raise StaleEditError
        return self._cloner.values[original.uid]

    def get_cloned_block(self, original: Block) -> Block:
        if original.uid not in self._cloner.blocks:
            raise StaleEditError
        return self._cloner.blocks[original.uid]

    def erase(self, op: Op) -> None:
        """Marks an op for removal. It stays if a used result of it cannot be replaced."""
        self.erased.add(self._cloner.ops.get(op.uid, op))

    def is_erased(self, op: Op) -> bool:
        return self._cloner.ops.get(op.uid, op) in self.erased

    def replace(self, old: Value, new: Value) -> None:
        """Replaces all uses of `old` with `new`."""
        old, new = (self._cloner.values.get(value.uid, value) for value in (old, new))
        if old in self.replacements or self.resolve(new) is old:
            raise StaleEditError
        self.replacements[old] = new

    def resolve(self, value: Value) -> Value:
        path = []
        while value in self.replacements:
            path.append(value)
            value = self.replacements[value]
        self.replacements.update(dict.fromkeys(path, value))  # This shortens later lookups.
        return value

    def insert_before(self, anchor: Op, ops: list[Op]) -> None:
        if anchor.block is None or anchor not in anchor.block.ops:
            raise StaleEditError
        anchor.block.insert(anchor.block.ops.index(anchor), ops)

    def detach(self, op: Op) -> None:
        """Removes an op from its block now. Unlike after `erase`, repair cannot bring it back."""
        if op.block is None or op not in op.block.ops:
            raise StaleEditError
        op.block.ops.remove(op)
        self.erased.add(op)


Edit = Callable[[Draft], None]


class EraseEdit(tuple[Op, ...]):
    """An edit that only erases ops. It lists them, so that `repair` can skip copying them."""

    __slots__ = ()

    def __call__(self, draft: Draft) -> None:
        for op in self:
            draft.erase(op)


def create_erase_edit(ops: Iterable[Op]) -> Edit:
    return EraseEdit(ops)
