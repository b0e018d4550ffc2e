"""Size and time for mreduce and the other reducers.

Uses `mlir-reduce`, `cvise` and `shrinkray` from PATH, and `iree-reduce` from IREE's wheel.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from common import MREDUCE, Case, print_table, resolve_native, write_script

CASES = [
    "onnx-stft-legalize",
    "scf-while-stream-segv",
    "torch-index-i32-verifier",
    "torch-int8-mm-segv",
]
AS_TYPED = "mreduce"
REDUCERS = [AS_TYPED, "mreduce, script", "Shrink Ray", "C-Vise", "iree-reduce", "mlir-reduce"]
LEAST_LIMIT, LIMIT_IN_COMPILES = 30, 5
# The wheel has no executable for iree-reduce, only its entry point in the library.
IREE_REDUCE = """import ctypes, sys
library, *words = map(str.encode, sys.argv[1:])
sys.exit(ctypes.CDLL(library).ireeReduceRunMain(len(words), (ctypes.c_char_p * len(words))(*words)))
"""
_UNREADABLE = re.compile(r"unregistered dialect|[Dd]ialect .* not found|custom op .* is unknown")


@dataclass(frozen=True)
class PeerResult:
    seconds: float | None  # None if it was killed at the limit
    log: str


def list_launches(case: Case, work: Path, jobs: int) -> dict[str, list[str]]:
    """Each leaves its result in out.mlir, or else in input.mlir."""
    test = write_script(work / "test.sh", case.silent_test())
    inverse = write_script(work / "inverse.sh", f'! {test} "$1"')
    library = str(next(Path(resolve_native("iree-opt")).parent.glob("libIREECompiler.so*")))
    files = ["input.mlir", "-o", "out.mlir"]
    quiet = ["--ui=basic", "--no-history", "--formatter=none", "--memory-limit=0"]
    return {
        AS_TYPED: [*MREDUCE, *files, "-j", str(jobs), "--", *case.command],
        "mreduce, script": [*MREDUCE, *files, "-j", str(jobs), "--test", test],
        "Shrink Ray": ["shrinkray", *quiet, f"--parallelism={jobs}", test, "input.mlir"],
        "C-Vise": ["cvise", "--not-c", "--n", str(jobs), test, "input.mlir"],
        "iree-reduce": [sys.executable, "-c", IREE_REDUCE, library, "iree-reduce", test, *files],
        "mlir-reduce": ["mlir-reduce", *files, f"--reduction-tree=traversal-mode=0 test={inverse}"],
    }


def run(argv: list[str], work: Path, limit: float) -> PeerResult:
    env, start, seconds = {**os.environ, "TMPDIR": str(work)}, time.monotonic(), None
    with tempfile.TemporaryFile() as log:
        child = psutil.Popen(
            argv, cwd=work, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            child.wait(limit)
            seconds = time.monotonic() - start
        except psutil.TimeoutExpired:
            for process in [child, *child.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
            child.wait()
        log.seek(0)
        return PeerResult(seconds, log.read(1 << 16).decode(errors="replace"))


def measure_cell(case: Case, reducer: str, ops: int | None, unit: float, jobs: int) -> str:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        work, limit = Path(name), max(LEAST_LIMIT, LIMIT_IN_COMPILES * unit)
        shutil.copyfile(case.input, work / "input.mlir")
        argv = list_launches(case, work, jobs)[reducer]
        if not shutil.which(argv[0]):
            return "not installed"
        outcome = run(argv, work, limit)
        result = next(work / n for n in ("out.mlir", "input.mlir") if (work / n).exists())
        is_untouched = result.read_bytes() in (b"", case.input.read_bytes())
        if is_untouched and _UNREADABLE.search(outcome.log):
            return "cannot read"
        left = ops if is_untouched else case.count_ops(result)
    if left is None or left == ops:
        return "none removed" if left else "no valid result"
    if outcome.seconds is None:
        return f"{left:,} at the limit"
    return f"{left:,} in {outcome.seconds:.1f} s"


def measure_row(case: Case, reducers: list[str], jobs: int) -> list[object]:
    ops, unit = case.count_ops(case.input), case.one_compile()
    cells = (measure_cell(case, reducer, ops, unit, jobs) for reducer in reducers)
    return [case.name, f"{ops:,}", f"{unit:.1f} s", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", action="append", choices=REDUCERS, help="run only this reducer")
    parser.add_argument("--model", action="store_true", help="a whole one too; it is downloaded")
    options = parser.parse_args()
    reducers = options.only or REDUCERS
    with tempfile.TemporaryDirectory() as directory:
        models = [Case.load_whole_model(Path(directory))] if options.model else []
        rows = (
            measure_row(case, reducers, options.jobs) for case in [*map(Case.load, CASES), *models]
        )
        print_table(["Case", "Ops", "One compile", *reducers], rows)


if __name__ == "__main__":
    main()
