"""`.onnx` and `.pt2` files as input, and their frameworks as the reference."""

import ast
import os
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from reducer.frameworks import spill

from support import CASES, INT8_MM, POWF, count_ops, load_json, run, run_mreduce

pytestmark = pytest.mark.usefixtures("one_core")
WARP = CASES / "onnx-gridsample-nearest/model.onnx"
CPU, VMVX = shlex.join(POWF.command), shlex.join(POWF.spec["reference"])
TO_INPUT = ["--", "iree-compile", "{}", "--compile-to=input", "-o", "/dev/null"]


def save_model(nodes, inputs, outputs, constants=None, opsets=(("", 18),), name="model.onnx", **options):
    def to_value_infos(shapes):
        return [helper.make_tensor_value_info(key, TensorProto.FLOAT, shape) for key, shape in shapes.items()]

    data = [numpy_helper.from_array(np.asarray(array), key) for key, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "main", to_value_infos(inputs), to_value_infos(outputs), data)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets], ir_version=8), name, **options)


def create_node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), [output], **attributes)


def save_crashing(name="model.onnx"):
    nodes = [create_node("Mul", "x w", "a"), create_node("Unique", "a", "b", name="/head/Unique"), create_node("Relu", "b", "y")]
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    save_model(nodes, {"x": [300]}, {"y": [None]}, {"w": np.arange(300, dtype=np.float32)}, [("", 13)], name, **external)


@pytest.mark.slow
def test_an_old_onnx_model_with_external_data_ends_as_its_node():
    save_crashing()
    log = run_mreduce("model.onnx", "--json", "out.json", *TO_INPUT).stderr
    assert "converted from opset 13 to 17" in log and "onnx.Unique at /head/Unique" in log
    assert count_ops("model.reduced.mlir") == 3 and load_json("out.json")["model"] == "model.reduced.onnx"
    small = onnx.load("model.reduced.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert [item.op_type for item in small.graph.node] == ["Unique"]
    before = Path("model.onnx").read_bytes()
    run_mreduce("model.onnx", "-o", "model.mlir", "--passes", "cut", *TO_INPUT)
    assert Path("model.onnx").read_bytes() == before


@pytest.mark.slow
def test_triage_takes_models():
    Path("zoo").mkdir()
    save_crashing("zoo/bad.onnx")
    save_model([create_node("Relu", "x", "y")], {"x": [2]}, {"y": [2]}, name="zoo/good.onnx")
    Path("zoo/cut.onnx").write_bytes(Path("zoo/good.onnx").read_bytes()[:30])
    assert "1 bug blocks 1 file; 1 passes, 1 unusable" in run_mreduce("triage", "zoo", "--passes", "cut", *TO_INPUT).stdout


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("cut off", 2, "it is cut off"),
        ("no data", 2, "is missing. Put it beside it"),
        ("custom op", 2, "onnxruntime lacks the op onnx.Mystery"),
        ("no extra", 2, "pip install onnxruntime"),
        ("bad index", 1, "Check that the inputs fit the model"),
    ],
)
@pytest.mark.slow
def test_invalid_model_is_rejected(fault, status, message, tmp_path):
    env, flags = dict(os.environ), []
    save_crashing()
    if fault == "cut off":
        Path("model.onnx").write_bytes(WARP.read_bytes()[:500])
    elif fault == "no data":
        os.remove("weights.bin")
    elif fault == "custom op":
        save_model([create_node("Mystery", "x", "y", domain="my.ops")], {"x": [2]}, {"y": [2]}, opsets=[("", 18), ("my.ops", 1)])
    elif fault == "no extra":
        (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['onnxruntime'] = None")
        env["PYTHONPATH"] = str(tmp_path)
    else:
        save_model([create_node("Cast", "x", "i", to=TensorProto.INT64), create_node("Gather", "x i", "y")], {"x": [2]}, {"y": [2]})
        flags = ["--input", "2xf32=7"]
    assert message in run_mreduce("numeric", "model.onnx", "--compile", VMVX, *flags, status=status, env=env).stderr


def test_op_that_amplifies_noise_is_not_the_origin():
    """Scaled up, the last bit of a sine decides what Floor gives."""
    nodes = [
        create_node("Sin", "x", "a"),
        create_node("Mul", "a large", "b"),
        create_node("Floor", "b", "c"),
        create_node("Mod", "c two", "y", fmod=1),
    ]
    save_model(nodes, {"x": [256]}, {"y": [256]}, {"large": np.float32(2**23), "two": np.float32(2)})
    assert "the mismatch is only rounding" in run_mreduce("numeric", "model.onnx", "--compile", CPU, status=1).stderr
    assert os.listdir() == ["model.onnx"]


@pytest.mark.slow
def test_sizes_shrink_with_signs_as_inputs():
    """IREE leaves out an LSTM's peepholes."""
    rng = np.random.default_rng(0)
    shapes = {"w": (1, 16, 4), "r": (1, 16, 4), "b": (1, 32), "p": (1, 12)}
    weights = {name: rng.normal(0, 0.15, shape).astype(np.float32) for name, shape in shapes.items()}
    lstm = helper.make_node("LSTM", ["x", "w", "r", "b", "", "", "", "p"], ["y"], hidden_size=4)
    save_model([lstm], {"x": [1, 1, 4]}, {"y": [1, 1, 1, 4]}, weights)
    run_mreduce("numeric", "model.onnx", "--compile", CPU, "--input", "1x1x4xf32=3", "--passes", "lift-constants,resources,sizes")
    assert "hidden_size = 1 " in Path("model.reduced.mlir").read_text()


@pytest.mark.slow
def test_golden_results_of_imported_mlir_find_the_framework():
    run("iree-import-onnx", WARP, "-o", "in.mlir", check=True)
    import onnxruntime

    input_path = WARP.with_name("input.npy")
    np.save("golden.npy", onnxruntime.InferenceSession(WARP).run(None, {"image": np.load(input_path)})[0])
    flags = ["--input", f"@{input_path}", "--expected", "@golden.npy", "--passes", "locate,cut"]
    assert "onnxruntime (it gives the expected results)" in run_mreduce("numeric", "in.mlir", "--compile", CPU, *flags).stderr
    assert Path("in.reduced.mlir").read_text().count("torch.operator") <= 2 and "GridSample" in Path("in.reduced.mlir").read_text()


@pytest.mark.slow
def test_a_module_that_fails_when_run_is_reduced_with_its_real_operands():
    t = "tensor<1xi32>"
    Path("in.mlir").write_text(f"""func.func @main(%x: {t}, %y: {t}) -> {t} {{
      %0 = arith.muli %x, %y : {t}
      %1 = arith.subi %0, %y : {t}
      %2 = arith.divsi %0, %1 : {t}
      %3 = arith.addi %2, %x : {t}
      return %3 : {t}
    }}""")
    run_mreduce("numeric", "in.mlir", "-o", "out.mlir", "--json", "out.json", "--compile", CPU, "--input=1xi32=1", "--input=1xi32=5")
    assert load_json("out.json")["failure"]["kind"] == "runtime" and count_ops("out.mlir") == 3
    assert sorted(np.load(path).item() for path in Path("out.inputs").iterdir()) == [0, 5]
    assert run("sh", "out.repro.sh").returncode == 1
    for path in Path("out.inputs").iterdir():
        np.save(path, np.load(path) + np.int32(1))
    assert run("sh", "out.repro.sh").returncode == 0


def test_tensors_over_the_limit_spill_to_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "MAX_RESIDENT_BYTES", 100)
    monkeypatch.setattr(spill, "FILE_BYTES", 1000)
    arrays = [np.arange(size, dtype=np.float32).reshape(-1, 5).T for size in (10, 200, 35, 500)]
    with spill.SpillStore(tmp_path) as store:
        stored = list(map(store.spill_array_if_over_limit, arrays))
    assert [item is array for item, array in zip(stored, arrays, strict=True)] == [True, False, False, False]
    assert all(map(np.array_equal, stored, arrays, strict=True)) and not stored[1].flags.writeable


