"""Describes how two programs or commands that were run differ.

An edit's name says only what it was meant to do. For example, dropping an axis may also drop the
only dynamic size, and that may be why the variant passes.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

from reducer.dialects import Trait, queries
from reducer.ir import Op, Program, Value, shapes
from reducer.ir.nodes import SIGNATURES

MAX_LISTED_CHANGES = 4
MAX_VALUE_LENGTH = 60  # of an attribute's value
_TOKEN = re.compile(r"\w+ = \[[^][]*\]|\([^()]*\)|[^\s,<>{}()]+")


@dataclass(frozen=True)
class Change:
    old: str
    new: str = ""  # It is empty if `old` is just gone.

    @override
    def __str__(self) -> str:
        if not self.old:
            return f"with {self.new}"
        return f"with {self.new} in place of {self.old}" if self.new else f"without {self.old}"


def format_changes(changes: Sequence[Change]) -> str:
    """For example, "without the op `math.log10`, and with `f32` in place of `f16`"."""
    phrases = list(map(str, changes[:MAX_LISTED_CHANGES]))
    if more := len(changes[MAX_LISTED_CHANGES:]):
        phrases.append(f"with {more} more {'change' if more == 1 else 'changes'}")
    return ", and ".join(phrases)


def diff_commands(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    removed = shlex.join(argument for argument in old if argument not in new)
    added = shlex.join(argument for argument in new if argument not in old)
    return [Change(removed and f"`{removed}`", added and f"`{added}`")] if removed or added else []


def diff_programs(old: Program, new: Program) -> list[Change]:
    """`new` must stem from `old` by edits, so that its ops have the same uids."""
    ops = {op.uid: op for op in new.ops}
    changes = list(_iter_op_removal_changes(old, new))
    type_changes = _diff_types(old, new)
    changes += type_changes
    for op in old.ops:
        if other := ops.get(op.uid):
            changes += _diff_attributes(op, other, bool(type_changes))
            changes += _diff_constant_integer_operands(op, other)
    for name, text in old.aliases.items():
        if not type_changes and text != new.aliases.get(name, text):
            changes.append(_diff_tokens(text, new.aliases[name], f" in `{name}`"))
    return list(dict.fromkeys(changes))


def _iter_op_removal_changes(old: Program, new: Program) -> Iterator[Change]:
    uids, labels = {op.uid for op in new.ops}, set(map(queries.get_label, new.ops))
    for op in filter(queries.is_compute_op, old.ops):
        if op.uid not in uids and op.parent and op.parent.uid in uids:
            label = queries.get_label(op)
            yield Change(f"{'one' if label in labels else 'the op'} `{label}`")


def _diff_types(old: Program, new: Program) -> list[Change]:
    types = {value.uid: value.type for value in new.values}
    pairs = dict.fromkeys((v.type, types[v.uid]) for v in old.values if v.uid in types)
    changed = [(before, after) for before, after in pairs if before != after]
    shaped = [
        (shapes.parse_shaped_type(before), shapes.parse_shaped_type(after))
        for before, after in changed
    ]
    # If an element type or some sizes have changed everywhere, that says it all.
    for before, after in {(a.element_type, b.element_type) for a, b in shaped if a and b}:
        if before != after and all(a.replace(before, after) == b for a, b in pairs):
            return [Change(f"the element type `{before}`", f"`{after}`")]
    both = (zip(*map(shapes.parse_dimension_sizes, pair), strict=False) for pair in changed)
    sizes = {
        before: after for size_pairs in both for before, after in size_pairs if before != after
    }
    if all(_replace_sizes(before, sizes) == after for before, after in pairs):
        return [
            Change(f"the size {before or '`?`'}", str(after or "`?`"))
            for before, after in sizes.items()
        ]
    return [Change(f"`{before}`", f"`{after}`") for before, after in changed]


def _replace_sizes(type: str, sizes: dict[int | None, int | None]) -> str:
    return shapes.map_shapes(type, lambda shape: tuple(sizes.get(size, size) for size in shape))


def _diff_attributes(old: Op, new: Op, are_types_changed: bool) -> Iterator[Change]:
    owner = f" of `{queries.get_label(old)}`"
    for key, before in old.all_attributes.items():
        after = new.get(key)
        is_data = queries.is_constant(old) and not queries.get_dialect(old).get_constant_integer(
            old
        )
        repeats_type = is_data or shapes.parse_shapes(before) or key.startswith("static_")
        follows_types = are_types_changed and repeats_type
        if after == before or key in SIGNATURES or (after is not None and follows_types):
            continue
        is_short = 0 < len(before) <= MAX_VALUE_LENGTH
        description = f"`{key} = {before}`" if is_short else f"`{key}`"
        if after is None:
            yield Change(f"the attribute {description}{owner}")
        elif is_short:
            yield Change(f"{description}{owner}", f"`{after}`")
        else:
            yield _diff_tokens(before, after, f" in {description}{owner}")


def _diff_tokens(before: str, after: str, suffix: str) -> Change:
    """Names only the tokens that differ, since such a text may be pages long."""
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    removed = " ".join(token for token in old if token not in new)[:MAX_VALUE_LENGTH]
    added = " ".join(token for token in new if token not in old)[:MAX_VALUE_LENGTH]
    return Change(f"`{removed or '...'}`{suffix}", added and f"`{added}`")


def _diff_constant_integer_operands(old: Op, new: Op) -> Iterator[Change]:
    if not queries.is_compute_op(old) or len(old.operands) != len(new.operands):
        return
    for index, pair in enumerate(zip(old.operands, new.operands, strict=True)):
        before, after = map(_format_known_integer, pair)
        if pair[0].uid != pair[1].uid and before and after and before != after:
            yield Change(f"{before} as operand {index} of `{queries.get_label(old)}`", after)


def _format_known_integer(value: Value) -> str:
    """The integer, or the list of integers, that the value is known to be. Otherwise it is ""."""
    if value.op and Trait.LIST in queries.get_traits(value.op):
        return f"[{', '.join(_format_known_integer(item) or '_' for item in value.op.operands)}]"
    number = queries.get_constant_integer(value)
    return "" if number is None else str(number)
