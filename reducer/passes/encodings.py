"""Keeps the sizes that a tensor's encoding repeats consistent with its shape.

IREE's data tiling, for example, writes `iteration_sizes = [?, 512, 8192]` into each type.
"""

import re

from reducer.edits.draft import Draft, StaleEditError
from reducer.ir import Program, shapes
from reducer.ir.parser import ALIAS_USE

_SIZE_LIST = re.compile(r"(?:_sizes|_shape) = \[[\d?, ]*\]")
_NUMBER = re.compile(r"\b\d+\b")


def update_encoding_sizes(draft: Draft) -> None:
    """Call this once the draft's shapes have changed.

    It raises `StaleEditError` if a size in an encoding has changed in only some of the tensors.
    """
    encoded = {
        v.uid: v.type for v in draft.base.values if _parse_encoding_sizes(v.type, draft.base)
    }
    if not encoded:
        return
    current = Program(draft.root)
    repeated = set().union(*(_parse_encoding_sizes(type, draft.base) for type in encoded.values()))
    pairs = {
        (old, new)
        for value in current.values
        if value.uid in encoded
        for old, new in zip(
            *map(shapes.parse_dimension_sizes, (encoded[value.uid], value.type)), strict=False
        )
        if old in repeated
    }
    if len(dict(pairs)) < len(pairs):
        raise StaleEditError
    sizes = {str(old): str(new or "?") for old, new in pairs}

    def replace_sizes(text: str) -> str:
        def replace_sizes_in_list(match: re.Match[str]) -> str:
            return _NUMBER.sub(lambda size: sizes.get(size[0], size[0]), match[0])

        return _SIZE_LIST.sub(replace_sizes_in_list, text)

    draft.aliases = {name: replace_sizes(text) for name, text in draft.aliases.items()}
    for value in current.values:
        value.type = replace_sizes(value.type)
    for op in current.ops:
        for key, text in op.all_attributes.items():
            if "tensor<" in text and replace_sizes(text) != text:
                op.set(key, replace_sizes(text))


def _parse_encoding_sizes(type: str, program: Program) -> set[int]:
    if "#" not in type:
        return set()
    text = " ".join([type, *(program.aliases.get(name, "") for name in ALIAS_USE.findall(type))])
    return {int(size) for sizes in _SIZE_LIST.findall(text) for size in _NUMBER.findall(sizes)}
