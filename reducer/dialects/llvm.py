"""The LLVM dialect."""

import re
from typing import ClassVar, override

from reducer.dialects.dialect import Trait
from reducer.dialects.upstream import VerifiedDialect
from reducer.ir import Op, shapes, syntax

_FUNCTION_TYPE = re.compile(r"!llvm\.func<(.+?) (\(.*\))>")


class Llvm(VerifiedDialect):
    prefixes = ("llvm.",)
    ops: ClassVar = {
        Trait.SUPPORT: {f"llvm.mlir.{name}" for name in ("undef", "poison", "zero", "addressof")},
        Trait.UNINITIALIZED: {"llvm.mlir.undef"},
    }
    max_results = 1

    @override
    def create_constant(self, type: str, value: str) -> Op | None:
        shaped = shapes.parse_shaped_type(type)
        typed = (
            f"dense<{value}> : {type}"
            if shaped
            else f"{value} : {type}".replace("true : i1", "true")
        )
        return Op("llvm.mlir.constant", (), [type], {"value": typed})

    @override
    def get_signature(self, function: Op) -> tuple[list[str], list[str]] | None:
        match = _FUNCTION_TYPE.fullmatch(function.get("function_type") or "")
        if not match or "..." in match[2]:
            return None
        return syntax.split_bracketed_list(match[2]), [] if match[1] == "void" else [match[1]]

    @override
    def set_signature(self, function: Op, inputs: list[str], results: list[str]) -> None:
        result = results[0] if results else "void"
        function.set("function_type", f"!llvm.func<{result} ({', '.join(inputs)})>")

    @override
    def update_call_attributes(self, call: Op) -> None:
        if len(syntax.parse_integers(call.get("operandSegmentSizes") or "")) == 2:
            call.set("operandSegmentSizes", f"array<i32: {len(call.operands)}, 0>")

    @override
    def get_unconditional_branch_name(self, branch: Op) -> str | None:
        return "llvm.br" if branch.name in ("llvm.br", "llvm.cond_br") else None
