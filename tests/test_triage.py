"""A directory of failures becomes a table of bugs."""

import json
import re
import signal
from pathlib import Path

import pytest

from support import INDEX, STFT, UNIQUE, build_op_chain, count_ops, load_json, run_mreduce, start_mreduce, wait_until, write_script

pytestmark = pytest.mark.usefixtures("one_core")
FRONT = ["iree-compile", "{}", "--compile-to=input", "-o", "/dev/null"]
GATHER = """func.func @lookup(%x: !torch.vtensor<[9],f16>, %i: !torch.vtensor<[3],si32>) -> !torch.vtensor<[3],f16> {
  %0 = torch.prim.ListConstruct %i : (!torch.vtensor<[3],si32>) -> !torch.list<vtensor>
  %1 = torch.aten.index.Tensor_hacked_twin %x, %0 : !torch.vtensor<[9],f16>, !torch.list<vtensor> -> !torch.vtensor<[3],f16>
  return %1 : !torch.vtensor<[3],f16>
}"""


def format_onnx_op(operator, shape, *operands):
    types = [f"!torch.vtensor<{operand}>" for operand in operands]
    result = f"!torch.vtensor<[{shape}],f32>"
    return f"""func.func @main({", ".join(f"%a{i}: {type}" for i, type in enumerate(types))}) -> {result} attributes {{torch.onnx_meta.opset_version = 18 : si64}} {{
      %0 = torch.operator "onnx.{operator}"({", ".join(f"%a{i}" for i in range(len(types)))}) : ({", ".join(types)}) -> {result}
      return %0 : {result}
    }}"""


