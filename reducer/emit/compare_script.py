"""Compares results as mreduce does, with nothing but Python. Each repro.sh holds a copy.

Arguments, for each result: its file, the expected .npy or `finite`, atol and rtol. A raw file is
named after its element type. Exits with 3 if a result is wrong.
"""

import ast
import cmath
import re
import struct
import sys
from pathlib import Path

_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)(?![\w.])", re.IGNORECASE)
# What a runner prints around the values, and what differs from run to run.
_NON_VALUE_TEXT = re.compile(
    r"(?m)^.*base@ = .*data =|^result\[\d+\]: hal.*|^result\S*|^EXEC .*|\b(\d+x)*[a-z]+\d+="
)
_CODES = {"f2": "e", "f4": "f", "f8": "d", "c8": "f", "c16": "d", "b1": "?"}


def find_printed_numbers(output: str) -> "list[str]":
    return _NUMBER.findall(_NON_VALUE_TEXT.sub(" ", output))


def decode_fp8(byte: int, name: str) -> float:
    bits, is_uz = int(name[5]), name.endswith("UZ")
    top, ones = 127 >> bits, (1 << bits) - 1
    exponent, fraction, sign = byte >> bits & top, byte & ones, -1 if byte & 128 else 1
    if name == "f8E5M2" and exponent == top:
        return cmath.nan if fraction else sign * cmath.inf
    if byte == 128 if is_uz else byte & 127 == 127:
        return cmath.nan
    return (
        sign
        * (bool(exponent) + fraction / (ones + 1))
        * 2.0 ** (max(exponent, 1) - top // 2 - is_uz)
    )


def load_values_shape_and_dtype(path: str) -> "tuple[list[complex], object, str]":
    """The values, the shape if the file has one, and numpy's name of the type."""
    data, kind = Path(path).read_bytes(), path.rpartition(".")[2]
    if kind == "txt":
        numbers = find_printed_numbers(data.decode(errors="replace"))
        return [int(w) if w.lstrip("+-").isdigit() else float(w) for w in numbers], None, ""
    if kind == "bf16":
        return (
            [struct.unpack("<f", b"\0\0" + h)[0] for (h,) in struct.iter_unpack("2s", data)],
            None,
            "",
        )
    if kind != "npy":
        return [decode_fp8(byte, kind) for byte in data], None, ""
    end = data.index(b"\n", 10) + 1
    header = ast.literal_eval(data[data.index(b"{", 10) : end].decode())
    type = header["descr"][1:]
    code = _CODES.get(type) or (" bh i   q" if type[0] == "i" else " BH I   Q")[int(type[1:])]
    values = [value for (value,) in struct.iter_unpack(f"<{code}", data[end:])]
    return (
        list(map(complex, values[::2], values[1::2])) if type[0] == "c" else values,
        header["shape"],
        type,
    )


def describe_mismatch(path: str, expected: str, atol: float, rtol: float) -> str:
    actual, shape, _ = load_values_shape_and_dtype(path)
    if expected == "finite":
        return next(
            (f"element {i} is {x}" for i, x in enumerate(actual) if not cmath.isfinite(x)), ""
        )
    expected_values, expected_shape, type = load_values_shape_and_dtype(expected)
    if len(actual) != len(expected_values) or shape not in (None, expected_shape):
        return f"its shape is {shape or len(actual)}, expected {expected_shape}"
    for index, (x, y) in enumerate(zip(actual, expected_values)):
        if type[0] in "ub" and isinstance(x, int):  # IREE has only signless integers
            x %= 256 ** int(type[1:])
        is_close = cmath.isfinite(x - y) and abs(x - y) <= atol + rtol * abs(y)
        if not (is_close or x == y or (cmath.isnan(x) and cmath.isnan(y))):
            return f"element {index} is {x}, expected {y}"
    return ""


if __name__ == "__main__":
    for number in range(len(sys.argv) // 4):
        file, right, absolute, relative = sys.argv[4 * number + 1 : 4 * number + 5]
        if text := describe_mismatch(file, right, float(absolute), float(relative)):
            print(f"[FAILED] result {number}: {text}")
            sys.exit(3)
    print("[SUCCESS] the results are right")
