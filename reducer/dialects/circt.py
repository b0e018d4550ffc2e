"""CIRCT's core dialects. A module is a function whose arguments and results are its ports."""

from typing import ClassVar, override

from reducer.dialects.dialect import Trait
from reducer.dialects.upstream import VerifiedDialect
from reducer.ir import Op, shapes, syntax


class Hardware(VerifiedDialect):
    prefixes = ("hw.", "comb.", "seq.", "sv.")
    ops: ClassVar = {Trait.CALL: {"hw.instance"}}
    required_properties = VerifiedDialect.required_properties | {
        "argNames", "resultNames", "instanceName", "moduleName", "parameters", "result_locs",
        "lowBit",
    }  # fmt: skip

    @override
    def create_constant(self, type: str, value: str) -> Op | None:
        typed = value if value in ("true", "false") else f"{value} : {type}"
        return Op("hw.constant", (), [type], {"value": typed}) if shapes.is_integer(type) else None

    @override
    def get_signature(self, function: Op) -> tuple[list[str], list[str]] | None:
        ports = syntax.split_bracketed_list(
            (function.get("module_type") or "<>").removeprefix("!hw.modty")
        )
        if any(port.startswith("inout ") for port in ports) or not function.get("module_type"):
            return None
        inputs, outputs = (
            [port.partition(" : ")[2] for port in ports if port.startswith(direction)]
            for direction in ("input ", "output ")
        )
        return inputs, outputs

    @override
    def set_signature(self, function: Op, inputs: list[str], results: list[str]) -> None:
        """Names the ports by position, as `update_call_attributes` does at each instance, so the
        two agree.
        """
        ports = [f"input in{index} : {type}" for index, type in enumerate(inputs)]
        ports += [f"output out{index} : {type}" for index, type in enumerate(results)]
        function.set("module_type", f"!hw.modty<{', '.join(ports)}>")
        function.set("result_locs", f"[{', '.join(['loc(unknown)'] * len(results))}]")
        function.unset("per_port_attrs")

    @override
    def update_call_attributes(self, call: Op) -> None:
        sides = (("argNames", "in", call.operands), ("resultNames", "out", call.results))
        for key, stem, values in sides:
            names = (syntax.quote(f"{stem}{index}") for index in range(len(values)))
            call.set(key, f"[{', '.join(names)}]")
