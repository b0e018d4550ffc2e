"""Fills in the CHECK lines of chunks of a project's lit tests, and has FileCheck run them.

python benchmarks/checks.py CHECKOUT [COUNT]
"""

import collections
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import MREDUCE, resolve_native


def iter_chunks(checkout: Path) -> Iterator[tuple[str, str, str]]:
    """The tool, its flags and the text, from files with one plain RUN line."""
    for path in sorted(checkout.rglob("*.mlir")):
        text = path.read_text(errors="replace")
        line = re.sub(r"\\\n// RUN:", " ", text)
        runs = re.findall(r"// RUN: *(.*)", line)
        run = re.fullmatch(r"([\w-]+-opt) ([^|<]*)\| *FileCheck %s *", "\n".join(runs))
        if run and not re.search(r"%[^s]", run[2]):
            body = re.sub(r"// RUN:.*", "", line)
            yield from ((run[1], run[2], chunk) for chunk in body.split("// -----") if "{" in chunk)


def check_chunk(chunk: tuple[str, str, str]) -> str:
    tool, flags, text = chunk
    with tempfile.TemporaryDirectory() as directory:
        test, filled = Path(directory, "test.mlir"), Path(directory, "filled.mlir")
        test.write_text(f"// RUN: {tool} {flags} | FileCheck %s\n{text}")
        line = f"{resolve_native(tool)} {flags}".replace("%s", '"$1"')
        original = subprocess.run(
            ["bash", "-c", line, "", test], capture_output=True, cwd=directory
        )
        if original.returncode or not original.stdout.strip(b"module {}\n"):
            return "left out: this build fails on it, or prints nothing"
        subprocess.run([*MREDUCE, "checks", test, "-o", filled], cwd=directory)
        line += ' | FileCheck "$1" --enable-var-scope'
        checked = subprocess.run(["bash", "-c", line, "", filled], capture_output=True, text=True)
        print(checked.stderr[:1500], end="", file=sys.stderr)
        return "rejected" if checked.returncode else "passed"


if __name__ == "__main__":
    found = list(iter_chunks(Path(sys.argv[1])))
    sample = random.Random(0).sample(found, int(sys.argv[2]) if sys.argv[2:] else 200)
    with ThreadPoolExecutor(2) as pool:
        print(dict(collections.Counter(pool.map(check_chunk, sample))))
