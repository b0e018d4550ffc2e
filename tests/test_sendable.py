"""What is meant to be sent holds no more than the result needs."""

import os
import re
import shlex
import struct
from pathlib import Path

import numpy as np
import pytest
from reducer.diagnosis.redaction import redact_paths

from support import POWF, SCRIPTS, build_op_chain, load_json, run, run_mreduce, write_script

pytestmark = pytest.mark.usefixtures("one_core")
T = "!torch.vtensor<[256],f32>"
WEIGHTS = struct.pack("256f", *range(1000, 1256)).hex().upper()
MODEL = f"""module @secret_module attributes {{team.origin = "secret/export.py"}} {{
  func.func @secret_model(%x: {T} {{iree.abi.name = "secret_input"}}) -> {T} attributes {{torch.onnx_meta.opset_version = 17 : si64, torch.onnx_meta.producer_name = "secret"}} {{
    %w = torch.operator "onnx.Constant"() {{torch.onnx.value = dense_resource<secret.weight> : tensor<256xf32>}} : () -> {T}
    %b = torch.operator "onnx.Constant"() {{torch.onnx.value = dense<[4321.0, 1234.0]> : tensor<2xf32>}} : () -> !torch.vtensor<[2],f32>
    %0 = torch.operator "onnx.Relu"(%x) : ({T}) -> {T} loc("/secret/Relu")
    %1 = torch.operator "onnx.Custom"(%0, %w, %b) {{torch.onnx.mode = "plain"}} : ({T}, {T}, !torch.vtensor<[2],f32>) -> {T} loc("/home/secret/model.py":7:1)
    return %1 : {T}
  }}
}}
{{-# dialect_resources: {{ builtin: {{ secret.weight: "0x04000000{WEIGHTS}" }} }} #-}}
"""
PRIVATE = re.compile(rf"secret|{WEIGHTS[:32]}|4\.321|/tmp|{re.escape(str(SCRIPTS))}")


def find_leaks(directory):
    texts = {str(path): path.read_text(errors="replace") for path in Path(directory).rglob("*") if path.is_file()}
    return {name: match.group() for name, text in texts.items() if (match := PRIVATE.search(text))}


@pytest.mark.slow
def test_the_slice_the_report_and_the_lit_test_hold_nothing_of_the_model():
    Path("secret_model.mlir").write_text(MODEL)
    Path("sent").mkdir()
    outputs = ["-o", "sent/out.mlir", "--report", "sent/report.md", "--lit", "sent/test.mlir"]
    command = [SCRIPTS / "iree-compile", "{}", "--compile-to=input", "-o", Path("model.vmfb").absolute()]
    stderr = run_mreduce(Path("secret_model.mlir").absolute(), *outputs, "--", *command).stderr
    assert {"out.mlir", "out.slice.mlir", "report.md", "test.mlir"} <= set(os.listdir("sent")) and find_leaks("sent") == {}
    assert 'mode = "plain"' in Path("sent/out.slice.mlir").read_text()
    assert "onnx.Custom" in run("iree-compile", "sent/out.slice.mlir", "--compile-to=input").stderr
    assert "onnx.Custom at /home/secret/model.py:7" in stderr


def test_a_weight_that_the_result_needs_stays_but_not_its_name():
    Path("in.mlir").write_text(MODEL)
    result = run_mreduce("in.mlir", "-o", "-", "--skip-passes", "resources", "--test", f"grep -q {WEIGHTS[:32]} $1").stdout
    assert WEIGHTS in result and "dense_resource" in result and "secret" not in result


def test_another_bug_is_saved_without_weights_and_names():
    Path("in.mlir").write_text(f"""
        util.global private @__auto.secret.scale = #flow.parameter.named<"secret"::"secret.scale"> : tensor<256xf32>
        func.func @secret(%x: tensor<256xf32>) -> (tensor<256xf32>, tensor<256xf32>) {{
          %w = arith.constant dense<"0x{WEIGHTS}"> : tensor<256xf32>
          %s = util.global.load @__auto.secret.scale : tensor<256xf32>
          %1 = math.atan2 %w, %s {{layer = "secret"}} : tensor<256xf32>
          %0 = math.sin %x : tensor<256xf32>
          return %0, %1 : tensor<256xf32>, tensor<256xf32>
        }}""")
    compiler = write_script("compile.sh", 'op=$(grep -o math.sin "$1" || grep -o math.atan2 "$1") || exit 0\necho "error: no $op"; exit 1')
    Path("sent").mkdir()
    run_mreduce("in.mlir", "-o", "sent/out.mlir", "--report", "sent/report.md", "--", compiler)
    assert "math.atan2" in Path("sent/out.others/bug-1.mlir").read_text() and find_leaks("sent") == {}


