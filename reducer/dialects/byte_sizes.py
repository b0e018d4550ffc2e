"""Keeps the sizes of IREE's buffers, which count bytes, consistent with the tensors in them."""

import collections
import math
import re

from reducer.dialects import queries
from reducer.dialects.dialect import Trait
from reducer.ir import Op, Program, Value, shapes

_BUFFER = re.compile(r"!(stream\.resource<|hal\.buffer$)")
_TENSOR = re.compile(r"\btensor<((?:\d+x)*)[a-z]+(\d+)\w*>")


def has_buffer_operand_or_result(op: Op) -> bool:
    """Whether the op's `index` operands are sizes and offsets in bytes."""
    return any(_BUFFER.match(value.type) for value in (*op.operands, *op.results))


def update_byte_sizes(base: Program, root: Op) -> bool:
    """Sets the byte sizes below `root`, an edited copy of `base`, to those of its new tensors.

    A size that is that of no tensor, such as that of a packed buffer, stays as it was. Returns
    False if the sizes cannot be kept right.
    """
    if not any(name.startswith(("stream.", "hal.")) for name in base.op_names):
        return True
    edited = Program(root)
    old_ops = {op.uid: op for op in base.ops}
    if not all(_has_no_new_buffer_operands(old_ops.get(op.uid, op), op) for op in edited.ops):
        return False
    new_sizes = _map_old_to_new_byte_sizes(base, edited)
    for constant in filter(queries.is_constant, edited.ops):
        users = edited.users(constant.results[0])
        old = old_ops.get(constant.uid)
        size = queries.get_constant_integer(old.results[0]) if old else None
        if size is None or not any(map(has_buffer_operand_or_result, users)):
            continue
        expected_sizes = new_sizes.get(size, {size})
        if expected_sizes == {queries.get_constant_integer(constant.results[0])}:
            continue
        if len(expected_sizes) > 1 or not all(map(has_buffer_operand_or_result, users)):
            return False
        constant.set("value", f"{min(expected_sizes)} : index")
    return True


def _has_no_new_buffer_operands(old: Op, new: Op) -> bool:
    """Whether the op has got no other buffer, which would have another size than the op says."""
    before, after = ([v.uid for v in op.operands if _BUFFER.match(v.type)] for op in (old, new))
    return new.is_terminator or not collections.Counter(after) - collections.Counter(before)


def _map_old_to_new_byte_sizes(base: Program, edited: Program) -> dict[int, set[int]]:
    """Maps the bytes that a tensor took in `base` to what such tensors take now."""
    old_types = {value.uid: value.type for value in base.values}
    old_ops = {op.uid: op for op in base.ops}
    pairs = [
        (old_types.get(v.uid, ""), v.type) for v in edited.values if _is_shaped_binding_result(v)
    ]
    for op in filter(has_buffer_operand_or_result, edited.ops):
        old = old_ops.get(op.uid, op)
        pairs += [(old.get(key) or "", text) for key, text in op.all_attributes.items()]
    new_sizes: dict[int, set[int]] = {}
    for old_text, new_text in pairs:
        for before, after in zip(
            _parse_tensor_byte_sizes(old_text), _parse_tensor_byte_sizes(new_text), strict=False
        ):
            new_sizes.setdefault(before, set()).add(after)
    return new_sizes


def _is_shaped_binding_result(value: Value) -> bool:
    """Whether the value is a dispatch's view of one of its bindings."""
    is_binding = value.op is not None and Trait.BINDING in queries.get_traits(value.op)
    return is_binding and bool(shapes.parse_shapes(value.type))


def _parse_tensor_byte_sizes(text: str) -> list[int]:
    return [
        math.prod(map(int, sizes.split("x")[:-1])) * math.ceil(int(bits) / 8)
        for sizes, bits in _TENSOR.findall(text)
    ]