def write_input_tensors(files):
    for name, text in files.items():
        Path("zoo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("zoo", name).write_text(text)


@pytest.mark.slow
def test_three_bugs_are_found_among_passing_and_invalid_files():
    bugs = {
        STFT: {
            "audio/whole.mlir": STFT.input.read_text(),
            "audio/it's small.mlir": format_onnx_op("STFT", "", "[?,?],f32", "[],si64", "[8],f32", "[],si64"),
        },
        UNIQUE: {"unique.mlir": UNIQUE.input.read_text(), "unique-small.mlir": format_onnx_op("Unique", "?", "[7],f32")},
        INDEX: {"index.mlir": INDEX.input.read_text(), "index-small.mlir": GATHER},
    }
    for files in bugs.values():
        write_input_tensors(files)
    write_input_tensors(
        {
            "healthy.mlir": build_op_chain(2),
            "deep/healthy.mlir": build_op_chain(3),
            "garbage.mlir": "<html>404</html>",
            "notes.txt": "no IR",
        }
    )
    table = run_mreduce("triage", "zoo", "-o", "out", "--passes", "cut", "--", *FRONT).stdout
    actual = load_json("out/triage.json")
    assert sorted(group["files"] for group in actual["groups"]) == sorted(
        sorted(f"zoo/{name}" for name in files) for files in bugs.values()
    )
    assert [entry["file"] for entry in actual["unusable"]] == ["zoo/garbage.mlir"]
    assert actual["passed"] == ["zoo/deep/healthy.mlir", "zoo/healthy.mlir"] and actual["complete"]
    for case, files in bugs.items():
        group = next(group for group in actual["groups"] if group["files"][0][4:] in files)
        assert case.is_failing_on(group["reproducer"], FRONT)
        assert count_ops(group["reproducer"]) == group["ops"] and Path(group["report"]).is_file()
    assert "3 bugs block 6 files" in table and "3 bugs block 6 files" in Path("out/triage.md").read_text()


@pytest.mark.slow
def test_stopped_triage_resumes(tmp_path):
    write_input_tensors({f"{n}.mlir": build_op_chain(n) if n == 2 else build_op_chain(n, ["math.cos"]) for n in range(2, 22)})
    log = tmp_path / "calls"
    log.touch()
    compiler = write_script(
        "compile.sh", f'sleep 0.1; grep -c math.cos "$1" >> {log}; ! grep -q math.sin "$1" || {{ echo "error: sine"; exit 1; }}'
    )
    arguments = ["triage", "zoo", "-o", "out", "-j", 1, "--", compiler]
    with start_mreduce(*arguments) as child:
        wait_until(lambda: log.read_text().count("1") >= 10)
        child.send_signal(signal.SIGINT)
    assert child.returncode == 130
    run_mreduce(*arguments)
    assert log.read_text().count("1") <= 20
    actual = load_json("out/triage.json")
    assert len(actual["passed"]) == 19 and [group["ops"] for group in actual["groups"]] == [3]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_stopped_triage_keeps_its_baseline(number, tmp_path):
    wait = f"[ -e {tmp_path}/is-slow ] && grep -q '\"complete\": false' {Path.cwd()}/bugs/triage.json && sleep 600"
    compiler = write_script("compile.sh", f'{wait}\nop=$(grep -oE "math.(sin|cos|tan)" "$1") || exit 0\necho "error: no $op"; exit 1')
    nightly = ["triage", "zoo", "-o", "bugs", "--baseline", "bugs", "--passes", "cut", "--", compiler]
    write_input_tensors({"stays.mlir": build_op_chain(3, ["math.sin"]), "goes.mlir": build_op_chain(3, ["math.cos"])})
    assert "2 new" in run_mreduce(*nightly).stdout
    write_input_tensors({"goes.mlir": build_op_chain(3, []), "comes.mlir": build_op_chain(3, ["math.tan"])})
    (tmp_path / "is-slow").touch()
    with start_mreduce(*nightly) as child:
        wait_until(lambda: not load_json("bugs/triage.json")["complete"])
        child.send_signal(number)
    (tmp_path / "is-slow").unlink()
    assert "1 new, 1 fixed, 1 unchanged" in run_mreduce(*nightly).stdout
    assert [old["files"] for old in load_json("bugs/triage.json")["fixed"]] == [["zoo/goes.mlir"]]


@pytest.mark.slow
def test_the_time_limit_ends_one_reduction_and_not_the_triage():
    write_input_tensors({"a.mlir": build_op_chain(6, ["math.sin"]), "b.mlir": build_op_chain(6, ["math.cos"])})
    stall = '[ $(grep -c math.exp "$1") = 5 ] && grep -q "^func" "$1" || sleep 600'
    compiler = write_script("compile.sh", f'{stall}\necho "error: no $(grep -oE "math.(sin|cos)" "$1")"; exit 1')
    run_mreduce("triage", "zoo", "-o", "out", "--all", "--time-limit", 1, "--", compiler)
    actual = load_json("out/triage.json")
    assert [group["files"] for group in actual["groups"]] == [["zoo/a.mlir"], ["zoo/b.mlir"]]
    assert all("--time-limit" in group["error"] and not group["report"] for group in actual["groups"])
    assert "report.md" not in Path("out/triage.md").read_text()
    assert all("--time-limit" in entry["reasons"][0] for entry in actual["unfinished"]) and actual["unfinished"]


IMAGE, GRID = "!torch.vtensor<[1,2,4,4],f32>", "!torch.vtensor<[1,4,4,2],f32>"
BORDER, CUBIC = 'torch.onnx.padding_mode = "border"', 'torch.onnx.mode = "cubic"'


def format_model(*layers, size=4):
    """Each layer is the attributes of a GridSample, or the name of an op with one operand."""
    lines = []
    for n, layer in enumerate(layers):
        if layer == "Unique":
            lines += [
                f'%u{n} = torch.operator "onnx.Unique"(%v{n}) : ({IMAGE}) -> !torch.vtensor<[?],f32>',
                f'%s{n} = torch.operator "onnx.ReduceSum"(%u{n}) : (!torch.vtensor<[?],f32>) -> !torch.vtensor<[1],f32>',
                f'%v{n + 1} = torch.operator "onnx.Add"(%v{n}, %s{n}) : ({IMAGE}, !torch.vtensor<[1],f32>) -> {IMAGE}',
            ]
        elif layer.isalpha():
            lines.append(f'%v{n + 1} = torch.operator "onnx.{layer}"(%v{n}) : ({IMAGE}) -> {IMAGE}')
        else:
            lines.append(f'%v{n + 1} = torch.operator "onnx.GridSample"(%v{n}, %grid) {{{layer}}} : ({IMAGE}, {GRID}) -> {IMAGE}')
    head = f"func.func @main(%v0: {IMAGE}, %grid: {GRID}) -> {IMAGE} attributes {{torch.onnx_meta.opset_version = 20 : si64}} {{"
    return "\n".join([head, *lines, f"return %v{len(layers)} : {IMAGE}", "}"]).replace("4,4", f"{size},{size}")


def group_by_trigger(path):
    return {group["trigger"][-1]: group for group in load_json(path)["groups"]}


@pytest.mark.slow
def test_all_lists_every_bug_in_unblocking_order():
    write_input_tensors(
        {
            "deep.mlir": format_model("Relu", BORDER, *["Tanh"] * 30, "Unique", "", CUBIC, BORDER),
            "border.mlir": format_model(BORDER.replace("border", "reflection"), "Relu", size=6),
            "both.mlir": format_model(f"{BORDER}, {CUBIC}"),
            "healthy.mlir": format_model("Relu", ""),
        }
    )
    output = run_mreduce("triage", "zoo", "--all", "-o", "out", "-j", 2, "--", *FRONT).stdout
    groups = group_by_trigger("out/triage.json")
    assert [(name, group["blocked_ops"], group["frees"]) for name, group in groups.items()] == [
        ("onnx.GridSample padding_mode", 4, ["zoo/border.mlir"]),
        ("onnx.GridSample mode", 2, ["zoo/both.mlir"]),
        ("onnx.Unique", 1, ["zoo/deep.mlir"]),
    ]
    assert groups["onnx.GridSample padding_mode"]["instances"]["zoo/deep.mlir"] == ["zoo/deep.mlir:3", "zoo/deep.mlir:39"]
    for name, group in groups.items():
        assert group["ops"] == 3 and group["passes"] == ["convert-torch-onnx-to-torch"]
        assert name.split()[-1] in Path(group["reproducer"]).read_text() and "// RUN: iree-opt" in Path(group["lit"]).read_text()
    assert "3 bugs block 3 files; 1 pass" in output and load_json("out/triage.json")["unfinished"] == []


@pytest.mark.slow
def test_one_message_with_two_triggers_is_compared_to_a_baseline():
    write_input_tensors(
        {
            "a.mlir": format_model(BORDER),
            "b.mlir": format_model("Relu", BORDER, size=6),
            "c.mlir": format_model(CUBIC),
            "d.mlir": format_model("Relu"),
        }
    )
    run_mreduce("triage", "zoo", "-o", "monday", "--passes", "cut,attributes", "--", *FRONT)
    assert [group["files"] for group in group_by_trigger("monday/triage.json").values()] == [["zoo/a.mlir", "zoo/b.mlir"], ["zoo/c.mlir"]]
    write_input_tensors({"c.mlir": format_model(""), "d.mlir": format_model("Unique")})
    output = run_mreduce(
        "triage", "zoo", "-o", "tuesday", "--baseline", "monday/triage.json", "--passes", "cut,attributes", "--", *FRONT
    ).stdout
    statuses = {name: group["status"] for name, group in group_by_trigger("tuesday/triage.json").items()}
    assert statuses == {"onnx.GridSample padding_mode": "unchanged", "onnx.Unique": "new"}
    assert [old["files"] for old in load_json("tuesday/triage.json")["fixed"]] == [["zoo/c.mlir"]]
    assert "1 new, 1 fixed, 1 unchanged" in output and "## Fixed" in Path("tuesday/triage.md").read_text()


def test_v1_baseline_loads_and_an_invalid_one_is_rejected():
    write_input_tensors({"a.mlir": build_op_chain(3)})
    compiler = write_script("compile.sh", '! grep -q math.sin "$1" || { echo "error: 3 sines"; exit 1; }')
    groups = [{"failure": {"kind": "error", "summary": text}, "files": ["zoo/a.mlir"]} for text in ("7 sines", "a cosine")]
    Path("old.json").write_text(json.dumps({"version": 1, "complete": True, "groups": groups}))
    run_mreduce("triage", "zoo", "-o", "out", "--baseline", "old.json", "--", compiler)
    actual = load_json("out/triage.json")
    assert [group["status"] for group in actual["groups"]] == ["unchanged"]
    assert (actual["fixed"], len(actual["not_seen"])) == ([], 1)  # the sine may hide it
    assert "is no triage.json" in run_mreduce("triage", "zoo", "--baseline", "zoo/a.mlir", "--", compiler, status=2).stderr


def test_two_failures_on_one_op_are_two_bugs():
    write_input_tensors({f"{size}.mlir": build_op_chain(3).replace("f32", f"tensor<{size}xf32>") for size in (7, 4096)})
    rules = 'grep -q "sin.*<7x" "$1" && kill -ABRT $$\ngrep -q "sin.*<4096x" "$1" || exit 0\necho "error: too large"; exit 1'
    run_mreduce("triage", "zoo", "-o", "out", "--passes", "cut", "--", write_script("compile.sh", rules))
    assert sorted(group["failure"]["kind"] for group in load_json("out/triage.json")["groups"]) == ["crash", "error"]


@pytest.mark.slow
def test_files_that_end_as_one_op_under_one_pass_are_one_bug():
    t = "!torch.vtensor<[?,?],si64>"
    filled = f"torch.aten.full_like %x, %one, %none, %none, %none, %none, %none : {t}, !torch.int{', !torch.none' * 5} -> {t}"
    lines = {"filled": (filled, t), "sized": (f"torch.aten.size.int %x, %one : {t}, !torch.int -> !torch.int", "!torch.int")}
    constants = "%one = torch.constant.int 1\n%none = torch.constant.none"
    for name, (line, result) in lines.items():
        write_input_tensors(
            {f"{name}.mlir": f"func.func @main(%x: {t}) -> {result} {{\n{constants}\n%0 = {line}\nreturn %0 : {result}\n}}"}
        )
    pipeline = "--pass-pipeline=builtin.module(torchdynamo-export-to-torch-backend-pipeline,torch-backend-to-tosa-backend-pipeline)"
    run_mreduce("triage", "zoo", "-o", "out", "--", "torch-mlir-opt", "{}", pipeline, "-o", "/dev/null")
    assert [len(group["files"]) for group in load_json("out/triage.json")["groups"]] == [2]


@pytest.mark.slow
def test_ops_that_cannot_lose_their_types_or_attributes_are_told_apart_by_them():
    def format_cast(element, code):
        text = format_onnx_op("Cast", "4", "[4],f32").replace("(%a0)", f"(%a0) {{torch.onnx.to = {code} : si64}}").replace("= 18", "= 21")
        return re.sub(r"(-> |return %0 : )(!torch.vtensor<\[4\]),f32>", rf"\1\2,{element}>", text)

    write_input_tensors(
        {"int4.mlir": format_cast("si4", 22), "e4m3.mlir": format_cast("f8E4M3FN", 17), "e5m2.mlir": format_cast("f8E5M2", 19)}
    )
    run_mreduce("triage", "zoo", "-o", "out", "--passes", "cut", "--", *FRONT)
    assert [group["files"] for group in load_json("out/triage.json")["groups"]] == [["zoo/e4m3.mlir", "zoo/e5m2.mlir"], ["zoo/int4.mlir"]]


def test_a_file_that_fails_in_another_way_neither_passes_nor_fixes_its_bug():
    compiler = write_script("compile.sh", 'op=$(grep -oE "math.(sin|cos)|dense_resource" "$1") || exit 0\necho "error: no $op"; exit 1')
    triage = ["triage", "zoo", "-o", "out", "--baseline", "out", "--passes", "cut", "--opt", "iree-opt"]
    write_input_tensors({name: build_op_chain(3) for name in ("cured.mlir", "other.mlir", "elided.mlir")})
    run_mreduce(*triage, "--match", "sin", "--", compiler)
    elided = (
        "func.func @f() -> tensor<4xf32> {\n%0 = arith.constant dense_resource<__elided__> : tensor<4xf32>\nreturn %0 : tensor<4xf32>\n}"
    )
    write_input_tensors({"cured.mlir": build_op_chain(3, []), "other.mlir": build_op_chain(3, ["math.cos"]), "elided.mlir": elided})
    run_mreduce(*triage, "--match", "sin|resource", "--", compiler)
    actual = load_json("out/triage.json")
    assert (actual["passed"], actual["fixed"], len(actual["not_seen"])) == (["zoo/cured.mlir"], [], 1)
    elided, other = (entry["reason"] for entry in actual["unusable"])
    assert "weights are missing" in elided and "no math.cos" in other


@pytest.mark.slow
def test_ops_that_fail_as_one_lowered_op_or_for_one_type_are_one_bug():
    def format_single_op(name, result, *types):
        attributes = "{torch.onnx.keepdims = 0 : si64}" * ("Reduce" in name)
        arguments, values = ", ".join(f"%a{i}: {type}" for i, type in enumerate(types)), ", ".join(f"%a{i}" for i in range(len(types)))
        return f"""func.func @main({arguments}) -> {result} attributes {{torch.onnx_meta.opset_version = 18 : si64}} {{
          %0 = torch.operator "onnx.{name}"({values}) {attributes} : ({", ".join(types)}) -> {result}
          return %0 : {result}
        }}"""

    matrix, axes, optional = "!torch.vtensor<[3,2],f32>", "!torch.vtensor<[1],si64>", "!torch.optional<vtensor<[3,2],f32>>"
    write_input_tensors(
        {
            f"{name}.mlir": format_single_op(name, matrix, "!torch.vtensor<[3,2,2],f32>", axes)
            for name in ("ReduceSum", "ReduceL1", "ReduceProd")
        }
    )
    write_input_tensors(
        {
            "get.mlir": format_single_op("OptionalGetElement", matrix, optional),
            "has.mlir": format_single_op("OptionalHasElement", "!torch.vtensor<[],i1>", optional),
        }
    )
    run_mreduce("triage", "zoo", "-o", "out", "--passes", "cut", "--", *FRONT)
    actual = sorted([Path(file).stem for file in group["files"]] for group in load_json("out/triage.json")["groups"])
    assert actual == [["ReduceL1", "ReduceSum"], ["ReduceProd"], ["get", "has"]]


def test_a_failure_that_a_cut_made_is_not_listed():
    Path("in.mlir").write_text("""func.func @main(%x: f32) -> f32 {
      %0 = arith.fptosi %x : f32 to i7
      %1 = arith.sitofp %0 : i7 to f32
      %2 = math.sin %1 : f32
      return %2 : f32
    }""")
    rules = {r"fptosi.*i7": "no fptosi", r"function_type.*i7|func @.*i7": "no i7 in a signature", "math.sin": "no sine"}
    compiler = write_script(
        "compile.sh", "\n".join(f"! grep -qE '{rule}' \"$1\" || {{ echo 'error: {text}'; exit 1; }}" for rule, text in rules.items())
    )
    run_mreduce("triage", "in.mlir", "--all", "-o", "out", "--", compiler)
    actual = load_json("out/triage.json")
    assert sorted(group["failure"]["summary"] for group in actual["groups"]) == ["no fptosi", "no sine"]
    assert "no i7 in a signature" in actual["unfinished"][0]["reasons"][0]


@pytest.mark.slow
def test_failures_of_codegen_are_found_dispatch_by_dispatch():
    """A model of this size is screened after its first failure in codegen."""
    t, lines = "tensor<4xf32>", []
    for number in range(210):
        op = {50: "log10", 150: "erfc"}.get(number, "absf")
        barrier = f"util.optimization_barrier %m{number}" if number % 50 == 25 else f"arith.negf %m{number}"
        lines += [f"%m{number} = math.{op} %v{number} : {t}", f"%v{number + 1} = {barrier} : {t}"]
    Path("in.mlir").write_text(f"func.func @main(%v0: {t}) -> {t} {{\n" + "\n".join(lines) + f"\nreturn %v210 : {t}\n}}")
    run_mreduce("triage", "in.mlir", "--all", "-o", "out", "--passes", "locate,cut", "--", *STFT.command)
    assert sorted(group["trigger"][0] for group in load_json("out/triage.json")["groups"]) == ["math.erfc", "math.log10"]
