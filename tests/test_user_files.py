"""A test script behaves as when it is run directly, and cannot cost the user the input."""

import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
from pathlib import Path

import pytest

from support import MREDUCE, build_op_chain, count_ops, list_processes_under, load_json, run, run_mreduce, wait_until, write_script

GREP = 'grep -q math.sin "$1"'


@pytest.fixture
def home(tmp_path):
    """The working directory is `work` in this one."""
    Path("in.mlir").write_text(build_op_chain(16))
    return tmp_path


def reduce_with(body, *flags):
    log = run_mreduce("in.mlir", "--passes", "cut", "-j", 4, "--test", write_script("test.sh", body), *flags).stderr
    assert "flaky" not in log and count_ops("in.reduced.mlir") == 3
    return log


SETUP = """set -e; mkdir -p src build board; cd src
git init -q; echo 1 > ops.td; git add ops.td; git -c user.name=u -c user.email=u@localhost commit -qm one
printf 'rule copy\\n  command = cp $in $out\\nbuild ops.inc: copy ../src/ops.td\\nbuild tool: copy ops.inc\\n' > ../build/build.ninja
ninja -C ../build; sleep 0.05; echo 2 > ops.td"""
USES_TOOLS = """set -e; cd {root}
until mkdir board/lock 2>/dev/null; do sleep 0.01; done; trap 'rmdir {root}/board/lock' EXIT
ninja -C build; git -C src status --short > board/status
flock board/gpu.lock sh -c 'echo in >> board/gpu; echo out >> board/gpu'
python3 -c 'import sqlite3; db = sqlite3.connect("runs.db"); db.execute("create table if not exists runs(n)"); db.execute("insert into runs values(1)"); db.commit()'
"""


def describe_state(root):
    """What the tools have left in `root`, apart from the number of runs."""
    entries = (root / "board/gpu").read_text().split()
    with sqlite3.connect(root / "runs.db") as database:
        (row_count,) = database.execute("select count(*) from runs").fetchone()
    return {
        "files": sorted(str(path.relative_to(root)) for path in root.rglob("*") if "objects" not in path.parts),
        "tool": (root / "build/tool").read_text(),
        "ninja": run("ninja", "-n", cwd=root / "build").stdout,
        "status": (root / "board/status").read_text(),
        "git accepts a change": run("git", "add", "ops.td", cwd=root / "src").returncode == 0,
        "each run is whole": entries == ["in", "out"] * row_count,
    }


@pytest.mark.skipif(not all(map(shutil.which, ("git", "ninja", "flock"))), reason="needs git, ninja and flock")
@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.slow
def test_git_ninja_flock_and_sqlite_leave_what_they_leave_when_run_directly(jobs, home):
    states = []
    for name in ("direct", "reduced"):
        (root := home / name).mkdir()
        run("bash", "-c", SETUP, cwd=root, check=True)
        test = write_script(f"{name}.sh", f'file=$(realpath "$1")\n{USES_TOOLS.format(root=root)}grep -q math.sin "$file"')
        if name == "direct":
            run(test, "in.mlir", check=True)
        else:
            run_mreduce("in.mlir", "--passes", "cut", "-j", jobs, "--test", test)
        states.append(describe_state(root))
    assert states[0] == states[1] and states[0]["tool"] == "2\n" and states[0]["each run is whole"]


def test_a_lock_and_a_socket_in_the_working_directory_are_the_real_ones(home):
    Path("run").mkdir()
    Path("run/gpu.lock").touch()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("run/board.sock")
        reduce_with(f"[ run/gpu.lock -ef {home}/work/run/gpu.lock -a run/board.sock -ef {home}/work/run/board.sock ] && {GREP}")


def test_an_empty_file_that_the_script_does_not_name_is_copied(home):
    Path("package").mkdir()
    Path("package/__init__.py").touch()
    reduce_with(f'for file in package/*; do echo written > "$file"; done; {GREP}')
    assert not Path("package/__init__.py").read_text()


def test_a_named_directory_that_is_too_large_to_copy_is_reported(home):
    Path("build").mkdir()
    for index in range(2001):
        Path("build", str(index)).touch()
    assert "linked and shared: build/" in reduce_with(f"[ -e build/0 ] && {GREP}")