def test_report_uses_the_message_of_the_result():
    Path("in.mlir").write_text(build_op_chain(3).replace("@main", "@secret"))
    name = """$(grep -oP '(?<=func @|sym_name = ")\\w+' "$1")"""
    compiler = write_script("compile.sh", f'grep -q math.sin "$1" || exit 0\necho "error: cannot lower @{name} of $PWD/x"; exit 1')
    Path("sent").mkdir()
    assert "cannot lower @secret" in run_mreduce("in.mlir", "-o", "sent/out.mlir", "--report", "sent/report.md", "--", compiler).stderr
    assert "cannot lower @f of x" in Path("sent/report.md").read_text() and find_leaks("sent") == {}


@pytest.mark.parametrize(
    ("text", "arguments", "left"),
    [
        ("/opt/iree/bin/iree-opt x --spec=/home/a/s.mlir -o /dev/null", [], "iree-opt x --spec=s.mlir -o /dev/null"),
        ('loc("/home/a/model.py":3:1) a/b/c 1/2', [], 'loc("model.py":3:1) a/b/c 1/2'),
        ("'/home/a b/my build/x-opt' y", ["/home/a b/my build/x-opt"], "'x-opt' y"),
        ('#!/bin/sh\ncp "$here"/a/b https://iree.dev/a/b', [], '#!/bin/sh\ncp "$here"/a/b https://iree.dev/a/b'),
    ],
)
def test_only_directories_of_absolute_paths_are_redacted(text, arguments, left):
    assert redact_paths(text, arguments) == left


POWER = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = arith.constant dense<11.0> : tensor<2xf32>
  %0 = math.powf %x, %c : tensor<2xf32> loc("/home/secret/model.py":7:1)
  return %0 : tensor<2xf32>
}"""


@pytest.mark.parametrize("name", ["-out.mlir", "{}.mlir", "{cwd}/sent/it's {}=.mlir"])
@pytest.mark.slow
def test_the_script_and_the_reproduce_line_work_for_any_name(name):
    Path("in.mlir").write_text(POWER)
    Path("sent").mkdir()
    np.save("x.npy", np.array([-1.5, 2], np.float32))
    commands = ["--compile", shlex.join(POWF.command), "--reference", shlex.join(POWF.spec["reference"])]
    outputs = [f"--output={name.replace('{cwd}', os.getcwd())}", "--json", "out.json"] + ["--report", "sent/report.md"] * ("sent" in name)
    stderr = run_mreduce("numeric", "in.mlir", *outputs, "--input", "@x.npy", "--passes", "cut", *commands).stderr
    for again in (run("sh", "-c", stderr.rpartition("reproduce  ")[2]), run(*load_json("out.json")["command"])):
        assert again.returncode == 1 and "[FAILED]" in again.stdout
    assert find_leaks("sent") == {} and "model.py:7" in stderr


@pytest.mark.parametrize("name", ["-out.mlir", "@in.mlir", "a {} $(b).mlir"])
@pytest.mark.parametrize("command", [["iree-opt", "{}"], ["sh", "-c", "iree-opt {}"]], ids=["plain", "shell"])
@pytest.mark.slow
def test_the_reproduce_line_of_a_compile_works_for_any_name(name, command):
    Path("in.mlir").write_text(build_op_chain(2).replace("-> f32", "-> i32"))
    stderr = run_mreduce("in.mlir", f"--output={name}", "--passes", "cut", "--", *command).stderr
    Path("in.mlir").write_text(build_op_chain(2))
    assert "doesn't match function result type" in run("sh", "-c", stderr.rpartition("reproduce  ")[2]).stderr
