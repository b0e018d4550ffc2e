"""Finds reads of undefined data. No edit may add one, since a compiler may then do anything.

The rule is static, and follows the order of the text. A buffer or a tensor is undefined from its
allocation until an op writes all of it, and again once it is freed. mreduce cannot tell which
elements several partial writes cover, so a read must keep as many of them as it had.
"""

import collections
import functools
from dataclasses import dataclass

from reducer.dialects import Trait, queries
from reducer.ir import Op, Program, Value, references, shapes

MAX_CALL_DEPTH = 8


@dataclass(frozen=True)
class UndefinedRead:
    reader: Op
    source: Op  # the op that supplies the undefined data, such as a `tensor.empty`
    partial_writes: int = 0


def find_new_undefined_reads(base: Program, edited: Program) -> list[UndefinedRead]:
    """The reads of undefined data that `edited` has, and `base` does not have."""
    reads = _find_undefined_reads(edited)
    if not reads:
        return []
    uids = {op.uid for op in base.ops}
    earlier: dict[int | str, list[UndefinedRead]] = collections.defaultdict(list)
    for read in _find_reads_cached(base):
        earlier[read.reader.uid].append(read)
        earlier[read.reader.name].append(read)

    def is_known(read: UndefinedRead) -> bool:
        # An op that was copied, as by inlining, has a new uid.
        reader = read.reader.uid if read.reader.uid in uids else read.reader.name
        is_copy = read.reader.uid not in uids or read.source.uid not in uids
        return any(
            old.partial_writes <= read.partial_writes
            and (old.source.uid == read.source.uid or is_copy)
            for old in earlier[reader]
        )

    return [read for read in reads if not is_known(read)]


def _find_undefined_reads(program: Program) -> list[UndefinedRead]:
    reads = _find_uninitialized_global_reads(program)
    if queries.find_ops_with_trait(Trait.UNINITIALIZED, program):
        reads += _ReadFinder(program).reads
    return reads


_find_reads_cached = functools.lru_cache(maxsize=2)(_find_undefined_reads)


def _find_uninitialized_global_reads(program: Program) -> list[UndefinedRead]:
    """The loads of each global that has no initial value, and that nothing stores to."""
    if not any("global" in name for name in program.op_names):
        return []
    users = collections.defaultdict(list)
    for user, _, target in references.list_references(program):
        has_value = any(target.get(key) for key in queries.get_data_attribute_names(target) if key)
        if "global" in target.name and not has_value and not any(target.regions):
            users[target].append(user)
    unset_globals = (loads for loads in users.values() if all(user.results for user in loads))
    return [UndefinedRead(load, load) for loads in unset_globals for load in loads]


class _ReadFinder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.reads: list[UndefinedRead] = []
        calls = queries.find_ops_with_trait(Trait.CALL, program)
        called = {name for call in calls for name in call.list_symbol_references()}
        self._callees: dict[str | None, Op] = {
            function.symbol: function for function in program.functions if function.symbol in called
        }
        self._viewed: dict[Value, Value] = {}  # the buffer behind each view
        self._slices: set[Value] = set()  # the views that show only a part of their buffer
        self._undefined: dict[Value, tuple[Op, int]] = {}  # each with its source and partial writes
        self._visit_body(program.root, 0)

    def _visit_body(self, parent: Op, depth: int) -> None:
        for op in (op for block in parent.blocks for op in block.ops):
            if self._callees.get(op.symbol) is not op:  # A callee is visited at each call.
                self._visit_op(op, depth)
                self._visit_body(op, depth)

    def _visit_op(self, op: Op, depth: int) -> None:
        traits = queries.get_traits(op)
        buffers = [self._viewed.get(value, value) for value in op.operands]
        is_call = Trait.CALL in traits and depth < MAX_CALL_DEPTH
        callee = (
            self._callees.get(next(iter(op.list_symbol_references()), None)) if is_call else None
        )
        if Trait.UNINITIALIZED in traits:
            self._undefined.update(dict.fromkeys(op.results, (op, 0)))
        elif Trait.VIEW in traits and op.results and buffers:
            self._viewed[op.results[0]] = buffers[0]
            if queries.has_static_offsets(op) or op.operands[0] in self._slices:
                self._slices.add(op.results[0])
        elif callee:
            self._viewed.update(zip(callee.regions[0][0].arguments, buffers, strict=False))
            self._visit_body(callee, depth + 1)
        elif op.name.endswith(".dealloc"):
            self._undefined.update({buffer: (buffer.op or op, 0) for buffer in buffers})
        elif Trait.SIZE_ONLY not in traits:
            for index, buffer in enumerate(buffers):
                if buffer in self._undefined:
                    self._record_access(op, index, buffer)

    def _record_access(self, op: Op, index: int, buffer: Value) -> None:
        source, writes = self._undefined[buffer]
        is_memref = buffer.type.startswith("memref")
        if not queries.get_dialect(op).is_write_only_operand(op, index, self.program):
            self.reads.append(UndefinedRead(op, source, writes))
        elif op.operands[index] in self._slices or not _writes_all_elements(op, op.operands[index]):
            written = [buffer] if is_memref else op.results[:1]
            self._undefined.update(dict.fromkeys(written, (source, writes + 1)))
        elif is_memref:
            del self._undefined[buffer]


def _writes_all_elements(op: Op, target: Value) -> bool:
    """Whether the op has no position to write at, or a loop of its own for each axis."""
    shaped = shapes.parse_shaped_type(target.type)
    if shaped is None or shaped.element_count == 1:
        return True
    if queries.has_static_offsets(op):
        return shapes.parse_dimension_sizes(op.operands[0].type) == list(shaped.shape)
    indices = [value for value in op.operands[1:] if value.type == "index"]
    loops = {
        value
        for value in indices
        if not isinstance(value.owner, Op) and _is_non_function_block_argument(value)
    }
    has_position = bool(indices) or bool(op.get("map"))
    return not has_position or len(loops) == len(indices) == len(shaped.shape)


def _is_non_function_block_argument(argument: Value) -> bool:
    parent = argument.owner.parent
    return parent is not None and not parent.is_function
