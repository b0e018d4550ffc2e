"""Writes the model and its input: a small image filter that samples between two pixels."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIZE = 9
random = np.random.default_rng(0)
halfway = (np.arange(SIZE - 1) + 0.5) / (SIZE - 1) * 2 - 1
constants = {
    "first": random.standard_normal((4, 3, 3, 3)) / 5,
    "second": random.standard_normal((2, 4, 1, 1)),
    "grid": np.stack(np.meshgrid(halfway, halfway), -1)[None],
}
steps = [
    ("Conv", ["image", "first"], {"pads": [1, 1, 1, 1]}),
    ("Relu", ["v0"], {}),
    ("GridSample", ["v1", "grid"], {"mode": "nearest", "align_corners": 1}),
    ("Conv", ["v2", "second"], {}),
    ("Sigmoid", ["v3"], {}),
]
graph = helper.make_graph(
    [
        helper.make_node(op, ins, [f"v{n}"], f"/filter/{op}_{n}", **a)
        for n, (op, ins, a) in enumerate(steps)
    ],
    "main",
    [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIZE, SIZE])],
    [helper.make_tensor_value_info("v4", TensorProto.FLOAT, [1, 2, SIZE - 1, SIZE - 1])],
    [numpy_helper.from_array(data.astype(np.float32), name) for name, data in constants.items()],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
onnx.save(model, Path(__file__).with_name("model.onnx"))
np.save(
    Path(__file__).with_name("input.npy"), random.standard_normal((1, 3, SIZE, SIZE), np.float32)
)
