"""`numeric` takes models as people export them, and blames no op that is healthy."""

import gzip
import os
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from reducer.ir import parser
from reducer.oracles.numeric.baseline import Baseline

from support import POWF, load_json, run, run_mreduce, to_generic
from test_models import create_node, save_model

pytestmark = pytest.mark.usefixtures("one_core")
CPU, VMVX = shlex.join(POWF.command), shlex.join(POWF.spec["reference"])


def get_refusal(model, *flags, compiler=CPU):
    return run_mreduce("numeric", model, "--compile", compiler, *flags, status=1).stderr


@pytest.mark.slow
def test_a_long_sum_in_half_precision_is_only_rounding():
    nodes = [
        create_node("Cast", "x", "h", to=TensorProto.FLOAT16),
        create_node("CumSum", "h axis", "s"),
        create_node("Cast", "s", "y", to=TensorProto.FLOAT),
    ]
    save_model(nodes, {"x": [4096]}, {"y": [4096]}, {"axis": np.int64(0)})
    assert "rounding" in get_refusal("model.onnx")


def test_a_random_op_becomes_an_argument():
    save_model([create_node("RandomNormalLike", "x", "noise"), create_node("Add", "x noise", "y")], {"x": [4]}, {"y": [4]})
    stderr = get_refusal("model.onnx")
    assert "onnx.RandomNormalLike is random" in stderr and "no mismatch" in stderr


@pytest.mark.slow
def test_generated_inputs_stay_in_range_and_an_out_of_range_cast_is_a_false_positive():
    nodes = [
        create_node("Mul", "x scale", "a"),
        create_node("Cast", "a", "i", to=TensorProto.UINT8),
        create_node("Cast", "i", "y", to=TensorProto.FLOAT),
    ]
    save_model(nodes, {"x": [4]}, {"y": [4]}, {"scale": np.float32(100)})
    stderr = get_refusal("model.onnx")
    assert "floats lie between" in stderr and "no mismatch" in stderr
    assert "its integer type cannot hold" in get_refusal("model.onnx", "--input", "4xf32=1,-3,1e9,3e20")


@pytest.mark.slow
def test_f64_demotion_has_no_origin_op():
    ends = [helper.make_tensor_value_info(name, TensorProto.DOUBLE, [3]) for name in "xy"]
    graph = helper.make_graph([create_node("Abs", "x", "y")], "main", ends[:1], ends[1:])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), "model.onnx")
    stderr = run_mreduce("numeric", "model.onnx", "--compile", VMVX, "--passes", "locate", "--json", "out.json").stderr
    assert "no op is to blame" in stderr and load_json("out.json")["origin"] == []


def test_compressed_model_with_local_function_and_linked_weights_has_no_mismatch():
    filling = numpy_helper.from_array(np.float32([3]))
    nodes = [
        create_node("Twice", "x", "a", domain="local"),
        create_node("ConstantOfShape", "shape", "b", value=filling),
        create_node("Sum", "a b w", "y"),
    ]
    save_model(nodes, {"x": [300]}, {"y": [300]}, {"shape": np.int64([300]), "w": np.ones(300, np.float32)}, [("", 18), ("local", 1)])
    model = onnx.load("model.onnx")
    model.functions.append(
        helper.make_function("local", "Twice", ["p"], ["q"], [create_node("Add", "p p", "q")], [helper.make_opsetid("", 18)])
    )
    for directory in ("blobs", "snapshot"):
        os.mkdir(directory)
    onnx.save(model, "blobs/model.onnx", save_as_external_data=True, location="weights")
    Path("blobs/1").write_bytes(gzip.compress(Path("blobs/model.onnx").read_bytes()))
    os.rename("blobs/weights", "blobs/2")
    os.symlink("../blobs/1", "snapshot/model.onnx.gz")
    os.symlink("../blobs/2", "snapshot/weights")
    assert "no mismatch" in get_refusal("snapshot/model.onnx.gz", compiler=VMVX)
    os.rename("blobs/2", "private")
    os.symlink("../private", "blobs/2")
    assert "lies outside its directory" in run_mreduce("numeric", "snapshot/model.onnx.gz", "--compile", VMVX, status=2).stderr


EXPORT = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)
        self.register_buffer("scale", torch.arange(4.0), persistent=False)

    def forward(self, x):
        return self.norm(x) * self.scale + torch.rand_like(x)

torch.export.save(torch.export.export(Model().eval(), (torch.ones(2, 4),)), "model.pt2")
"""


@pytest.mark.slow
def test_pt2_with_batch_norm_and_random_ops_has_no_mismatch():
    run(sys.executable, "-c", EXPORT, check=True)
    stderr = get_refusal("model.pt2", "--trust-model", compiler=VMVX)
    assert "is random" in stderr and "no mismatch" in stderr


def test_no_edit_may_make_a_reduction_depend_on_its_order():
    def format_program(body):
        return parser.parse(
            to_generic(f"""func.func @f(%x: tensor<4xf32>, %y: tensor<f32>) -> tensor<f32> {{
              %0 = stablehlo.reduce(%x init: %y) across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
              reducer(%a: tensor<f32>, %b: tensor<f32>) {{
                %1 = {body} : tensor<f32>
                stablehlo.return %1 : tensor<f32>
              }}
              return %0 : tensor<f32>
            }}""")
        )

    baseline = Baseline(format_program("stablehlo.add %a, %b"), {})
    assert baseline.keeps_accumulator_uses(format_program("stablehlo.maximum %a, %b")) and not baseline.keeps_accumulator_uses(
        format_program("stablehlo.add %a, %a")
    )
