"""Ctrl-C, kills, full disks and flaky tests."""

import errno
import gzip
import os
import random
import signal
import time
from pathlib import Path

import pytest
import reducer
from reducer.cli import dispatch
from reducer.emit import files
from reducer.session.blobs import BlobStore

from support import (
    build_op_chain,
    count_ops,
    list_processes_under,
    load_json,
    resolve_native,
    run,
    run_mreduce,
    start_mreduce,
    wait_until,
    write_script,
)

NEEDLES = ["math.sin", "math.cos", "math.tan"]
STILL_FAILS = " && ".join(f'grep -q {needle} "$1"' for needle in NEEDLES)


@pytest.fixture
def calls(tmp_path):
    """Writes the input and `test.sh`, and returns the digests of the files that it has finished."""
    log = tmp_path / "calls"
    log.touch()
    Path("in.mlir").write_text(build_op_chain(200, NEEDLES))
    write_script("test.sh", f'sleep 0.03; md5sum < "$1" >> {log}; {STILL_FAILS}')
    return lambda: log.read_text().splitlines()


def is_still_failing(name):
    return count_ops(name) and all(needle in Path(name).read_text() for needle in NEEDLES)


def stop_after_calls(calls, count, number, *flags):
    expected = len(calls()) + count
    with start_mreduce("in.mlir", "-o", "out.mlir", "--test", "./test.sh", *flags) as child:
        wait_until(lambda: len(calls()) >= expected or child.poll() is not None)
        child.send_signal(number)
        assert "Traceback" not in child.stderr.read()
    return child.returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_best_result_and_nothing_else(calls, scratch, number):
    assert stop_after_calls(calls, 20, number, "--json", "out.json") == 130
    assert is_still_failing("out.mlir")
    assert count_ops("out.mlir") == load_json("out.json")["ops"]["after"] < 202
    assert load_json("out.json")["fixed_point"] is False
    assert not list_processes_under(scratch) and not os.listdir(scratch)


