"""IREE's dialects."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, override

from reducer.dialects import byte_sizes, queries
from reducer.dialects.dialect import Dialect, Trait
from reducer.dialects.upstream import VERIFIER
from reducer.ir import MODULE, Op, Program, syntax
from reducer.ir.cloning import Cloner

TARGET = "hal.executable.target"
DISPATCH_NESTING = (MODULE, "hal.executable", "hal.executable.variant", MODULE)


class Iree(Dialect):
    """IREE's verifiers accept much that it cannot compile, so they do not count as a check."""

    prefixes: tuple[str, ...] = ("flow.", "stream.", "iree_tensor_ext.")
    ops: ClassVar = {
        Trait.SUPPORT: {
            "hal.interface.binding.subspan", "hal.interface.constant.load", "util.null",
            "stream.binding.subspan", "flow.tensor.empty",
        },
        Trait.ISOLATED: {
            "flow.dispatch.workgroups", "stream.async.execute", "stream.async.concurrent",
            "stream.cmd.execute", "util.initializer", "hal.executable.export",
            "flow.executable.export", "stream.executable.export", "hal.executable.condition",
        },
        Trait.BINDING: {"hal.interface.binding.subspan", "stream.binding.subspan"},
        Trait.KERNEL: {"flow.dispatch.workgroups"},
        Trait.OPTIONAL_BODY: {"flow.executable.export", "hal.executable.export"},
        Trait.UNINITIALIZED: {"flow.tensor.empty"},
    }  # fmt: skip
    required_properties = Dialect.required_properties | {
        "layout", "binding", "ordinal", "target", "entry_points",
    }  # fmt: skip
    tie_attribute = "tied_operands"

    @override
    def needs_body(self, op: Op, program: Program) -> bool:
        """Before the HAL, IREE supplies a missing workgroup count. There, a dispatch needs it."""
        return op.dialect == "hal" and bool(program.get_symbol_users(op))

    @override
    def needs_constant(self, op: Op, index: int) -> bool:
        """A size or an offset in bytes stays as it is, since any other number would be wrong."""
        value = op.operands[index]
        if value.type != "index":
            return False
        if op.name in self.ops[Trait.BINDING]:
            segments = syntax.parse_integers(op.get("operandSegmentSizes") or "")
            has_offset = not segments or segments[0] == 1
            return has_offset and all(other.type != "index" for other in op.operands[:index])
        return (
            byte_sizes.has_buffer_operand_or_result(op)
            and queries.get_constant_integer(value) is not None
        )


class Util(Iree):
    prefixes = ("util.",)
    authority = VERIFIER


class Hal(Iree):
    prefixes = ("hal.",)
    kernel_attribute = TARGET
    has_optional_first_operand = True

    @override
    def needs_attribute(self, key: str, value: str) -> bool:
        return key == TARGET


class Vm(Dialect):
    prefixes = ("vm.",)
    ops: ClassVar = {Trait.MODULE: {"vm.module"}, Trait.ISOLATED: {"vm.initializer"}}

    @override
    def get_traits(self, label: str) -> set[Trait]:
        return {Trait.CONSTANT} if label.startswith("vm.const.") else super().get_traits(label)

    @override
    def get_unconditional_branch_name(self, branch: Op) -> str | None:
        return "vm.br" if branch.name in ("vm.br", "vm.cond_br") else None


def extract_executable_variants(program: Program) -> Iterator[Program]:
    """Yields a program for each executable variant, holding only its inner module.

    Each function gets the variant's target as an attribute.
    """
    for op in program.ops:
        if op.name == MODULE and op.parent and op.parent.name == DISPATCH_NESTING[-2]:
            root = Cloner(keep_uids=True).clone(op)
            for function in (inner for inner in root.blocks[0].ops if inner.is_function):
                function.attributes = {**function.attributes, TARGET: op.parent.get("target") or ""}
            yield replace(program, root=root)
