"""Works out which of the sizes in a program must change together.

A slot is one occurrence of a size, such as the 64 in one value's `tensor<64x3xf32>`. A variable is
a set of slots that hold the same size and change together. A relation is the set of slots that one
op relates: those of its operands, results and attributes. In a relation each slot has a role, which
is its loop in the op's indexing maps, or else its axis.
"""

import collections
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from reducer.dialects import Trait, queries
from reducer.edits import signature
from reducer.edits.draft import Draft, StaleEditError
from reducer.ir import Op, Program, Value, references, shapes, syntax
from reducer.passes import encodings

_NUMBER = re.compile(r"(?<![\w.-])\d+(?![\w.])")
_LISTED_DATA = re.compile(r'dense(_resource<.*>|<[\["].*>) : (.*)', re.DOTALL)
_MAP_RESULTS = re.compile(r"affine_map<.*? -> (\(.*\))>")
TYPE, SHAPES, NUMBERS, OPERAND = "type", "shapes", "numbers", "operand"


class Slot(NamedTuple):
    """One occurrence of a size."""

    uid: int
    # TYPE is a size in a value's type, SHAPES one in a type within an attribute, NUMBERS a plain
    # number in an attribute, and OPERAND a number in a compile-time operand.
    kind: str
    key: str  # The attribute's name, or the operand's index.
    position: int


type Variable = frozenset[Slot]
type Changes = Mapping[Slot, int]


