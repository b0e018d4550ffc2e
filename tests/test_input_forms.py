"""Files as people bring them give the same result as a clean one."""

import codecs
import gzip
import io
import re
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest

from support import ILLEGAL_PROGRAM, INDEX, build_op_chain, count_ops, load_json, resolve_native, run, run_mreduce, write_script

pytestmark = pytest.mark.usefixtures("one_core")
TEXT = INDEX.input.read_text()
HEALTHY = "func.func @healthy() {\n  return\n}\n"
RUN_LINE = "// RUN: torch-mlir-opt %s --split-input-file --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s\n"


def to_zip(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.txt", "see the model")
        archive.writestr("bug/model.mlir", text)
    return buffer.getvalue()


def to_tar(text):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, data in (("bug/compile.sh", b"true"), ("bug/._model.mlir", b"\0"), ("bug/model.mlir", text.encode())):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def prefix_lines(template, text):
    return "".join(template.format(line, number) + "\n" for number, line in enumerate(text.splitlines(), 1)).encode()


def list_forms(text):
    return {
        "model.tar.gz": to_tar(text),
        "table.txt": b"| | |\n| --- | --- |\n" + prefix_lines("| {} | |", text),
        "timestamps.txt": prefix_lines("build\tTest\t2026-01-02T03:04:05.{1:07}Z {0}", text),
        "colours.txt": prefix_lines("\x1b[1;32m{}\x1b[0m", text),
        "numbered.txt": prefix_lines("{1:4}  {0}", text),
        "driver.py": f'import iree.compiler\n\nsource = """{text}"""\niree.compiler.compile_str(source)\n'.encode(),
        "printed.txt": repr(text).encode(),
        "prose.txt": f"This fails for me:\n{text}\nAny idea why?\n".encode(),
        "crlf.mlir": text.replace("\n", "\r\n").encode(),
        "bom.mlir": codecs.BOM_UTF8 + text.encode(),
        "utf16.mlir": text.replace("\n", "\r\n").encode("utf-16"),
        "no-newline.mlir": text.rstrip().encode(),
        "modèle 'v2' \"模型\" $x.mlir.txt": text.encode(),
        "model.mlir.gz": gzip.compress(text.encode()),
        "model.zip": to_zip(text),
        "issue.md": f"It fails:\n\n```sh\ntorch-mlir-opt x.mlir\n```\n\n```mlir\n{text}\n```\nThanks!\n".encode(),
        "mail.txt": ("On Monday you wrote:\n" + textwrap.indent(text, "> ", lambda _: True)).encode(),
        "no-resources.mlir": text.partition("{-#")[0].encode(),
        "elided.mlir": re.sub(r"dense_resource<[^>]*>", "dense_resource<__elided__>", text.partition("{-#")[0]).encode(),
    }


FORMS = list_forms(TEXT)


def assert_reduced(path):
    assert INDEX.is_failing_on(path) and count_ops(path, INDEX.opt_tool) == 4


@pytest.mark.parametrize("name", ["utf16.mlir", "issue.md", "printed.txt", "no-resources.mlir", "elided.mlir"])
@pytest.mark.slow
def test_each_form_of_a_real_model_loads(name):
    assert FORMS[name] != TEXT.encode()
    Path(name).write_bytes(FORMS[name])
    run_mreduce(name, "-o", "out.mlir", "--", *INDEX.command)
    assert_reduced("out.mlir")


# The square root of a negative number is NaN under every backend.
ROOTS = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %w = arith.constant dense_resource<w> : tensor<2xf32>
  %0 = arith.mulf %x, %w : tensor<2xf32>
  %1 = math.sqrt %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}
{-# dialect_resources: { builtin: { w: "0x040000000000803F0000803F" } } #-}
"""
BARE_OPS = "%0 = math.sqrt %x : tensor<2xf32>\n"
SMALL_FORMS = {**list_forms(ROOTS), "ops.txt": BARE_OPS.encode()}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMS)
def test_a_reduction_takes_every_form(name):
    data = list_forms(ROOTS.replace("math.sqrt", "stablehlo.sqrt"))[name]
    Path(name).write_bytes(data)
    run_mreduce(name, "-o", "out.mlir", "--passes", "cut", "--", "iree-opt", "{}", "--iree-verify-input-legality")
    assert "stablehlo.sqrt" in Path("out.mlir").read_text() and count_ops("out.mlir") == 3
    assert Path(name).read_bytes() == data


@pytest.mark.slow
def test_triage_takes_every_form():
    Path("zoo").mkdir()
    for name, data in SMALL_FORMS.items():
        Path("zoo", f"{name}.mlir").write_bytes(data)
    compiler = write_script(
        "my-opt", f'{resolve_native("iree-opt")} "$@" || exit\ngrep -q math.sqrt "$1" || exit 0\necho "error: no roots"; exit 1'
    )
    run_mreduce("triage", "zoo", "-o", "out", "--passes", "cut", "--opt", "iree-opt", "--", compiler, "{}")
    actual = load_json("out/triage.json")
    assert actual["unusable"] == [] and [len(group["files"]) for group in actual["groups"]] == [len(SMALL_FORMS)]


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL_FORMS)
def test_numeric_and_blow_ups_take_every_form(name):
    Path(name).write_bytes(SMALL_FORMS[name])
    numeric = ["--nan", "--input", "2xf32=4", "--compile", "iree-compile {} --iree-hal-target-backends=vmvx"]
    assert "no NaN or infinity in the results (2 .. 2)" in run_mreduce("numeric", name, "-o", "out.mlir", *numeric, status=1).stderr
    blow_up = ["--memory-factor", 50, "--compared-to", "iree-opt {}", "--", "iree-opt", "{}"]
    assert "not clearly over 50 times" in run_mreduce(name, "-o", "out.mlir", *blow_up, status=1).stderr


@pytest.mark.parametrize("name", ["crlf.mlir", "bom.mlir", "utf16.mlir", "model.mlir.gz", "model.zip"])
def test_checks_takes_every_encoding(name):
    Path(name).write_bytes(list_forms(f"// RUN: iree-opt %s | FileCheck %s\n{ROOTS}")[name])
    assert "// CHECK-LABEL: func.func @main(" in run_mreduce("checks", name).stdout


def test_stdin_is_reduced_to_stdout():
    Path("out.mlir").write_text(run_mreduce("-", "-o", "-", "--", *INDEX.command, input=TEXT).stdout)
    assert_reduced("out.mlir")


def test_bytecode_is_reduced():
    run(resolve_native("torch-mlir-opt"), INDEX.input, "--emit-bytecode", "-o", "model.mlirbc", check=True)
    run_mreduce("model.mlirbc", "--", *INDEX.command)
    assert_reduced("model.reduced.mlir")


def test_a_lit_file_names_its_command_and_the_failing_chunk_is_found():
    Path("test.mlir").write_text("\n// -----\n".join([RUN_LINE + HEALTHY, TEXT, HEALTHY]))
    run_mreduce("test.mlir")
    assert_reduced("test.reduced.mlir")


def test_only_the_compiler_of_a_run_line_is_run():
    Path("test.mlir").write_text(f"// RUN: touch {Path.cwd()}/ran %s\n{HEALTHY}")
    run_mreduce("test.mlir", status=2)
    assert not Path("ran").exists()


@pytest.mark.slow
def test_external_weights_are_supported():
    Path("in.mlir").write_text("""
        util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<8xf32>
        func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
          %w = util.global.load @w : tensor<8xf32>
          %0 = arith.addf %x, %w : tensor<8xf32>
          %1 = math.log10 %0 : tensor<8xf32>
          return %1 : tensor<8xf32>
        }""")
    run_mreduce(
        "in.mlir",
        "--passes",
        "cut",
        "--",
        "iree-compile",
        "{}",
        "--iree-hal-target-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=generic",
        "-o",
        "out.vmfb",
    )
    assert count_ops("in.reduced.mlir") == 3 and "math.log10" in Path("in.reduced.mlir").read_text()


@pytest.mark.parametrize(
    ("type", "message", "skips_linking"),
    [("f32", "undefined symbol: log10f", False), ("f6E2M3FN", "failed to legalize operation 'vector.load'", True)],
)
@pytest.mark.slow
def test_bare_executable_is_reduced(type, message, skips_linking):
    Path("model.mlir").write_text(build_op_chain(6, ["math.log10"]).replace("f32", "tensor<8xf32>"))
    flags = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic", "--compile-to=executable-configurations"]
    run(resolve_native("iree-compile"), "model.mlir", *flags, "--iree-hal-dump-executable-sources-to=dumps")
    (dispatch,) = Path("dumps").iterdir()
    dispatch.write_text(dispatch.read_text().replace("f32", type))
    command = ["--compile-mode=hal-executable", "-o", "/dev/null"]
    log = run_mreduce(dispatch, "-o", "out.mlir", "--passes", "cut-nested,bypass", "--", "iree-compile", "{}", *command).stderr
    assert message in run(resolve_native("iree-compile"), "out.mlir", *command).stderr
    assert "math.exp" not in Path("out.mlir").read_text()
    assert count_ops("out.mlir") < count_ops(dispatch)
    assert ("before the dispatch is serialized" in log) == skips_linking
    assert "run as typed" not in log and "--compile-from" not in log


def test_what_no_tool_parses_is_reduced_as_text():
    Path("in.mlir").write_text(build_op_chain(40).replace("math.sin", "math.no_such_op"))
    log = run_mreduce("in.mlir", "--", "iree-opt", "{}").stderr
    assert "reduced as text" in log
    assert Path("in.reduced.mlir").read_text().strip() == "%v21 = math.no_such_op"


def test_invalid_ir_is_reduced_without_the_verifier():
    Path("in.mlir").write_text(build_op_chain(20).replace("-> f32", "-> i32"))
    stderr = run_mreduce("in.mlir", "--", "iree-opt", "{}").stderr
    assert "nothing is verified" in stderr and "according to the verifier" not in stderr
    assert "doesn't match function result type" in run(resolve_native("iree-opt"), "in.reduced.mlir").stderr
    assert Path("in.reduced.mlir").read_text().count("math.") <= 1


@pytest.mark.slow
def test_iree_compile_serves_as_opt_tool():
    Path("build").mkdir()
    compiler = write_script("build/iree-compile", f'exec {resolve_native("iree-compile")} "$@"')
    Path("in.mlir").write_text(build_op_chain(6, ["math.log10"]).replace("f32", "tensor<8xf32>"))
    log = run_mreduce("in.mlir", "--", compiler, "{}", "--iree-hal-target-backends=llvm-cpu", "-o", "out.vmfb").stderr
    assert re.search(r"reader .*build/iree-compile", log)
    assert count_ops("in.reduced.mlir") == 3


LEGALITY = ["iree-opt", "{}", "--iree-verify-input-legality"]


GLOBAL = "util.global private mutable @count = 0 : i32\n"
USER = "util.func public @main() -> i32 {\n  %0 = util.global.load @count : i32\n  util.return %0 : i32\n}\n"
VALID = {
    "a first line that looks like prose": GLOBAL + USER,
    "a last line that looks like prose": USER + GLOBAL,
    "chunks that need each other": f"{GLOBAL}// -----\n{USER}",
    "a fence in a comment": f"{GLOBAL}// ```mlir\n// module {{}}\n// ```\n{USER}",
    "colours in a comment": f"// \x1b[1mbold\x1b[0m\n{GLOBAL}{USER}",
    "banners in comments": f"// -----// IR Dump After A //----- //\n{GLOBAL}// -----// IR Dump After B //----- //\n{USER}",
}


@pytest.mark.parametrize("form", VALID)
@pytest.mark.slow
def test_a_valid_file_reaches_its_first_test_as_it_is(form, tmp_path):
    Path("in.mlir").write_text(VALID[form])
    compiler = write_script("compile.sh", f'cmp -s "$1" {Path("in.mlir").absolute()} && echo >> {tmp_path}/seen; iree-opt "$1"')
    if "banners" in form:  # Its dumps are tried next, as those of a log are.
        run_mreduce("in.mlir", "--match", "no such message", "--", compiler, status=1)
    else:
        assert "the command succeeds" in run_mreduce("in.mlir", "--", compiler, status=1).stderr
    assert (tmp_path / "seen").exists()


def test_triage_and_lit_files_keep_their_first_lines_too():
    Path("zoo").mkdir()
    Path("zoo/in.mlir").write_text(f"// RUN: iree-opt %s\n{GLOBAL}{USER}")
    assert "the command succeeds" in run_mreduce("zoo/in.mlir", status=1).stderr
    assert "1 passes" in run_mreduce("triage", "zoo", "--", "iree-opt", "{}").stdout


def test_bare_ops_get_a_function():
    Path("in.txt").write_text("\n".join(ILLEGAL_PROGRAM.splitlines()[2:]))
    assert "put into a function" in run_mreduce("in.txt", "--", *LEGALITY).stderr
    assert count_ops("in.reduced.mlir") == 3 and "stablehlo.abs" in Path("in.reduced.mlir").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ILLEGAL_PROGRAM[:-30], "part of the input is missing"),
        (ILLEGAL_PROGRAM.replace("math.exp %x", "math.exp %x {a = #map}"), "part of the input is missing"),
        (ILLEGAL_PROGRAM.replace("  %1 =", "  ...\n  %1 ="), "text that is no MLIR"),
        ("<html>404</html>", "text that is no MLIR"),
        ('%0 = torch.operator "onnx.Abs"(%x) : (!torch.vtensor<[],f32>) -> !torch.vtensor<[],f32>', "Paste the whole function"),
        ("%0 = torch.aten.add.int %one, %one : !torch.int, !torch.int -> !torch.int", "the constant %one is missing"),
    ],
    ids=["cut off", "no aliases", "an ellipsis", "a web page", "no opset", "no constant"],
)
def test_truncated_paste_is_rejected(text, cause):
    Path("in.txt").write_text(text)
    assert cause in run_mreduce("in.txt", "--", *LEGALITY, status=2).stderr


@pytest.mark.parametrize("form", ["late", "timestamps", "debug", "spaced name"])
@pytest.mark.slow
def test_log_with_line_prefixes_is_reduced(form):
    log = run(resolve_native("iree-opt"), "-", "--cse", *LEGALITY[2:], "--mlir-print-ir-before-all", input=ILLEGAL_PROGRAM).stderr
    forms = {
        "late": b"Building a target\n" * 200_000 + log.encode(),
        "timestamps": b"Building\n" * 200_000 + prefix_lines("[12:00:{1:02}] {0}", log),
        "debug": log.replace("}\n\n", "}\n\nLoad new dialect in Context builtin\n  ** Erase : 'a.b'(0x55)\n").encode(),
        "spaced name": log.replace("Before ", "Before (anonymous namespace)::").encode(),
    }
    Path("build.log").write_bytes(forms[form])
    run_mreduce("build.log", "-o", "out.mlir", "--passes", "cut")
    assert count_ops("out.mlir") == 3 and "stablehlo.abs" in Path("out.mlir").read_text()


def test_a_lit_file_is_read_by_the_rules_of_lit():
    Path("tests").mkdir()
    Path("tests/spec.mlir").write_text("module attributes {transform.with_named_sequence} {}")
    Path("tests/in.mlir").write_text(f"""
        // DEFINE: %{{check}} = --cse
        // DEFINE: %{{all}} = --transform-preload-library=transform-library-paths=%p/spec.mlir \\
        // DEFINE:   %{{check}}
        // REDEFINE: %{{check}} = {LEGALITY[2]}
        // RUN: env A=1 not iree-opt --split-input-file %{{all}} < %s | FileCheck %s
        {HEALTHY.replace("healthy", "main")}
          // -----
        {ILLEGAL_PROGRAM}""")
    run_mreduce("tests/in.mlir", "-o", "out.mlir", "--json", "out.json", "--passes", "cut")
    library = "--transform-preload-library=transform-library-paths=tests/spec.mlir"
    assert load_json("out.json")["command"] == ["env", "A=1", "iree-opt", library, LEGALITY[2], "{}"] and count_ops("out.mlir") == 3


ELIDED = """func.func @main(%x: !torch.vtensor<[4,4],f32>) -> !torch.vtensor<[4,4],f32> attributes {torch.onnx_meta.opset_version = 18 : si64} {
  %w = torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<w> : tensor<si32>} : () -> !torch.vtensor<[],si32>
  %0 = torch.operator "onnx.CumSum"(%x, %w) : (!torch.vtensor<[4,4],f32>, !torch.vtensor<[],si32>) -> !torch.vtensor<[4,4],f32>
  return %0 : !torch.vtensor<[4,4],f32>
}"""


@pytest.mark.slow
def test_failure_caused_by_elided_weights_is_rejected():
    Path("in.mlir").write_text(ELIDED)
    command = ["iree-compile", "{}", "--iree-hal-target-backends=vmvx", "-o", "/dev/null"]
    assert "only because its weights are elided" in run_mreduce("in.mlir", "--", *command, status=1).stderr
    Path("in.mlir").write_text(ELIDED.replace("onnx.CumSum", "onnx.BitShift"))
    log = run_mreduce("in.mlir", "--passes", "cut", "--", *command).stderr
    assert "filled with ones" in log and "dense_resource" not in Path("in.reduced.mlir").read_text()
