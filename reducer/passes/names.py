"""Gives symbols and resources plain names."""

import itertools
import re
import string
from collections.abc import Collection, Iterator
from functools import partial

from reducer.edits.draft import Draft, Edit
from reducer.ir import Program, syntax
from reducer.ir.printer import DIALECT_RESOURCES

MAX_SHORT_NAME_LENGTH = 3  # A name that is no longer than this is left alone.


def shorten_symbol_and_resource_names(program: Program) -> Iterator[Edit]:
    """Replace the model's own names with `@f`, `@g` and so on."""
    return iter_rename_edits(program, kept_names=())


def iter_rename_edits(program: Program, kept_names: Collection[str | None]) -> Iterator[Edit]:
    # Symbols of the same name, such as an export and its function, are renamed together.
    symbols = list(dict.fromkeys(op.symbol for op in program.ops if op.symbol))
    resources = program.resources.get(DIALECT_RESOURCES, {}).get("builtin", {})
    letters = itertools.chain(string.ascii_lowercase[5:], (f"f{n}" for n in itertools.count()))
    free = itertools.filterfalse({*symbols, *resources}.__contains__, letters)
    for name in symbols:
        # Runners and scripts look for @main, and tools for identifiers such as @__transform_main.
        # A name with a number in it is generated, and may spell a type that has since shrunk.
        is_reserved = name == "main" or re.fullmatch(r"__[A-Za-z_]+", name)
        if not is_reserved and len(name) > MAX_SHORT_NAME_LENGTH and name not in kept_names:
            yield partial(_rename_symbol, old=name, new=next(free))
    for op in program.find_ops_with_attribute_substring("dense_resource"):
        for name in syntax.RESOURCE_USE.findall(" ".join(op.all_attributes.values())):
            if name in resources and len(name) > MAX_SHORT_NAME_LENGTH:
                yield partial(_rename_resource, old=name, new=next(free))


def _rename_symbol(draft: Draft, old: str, new: str) -> None:
    if draft.keeps_signatures:
        return
    for op in draft.root.walk():
        if op.symbol == old:
            op.set("sym_name", f'"{new}"')
        for key, value in op.all_attributes.items():
            if "@" in value:
                op.set(key, syntax.rename_symbols(value, {old: new}))


def _rename_resource(draft: Draft, old: str, new: str) -> None:
    groups = draft.resources[DIALECT_RESOURCES]
    if old not in groups["builtin"]:  # Several ops use it, and an earlier edit has renamed it.
        return
    renamed = {new if name == old else name: data for name, data in groups["builtin"].items()}
    draft.resources = {**draft.resources, DIALECT_RESOURCES: {**groups, "builtin": renamed}}
    for op in draft.root.walk():
        for key, value in op.all_attributes.items():
            if f"dense_resource<{old}>" in value:
                op.set(key, value.replace(f"dense_resource<{old}>", f"dense_resource<{new}>"))
