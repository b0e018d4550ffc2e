"""Passes for MLIR text that no opt tool can read.

They recognise only statements (one op each, with its regions) and SSA names.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from reducer.ir import syntax
from reducer.ir.syntax import STRING

type Change = tuple[int, int, str]  # a range of the text, and what replaces it
type Edit = list[Change]
_START = re.compile(
    r'[ \t]*(?:(%[^=:\n]*(?::\d+)? *)= *)?("?[a-z_]\w*\.[\w.]+|return\b|call\b|module\b)'
)
_NAME = re.compile(r"%[\w$.-]+(?:#\d+)?")
_BRACKET = re.compile(rf"{STRING}|//.*|([(){{}}\[\]])")
_ENDS_BLOCK = re.compile(r"(return|yield|terminator|condition|output|br)$")
_FUNCTION = re.compile(r"[^(\n]*@[^(\n]*\(")
_LOCATION = re.compile(r" loc\(.*")


@dataclass(eq=False)
class Statement:
    start: int
    end: int
    name: str
    results: list[str]
    parent: Statement | None
    children: list[Statement] = field(default_factory=list)
    # For a function, this is the range of the text between its parentheses.
    arguments: tuple[int, int] | None = None

    @property
    def function(self) -> Statement | None:
        return self.parent and (self.parent if self.parent.arguments else self.parent.function)


@functools.lru_cache(maxsize=2)
def parse_statements(text: str) -> list[Statement]:
    """Lists the statements in the order of the text.

    A line that starts no statement belongs to the innermost statement that is still open.
    """
    statements: list[Statement] = []
    brackets: list[str] = []
    pending: list[tuple[int, Statement]] = []  # Open statements, with their bracket depths.
    for line in re.finditer(r"[^\n]*\n?", text):
        head = _START.match(line.group()) if brackets[-1:] in ([], ["{"]) else None
        is_outer = line.group().lstrip()[:1] in ("}", "^", "#", "!", "")
        while pending and (head or is_outer) and pending[-1][0] >= len(brackets):
            pending.pop()
        if head:
            parent = pending[-1][1] if pending else None
            new = Statement(line.start(), 0, head[2], _NAME.findall(head[1] or ""), parent)
            if (
                not new.results
                and (function := _FUNCTION.match(line.group()))
                and "call" not in new.name
            ):
                new.arguments = _find_bracket_range(text, line.start() + function.end() - 1)
            if parent:
                parent.children.append(new)
            statements.append(new)
            pending.append((len(brackets), new))
        for bracket in filter(None, _BRACKET.findall(line.group())):
            if bracket in "({[":
                brackets.append(bracket)
            elif brackets:
                brackets.pop()
        for _, statement in pending:
            statement.end = line.end()
    return statements


def _find_bracket_range(text: str, opening: int) -> tuple[int, int] | None:
    try:
        return opening + 1, syntax.find_bracket_end(text, opening) - 1
    except syntax.ParseError:
        return None


def _find_result_uses(text: str, statement: Statement) -> list[re.Match[str]]:
    """The uses of the statement's results in the rest of the enclosing statement."""
    end = statement.parent.end if statement.parent else len(text)
    names = _NAME.finditer(text, statement.end, end) if statement.results else ()
    return [name for name in names if name.group().partition("#")[0] in statement.results]


def _iter_non_terminator_statements(text: str) -> Iterator[Statement]:
    return (
        entry
        for entry in parse_statements(text)
        if entry.function and not _ENDS_BLOCK.search(entry.name)
    )


def _is_function_referenced(text: str, function: Statement) -> bool:
    symbol = re.findall(r"@[\w$.-]+", text[function.start : function.end])[:1]
    return bool(symbol) and len(re.findall(rf"{re.escape(symbol[0])}(?![\w$.-])", text)) > 1


def _parse_operand_and_result_types(source: str) -> tuple[list[str], list[str]]:
    """The types that a statement spells out: those after its `:`, and those after `->` or `to`."""
    lines = [_LOCATION.sub("", line).rstrip(" {") for line in source.strip().split("\n")]
    line = lines[-1] if " : " in lines[-1] else lines[0]
    arrow = re.split(r" -> | to (?!%)", line)
    operand_types = arrow[0].rpartition(" : ")[2] if " : " in arrow[0] else ""
    result_types = arrow[-1].partition(" : ")[0] if len(arrow) > 1 else ""
    operand_types, result_types = (
        text[1:-1] if text[:1] == "(" else text for text in (operand_types, result_types)
    )
    return syntax.split_at_top_level_commas(operand_types), syntax.split_at_top_level_commas(
        result_types
    )


def _get_type_at_definition(text: str, statement: Statement, use: re.Match[str]) -> str | None:
    operand_types, result_types = _parse_operand_and_result_types(
        text[statement.start : statement.end]
    )
    name, _, number = use.group().partition("#")
    return next(
        iter((result_types or operand_types)[int(number or 0) + statement.results.index(name) :]),
        None,
    )


def _get_type_at_use(text: str, statement: Statement, use: re.Match[str]) -> str | None:
    user = [entry for entry in parse_statements(text) if entry.start <= use.start() < entry.end][-1]
    operand_types = _parse_operand_and_result_types(text[user.start : user.end])[0]
    index = len(_NAME.findall(text, user.start, use.start())) - len(user.results)
    return operand_types[min(index, len(operand_types) - 1)] if operand_types else None


