"""Converts `torch.operator "onnx.X"` ops and their types to ONNX's own nodes and types."""

import re
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reducer.dialects.dialect import UnconvertibleError
from reducer.ir import Op, Value, literals, shapes, syntax
from reducer.ir.literals import Array

NONE = "!torch.none"
PREFIX = "torch.onnx."
PRODUCER = "mreduce"
_RARE_ELEMENTS = {"si4": onnx.TensorProto.INT4, "ui4": onnx.TensorProto.UINT4}
_CONTAINER = re.compile(r"!torch\.(list|optional)<(.*)>")


def get_onnx_data_type(element: str) -> int:
    if element in literals.DTYPES:
        return int(helper.np_dtype_to_tensor_dtype(np.dtype(literals.DTYPES[element])))
    if element == "!torch.str":
        return onnx.TensorProto.STRING
    if element not in _RARE_ELEMENTS:
        raise UnconvertibleError(f"the element type {element}")
    return _RARE_ELEMENTS[element]


def to_onnx_type(type: str) -> onnx.TypeProto:
    if container := _CONTAINER.fullmatch(type):
        inner = to_onnx_type(container[2] if container[2][0] == "!" else f"!torch.{container[2]}")
        is_list = container[1] == "list"
        return (helper.make_sequence_type_proto if is_list else helper.make_optional_type_proto)(
            inner
        )
    if shaped := shapes.parse_shaped_type(type):
        return helper.make_tensor_type_proto(get_onnx_data_type(shaped.element_type), shaped.shape)
    if unranked := re.fullmatch(r"!torch\.vtensor<\*,(.*)>", type):
        return helper.make_tensor_type_proto(get_onnx_data_type(unranked[1]), None)
    raise UnconvertibleError(f"the type {type}")


def get_opset_versions(op: Op) -> dict[str, int]:
    """The opset version of each ONNX domain at this op. The standard domain is ''."""
    opsets: dict[str, int] = {}
    for outer in op.iter_ancestors():
        others = syntax.parse_dictionary(outer.get("torch.onnx_meta.opset_versions") or "{}")
        others[""] = outer.get("torch.onnx_meta.opset_version") or ""
        opsets |= {k.strip('"'): syntax.parse_integers(v)[0] for k, v in others.items() if v}
    return opsets


def get_schema(op: Op) -> onnx.defs.OpSchema | None:
    name = (op.get("name") or "").strip('"').removeprefix("onnx.")
    domains = (
        (domain, v)
        for domain, v in sorted(get_opset_versions(op).items())
        if onnx.defs.has(name, v, domain)
    )
    return next((onnx.defs.get_schema(name, version, domain) for domain, version in domains), None)


def to_node(op: Op, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    """Converts the op, but not its regions. An operand or result that is `none` gets no name."""
    schema = get_schema(op)
    name = (op.get("name") or "").strip('"').removeprefix("onnx.")

    def clear_names_of_none_values(names: list[str], values: list[Value]) -> list[str]:
        return [
            "" if v.type == NONE else value_name
            for value_name, v in zip(names, values, strict=True)
        ]

    domain = schema.domain if schema else next(filter(None, get_opset_versions(op)), "")
    node = helper.make_node(
        name,
        clear_names_of_none_values(inputs, op.operands),
        clear_names_of_none_values(outputs, op.results),
        domain=domain,
    )
    for key, text in op.attributes.items():
        if key.startswith(PREFIX):
            rule = schema.attributes.get(key.removeprefix(PREFIX)) if schema else None
            value = _parse_attribute(text)
            kind: Any = (
                int(cast(int, rule.type))
                if rule and isinstance(value, list) and not value
                else None
            )
            node.attribute.append(
                helper.make_attribute(key.removeprefix(PREFIX), value, attr_type=kind)
            )
    return node


def build_model(graph: onnx.GraphProto, opsets: dict[str, int]) -> onnx.ModelProto:
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    ir_version = get_min_ir_version(imports)
    return helper.make_model(
        graph, opset_imports=imports, ir_version=ir_version, producer_name=PRODUCER
    )


def get_min_ir_version(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    """The oldest IR version that allows these opsets is the one that the most runtimes read."""
    return max(4, helper.find_min_ir_version_for(list(imports), ignore_unknown=True))


def _parse_attribute(text: str) -> Any:
    if text.startswith("["):
        return [_parse_attribute(item) for item in syntax.split_bracketed_list(text)]
    if text.startswith('"'):
        return syntax.unquote(text)
    if text.startswith("dense"):
        if (data := literals.parse_dense_attribute(text)) is None:
            raise UnconvertibleError("a tensor in an attribute")
        return numpy_helper.from_array(data)
    token, _, type = text.partition(" : ")
    if (type or "i64") not in literals.DTYPES:
        raise UnconvertibleError(f"the attribute {text[:40]}")
    is_float = shapes.is_float(type) or "." in token
    number = literals.parse_element_literal(
        token, np.dtype(literals.DTYPES[type or ("f64" if is_float else "i64")])
    )
    return float(number) if is_float else int(number)


def read_constant_array(value: Value, max_elements: int | None = None) -> Array | None:
    """The elements of `value` if a constant defines it and they can be read, or else None."""
    source = value.op
    is_constant = source and (source.get("name") == '"onnx.Constant"' or "literal" in source.name)
    text = source.get(f"{PREFIX}value") or source.get("value") if source and is_constant else None
    return literals.parse_dense_attribute(text, max_elements) if text else None