def export_pt2(forward, *inputs):
    Path("net.py").write_text(f"""import torch

class Net(torch.nn.Module):
    def forward(self, x):
        {forward}

torch.export.save(torch.export.export(Net(), ({", ".join(inputs)},)), "model.pt2")
""")
    run(sys.executable, "net.py", check=True)


QUANTIZED_AND_CUSTOM = """import torch, torch.ao.quantization.fx._decomposed
ops, scaling = torch.ops.quantized_decomposed, (0.1, 0, -128, 127, torch.int8)
torch.library.define("mine::twice", "(Tensor x) -> Tensor")
torch.library.impl("mine::twice", "default", lambda x: 2 * x)

class Quantized(torch.nn.Module):
    def forward(self, x):
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *scaling), *scaling)

class Custom(torch.nn.Module):
    def forward(self, x):
        return torch.ops.mine.twice(x)

for net in (Quantized, Custom):
    torch.export.save(torch.export.export(net(), (torch.ones(4),)), f"{net.__name__}.pt2")
"""


@pytest.mark.slow
def test_a_quantized_pt2_is_taken_and_a_custom_op_is_named():
    run(sys.executable, "-c", QUANTIZED_AND_CUSTOM, check=True)
    assert "no mismatch" in run_mreduce("numeric", "Quantized.pt2", "--trust-model", "--compile", VMVX, status=1).stderr
    assert "mine.twice" in run_mreduce("Custom.pt2", "--trust-model", *TO_INPUT, status=2).stderr


@pytest.mark.slow
def test_a_pt2_ends_as_its_op_and_its_module_brings_the_crash_back():
    export_pt2("y = (x.float().tanh() * 9).to(torch.int8)\n        return torch.mm(y, x).float() + 1", "torch.ones(8, 8, dtype=torch.int8)")
    assert "--trust-model" in run_mreduce("model.pt2", "--", *INT8_MM.command, status=2).stderr
    log = run_mreduce("model.pt2", "-o", "out.mlir", "--trust-model", "--passes", "locate,cut", "--", *INT8_MM.command).stderr
    assert (
        INT8_MM.is_failing_on("out.mlir")
        and count_ops("out.mlir", INT8_MM.opt_tool) == 3
        and "torch.aten.mm at " in log
        and "net.py:6" in log
    )
    ast.parse(Path("out.py").read_text(), feature_version=(3, 9))
    again = run(sys.executable, "out.py")
    assert again.returncode and "Stack dump" in again.stderr and "dstOriginalDtype" in again.stderr


@pytest.mark.slow
def test_pytorch_serves_as_reference():
    export_pt2("y = x.tanh() - 2\n        return torch.pow(y, y * 0 + 11) + x", "torch.ones(3, 5)")
    flags = ["--json", "out.json", "--passes", "locate,cut,unit-sizes"]
    log = run_mreduce("numeric", "model.pt2", "-o", "out.mlir", "--trust-model", "--compile", CPU, *flags).stderr
    assert load_json("out.json")["origin"][0]["op"].startswith("torch.aten.pow") and count_ops("out.mlir") == 3
    assert "pytorch is nearer" in log
    output = run("sh", "out.repro.sh")
    assert output.returncode == 1 and "saved results" not in output.stdout
