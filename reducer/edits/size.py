"""Defines when one case is smaller than another.

Sizes are compared field by field. Every accepted edit must make the size strictly smaller, so the
search ends.
"""

from typing import NamedTuple

from reducer.dialects import queries
from reducer.ir import Program, shapes, syntax


class Size(NamedTuple):
    ops: int
    # This omits value source ops (`queries.is_value_source_op`), so a constant is smaller than a
    # computation.
    working_ops: int = 0
    blocks: int = 0
    values: int = 0  # arguments and results
    operands: int = 0
    dynamic_sizes: int = 0
    extent: int = 0  # the sum of all static sizes
    characters: int = 0
    digits: int = 0  # How many steps of rounding the input tensors still allow.


def measure_program(program: Program) -> Size:
    """Measures a program. `characters` and `digits` stay 0, because only a case knows them."""
    ops = program.ops
    all_shapes = [shape for value in program.values for shape in shapes.parse_shapes(value.type)]
    return Size(
        program.op_count,
        sum(not queries.is_value_source_op(op) for op in ops),
        sum(len(region) for op in ops for region in op.regions),
        len(program.values),
        sum(len(op.operands) for op in ops),
        sum(shape.count(None) for shape in all_shapes),
        sum(sum(filter(None, shape)) for shape in all_shapes),
    )


def count_characters_including_blobs(text: str) -> int:
    return len(text) + sum(int(length) for _, length in syntax.BLOB.findall(text))
