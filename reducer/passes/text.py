"""Passes for text that no tool can parse. They remove lines, words and the contents of brackets."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from reducer.ir.syntax import STRING

type Span = tuple[int, int]
_TOKEN = re.compile(rf"{STRING}|//[^\n]*|->|[(){{}}\[\]<>,\n]")
_CLOSER = {"(": ")", "{": "}", "[": "]", "<": ">"}
# The depths are module, function, loop and body. The passes for lines and brackets reach deeper
# text.
STATEMENT_DEPTHS = 4
# Single words are removed only from a text with fewer characters than this.
MAX_LENGTH_FOR_WORDS = 2000


def remove_spans(text: str, spans: Sequence[Span]) -> str:
    parts, position = [], 0
    for start, end in sorted(spans):
        parts.append(text[position:start])
        position = max(position, end)
    return "".join(parts) + text[position:]


@functools.lru_cache(maxsize=1)
def _list_bracket_groups(text: str) -> list[tuple[int, int, int, list[int]]]:
    """Lists (depth, start, end, separators) for each pair of matching brackets.

    The separators are the positions of the commas and newlines directly inside the pair.
    """
    groups = []
    stack: list[tuple[str, int, list[int]]] = [("", -1, [])]
    for token in _TOKEN.finditer(text):
        mark = token.group()
        if mark in _CLOSER:
            stack.append((_CLOSER[mark], token.start(), []))
        elif mark in (",", "\n"):
            while mark == "\n" and stack[-1][0] == ">":  # The `<` was a comparison, or unclosed.
                stack.pop()
            stack[-1][2].append(token.start())
        elif mark == stack[-1][0]:
            _, start, separators = stack.pop()
            groups.append((len(stack), start, token.start(), separators))
    groups += [(depth, start, len(text), marks) for depth, (_, start, marks) in enumerate(stack)]
    return sorted(groups)


def iter_statement_spans(text: str, depth: int) -> Iterator[Span]:
    """Remove the lines at one nesting depth, each with the contents of its brackets."""
    for level, start, _, separators in _list_bracket_groups(text):
        if level == depth:
            ends = [offset + 1 for offset in separators if text[offset] == "\n"]
            ends = [0, *ends] if start < 0 else ends
            yield from itertools.pairwise(ends)


def iter_line_spans(text: str) -> Iterator[Span]:
    """Remove single lines."""
    return (line.span() for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def iter_bracket_content_spans(text: str) -> Iterator[Span]:
    """Remove everything between a pair of brackets."""
    return (
        (start + 1, end)
        for depth, start, end, _ in _list_bracket_groups(text)
        if depth and end > start + 1
    )


def iter_list_item_spans(text: str) -> Iterator[Span]:
    """Remove the items of lists."""
    for depth, start, end, separators in _list_bracket_groups(text):
        commas = [offset for offset in separators if text[offset] == ","]
        if depth and commas:
            yield start + 1, commas[0] + 1
            yield from zip(commas, [*commas[1:], end], strict=True)


def iter_word_spans(text: str) -> Iterator[Span]:
    """Remove single words, once the text is short."""
    matches = (
        re.finditer(r"[ \t]*(?:[%@#!^]?[\w.$]+|\S)", text)
        if len(text) < MAX_LENGTH_FOR_WORDS
        else ()
    )
    return (match.span() for match in matches)


PASSES: dict[str, Callable[[str], Iterable[Span]]] = {
    **{
        f"statements-{depth}": partial(iter_statement_spans, depth=depth)
        for depth in range(STATEMENT_DEPTHS)
    },
    "lines": iter_line_spans,
    "brackets": iter_bracket_content_spans,
    "items": iter_list_item_spans,
    "words": iter_word_spans,
}
