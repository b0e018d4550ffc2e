"""Starting from a script or a test suite."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from support import ILLEGAL_PROGRAM, build_op_chain, count_ops, load_json, run, run_mreduce, wait_until, write_script
from test_triage import GATHER

pytestmark = [pytest.mark.usefixtures("one_core"), pytest.mark.launchers]
SUITE = f"""
import subprocess
import iree.compiler
from torch_mlir import ir, passmanager
from torch_mlir.dialects import torch

def test_child_process():
    iree.compiler.compile_str({GATHER!r}, target_backends=["vmvx"])

def test_in_process():
    with ir.Context() as context:
        torch.register_dialect(context)
        pipeline = passmanager.PassManager.parse("builtin.module(func.func(convert-torch-to-linalg))")
        pipeline.run(ir.Module.parse({GATHER.replace("[9]", "[5]")!r}).operation)

def test_healthy():
    subprocess.run(["iree-opt", "--cse"], input={build_op_chain(2)!r}, text=True, check=True)
"""


@pytest.mark.slow
def test_each_bug_of_a_test_suite_names_its_tests():
    Path("test_suite.py").write_text(SUITE)
    result = run_mreduce(
        "capture", "-o", "bugs", "--passes", "cut", "--", sys.executable, "-m", "pytest", "-n1", "-q", "--rootdir=.", "test_suite.py"
    )
    assert "2 failed, 1 passed" in result.stdout and len(os.listdir("bugs/captured")) == 2
    (bug,) = load_json("bugs/triage.json")["groups"]
    assert bug["tests"] == ["test_suite.py::test_child_process", "test_suite.py::test_in_process"]
    assert bug["patterns"] == ["ConvertAtenIndexTensorHackedTwinOp"]
    assert "requires all operands" in run(*(argument.replace("{}", bug["reproducer"]) for argument in bug["command"])).stderr


def test_a_compiler_in_a_pipe_is_caught_though_the_script_hides_its_failure():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    build = write_script("build.sh", "cp in.mlir temp.mlir; iree-opt temp.mlir | iree-opt --iree-verify-input-legality 2>&-; rm temp.mlir")
    run_mreduce("capture", "-o", "bugs", "--", build)
    (bug,) = load_json("bugs/triage.json")["groups"]
    assert count_ops(bug["reproducer"]) == 3 and len(os.listdir("bugs/captured")) == 1


def test_passing_program_behaves_as_when_run_directly(tmp_path):
    Path("in.mlir").write_text(build_op_chain(2))
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('my own hook')")
    server = f"(until [ -e go ]; do sleep 0.1; done; touch {tmp_path}/served) >/dev/null 2>&1 &"
    program = write_script(
        "run.sh", f"{server}\ncat; {sys.executable} -c pass; {sys.executable} -m iree.compiler.tools.scripts.iree_opt in.mlir"
    )
    result = run_mreduce(
        "capture", "-o", "bugs", "--", program, input="typed\n", env={**os.environ, "PYTHONPATH": f"{os.getcwd()}/site"}, status=1
    )
    Path("go").touch()
    assert "typed\nmy own hook\n" in result.stdout and "math.sin" in result.stdout
    assert sorted(os.listdir("bugs")) == ["triage.json", "triage.md"]
    wait_until((tmp_path / "served").exists)


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("my export.py", "open('has-run', 'w')\n", "mreduce capture -o bugs -- python 'my export.py'"),
        ("log.txt", 'Traceback (most recent call last):\n  File "a.py", line 3, in f\nError: x\n', "capture -o bugs -- python a.py"),
        ("temps/core-command-line.txt", "/x/iree-compile - --a=b", "mreduce temps/core-input.mlir -- iree-compile {} --a=b -o /dev/null"),
    ],
)
def test_python_input_gets_a_capture_hint(name, text, advice):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    assert advice in run_mreduce(Path(name).parts[0], "--", "iree-compile", "{}", status=2).stderr
    assert not Path("has-run").exists()


def create_silent_script(condition):
    return write_script("test.sh", f'tool=iree; cp "$1" copy; ! $tool-opt copy --iree-verify-input-legality &>/dev/null && {condition}')


@pytest.mark.parametrize("jobs", ["1", "2"])  # A second worker runs the compiler beside the script.
def test_a_silent_script_can_be_isolated(jobs):
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    stderr = run_mreduce("in.mlir", "-j", jobs, "--isolate", "--json", "out.json", "--test", create_silent_script("sleep 0.3")).stderr
    assert "it runs iree-opt {} --iree-verify-input-legality" in stderr
    assert load_json("out.json")["failure"]["kind"] == "verifier" and "only checks" in stderr


@pytest.mark.slow
def test_script_verdict_overrides_its_compiler():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    test = create_silent_script("grep -q '= math.sin' \"$1\"")
    assert "disagrees" in run_mreduce("in.mlir", "-o", "out.mlir", "--json", "out.json", "--test", test).stderr
    assert run(test, "out.mlir").returncode == 0 and "math.exp" not in Path("out.mlir").read_text()
    assert shlex.join(load_json("out.json")["command"]) == "./test.sh '{}'"
