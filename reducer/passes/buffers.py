"""Drops one axis of all buffers, with the index that each load and store has for it."""

import math
import re
from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Op, Program, Value, shapes, syntax

_ACCESS = re.compile(r"(affine|memref)\.(load|store)")
_MAP = re.compile(r"affine_map<\((.*?)\)(\[.*\])? -> (\(.*\))>")
_LAYOUT = re.compile(r"strided<.*?>")
_SLICE_PARTS = ("static_offsets", "static_sizes", "static_strides")


def drop_memref_axes(program: Program) -> Iterator[Edit]:
    """Drop an axis of all buffers of the highest rank, where they are only loaded and stored."""
    buffers = [value for value in program.values if value.type.startswith("memref<")]
    rank = max((len(shapes.parse_dimension_sizes(value.type)) for value in buffers), default=0)
    buffers = [value for value in buffers if len(shapes.parse_dimension_sizes(value.type)) == rank]
    ops = [op for op in program.ops if not {*op.operands, *op.results}.isdisjoint(buffers)]
    is_static = all(
        None not in shapes.parse_dimension_sizes(value.type) and value.op for value in buffers
    )
    if rank > 1 and is_static and all(map(_supports_axis_removal, ops)):
        for axis in range(rank):
            yield partial(_drop_memref_axis, ops=ops, axis=axis)


def _supports_axis_removal(op: Op) -> bool:
    if queries.has_static_offsets(op):
        source, view = op.operands[0], op.results[0]
        has_same_rank = len(shapes.parse_dimension_sizes(source.type)) == len(
            shapes.parse_dimension_sizes(view.type)
        )
        return len(op.operands) == 1 and has_same_rank and not _LAYOUT.search(source.type)
    is_whole = Trait.ALLOCATION in queries.get_traits(op) or op.name == "memref.dealloc"
    return is_whole or _ACCESS.fullmatch(op.name) is not None


def _drop_memref_axis(draft: Draft, ops: list[Op], axis: int) -> None:
    for op in map(draft.op, ops):
        if _ACCESS.fullmatch(op.name):
            _drop_access_index(op, axis)
        elif op.results:
            buffer = op.results[0]
            buffer.type = shapes.map_shapes(buffer.type, lambda old: old[:axis] + old[axis + 1 :])
            if queries.has_static_offsets(op):
                _drop_subview_axis(op, buffer, axis)


def _drop_access_index(op: Op, axis: int) -> None:
    first = 2 if op.name.endswith(".store") else 1
    if op.dialect == "memref":
        del op.operands[first + axis]
        return
    if (match := _MAP.fullmatch(op.get("map") or "")) is None:
        raise StaleEditError
    results = syntax.split_bracketed_list(match[3])
    del results[axis]
    dimensions = syntax.split_at_top_level_commas(match[1])
    used = [name for name in dimensions if re.search(rf"\b{name}\b", " ".join(results))]
    indices = [op.operands[first + dimensions.index(name)] for name in used]
    op.operands[first : first + len(dimensions)] = indices
    text = f"({', '.join(used)}){match[2] or ''} -> ({', '.join(results)})"
    renumbered = re.sub(r"\bd\d+", lambda name: f"d{used.index(name[0])}", text)
    op.set("map", f"affine_map<{renumbered}>")


def _drop_subview_axis(op: Op, view: Value, axis: int) -> None:
    """The type of a subview spells its strides and its offset, which follow from its source."""
    offsets, sizes, steps = (syntax.parse_integers(op.get(key) or "") for key in _SLICE_PARTS)
    for key, numbers in zip(_SLICE_PARTS, (offsets, sizes, steps), strict=True):
        del numbers[axis]
        op.set(key, f"array<i64: {', '.join(map(str, numbers))}>")
    source_sizes = [size or 0 for size in shapes.parse_dimension_sizes(op.operands[0].type)]
    rows = [math.prod(source_sizes[index + 1 :]) for index in range(len(source_sizes))]
    strides = [row * step for row, step in zip(rows, steps, strict=True)]
    start = sum(row * offset for row, offset in zip(rows, offsets, strict=True))
    view.type = _LAYOUT.sub(f"strided<{strides}, offset: {start}>", view.type)
