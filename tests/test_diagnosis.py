"""The guilty pattern, and workarounds."""

from pathlib import Path

import pytest
from reducer.compiler import actions

from support import load_json, resolve_native, run, run_mreduce

pytestmark = pytest.mark.usefixtures("one_core")


def test_the_action_log_survives_a_crash_and_shows_where_it_ended():
    text = """func.func @f(%x: !torch.vtensor<[1,1],si8>) -> !torch.vtensor<[1,1],si8> {
      %0 = torch.aten.mm %x, %x : !torch.vtensor<[1,1],si8>, !torch.vtensor<[1,1],si8> -> !torch.vtensor<[1,1],si8>
      return %0 : !torch.vtensor<[1,1],si8>
    }"""
    log = bytearray()
    with actions.capture_action_log(log) as flags:
        assert run(resolve_native("torch-mlir-opt"), "--convert-torch-to-linalg", *flags, input=text).returncode < 0
    actual = actions.parse_action_log(log.decode())
    last = actual.applications[actual.unfinished[-1]]
    assert actual.ends_inside_pass and (last.pattern, last.op_names) == ("ConvertAtenMmOp", ("torch.aten.mm",))


@pytest.mark.slow
def test_a_workaround_is_confirmed_on_the_input_and_run():
    Path("in.mlir").write_text("""func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %0 = math.absf %x : tensor<f32>
      %1 = math.log10 %0 : tensor<f32>
      return %1 : tensor<f32>
    }""")
    command = ["iree-compile", "{}", "--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic", "-o", "/dev/null"]
    stderr = run_mreduce("in.mlir", "--workarounds", "--passes", "cut", "--json", "out.json", "--", *command).stderr
    assert "verify=" not in stderr
    actual = {item["command"][-1]: item for item in load_json("out.json")["workarounds"]}
    workaround = actual["--iree-llvmcpu-link-embedded=false"]
    assert "runs" in workaround["remarks"][0] or "numbers" in workaround["remarks"][0]
    assert run(*(argument.replace("{}", "in.mlir") for argument in workaround["command"])).returncode == 0
