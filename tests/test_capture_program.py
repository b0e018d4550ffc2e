"""`capture` changes nothing for the program, and finds the input of each compile."""

import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from interestingness.commands.arguments import parse_invocation
from reducer.capture.hook import sitecustomize

from support import ILLEGAL_PROGRAM, MREDUCE, build_op_chain, count_ops, load_json, run, run_mreduce, wait_until, write_script

LEGALITY = "--iree-verify-input-legality"
CAPTURE = ["capture", "-o", "bugs", "--passes", "locate"]


def list_captured():
    return load_json("bugs/captured.json")["compiles"]


def start_capture(*program):
    return subprocess.Popen([*MREDUCE, *CAPTURE, "--", *program], stderr=subprocess.PIPE, text=True, start_new_session=True)


@pytest.mark.parametrize(
    ("arguments", "expected", "input_name"),
    [
        ("--cse a.mlir", "--cse {}", "a.mlir"),
        ("--irdl-file b.mlir a.mlir", "--irdl-file CWD/b.mlir {}", "a.mlir"),
        ("--irdl-file=b.mlir -o a.mlir", "--irdl-file=CWD/b.mlir -o a.mlir {}", "-"),
        ("-o - - --cse", "-o - {} --cse", "-"),
        ("@flags", "--cse --x=y {}", "my file"),
        ("-- -a.mlir", "{}", "-a.mlir"),
    ],
)
def test_arguments_are_parsed_as_by_llvm(arguments, expected, input_name):
    for name, text in {"a.mlir": "", "b.mlir": "", "flags": "--cse\n@more", "more": "--x=y 'my file'"}.items():
        Path(name).write_text(text)
    invocation = parse_invocation(["opt", *arguments.split()], Path.cwd(), lambda flag: flag == "irdl-file")
    assert (invocation.argv[1:], invocation.input_name) == (expected.replace("CWD", os.getcwd()).split(), input_name)


@pytest.mark.parametrize(
    "line",
    [
        "iree-opt <(cat in.mlir)",
        "iree-opt @flags",
        "cat in.mlir | iree-opt /dev/stdin",
        "iree-opt < in.mlir",
        "iree-opt --irdl-file empty in.mlir",
    ],
)
def test_each_kind_of_input_is_captured(line):
    for name, text in {"in.mlir": ILLEGAL_PROGRAM, "flags": "in.mlir", "empty": "module {}"}.items():
        Path(name).write_text(text)
    run_mreduce(*CAPTURE, "--", "bash", "-c", f"{line} {LEGALITY}")
    assert [Path("bugs/captured", entry["name"]).read_text() for entry in list_captured()] == [ILLEGAL_PROGRAM]


def test_no_input_of_the_program_is_consumed():
    Path("in.mlir").write_text(build_op_chain(1))
    loop = "seq 3 | while read n; do iree-opt <(cat in.mlir) -o /dev/null; iree-opt gone.mlir 2>&-; echo line $n; done"
    assert run_mreduce(*CAPTURE, "--", "bash", "-c", loop, status=1).stdout.startswith("line 1\nline 2\nline 3\n")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the tracer restarts a call only there")
def test_an_ignored_signal_interrupts_no_system_call():
    code = """import ctypes, select, subprocess
subprocess.Popen(["sleep", "0.1"])
poller = select.epoll()
print("result", ctypes.CDLL(None).epoll_wait(poller.fileno(), ctypes.create_string_buffer(16), 1, 500))"""
    assert "result 0" in run_mreduce(*CAPTURE, "--", sys.executable, "-c", code, status=1).stdout


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_compiler_with_leak_sanitizer_still_succeeds():
    Path("main.c").write_text("int main() { return 0; }")
    if run("gcc", "-fsanitize=address", "main.c", "-o", "my-opt").returncode:
        pytest.skip("gcc has no AddressSanitizer")
    result = run_mreduce(*CAPTURE, "--", "bash", "-c", "./my-opt main.c; echo status $?", status=1)
    assert "status 0" in result.stdout and "0 compiles did not succeed" in result.stderr


