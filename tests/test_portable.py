"""Each job works without what only Linux has."""

import shlex
from pathlib import Path

import pytest

from support import ILLEGAL_PROGRAM, INDEX, POWF, UNIQUE, build_op_chain, count_ops, load_json, run, run_mreduce, write_script

pytestmark = [pytest.mark.usefixtures("one_core"), pytest.mark.slow]


@pytest.fixture(autouse=True)
def portable(monkeypatch):
    monkeypatch.setenv("MREDUCE_PLATFORM", "portable")


def test_a_crash_is_reduced_and_isolated():
    run_mreduce(UNIQUE.input, "-o", "out.mlir", "--isolate", "--lit", "test.mlir", "--", *UNIQUE.command)
    assert count_ops("out.source.mlir") == 3 and UNIQUE.is_failing_on("out.source.mlir")


def test_the_compiler_of_a_script_is_seen():
    test = write_script("test.sh", f"! {shlex.join(INDEX.command).replace("'{}'", '$1')} 2>/dev/null")
    assert "it runs torch-mlir-opt" in run_mreduce(INDEX.input, "-o", "out.mlir", "--test", test).stderr
    assert INDEX.is_failing_on("out.mlir") and count_ops("out.mlir", INDEX.opt_tool) == 4


def test_mismatch_is_reduced():
    source = Path(__file__).parent / "released/numeric/in.mlir"
    commands = ["--compile", shlex.join(POWF.command), "--reference", shlex.join(POWF.spec["reference"])]
    run_mreduce("numeric", source, "-o", "out.mlir", "--input", "4xf32=1.5,-1,0.5,-2", *commands)
    assert count_ops("out.mlir") == 3 and run("sh", "out.repro.sh").returncode == 1


def test_a_directory_is_triaged():
    Path("zoo").mkdir()
    Path("zoo/bad.mlir").write_text(ILLEGAL_PROGRAM)
    Path("zoo/good.mlir").write_text(build_op_chain(2))
    run_mreduce("triage", "zoo", "--", "iree-opt", "{}", "--iree-verify-input-legality")
    table = load_json("zoo.triage/triage.json")
    assert table["passed"] == ["zoo/good.mlir"] and [group["ops"] for group in table["groups"]] == [3]


def test_capture_warns_that_it_cannot_trace():
    assert "only compiles inside a Python process" in run_mreduce("capture", "--", "true", status=1).stderr