class SizeAnalysis:
    """The slots of a program that hold a size above 1, and their relations."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.size: dict[Slot, int] = {}
        self.axis: dict[Slot, int] = {}  # Axes are counted from the last one.
        self.relations: list[dict[Slot, Hashable]] = []  # Each maps its slots to their roles.
        self._referenced_symbols = collections.defaultdict(list)
        for user, _, target in references.list_references(program):
            self._referenced_symbols[user].append(target)
        for op in program.ops:
            if op.is_function:
                self._add_signature_relations(op)
            else:
                self._add_op_relation(op)

    def group_slots_by_size(self) -> list[Variable]:
        """Makes one variable of all equal sizes. This is the coarsest guess, and usually right."""
        groups = collections.defaultdict(set)
        for slot, size in self.size.items():
            groups[size].add(slot)
        return self._sort_variables(groups.values())

    def group_slots_by_relation(self) -> list[Variable]:
        """Joins equal sizes into one variable only where an op relates them."""
        return self._union_related_slots(lambda role: None)

    def group_slots_by_role(self) -> list[Variable]:
        """Like `group_slots_by_relation`, but joins sizes only if they also have the same axis or
        loop at the op.
        """
        return self._union_related_slots(lambda role: role)

    def get_variable_size(self, variable: Variable) -> int:
        return self.size[next(iter(variable))]

    def find_related_slots(self, variable: Variable) -> set[Slot]:
        """The other slots that share a relation with one of the variable's slots."""
        return {
            s for relation in self.relations if not variable.isdisjoint(relation) for s in relation
        } - variable

    def register_value_slots(self, value: Value) -> list[Slot]:
        if (
            value.op
            and queries.is_constant(value.op)
            and queries.must_stay_constant(value, self.program)
        ):
            return []  # The length of a list of sizes or axes is a rank, which must not shrink.
        return self._add_shape_slots(value.uid, TYPE, "", value.type)

    def _union_related_slots(self, part: Callable[[Hashable], Hashable]) -> list[Variable]:
        groups = {slot: {slot} for slot in self.size}
        for relation in self.relations:
            first: dict[Hashable, Slot] = {}
            for slot, role in relation.items():
                other = first.setdefault((self.size[slot], part(role)), slot)
                small, large = sorted((groups[slot], groups[other]), key=len)
                if small is not large:
                    large |= small
                    groups.update(dict.fromkeys(small, large))
        return self._sort_variables({id(group): group for group in groups.values()}.values())

    def _sort_variables(self, groups: Iterable[set[Slot]]) -> list[Variable]:
        """Orders the variables by size, the largest first, and then as they appear in the text."""
        return sorted(
            map(frozenset, groups), key=lambda variable: -self.get_variable_size(variable)
        )

    def _add_slots(
        self, uid: int, kind: str, key: str, rows: Iterable[Iterable[int | None]]
    ) -> list[Slot]:
        slots = []
        sizes = ((len(row) - i, size) for row in map(list, rows) for i, size in enumerate(row))
        for position, (axis, size) in enumerate(sizes):
            if size and size > 1:
                slot = Slot(uid, kind, key, position)
                slots.append(slot)
                self.size[slot], self.axis[slot] = size, axis
        return slots

    def _add_shape_slots(self, uid: int, kind: str, key: str, text: str) -> list[Slot]:
        return self._add_slots(uid, kind, key, shapes.parse_shapes(text))

    def _add_attribute_slots(self, op: Op) -> Iterator[Slot]:
        dialect, data_key = queries.get_dialect(op), queries.get_value_attribute_name(op)
        is_frozen = any(
            not self.register_value_slots(value) for value in op.results
        ) and queries.is_constant(op)
        for key, text in op.all_attributes.items():
            # Skip other dense attributes, such as strides: their length is a rank, not a size.
            is_data = key in queries.get_data_attribute_names(op) and not is_frozen
            if is_data or not text.startswith("dense"):
                yield from self._add_shape_slots(op.uid, SHAPES, key, text)
            if key in dialect.list_size_attributes(op) or (
                key == data_key and dialect.is_size_constant(op, self.program)
            ):
                yield from self._add_slots(op.uid, NUMBERS, key, [map(int, _NUMBER.findall(text))])

    def _add_op_relation(self, op: Op) -> None:
        if op.parent and op.parent.is_function and op in signature.list_return_ops(op.parent):
            return
        slots = [
            slot
            for holder in (op, *self._referenced_symbols[op])
            for slot in self._add_attribute_slots(holder)
        ]
        inner = [
            v for b in op.blocks for v in (*b.arguments, *(b.ops[-1].operands if b.ops else ()))
        ]
        for value in (*op.operands, *op.results, *inner):
            items = _get_list_items_or_value(value)
            slots += [slot for item in items for slot in self.register_value_slots(item)]
            if value.op and value.op is not op and queries.is_constant(value.op):
                slots += [
                    slot for slot in self._add_attribute_slots(value.op) if slot.kind == NUMBERS
                ]
        for index, value in enumerate(op.operands):
            if queries.get_dialect(op).is_size_operand(op, index):
                slots += self._add_slots(
                    op.uid,
                    OPERAND,
                    str(index),
                    [map(queries.get_constant_integer, _get_list_items_or_value(value))],
                )
        self.relations.append(
            {slot: self.axis[slot] for slot in slots} | self._map_slots_to_loops(op)
        )

    def _map_slots_to_loops(self, op: Op) -> dict[Slot, Hashable]:
        """Maps the slots of the op's operands and results to their loops, such as `d0`."""
        maps = queries.get_indexing_maps(op, or_memoized=True)
        matches = filter(None, map(_MAP_RESULTS.fullmatch, maps))
        loops = [syntax.split_bracketed_list(match[1]) for match in matches]
        pairs = [
            *zip(op.operands, loops, strict=False),
            *zip(op.results[::-1], loops[::-1], strict=False),
        ]
        return {
            s: loop_names[s.position]
            for v, loop_names in pairs
            for s in self.register_value_slots(v)
            if s.position < len(loop_names)
        }

    def _add_signature_relations(self, function: Op) -> None:
        """Relates each size in a function's type to just that of its own argument or result."""
        declared = list(self._add_attribute_slots(function))
        returns = signature.list_return_ops(function)[:1] if function.regions[0] else []
        arguments = function.regions[0][0].arguments if function.regions[0] else []
        values = [*arguments, *(value for op in returns for value in op.operands)]
        real = [slot for value in values for slot in self.register_value_slots(value)]
        if [self.size[slot] for slot in declared] == [self.size[slot] for slot in real]:
            self.relations += [dict.fromkeys(pair) for pair in zip(declared, real, strict=True)]
        else:
            self.relations.append({slot: self.axis[slot] for slot in (*declared, *real)})


def _get_list_items_or_value(value: Value) -> list[Value]:
    return value.op.operands if value.op and Trait.LIST in queries.get_traits(value.op) else [value]


