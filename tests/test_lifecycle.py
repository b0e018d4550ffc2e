"""What holds for every job alike: stops, rechecks, shared outputs and the choice of passes."""

import shlex
import signal
from pathlib import Path

import pytest

from support import (
    INDEX,
    POWF,
    STFT,
    build_op_chain,
    count_ops,
    load_json,
    resolve_native,
    run_mreduce,
    start_mreduce,
    wait_until,
    write_script,
)

CPU, VMVX = shlex.join(POWF.command), shlex.join(POWF.spec["reference"])
# llvm-cpu gives NaN for a negative base, and vmvx the right power.
POWER = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c = arith.constant dense<11.0> : tensor<4xf32>
  %0 = arith.negf %x : tensor<4xf32>
  %1 = math.powf %0, %c : tensor<4xf32>
  return %1 : tensor<4xf32>
}"""
NUMERIC = ["numeric", "in.mlir", "-o", "out.mlir", "--input", "4xf32=1.5"]


@pytest.fixture
def stalling_arguments(tmp_path):
    """A compiler that stalls when it is asked for the failing pass."""
    write_script(
        "torch-mlir-opt",
        f"""case "$*" in *--mlir-pass-pipeline-crash-reproducer=*) touch {tmp_path}/stalled && sleep 600 ;; esac
        exec {resolve_native("torch-mlir-opt")} "$@" """,
    )
    return [INDEX.input, "-o", "out.mlir", "--json", "out.json", "--isolate", "--", "./torch-mlir-opt", *INDEX.command[1:]]


@pytest.mark.parametrize("stop", ["signal", "time limit"])
@pytest.mark.slow
def test_stop_during_isolate_reports_no_pass(stalling_arguments, stop, tmp_path):
    flags = ["--time-limit", 12] if stop == "time limit" else []
    with open(tmp_path / "log", "w") as log, start_mreduce(*flags, *stalling_arguments, stderr=log) as child:
        wait_until(lambda: (tmp_path / "stalled").exists() or child.poll() is not None)
        if stop == "signal":
            child.send_signal(signal.SIGTERM)
    outcome = load_json("out.json")
    assert child.returncode == (130 if stop == "signal" else 0)
    assert "no pass shows" not in (tmp_path / "log").read_text() and "passes" not in outcome
    assert not outcome["fixed_point"] and Path("out.mlir.state").exists() and INDEX.is_failing_on("out.mlir")


@pytest.mark.slow
def test_the_last_numeric_recheck_compiles_the_file_as_written(tmp_path):
    Path("in.mlir").write_text(POWER)
    log = tmp_path / "compiled"
    # Only the command as typed leaves the symbolizer on.
    write_script("iree-compile", f'[ -n "$LLVM_DISABLE_SYMBOLIZATION" ] || cat "$1" >> {log}; exec {resolve_native("iree-compile")} "$@"')
    run_mreduce(*NUMERIC, "--passes", "cut", "--opt", "iree-opt", "--compile", f"./{CPU}", "--reference", VMVX)
    assert log.read_text().endswith(Path("out.mlir").read_text())


@pytest.mark.parametrize("job", ["triage", "numeric"])
@pytest.mark.slow
def test_a_script_with_a_fixed_output_runs_alone(job, tmp_path):
    log = tmp_path / "turns"
    body = f'echo in >> {log}; cat "$1" > {tmp_path}/shared; sleep 0.05; echo out >> {log}\n'
    Path("zoo").mkdir()
    for number in range(12):
        Path(f"zoo/{number}.mlir").write_text(build_op_chain(3, ["math.cos"]) + f"// {number}")
    Path("in.mlir").write_text(POWER)
    if job == "triage":
        result = run_mreduce("triage", "zoo", "-j", 4, "--", write_script("test.sh", body))
    else:
        result = run_mreduce(
            *NUMERIC, "-j", 4, "--passes", "cut", "--compile", CPU, "--test", write_script("test.sh", body + 'grep -q powf "$1"')
        )
    turns = log.read_text().split()
    assert "no longer overlap" in result.stderr and len(turns) >= 6
    assert turns[-4:] == ["in", "out", "in", "out"]


@pytest.mark.slow
def test_numeric_runs_only_the_chosen_passes():
    Path("in.mlir").write_text(POWER)
    run_mreduce(*NUMERIC, "--compile", CPU, "--reference", VMVX, "--passes", "attributes,locate,fold", "--skip-passes", "locate,fold")
    assert count_ops("out.mlir") == count_ops("in.mlir")


def test_text_mode_runs_only_the_chosen_passes():
    Path("in.mlir").write_text(build_op_chain(6).replace("math.sin", "math.no_such_op"))
    run_mreduce("in.mlir", "--passes", "lines", "--", "iree-opt", "{}")
    assert Path("in.reduced.mlir").read_text() == "  %v4 = math.no_such_op %v3 : f32\n"


def test_expect_error_is_refused_before_anything_runs():
    message = run_mreduce(STFT.input, "-o", "out.mlir", "--lit", "test.mlir", "--expect-error", "--", *STFT.command, status=2).stderr
    assert "needs an opt tool" in message and "failure" not in message and not Path("out.mlir").exists()
