"""The torch dialect."""

import importlib.util
import itertools
import re
from typing import ClassVar, override

from reducer.dialects import torch_shape_library
from reducer.dialects.dialect import Dialect, PassRunner, Trait
from reducer.ir import Op, Value, shapes, syntax

LIST = "torch.prim.ListConstruct"
LITERAL = "torch.vtensor.literal"
INT = "torch.constant.int"
_LARGEST_CODE = 32  # An int up to this may be an axis or the code of a dtype.
# Specifications fix some sizes up to this, such as the 2 coordinates of a point or 4 of a box.
_LARGEST_FIXED = 4
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "pow", "clamp"}
# This is only a hint for what is worth trying, since the op checker checks each change.
_POINTWISE = _ARITHMETIC | {
    "neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh", "sin", "cos", "erf", "relu", "gelu",
    "silu", "sigmoid", "clip", "where", "maximum", "minimum", "reciprocal", "floor", "ceil",
    "round", "sign", "eq", "ne", "lt", "le", "gt", "ge", "to", "cast", "clone", "hardtanh",
    "remainder", "fmod", "mod", "log10", "log2", "log1p",
}  # fmt: skip
_NON_ATEN_PREFIXES = (
    "torch.prim.",
    "torch.copy.",
    "torch.vtensor.",
    "torch.tensor.",
    "torch.overwrite.",
)
# For each of these ops, this is the index of the operand that may be `none`.
_OPTIONAL = {"convolution": 2, "conv1d": 2, "conv2d": 2, "conv3d": 2, "linear": 2}


def get_base_op_name(label: str) -> str:
    """`view` for `torch.aten.view`, `slice` for `torch.aten.slice.Tensor` and `onnx.Slice`."""
    name = re.sub(r"^(torch\.)?((aten|prims?|onnx)\.)?", "", label)
    return name.partition(".")[0].strip("_").lower()


