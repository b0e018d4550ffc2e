"""Makes constants fewer and smaller."""

import itertools
import math
import re
from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits.draft import Draft, Edit
from reducer.ir import Op, Program, shapes, syntax
from reducer.ir.printer import DIALECT_RESOURCES

_DENSE = re.compile(r"dense(_resource)?<(.*)> : (\w+<.*>)", re.DOTALL)
# Weights that total less than this are kept: they cost little time, and splats may make the
# compiler spend long on constant folding.
MIN_DROPPED_WEIGHT_BYTES = 8 << 20
# An integer tensor up to this size is taken to hold a shape, axes or indices.
MAX_SMALL_ELEMENTS = 16


def convert_constants_to_arguments(program: Program) -> Iterator[Edit]:
    """Turn constants, weights and empty tensors into arguments."""
    for op in program.ops:
        is_free = not any(queries.must_stay_constant(value, program) for value in op.results)
        if queries.is_value_source_op(op) and queries.is_outside_hidden_body(op) and is_free:
            yield partial(Draft.erase, op=op)


def merge_equal_value_source_ops(program: Program) -> Iterator[Edit]:
    """Keep one of each set of equal constants and lists."""
    first_by_key: dict[object, Op] = {}
    merged: dict[int, int] = {}
    for op in program.ops:
        if (
            queries.is_value_source_op(op)
            and queries.is_outside_hidden_body(op)
            and not _is_memref_allocation(op)
        ):
            operands = tuple(merged.get(value.uid, value.uid) for value in op.operands)
            key = (op.block, op.name, operands, op.results[0].type, *op.all_attributes.items())
            first = first_by_key.setdefault(key, op)
            if first is not op:
                merged[op.results[0].uid] = first.results[0].uid
                yield partial(_merge_constant, op=op, into=first)


def _is_memref_allocation(op: Op) -> bool:
    return Trait.ALLOCATION in queries.get_traits(op) and op.results[0].type.startswith("memref<")


def substitute_scalar_constants(program: Program) -> Iterator[Edit]:
    """Use one scalar constant in place of another, where no shape depends on its value."""
    constants = filter(queries.is_outside_hidden_body, filter(queries.is_constant, program.ops))
    scalars = [op for op in constants if not shapes.parse_shaped_type(op.results[0].type)]
    for op in scalars:
        if _can_change_constant_value(op, program):
            peers = [
                other
                for other in scalars
                if other is not op
                and (other.block, other.results[0].type) == (op.block, op.results[0].type)
                # Never substitute a zero, which could become a divisor, a step or a size.
                and not re.match(r"0(\.0+e\+00)? ", queries.get_scalar_constant_text(other))
            ]
            for other in [
                peer for peer in peers if _preserves_ascending_operands(op, peer, program)
            ][:2]:
                yield partial(_merge_constant, op=op, into=other)


def _preserves_ascending_operands(old: Op, new: Op, program: Program) -> bool:
    """Whether adjacent constant operands in rising order stay so if `new` replaces `old`.

    This keeps the minimum of a clamp below its maximum, for example.
    """
    for user in (user for user in program.users(old.results[0]) if len(user.operands) > 2):
        for pair in itertools.pairwise(value.op for value in user.operands):
            before = [_parse_scalar_constant(op) for op in pair]
            after = [_parse_scalar_constant(new if op is old else op) for op in pair]
            if before[0] < before[1] and not after[0] < after[1]:
                return False
    return True


def _parse_scalar_constant(op: Op | None) -> float:
    text = queries.get_scalar_constant_text(op) if op and queries.is_constant(op) else ""
    match = re.match(r"-?\d[\d.e+-]*(?= :)", text)
    return float(match.group()) if match else math.nan


def _can_change_constant_value(op: Op, program: Program) -> bool:
    """Whether the constant's value can change without making one of its users ill formed."""
    value = op.results[0]
    if not queries.is_compile_time_type(value.type):
        return not queries.must_stay_constant(value, program)
    return all(
        queries.get_dialect(user).is_type_independent_scalar(user, i)
        for user, i in program.iter_uses(value)
    )


def _merge_constant(draft: Draft, op: Op, into: Op) -> None:
    op, into = draft.op(op), draft.op(into)
    draft.replace(op.results[0], into.results[0])
    draft.erase(op)
    if op.block and op.block.ops.index(op) < op.block.ops.index(into):
        op.block.ops.remove(into)
        draft.insert_before(op, [into])


def iter_dense_attributes(program: Program) -> Iterator[tuple[Op, str, str, str]]:
    """Yields (op, attribute name, data, type) for the dense data of each constant and global.

    For a `dense_resource`, the data is that of the resource, or "" if the resource is missing.
    """
    resources = program.resources.get(DIALECT_RESOURCES, {}).get("builtin", {})
    for op in (op for op in program.ops if not op.operands):
        if not queries.is_constant(op) and not op.symbol:
            continue
        for key, value in op.all_attributes.items():
            if value.startswith("dense") and (dense := _DENSE.fullmatch(value)):
                is_resource, data, type = dense.groups()
                yield op, key, resources.get(data, "") if is_resource else data, type


