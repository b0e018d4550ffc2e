"""`numeric --isolate` names the pass that first makes the numbers wrong."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from reducer.diagnosis import upstream_runner

from support import POWF, SYSTEM_PROGRAMS, load_json, run, run_mreduce
from test_models import create_node, save_model

pytestmark = pytest.mark.usefixtures("one_core")
CPU, VMVX = shlex.join(POWF.command), shlex.join(POWF.spec["reference"])
ISOLATE = ["-o", "out.mlir", "--json", "out.json", "--isolate", "--lit", "test.mlir", "--passes", "locate"]


@pytest.mark.slow
def test_pytorch_shows_that_the_import_of_an_op_drops_an_operand():
    lstm = create_node("LSTM", "x w w", "y", hidden_size=1)
    lstm.input.extend(["", "", "", "", "peepholes"])
    save_model([lstm], {"x": [1, 1, 1], "w": [1, 4, 1], "peepholes": [1, 3]}, {"y": [1, 1, 1, 1]})
    inputs = ["--input", "1x1x1xf32=1", "--input", "1x4x1xf32=1", "--input", "1x3xf32=-4"]
    run_mreduce("numeric", "model.onnx", *ISOLATE, *inputs, "--report", "report.md", "--compile", VMVX)
    actual = load_json("out.json")
    assert actual["passes"] == ["convert-torch-onnx-to-torch"] and actual["first_wrong"]["judge"] == "pytorch"
    assert not actual["may_be_later"]
    assert "onnx.LSTM" in Path("out.mlir").read_text() and "onnx.LSTM" in Path("out.before.mlir").read_text()
    assert "onnx.LSTM" not in Path("out.after.mlir").read_text() and "## What the pass changes" in Path("report.md").read_text()
    if "FileCheck" in SYSTEM_PROGRAMS:
        line = Path("test.mlir").read_text().partition("\n")[0].removeprefix("// RUN: ").replace("%s", "test.mlir")
        assert "| not FileCheck" in line and run("bash", "-c", line.replace("not ", "")).returncode == 0


@pytest.mark.slow
def test_a_pass_of_codegen_is_named_if_upstream_mlir_is_there_and_else_lies_in_the_range():
    Path("in.mlir").write_text("""func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
      %0 = math.powf %x, %y : tensor<2xf32>
      return %0 : tensor<2xf32>
    }""")
    np.save("x.npy", np.float32([-1, 2]))
    run_mreduce("numeric", "in.mlir", *ISOLATE, "--input", "@x.npy", "--input", "2xf32=3", "--compile", CPU, "--reference", VMVX)
    actual = load_json("out.json")
    assert "iree-codegen-math-transform" in actual["pass_range"]
    assert actual["passes"] == (["iree-codegen-math-transform"] if upstream_runner.find_upstream_mlir_backend(Path()) else None)


@pytest.mark.slow
def test_nan_of_the_source_has_no_offending_pass():
    Path("in.mlir").write_text("""func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
      %0 = torch.aten.rsqrt %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
      return %0 : !torch.vtensor<[2],f32>
    }""")
    stderr = run_mreduce("numeric", "in.mlir", *ISOLATE, "--report", "report.md", "--nan", "--input", "2xf32=-4", "--compile", CPU).stderr
    assert "no pass is named, since pytorch gets no finite numbers" in stderr
    assert load_json("out.json")["passes"] is None and not Path("test.mlir").exists()


@pytest.mark.slow
def test_pass_evaluated_by_the_same_build_is_not_the_root_cause():
    image, kernel, result = "tensor<1x3x3x1xf32>", "tensor<3x3x1x1xf32>", "tensor<1x1x1x1xf32>"
    Path("in.mlir").write_text(f"""func.func @main(%x: {image}, %k: {kernel}, %bias: {result}) -> {result} {{
      %0 = linalg.conv_2d_nhwc_hwcf ins(%x, %k : {image}, {kernel}) outs(%bias : {result}) -> {result}
      return %0 : {result}
    }}""")
    winograd = "iree-linalg-ext-convert-conv2d-to-winograd"
    flag = shlex.quote(f"--iree-preprocessing-pass-pipeline=builtin.module(util.func({winograd}{{replace-all-convs=true}}))")
    flags = ["--json", "out.json", "--isolate", "--passes", "locate", "--compile", f"{CPU} {flag}", "--reference", VMVX]
    assert f"{winograd} leads to the wrong numbers" in run_mreduce("numeric", "in.mlir", *flags).stderr
    assert load_json("out.json")["may_be_later"]
