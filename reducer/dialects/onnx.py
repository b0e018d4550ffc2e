"""ONNX ops, which torch-mlir imports as `torch.operator`. MLIR does not verify them."""

import re
from collections.abc import Collection
from typing import override

from reducer.dialects.dialect import PassRunner, get_concat_op_and_attribute_axis
from reducer.dialects.torch import Torch
from reducer.ir import Op, Program, shapes

# Without an opset version, every ONNX op is refused with the same message.
OPSET_ATTRIBUTES = {"torch.onnx_meta.opset_version", "torch.onnx_meta.opset_versions"}
# Operands from this one on are axes, shapes or counts, which lowerings read at compile time.
_CONSTANT_FROM = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(
        (
            "Reshape", "Slice", "Pad", "Squeeze", "Unsqueeze", "Expand", "Tile", "TopK", "Split",
            "Resize", "Upsample", "CumSum", "OneHot", "Trilu", "DFT", "Col2Im", "CenterCropPad",
            "AffineGrid", "Dropout", "SplitToSequence",
        ),
        1,
    ),
    "NonMaxSuppression": 2,
}  # fmt: skip
MAX_SHAPE_ELEMENTS = 64  # A constant up to this size may hold a shape, axes or scales.
_VARIADIC = ("Sum", "Max", "Min", "Mean")  # With one operand, these ops do nothing.
_NO_SIZE = re.compile(r"axis|axes|perm|dtype|type$|^to$|dims?$(?<!embedding_dim)|mode|index|seed")


class Onnx(Torch):
    prefixes = ("torch.onnx",)
    authority = "ONNX"
    framework_module = "reducer.dialects.onnx_checker"
    missing_package = ""
    has_data = True
    data_attributes = ("torch.onnx.value", *Torch.data_attributes)

    def _get_onnx_op_type(self, op: Op) -> str:
        """`Conv` for `torch.operator "onnx.Conv"`; empty for any other kind of op."""
        return self.get_label(op).removeprefix("onnx.") if op.name == "torch.operator" else ""

    @override
    def needs_constant(self, op: Op, index: int) -> bool:
        name = self._get_onnx_op_type(op)
        shaped = shapes.parse_shaped_type(op.operands[index].type)
        first = 1 if name.startswith("Reduce") else _CONSTANT_FROM.get(name, index + 1)
        return index >= first and shaped is not None and len(shaped.shape) <= 1

    @override
    def needs_attribute(self, key: str, value: str) -> bool:
        return key in OPSET_ATTRIBUTES or key == "torch.onnx.value"

    @override
    def uses_type_inference(self, op: Op) -> bool:
        return self._get_onnx_op_type(op) != "Constant"

    @override
    def get_inference_context(self, op: Op) -> object:
        versions = (
            outer.get(key) for outer in op.iter_ancestors() for key in sorted(OPSET_ATTRIBUTES)
        )
        return tuple(filter(None, versions))

    @override
    def infer_types_with_tool(self, op: Op, tool: PassRunner | None) -> list[str] | None:
        from reducer.dialects import onnx_checker  # Only the child process may import ONNX.

        return onnx_checker.infer_result_types(op)

    @override
    def is_valid_op_change(self, old: Op, new: Op) -> bool:
        if not self.uses_type_inference(new):
            return True
        from reducer.dialects import onnx_checker

        return onnx_checker.is_valid_op_change(old, new)

    @override
    def may_fold(self, op: Op) -> bool:
        shaped = shapes.parse_shaped_type(op.results[0].type) if len(op.results) == 1 else None
        is_small = shaped is not None and 0 < (shaped.element_count or 0) <= MAX_SHAPE_ELEMENTS
        return bool(
            shaped and is_small and shapes.is_integer(shaped.element_type) and not op.regions
        )

    @override
    def get_dummy_operand_data(self, op: Op) -> str:
        shaped = shapes.parse_shaped_type(op.operands[0].type)
        if (
            self._get_onnx_op_type(op) != "Shape"
            or not shaped
            or not shapes.is_integer(shaped.element_type)
        ):
            return ""
        is_static = shaped.element_count is not None
        return (
            f"dense<0> : {shapes.format_tensor_type(shaped.shape, shaped.element_type)}"
            if is_static
            else ""
        )

    @override
    def fold(self, op: Op, operands: list[str]) -> str | None:
        from reducer.dialects import onnx_checker

        return onnx_checker.fold(op, operands)

    @override
    def create_folded_constant(self, type: str, data: str) -> Op:
        constant = Op("torch.operator", (), [type], {"name": '"onnx.Constant"'})
        constant.attributes = {"torch.onnx.value": data}
        return constant

    @override
    def is_random(self, op: Op) -> bool | None:
        from reducer.dialects import onnx_checker

        return onnx_checker.is_random(op)

    @override
    def list_size_attributes(self, op: Op) -> Collection[str]:
        onnx_keys = (
            key
            for key in op.attributes
            if key.startswith("torch.onnx.") and self.uses_type_inference(op)
        )
        return [key for key in onnx_keys if not _NO_SIZE.search(key.removeprefix("torch.onnx."))]

    @override
    def is_size_operand(self, op: Op, index: int) -> bool:
        return False

    @override
    def is_size_constant(self, op: Op, program: Program) -> bool:
        is_integer = self._get_onnx_op_type(op) == "Constant" and op.results[0].type.endswith(
            "i64>"
        )
        return is_integer and any(
            self.needs_constant(*use) for use in program.iter_uses(op.results[0])
        )

    @override
    def has_optional_last_operand(self, op: Op) -> bool:
        min_operand_count = 2 if self._get_onnx_op_type(op) in _VARIADIC else 1
        return self.uses_type_inference(op) and len(op.operands) > min_operand_count

    @override
    def has_optional_last_result(self, op: Op) -> bool:
        return self.uses_type_inference(op) and len(op.results) > 1

    @override
    def get_concat_inputs_op_and_axis(self, op: Op) -> tuple[Op, int] | None:
        return (
            get_concat_op_and_attribute_axis(op, "torch.onnx.axis")
            if self._get_onnx_op_type(op) == "Concat"
            else None
        )
