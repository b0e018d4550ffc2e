"""What the benchmarks share. They judge results with the real tools, not with mreduce."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from interestingness.commands import programs

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
MREDUCE = [sys.executable, "-m", "reducer"]
_OP = re.compile(r'^\s*(?:%[^="\n]*= )?"(?!builtin\.module)[\w.]+"\(', re.MULTILINE)
os.environ["PATH"] = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"


def resolve_native(tool: str) -> str:
    return str(programs.resolve_native_binary(SCRIPTS / tool))


def write_script(path: Path, body: str) -> str:
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)
    return str(path)


def run_timed(argv: Sequence[object], cwd: Path) -> float:
    start = time.monotonic()
    result = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.monotonic() - start


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("|", " | ".join(header), "|\n|", " | ".join(["---"] * len(header)), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def build_op_chain(op_count: int, trigger_ops: Sequence[str]) -> str:
    """A function whose ops each feed the next, with the needles spread among them."""
    trigger_by_index = {
        (i + 1) * op_count // (len(trigger_ops) + 1): trigger_op
        for i, trigger_op in enumerate(trigger_ops)
    }
    lines = [
        f"%v{i + 1} = {trigger_by_index.get(i, 'math.exp')} %v{i} : tensor<8xf32>"
        for i in range(op_count)
    ]
    header = "func.func @main(%v0: tensor<8xf32>) -> tensor<8xf32> {"
    return "\n".join([header, *lines, f"return %v{op_count} : tensor<8xf32>", "}\n"])


@dataclass(frozen=True)
class Case:
    name: str
    command: list[str]
    signal: str | None
    output: str
    input: Path

    @classmethod
    def load(cls, name: str) -> Case:
        spec = json.loads((ROOT / "cases" / name / "case.json").read_text())
        path = ROOT / "cases" / name / "input.mlir"
        return cls(name, spec["command"], spec["signal"], spec["output"], path)

    @classmethod
    def load_whole_model(cls, directory: Path) -> Case:
        """A published voice, on which IREE's CPU code generation fails."""
        from huggingface_hub import hf_hub_download

        name, path = "en_US-ljspeech-medium", directory / "voice.mlir"
        model = hf_hub_download("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{name}.onnx")
        shutil.copyfile(model, directory / "voice.onnx")  # ONNX refuses a link
        run_timed(["iree-import-onnx", "voice.onnx", "--opset-version=17", "-o", path], directory)
        flags = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"]
        command = ["iree-compile", "{}", *flags, "-o", "/dev/null"]
        return cls("Piper voice", command, None, "restricted to workgroup distributed", path)

    def one_compile(self) -> float:
        """The seconds of the command as typed."""
        start = time.monotonic()
        argv = [str(self.input) if argument == "{}" else argument for argument in self.command]
        subprocess.run(argv, capture_output=True)
        return time.monotonic() - start

    def shell(self) -> str:
        """The command on `$1`, or on input.mlir for a reducer that passes no argument."""
        arguments = [resolve_native(self.command[0]), *self.command[1:]]
        return " ".join('"${1:-input.mlir}"' if w == "{}" else shlex.quote(w) for w in arguments)

    def silent_test(self) -> str:
        status = 128 + signal.Signals[self.signal] if self.signal else 1
        grep = f'grep -qzP {shlex.quote(self.output)} <<< "$log"'
        return f"ulimit -c 0\nlog=$({self.shell()} 2>&1)\n[ $? = {status} ] && {grep}"

    def count_ops(self, path: Path) -> int | None:
        """None unless the file is valid and fails as the case does."""
        opt = resolve_native(self.command[0].replace("compile", "opt"))
        printed = subprocess.run([opt, path, "--mlir-print-op-generic"], capture_output=True)
        test = subprocess.run(["bash", "-c", self.silent_test(), "test", path], capture_output=True)
        if printed.returncode or test.returncode:
            return None
        return len(_OP.findall(printed.stdout.decode(errors="replace")))
