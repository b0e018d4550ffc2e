"""Parses and prints each valid chunk of a checkout's lit tests: round_trip.py iree-opt DIRECTORY"""

import collections
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import resolve_native

from reducer.ir import parser, printer
from reducer.ir.syntax import ParseError


def to_generic(tool: str, text: str) -> str | None:
    argv = [tool, "--allow-unregistered-dialect", "--mlir-print-op-generic"]
    result = subprocess.run(argv, input=text, capture_output=True, text=True, errors="replace")
    return None if result.returncode else result.stdout


def check_chunk(tool: str, chunk: str) -> str:
    before = to_generic(tool, chunk)
    if before is None:
        return "invalid"
    try:
        after = to_generic(tool, printer.to_text(parser.parse(before)))
    except ParseError:
        return "refused"
    if after == before:
        return "unchanged"
    return "changed by the tool itself" if to_generic(tool, before) != before else "changed"


def main(tool: str, directory: str) -> None:
    texts = (path.read_text(errors="replace") for path in sorted(Path(directory).rglob("*.mlir")))
    chunks = [chunk for text in texts for chunk in re.split(r"(?m)^// -----\s*$", text)]
    with ThreadPoolExecutor() as pool:
        print(
            dict(
                collections.Counter(
                    pool.map(check_chunk, [resolve_native(tool)] * len(chunks), chunks)
                )
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
