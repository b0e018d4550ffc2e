"""Scans the text of types and attributes, which mreduce never parses into objects."""

import functools
import re

STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_BRACKET = re.compile(rf"{STRING}|->|[<>]=|[(\[{{<>}}\]),]")
_OPENERS = frozenset("([{<")
_CLOSERS = frozenset(")]}>")
_ENTRY = re.compile(rf"({STRING}|[^\s=]+)\s*(?:=\s*(.*))?", re.DOTALL)
_TYPE_HEAD = re.compile(r"[!\w$.-]+")
_SYMBOL = re.compile(rf"{STRING}|@({STRING}|[\w$.-]+)")
RESOURCE_USE = re.compile(rf"dense_resource<({STRING}|[^>]+)>")
UNIT = ""  # The value of a unit attribute.
# A long hex string is moved to a file. This placeholder gives its digest and its length.
BLOB = re.compile(r'"0x~([0-9a-f]{20})~(\d+)')


class ParseError(ValueError):
    pass


class LimitError(ParseError):
    """The text may be valid, but exceeds a limit of mreduce."""


def find_bracket_end(text: str, start: int) -> int:
    """The position just past the bracket that closes the one at `start`."""
    depth = 0
    for match in _BRACKET.finditer(text, start):
        token = match.group()
        if token in _OPENERS:
            depth += 1
        elif token in _CLOSERS:
            depth -= 1
            if depth <= 0:
                return match.end()
    raise ParseError(f"the bracket in {text[start : start + 40]!r} is never closed")


def split_at_top_level_commas(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets and strings."""
    if "," not in text:
        return [text.strip()] if text.strip() else []
    parts, depth, start = [], 0, 0
    for match in _BRACKET.finditer(text):
        token = match.group()
        if token in _OPENERS:
            depth += 1
        elif token in _CLOSERS:
            depth -= 1
        elif token == "," and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def split_bracketed_list(bracketed: str) -> list[str]:
    return split_at_top_level_commas(bracketed.strip()[1:-1])


def parse_dictionary(braced: str) -> dict[str, str]:
    entries = {}
    for item in split_bracketed_list(braced):
        entry = _ENTRY.fullmatch(item)
        if not entry:
            raise ParseError(f"expected `name = value`, found {item[:40]!r}")
        entries[entry.group(1)] = entry.group(2) or UNIT
    return entries


def format_dictionary(entries: dict[str, str]) -> str:
    return "{" + ", ".join(f"{k} = {v}" if v else k for k, v in entries.items()) + "}"


def find_type_end(text: str, start: int) -> int:
    """The position just past the type at `start`."""
    while text.startswith("(", start):
        end = find_bracket_end(text, start)
        if not text.startswith(" -> ", end):
            return end
        start = end + 4
    head = _TYPE_HEAD.match(text, start)
    if not head:
        raise ParseError(f"expected a type, found {text[start : start + 40]!r}")
    return find_bracket_end(text, head.end()) if text.startswith("<", head.end()) else head.end()


def parse_function_type(text: str) -> tuple[list[str], list[str]]:
    inputs, results = _parse_function_type_cached(text)
    return list(inputs), list(results)


@functools.lru_cache(maxsize=64)
def _parse_function_type_cached(text: str) -> tuple[list[str], list[str]]:
    inputs_end = find_bracket_end(text, 0)
    results = text[inputs_end:].removeprefix(" -> ")
    return split_bracketed_list(text[:inputs_end]), split_bracketed_list(
        results
    ) if results.startswith("(") else [results]


def format_function_type(inputs: list[str], results: list[str]) -> str:
    is_bare = len(results) == 1 and not results[0].startswith("(")
    return f"({', '.join(inputs)}) -> " + (results[0] if is_bare else f"({', '.join(results)})")


def parse_integers(array: str) -> list[int]:
    """The numbers of `array<i32: 1, 2>` or `[1 : index, 2 : index]`."""
    return [int(number) for number in re.findall(r"(?<![\w])-?\d+", array)]


def parse_symbol_references(attribute: str) -> list[str]:
    """Every name in `@a::@b`, also inside other attributes."""
    return [name.strip('"') for name in _SYMBOL.findall(attribute) if name]


def rename_symbols(attribute: str, names: dict[str, str]) -> str:
    def rename(match: re.Match[str]) -> str:
        name = names.get((match.group(1) or "").strip('"'))
        return f"@{name}" if name else match.group()

    return _SYMBOL.sub(rename, attribute)


def quote(text: str) -> str:
    """An MLIR string literal."""
    data = text.encode(errors="surrogateescape")
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda m: b"\\%02X" % m.group()[0], data).decode() + '"'


def unquote(literal: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match.group(1)
        if len(code) == 2:
            return bytes([int(code, 16)])
        return {b"n": b"\n", b"t": b"\t"}.get(code, code)

    data = literal[1:-1].encode(errors="surrogateescape")
    return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", unescape, data).decode(errors="replace")
