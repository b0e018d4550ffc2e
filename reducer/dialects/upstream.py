"""Upstream MLIR: arith, tensor, memref, scf, cf, linalg and their like."""

from collections.abc import Iterator
from typing import ClassVar, override

from reducer.dialects.dialect import (
    CarriedValue,
    Dialect,
    Trait,
    create_splat_constant,
    get_concat_op_and_attribute_axis,
)
from reducer.ir import Op, Program, Value, shapes, syntax

VERIFIER = "the verifier"
LARGEST_AXIS = 4  # An index constant up to this is more likely an axis or a step than a size.
_ALLOCATIONS = {"tensor.empty", "memref.alloc", "memref.alloca"}
_UNDEFINED = {"bufferization.alloc_tensor", "ub.poison"}


class VerifiedDialect(Dialect):
    """Dialects whose own verifier is a sufficient check of an edited op."""

    prefixes: tuple[str, ...] = (
        "builtin.", "affine.", "vector.", "index.", "complex.", "omp.", "acc.", "async.", "emitc.",
        "sparse_tensor.", "spirv.", "nvvm.", "rocdl.", "nvgpu.", "amdgpu.", "shape.", "quant.",
        "ml_program.", "chlo.",
    )  # fmt: skip
    authority = VERIFIER


class Core(VerifiedDialect):
    prefixes: tuple[str, ...] = (
        "arith.", "math.", "tensor.", "memref.", "bufferization.", "ub.", "func.", "scf.", "cf.",
        "gpu.",
    )  # fmt: skip
    ops: ClassVar = {
        Trait.SUPPORT: _ALLOCATIONS | _UNDEFINED | {"memref.get_global"},
        Trait.ALLOCATION: _ALLOCATIONS,
        Trait.UNINITIALIZED: _ALLOCATIONS | _UNDEFINED,
        Trait.ISOLATED: {"gpu.launch"},
    }

    @override
    def get_traits(self, label: str) -> set[Trait]:
        is_arithmetic = label.startswith(("arith.", "math.")) and label != "arith.constant"
        return {Trait.POINTWISE, Trait.LIFTABLE} if is_arithmetic else super().get_traits(label)

    @override
    def create_constant(self, type: str, value: str) -> Op | None:
        shaped = shapes.parse_shaped_type(type)
        if type.startswith("complex<"):
            return None
        if shaped is None:
            typed = value if value in ("true", "false") else f"{value} : {type}"
            return Op("arith.constant", (), [type], {"value": typed})
        if shaped.kind == "memref" and shaped.element_count is not None:
            return Op("memref.alloc", (), [type], {"operandSegmentSizes": "array<i32: 0, 0>"})
        return create_splat_constant("arith.constant", type, value)

    @override
    def get_constant_integer(self, op: Op) -> int | None:
        is_index = op.name == "arith.constant" and op.results[0].type == "index"
        return syntax.parse_integers(op.get("value") or "0")[0] if is_index else None

    @override
    def needs_attribute(self, key: str, value: str) -> bool:
        # Without them a kernel may be left ill formed: no verifier checks a launch within a launch.
        return key in ("gpu.kernel", "kernel")

    @override
    def is_size_constant(self, op: Op, program: Program) -> bool:
        return (self.get_constant_integer(op) or 0) > LARGEST_AXIS

    @override
    def get_concat_inputs_op_and_axis(self, op: Op) -> tuple[Op, int] | None:
        return get_concat_op_and_attribute_axis(op, "dim") if op.name == "tensor.concat" else None

    @override
    def get_unconditional_branch_name(self, branch: Op) -> str | None:
        return f"{branch.dialect}.br" if branch.name.endswith((".br", ".cond_br")) else None

    @override
    def iter_carried_values(self, op: Op) -> Iterator[CarriedValue]:
        if op.name != "scf.while":
            yield from super().iter_carried_values(op)
            return
        before, after = op.blocks[0], op.blocks[-1]
        for index, argument in enumerate(before.arguments):
            yield CarriedValue(op, index, None, [argument], [(after.ops[-1], index)])
        for index, result in enumerate(op.results):
            yield CarriedValue(
                op, None, result, [after.arguments[index]], [(before.ops[-1], index + 1)]
            )


class Linalg(VerifiedDialect):
    """Linalg, and the other dialects whose ops take `ins` and `outs` in the same way."""

    prefixes = ("linalg.", "iree_linalg_ext.", "tm_tensor.")
    ops: ClassVar = {
        Trait.SUPPORT: {"linalg.fill"},
        Trait.LOOP_NEST: {"linalg.generic"},
        Trait.LOOP_INDEX: {"linalg.index"},
        Trait.ISOLATED: {"iree_linalg_ext.custom_op"},
    }

    @override
    def get_traits(self, label: str) -> set[Trait]:
        shows_body = label in ("linalg.generic", "linalg.reduce", "linalg.map")
        is_named = label.startswith("linalg.") and not shows_body
        return super().get_traits(label) | ({Trait.HIDDEN_BODY} if is_named else set())

    @override
    def iter_carried_values(self, op: Op) -> Iterator[CarriedValue]:
        body = op.blocks[0]
        for index, argument in enumerate(body.arguments if op.name == "linalg.generic" else ()):
            output = index - _count_ins_operands(op)
            if output < 0:
                yield CarriedValue(op, index, None, [argument])
            elif len(op.operands) - _count_ins_operands(op) > 1:
                tensor = op.results[output] if op.results else None
                yield CarriedValue(op, index, tensor, [argument], [(body.ops[-1], output)])

    @override
    def list_accumulator_arguments(self, op: Op) -> list[Value]:
        is_reduction = "reduction" in (op.get("iterator_types") or "")
        return (
            op.blocks[0].arguments[_count_ins_operands(op) :]
            if is_reduction
            else super().list_accumulator_arguments(op)
        )

    @override
    def list_destination_operands(self, op: Op) -> list[Value]:
        return op.operands[len(op.operands) - len(op.results) :]

    @override
    def is_write_only_operand(self, op: Op, index: int, program: Program) -> bool:
        arguments = op.blocks[0].arguments if op.blocks else []
        if len(arguments) == len(op.operands):
            return not program.users(arguments[index])
        return op.name != "linalg.reduce" and index >= _count_ins_operands(op)


class Transform(VerifiedDialect):
    prefixes = ("transform.",)
    ops: ClassVar = {
        Trait.SELECTOR: {"transform.structured.match", "transform.match.operation_name"}
    }

    @override
    def needs_attribute(self, key: str, value: str) -> bool:
        return key in ("ops", "op_attrs", "interface", "arg_attrs") or key.startswith("transform.")

    @override
    def needs_constant(self, op: Op, index: int) -> bool:
        source = op.operands[index].op
        return source is not None and source.name in self.ops[Trait.SELECTOR]

    @override
    def get_signature(self, function: Op) -> None:
        """Returns None: the interpreter binds a sequence's arguments, so they cannot change."""

    @override
    def selector_matches_any_op(self, op: Op, program: Program) -> bool:
        names = [
            name.strip('"')
            for name in syntax.split_bracketed_list(op.get("ops") or op.get("op_names") or "[]")
        ]
        expected_attributes = syntax.parse_dictionary(op.get("op_attrs") or "{}").items()
        payload = (other for other in program.ops if other.dialect != op.dialect)
        return any(
            o.name in (names or [o.name]) and expected_attributes <= o.all_attributes.items()
            for o in payload
        )


def _count_ins_operands(op: Op) -> int:
    return next(
        iter(syntax.parse_integers(op.get("operandSegmentSizes") or "")), len(op.operands) - 1
    )
