"""A chain of tools: the step that fails is expected, and isolated."""

from pathlib import Path

import pytest
import reducer

from support import INDEX, build_op_chain, count_ops, load_json, resolve_native, run, run_mreduce, write_script

pytestmark = pytest.mark.usefixtures("one_core")
LOWER = "torch-mlir-opt {} --canonicalize"
FAIL = "--torch-backend-to-linalg-on-tensors-backend-pipeline -o /dev/null"
LOG10 = """func.func @main(%x: !torch.vtensor<[4,8],f32>) -> !torch.vtensor<[4,8],f32> {
  %0 = torch.aten.tanh %x : !torch.vtensor<[4,8],f32> -> !torch.vtensor<[4,8],f32>
  %1 = torch.aten.log10 %0 : !torch.vtensor<[4,8],f32> -> !torch.vtensor<[4,8],f32>
  return %1 : !torch.vtensor<[4,8],f32>
}"""


@pytest.mark.parametrize(
    "test",
    [
        ["--", f"{LOWER} | torch-mlir-opt - {FAIL}"],
        ["--", f"{LOWER} -o 'the middle.mlir' && torch-mlir-opt 'the middle.mlir' {FAIL}"],
        ["--", "sh", "-c", f"{LOWER} > middle && torch-mlir-opt {FAIL} < middle"],
        ["--test", f"{LOWER} | torch-mlir-opt - {FAIL} | grep error"],
    ],
    ids=["pipe", "and", "sh", "test"],
)
@pytest.mark.slow
def test_each_way_to_write_a_chain_is_isolated_within_its_failing_step(test):
    result = run_mreduce(INDEX.input, "-o", "out.mlir", "--isolate", "--lit", "test.mlir", "--json", "out.json", *test)
    outcome = load_json("out.json")
    assert "in step 2 of the chain" in result.stderr and outcome["passes"] == ["convert-torch-to-linalg"]
    assert INDEX.is_failing_on("out.mlir", outcome["command"]) and INDEX.is_failing_on("out.source.mlir")
    assert Path("test.mlir").read_text().startswith("// RUN: torch-mlir-opt %s --convert-torch-to-linalg")
    assert not Path("the middle.mlir").exists() and not Path("middle").exists()


@pytest.mark.slow
def test_two_compilers_and_a_report_leave_the_result_at_the_first_ones_level():
    Path("in.mlir").write_text(LOG10)
    chain = "torch-mlir-opt {} --torch-backend-to-linalg-on-tensors-backend-pipeline | iree-compile - --iree-hal-target-backends=llvm-cpu -o /dev/null"
    run_mreduce("in.mlir", "--passes", "cut", "--report", "report.md", "--json", "out.json", "--", chain)
    assert "torch.aten.log10" in Path("in.reduced.mlir").read_text() and count_ops("in.reduced.mlir") == 3
    assert "math.log10" in Path("report.md").read_text()
    again = run(*(argument.replace("{}", "in.reduced.mlir") for argument in load_json("out.json")["command"]))
    assert again.returncode == 1 and "log10f" in again.stderr


def test_the_same_message_from_an_earlier_step_is_another_failure():
    Path("in.mlir").write_text(LOG10)
    first = write_script("first", 'grep -q aten.tanh "$1" || { echo "error: no" >&2; exit 1; }; cat "$1"')
    second = write_script("second", '! grep -q aten.log10 || { echo "error: no" >&2; exit 1; }')
    reducer.reduce("in.mlir", f"{first} {{}} | {second}")
    assert {"tanh", "log10"} <= set(Path("in.reduced.mlir").read_text().replace(".", " ").split())


def test_non_compiler_step_is_reduced_without_isolation():
    Path("in.mlir").write_text(LOG10)
    second = write_script("second", '! grep -q aten.log10 || { echo "error: no" >&2; exit 1; }')
    result = run_mreduce("in.mlir", "--isolate", "--", f"torch-mlir-opt {{}} | {second}")
    assert "cannot go into step 2" in result.stderr and count_ops("in.reduced.mlir") == 3


def test_error_of_a_second_tool_skips_verification(tmp_path):
    Path("in.mlir").write_text(build_op_chain(180))
    log = tmp_path / "log"
    opt = write_script("my-opt", f'echo "$*" >> {log}; exec {resolve_native("iree-opt")} "$@"')
    failing = write_script("fails.sh", 'iree-opt "$1" | grep -q math.sin || exit 0\necho "error: no sines"; exit 1')
    run_mreduce("in.mlir", "-o", "out.mlir", "-j", 1, "--opt", opt, "--", failing, "{}", replays=False)
    assert count_ops("out.mlir") == 3
    only_verifying = [line for line in log.read_text().splitlines() if line.startswith("- -o")]
    assert 0 < len(only_verifying) <= 5
