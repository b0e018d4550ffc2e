"""Reads `--input` and `--expected`, in all the spellings of `iree-run-module`."""

import contextlib
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes
import numpy as np

from interestingness import UsageError
from interestingness.failures.numeric import Array, Tensor
from reducer.ir import shapes
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.tensors import DTYPES

MAX_ELEMENTS = 1 << 33
_LITERAL = re.compile(r"&?((?:\d+x)*)([a-z][\w<>]*)(?:=(.*))?", re.DOTALL)
_NULL = ("(null)", "(ignored)")
_RUNNER_TYPE_NAMES = {"cf64": "complex<f32>", "cf128": "complex<f64>", "c64": "complex<f32>"}
_DEMOTIONS = {("float32", "float64"), ("int32", "int64")}


def read_and_validate_tensors(
    specs: Sequence[str], types: Sequence[str], flag: str, role: str
) -> list[Tensor]:
    """Reads the tensors for these types. `role` is "argument" or "result", for messages."""
    parsed = parse_tensor_specs(specs, flag)
    if len(parsed) < len(types):  # the runner would want `*` for a file that holds several
        parsed = parse_tensor_specs([re.sub("^@", "*", spec) for spec in specs], flag)
    if len(parsed) != len(types):
        raise UsageError(
            f"the function has {len(types)} {role}s ({', '.join(types)}), and {flag} gave "
            f"{len(parsed)}. Give one for each, in order."
        )
    pairs = enumerate(zip(parsed, types, strict=True))
    return [
        _validate_and_convert_tensor(*pair, type, flag, f"{role} {index}")
        for index, (pair, type) in pairs
    ]


def list_tensor_spec_paths(specs: Sequence[str]) -> list[Path]:
    return [Path(re.sub(r"^([^=]*=)?[@+*]", "", spec)) for spec in specs]


def parse_tensor_specs(specs: Sequence[str], flag: str) -> list[tuple[str, Tensor]]:
    """Returns each tensor, paired with the value of the flag that gave it."""
    parsed = []
    with contextlib.ExitStack() as stack:
        reader = _Reader(stack)
        for spec in specs:
            try:
                parsed += [(spec, tensor) for tensor in reader.read_tensor_spec(spec)]
            except (OSError, ValueError, EOFError, OverflowError, MemoryError) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                if "pickle" in str(reason):
                    reason = "it is no .npy file of numbers, and pickles are never loaded"
                raise UsageError(
                    f"cannot read {flag} {spec[:80]!r}: {reason}. The forms are @FILE.npy from "
                    "numpy.save, 2x4xf32=@FILE.bin and 2x4xf32=1."
                ) from None
    return parsed


class _Reader:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._files: dict[str, io.BufferedReader] = {}

    def _open_file(self, marked: str) -> io.BufferedReader:
        """Opens a file. `@` starts at its beginning, and `+` and `*` go on after the last read."""
        if marked[0] == "@" or marked[1:] not in self._files:
            self._files[marked[1:]] = self._stack.enter_context(open(marked[1:], "rb"))  # noqa: SIM115
        return self._files[marked[1:]]

    def read_tensor_spec(self, spec: str) -> list[Tensor]:
        literal = _LITERAL.fullmatch(spec)
        element = literal and _RUNNER_TYPE_NAMES.get(literal[2], literal[2])
        if literal and element in DTYPES:
            return [
                self._read_tensor_literal(
                    tuple(map(int, literal[1].split("x")[:-1])), element, literal[3]
                )
            ]
        if spec in _NULL:
            return [Tensor(np.zeros(0), "")]
        if spec[:1] not in ("@", "*") and not spec.endswith(".npy"):
            return [Tensor(np.array(_parse_number(spec)), "")]
        file = self._open_file(spec if spec[0] in "@+*" else f"@{spec}")
        arrays = [_read_next_npy_tensor(file)]
        while spec[0] == "*" and file.peek(1):
            arrays.append(_read_next_npy_tensor(file))
        return arrays

    def _read_tensor_literal(
        self, shape: tuple[int, ...], element: str, values: str | None
    ) -> Tensor:
        count = math.prod(shape)
        if count > MAX_ELEMENTS:
            raise ValueError(f"element count {count:,} exceeds the limit of {MAX_ELEMENTS:,}")
        flat: Array
        if values and re.match(r"@|\+[^\d.]|\+\.+/", values):
            width = np.dtype(tensors.NARROW.get(element, DTYPES[element])).itemsize
            flat = tensors.array_from_bytes(self._open_file(values).read(count * width), element)
        else:
            numbers = [_parse_number(token) for token in re.findall(r"[^\s,\[\]]+", values or "0")]
            is_float = np.dtype(DTYPES[element]).kind in "fc"
            if not is_float and not all(isinstance(number, int) for number in numbers):
                raise ValueError(f"{element} takes whole numbers")
            flat = np.array(
                numbers if is_float else [n % 2**64 for n in numbers],
                float if is_float else np.uint64,
            )
            flat = np.repeat(flat, count) if len(numbers) == 1 else flat
        if flat.size != count:
            raise ValueError(f"it has {flat.size} elements, and its shape needs {count}")
        return tensors.cast_array_to_tensor(flat.reshape(shape), element)


def _parse_number(token: str) -> int | float:
    if re.fullmatch(r"[-+]?(0[xX][0-9a-fA-F]+|\d+)", token):
        return int(token, 16 if "x" in token.lower() else 10)
    return float.fromhex(token) if "x" in token.lower() else float(token)


def _read_next_npy_tensor(file: io.BufferedReader) -> Tensor:
    if not file.peek(1):
        raise ValueError("it holds no further array")
    if not file.peek(1).startswith(b"\x93"):
        raise ValueError("it is no .npy file")
    array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.kind == "V" and array.itemsize == 2:  # how ml_dtypes saves bfloat16
        return tensors.cast_array_to_tensor(array.view(ml_dtypes.bfloat16), "bf16")
    if array.dtype.kind not in "biufc":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    return Tensor(array.astype(array.dtype.newbyteorder("=")), "")


def _validate_and_convert_tensor(
    spec: str, tensor: Tensor, type: str, flag: str, role: str
) -> Tensor:
    if tensors.is_runtime_handle_type(type) and role.startswith("argument"):
        return Tensor(np.zeros(0), spec)
    shape, element = tensors.require_shape_and_element_type(type, role)
    array, expected_dtype = tensor.array, np.dtype(DTYPES[element])
    fits = len(shape) == array.ndim and all(
        size in (None, actual) for size, actual in zip(shape, array.shape, strict=False)
    )
    is_same_type = (
        array.dtype == expected_dtype
        or (array.dtype.name, expected_dtype.name) in _DEMOTIONS
        or (
            {array.dtype.kind, expected_dtype.kind} <= set("biu")
            and array.itemsize == expected_dtype.itemsize
        )
    )
    if not fits or not (
        is_same_type or role.startswith("result") or not shapes.parse_shaped_type(type)
    ):
        actual = "x".join([*map(str, array.shape), tensor.element_type or str(array.dtype)])
        raise UsageError(
            f"{flag} {spec[:80]!r} is {actual}, but {role} is {type}. Give that shape and type."
        )
    return (
        tensors.to_result_tensor(array, type)
        if element not in tensors.NARROW
        else tensors.cast_array_to_tensor(array, element)
    )
