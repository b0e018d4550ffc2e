"""Splits shell text into simple commands, and records the offset of each word."""

import functools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\\.""")
# These nodes hold words outside any command, as in `X=path`, `[ -f path ]` or `for x in path`.
_LOOSE_WORDS = ("variable_assignment", "concatenation", "word", "string", "raw_string")
_OPERATOR = re.compile(r"(?:[ \t]|\\\n)*(\|[|&]?|&&?|;|\n|)")


@dataclass(frozen=True)
class Word:
    source: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.source)

    @property
    def value(self) -> str:
        """The word without its quotes."""
        try:
            return "".join(shlex.split(self.source))
        except ValueError:
            return self.source

    @property
    def is_literal(self) -> bool:
        """Whether the shell would pass the word on without expanding anything in it."""
        unquoted = _QUOTED.sub("", self.source.replace("{}", ""))
        return not re.search(r"[$`*?\[(]|^~|\{.*,.*\}", unquoted)


@dataclass
class SimpleCommand:
    words: list[Word]  # the program and its arguments
    assignments: list[Word]  # `X=1`, and other words that are not arguments
    redirects: list[tuple[str, Word]]  # such as `2>` and its target
    start: int
    end: int
    next_operator: str = ""  # the operator that follows it

    @property
    def all_words(self) -> list[Word]:
        return [*self.assignments, *self.words, *(target for _, target in self.redirects)]


@functools.cache
def _create_parser() -> Parser:
    import tree_sitter  # It is imported late, since most runs have no shell text.
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def parse_commands(text: str) -> list[SimpleCommand]:
    """Returns the simple commands in order, including those in compound commands and `$(...)`."""
    # Keep each character to one byte, so that the parser's offsets are those of the text.
    masked = re.sub(r"[^\x01-\x7f]", "_", text)
    # After an argument `==` or `=~`, the grammar would take even a `|` for a pattern.
    root = _create_parser().parse(re.sub(r"(?<= )=[=~](?= )", "!=", masked).encode()).root_node

    def to_words(nodes: list[Node]) -> list[Word]:
        return [Word(text[node.start_byte : node.end_byte], node.start_byte) for node in nodes]

    commands: list[SimpleCommand] = []
    end_offset = 0
    for node in _walk_preorder(root):
        if node.type == "command":
            parts = [part for part in node.named_children if not part.type.endswith("_redirect")]
            assigned = [part for part in parts if part.type == "variable_assignment"]
            arguments = to_words([part for part in parts if part not in assigned])
            commands.append(
                SimpleCommand(arguments, to_words(assigned), [], node.start_byte, node.end_byte)
            )
        elif node.type in _LOOSE_WORDS and node.end_byte > end_offset:
            commands.append(SimpleCommand([], to_words([node]), [], node.start_byte, node.end_byte))
        elif node.type in ("file_redirect", "herestring_redirect") and commands:
            # The grammar gives a redirect the arguments after it, and hangs it on a whole pipeline.
            targets = to_words([n for n in node.named_children if n.type != "file_descriptor"])
            owner = max(commands, key=lambda command: command.end)
            owner.redirects += [(text[node.start_byte : t.start].strip(), t) for t in targets[:1]]
            owner.words += targets[1:]
            end_offset = owner.end = max(owner.end, node.end_byte)
        end_offset = max(end_offset, commands[-1].end if commands else 0)
    for command in commands:
        operator = _OPERATOR.match(text, command.end)
        command.next_operator = operator.group(1) if operator else ""
    return commands


def _walk_preorder(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def replace_ranges(text: str, edits: list[tuple[int, int, str]]) -> str:
    """Replaces each (start, end) range; ranges that start together apply in the given order."""
    parts, position = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[position:start], replacement]
        position = end
    return "".join(parts) + text[position:]
