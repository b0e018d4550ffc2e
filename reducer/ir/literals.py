"""Converts between the elements of a `dense<...>` attribute and a numpy array."""

import re
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from reducer.ir import shapes

type Array = NDArray[Any]
DTYPES: dict[str, Any] = {
    "bf16": ml_dtypes.bfloat16, "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f16": np.float16, "f32": np.float32, "f64": np.float64, "i1": np.bool_, "index": np.int64,
    "complex<f32>": np.complex64, "complex<f64>": np.complex128,
    **{f"{sign}i{bits}": f"int{bits}" for sign in ("", "s") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip
_DENSE = re.compile(r"dense<(.*)> : (\w+<.*>)", re.DOTALL)


def parse_dense_attribute(attribute: str, max_elements: int | None = None) -> Array | None:
    """The elements of a `dense<...>` attribute, or None if they cannot be read.

    That is so if the data is in a resource or a file, has more than `max_elements` elements, or
    has a type that numpy cannot hold.
    """
    dense = _DENSE.fullmatch(attribute)
    shaped = shapes.parse_shaped_type(dense[2]) if dense else None
    if not dense or not shaped or shaped.element_count is None or shaped.element_type not in DTYPES:
        return None
    if (max_elements is not None and shaped.element_count > max_elements) or "~" in dense[1][:5]:
        return None
    if dense[1].startswith('"0x'):
        return decode_dense_bytes(bytes.fromhex(dense[1][3:-1]), shaped)
    dtype = np.dtype(DTYPES[shaped.element_type])
    sizes = [size or 0 for size in shaped.shape]
    part = np.dtype(f"float{4 * dtype.itemsize}") if dtype.kind == "c" else dtype
    tokens = re.findall(r"[^\s,\[\]()]+", dense[1])
    flat = np.array([parse_element_literal(token, part) for token in tokens], part).view(dtype)
    return np.full(sizes, flat[0]) if flat.size == 1 else flat.reshape(sizes)


def format_dense_integers(elements: Array, type: str) -> str:
    """Writes a `dense<...>` attribute. A splat is spelt as the opt tool would spell it."""
    first = elements.flat[0]
    numbers = first.item() if (elements == first).all() else elements.tolist()
    return f"dense<{str(numbers).lower()}> : {type}"


def decode_dense_bytes(data: bytes, shaped: shapes.ShapedType) -> Array:
    sizes = [size or 0 for size in shaped.shape]
    flat = np.frombuffer(data, DTYPES[shaped.element_type])
    if (
        shaped.element_type == "i1" and flat.size != shaped.element_count
    ):  # Older MLIR packs i1 into bits.
        flat = np.resize(np.unpackbits(flat.view(np.uint8), bitorder="little"), sizes) != 0
    return np.full(sizes, flat.flat[0]) if flat.size == 1 else flat.reshape(sizes)


def parse_element_literal(token: str, dtype: np.dtype[Any]) -> Any:
    """Parses one element. A float in hexadecimal, such as `0x7FC00000`, is a bit pattern."""
    if token in ("true", "false"):
        return token == "true"
    if token.startswith("0x") or dtype.kind in "iu":
        return np.array(int(token, 0) % 256**dtype.itemsize, f"uint{8 * dtype.itemsize}").view(
            dtype
        )
    return float(token)
