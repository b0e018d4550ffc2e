"""Each mistake gets its exit code and a message with the cause and the fix, and nothing is lost."""

import gzip
import os
import shlex
from pathlib import Path

import pytest

from support import build_op_chain, run_mreduce

MISTAKES = [
    ("missing.mlir -- iree-opt {}", 2, "No such file", "Check the path"),
    ("empty.mlir -- iree-opt {}", 2, "is empty", "Give the file"),
    (". -- iree-opt {}", 2, "is a directory", "mreduce triage"),
    ("model.bin -- iree-opt {}", 2, "neither MLIR text nor", "Import it"),
    ("cut.mlir.gz -- iree-opt {}", 2, "cannot unpack", "Get the file again"),
    ("deep.mlir -- iree-opt {}", 2, "nests brackets", "remove the outer levels"),
    ("future.mlirbc -- iree-opt {}", 2, "'MLIR99.0' (bytecode version 100)", "Print it as text"),
    ("foreign.mlir -- iree-compile {} --compile-to=input", 2, "a dialect that this compiler lacks", "Dialect `mhlo'"),
    ("in.mlir", 2, "does not say how it fails", "Add the command"),
    ("piped.mlir", 2, "has no RUN line that starts by giving %s", "Add the command"),
    ("in.mlir -- no-such-opt {}", 2, "cannot find 'no-such-opt'", "put it on PATH"),
    ("in.mlir --test 'no-such-opt {} | grep error'", 2, "cannot find 'no-such-opt'", "put it on PATH"),
    ("in.mlir --opt no-such-opt --test 'grep -q sin {}'", 2, "cannot find 'no-such-opt'", "put it on PATH"),
    ("in.mlir iree-opt --cse {}", 2, "No such option", "put `--` before"),
    ("in.mlir -- iree-opt {}", 1, "the command succeeds", "| module {"),
    ("in.mlir --test 'echo all is well; false'", 1, "does not fail", "| all is well"),
    ("in.mlir --test 'sleep 600; true' --timeout 0.3", 1, "at the time limit", "use --hang"),
    ("in.mlir --test true", 2, "also accepts an empty module", "Make it read the file"),
    ("in.mlir -- iree-opt {} --no-such-flag", 2, "also accepts an empty module", "Unknown command line argument"),
    ("in.mlir -o ./in.mlir -- iree-opt {}", 2, "which is the input", "give another name"),
    ("in.mlir -o link.mlir -- iree-opt {}", 2, "which is the input", "give another name"),
    ("in.mlir --json in.mlir -- iree-opt {}", 2, "which is the input", "give another name"),
    ("in.mlir -- iree-opt {} -o in.mlir", 2, "writes to the input", "another output"),
    ("in.mlir -o no/such/out.mlir -- iree-opt {}", 2, "is missing", "Change -o"),
    ("in.mlir --match '(' -- iree-opt {}", 2, "no regular expression", "Escape it"),
    ("in.mlir -j 0 -- iree-opt {}", 2, "--jobs is 0", "above 0"),
    ("in.mlir --passes nonsense -- iree-opt {}", 2, "no pass 'nonsense'", "mreduce passes"),
    ("in.mlir --test true -- iree-opt {}", 2, "both --test and a command", "Keep one"),
    ("in.mlir --isolate --test 'grep -q sin {}'", 2, "must see the compiler's flags", "after `--`"),
    ("in.mlir --test 'grep -q sin {}' --passes-with false", 1, "--passes-with command exited", "must succeed"),
    ("triage gone -- iree-opt {}", 2, "is no directory or file", "Check the path"),
    ("triage . -o . -- iree-opt {}", 2, "holds the inputs", "Give a new directory"),
    ("checks in.mlir", 2, "no RUN line", "Use --lit"),
]


def read_contents():
    return {name: Path(name).read_bytes() for name in os.listdir()}


@pytest.mark.parametrize(("line", "status", "cause", "fix"), MISTAKES, ids=[row[0] for row in MISTAKES])
@pytest.mark.slow
def test_usage_error_names_cause_and_fix(line, status, cause, fix, scratch):
    Path("in.mlir").write_text(build_op_chain(4))
    Path("foreign.mlir").write_text(build_op_chain(4).replace("math.sin", "mhlo.sine"))
    Path("piped.mlir").write_text(f"// RUN: cat %s | iree-opt\n{build_op_chain(4)}")
    Path("link.mlir").symlink_to("in.mlir")
    Path("empty.mlir").write_text("// nothing\n")
    Path("model.bin").write_bytes(b"GGUF\x03\x00\x00\x00")
    Path("cut.mlir.gz").write_bytes(gzip.compress(build_op_chain(99).encode())[:60])
    Path("deep.mlir").write_text("module {" * 5000)
    Path("future.mlirbc").write_bytes(b"ML\xefR" + bytes([100 << 1 | 1]) + b"MLIR99.0\0")
    before = read_contents()
    message = run_mreduce(*shlex.split(line), status=status).stderr
    assert cause in message and fix in message
    assert read_contents() == before
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("name", ["in.mlir", "model.onnx", "model.pt2"])
def test_a_file_over_the_size_limit_is_refused_before_it_is_read(name):
    with open(name, "wb") as file:
        file.truncate(33 << 30)
    assert "over the limit of 32 GiB" in run_mreduce(name, "--", "no-such-opt", status=2).stderr


def test_too_many_ops_are_refused_before_anything_runs():
    Path("in.mlir").write_text("a.b\n" * 5_000_001)
    assert "over the limit of 5,000,000 ops" in run_mreduce("in.mlir", "--", "no-such-opt", status=2).stderr