SAVES_ITS_WORK = f"""import subprocess, time
subprocess.run(["iree-opt", "in.mlir", "{LEGALITY}"])
try:
    open("started", "w").close()
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(0.5)
    open("checkpoint", "w").close()
"""


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_the_program_gets_an_interrupt_once_and_its_failures_can_be_reduced_afterwards(send):
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    process = start_capture(sys.executable, "-c", SAVES_ITS_WORK)
    wait_until(Path("started").exists)
    send(process.pid, signal.SIGINT)
    log = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and Path("checkpoint").exists() and "mreduce capture -o bugs --resume" in log
    run_mreduce(*CAPTURE, "--resume")
    assert count_ops(load_json("bugs/triage.json")["groups"][0]["reproducer"]) == 3


def test_the_program_survives_a_kill_of_mreduce():
    program = write_script("build.sh", "touch started; until [ -e go ]; do sleep 0.05; done; echo data | sort > out; mv out finished")
    with start_capture(program) as process:
        wait_until(Path("started").exists)
        process.kill()
    Path("go").touch()
    wait_until(Path("finished").exists)
    assert Path("finished").read_text() == "data\n"


def test_one_input_is_stored_once():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    run_mreduce(*CAPTURE, "--", "bash", "-c", f"for flag in --cse --cse --symbol-dce; do iree-opt in.mlir $flag {LEGALITY}; done")
    assert [path.stat().st_nlink for path in Path("bugs/captured").iterdir()] == [2, 2]


@pytest.mark.slow
def test_a_session_keeps_a_flag_that_is_set_to_its_default():
    Path("in.mlir").write_text(build_op_chain(1, ["math.log10"]).replace("f32", "tensor<f32>"))
    flags = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic", "--iree-opt-const-eval=true"]
    code = f"""from iree.compiler.api import Session, Source
session = Session()
session.set_flags(*{flags})
invocation = session.invocation()
invocation.parse_source(Source.open_file(session, "in.mlir"))
invocation.execute()"""
    run_mreduce(*CAPTURE, "--", sys.executable, "-c", code)
    assert list_captured()[0]["command"][2:-2] == flags


@pytest.mark.parametrize(("disposition", "has_weights"), [("SIG_IGN", True), ("SIG_DFL", False)])
def test_weights_are_written_only_once_a_pipeline_has_failed(disposition, has_weights):
    """Only the hook runs here. The IR dump raises SIGPIPE, which by default ends the process within the pipeline."""
    constant = f'%w = arith.constant dense<"0x{os.urandom(1 << 18).hex()}"> : tensor<65536xf32>\n  %0 ='
    Path("in.mlir").write_text(ILLEGAL_PROGRAM.replace("%0 =", constant))
    code = f"""import os, signal
from iree.compiler import ir, passmanager
signal.signal(signal.SIGPIPE, signal.{disposition})
reader, writer = os.pipe()
os.close(reader)
os.dup2(writer, 2)
with ir.Context() as context:
    context.enable_multithreading(False)
    module = ir.Module.parse(open("in.mlir").read())
    manager = passmanager.PassManager.parse("builtin.module({LEGALITY[2:]})")
    manager.enable_ir_printing(print_before_all=True)
    manager.run(module.operation)"""
    os.mkdir("records")
    hook = Path(sitecustomize.__file__).parent
    assert run(sys.executable, "-c", code, env={**os.environ, "PYTHONPATH": str(hook), sitecustomize.VARIABLE: "records"}).returncode
    (saved,) = Path("records").glob("*/input")
    assert (saved.stat().st_size > 1 << 18) == has_weights and count_ops_in_file(saved) == 6


def count_ops_in_file(path):
    Path("printed.mlir").write_text(run("iree-opt", path, check=True).stdout)
    return count_ops("printed.mlir")