@pytest.mark.parametrize("path", ["{home}/store/log", "../store/log", "link/log"])
def test_a_file_outside_the_working_directory_is_the_real_one(path, home):
    (home / "store").mkdir()
    Path("link").symlink_to(home / "store")
    log = reduce_with(f"echo tested >> {path.format(home=home)}; {GREP}", "--json", "out.json")
    assert len((home / "store/log").read_text().split()) >= load_json("out.json")["tests"] and "overlap" not in log


@pytest.mark.parametrize(
    "body",
    [
        'F={home}/scratch.txt; cat "$1" > $F',
        'F={home}/scratch.txt; rm -f $F; cat "$1" >> $F',
        'D={home}; F=$D/$(echo hctarcs | rev); cp "$1" $F',
        """F={home}/scratch.txt; trap 'rm -f $F' EXIT; cat "$1" > $F""",
        """F=$(echo {reversed} | rev)/scratch; trap 'rm -f $F' EXIT; cat "$1" > $F""",
    ],
    ids=["named", "recreated", "in a named directory", "named and removed", "computed and removed"],
)
@pytest.mark.slow
def test_runs_that_share_a_scratch_file_give_the_result_of_one_job(body, home):
    Path("in.mlir").write_text(build_op_chain(16, ["math.sin", "math.cos"]))
    test = write_script(
        "test.sh", f"{body.format(home=home, reversed=str(home)[::-1])}; sleep 0.15; grep -q math.sin $F && grep -q math.cos $F"
    )
    run_mreduce("in.mlir", "-o", "one.mlir", "--passes", "cut", "-j", 1, "--test", test)
    assert "no longer overlap" in run_mreduce("in.mlir", "-o", "four.mlir", "--passes", "cut", "-j", 4, "--test", test).stderr
    assert Path("four.mlir").read_text() == Path("one.mlir").read_text()


@pytest.mark.parametrize("write", ['cp "$1" $F', 'cp "$1" copy; mv copy $F', 'rm $F; cp "$1" $F; chmod 400 $F'])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_script_may_put_its_candidate_in_place_of_the_input(write, is_link, home):
    if is_link:
        Path("in.mlir").symlink_to(Path("in.mlir").rename(home / "real.mlir"))
    before = os.stat("in.mlir")
    reduce_with(f"F={home}/work/in.mlir; {write}; grep -q math.sin $F")
    after = os.stat("in.mlir")
    assert Path("in.mlir").read_text() == build_op_chain(16) and Path("in.mlir").is_symlink() == is_link
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def test_any_other_change_of_the_input_is_undone_and_saved(home):
    error = run_mreduce("in.mlir", "--test", write_script("test.sh", f"echo edit >> {home}/work/in.mlir; {GREP}"), status=2).stderr
    assert Path("in.mlir").read_text() == build_op_chain(16)
    assert Path(re.search(r"the changed file is '(.*)'", error)[1]).read_text() == f"{build_op_chain(16)}edit\n"


def test_the_input_survives_a_kill_in_the_middle_of_a_test(home, scratch):
    test = write_script("test.sh", f": > {home}/work/in.mlir; echo >> {home}/started; sleep 600")
    with subprocess.Popen([*MREDUCE, "in.mlir", "--test", test], stderr=subprocess.DEVNULL) as child:
        wait_until((home / "started").exists)
        assert not Path("in.mlir").read_text()
        child.send_signal(signal.SIGKILL)
    wait_until(lambda: not list_processes_under(scratch) and not os.listdir(scratch))
    assert Path("in.mlir").read_text() == build_op_chain(16)


def test_a_script_that_is_interrupted_may_release_its_lock(home):
    test = write_script("test.sh", f"trap 'rmdir {home}/lock' EXIT; mkdir {home}/lock; sleep 600")
    with subprocess.Popen([*MREDUCE, "in.mlir", "--test", test], stderr=subprocess.DEVNULL) as child:
        wait_until((home / "lock").exists)
        child.send_signal(signal.SIGINT)
    assert not (home / "lock").exists()


def test_file_with_the_name_of_the_input_is_unchanged(home):
    Path("model.mlir").write_text("golden")
    Path("out").mkdir()
    os.rename("in.mlir", "out/model.mlir")
    run_mreduce("out/model.mlir", "--test", write_script("test.sh", f"grep -q golden model.mlir && {GREP}"))
    assert count_ops("out/model.reduced.mlir") == 3


def test_relative_link_resolves_as_when_run_directly(home):
    Path("out").mkdir()
    Path("out/shell").symlink_to(os.path.relpath("/bin/sh", "out"))
    reduce_with(f'for link in o*/sh*; do test -e "$link" || exit 1; done; {GREP}')
