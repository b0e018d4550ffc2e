"""Whole reductions of real compiler bugs."""

import os
import pty
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import reducer

from support import (
    ILLEGAL_PROGRAM,
    INDEX,
    INT8_MM,
    MREDUCE,
    STFT,
    UNIQUE,
    WHILE,
    build_op_chain,
    count_ops,
    load_json,
    run,
    run_mreduce,
    write_script,
)


@pytest.mark.parametrize(
    ("case", "kind", "ops", "kept_op", "most_tests"),
    [
        (INT8_MM, "crash", 3, "si8", 18),
        (INDEX, "verifier", 4, "torch.prim.ListConstruct", 15),
        (STFT, "legalization", 3, "torch.onnx_meta.opset_version", 23),
        (UNIQUE, "crash", 3, "onnx.Unique", 24),
        (WHILE, "crash", 7, "scf.while", 80),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.slow
@pytest.mark.launchers
def test_a_model_becomes_a_few_ops_that_reduce_no_further(case, kind, ops, kept_op, most_tests):
    run_mreduce(case.input, "-o", "out.mlir", "--json", "out.json", "-j", 1, "--", *case.command)
    text, outcome = Path("out.mlir").read_text(), load_json("out.json")
    assert case.is_failing_on("out.mlir", outcome["command"])
    assert count_ops("out.mlir", case.opt_tool) == outcome["ops"]["after"] <= ops
    assert kept_op in text and '"func.func"' not in text
    assert (outcome["failure"]["kind"], outcome["fixed_point"]) == (kind, True)
    assert outcome["tests"] <= most_tests
    run_mreduce("out.mlir", "--", *case.command)
    assert Path("out.reduced.mlir").read_text() == text


@pytest.mark.slow
def test_the_result_does_not_depend_on_jobs():
    for jobs in (1, 4):
        run_mreduce(INDEX.input, "-o", f"{jobs}.mlir", "-j", jobs, "--", *INDEX.command)
    assert Path("1.mlir").read_text() == Path("4.mlir").read_text()


@pytest.mark.parametrize(("case", "message"), [(STFT, "only this failure counts"), (UNIQUE, "the compiler crashes")])
@pytest.mark.slow
@pytest.mark.launchers
def test_grep_pipe_keeps_the_expected_failure(case, message):
    shutil.copy(case.input, "crash.mlir")
    test = "iree-compile crash.mlir --iree-hal-target-backends=llvm-cpu -o /dev/null | grep error"
    log = run_mreduce("crash.mlir", "--test", test).stderr
    assert "merged into the pipe" in log and message in log
    assert case.is_failing_on("crash.reduced.mlir") and count_ops("crash.reduced.mlir") == 3
    assert Path("crash.mlir").read_bytes() == case.input.read_bytes()


def test_a_silent_script_is_enough():
    command = shlex.join(INDEX.command).replace("'{}'", '"$1"')
    test = write_script("test.sh", f"{command} 2>&1 | grep -q 'requires all operands'")
    run_mreduce(INDEX.input, "-o", "out.mlir", "--test", test)
    assert INDEX.is_failing_on("out.mlir") and count_ops("out.mlir", INDEX.opt_tool) == 4


@pytest.mark.parametrize(
    "needles", [["math.sin", "math.exp"], ["math.exp", "math.sin"], ["math.sin", "math.cos"]], ids=["early", "late", "apart"]
)
@pytest.mark.slow
def test_a_script_starts_on_the_halves_of_a_large_input(needles, tmp_path):
    Path("in.mlir").write_text(build_op_chain(300, needles))
    expected = set(needles) - {"math.exp"}
    log = tmp_path / "sizes"
    test = write_script("test.sh", f'grep -c math "$1" >> {log}\n' + " && ".join(f'grep -q {needle} "$1"' for needle in expected))
    run_mreduce("in.mlir", "--json", "out.json", "-j", 1, "--test", test)
    assert log.read_text().split()[:3] == ["300", "300", "150"]  # A quick script is sampled twice for its compiler.
    assert load_json("out.json")["ops"] == {"before": 302, "after": 2 + len(expected)}


@pytest.mark.parametrize("output", ["it's $(touch pwned) ü.mlir", os.fsdecode(b"caf\xe9 'x'.mlir")], ids=["quotes", "Latin-1"])
@pytest.mark.slow
def test_the_summary_gives_a_command_that_reproduces(output):
    log = run_mreduce(INDEX.input, "-o", output, "--", *INDEX.command).stderr
    line = log.rpartition("reproduce  ")[2]
    result = run("bash", "-c", line)
    assert "requires all operands to have the same type" in result.stderr
    assert os.listdir() == [output]


def test_match_replaces_the_recorded_failure():
    run_mreduce(INDEX.input, "-o", "out.mlir", "--match", "arith.cmpi", "--json", "out.json", "--", *INDEX.command)
    assert load_json("out.json")["failure"]["kind"] == "match"
    assert INDEX.is_failing_on("out.mlir") and count_ops("out.mlir", INDEX.opt_tool) == 4


def test_passes_with_keeps_what_the_control_needs():
    Path("in.mlir").write_text(build_op_chain(12, ["math.sin", "math.cos"]))
    run_mreduce("in.mlir", "--test", "grep -q math.sin $1", "--passes-with", "grep -q math.cos {}")
    text = Path("in.reduced.mlir").read_text()
    assert "math.sin" in text and "math.cos" in text and "math.exp" not in text


def test_keep_signature_preserves_arguments_and_results():
    header = "func.func @entry(%arg0: tensor<8xf32>, %arg1: i32) -> (tensor<8xf32>, i32) {"
    body = "%0 = math.exp %arg0 : tensor<8xf32>\n%1 = math.sin %0 : tensor<8xf32>\nreturn %1, %arg1 : tensor<8xf32>, i32"
    Path("in.mlir").write_text(f"{header}\n{body}\n}}")
    text = run_mreduce("in.mlir", "-o", "-", "--keep-signature", "--test", "grep -q math.sin $1").stdout
    assert header in text and "math.exp" not in text


def test_a_hang_is_reduced():
    Path("in.mlir").write_text(build_op_chain(4))
    compiler = write_script("slow.sh", 'if grep -q math.sin "$1"; then sleep 600; fi')
    run_mreduce("in.mlir", "--hang", 1, "--json", "out.json", "--", compiler)
    assert load_json("out.json")["failure"]["kind"] == "hang"
    assert count_ops("in.reduced.mlir") == 3


@pytest.mark.slow
def test_a_version_that_is_only_slow_is_not_taken_for_the_hang():
    Path("in.mlir").write_text(build_op_chain(6, ["math.sin", "math.cos"]))
    compiler = write_script("slow.sh", 'grep -q math.sin "$1" || exit 0; grep -q math.cos "$1" && sleep 600; sleep 1')
    run_mreduce("in.mlir", "--hang", 3, "--passes", "cut", "--", compiler)
    assert count_ops("in.reduced.mlir") == 4 and "math.cos" in Path("in.reduced.mlir").read_text()


def test_a_candidate_that_fails_another_way_is_rejected_and_saved():
    Path("in.mlir").write_text(build_op_chain(12, ["math.sin", "math.cos"]))
    compiler = write_script(
        "compile.sh",
        """grep -q math.sin "$1" || exit 0
        if grep -q math.cos "$1"; then echo "$1:1:1: error: sine with cosine"; else echo "$1:1:1: error: a lone sine"; fi
        exit 1""",
    )
    run_mreduce("in.mlir", "-o", "out.mlir", "--json", "out.json", "--", compiler)
    assert "math.cos" in Path("out.mlir").read_text()
    assert load_json("out.json")["other_bugs"] == [{"file": "out.others/bug-1.mlir", "summary": "error: a lone sine"}]
    other = Path("out.others/bug-1.mlir").read_text()
    assert "math.sin" in other and "math.cos" not in other


def test_a_size_threshold_is_found_and_reported():
    Path("in.mlir").write_text(build_op_chain(3).replace("f32", "tensor<50000xf32>"))
    compiler = write_script(
        "compile.sh",
        r"""size=$(grep math.sin "$1" | grep -oP 'tensor<\K\d+' | head -1)
        if [ "${size:-0}" -ge 777 ]; then echo "error: too large"; exit 1; fi""",
    )
    run_mreduce("in.mlir", "--report", "report.md", "--", compiler)
    assert "tensor<777xf32>" in Path("in.reduced.mlir").read_text()
    assert "It passes with 776 in place of the size 777" in Path("report.md").read_text()


def test_a_terminal_gets_the_live_display():
    Path("in.mlir").write_text(build_op_chain(30))
    controller, terminal = pty.openpty()
    argv = [*MREDUCE, "in.mlir", "--test", "sleep 0.05; grep -q math.sin $1"]
    with subprocess.Popen(argv, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as child:
        os.close(terminal)
        output = b""
        try:
            while chunk := os.read(controller, 4096):
                output += chunk
        except OSError:  # how Linux ends a terminal
            pass
    os.close(controller)
    assert child.returncode == 0
    assert b"\x1b[2K" in output and b"tests: " in output and b"32 -> 3 ops" in output


def test_python_api_reduces(capfd):
    result = reducer.reduce(INDEX.input, INDEX.command, output="out.mlir")
    assert (result.kind, result.ops_after, result.fixed_point) == ("verifier", 4, True)
    assert INDEX.is_failing_on(result.output, result.command)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(reducer.NotReproducedError):
        reducer.reduce(INDEX.input, "torch-mlir-opt {}", output="out.mlir")
    with pytest.raises(reducer.UsageError):
        reducer.reduce("missing.mlir", INDEX.command)


def test_a_compiler_that_fails_before_it_verifies_still_gets_a_valid_result():
    Path("in.mlir").write_text("""func.func @main(%v: vector<4x6xf32>) -> vector<24xf32> {
      %0 = vector.shape_cast %v : vector<4x6xf32> to vector<24xf32>
      %1 = math.exp %0 : vector<24xf32>
      return %1 : vector<24xf32>
    }""")
    compiler = write_script("my-compile", '! grep -q "shape_cast.*<24x" "$1" || { echo "error: too long"; exit 1; }')
    log = run_mreduce("in.mlir", "--opt", "iree-opt", "--", compiler, "{}").stderr
    assert "let a wrong case through" in log and count_ops("in.reduced.mlir") == 3


def test_a_main_that_the_test_calls_is_given_no_arguments_and_its_helpers_lose_their_names():
    body = "".join(f"  %v{n + 1} = math.exp %v{n} : f32\n" for n in range(20))
    Path("in.mlir").write_text(f"""func.func private @secret_layer(f32)
func.func @main() {{
  %v0 = arith.constant 2.0 : f32
{body}  %s = math.sin %v20 : f32
  func.call @secret_layer(%s) : (f32) -> ()
  return
}}""")
    calls = f'grep -q "main(\\|() -> ().*main" $1 && ! grep -q "main(%" $1 || {{ echo >> {Path.cwd()}/uncallable; exit 1; }}'
    run_mreduce(
        "in.mlir", "-j", 1, "--opt", "iree-opt", "--test", write_script("run.sh", f"{calls}\ngrep -q math.sin $1 && grep -q call $1")
    )
    result = Path("in.reduced.mlir").read_text()
    assert "@main()" in result and "math.exp" not in result and "secret" not in result
    assert len(Path("uncallable").read_text()) <= 4  # the empty module, the probe, and dropping @main itself


def test_the_api_gives_the_compilers_version_without_a_json_file():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    result = reducer.reduce("in.mlir", "iree-opt {} --iree-verify-input-legality", output="out.mlir", jobs=1)
    assert "LLVM version" in result.to_json()["compiler_version"]
