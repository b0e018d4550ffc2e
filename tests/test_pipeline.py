"""From a pipeline failure to one pass, a lit test and a report."""

import re
from pathlib import Path

import pytest
from reducer.compiler import argv as commands

from support import (
    HAS_SYMBOLIZER,
    INDEX,
    INT8_MM,
    STFT,
    SYSTEM_PROGRAMS,
    UNIQUE,
    build_op_chain,
    count_ops,
    load_json,
    resolve_native,
    run,
    run_mreduce,
    write_script,
)

pytestmark = pytest.mark.usefixtures("one_core")
needs_llvm = pytest.mark.skipif(not ("FileCheck" in SYSTEM_PROGRAMS and HAS_SYMBOLIZER), reason="needs LLVM's FileCheck and symbolizer")


def run_lit(test):
    Path("lit.cfg.py").write_text(
        "import lit.formats, os\nconfig.test_format = lit.formats.ShTest()\nconfig.suffixes = ['.mlir']\nconfig.environment.update(os.environ)\n"
    )
    return run("lit", "-v", test)


def get_passes(outcome):
    return [pipeline_pass.name for pipeline_pass in commands.parse_pipeline_flag(outcome["command"])]


def test_a_crash_reproducer_needs_no_command():
    run(resolve_native("torch-mlir-opt"), INT8_MM.input, *INT8_MM.command[2:], "--mlir-pass-pipeline-crash-reproducer=repro.mlir")
    run_mreduce("repro.mlir", "-o", "out.mlir", "--json", "out.json")
    assert 'pipeline: "builtin.module(func.func(convert-torch-to-linalg))"' in Path("out.mlir").read_text()
    assert INT8_MM.is_failing_on("out.mlir", load_json("out.json")["command"])
    assert count_ops("out.mlir", INT8_MM.opt_tool) == 3


@pytest.mark.slow
def test_a_full_reproducer_of_iree_is_repaired():
    run(resolve_native("iree-compile"), STFT.input, *STFT.command[2:], "--mlir-pass-pipeline-crash-reproducer=repro.mlir")
    assert "iree-op-pipeline-adaptor" in Path("repro.mlir").read_text()
    run_mreduce("repro.mlir", "-o", "out.mlir", "--json", "out.json")
    assert STFT.is_failing_on("out.mlir", load_json("out.json")["command"]) and count_ops("out.mlir") == 3


