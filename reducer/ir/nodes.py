"""Values, ops, blocks and programs.

A program is not changed once it is built: edits work on a copy. A node keeps its `uid` in every
copy, so an edit that was listed for one program also applies to the programs derived from it.
"""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reducer.ir import syntax

_uids = itertools.count()
MODULE = "builtin.module"
SIGNATURES = ("function_type", "module_type")  # These attributes may hold a function's type.
_EMPTY: dict[str, str] = {}

type Resources = dict[str, dict[str, dict[str, str]]]  # The footer, by section, group and key.


class Value:
    __slots__ = ("location", "owner", "type", "uid")

    def __init__(self, type: str, owner: Op | Block, uid: int | None = None) -> None:
        self.uid = next(_uids) if uid is None else uid
        self.type = type
        self.owner = owner
        self.location = ""

    @property
    def op(self) -> Op | None:
        """The op that defines this value, or None for a block argument."""
        return self.owner if isinstance(self.owner, Op) else None


class Op:
    __slots__ = (
        "attributes", "block", "location", "name", "operands", "properties", "regions",
        "results", "successors", "uid",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        operands: Sequence[Value] = (),
        result_types: Sequence[str] = (),
        properties: dict[str, str] | None = None,
        uid: int | None = None,
    ) -> None:
        self.uid = next(_uids) if uid is None else uid
        self.name = name
        self.operands = list(operands)
        self.results = [Value(type, self) for type in result_types] if result_types else []
        # Both dictionaries are shared between copies: `set` and `unset` replace them.
        self.properties = properties or _EMPTY
        self.attributes = _EMPTY
        self.successors: list[Block] = []
        self.regions: list[list[Block]] = []
        self.location = ""
        self.block: Block | None = None

    def get(self, name: str) -> str | None:
        """Looks up a property or an attribute. MLIR versions differ in which one a name is."""
        return self.properties.get(name, self.attributes.get(name))

    def set(self, name: str, value: str) -> None:
        if name in self.attributes or not self.properties:
            self.attributes = {**self.attributes, name: value}
        else:
            self.properties = {**self.properties, name: value}

    def unset(self, name: str) -> None:
        self.properties = {k: v for k, v in self.properties.items() if k != name}
        self.attributes = {k: v for k, v in self.attributes.items() if k != name}

    @property
    def all_attributes(self) -> dict[str, str]:
        return {**self.properties, **self.attributes}

    @property
    def dialect(self) -> str:
        return self.name.partition(".")[0]

    @property
    def parent(self) -> Op | None:
        return self.block.parent if self.block else None

    @property
    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region]

    @property
    def symbol(self) -> str | None:
        name = self.properties.get("sym_name") or self.attributes.get("sym_name")
        return name.strip('"') if name else None

    @property
    def is_function(self) -> bool:
        """Whether the op has a signature and a region, as `func.func` and `hw.module` do."""
        return bool(self.regions) and any(self.get(key) is not None for key in SIGNATURES)

    @property
    def is_terminator(self) -> bool:
        """Guesses whether the op is a terminator, which the generic form does not say.

        A branch is one. So is the last op of a block, unless it has results, defines a symbol or is
        directly in a module.
        """
        if self.successors:
            return True
        if not self.block or self.block.ops[-1] is not self or self.results:
            return False
        # A wrapper such as `omp.wsloop` holds one op with a region, and no terminator.
        is_wrapped = self.regions and len(self.block.ops) == 1
        if is_wrapped and not self.name.endswith((".reduce", ".in_parallel")):
            return False
        return self.block.parent.name != MODULE and self.symbol is None

    def iter_ancestors(self) -> Iterator[Op]:
        op = self.parent
        while op:
            yield op
            op = op.parent

    def walk(self) -> list[Op]:
        """This op and all ops nested in it, in the order of the text."""
        ops: list[Op] = []
        _collect_ops_preorder(self, ops)
        return ops

    def list_symbol_references(self) -> list[str]:
        return [
            name
            for attributes in (self.properties, self.attributes)
            for value in attributes.values()
            if "@" in value
            for name in syntax.parse_symbol_references(value)
        ]


