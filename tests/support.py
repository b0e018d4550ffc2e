"""Runs mreduce and the real compilers as a user would, and judges results without mreduce."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from interestingness.commands import programs

import forked
import replay

ROOT = Path(__file__).parent.parent
CASES = ROOT / "cases"
SCRIPTS = Path(sysconfig.get_path("scripts"))
# LLVM's own directories have FileCheck and the symbolizer.
_DIRECTORIES = [*map(Path, os.get_exec_path()), *sorted(Path("/usr/lib").glob("llvm-*/bin"))]
SYSTEM_PROGRAMS = {
    path.name: path
    for directory in reversed(_DIRECTORIES)
    for path in directory.glob("*")
    if not programs.has_compiler_name(path.name) and not path.name.startswith("iree-")
}
HAS_SYMBOLIZER = "llvm-symbolizer" in SYSTEM_PROGRAMS
MREDUCE = [sys.executable, "-m", "reducer"]
_OP = re.compile(r'^\s*(?:%[^="\n]*= )?"(?!builtin\.module)[\w.]+"\(', re.MULTILINE)

# A real error of a real tool: --iree-verify-input-legality refuses any op that it cannot convert.
ILLEGAL_PROGRAM = """
func.func @main(%x: f32, %t: tensor<f32>) -> (f32, tensor<f32>) {
  %0 = math.exp %x : f32
  %1 = stablehlo.abs %t : tensor<f32>
  %2 = math.sin %0 : f32
  return %2, %1 : f32, tensor<f32>
}"""


def resolve_native(name):
    return str(programs.resolve_native_binary(SCRIPTS / name))


def run(*argv, **options):
    texts = [str(argument) for argument in argv]
    return subprocess.run(texts, capture_output=True, text=True, errors="replace", timeout=600, **options)


def run_mreduce(*arguments, status=0, replays=True, **options):
    """Its output, after checking the exit code, that nothing went wrong inside, and each of its claims."""
    argv = [str(argument) for argument in arguments]
    mreduce_arguments = argv[: argv.index("--")] if "--" in argv else argv
    is_reduction = (
        bool(mreduce_arguments)
        and mreduce_arguments[0] not in ("triage", "checks", "passes", "verify", "bisect", "cache", "capture")
        and not {"-h", "--help", "--version"} & {*mreduce_arguments}
    )
    with tempfile.TemporaryDirectory(dir=Path.cwd().parent) as directory:
        json_path = (
            mreduce_arguments[mreduce_arguments.index("--json") + 1] if "--json" in mreduce_arguments else f"{directory}/result.json"
        )
        if is_reduction and replays and status == 0 and "--json" not in mreduce_arguments:
            index = int(mreduce_arguments[0] == "numeric")
            argv[index:index] = ["--json", json_path]
        can_fork = not options and forked.can_fork_server()
        result = forked.run_mreduce(argv) if can_fork else run(*MREDUCE, *argv, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stderr
        results = [json_path] if is_reduction else _list_triage_results(result, options.get("cwd"))
        for path in results if replays and status == 0 and json_path != "-" else ():
            replay.replay_claims(path, options.get("cwd"), options.get("env"))
    return result


def _list_triage_results(result, cwd):
    tables = re.findall(r"\. See (.*triage)\.md$", result.stdout, re.MULTILINE)
    groups = (group for table in tables for group in load_json(Path(cwd or ".", f"{table}.json"))["groups"])
    return [group["result"] for group in groups if group["result"]]


def start_mreduce(*arguments, **options):
    return subprocess.Popen([*MREDUCE, *map(str, arguments)], text=True, **{"stderr": subprocess.PIPE, **options})


def run_opt(text, *flags, tool="iree-opt"):
    result = run(resolve_native(tool), "-", *flags, input=text)
    assert result.returncode == 0, f"{result.stderr}\n{text}"
    return result.stdout


def to_generic(text, *flags, tool="iree-opt"):
    return run_opt(text, "--mlir-print-op-generic", *flags, tool=tool)


def count_ops(path, tool="iree-opt"):
    """Fails if the file is not valid."""
    return len(_OP.findall(to_generic(Path(path).read_text(), tool=tool)))


def load_json(path):
    return json.loads(Path(path).read_text())


def write_script(name, body):
    path = Path(name)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)
    return f"./{name}"


def build_op_chain(op_count, trigger_ops=("math.sin",)):
    """A function whose ops each feed the next, with `trigger_ops` spread among them."""
    names = ["math.exp"] * op_count
    for index, trigger_op in enumerate(trigger_ops, 1):
        names[index * op_count // (len(trigger_ops) + 1)] = trigger_op
    body = "".join(f"  %v{i + 1} = {name} %v{i} : f32\n" for i, name in enumerate(names))
    return f"func.func @main(%v0: f32) -> f32 {{\n{body}  return %v{op_count} : f32\n}}\n"


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def list_processes_under(directory):
    """Those of any reduction that has its scratch space in `directory`."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("MREDUCE_SCRATCH", "").startswith(str(directory))
    ]


@dataclass(frozen=True)
class Case:
    name: str

    @property
    def input(self):
        return CASES / self.name / "input.mlir"

    @property
    def spec(self):
        return load_json(CASES / self.name / "case.json")

    @property
    def command(self):
        return self.spec["command"]

    @property
    def opt_tool(self):
        return self.command[0].replace("compile", "opt")

    def is_failing_on(self, path, command=None):
        tool, *arguments = command or self.command
        result = run(resolve_native(tool), *(str(path) if argument == "{}" else argument for argument in arguments))
        expected_status = -signal.Signals[self.spec["signal"]] if self.spec["signal"] else 1
        pattern = "Stack dump" if self.spec["signal"] and not HAS_SYMBOLIZER else self.spec["output"]
        return result.returncode == expected_status and re.search(pattern, result.stderr) is not None


INT8_MM = Case("torch-int8-mm-segv")
INDEX = Case("torch-index-i32-verifier")
STFT = Case("onnx-stft-legalize")
UNIQUE = Case("onnx-unique-segv")
WHILE = Case("scf-while-stream-segv")
POWF = Case("linalg-powf-negative-nan")
