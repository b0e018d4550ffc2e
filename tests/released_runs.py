"""The runs that `released/` stores, and the script that stores them for a release.

    python tests/released_runs.py MREDUCE tests/released/COMMIT

MREDUCE is the `mreduce` program of that release. Run the script in the `dev` environment, whose path
ends up in the stored stack traces.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from support import INDEX, ROOT, SCRIPTS, UNIQUE, build_op_chain, resolve_native

RELEASED = ROOT / "tests/released"
CPU = "iree-compile {} --iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic"
VMVX = "iree-compile {} --iree-hal-target-backends=vmvx"
LOWERING = "--torch-backend-to-linalg-on-tensors-backend-pipeline"
SHELL_LINE = f"torch-mlir-opt $1 {LOWERING} 2>log; grep -q 'requires all operands' log"
FILES = ["in.mlir", "-o", "out.mlir", "-j", "1", "--resume"]
NUMERIC = ["numeric", *FILES, "--input", "4xf32=1.5,-1,0.5,-2", "--compile", CPU]
RUNS = {
    "plain": [*FILES, "--", *INDEX.command],
    "crash": [*FILES, "--", *UNIQUE.command],
    "script": [*FILES, "--timeout", "60", "--test", "bash test.sh"],
    "script-compiler": [*FILES, "--test", "bash test.sh"],
    "shell": [*FILES, "--test", SHELL_LINE],
    "pipe": [*FILES, "--test", f"torch-mlir-opt $1 {LOWERING} | grep error"],
    "chain": [*FILES, "--", f"iree-opt {{}} --cse | torch-mlir-opt - {LOWERING}"],
    "control": [*FILES, "--match", "requires all", "--passes-with", "iree-opt {}", "--", *INDEX.command],
    "hang": [*FILES, "--hang", "1", "--passes", "cut", "--opt", "iree-opt", "--", "bash", "test.sh"],
    "blow-up": [*FILES, "--memory-factor", "2", "--compared-to", "true", "--passes", "cut", "--opt", "iree-opt", "--", "bash", "test.sh"],
    "numeric": [*NUMERIC, "--reference", VMVX],
    "nan": [*NUMERIC, "--nan"],
    "onnx": ["numeric", "in.onnx", *NUMERIC[2:]],
    "triage": ["triage", "zoo", "-o", "out", *FILES[3:], "--", *INDEX.command],
    "capture": ["capture", "-o", "out", "-j", "1", "--", "bash", "test.sh"],
}
COUNT_TEST = 'md5sum < "$1" >> "$TESTED"'
SCRIPT_BODIES = {
    "script": f'{COUNT_TEST}; grep -q hacked_twin "$1"',
    "script-compiler": f'"$TOOL" "$1" {LOWERING} 2>&1 | grep -q \'requires all operands\'',
    "hang": f'{COUNT_TEST}; ! grep -q math.sin "$1" || sleep 600',
    "blow-up": f'{COUNT_TEST}; ! grep -q math.sin "$1" || {{ head -c 300M /dev/zero; sleep 600; }} | tail',
    "capture": f'"$TOOL" in.mlir {LOWERING}',
}
WRAPPER = """#!/bin/bash
"$(PATH=$REAL_PATH command -v "${0##*/}")" "$@"
status=$?
case "$*" in *-backend-pipeline*|*-backends=*) md5sum < "$1" >> "$TESTED" ;; esac
exit $status
"""
TOOLS = ("torch-mlir-opt", "iree-compile", "iree-opt", "iree-run-module")


def create_environment(directory):
    """An environment with the real tools behind wrappers that have one size and date everywhere."""
    (directory / "bin").mkdir()
    for tool in TOOLS:
        (directory / "bin" / tool).write_text(WRAPPER)
        (directory / "bin" / tool).chmod(0o755)
        os.utime(directory / "bin" / tool, (1e9, 1e9))
    (directory / "tested").touch()
    return {
        **os.environ,
        "PATH": f"{directory}/bin:{os.environ['PATH']}",
        "REAL_PATH": os.pathsep.join(os.path.dirname(resolve_native(tool)) for tool in TOOLS),
        "TESTED": str(directory / "tested"),
        "TOOL": "torch-mlir-opt",
    }


def without_wrappers(environment):
    """A compiler that mreduce sees inside a program is then stored by its name, and not by its path."""
    return {**environment, "PATH": f"{environment['REAL_PATH']}:{environment['PATH']}"}


def write_input_tensors(name):
    source = {"numeric": "numeric", "nan": "numeric"}.get(name, "plain")
    if name == "triage":
        shutil.copytree(RELEASED / "f7967b9/triage/zoo", "zoo")
    elif name == "onnx":
        x, y = (helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, [4]) for value in "xy")
        nodes = [helper.make_node(*row) for row in (("Neg", "x", "a"), ("Pow", "ac", "b"), ("Add", "bx", "y"))]
        exponent = onnx.numpy_helper.from_array(np.full(4, 11, np.float32), "c")
        graph = helper.make_graph(nodes, "main", [x], [y], [exponent])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), "in.onnx")
    elif name in ("hang", "blow-up"):
        Path("in.mlir").write_text(build_op_chain(200))
    else:
        shutil.copy(UNIQUE.input if name == "crash" else RELEASED / source / "in.mlir", "in.mlir")
    if name in SCRIPT_BODIES:
        Path("test.sh").write_text(f"{SCRIPT_BODIES[name]}\n")


def store_stopped_run(program, name, environment):
    """Runs `name` until its state has `line_count` lines, and then interrupts it as Ctrl-C does."""
    write_input_tensors(name)
    if name in ("script-compiler", "capture"):
        environment = without_wrappers(environment)
    line_count = {"numeric": 7, "nan": 5, "onnx": 5, "hang": 12, "blow-up": 10}.get(name, 16)
    with subprocess.Popen([program, *RUNS[name]], env=environment) as process:
        while not any(path.read_bytes().count(b"\n") >= line_count for path in Path().rglob("*.mlir.state")):
            assert process.poll() is None, f"{name} ended before it was interrupted"
            time.sleep(0.01)
        process.terminate()
    shutil.copy(environment["TESTED"], "tested")


def store_results(program, _, environment):
    def run(*arguments, status=0):
        assert subprocess.run([program, *arguments], env=environment).returncode == status

    write_input_tensors("triage")
    shutil.copy(RELEASED / "plain/in.mlir", "in.mlir")
    shutil.copy(RELEASED / "numeric/in.mlir", "wrong.mlir")
    run("in.mlir", "--isolate", "--lit", "test.mlir", "--report", "report.md", "--json", "command.json", "--", *INDEX.command)
    run("numeric", "wrong.mlir", *NUMERIC[7:], "--reference", VMVX, "--report", "wrong.md", "--json", "numeric.json")
    run("triage", "zoo", "-o", "out", "--", *INDEX.command)
    run("verify", "command.json", "--json", "verify.json", status=1)
    Path("build").symlink_to(SCRIPTS)
    run("bisect", "command.json", "--bin", "build", "--json", "bisect.json")
    Path("build").unlink()


if __name__ == "__main__":
    program, root = (Path(argument).absolute() for argument in sys.argv[1:3])
    for name in sys.argv[3:] or [*RUNS, "results"]:
        (root / name).mkdir(parents=True)
        os.chdir(root / name)
        with tempfile.TemporaryDirectory() as directory:
            (store_results if name == "results" else store_stopped_run)(program, name, create_environment(Path(directory)))
