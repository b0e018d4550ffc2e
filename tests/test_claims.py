"""What a summary or a report says is what was run."""

import json
from pathlib import Path

import pytest
from interestingness.commands.command import NO_SYMBOLS_VARIABLE
from reducer.diagnosis import variant_diff
from reducer.edits import repair
from reducer.ir import parser
from reducer.transforms import variants

import replay
from support import ILLEGAL_PROGRAM, UNIQUE, build_op_chain, load_json, run_mreduce, to_generic, write_script

pytestmark = pytest.mark.usefixtures("one_core")


def test_the_replay_notices_a_false_claim():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    run_mreduce("in.mlir", "--json", "out.json", "--", "iree-opt", "{}", "--iree-verify-input-legality")
    assert replay.replay_claims("out.json") >= 2
    outcome = load_json("out.json")
    for index in range(2):
        claims = json.loads(json.dumps([claim for claim in outcome["claims"] if claim["runs"]]))
        record = claims[index]["runs"][0]
        record["outcome"] = "passes" if record["outcome"] == "fails" else "fails"
        Path("false.json").write_text(json.dumps({**outcome, "claims": claims}))
        with pytest.raises(AssertionError):
            replay.replay_claims("false.json")


def test_variant_diff_is_computed_from_the_programs():
    text = """func.func @f(%x: tensor<?x8xf16>, %y: f32) -> tensor<?x8xf16> {
      %0 = math.exp %x {note = 3 : i64} : tensor<?x8xf16>
      %1 = math.sin %0 : tensor<?x8xf16>
      return %1 : tensor<?x8xf16>
    }"""
    program = parser.parse(to_generic(text))
    every = [*variants.list_variants(program), *variants.SMALLER_SIZES, *variants.list_op_removal_variants(program)]
    told = {
        variant_diff.format_changes(variant_diff.diff_programs(program, repair.apply_edits(program, [variant.edit]))) for variant in every
    }
    assert told == {
        "without the attribute `note = 3 : i64` of `math.exp`",
        "with `1 : i64` in place of `note = 3 : i64` of `math.exp`",
        "with `f32` in place of the element type `f16`",
        "with 2 in place of the size `?`",
        "with 4 in place of the size 8",
        "without the op `math.exp`",
        "without the op `math.sin`",
    }


@pytest.mark.slow
def test_a_variant_that_loses_its_dynamic_size_is_not_called_a_lower_rank():
    t, joined = "!torch.vtensor<[?,1,1],f32>", "!torch.vtensor<[?,2,1],f32>"
    Path("in.mlir").write_text(f"""func.func @main(%x: {t}) -> {joined} {{
      %0 = torch.prim.ListConstruct %x, %x : ({t}, {t}) -> !torch.list<vtensor>
      %int1 = torch.constant.int 1
      %1 = torch.aten.cat %0, %int1 : !torch.list<vtensor>, !torch.int -> {joined}
      return %1 : {joined}
    }}""")
    run_mreduce("in.mlir", "--report", "report.md", "--passes", "cut", "--", "torch-mlir-opt", "{}", "--convert-torch-to-tosa")
    report = Path("report.md").read_text()
    assert "rank" not in report and f"with `!torch.vtensor<[1,1],f32>` in place of `{t}`" in report


@pytest.mark.slow
def test_the_shortest_command_can_still_pass():
    t = "!torch.vtensor<[1],f32>"
    Path("in.mlir").write_text(f"""func.func @main(%x: {t}) -> {t} attributes {{torch.onnx_meta.opset_version = 17 : si64}} {{
      %0 = torch.operator "onnx.RandomUniformLike"(%x) {{torch.onnx.seed = 1.0 : f32}} : ({t}) -> {t}
      return %0 : {t}
    }}""")
    command = ["iree-compile", "{}", "--iree-hal-target-backends=vmvx", "--iree-opt-level=O2", "-o", "/dev/null"]
    run_mreduce("in.mlir", "--passes", "cut", "--isolate", "--report", "report.md", "--json", "out.json", "--", *command)
    assert load_json("out.json")["source"]["command"] == [argument for argument in command if "O2" not in argument]
    assert "It passes without the attribute `torch.onnx.seed" in Path("report.md").read_text()


def run_isolate(text, pipeline, tool="iree-opt"):
    Path("in.mlir").write_text(text)
    command = [tool, "{}", f"--pass-pipeline=builtin.module({pipeline})", "-o", "/dev/null"]
    run_mreduce("in.mlir", "-o", "out.mlir", "--isolate", "--lit", "test.mlir", "--json", "out.json", "--", *command)
    return load_json("out.json")


