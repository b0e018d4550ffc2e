"""A real crash under a flaky wrapper, and a real reduction that is killed again and again."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import MREDUCE, Case, run_timed, write_script

SEEDS, KILLS = 10, 20
CASE = Case.load("torch-int8-mm-segv")


def measure_flaky(directory: Path) -> list[int | None]:
    sizes = []
    for seed in range(SEEDS):
        toss = f"$(echo >> {directory}/{seed}; echo {seed} $(wc -l < {directory}/{seed}) | md5sum)"
        body = f"[[ {toss} == [0-7]* ]] || exit 0\nexec {CASE.shell()}"
        wrapper = write_script(directory / "wrapper.sh", body)
        run_timed([*MREDUCE, CASE.input, "-o", "flaky.mlir", "--", wrapper], directory)
        sizes.append(CASE.count_ops(directory / "flaky.mlir"))
    return sizes


def measure_killed(directory: Path) -> str:
    """Each reduction is killed and resumed until it ends, and then the next one starts."""
    scratch, out = directory / "scratch", directory / "out.mlir"
    scratch.mkdir()
    flags = [CASE.input, "--resume", "--", *CASE.command]
    seconds = run_timed([*MREDUCE, "-o", "unbroken.mlir", *flags], directory)
    moments, kills, runs = random.Random(0), 0, 0
    while kills < KILLS or out.exists():
        argv = ["env", f"TMPDIR={scratch}", *MREDUCE, "-o", out, *flags]
        child = subprocess.Popen(argv, cwd=directory, stderr=subprocess.DEVNULL)
        try:
            child.wait(moments.uniform(0.1, 0.8) * seconds if kills < KILLS else None)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
            kills += 1
            time.sleep(1)
            left = [p for p in psutil.process_iter(["environ"]) if str(scratch) in str(p.info)]
            if left or any(scratch.iterdir()) or (out.exists() and not CASE.count_ops(out)):
                sys.exit(f"kill {kills} left a process, scratch space or a wrong result")
            continue
        if child.returncode or out.read_text() != (directory / "unbroken.mlir").read_text():
            sys.exit("a resumed run ended differently")
        out.unlink()
        runs += 1
    return f"{kills} kills in {runs} reductions: nothing left behind, and each ended as if unbroken"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(measure_killed(Path(name)), flush=True)
        print(
            "steady:",
            CASE.count_ops(Path(name, "unbroken.mlir")),
            "ops; flaky:",
            measure_flaky(Path(name)),
        )
