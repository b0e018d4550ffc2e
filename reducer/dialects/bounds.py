"""Checks that slices, loads and stores stay in bounds, which few verifiers do."""

import math
import re
from collections.abc import Iterator

from reducer.dialects import queries
from reducer.ir import Op, Program, Value, shapes, syntax

type Quantity = int | Value | None  # A constant, an SSA value, or None if unknown.
_DYNAMIC = -(2**63)
_PARTS = ("static_offsets", "static_sizes", "static_strides")
_MAP = re.compile(r"affine_map<(.*?) -> (\(.*\))>")
_FORWARDING_OPS = (".index_cast", ".index_castui", ".assume.int", ".workload.ordinal")
_ACCESSES = (
    "memref.load",
    "memref.store",
    "tensor.extract",
    "tensor.insert",
    "memref.atomic_rmw",
    "affine.load",
    "affine.store",
)


def count_bounds_violations(program: Program) -> int:
    ops = (op for op in program.ops if queries.has_static_offsets(op) or op.name in _ACCESSES)
    return sum(
        bool(describe_out_of_bounds_access(op)) + count_full_size_axes_with_offset(op) for op in ops
    )


def describe_out_of_bounds_access(op: Op) -> str:
    for axis, (offset, size, stride, full_size) in enumerate(_iter_axis_access_ranges(op)):
        if isinstance(offset, int) and isinstance(size, int) and isinstance(stride, int):
            last = offset + (size - 1) * stride
            if size and isinstance(full_size, int) and last >= full_size:
                return f"it reaches index {last} of axis {axis}, which has size {full_size}"
    return ""


def count_full_size_axes_with_offset(op: Op) -> int:
    """Counts the axes on which a slice has the full size, yet an offset that may not be 0."""
    return sum(
        size == full_size is not None and offset != 0
        for offset, size, _, full_size in _iter_axis_access_ranges(op)
    )


def resolve_to_constant_or_value(value: Value) -> Quantity:
    """The integer constant behind a value, looking through casts, or else the uncast value."""
    while value.op and value.op.name.endswith(_FORWARDING_OPS):
        value = value.op.operands[value.op.results.index(value)]
    text = value.op.get("value") if value.op and queries.is_constant(value.op) else None
    return next(iter(syntax.parse_integers(text or "")), value)


def _compute_max_affine_indices(op: Op, operands: list[Value]) -> list[Quantity]:
    """The largest value of each result of the op's affine map, where that is a plain sum."""
    match = _MAP.fullmatch(op.get("map") or "")
    names = re.findall(r"[ds]\d+", match[1]) if match else []
    largest = dict(zip(names, map(_get_max_index_value, operands), strict=False))

    def evaluate_sum(text: str) -> int | None:
        total = 0
        for term in text.split(" + "):
            factors = [
                int(factor_text) if factor_text.isdigit() else largest.get(factor_text)
                for factor_text in term.split(" * ")
            ]
            if None in factors:
                return None
            total += math.prod(factor or 0 for factor in factors)
        return total

    return list(map(evaluate_sum, syntax.split_bracketed_list(match[2]))) if match else []


def _get_max_index_value(index: Value) -> int | None:
    """The value of a constant, or the last one of a loop that has a constant upper bound."""
    if isinstance(constant := resolve_to_constant_or_value(index), int):
        return constant
    loop = None if index.op else index.owner.parent
    bound = (
        re.fullmatch(r"affine_map<\(\) -> \((\d+)\)>", loop.get("upperBoundMap") or "")
        if loop
        else None
    )
    return int(bound[1]) - 1 if bound else None


def _iter_axis_access_ranges(op: Op) -> Iterator[tuple[Quantity, ...]]:
    """Yields (offset, size, stride, full size) for each axis of a slice or an access."""
    is_slice = op.get(_PARTS[0]) and op.get(_PARTS[2]) and "reinterpret" not in op.name
    if not is_slice and op.name not in _ACCESSES:
        return
    shaped = [index for index, value in enumerate(op.operands) if shapes.parse_shapes(value.type)]
    if not shaped:
        return
    shape = shapes.parse_shapes(op.operands[shaped[-1]].type)[-1]
    quantities = list(map(resolve_to_constant_or_value, op.operands[shaped[-1] + 1 :]))
    if op.dialect == "affine":
        quantities = _compute_max_affine_indices(op, op.operands[shaped[-1] + 1 :])
    if not is_slice:
        yield from (
            (index, 1, 1, full_size) for index, full_size in zip(quantities, shape, strict=False)
        )
        return
    parts = [syntax.parse_integers(op.get(key) or "") for key in _PARTS]
    # In IREE, the dynamic sizes of the sliced tensor come before the slice's own operands.
    count = len(quantities) - sum(part.count(_DYNAMIC) for part in parts)
    full_sizes, rest = iter(quantities[:count]), iter(quantities[count:])
    filled = [[next(rest, None) if n == _DYNAMIC else n for n in part] for part in parts]
    sizes = [next(full_sizes, None) if size is None else size for size in shape]
    yield from zip(*filled, sizes, strict=False)
