"""PyTorch and ONNX run in a process of their own, whose death costs only an answer."""

import contextlib
import os
import platform
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from reducer import framework_server
from reducer.dialects.dialect import CheckerCrashedError
from reducer.session.framework_client import FrameworkClient

from support import CASES, POWF, load_json, run, run_mreduce, wait_until

# With empty running statistics, this kernel reads through a null pointer.
CRASHES_PYTORCH = (
    """func.func @main(%x: X, %w: W, %e: E) -> X {
  %false = torch.constant.bool false
  %eps = torch.constant.float 1.000000e-05
  %0 = torch.aten.tanh %x : X -> X
  %1:3 = torch.aten.native_batch_norm %0, %w, %w, %e, %e, %false, %eps, %eps
    : X, W, W, E, E, !torch.bool, !torch.float, !torch.float -> X, E, E
  return %1#0 : X
}""".replace("X", "!torch.vtensor<[2,4,3],f32>")
    .replace("W", "!torch.vtensor<[4],f32>")
    .replace("E", "!torch.vtensor<[0],f32>")
)

DIVISION = """func.func @main(%x: X, %y: X) -> X {
  %mode = torch.constant.str "trunc"
  %0 = torch.aten.div.Tensor_mode %x, %y, %mode : X, X, !torch.str -> X
  return %0 : X
}""".replace("X", "!torch.vtensor<[1],si64>")


def test_crash_or_hang_fails_only_one_call():
    with contextlib.closing(FrameworkClient(os.environ, threading.Event())) as process:
        first = process.call("os:getpid")
        assert process.call("os:getpid") == first != os.getpid()
        with pytest.raises(CheckerCrashedError, match="ran for over"):
            process.call("time:sleep", 600, timeout=0.1)
        with pytest.raises(CheckerCrashedError, match="crashed"):
            process.call("os:abort")
        with pytest.raises(ValueError, match="invalid literal"):
            process.call("builtins:int", "x")
        assert process.call("os:getpid") != first


@pytest.mark.parametrize(("text", "children"), [(CRASHES_PYTORCH, 1), ("func.func private @f()", 0)], ids=["torch", "other"])
def test_pytorch_starts_to_load_early_for_torch_ops_and_ends_with_mreduce(text, children):
    Path("in.mlir").write_text(text)
    before = set(psutil.Process().children())
    with framework_server.prestart_server_for_torch_input("in.mlir"):
        started = set(psutil.Process().children()) - before
        assert len(started) == children
    assert not any(child.is_running() for child in started)


def test_a_child_that_was_started_early_is_used_and_dies_with_a_killed_mreduce():
    Path("in.mlir").write_text(CRASHES_PYTORCH)
    code = """import os, threading
from reducer import framework_server
from reducer.session.framework_client import FrameworkClient
with framework_server.prestart_server_for_torch_input("in.mlir"):
    process = FrameworkClient({}, threading.Event())
    print(process.call("os:getpid"), process.call("os:getenv", "IS_EARLY"), flush=True)
    process.call("builtins:exec", "import time; open('busy', 'w'); time.sleep(200)", timeout=600)"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, env={**os.environ, "IS_EARLY": "yes"}) as parent:
        pid, is_early = parent.stdout.readline().split()
        child = psutil.Process(int(pid))
        wait_until(Path("busy").exists)
        parent.kill()
    wait_until(lambda: not _is_alive(child))
    assert is_early == "yes"


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_an_op_that_crashes_pytorch_is_only_unknown():
    Path("in.mlir").write_text(CRASHES_PYTORCH)
    run_mreduce("in.mlir", "--json", "out.json", "--opt", "torch-mlir-opt", "--test", "grep -q native_batch_norm $1")
    assert "tanh" not in Path("in.reduced.mlir").read_text() and "PyTorch" not in load_json("out.json")["vouched_by"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors do not trap")
def test_as_a_reference_a_crashing_kernel_is_named():
    """The quotient of the smallest integer and -1 overflows, which traps on x86-64."""
    Path("in.mlir").write_text(DIVISION)
    inputs = ["--input", f"1xi64={-(2**63)}", "--input", "1xi64=-1"]
    stderr = run_mreduce("numeric", "in.mlir", "--compile", " ".join(POWF.command), "--reference", "pytorch", *inputs, status=1).stderr
    assert "pytorch fails on torch.aten.div.Tensor_mode: it crashed" in stderr


@pytest.mark.slow
def test_mreduce_itself_imports_no_framework():
    code = """import sys
from reducer.cli import dispatch
print(dispatch.run(sys.argv[1:]), {"torch", "onnx", "onnxruntime"} & set(sys.modules))"""
    model = CASES / "onnx-gridsample-nearest"
    flags = ["--input", f"@{model}/input.npy", "--compile", " ".join(POWF.command), "--passes", "locate"]
    result = run(sys.executable, "-c", code, "numeric", model / "model.onnx", "-o", "out.mlir", *flags)
    assert result.stdout == "0 set()\n" and Path("out.onnx").exists()