def is_splat(data: str) -> bool:
    return data[:1] not in ('"', "[", "")


def _iter_splat_edits(program: Program) -> Iterator[tuple[Edit, int]]:
    for op, key, data, type in iter_dense_attributes(program):
        shaped = shapes.parse_shaped_type(type)
        literal = queries.get_literal_for_one(shaped.element_type) if shaped else None
        if not shaped or not literal or is_splat(data):
            continue
        is_index = (
            not shapes.is_float(shaped.element_type)
            and (shaped.element_count or 0) <= MAX_SMALL_ELEMENTS
        )
        if is_index or any(queries.must_stay_constant(value, program) for value in op.results):
            continue
        blob = syntax.BLOB.match(data)
        length = int(blob.group(2)) if blob else len(data)
        yield partial(set_attribute, op=op, key=key, value=f"dense<{literal}> : {type}"), length


def replace_constants_with_splats(program: Program) -> Iterator[Edit]:
    """Fill weights and globals with ones."""
    return (edit for edit, _ in _iter_splat_edits(program))


def iter_missing_resources(program: Program) -> Iterator[tuple[Op, str, str]]:
    """Yields (op, attribute name, type) for each `dense_resource` that is elided or absent."""
    resources = program.resources.get(DIALECT_RESOURCES, {}).get("builtin", {})
    for op in program.find_ops_with_attribute_substring("dense_resource"):
        for key, value in op.all_attributes.items():
            dense = _DENSE.fullmatch(value) if value.startswith("dense_resource") else None
            if dense and dense[2] not in resources:
                yield op, key, dense[3]


def splat_missing_resources(program: Program) -> Iterator[Edit]:
    for op, key, type in iter_missing_resources(program):
        if (shaped := shapes.parse_shaped_type(type)) and (
            literal := queries.get_literal_for_one(shaped.element_type)
        ):
            yield partial(
                set_attribute,
                op=op,
                key=key,
                value=f"dense<{literal if shaped.element_count else ''}> : {type}",
            )


def replace_large_weights_with_splats(program: Program) -> Iterator[Edit]:
    """Fill all large weights with ones at once, which makes every later test cheaper."""
    large_edits = [(edit, length) for edit, length in _iter_splat_edits(program) if length > 1024]

    def apply_all(draft: Draft) -> None:
        for edit, _ in large_edits:
            edit(draft)

    if sum(length for _, length in large_edits) > MIN_DROPPED_WEIGHT_BYTES:
        yield apply_all


def inline_small_resources(program: Program) -> Iterator[Edit]:
    """Replace small `dense_resource` attributes with `dense` ones, whose values can be read."""
    for op, key, data, type in iter_dense_attributes(program):
        shaped = shapes.parse_shaped_type(type)
        is_resource = (op.get(key) or "").startswith("dense_resource")
        is_small = data and not syntax.BLOB.match(data)
        # i1 is skipped, because only one of the two forms packs it into bits.
        if is_resource and is_small and shaped and shaped.element_type != "i1":
            yield partial(
                set_attribute, op=op, key=key, value=_format_resource_as_dense(data, type)
            )
    yield from inline_non_constant_op_resources(program)


def inline_non_constant_op_resources(program: Program) -> Iterator[Edit]:
    """Inlines the small resources of ops that are no constants, as of ONNX's ConstantOfShape."""
    resources = program.resources.get(DIALECT_RESOURCES, {}).get("builtin", {})
    for op in (
        op for op in program.find_ops_with_attribute_substring("dense_resource") if op.operands
    ):
        for key, value in op.all_attributes.items():
            dense = _DENSE.fullmatch(value)
            data = resources.get(dense[2], "") if dense and dense[1] else ""
            if dense and data and not syntax.BLOB.match(data):
                if dense[3].endswith("xi1>"):  # Its one element is a byte here, and a bit there.
                    inlined = f"dense<{str(data[11:13] != '00').lower()}> : {dense[3]}"
                else:
                    inlined = _format_resource_as_dense(data, dense[3])
                yield partial(set_attribute, op=op, key=key, value=inlined)


def _format_resource_as_dense(data: str, type: str) -> str:
    """Writes a few integers as numbers, since they may be sizes, which can then shrink."""
    attribute = f'dense<"0x{data[11:]}> : {type}'  # Skip the four bytes of alignment.
    shaped = shapes.parse_shaped_type(type)
    if (
        shaped
        and shapes.is_integer(shaped.element_type)
        and 0 < (shaped.element_count or 0) <= MAX_SMALL_ELEMENTS
    ):
        from reducer.ir import literals  # Imported late, because it loads numpy.

        if (array := literals.parse_dense_attribute(attribute)) is not None:
            return literals.format_dense_integers(array, type)
    return attribute


def set_attribute(draft: Draft, op: Op, key: str, value: str) -> None:
    draft.op(op).set(key, value)