@pytest.mark.parametrize("name", ["out.mlir", "out.json"])
def test_interrupt_during_a_write_keeps_the_result(name, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    Path("in.mlir").write_text(build_op_chain(8))
    write = files.write_file

    def write_interrupted(path, content):
        if path == name and os.path.exists("out.mlir"):
            monkeypatch.setattr(files, "write_file", write)
            signal.raise_signal(signal.SIGINT)
        write(path, content)

    monkeypatch.setattr(files, "write_file", write_interrupted)
    with pytest.raises(KeyboardInterrupt):
        dispatch.run(["in.mlir", "-o", "out.mlir", "--json", "out.json", "--test", "grep -q math.sin $1"])
    assert count_ops("out.mlir") == load_json("out.json")["ops"]["after"] < 10


@pytest.mark.slow
def test_kills_and_resumes_end_as_an_unbroken_run(calls, scratch):
    run_mreduce("in.mlir", "-o", "unbroken.mlir", "--test", "./test.sh", "-j", 1)
    unbroken, kills = len(calls()), 5
    moments = random.Random(1)
    for _ in range(kills):
        assert stop_after_calls(calls, moments.randint(5, 9), signal.SIGKILL, "--resume", "-j", 1) == -signal.SIGKILL
        wait_until(lambda: not list_processes_under(scratch) and not os.listdir(scratch))
        assert is_still_failing("out.mlir")
    run_mreduce("in.mlir", "-o", "out.mlir", "--test", "./test.sh", "--resume", "-j", 1)
    assert Path("out.mlir").read_text() == Path("unbroken.mlir").read_text()
    # A kill loses the test in flight, and checkpoints come at other moments.
    assert len(calls()) - unbroken <= unbroken + 3 * kills
    assert sorted(os.listdir()) == ["in.mlir", "out.mlir", "out.slice.mlir", "test.sh", "unbroken.mlir", "unbroken.slice.mlir"]


def test_a_kill_leaves_no_hanging_test(scratch, tmp_path):
    Path("in.mlir").write_text(build_op_chain(4))
    with start_mreduce("in.mlir", "--test", f"touch {tmp_path}/started; setsid sleep 600 & sleep 600") as child:
        wait_until((tmp_path / "started").exists)
        assert list_processes_under(scratch)
        child.kill()
    wait_until(lambda: not list_processes_under(scratch) and not os.listdir(scratch))


@pytest.mark.parametrize("changed", ["input", "command", "compiler"])
@pytest.mark.slow
def test_state_is_refused_after_a_change(calls, changed):
    write_script("my-compile", "exit 0")
    write_script("test.sh", Path("test.sh").read_text().replace("sleep", "./my-compile; sleep"))
    stop_after_calls(calls, 6, signal.SIGINT)
    before = Path("out.mlir").read_bytes(), Path("out.mlir.state").read_bytes()
    if changed == "compiler":
        os.utime("my-compile", (1, 1))
    else:
        with open("in.mlir" if changed == "input" else "test.sh", "a") as file:
            file.write("\n")
    log = run_mreduce("in.mlir", "-o", "out.mlir", "--test", "./test.sh", "--resume", status=2).stderr
    assert f"the {changed} changed" in log
    assert (Path("out.mlir").read_bytes(), Path("out.mlir.state").read_bytes()) == before


def test_the_time_limit_delivers_what_there_is():
    Path("in.mlir").write_text(build_op_chain(200, NEEDLES))
    run_mreduce("in.mlir", "-o", "out.mlir", "--json", "out.json", "--time-limit", 3, "--test", f"sleep 0.3; {STILL_FAILS}")
    assert is_still_failing("out.mlir") and load_json("out.json")["fixed_point"] is False


@pytest.mark.slow
def test_a_full_disk_leaves_a_whole_file(calls, monkeypatch):
    copy_to = BlobStore.copy_to

    def write_half_then_fail(self, text, file):
        if "out.mlir" not in os.readlink(f"/proc/self/fd/{file.fileno()}") or not os.path.exists("out.mlir"):
            return copy_to(self, text, file)
        file.write(text[:50].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(BlobStore, "copy_to", write_half_then_fail)
    with pytest.raises(reducer.MreduceError, match=r"No space left.*--resume"):
        reducer.reduce("in.mlir", test="./test.sh", output="out.mlir")
    assert is_still_failing("out.mlir")
    run_mreduce("in.mlir", "-o", "out.mlir", "--test", "./test.sh", "--resume")
    assert count_ops("out.mlir") == 5


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_flaky_failure_is_reduced(seed, tmp_path):
    Path("in.mlir").write_text(build_op_chain(20, NEEDLES))
    tosses = tmp_path / "tosses"
    toss = f"echo >> {tosses}; [[ $(echo {seed} $(wc -l < {tosses}) | md5sum) == [0-7]* ]]"
    run_mreduce("in.mlir", "-o", "out.mlir", "--json", "out.json", "-j", 1, "--test", write_script("test.sh", f"{toss} && {STILL_FAILS}"))
    assert is_still_failing("out.mlir") and count_ops("out.mlir") <= 7
    assert 0 < load_json("out.json")["failure_rate"] < 1


@pytest.mark.slow
def test_timed_out_candidate_is_retried_before_a_fixed_point(tmp_path):
    Path("in.mlir").write_text(build_op_chain(2))
    test = write_script("test.sh", 'grep -q math.sin "$1" || exit 1\ngrep -q math.exp "$1" || sleep 4')
    run_mreduce("in.mlir", "--passes", "cut", "--json", "out.json", "--test", test)
    assert load_json("out.json")["fixed_point"] and count_ops("in.reduced.mlir") == 3
    assert "past --timeout" in run_mreduce("in.mlir", "--passes", "cut", "--json", "out.json", "--timeout", "2s", "--test", test).stderr
    assert not load_json("out.json")["fixed_point"]


@pytest.mark.slow
def test_the_time_limit_covers_the_report_and_names_it():
    Path("in.mlir").write_text(build_op_chain(2).replace("f32", "tensor<f16>"))
    test = write_script("test.sh", 'grep -q f32 "$1" && sleep 600\ngrep -q math.sin "$1"')
    log = run_mreduce("in.mlir", "--time-limit", "0.1m", "--passes", "cut", "--report", "r.md", "--json", "out.json", "--test", test).stderr
    assert "stopped before writing r.md" in log and load_json("out.json")["not_written"] == ["r.md"] and not Path("r.md").exists()


@pytest.mark.slow
def test_a_compiler_that_is_briefly_missing_costs_nothing(calls):
    write_script("my-compile", STILL_FAILS)
    write_script("test.sh", Path("test.sh").read_text().replace(STILL_FAILS, './my-compile "$1"'))
    with start_mreduce("in.mlir", "-o", "out.mlir", "--test", "./test.sh", "--opt", "iree-opt") as child:
        wait_until(lambda: len(calls()) > 8)
        os.rename("my-compile", "away")
        time.sleep(1)
        os.rename("away", "my-compile")
        assert child.wait() == 0, child.stderr.read()
    assert count_ops("out.mlir") == 5


def test_error_of_a_first_run_that_continues_is_shown(tmp_path):
    Path("in.mlir").write_text(build_op_chain(3))
    with (
        open(tmp_path / "log", "w") as log,
        start_mreduce("in.mlir", "--", write_script("slow-compile", 'echo "error: no sine"; sleep 600'), stderr=log) as child,
    ):
        wait_until(lambda: "--hang" in (tmp_path / "log").read_text())
        child.terminate()
    stderr = (tmp_path / "log").read_text()
    assert "slow-compile has printed an error, and is still running" in stderr and "The error: no sine" in stderr


def test_a_mistaken_command_leaves_the_state_of_a_stopped_run(calls):
    stop_after_calls(calls, 6, signal.SIGINT)
    state = Path("out.mlir.state").read_bytes()
    run_mreduce("in.mlir", "-o", "out.mlir", "--test", "false", status=1)
    assert Path("out.mlir.state").read_bytes() == state


def test_interrupt_during_imports_exits_cleanly(tmp_path):
    (tmp_path / "click.py").write_text("import os, signal, time\nos.kill(os.getpid(), signal.SIGINT)\ntime.sleep(60)")
    assert run_mreduce("--help", status=130, env={**os.environ, "PYTHONPATH": str(tmp_path)}).stderr == "mreduce: interrupted\n"


@pytest.mark.slow
def test_closed_stderr_and_memory_exhaustion_are_handled():
    Path("in.mlir").write_text(build_op_chain(3))
    assert run("bash", "-c", "mreduce in.mlir --test 'grep -q math.sin $1' 2>&- <&-").returncode == 0
    assert count_ops("in.reduced.mlir") == 3
    Path("huge.gz").write_bytes(gzip.compress(build_op_chain(3).encode()) + gzip.compress(b" " * (16 << 20)) * 40)
    result = run("bash", "-c", "ulimit -v 600000; mreduce huge.gz --test true")
    assert result.returncode == 2 and "out of memory" in result.stderr


def test_the_tools_own_failure_is_no_verdict_on_the_ir(tmp_path):
    Path("in.mlir").write_text(build_op_chain(8))
    tool = write_script(
        "my-opt",
        f'[ -e {tmp_path}/used ] && {{ echo "no licence"; exit 1; }}; touch {tmp_path}/used; exec {resolve_native("iree-opt")} "$@"',
    )
    assert "even on an empty module" in run_mreduce("in.mlir", "--opt", tool, "--test", "grep -q math.sin $1", status=2).stderr


def test_only_flags_that_the_tool_knows_are_used():
    Path("in.mlir").write_text(build_op_chain(3000))
    body = f'case "$*" in *skip-regions*) echo Unknown; exit 1 ;; esac; {resolve_native("iree-opt")} "$@" | grep -v skip-regions; exit $PIPESTATUS'
    run_mreduce("in.mlir", "--opt", write_script("old-opt", body), "--test", "grep -q math.sin $1")
    assert count_ops("in.reduced.mlir") == 3
