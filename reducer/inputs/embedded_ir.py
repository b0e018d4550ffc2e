"""Extracts IR from other text: Markdown, a table, a Python program or prose."""

import ast
import html
import re
import textwrap
import warnings

from reducer.ir.syntax import STRING

_HOLDS_IR = re.compile(r'^\s*(module\b|"?\w+\.[\w.]+"?[ (].*[{(]|%\w.* = )', re.MULTILINE)
# This matches the start of an MLIR statement, but not Python's `a.b(c)` or `a.b = c`.
_STATEMENT = re.compile(
    r"""\s*(?:%[\w$.-]+(?::\d+)?(?:,| ?=)|[#!][\w$.-]+ ?=|\{-#|\^\w|"\w+\.[\w$.]+" ?\("""
    r"""|module(?: *\{| +@| +attributes\b)|(?:return|call)\b *(?:[%@}]|$)"""
    r"""|[a-z_]\w*\.[\w.]+(?: +(?:[%@{<\[("^#]|[a-z_]+ +@|\w+\()|[<{]|\([%)] ?[\w:]))"""
)
_CODE_LINE = re.compile(r"^[ \t]*(?!//)\S.*", re.MULTILINE)
_NO_BRACE = re.compile(rf'{STRING}|//.*|[^{{}}"/]+')
_CELL_END = re.compile(r"(?<!\\)\|")
# What editors and web pages put in place of a space, or add unseen.
_TYPOGRAPHY = str.maketrans({"\u00a0": " ", "\u200b": "", "\ufeff": ""})


def extract_programs(text: str) -> list[str]:
    """Returns the programs that the text may hold, the likeliest first."""
    if not text.isascii():
        text = "".join(
            part if index % 2 else part.translate(_TYPOGRAPHY)
            for index, part in enumerate(re.split(r'("[^"\n]*")', text))
        )
    fences = _parse_markdown_code_blocks(text)
    blocks = [body for language, body in fences if language == "mlir"]
    blocks = blocks or [body for _, body in fences if _HOLDS_IR.search(body)] or [text]
    return [program for block in blocks for program in _extract_programs_from_block(block)]


def is_mlir_statement(line: str) -> bool:
    return _STATEMENT.match(line) is not None


def starts_with_mlir_statement(text: str) -> bool:
    first = _CODE_LINE.search(text)
    return first is not None and is_mlir_statement(first.group())


def has_non_comment_line(text: str) -> bool:
    return _CODE_LINE.search(text) is not None


def count_unclosed_braces(text: str) -> int:
    braces = _NO_BRACE.sub("", text)
    return braces.count("{") - braces.count("}")


def _extract_programs_from_block(text: str) -> list[str]:
    first, last = _CODE_LINE.search(text), _CODE_LINE.findall(text[-2000:].partition("\n")[2])[-1:]
    is_closed = all(is_mlir_statement(line) or line.lstrip()[0] in "})#" for line in last)
    if first is None or (is_mlir_statement(first.group()) and is_closed and "\n|" not in text):
        return [text]
    text = _replace_table_rows_with_code(text)
    return _extract_ir_from_python_strings(text) or _extract_programs_from_prose(text) or [text]


def _parse_markdown_code_blocks(text: str) -> list[tuple[str, str]]:
    """Returns the language and the content of each fenced block of Markdown."""
    if "```" not in text and "~~~" not in text:
        return []
    from markdown_it import MarkdownIt  # Importing it takes as long as a few tests.

    # On GitHub, IR is often folded away in <details> with no blank line before its fence.
    tokens = MarkdownIt("commonmark", {"html": False}).disable(["code", "inline"]).parse(text)
    return [(t.info.strip().partition(" ")[0], t.content) for t in tokens if t.type == "fence"]


def _replace_table_rows_with_code(text: str) -> str:
    """Recovers code from table rows, which GitHub makes of lines copied from its file view."""

    def get_code_cell(row: re.Match[str]) -> str:
        cells = [cell.strip() for cell in _CELL_END.split(row[1])]
        cell = max(
            (text_cell for text_cell in cells if not re.fullmatch(r"[\d:-]*", text_cell)),
            key=len,
            default="",
        )
        return html.unescape(re.sub(r"\\([|_*<>\[\]#])", r"\1", cell.strip("`")))

    return re.sub(r"(?m)^ *\|(.*)\| *$", get_code_cell, text)


def _extract_ir_from_python_strings(text: str) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(textwrap.dedent(text))
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return []
    # A part of an f-string is no whole program, and has open braces.
    values = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    strings = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]
    return [
        textwrap.dedent(string) for string in strings if _HOLDS_IR.search(string) and "{" in string
    ]


def _extract_programs_from_prose(text: str) -> list[str]:
    """Returns each run of consecutive statements that holds a whole region, the longest first."""
    runs: list[list[str]] = [[]]
    depth, is_continued = 0, False
    for line in text.split("\n"):
        is_indented = bool(runs[-1]) and is_continued and line[:1] in " \t){"
        if depth > 0 or is_indented or is_mlir_statement(line) or not has_non_comment_line(line):
            runs[-1].append(line)
            depth += count_unclosed_braces(line)
            is_continued = (
                not line.rstrip().endswith("}") if has_non_comment_line(line) else is_continued
            )
        elif runs[-1]:
            runs.append([])
    programs = ["\n".join(run).strip("\n") + "\n" for run in runs]
    # An error message quotes single lines of the program.
    return sorted(
        (p for p in programs if "{" in p and not count_unclosed_braces(p)), key=len, reverse=True
    )
