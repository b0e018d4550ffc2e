"""`mreduce verify` and `mreduce bisect` run a result on other builds."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from interestingness.failures.similarity import are_failures_similar

from support import ILLEGAL_PROGRAM, POWF, ROOT, SCRIPTS, load_json, resolve_native, run, run_mreduce, write_script

FAILING = ["iree-opt", "{}", "--iree-verify-input-legality"]
# Each stand-in is the real tool, except where it is given the pass.
BEHAVIOURS = {
    "S": "",
    "P": "exit 0",
    "O": "echo 'error: another fault' >&2; exit 1",
    "R": "echo \"Unknown command line argument '--iree-verify-input-legality'\" >&2; exit 1",
}


def format_stub_compiler(behaviour):
    return f'case "$*" in *input-legality*) {BEHAVIOURS[behaviour]} ;; esac\nexec {resolve_native("iree-opt")} "$@"'


def create_build_from_directory(name, behaviour):
    os.mkdir(name)
    write_script(f"{name}/iree-opt", format_stub_compiler(behaviour))
    return ["--bin", name]


@pytest.fixture(scope="module")
def reduced(tmp_path_factory):
    directory = tmp_path_factory.mktemp("result") / "work"
    directory.mkdir()
    (directory / "in.mlir").write_text(ILLEGAL_PROGRAM)
    run_mreduce("in.mlir", "-o", "out.mlir", "--json", "out.json", "--report", "report.md", "--", *FAILING, cwd=directory, replays=False)
    return directory


@pytest.fixture
def result(reduced):
    """A result that has been sent, and so lies in another directory."""
    shutil.copytree(reduced, "sent")
    return "sent/out.json"


@pytest.mark.parametrize(("behaviour", "outcome"), [("P", "fixed"), ("S", "fails"), ("O", "fails-differently"), ("R", "unreadable")])
def test_verify_reports_the_status_of_each_build(result, behaviour, outcome):
    status = {"fixed": 0, "fails": 1}.get(outcome, 125)
    run_mreduce("verify", result, *create_build_from_directory("new", behaviour), "--skip-unknown", "--json", "v.json", status=status)
    assert [bug["outcome"] for bug in load_json("v.json")["bugs"]] == [outcome]


def test_verify_reads_the_triage_of_an_earlier_release():
    shutil.copytree(ROOT / "tests/released/f7967b9/finished-triage/out", "moved")
    fixed = next(Path("moved").glob("verifier-*/reproducer.mlir"))
    fixed.write_text(fixed.read_text().replace("si32", "si64"))
    run_mreduce("verify", "moved", "--bin", SCRIPTS, "--json", "v.json", status=1)
    assert [bug["outcome"] for bug in load_json("v.json")["bugs"]] == ["fails", "fixed"]


@pytest.mark.parametrize("command", [["sh", "-c", "touch {marker}"], ["{program}", "{{}}"], [*FAILING[:1], "--load-pass-plugin={program}"]])
def test_a_result_cannot_choose_the_program(result, command, tmp_path):
    marker = tmp_path / "has-run"
    program = Path(write_script("sent/evil-opt", f"touch {marker}")).absolute()
    fields = {**load_json(result), "command": [argument.format(marker=marker, program=program) for argument in command]}
    Path(result).write_text(json.dumps(fields))
    assert "1 unreadable" in run_mreduce("verify", result, status=1).stdout and not marker.exists()


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 1, "groups": [3]}'])
def test_verify_rejects_a_file_that_is_no_result(text):
    Path("x.json").write_text(text)
    assert "is no result of mreduce" in run_mreduce("verify", "x.json", status=2).stderr


@pytest.mark.slow
def test_verify_reruns_a_numeric_result():
    Path("in.mlir").write_text("""func.func @main(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
      %0 = math.powf %x, %y : tensor<f32>
      return %0 : tensor<f32>
    }""")
    numeric_flags = ["--compile", " ".join(POWF.command), "--nan", "--input", "f32=-1", "--input", "f32=3"]
    run_mreduce("numeric", "in.mlir", *numeric_flags, "--passes", "locate", "--json", "out.json", replays=False)
    assert "1 fails" in run_mreduce("verify", "out.json", status=1).stdout
    assert "1 fixed" in run_mreduce("verify", "out.json", "--", *POWF.spec["reference"]).stdout


@pytest.mark.parametrize(
    ("behaviours", "broken", "fixed"), [("PSSP", "b1", "b3"), ("OSSOP", None, None), ("RSP", None, "b2"), ("SPSS", "b2", None)]
)
@pytest.mark.slow
def test_bisect_boundary_needs_a_passing_and_a_similarly_failing_build(result, behaviours, broken, fixed):
    builds = [argument for index, item in enumerate(behaviours) for argument in create_build_from_directory(f"b{index}", item)]
    run_mreduce("bisect", result, *builds, "--json", "b.json", "--report", "all.md")
    actual = load_json("b.json")
    assert (actual["first_broken"], actual["first_fixed"]) == (broken, fixed)
    assert ("It broke in" in Path("all.md").read_text()) == bool(broken) and "stablehlo.abs" in Path("all.md").read_text()


def create_wheel(version, behaviour):
    """Old releases have wheels only for Python 3.12, and a new one may have none for that."""
    name, python = f"iree_base_compiler-{version}", "cp312" if version < "3.13" else f"cp3{sys.version_info.minor}"
    with zipfile.ZipFile(f"index/{name}-{python}-none-any.whl", "w") as archive:
        tool = zipfile.ZipInfo("iree/compiler/_mlir_libs/iree-opt")
        tool.external_attr = 0o100755 << 16
        archive.writestr(tool, f"#!/bin/bash\n{format_stub_compiler(behaviour)}\n")
        archive.writestr(f"{name}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: iree-base-compiler\nVersion: {version}\n")
        archive.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{name}.dist-info/RECORD", "")


@pytest.mark.slow
def test_releases_come_from_the_index_and_then_from_the_cache(tmp_path):
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    os.mkdir("index")
    for minor, behaviour in enumerate("PPSSS", 10):
        create_wheel(f"3.{minor}.0", behaviour)
    pip_variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": os.path.abspath("index"), "PIP_CONFIG_FILE": os.devnull}
    env = {**os.environ, **pip_variables, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    bisect = ["bisect", "in.mlir", "--json", "b.json", "--", *FAILING]
    stderr = run_mreduce(*bisect, env=env).stderr
    assert stderr.index("0 of 5 are cached") < stderr.index("download  ") and "3.13.0" not in stderr
    assert (load_json("b.json")["first_broken"], load_json("b.json")["first_fixed"]) == ("3.12.0", None)
    shutil.rmtree("index")
    assert "only cached releases" in run_mreduce(*bisect, env=env).stderr and load_json("b.json")["first_broken"] == "3.12.0"
    assert "4 releases in" in run_mreduce("cache", env=env).stdout
    run_mreduce("cache", "--clear", env=env)
    assert run("find", tmp_path / "cache", "-type", "f").stdout == ""


LEGALIZE = "failed to legalize operation 'torch.operator'"


@pytest.mark.parametrize(
    ("kind", "first", "second", "is_similar"),
    [
        ("legalization", f"{LEGALIZE} [onnx.STFT, f32]", f"{LEGALIZE} that was explicitly marked illegal [onnx.STFT]", True),
        ("legalization", f"{LEGALIZE} [onnx.STFT, f32]", f"{LEGALIZE} [onnx.DFT, f32]", False),
        ("crash", "SIGSEGV in a::f < b::g < c", "SIGSEGV in b::g < d", True),
        ("crash", "SIGSEGV in a::f < b::g", "SIGSEGV in c::h < d", False),
        ("crash", "SIGSEGV in a::f", "SIGFPE in a::f", False),
        ("crash", "SIGSEGV without symbols, in the pass cse", "SIGSEGV in a::f", True),
    ],
)
def test_failures_of_two_builds_are_compared_by_similarity(kind, first, second, is_similar):
    assert are_failures_similar((kind, first), (kind, second)) == is_similar