def apply_size_changes(draft: Draft, changes: Changes) -> None:
    sizes_by_owner: dict[tuple[int, str, str], dict[int, int]] = collections.defaultdict(dict)
    for slot, size in changes.items():
        sizes_by_owner[slot.uid, slot.kind, slot.key][slot.position] = size
    current = Program(draft.root)
    values = {value.uid: value for value in current.values}
    ops = {op.uid: op for op in current.ops}
    for (uid, kind, key), sizes in sizes_by_owner.items():
        if kind == TYPE and uid in values:
            values[uid].type = _replace_sizes_by_dimension_index(values[uid].type, sizes)
        elif kind == OPERAND and uid in ops:
            set_integer_operand(draft, ops[uid], int(key), sizes)
        elif uid in ops and (text := ops[uid].get(key)):
            new = (
                _replace_sizes_by_dimension_index(text, sizes)
                if kind == SHAPES
                else _replace_numbers(text, sizes)
            )
            ops[uid].set(key, resize_attribute_data(text, new) if kind == SHAPES else new)
    encodings.update_encoding_sizes(draft)


def _replace_sizes_by_dimension_index(text: str, sizes: dict[int, int]) -> str:
    positions = iter(range(len(text)))
    return shapes.map_shapes(
        text, lambda shape: tuple(sizes.get(next(positions), s) for s in shape)
    )


def _replace_numbers(text: str, numbers: dict[int, int]) -> str:
    positions = iter(range(len(text)))
    return _NUMBER.sub(lambda match: str(numbers.get(next(positions), match.group())), text)


def resize_attribute_data(old: str, new: str) -> str:
    """Returns the attribute `new`, with data that fits its new shape.

    Listed elements are cropped. A splat in their place would be folded, and so lose many failures.
    Other data becomes a splat of ones.
    """
    data = _LISTED_DATA.fullmatch(new)
    shaped = shapes.parse_shaped_type(data[2]) if data and new != old else None
    if not data or not shaped:
        return new
    cropped = _crop_literal(data[1][1:-1], shaped.shape) if data[1].startswith("<[") else None
    elements = cropped or queries.get_literal_for_one(shaped.element_type)
    if elements is None:
        raise StaleEditError
    if shaped.element_count == 1:  # MLIR prints a single element as a splat, which fits any rank.
        elements = elements.strip("[]")
    return f"dense<{elements}> : {data[2]}"


def _crop_literal(literal: str, shape: shapes.Shape) -> str | None:
    """Crops a nested list such as `[[1, 2], [3, 4]]`, or returns None if it is too small."""
    if not shape:
        return None if literal.startswith(("[", '"')) else literal
    rows = syntax.split_bracketed_list(literal)[: shape[0]] if literal.startswith("[") else []
    cropped = list(filter(None, (_crop_literal(row, shape[1:]) for row in rows)))
    return f"[{', '.join(cropped)}]" if len(cropped) == shape[0] else None


def set_integer_operand(draft: Draft, op: Op, index: int, numbers: dict[int, int]) -> None:
    """Changes an integer operand, or the items of a list operand, to `numbers` (by position).

    The op gets new constants, because the old ones may have other uses, for example as axes.
    """
    value = op.operands[index]
    items = list(_get_list_items_or_value(value))
    for position, number in numbers.items():
        if position < len(items) and (
            new := queries.create_constant(items[position].type, str(number), op)
        ):
            items[position] = _insert_or_reuse_op(draft, op, new)
    if value.op and Trait.LIST in queries.get_traits(value.op):
        items = [_insert_or_reuse_op(draft, op, Op(value.op.name, items, [value.type]))]
    op.operands[index] = items[0]
    draft.created_ops.update(
        filter(None, (item.op for item in (*_get_list_items_or_value(value), value)))
    )


def _insert_or_reuse_op(draft: Draft, user: Op, new: Op) -> Value:
    """Inserts `new` before `user` and returns its result, or reuses an equal op in the block."""
    block = user.block.ops if user.block else []
    for op in block:
        is_equal = (op.name, op.operands, op.all_attributes) == (
            new.name,
            new.operands,
            new.all_attributes,
        )
        if is_equal and op.results[0].type == new.results[0].type:
            if block.index(op) > block.index(user):
                block.remove(op)
                draft.insert_before(user, [op])
            return op.results[0]
    draft.insert_before(user, [new])
    return new.results[0]
