"""Converts a program of ONNX ops to an ONNX model."""

import collections
import itertools

import onnx
from onnx import helper, numpy_helper

from interestingness.commands.python_environment import PythonEnvironment
from reducer.dialects import onnx_nodes, queries
from reducer.dialects.dialect import UnconvertibleError
from reducer.dialects.onnx_nodes import NONE
from reducer.frameworks.interpreter import Constants, needs_no_kernel
from reducer.frameworks.onnxruntime_client import OnnxRuntime, get_runtime
from reducer.ir import Block, Op, Value


class GraphBuilder:
    def __init__(self, weights: Constants, runtime: OnnxRuntime | None = None) -> None:
        self.weights = weights
        self.runtime = runtime
        self.names: dict[Value, str] = collections.defaultdict(
            map("v{}".format, itertools.count()).__next__
        )

    def build_node(self, op: Op) -> onnx.NodeProto:
        if not queries.get_label(op).startswith("onnx."):
            raise UnconvertibleError(f"{queries.get_label(op)} is no ONNX op")
        inputs, outputs = ([self.names[v] for v in values] for values in (op.operands, op.results))
        node, schema = onnx_nodes.to_node(op, inputs, outputs), onnx_nodes.get_schema(op)
        if schema is None and self.runtime:
            # The importer drops an op's domain. onnxruntime knows that of each op that it adds.
            pairs = ((node.op_type, domain) for domain in onnx_nodes.get_opset_versions(op))
            node.domain = next(
                (pair[1] for pair in pairs if pair in self.runtime.registered_operators),
                node.domain,
            )
        # The importer makes a region of each graph, in the order of their names.
        rules = schema.attributes.items() if schema else ()
        keys = sorted(key for key, rule in rules if rule.type == type(rule.type).GRAPH)
        for key, block in zip(keys, op.blocks, strict=False):
            node.attribute.append(helper.make_attribute(key, self.build_graph(block)))
        return node

    def build_graph(self, block: Block) -> onnx.GraphProto:
        inputs, nodes, constants = list(map(self._to_value_info, block.arguments)), [], []
        for op in block.ops[:-1]:
            if (data := self.weights.get(op.uid)) is not None:
                constants.append(numpy_helper.from_array(data, self.names[op.results[0]]))
            elif not needs_no_kernel(op):
                nodes.append(self.build_node(op))
        outputs: list[onnx.ValueInfoProto] = []
        for value in block.ops[-1].operands:
            output = self._to_value_info(value)
            is_computed_here = (
                value.op and value.op.block is block and not queries.is_constant(value.op)
            )
            # An output needs a node and a unique name.
            if not is_computed_here or output in outputs:
                output.name += f"_{len(outputs)}_{self.names[Value(NONE, block)]}"
                nodes.append(helper.make_node("Identity", [self.names[value]], [output.name]))
            outputs.append(output)
        return helper.make_graph(nodes, "reproducer", inputs, outputs, constants)

    def _to_value_info(self, value: Value) -> onnx.ValueInfoProto:
        return helper.make_value_info(self.names[value], onnx_nodes.to_onnx_type(value.type))


def serialize_checked_model(
    function: Op, weights: Constants, python: PythonEnvironment | None
) -> bytes:
    """Serializes the function as a model. Raises `UnconvertibleError` if ONNX's checker refuses it.

    `python` has the onnxruntime that should be able to load the model, if any is installed.
    """
    block, runtime = function.regions[0][0], get_runtime(python) if python else None
    graph = GraphBuilder(weights, runtime).build_graph(block)
    model = onnx_nodes.build_model(graph, onnx_nodes.get_opset_versions(block.ops[0]))
    model = runtime.downgrade_to_supported_opset(model) if runtime else model
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise UnconvertibleError(
            f"ONNX's checker refuses it: {' '.join(str(error).split())}"
        ) from None
    data: bytes = model.SerializeToString()
    return data