class Torch(Dialect):
    prefixes: tuple[str, ...] = ("torch.", "torch_c.")
    authority = "PyTorch" if importlib.util.find_spec("torch") else "torch-mlir's shape library"
    framework_module = "reducer.dialects.torch_checker" if authority == "PyTorch" else ""
    missing_package = "" if authority == "PyTorch" else "torch"
    ops: ClassVar = {
        Trait.CONSTANT: {"onnx.Constant"},
        Trait.LIST: {LIST},
        Trait.SUPPORT: {LIST, "torch.symbolic_int", "torch.derefine"},
        Trait.ANNOTATION: {"torch.bind_symbolic_shape"},
    }

    @override
    def get_label(self, op: Op) -> str:
        carried = (op.get("name") or "").strip('"') if op.name == "torch.operator" else ""
        return carried or op.name

    @override
    def get_traits(self, label: str) -> set[Trait]:
        inherited, name = super().get_traits(label), get_base_op_name(label)
        conditions = {
            Trait.CONSTANT: label.startswith("torch.constant."),
            Trait.POINTWISE: name in _POINTWISE,
            Trait.UNINITIALIZED: "empty" in name.split("_"),
        }
        return inherited | {trait for trait, holds in conditions.items() if holds}

    @override
    def is_compile_time_type(self, type: str) -> bool:
        return not re.match(r"!torch\.v?tensor", type)

    @override
    def is_returnable_type(self, type: str) -> bool:
        return super().is_returnable_type(type) or type in (
            "!torch.int",
            "!torch.float",
            "!torch.bool",
        )

    @override
    def is_type_independent_scalar(self, op: Op, index: int) -> bool:
        name = get_base_op_name(self.get_label(op))
        value = op.operands[index]
        if op.name == LIST or not self.uses_type_inference(op):
            return False
        number = self.get_constant_integer(value.op) if value.op else None
        if number is None:
            return value.type == "!torch.float"
        return name in _ARITHMETIC or abs(number) > _LARGEST_CODE

    @override
    def create_constant(self, type: str, value: str) -> Op | None:
        if type == "!torch.int":
            return Op(INT, (), [type], {"value": f"{value} : i64"})
        shaped = shapes.parse_shaped_type(type)
        if not shaped or shaped.kind != shapes.VALUE_TENSOR or shaped.element_count is None:
            return None
        data = f"dense<{value}> : {shapes.format_tensor_type(shaped.shape, shaped.element_type)}"
        return Op(LITERAL, (), [type], {"value": data})

    @override
    def get_constant_integer(self, op: Op) -> int | None:
        return syntax.parse_integers(op.get("value") or "0")[0] if op.name == INT else None

    @override
    def uses_type_inference(self, op: Op) -> bool:
        is_operator = op.name == "torch.operator" or not op.name.startswith(_NON_ATEN_PREFIXES)
        is_named = op.name == "torch.operator" or op.name.count(".") > 1
        return (
            is_operator
            and is_named
            and any("tensor<" in value.type for value in (*op.operands, *op.results))
        )

    @override
    def infer_types_with_tool(self, op: Op, tool: PassRunner | None) -> list[str] | None:
        if self.authority != "PyTorch":
            if not any("tensor<" in value.type for value in op.results):
                return [value.type for value in op.results]
            return tool and torch_shape_library.infer_result_types(op, tool)
        from reducer.dialects import torch_checker  # Only the child process may import PyTorch.

        return torch_checker.infer_result_types(op)

    @override
    def is_valid_op_change(self, old: Op, new: Op) -> bool:
        if not self.uses_type_inference(new):
            return True
        if self.authority != "PyTorch":
            return _preserves_size_relations(old, new)
        from reducer.dialects import torch_checker

        return (
            torch_checker.is_accepted_by_cpu_kernel(new) is not False
            or torch_checker.is_accepted_by_cpu_kernel(old) is False
        )

    @override
    def is_random(self, op: Op) -> bool | None:
        if self.authority != "PyTorch" or not self.uses_type_inference(op):
            return None
        from reducer.dialects import torch_checker

        return torch_checker.is_random(op)

    @override
    def is_size_operand(self, op: Op, index: int) -> bool:
        value = op.operands[index]
        if not self.uses_type_inference(op) or not value.op:
            return False
        number = self.get_constant_integer(value.op) or 0
        # A small int may be a dtype's code, and the shape library would not notice if it changed.
        is_checked = self.authority == "PyTorch" or number > _LARGEST_CODE
        return (value.op.name == LIST and value.type == "!torch.list<int>") or (
            number > 1 and is_checked
        )

    @override
    def find_omittable_operand(self, op: Op) -> tuple[int, Op] | None:
        index = _OPTIONAL.get(get_base_op_name(op.name))
        if index is None or op.operands[index].type == "!torch.none":
            return None
        return index, Op("torch.constant.none", (), ["!torch.none"])

    @override
    def get_concat_inputs_op_and_axis(self, op: Op) -> tuple[Op, int] | None:
        if op.name != "torch.aten.cat":
            return None
        list_op, constant = op.operands[0].op, op.operands[1].op
        axis = self.get_constant_integer(constant) if constant else None
        return (list_op, axis) if list_op and list_op.name == LIST and axis is not None else None

    @override
    def get_parallel_list_ops(self, op: Op) -> list[Op]:
        lists = [value.op for value in op.operands if value.op and value.op.name == LIST]
        return lists if op.name == "torch.aten.roll" and len({*lists}) == 2 else []


def _list_tensor_shapes(values: list[Value]) -> list[shapes.Shape]:
    lists = (v.op.operands if v.op and v.op.name == LIST else [v] for v in values)
    return [shape for items in lists for item in items for shape in shapes.parse_shapes(item.type)]


def _preserves_size_relations(old: Op, new: Op) -> bool:
    """Whether the change keeps those relations between sizes that may be rules of the op.

    The shape library computes result shapes but seldom checks operands, so this guesses the rules.
    A small size that occurs only once, such as the final 2 of a sampling grid, must not change, and
    no other size may become equal to it. On each axis, a size that was at least as large as another
    operand's, or a multiple of it, must remain so.
    """
    before, after = _list_tensor_shapes(old.operands), _list_tensor_shapes(new.operands)
    if list(map(len, before)) != list(map(len, after)):
        return Trait.POINTWISE in Torch().get_traits(new.name) or len(after) < len(before)
    sizes = [size for shape in (*before, *_list_tensor_shapes(old.results)) for size in shape]
    pairs = list(zip(before, after, strict=True))
    fixed = {
        size for size in sizes if size and 1 < size <= _LARGEST_FIXED and sizes.count(size) == 1
    }
    for old_size, new_size in (
        axis for shape, changed in pairs for axis in zip(shape, changed, strict=True)
    ):
        if len(pairs) > 1 and old_size != new_size and (old_size in fixed or new_size in fixed):
            return False
    for (first, new_first), (second, new_second) in itertools.permutations(pairs, 2):
        axes = (
            zip(first, second, new_first, new_second, strict=True)
            if len(first) == len(second)
            else ()
        )
        for a, b, new_a, new_b in axes:
            if a and b and new_a and new_b and a >= b:
                if new_a < new_b or (a % b == 0 and new_a % new_b):
                    return False
    return True
