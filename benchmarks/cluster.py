"""The speed-up with -j and with Dask on loopback. The test sleeps, so two cores can act as 16."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import dask
import distributed
from common import MREDUCE, build_op_chain, print_table, run_timed, write_script

BUGS = [f"math.{name}" for name in ("sin", "cos", "tan", "log", "erf", "ceil", "floor", "sqrt")]
FILES = 96  # a third of them fail
SLEEP = "sleep 2"
SETTINGS = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.ERROR,
}


# Or the idle workers' own monitoring would use up most of two cores.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
}
dask.config.set(QUIET)


def measure_rows(directory: Path) -> Iterator[list[object]]:
    (directory / "input.mlir").write_text(build_op_chain(400, BUGS[:2]))
    both = " && ".join(f'grep -q {bug} "$1"' for bug in BUGS[:2])
    test = write_script(directory / "test.sh", f"{SLEEP}; {both}")
    (directory / "zoo").mkdir()
    for number in range(FILES):
        needles = [] if number % 3 else [BUGS[number // 3 % len(BUGS)]]
        (directory / "zoo" / f"{number}.mlir").write_text(build_op_chain(8 + number, needles))
    find = f"""op=$(grep -oE -m1 '{"|".join(BUGS)}' "$1") || exit 0"""
    compiler = write_script(
        directory / "compile.sh", f'sleep 0.5; {find}\necho "error: no $op"; exit 1'
    )
    alone: list[float] = []
    for worker_count in (1, 4, 16):
        with distributed.LocalCluster(n_workers=worker_count, **SETTINGS) as cluster:
            common = ["--scheduler", cluster.scheduler_address]
            reduction = ["input.mlir", *common, "-o", f"{worker_count}.mlir", "--test", test]
            triage = ["triage", "zoo", *common, "-o", f"out{worker_count}", "--", compiler]
            seconds = [run_timed([*MREDUCE, *job], directory) for job in (reduction, triage)]
        local = ["input.mlir", "-j", worker_count, "-o", "local.mlir", "--test", test]
        seconds.insert(0, run_timed([*MREDUCE, *local], directory))
        results = {(directory / f"{name}.mlir").read_text() for name in (1, worker_count, "local")}
        assert len(results) == 1
        assert len(list(directory.glob(f"out{worker_count}/*/reproducer.mlir"))) == len(BUGS)
        alone = alone or seconds
        pairs = zip(seconds, alone, strict=True)
        yield [worker_count, *(f"{now:.0f} s ({first / now:.1f}x)" for now, first in pairs)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ["Workers", "Reduction, -j", "Reduction, Dask", "Triage, Dask"],
            measure_rows(Path(name)),
        )