def _collect_ops_preorder(op: Op, ops: list[Op]) -> None:
    ops.append(op)
    for region in op.regions:
        for block in region:
            for inner in block.ops:
                if inner.regions:
                    _collect_ops_preorder(inner, ops)
                else:
                    ops.append(inner)


class Block:
    __slots__ = ("arguments", "ops", "parent", "uid")

    def __init__(self, parent: Op, uid: int | None = None) -> None:
        self.uid = next(_uids) if uid is None else uid
        self.parent = parent
        self.arguments: list[Value] = []
        self.ops: list[Op] = []

    def insert(self, index: int, ops: Sequence[Op]) -> None:
        self.ops[index:index] = ops
        for op in ops:
            op.block = self


@dataclass(eq=False)
class Program:
    root: Op
    aliases: dict[str, str] = field(default_factory=dict)  # in the order of definition
    resources: Resources = field(default_factory=dict)
    shows_locations: bool = False
    # The edit that made this program has put a constant instead of a removed value.
    has_fillers: bool = False

    @functools.cached_property
    def ops(self) -> list[Op]:
        return self.root.walk()

    @functools.cached_property
    def op_count(self) -> int:
        """The op count that users see. It includes functions and terminators, but no modules."""
        return len(self.ops) - self.op_names[MODULE]

    @functools.cached_property
    def op_names(self) -> collections.Counter[str]:
        return collections.Counter([op.name for op in self.ops])

    @functools.cached_property
    def functions(self) -> list[Op]:
        """The functions that have a body. Declarations are left out."""
        return [op for op in self.ops if op.regions and op.is_function and op.regions[0]]

    @functools.cached_property
    def values(self) -> list[Value]:
        values = []
        for op in self.ops:
            values += op.results
            for region in op.regions:
                for block in region:
                    values += block.arguments
        return values

    @functools.cached_property
    def _users_by_value_uid(self) -> dict[int, list[Op]]:
        users: dict[int, list[Op]] = {}
        for op in self.ops:
            for operand in op.operands:
                users.setdefault(operand.uid, []).append(op)
        return users

    def users(self, value: Value) -> list[Op]:
        """The ops that use `value`, once per use. `value` may be from another copy."""
        return self._users_by_value_uid.get(value.uid, [])

    def iter_uses(self, value: Value) -> Iterator[tuple[Op, int]]:
        """Each use of `value`, as the op and the index of its operand."""
        users = dict.fromkeys(self.users(value))
        return ((u, i) for u in users for i, v in enumerate(u.operands) if v is value)

    @functools.cached_property
    def ops_mentioning_symbols(self) -> list[Op]:
        """The ops that may define a symbol or refer to one."""
        return self.find_ops_with_attribute_substring("sym_name", "@")

    @functools.cached_property
    def _attribute_dictionaries_by_id(self) -> dict[int, dict[str, str]]:
        """All property and attribute dictionaries, by `id`. Ops share them, so there are few."""
        return {
            id(dictionary): dictionary
            for op in self.ops
            for dictionary in (op.properties, op.attributes)
        }

    def find_ops_with_attribute_substring(self, *substrings: str) -> list[Op]:
        """The ops with an attribute whose name or value contains one of `substrings`."""
        texts = (
            (key, " ".join([*dictionary, *dictionary.values()]))
            for key, dictionary in self._attribute_dictionaries_by_id.items()
        )
        keys = {key for key, text in texts if any(substring in text for substring in substrings)}
        ops = self.ops if keys else ()
        return [op for op in ops if id(op.properties) in keys or id(op.attributes) in keys]

    @functools.cached_property
    def _users_by_symbol_name(self) -> dict[str, list[Op]]:
        users: dict[str, list[Op]] = {}
        for op in self.ops_mentioning_symbols:
            for name in op.list_symbol_references():
                users.setdefault(name, []).append(op)
        return users

    def get_symbol_users(self, symbol: Op) -> list[Op]:
        """The ops that refer to the name of `symbol`, even if they mean another symbol table."""
        return self._users_by_symbol_name.get(symbol.symbol or "", [])