def _iter_statement_cuts(
    text: str, get_type: Callable[[str, Statement, re.Match[str]], str | None]
) -> Iterator[Edit]:
    called = {
        entry
        for entry in parse_statements(text)
        if entry.arguments and _is_function_referenced(text, entry)
    }
    for statement in _iter_non_terminator_statements(text):
        uses = _find_result_uses(text, statement)
        function = statement.function
        if uses and function in called:  # Its callers would lack the new argument.
            continue
        first = {use.group(): use for use in reversed(uses)}
        types = {name: get_type(text, statement, use) for name, use in first.items()}
        if function and function.arguments and all(types.values()):
            # Sibling regions may define the same name, but each new argument needs its own.
            is_shared = any(
                text.count(f"{name} =", function.start, function.end) > 1 for name in first
            )
            suffix = f"_{statement.start}" if is_shared else ""
            names = {name: name.replace("#", "_") + suffix for name in first}
            end = function.arguments[1]
            edit = [(end, end, f", {names[name]}: {type}") for name, type in types.items()]
            edit += [(*use.span(), names[use.group()]) for use in uses]
            yield [(statement.start, statement.end, ""), *edit]


def cut_to_arguments_typed_by_definition(text: str) -> Iterator[Edit]:
    """Remove statements; their results become arguments, typed as at their definition."""
    return _iter_statement_cuts(text, _get_type_at_definition)


def cut_to_arguments_typed_by_use(text: str) -> Iterator[Edit]:
    """Remove statements; their results become arguments, typed as at their first use."""
    tried = set(map(tuple, cut_to_arguments_typed_by_definition(text)))
    return (
        edit for edit in _iter_statement_cuts(text, _get_type_at_use) if tuple(edit) not in tried
    )


def forward_operands(text: str) -> Iterator[Edit]:
    """Let the users of a statement read one of its operands instead."""
    for statement in _iter_non_terminator_statements(text):
        uses = _find_result_uses(text, statement)
        source = text[statement.start : statement.end]
        keeps_type = len(statement.results) == 1 and not _parse_operand_and_result_types(source)[1]
        for operand in dict.fromkeys(_NAME.findall(source)[1:]) if uses and keeps_type else ():
            yield [(statement.start, statement.end, ""), *((*u.span(), operand) for u in uses)]


def hoist_statement_bodies(text: str) -> Iterator[Edit]:
    """Replace a loop or a branch that has no results with its body."""
    for statement in _iter_non_terminator_statements(text):
        children = [child for child in statement.children if not _ENDS_BLOCK.search(child.name)]
        if children and not statement.results:
            inner = "".join(text[child.start : child.end] for child in children)
            yield [(statement.start, statement.end, inner)]


def _iter_arguments_with_usage(text: str, function: Statement) -> Iterator[tuple[int, str, bool]]:
    """Yields where each argument starts, its text, and whether the function uses it."""
    start, end = function.arguments or (0, 0)
    used = set(_NAME.findall(text, end, function.end))
    for argument in syntax.split_at_top_level_commas(text[start:end]):
        offset = text.index(argument, start)
        start = offset + len(argument)
        yield offset, argument, not used.isdisjoint(_NAME.findall(argument))


def drop_unused_text(text: str) -> Iterator[Edit]:
    """Remove the functions, arguments, comments and locations that nothing needs."""
    for function in (entry for entry in parse_statements(text) if entry.arguments):
        if _is_function_referenced(text, function):
            continue
        if sum(entry.arguments is not None for entry in parse_statements(text)) > 1:
            yield [(function.start, function.end, "")]
        for offset, argument, is_used in _iter_arguments_with_usage(text, function):
            if not is_used:
                yield [(offset, offset + len(argument), "")]
            elif extra := re.search(r" \{.*\}", argument):
                yield [(offset + extra.start(), offset + extra.end(), "")]
    rest = re.finditer(
        rf"{STRING}|(^[ \t]*//.*\n|^#loc.*\n| loc\(.*\)(?=[,) \n]))", text, re.MULTILINE
    )
    if spans := [(*match.span(), "") for match in rest if match[1]]:
        yield spans


def apply_edits(text: str, edits: Sequence[Edit]) -> str:
    """Applies the changes that do not overlap, then removes what has lost all its users.

    That includes a new argument for a result whose users were cut too.
    """
    changes = [change for edit in edits for change in edit]
    edited = _without_stray_commas(_apply_text_replacements(text, changes))
    were_used = {
        name
        for entry in _iter_non_terminator_statements(text)
        if _find_result_uses(text, entry)
        for name in entry.results
    }
    while dead := [
        s
        for s in _iter_non_terminator_statements(edited)
        if were_used & set(s.results) and not _find_result_uses(edited, s)
    ]:
        edited = _apply_text_replacements(edited, ((entry.start, entry.end, "") for entry in dead))
    added = {new.removeprefix(", ") for start, end, new in changes if start == end}
    needless = [
        (offset, offset + len(argument), "")
        for function in parse_statements(edited)
        if function.arguments
        for offset, argument, is_used in _iter_arguments_with_usage(edited, function)
        if argument in added and not is_used
    ]
    return _without_stray_commas(_apply_text_replacements(edited, needless))


def _without_stray_commas(text: str) -> str:
    return re.sub(r"(?<=\()(, )+|(, )+(?=[,)])", "", text)


def _apply_text_replacements(text: str, changes: Iterable[Change]) -> str:
    parts, position = [], 0
    for start, end, new in sorted(changes, key=lambda change: (change[0], -change[1])):
        if start >= position:
            parts += [text[position:start], new]
            position = end
    return "".join(parts) + text[position:]


PASSES: dict[str, Callable[[str], Iterable[Edit]]] = {
    "text-cut": cut_to_arguments_typed_by_definition,
    "text-unused": drop_unused_text,
    "text-forward": forward_operands,
    "text-cut-by-use": cut_to_arguments_typed_by_use,
    "text-hoist": hoist_statement_bodies,
}
