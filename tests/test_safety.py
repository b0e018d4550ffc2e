"""The user's files stay as they are, and a test sees them as it does directly."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from interestingness.execution import memory

from support import ILLEGAL_PROGRAM, build_op_chain, count_ops, load_json, run, run_mreduce, start_mreduce, wait_until, write_script

GREP = "grep -q math.sin $1"


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and "reduced" not in path.name}


@pytest.fixture
def source():
    Path("in.mlir").write_text(build_op_chain(6))


def test_no_relative_path_within_the_working_directory_reaches_a_real_file(source, tmp_path):
    Path("a/b/c").mkdir(parents=True)
    for name in ("large.bin", "gone.txt", "a/b/c/deep.txt"):
        Path(name).write_bytes(bytes(2 << 20))
    Path("link").symlink_to("large.bin")
    # No name stands in the script as a word. Each run checks that the one before it has left no trace.
    vandal = 'for f in * */*/*/*; do [ -f "$f" ] && [ "$f" != test.sh ] && echo x >> "$f"; done; rm -rf gone* a*; ln -s / a; mkdir gone.txt'
    intact = "cmp a/b/c/deep.txt lar*.bin && cmp gone* link && test $(wc -c < link) = 2097152 || exit 1"
    test = write_script("test.sh", f'grep -q math.sin "$1"; s=$?; {intact}\n{vandal}; exit $s')
    before = snapshot_directory(tmp_path)
    assert "flaky" not in run_mreduce("in.mlir", "--test", test).stderr
    assert count_ops("in.reduced.mlir") == 3
    assert snapshot_directory(tmp_path) == before


@pytest.mark.slow
def test_script_sees_the_same_files_as_when_run_directly(source, tmp_path):
    Path("many").mkdir()
    for number in range(10_000):
        Path(f"many/{number}").touch()
    for name in ("golden.txt", tmp_path / "golden.txt", "../above.txt"):
        Path(name).write_text("math.sin\n")
    with open("weights.bin", "wb") as file:
        file.truncate(1 << 30)
    shutil.copy(shutil.which("grep"), "my-grep")
    files = 'test -e many/$((9000 + 999)) -a -s weig*.bin && cmp "$2" "$4" && cmp "$2" ../abo*.txt'
    test = write_script("test.sh", f'{files} && ./my-grep -qf "$2" "$5"')
    flags = f"--expected-output golden.txt --expected-output {tmp_path}/golden.txt"
    run_mreduce("in.mlir", "--passes", "cut", "--test", f"{test} {flags}")
    assert count_ops("in.reduced.mlir") == 3


def test_the_output_of_a_compiler_is_private_in_a_directory_that_is_too_large_to_copy():
    Path("in.mlir").write_text(ILLEGAL_PROGRAM)
    Path("build").mkdir()
    Path("build/out.mlir").write_text("mine")
    with open("build/weights.bin", "wb") as file:
        file.truncate(1 << 30)
    run_mreduce("in.mlir", "--", "iree-opt", "{}", "--iree-verify-input-legality", "-o", "build/out.mlir")
    assert Path("build/out.mlir").read_text() == "mine"


def test_read_only_directory_does_not_affect_later_tests(source, scratch):
    # Root could write there anyway.
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    result = run(*drop, "mreduce", "in.mlir", "--test", f"mkdir cache && touch cache/x && chmod 0 cache && chmod 555 . && {GREP}")
    assert result.returncode == 0, result.stderr
    assert count_ops("in.reduced.mlir") == 3 and not os.listdir(scratch)


def test_outputs_replace_nothing_that_is_read():
    Path("in.mlir").write_text(build_op_chain(6))
    Path("pattern").write_text("math.sin")
    Path("out.source.mlir").write_text("mine")
    before = snapshot_directory(".")
    with open("in.mlir") as input:
        assert "is the input" in run_mreduce("-", "-o", "in.mlir", "--test", GREP, stdin=input, status=2).stderr
    assert "the test reads" in run_mreduce("in.mlir", "--json", "pattern", "--test", "grep -qf pattern $1", status=2).stderr
    assert "is not mreduce's" in run_mreduce("in.mlir", "-o", "out.mlir", "--isolate", "--", "iree-opt", "{}", status=2).stderr
    assert snapshot_directory(".") == before


def test_user_files_among_other_bugs_and_file_modes_are_preserved():
    Path("in.mlir").write_text(build_op_chain(12, ["math.sin", "math.cos"]))
    compiler = write_script("compile.sh", 'grep -q math.sin "$1" || exit 0\necho "error: cosine $(grep -o math.cos "$1")"; exit 1')
    Path("out.others").mkdir()
    Path("out.others/bug-1.mlir").write_text("mine")
    Path("out.mlir").touch(0o640)
    for _ in range(2):
        run_mreduce("in.mlir", "-o", "out.mlir", "--", compiler)
        assert sorted(os.listdir("out.others")) == ["bug-1.mlir", "bug-2.mlir"]
    assert Path("out.others/bug-1.mlir").read_text() == "mine" and stat.S_IMODE(os.stat("out.mlir").st_mode) == 0o640


@pytest.mark.usefixtures("each_platform")
def test_a_second_run_may_not_write_the_output_of_the_first(tmp_path):
    Path("in.mlir").write_text(build_op_chain(6))
    with start_mreduce("in.mlir", "--json", "out.json", "--test", f"touch {tmp_path}/started; sleep 600") as first:
        wait_until((tmp_path / "started").exists)
        for flags in ([], ["-o", "other.mlir", "--json", "out.json"]):
            assert "another mreduce is writing" in run_mreduce("in.mlir", *flags, "--test", GREP, status=2).stderr
        first.kill()
    run_mreduce("in.mlir", "--json", "out.json", "--test", GREP)
    assert load_json("out.json")["fixed_point"]


def test_largest_test_is_stopped_at_the_shared_memory_limit():
    pool = memory.MemoryPool(100)
    assert [pool.update_usage_and_check_stop(test, size) for test, size in ((1, 60), (2, 30), (3, 20), (1, 60))] == [
        False,
        False,
        False,
        True,
    ]
    pool.remove_process(1)
    assert not pool.update_usage_and_check_stop(2, 70)
