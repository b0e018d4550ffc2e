"""A rewritten result passes under a change that makes the input pass, at every level of the compiler."""

import re
from pathlib import Path

import pytest

from support import count_ops, load_json, resolve_native, run, run_mreduce, write_script

pytestmark = pytest.mark.usefixtures("one_core")
CPU = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic"]
LOG10 = """func.func @main(%x: tensor<6x8xf32>) -> tensor<6x8xf32> {
  %0 = math.absf %x : tensor<6x8xf32>
  %1 = math.log10 %0 : tensor<6x8xf32>
  %2 = arith.addf %1, %x : tensor<6x8xf32>
  return %2 : tensor<6x8xf32>
}"""


def dump_phase(text, phase, *flags):
    result = run(resolve_native("iree-compile"), "-", *flags, f"--compile-to={phase}", "-o", "in.mlir", input=text)
    assert result.returncode == 0, result.stderr


def run_reduction(*flags):
    run_mreduce("in.mlir", "-o", "out.mlir", "--json", "out.json", *flags)
    return Path("out.mlir").read_text(), load_json("out.json")


def list_claim_sentences(outcome, topic):
    return " ".join(claim["sentence"] for claim in outcome["claims"] if claim["topic"] == topic)


@pytest.mark.slow
def test_a_stream_dump_stays_a_program_that_the_rest_of_the_compiler_takes():
    dump_phase(LOG10, "stream", *CPU)
    command = ["iree-compile", "{}", "--compile-from=stream", "-o", "/dev/null"]
    text, outcome = run_reduction("--", *command)
    assert outcome["unvouched"] == [] and "passes without the op `math.log10`" in list_claim_sentences(outcome, "checked")
    assert re.search(r"stream.cmd.execute.*\{\n\s*stream.cmd.dispatch", text) and "dispatch.tensor.load" in text
    # The tensors have shrunk to one f32, and the buffers with them.
    assert "tensor<1xf32>" in text and set(re.findall(r"for %c(\d+)\]", text)) == {"4"}
    cured = run(resolve_native("iree-compile"), "-", *command[2:], input=text.replace("math.log10", "math.exp"))
    assert cured.returncode == 0, cured.stderr


def test_a_vm_module_is_checked_by_a_control():
    text = """func.func @main(%a: f64, %b: i32) -> (f64, i32) {
      %0 = arith.addi %b, %b : i32
      %1 = arith.addf %a, %a : f64
      %2 = arith.mulf %1, %a : f64
      return %2, %0 : f64, i32
    }"""
    dump_phase(text, "vm", "--iree-input-demote-f64-to-f32=false")
    text, outcome = run_reduction(
        "--", "iree-compile", "{}", "--compile-from=vm", "--iree-vm-target-extension-f64=false", "-o", "/dev/null"
    )
    assert "f64" in text and "i32" not in text and count_ops("out.mlir") <= 5
    assert outcome["unvouched"] == [] and "`--iree-vm-target-extension-f64=false`" in list_claim_sentences(outcome, "checked")


@pytest.mark.slow
def test_another_backend_is_a_control():
    Path("in.mlir").write_text(LOG10)
    _, outcome = run_reduction("--passes", "cut,unit-sizes", "--", "iree-compile", "{}", *CPU, "-o", "/dev/null")
    assert "with `--iree-hal-target-backends=vmvx` in place of" in list_claim_sentences(outcome, "checked")
    assert "the twin" in outcome["vouched_by"] and "slice" not in outcome


def test_the_verifier_alone_is_not_enough():
    Path("in.mlir").write_text(LOG10.replace("math.log10", "stablehlo.abs"))
    _, outcome = run_reduction("--", "iree-opt", "{}", "--iree-verify-input-legality")
    assert "cannot rule out that the result fails for another reason" in list_claim_sentences(outcome, "checked")
    assert "tensor<6x8xf32>" in Path(outcome["slice"]).read_text()


def test_a_rewrite_that_adds_a_cause_is_undone_although_the_verifier_accepts_it():
    """The stand-in refuses f16, and gives the same message for a size of 1."""
    Path("in.mlir").write_text(LOG10.replace("f32", "f16"))
    compiler = write_script(
        "compile.sh", """grep -q log10 "$1" && grep -qE 'f16|<1x|x1x' "$1" || exit 0\necho "error: too narrow"; exit 1"""
    )
    text, outcome = run_reduction("--skip-passes", "ranks", "--", compiler)
    assert "tensor<2x2xf16>" in text and outcome["passes_without"] == "the element type `f16`"


def test_invalid_ir_is_no_control_under_a_silent_script():
    Path("in.mlir").write_text("""func.func @main(%x: tensor<4xf16>) -> tensor<4xf32> {
      %0 = arith.extf %x : tensor<4xf16> to tensor<4xf32>
      return %0 : tensor<4xf32>
    }""")
    _, outcome = run_reduction("--test", "grep -q f16 $1 && grep -q extf $1")
    assert "the twin" not in outcome["vouched_by"]


LOOP = """func.func @main(%n: index, %a: i32, %b: i32) -> i32 {
  %r = scf.for %i = %n to %n step %n iter_args(%x = %a) -> i32 {
    %0 = arith.addi %x, %b : i32
    %1 = arith.divsi %b, %0 : i32
    scf.yield %1 : i32
  }
  %s = arith.muli %r, %r : i32
  return %s : i32
}"""
CALLED = "func.func @caller(%n: index, %a: i32) { %0 = call @main(%n, %a, %a) : (index, i32, i32) -> i32\nreturn }"


@pytest.mark.parametrize(
    ("name", "text", "needles", "is_cut"),
    [
        ("cut", LOOP, "divsi", True),
        ("hoist", LOOP, "divsi", False),
        ("cut-nested", LOOP, "divsi", False),
        ("cut", f"{LOOP}\n{CALLED}", "muli call.*@main", False),
    ],
    ids=["a cut", "a hoisted body", "a cut in a loop", "a cut that needs a constant"],
)
def test_only_a_slice_is_reported_as_part_of_the_input(name, text, needles, is_cut):
    Path("in.mlir").write_text(text)
    _, outcome = run_reduction("--passes", name, "--test", " && ".join(f"grep -q {item} $1" for item in needles.split()))
    assert outcome["ops"]["after"] <= outcome["ops"]["before"] - 1
    assert ("cuts alone" in outcome["vouched_by"]) == is_cut
