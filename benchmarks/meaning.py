"""Reduces chunks of other people's lit tests, and counts results that are no longer the same bug.

    python benchmarks/meaning.py TORCH-MLIR-CHECKOUT IREE-CHECKOUT OLD-IREE-COMPILE [KEEP]

A chunk counts if a good command takes it and a bad one does not. A result is wrong if the good
command fails on it too, or if PyTorch cannot run an op that it ran in the chunk.
"""

import collections
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import resolve_native

import reducer
from reducer.dialects.op_checker import OpChecker
from reducer.ir import parser
from reducer.session.framework_client import FrameworkClient

Command = list[str]
TO_LINALG, TO_TOSA = (
    [resolve_native("torch-mlir-opt"), f"--torch-backend-to-{name}-backend-pipeline"]
    for name in ("linalg-on-tensors", "tosa")
)


def iter_chunks(directory: Path) -> list[str]:
    texts = (
        re.sub(r"(?m)^\s*// *(CHECK|RUN).*", "", p.read_text())
        for p in sorted(directory.rglob("*.mlir"))
    )
    all_chunks = [
        chunk for text in texts for chunk in text.split("// -----") if "func.func" in chunk
    ]
    return random.Random(0).sample(all_chunks, len(all_chunks))


FRAMEWORKS = FrameworkClient(os.environ, threading.Event())


def run(command: Command, text: str) -> subprocess.CompletedProcess[str]:
    argv = [*command, "-", "-o", "-"]
    return subprocess.run(argv, input=text, capture_output=True, text=True, errors="replace")


def list_violations(text: str) -> int:
    generic = run([resolve_native("iree-opt"), "--mlir-print-op-generic"], text).stdout
    return len(OpChecker(None, FRAMEWORKS).list_violations(parser.parse(generic)))


def reduce_chunk(text: str, good: Command, bad: Command, reader: str) -> tuple[str, str]:
    if (
        any(run(command, text).returncode for command in ([reader], good))
        or not run(bad, text).returncode
    ):
        return "", ""
    with tempfile.TemporaryDirectory() as directory:
        source, result = Path(directory, "in.mlir"), Path(directory, "out.mlir")
        source.write_text(text)
        try:
            reducer.reduce(source, [*bad, "{}", "-o", "/dev/null"], output=result, jobs=1)
        except reducer.MreduceError as error:
            return "refused", f"{error}\n{text}"
        small = result.read_text()
    is_wrong = run(good, small).returncode or list_violations(small) > list_violations(text)
    return "wrong" if is_wrong else "right", f"{text}\n// -----\n{small}"


def main(torch_mlir: Path, iree: Path, old: Path, keep: Path | None = None) -> None:
    def create_iree_commands(*flags: str) -> tuple[Command, Command, str]:
        return (
            [resolve_native("iree-compile"), *flags],
            [str(old), *flags],
            str(old.with_name("iree-opt")),
        )

    tests = torch_mlir / "test/Conversion"
    sets = {
        "torch: linalg, not TOSA": (tests / "TorchToLinalg", 45, TO_LINALG, TO_TOSA, TO_TOSA[0]),
        "torch: TOSA, not linalg": (tests / "TorchToTosa", 15, TO_TOSA, TO_LINALG, TO_TOSA[0]),
        "ONNX: new IREE, not old": (
            tests / "TorchOnnxToTorch",
            30,
            *create_iree_commands("--compile-to=input"),
        ),
        "IREE: new, not old": (
            iree / "compiler/plugins/input",
            20,
            *create_iree_commands("--compile-to=input"),
        ),
    }
    with ProcessPoolExecutor(2) as pool:
        for name, (directory, case_count, *commands) in sets.items():
            outcomes = pool.map(
                reduce_chunk, iter_chunks(directory), *map(itertools.repeat, commands)
            )
            results = list(itertools.islice((entry for entry in outcomes if entry[0]), case_count))
            outcomes.close()
            print(name, dict(collections.Counter(verdict for verdict, _ in results)), flush=True)
            for index, (verdict, text) in enumerate(results if keep else ()):
                (keep / f"{verdict}-{directory.name}-{index}.mlir").write_text(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
