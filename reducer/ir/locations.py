"""Reads an op's `loc(...)` to tell where in the user's source the op came from."""

import re

from reducer.ir import syntax
from reducer.ir.nodes import Op, Program

_NAME = re.compile(rf"loc\(({syntax.STRING})\)")
_LOCATION_OR_ALIAS = re.compile(rf"({syntax.STRING}):(\d+)|(#[\w$]+)")


def get_source_location(op: Op, program: Program, input_name: str) -> str | None:
    """The `file:line` of the op's innermost call site, or the node name in `loc("name")`.

    Tools get the input on standard input, so the file `<stdin>` is reported as `input_name`.
    """
    if named := _NAME.fullmatch(program.aliases.get(op.location, f"loc({op.location})")):
        return syntax.unquote(named[1]) or None
    pending, visited = [op.location], set()
    while pending:
        inner: list[str] = []
        for file, line, alias in _LOCATION_OR_ALIAS.findall(pending.pop()):
            if file and not inner:
                name = syntax.unquote(file)
                return f"{input_name if name in ('<stdin>', '-') else name}:{line}"
            if alias and alias not in visited:
                visited.add(alias)
                inner.append(program.aliases.get(alias, ""))
            elif file:
                inner.append(f"{file}:{line}")
        pending += reversed(inner)
    return None