@pytest.mark.slow
def test_creating_pass_of_the_illegal_op_is_the_root_cause():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = math.exp %x : tensor<4xf32>
      return %0 : tensor<4xf32>
    }"""
    outcome = run_isolate(text, "func.func(convert-elementwise-to-linalg, cse), iree-hal-conversion")
    assert outcome["passes"] == ["convert-elementwise-to-linalg", "iree-hal-conversion"]
    assert "linalg.generic" not in Path("out.mlir").read_text()
    assert "convert-elementwise-to-linalg" in Path("test.mlir").read_text().partition("\n")[0]


@pytest.mark.slow
def test_a_test_of_an_op_that_nothing_lowers_runs_the_pass_where_a_fix_would_go():
    t = "!torch.vtensor<[1],f32>"
    text = f"""func.func @main(%x: {t}) -> {t} attributes {{torch.onnx_meta.opset_version = 17 : si64}} {{
      %0 = torch.operator "onnx.Binarizer"(%x) : ({t}) -> {t}
      return %0 : {t}
    }}"""
    outcome = run_isolate(text, "func.func(convert-torch-onnx-to-torch, cse, torch-reduce-op-variants)")
    assert outcome["passes"] == ["torch-reduce-op-variants"]
    assert any("may belong in an earlier pass" in claim["sentence"] for claim in outcome["claims"])
    assert "convert-torch-onnx-to-torch" in Path("test.mlir").read_text().partition("\n")[0]


@pytest.mark.slow
def test_a_pass_whose_work_the_reduction_has_done_is_not_listed():
    t = "!torch.vtensor<[1,?],si64>"
    text = f"""func.func @main(%x: {t}) -> !torch.vtensor<[?],f32> {{
      %one = torch.constant.int 1
      %none = torch.constant.none
      %0 = torch.aten.size.int %x, %one : {t}, !torch.int -> !torch.int
      %1 = torch.aten.mul.int %0, %0 : !torch.int, !torch.int -> !torch.int
      %2 = torch.prim.ListConstruct %1 : (!torch.int) -> !torch.list<int>
      %3 = torch.aten.empty_strided %2, %2, %none, %none, %none, %none : !torch.list<int>, !torch.list<int>, !torch.none, !torch.none, !torch.none, !torch.none -> !torch.vtensor<[?],f32>
      return %3 : !torch.vtensor<[?],f32>
    }}"""
    outcome = run_isolate(
        text, "torchdynamo-export-to-torch-backend-pipeline,torch-backend-to-stablehlo-backend-pipeline", "torch-mlir-opt"
    )
    (claim,) = (claim for claim in outcome["claims"] if claim["topic"] == "isolate" and len(claim["runs"]) > len(outcome["passes"]))
    assert [record["outcome"] == "fails" for record in claim["runs"]] == [True] + [False] * len(outcome["passes"])


@pytest.mark.slow
def test_a_crash_reproducer_flag_hides_no_crash():
    flags = ["--mlir-pass-pipeline-crash-reproducer", "repro.mlir", "--mlir-pass-pipeline-local-reproducer"]
    run_mreduce(UNIQUE.input, "-o", "out.mlir", "--passes", "cut", "--isolate", "--json", "out.json", "--", *UNIQUE.command, *flags)
    outcome = load_json("out.json")
    assert outcome["failure"]["kind"] == "crash" and outcome["passes"] == ["convert-torch-onnx-to-torch"]
    assert "repro" not in str(outcome["source"]["command"])


@pytest.mark.slow
def test_summary_of_a_crash_without_symbols_names_its_pass(monkeypatch):
    monkeypatch.setenv(NO_SYMBOLS_VARIABLE, "1")
    run_mreduce(UNIQUE.input, "-o", "out.mlir", "--passes", "cut", "--report", "report.md", "--json", "out.json", "--", *UNIQUE.command)
    summary = "SIGSEGV without symbols, in the pass convert-torch-onnx-to-torch"
    assert load_json("out.json")["failure"]["summary"] == summary
    report = Path("report.md").read_text()
    assert summary in report and "0x" not in report


def test_a_crash_that_only_lost_its_frames_is_no_other_bug():
    Path("in.mlir").write_text(build_op_chain(8, ["math.sin", "math.cos"]))
    trace = "printf 'Stack dump:\\n#0 0x10 lower() /s/F.cpp:1:1\\n'"
    compiler = write_script("compile.sh", f'grep -q math.sin "$1" || exit 0\ngrep -q math.cos "$1" && {trace}\nkill -SEGV $$')
    run_mreduce("in.mlir", "--json", "out.json", "--", compiler)
    outcome = load_json("out.json")
    assert outcome["failure"]["summary"] == "SIGSEGV in lower" and outcome["other_bugs"] == []
