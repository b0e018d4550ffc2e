"""Rewrites IR from the middle of IREE's pipeline, so that another compiler can continue from it."""

import re
from dataclasses import replace

from reducer.dialects import queries
from reducer.dialects.dialect import Trait, UnconvertibleError
from reducer.ir import Op, Program, Value, shapes, syntax
from reducer.ir.cloning import Cloner

DEVICE = "!hal.device"
_IREE_ATTRIBUTE = re.compile(r"#(iree|hal|util|stream|translation|config|executable)")
_MEMORY_SPACE = re.compile(r", #hal\.descriptor_type<\w+>")
_BOUND_TENSOR = re.compile(r"!\w+\.dispatch\.tensor<\w+:tensor(<.*>)>")


def has_codegen_started(program: Program) -> bool:
    """Whether codegen has begun, after which no other backend can take over."""
    return "hal.executable.variant" in program.op_names or "vm.module" in program.op_names


def is_runnable_by_other_tools(text: str) -> bool:
    """Whether any other tool can run IR in generic form. None can run IREE's VM or its kernels."""
    is_lowered = '"hal.executable.variant"(' in text and '"func.func"(' not in text
    return not is_lowered and '"hal.executable.binary"(' not in text and '"vm.module"(' not in text


def is_consteval_dump(text: str) -> bool:
    """Whether a dump is of the module that IREE compiles in order to evaluate constants."""
    return "iree.consteval" in text


def get_device_attribute(program: Program) -> str | None:
    devices = (op for op in program.ops if op.get("type") == DEVICE)
    return next((op.get("initial_value") for op in devices), None)


def with_device(program: Program, device: str | None) -> Program:
    """The program with `device` in place of the one that the compiler under test has written in."""
    root = Cloner(keep_uids=True).clone(program.root)
    root.unset("hal.device.targets")
    for op in root.walk():
        if device and op.get("type") == DEVICE and op.get("initial_value"):
            op.set("initial_value", device)
    return replace(program, root=root)


def to_memref_function(program: Program) -> Op:
    """The program's only dispatch, as a function that takes a memref for each binding, in order.

    Raises `UnconvertibleError` if it needs more of IREE than its bindings, such as its workgroup's
    id.
    """
    kernels = [function for function in program.functions if queries.is_in_device_kernel(function)]
    if len(kernels) != 1 or kernels[0].name != "func.func":
        raise UnconvertibleError("it is not one dispatch")
    function = Cloner(keep_uids=True).clone(kernels[0])
    body = function.blocks[0]
    for value in Program(function).values:
        value.type = _BOUND_TENSOR.sub(r"memref\1", _MEMORY_SPACE.sub("", value.type))
    bindings = [op for op in body.ops if Trait.BINDING in queries.get_traits(op)]
    bindings.sort(key=lambda op: syntax.parse_integers(op.get("binding") or "0"))
    if body.arguments or any(
        queries.get_constant_integer(v) != 0 for op in bindings for v in op.operands
    ):
        raise UnconvertibleError("its bindings have offsets or dynamic sizes")
    body.ops = [op for op in body.ops if op not in bindings]
    body.arguments = [op.results[0] for op in bindings]
    for op in function.walk():
        _convert_to_upstream_op(op)
    types = [value.type for value in body.arguments]
    function.set("function_type", syntax.format_function_type(types, []))
    return function


def _convert_to_upstream_op(op: Op) -> None:
    for key, text in op.all_attributes.items():
        if _IREE_ATTRIBUTE.search(text):
            op.unset(key)
    if op.name.endswith((".tensor.load", ".load_from_buffer")):
        _require_full_access(op.operands[0], op.results[0])
        op.name, op.properties = "bufferization.to_tensor", {"restrict": "", "writable": ""}
    elif op.name.endswith((".tensor.store", ".store_to_buffer")):
        _require_full_access(op.operands[1], op.operands[0])
        op.name, op.properties = "bufferization.materialize_in_destination", {"writable": ""}
    elif not queries.get_dialect(op).authority or op.dialect.startswith(("iree", "util")):
        raise UnconvertibleError(f"it has the op {op.name}")


def _require_full_access(buffer: Value, tensor: Value) -> None:
    if shapes.parse_dimension_sizes(buffer.type) != shapes.parse_dimension_sizes(tensor.type):
        raise UnconvertibleError("it loads or stores a part of a binding")
