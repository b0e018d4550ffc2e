"""mreduce's own time and memory, apart from the compiler's, as the input grows.

With arguments, it measures that one reduction: scaling.py model.mlir -- iree-compile {} ...
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from common import build_op_chain, print_table

# ru_maxrss would count the memory of this script too, which the child had until its exec.
MEASURED = """import atexit, json, os, re, sys
def report():
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(json.dumps([sum(os.times()[:2]), sum(os.times()[2:4]), int(peak) / 1024]))
atexit.register(report)
from reducer.cli.main import main
main()
"""
WEIGHTS, WEIGHT_BYTES = 50, 2 << 20  # twice as much in hex


def format_with_weights() -> Iterator[str]:
    type = f"tensor<{WEIGHT_BYTES // 4}xf32>"
    yield f"func.func @main(%v0: {type}) -> {type} {{\n"
    for i in range(WEIGHTS):
        op = "math.atan2" if i == WEIGHTS // 2 else "arith.addf"
        yield f"%w{i} = arith.constant dense_resource<w{i}> : {type}\n"
        yield f"%v{i + 1} = {op} %v{i}, %w{i} : {type}\n"
    yield f"return %v{WEIGHTS} : {type}\n}}\n{{-# dialect_resources: {{ builtin: {{\n"
    for i in range(WEIGHTS):
        data = random.Random(i).randbytes(WEIGHT_BYTES).hex().upper()
        yield f'{"," * bool(i)}w{i}: "0x04000000{data}"\n'
    yield "} } #-}\n"


def format_nested_calls(depth: int) -> str:
    head = "func.func {}@f{}(%x: f32) -> f32 {{\n%0 = {}\nreturn %0 : f32\n}}\n"
    calls = [f"func.call @f{n + 1}(%x) : (f32) -> f32" for n in range(depth)]
    bodies = enumerate([*calls, "math.sin %x : f32"])
    return "".join(head.format("private " * bool(n), n, body) for n, body in bodies)


def format_blocks(count: int) -> str:
    steps = (f"cf.br ^b{n}(%v{n} : f32)\n^b{n}(%v{n + 1}: f32):\n" for n in range(count))
    end = f"%r = math.sin %v{count} : f32\nreturn %r : f32"
    return f"func.func @main(%v0: f32) -> f32 {{\n{''.join(steps)}{end}\n}}\n"


def format_operands(count: int) -> str:
    values, type = [f"%v{n}" for n in range(count)], f"tensor<{count}xf32>"
    arguments = ", ".join(f"{value}: f32" for value in values)
    body = f"%r = tensor.from_elements {', '.join(values)} : {type}\nreturn %r : {type}"
    return f"func.func @main({arguments}) -> {type} {{\n{body}\n}}\n"


SHAPES = [
    (
        "A chain of {:,} ops",
        lambda length: build_op_chain(length, ["math.sin"]),
        (10**4, 10**5, 10**6),
    ),
    ("{:,} nested calls", format_nested_calls, (500, 5000)),
    ("{:,} blocks", format_blocks, (300, 3000)),
    ("{:,} operands", format_operands, (2000,)),
]


def measure(label: str, arguments: Sequence[str], directory: Path) -> list[object]:
    outputs = ["-o", f"{directory}/out.mlir", "--json", f"{directory}/out.json", "-j", "2"]
    start = time.monotonic()
    argv = [sys.executable, "-c", MEASURED, *outputs, *arguments]
    result = subprocess.run(argv, capture_output=True, text=True, check=True)
    seconds = time.monotonic() - start
    own_seconds, children, peak = json.loads(result.stdout)
    outcome = json.loads((directory / "out.json").read_text())
    share = f"{own_seconds:.1f} s ({own_seconds / (own_seconds + children):.0%})"
    ops = "{before:,} to {after}".format(**outcome["ops"])
    return [label, ops, outcome["tests"], f"{seconds:.1f} s", share, f"{peak:.0f} MiB"]


def measure_rows(directory: Path) -> Iterator[list[object]]:
    if sys.argv[1:]:
        yield measure(sys.argv[1], sys.argv[1:], directory)
        return
    path = directory / "input.mlir"
    for label, make, counts in SHAPES:
        for count in counts:
            path.write_text(make(count))
            test = "grep -qE 'math.sin|from_elements' $1"
            yield measure(label.format(count), [str(path), "--test", test], directory)
    with path.open("w") as file:
        file.writelines(format_with_weights())
    label = f"A file of {path.stat().st_size >> 20} MiB of weights"
    yield measure(label, [str(path), "--test", "grep -q math.atan2 $1"], directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ["Input", "Ops", "Tests", "Time", "Own CPU", "Own memory"], measure_rows(Path(name))
        )