@pytest.mark.parametrize(
    ("case", "flag"),
    [
        (INDEX, "after-all"),
        (INDEX, "before-all"),
        (INT8_MM, "before-all"),
        pytest.param(INT8_MM, "after-all", marks=needs_llvm),
        (STFT, "after-failure"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
@pytest.mark.slow
def test_a_log_needs_no_command(case, flag):
    flags = [f"--mlir-print-ir-{flag}", "--mlir-elide-resource-strings-if-larger=64"]
    Path("compile.log").write_text(run(resolve_native(case.command[0]), case.input, *case.command[2:], *flags).stderr)
    run_mreduce("compile.log", "-o", "out.mlir", "--json", "out.json")
    outcome = load_json("out.json")
    assert get_passes(outcome) == ["convert-torch-onnx-to-torch" if case is STFT else "convert-torch-to-linalg"]
    assert case.is_failing_on("out.mlir", outcome["command"]) and count_ops("out.mlir", case.opt_tool) <= 4


def test_an_invalid_dump_is_no_reproducer():
    Path("compile.log").write_text(
        run(resolve_native("torch-mlir-opt"), INDEX.input, *INDEX.command[2:], "--mlir-print-ir-after-failure").stderr
    )
    assert "--mlir-print-ir-before-all" in run_mreduce("compile.log", status=1).stderr


@needs_llvm
@pytest.mark.parametrize(
    ("case", "culprit", "run_line"),
    [
        (INT8_MM, "convert-torch-to-linalg", "torch-mlir-opt %s --convert-torch-to-linalg --split-input-file"),
        (
            UNIQUE,
            "convert-torch-onnx-to-torch",
            "iree-opt --split-input-file --pass-pipeline='builtin.module(func.func(convert-torch-onnx-to-torch))' %s",
        ),
    ],
    ids=["torch-mlir", "iree"],
)
@pytest.mark.slow
def test_isolate_writes_lit_test_and_report(case, culprit, run_line):
    run_mreduce(
        case.input, "-o", "out.mlir", "--isolate", "--lit", "test.mlir", "--report", "report.md", "--json", "out.json", "--", *case.command
    )
    outcome = load_json("out.json")
    assert get_passes(outcome) == outcome["passes"] == [culprit]
    assert outcome["patterns"] == (["ConvertAtenMmOp"] if case is INT8_MM else [])
    assert ("without a name runs on `onnx.Unique`" in Path("report.md").read_text()) == (case is UNIQUE)
    assert case.is_failing_on("out.mlir", outcome["command"])
    assert case.is_failing_on(outcome["source"]["output"], outcome["source"]["command"])

    test = Path("test.mlir").read_text()
    assert test.startswith(f"// RUN: {run_line} | FileCheck %s\n") and "// CHECK-LABEL: @" in test
    result = run_lit("test.mlir")
    assert result.returncode == 1 and re.search(case.spec["output"], result.stdout)

    report = Path("report.md").read_text()
    for heading in (
        "Failure",
        "Reproducer",
        "Top frames",
        "What the failure needs",
        "Versions",
    ):
        assert f"\n## {heading}\n" in report
    assert ("## Nearest passing variant" in report) != ("and none passes" in report)
    assert "```mermaid" in report and Path("out.mlir").read_text() in report
    if case is INT8_MM:
        assert "in place of the element type `si8`" in report


@needs_llvm
@pytest.mark.slow
def test_after_the_fix_the_lit_test_passes_and_its_checks_can_be_filled_in():
    run_mreduce(INDEX.input, "-o", "out.mlir", "--isolate", "--lit", "test.mlir", "--", *INDEX.command)
    assert "not fixed" in run_mreduce("checks", "test.mlir", status=1).stderr
    # No release has the fix yet, so the trigger goes instead.
    Path("fixed.mlir").write_text(Path("test.mlir").read_text().replace("si32", "si64"))
    assert run_lit("fixed.mlir").returncode == 0
    run_mreduce("checks", "fixed.mlir", "-o", "filled.mlir")
    filled = Path("filled.mlir").read_text()
    assert re.search(r"CHECK: %\[\[\w+:.*\]\] = linalg.generic", filled)
    assert run_lit("filled.mlir").returncode == 0
    Path("wrong.mlir").write_text(filled.replace("linalg.yield", "linalg.other"))
    assert run_lit("wrong.mlir").returncode == 1


@pytest.mark.slow
def test_expect_error_writes_a_passing_lit_test():
    run_mreduce(STFT.input, "-o", "out.mlir", "--isolate", "--lit", "test.mlir", "--expect-error", "--", *STFT.command)
    assert "// expected-error @below {{failed to legalize" in Path("test.mlir").read_text()
    assert run_lit("test.mlir").returncode == 0


@pytest.mark.slow
def test_a_failure_in_codegen_ends_as_its_dispatch_and_the_pass_before_the_checker():
    wide, narrow = "!torch.vtensor<[2,8192],f32>", "!torch.vtensor<[2],si64>"
    Path("in.mlir").write_text(f"""
        func.func @main(%x: {wide}) -> {narrow} {{
          %axis = torch.constant.int 1
          %false = torch.constant.bool false
          %0 = torch.aten.neg %x : {wide} -> {wide}
          %1 = torch.aten.argmax %0, %axis, %false : {wide}, !torch.int, !torch.bool -> {narrow}
          return %1 : {narrow}
        }}""")
    flags = ["--iree-hal-target-backends=llvm-cpu", "--iree-opt-level=O3", "-o", "/dev/null"]
    run_mreduce(
        "in.mlir",
        "-o",
        "out.mlir",
        "--isolate",
        "--lit",
        "test.mlir",
        "--json",
        "out.json",
        "--passes",
        "cut",
        "--",
        "iree-compile",
        "{}",
        *flags,
    )
    # The isolated IR allocates too much outright, so no fix could make a test of it pass.
    assert "torch.aten.argmax" in Path("test.mlir").read_text()
    outcome = load_json("out.json")
    _, checker = outcome["passes"]
    assert "check-ir" in checker
    assert "exceeded stack allocation" in run(*("out.mlir" if argument == "{}" else argument for argument in outcome["command"])).stderr
    assert run("iree-opt", "out.mlir", f"--pass-pipeline=builtin.module(func.func({checker}))").returncode == 0


@needs_llvm
def test_text_in_the_ir_stays_text_in_the_lit_test_and_the_report():
    note = f"``` RUN: touch {Path.cwd()}/ran CHECK: x"
    Path("in.mlir").write_text(
        f'func.func @main(%x: tensor<f32>) -> tensor<f32> {{\n%0 = stablehlo.abs %x {{note = "{note}"}} : tensor<f32>\nreturn %0 : tensor<f32>\n}}'
    )
    control = write_script("control.sh", 'grep -q touch "$1"')
    run_mreduce(
        "in.mlir",
        "--lit",
        "test.mlir",
        "--report",
        "report.md",
        "--passes-with",
        control,
        "--",
        "iree-opt",
        "{}",
        "--iree-verify-input-legality",
    )
    assert "touch" in Path("test.mlir").read_text() and "````mlir" in Path("report.md").read_text()
    assert len(re.findall("RUN:", Path("test.mlir").read_text())) == 1
    assert "illegal" in run_lit("test.mlir").stdout and not Path("ran").exists()


CARRIED = ", ".join(f"%{name} = %z" for name in "abcdefghjkl")
TYPES = ", ".join(["f32"] * 11)


@needs_llvm
@pytest.mark.parametrize(
    ("tool", "text"),
    [
        (
            "iree-opt",
            f"""func.func @f(%n: index, %z: f32) {{
              %r:11 = scf.for %i = %n to %n step %n iter_args({CARRIED}) -> ({TYPES}) {{
                scf.yield {CARRIED.replace(" = %z", "")} : {TYPES}
              }}
              return
            }}""",
        ),
        ("iree-compile --iree-hal-target-backends=vmvx --compile-to=stream", build_op_chain(1).replace("f32", "tensor<4xf32>")),
        (
            "iree-opt --split-input-file",
            f'func.func private @main() attributes {{a = "[[x]] {{{{", b = [[1]]}}\n// -----\n{build_op_chain(1)}',
        ),
    ],
    ids=["names used where they are defined", "labels that repeat", "brackets and chunks"],
)
def test_filecheck_accepts_the_checks(tool, text):
    Path("test.mlir").write_text(f"// RUN: {tool} %s | FileCheck %s --enable-var-scope\n{text}")
    run_mreduce("checks", "test.mlir", "-o", "filled.mlir")
    result = run_lit("filled.mlir")
    assert result.returncode == 0, result.stdout


@needs_llvm
def test_checks_for_one_of_several_prefixes_leave_the_shared_ones_alone():
    lines = ["RUN: iree-opt %s --canonicalize | FileCheck %s --check-prefixes=CHECK,FOLDED", "RUN: iree-opt %s | FileCheck %s"]
    lines += ["CHECK: math.sin", "FOLDED-NOT: math.cos"]
    Path("test.mlir").write_text("".join(f"// {line}\n" for line in lines) + build_op_chain(2))
    run_mreduce("checks", "test.mlir", "-o", "filled.mlir")
    filled = Path("filled.mlir").read_text()
    assert "// FOLDED-LABEL" in filled and "// CHECK: math.sin" in filled and "math.cos" not in filled
    assert run_lit("filled.mlir").returncode == 0


@needs_llvm
@pytest.mark.slow
def test_a_lit_test_passes_once_its_trigger_is_gone():
    tiles = "#iree_gpu.lowering_config<{promote_operands = [0, 1], reduction = [0, 0, 512], thread = [4, 4, 0], workgroup = [64, 64, 0]}>"
    info = "#iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<TileAndFuse> workgroup_size = [256, 1, 1] subgroup_size = 64>"
    t = "tensor<512x512xf32>"
    Path("in.mlir").write_text(f"""
        func.func @main(%a: {t}, %b: {t}, %c: {t}) -> {t} {{
          %0 = linalg.matmul {{compilation_info = #iree_codegen.compilation_info<lowering_config = {tiles}, translation_info = {info}>}}
            ins(%a, %b : {t}, {t}) outs(%c : {t}) -> {t}
          return %0 : {t}
        }}""")
    command = ["iree-compile", "{}", "--iree-hal-target-device=hip", "--iree-rocm-target=gfx942", "-o", "/dev/null"]
    run_mreduce("in.mlir", "--lit", "test.mlir", "--json", "out.json", "--passes", "cut", "--", *command)
    test = Path("test.mlir").read_text()
    assert load_json("out.json")["lit_passes_on_twin"] and "shared memory" in run_lit("test.mlir").stdout
    Path("cured.mlir").write_text(test.replace("reduction = [0, 0, 512]", "reduction = [0, 0, 2]"))
    assert "linalg.matmul" in test and run_lit("cured.mlir").returncode == 0
