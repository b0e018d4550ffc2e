"""Shaped types: builtin tensors, memrefs and vectors, and torch tensors."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

type Shape = tuple[int | None, ...]  # None is a dynamic size
_SHAPE = re.compile(
    r"(?P<torch>tensor<\[)(?P<list>[\d?,]*)(?=\])"
    r"|(?P<builtin>\b(?:tensor|memref|vector)<)(?![\[*])(?P<prefix>(?:(?:\d+|\?)x)*)"
)
_TYPE = re.compile(
    r"(?P<kind>tensor|memref|vector)<(?:(?:\d+|\?)x)*(?P<element>[a-z!][\w.]*(?:<\w+>)?)(?P<more>.*)>"
    r"|(?P<torch>!torch\.v?tensor)<\[[\d?,]*\],(?P<dtype>[^,]+?)(?P<encoding>,.*)?>"
)
VALUE_TENSOR = "!torch.vtensor"


@dataclass(frozen=True)
class ShapedType:
    kind: str
    shape: Shape
    element_type: str
    is_plain: bool  # The type has no layout, encoding or memory space.

    @property
    def element_count(self) -> int | None:
        return compute_element_count(self.shape)


def compute_element_count(shape: Shape) -> int | None:
    return None if None in shape else math.prod(size or 0 for size in shape)


@functools.lru_cache(maxsize=1 << 16)
def parse_shaped_type(type: str) -> ShapedType | None:
    match = _TYPE.fullmatch(type)
    if not match:
        return None
    is_plain = not (match["more"] or match["encoding"])
    element = match["element"] or match["dtype"]
    return ShapedType(match["kind"] or match["torch"], parse_shapes(type)[0], element, is_plain)


@functools.lru_cache(maxsize=1 << 16)
def parse_shapes(text: str) -> tuple[Shape, ...]:
    return tuple(map(_parse_shape, _SHAPE.finditer(text)))


def _parse_shape(match: re.Match[str]) -> Shape:
    sizes = re.findall(r"\d+|\?", match["list"] or match["prefix"] or "")
    return tuple(None if size == "?" else int(size) for size in sizes)


def map_shapes(text: str, change: Callable[[Shape], Shape]) -> str:
    """Rewrites the shape of every shaped type in `text`."""

    def replace_shape(match: re.Match[str]) -> str:
        sizes = ["?" if size is None else str(size) for size in change(_parse_shape(match))]
        if match["torch"]:
            return match["torch"] + ",".join(sizes)
        return match["builtin"] + "".join(f"{size}x" for size in sizes)

    return _SHAPE.sub(replace_shape, text)


def with_shape(type: str, shape: Shape) -> str:
    return map_shapes(type, lambda _: shape)


def parse_dimension_sizes(text: str) -> list[int | None]:
    return [size for shape in parse_shapes(text) for size in shape]


def format_tensor_type(shape: Shape, element: str) -> str:
    return map_shapes(f"tensor<{element}>", lambda _: shape)


def is_float(element: str) -> bool:
    return bool(re.fullmatch(r"b?f\d+\w*|tf32", element))


def is_integer(element: str) -> bool:
    return bool(re.fullmatch(r"[su]?i\d+|index", element))
