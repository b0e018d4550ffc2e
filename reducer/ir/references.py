"""Resolves symbol references to ops: `@a`, nested ones such as `@a::@b`, and inner symbols."""

import collections
import re
import weakref
from typing import NamedTuple

from reducer.ir import syntax
from reducer.ir.nodes import MODULE, Op, Program

INNER_SYMBOL = "inner_sym"
_NAME = rf"@(?:{syntax.STRING}|[\w$.-]+)"
_PATH = re.compile(rf"{syntax.STRING}|({_NAME}(?:::{_NAME})*)")


class Reference(NamedTuple):
    user: Op
    key: str  # The attribute that holds the reference, or "" if the reference is implicit.
    target: Op


_cached_references: weakref.WeakKeyDictionary[Program, list[Reference]] = (
    weakref.WeakKeyDictionary()
)


def list_references(program: Program) -> list[Reference]:
    """The program's symbol references that resolve.

    An export, such as `hal.executable.export`, and the function of the same name refer to each
    other implicitly.
    """
    if program not in _cached_references:
        _cached_references[program] = _resolve_references(program)
    return _cached_references[program]


def _list_defined_symbols(op: Op) -> list[str]:
    if symbol := op.symbol:
        return [symbol]
    return syntax.parse_symbol_references(inner) if (inner := op.get(INNER_SYMBOL)) else []


def _resolve_references(program: Program) -> list[Reference]:
    ops_by_name: dict[str, list[Op]] = collections.defaultdict(list)
    ops = program.ops_mentioning_symbols
    for op in ops:
        for name in _list_defined_symbols(op):
            ops_by_name[name].append(op)
    references = []
    for op in ops if ops_by_name else ():
        for key, value in op.all_attributes.items():
            for path in _PATH.findall(value) if "@" in value and key != INNER_SYMBOL else ():
                targets = (
                    _resolve_nested_symbol_reference(
                        op, syntax.parse_symbol_references(path), ops_by_name
                    )
                    if path
                    else []
                )
                references += [Reference(op, key, target) for target in targets]
    for same_name_ops in (ops for ops in ops_by_name.values() if len(ops) > 1):
        for export in (op for op in same_name_ops if op.parent and op.parent.name != MODULE):
            for code in same_name_ops:
                if (
                    code.parent
                    and code.parent.name == MODULE
                    and code.parent.parent is export.parent
                ):
                    references += [Reference(export, "", code), Reference(code, "", export)]
    return references


def _resolve_nested_symbol_reference(
    user: Op, path: list[str], ops_by_name: dict[str, list[Op]]
) -> list[Op]:
    """The ops that the names in `path` resolve to. For `@a::@b`, that is both `@a` and `@b`."""
    candidates = ops_by_name.get(path[0], [])
    nearest = (
        [op for op in candidates if op.parent is scope] for scope in (user, *user.iter_ancestors())
    )
    targets = level = next(filter(None, nearest), candidates)
    for name in path[1:]:
        level = [
            op for op in ops_by_name.get(name, []) if any(a in level for a in op.iter_ancestors())
        ]
        targets = [*targets, *level]
    return targets
