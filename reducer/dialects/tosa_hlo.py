"""TOSA and StableHLO, whose verifiers check shapes."""

from typing import override

from reducer.dialects.dialect import Trait, create_splat_constant, get_concat_op_and_attribute_axis
from reducer.dialects.upstream import VerifiedDialect
from reducer.ir import Op, Program, Value

# From this index on, a TOSA op's operands are zero points, shifts or tables, and must be constant.
_CONSTANT_FROM = {
    "conv2d": 3, "conv3d": 3, "depthwise_conv2d": 3, "transpose_conv2d": 3, "matmul": 2, "mul": 2,
    "avg_pool2d": 1, "negate": 1, "rescale": 1, "pad": 1, "table": 1, "transpose": 1,
}  # fmt: skip


class Tosa(VerifiedDialect):
    prefixes = ("tosa.",)

    @override
    def get_traits(self, label: str) -> set[Trait]:
        return {Trait.SUPPORT} if label == "tosa.const_shape" else super().get_traits(label)

    @override
    def is_compile_time_type(self, type: str) -> bool:
        return type.startswith("!tosa.shape")

    @override
    def needs_constant(self, op: Op, index: int) -> bool:
        return index >= _CONSTANT_FROM.get(op.name.removeprefix("tosa."), index + 1)

    @override
    def is_size_constant(self, op: Op, program: Program) -> bool:
        return op.name == "tosa.const_shape"

    @override
    def get_concat_inputs_op_and_axis(self, op: Op) -> tuple[Op, int] | None:
        return get_concat_op_and_attribute_axis(op, "axis") if op.name == "tosa.concat" else None


class Hlo(VerifiedDialect):
    prefixes = ("stablehlo.",)
    is_total = True
    size_attributes = VerifiedDialect.size_attributes | {
        "slice_sizes", "limit_indices", "feature_group_count", "batch_group_count",
        "window_dimensions", "padding",
    }  # fmt: skip

    @override
    def get_traits(self, label: str) -> set[Trait]:
        captures = label.endswith((".if", ".case"))
        return super().get_traits(label) | (set() if captures else {Trait.ISOLATED})

    @override
    def create_constant(self, type: str, value: str) -> Op | None:
        return create_splat_constant(f"{self.prefixes[0]}constant", type, value)

    @override
    def list_accumulator_arguments(self, op: Op) -> list[Value]:
        is_ordered = op.name.endswith((".if", ".case", ".while", ".map"))
        return [] if is_ordered else [value for block in op.blocks for value in block.arguments]

    @override
    def is_random(self, op: Op) -> bool | None:
        return op.name.endswith(".rng") or None

    @override
    def get_concat_inputs_op_and_axis(self, op: Op) -> tuple[Op, int] | None:
        return (
            get_concat_op_and_attribute_axis(op, "dimension")
            if op.name.endswith(".concatenate")
            else None
        )


class Mhlo(Hlo):
    prefixes = ("mhlo.",)
