"""Parses MLIR's generic form, as an opt tool prints it."""

import re
import sys
from dataclasses import dataclass, field

from reducer.ir import syntax
from reducer.ir.nodes import MODULE, Block, Op, Program, Resources, Value
from reducer.ir.syntax import STRING, LimitError, ParseError

MAX_DEPTH = 200  # The limit on nested regions. Real programs stay below 20.
MAX_OPS = 5_000_000
# An alias up to this length is replaced by its value, so that passes can read it. Inlining longer
# ones would bloat every candidate.
INLINED_ALIAS_LENGTH = 200
RAW_PROPERTIES = "<>"  # This key holds an op's properties if they are not a dictionary.

_SPACE = re.compile(r"(?:\s+|//[^\n]*)*")
_HEAD = re.compile(r'(?:(%[^="\n]*)= )?"([^"\\\n]*(?:\\.[^"\\\n]*)*)"\(([^)]*)\)(?:\[([^\]]*)\])?')
_PLAIN_OP = re.compile(r'\s*(%\w+) = "([\w.]+)"\(([^)]*)\)(.*) loc\((#loc\d*)\)')
_ALIAS_DEFINITION = re.compile(r"([#!][\w$.-]+) = ")
ALIAS_USE = re.compile(rf"{STRING}|([#!][A-Za-z_][\w$-]*+)(?![.<])")
_LABEL = re.compile(r"\^[\w$.-]+")
_RESOURCE_KEY = re.compile(rf"({STRING}|[^\s:,{{}}]+)\s*:\s*")
_RESOURCE_VALUE = re.compile(rf"{STRING}|[\w.-]+")
_FILE_LOCATION_ALIAS = re.compile(r'(#loc\d*) = (loc\("[^"\\\n]*":\d+:\d+\))\n')
_FILE_LOCATION_ALIASES = re.compile(f"(?:{_FILE_LOCATION_ALIAS.pattern}){{1,1000}}")
_LOCATION_ALIAS = re.compile(r" loc\((#[\w$]+)\)")


@dataclass
class _Scope:
    defined: list[str] = field(default_factory=list)
    forward_uses: list[tuple[Op, int, str]] = field(default_factory=list)
    labels: dict[str, Block] = field(default_factory=dict)


def parse(text: str) -> Program:
    parser = _Parser(text)
    try:
        return parser.parse_program()
    except ParseError as error:
        raise type(error)(f"line {text.count(chr(10), 0, parser.position) + 1}: {error}") from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.aliases: dict[str, str] = {}
        self.inlined: dict[str, str] = {}
        self.values: dict[str, Value] = {}
        self.scopes: list[_Scope] = []
        self.op_count = 0
        # These are caches: a model repeats a few hundred signatures thousands of times.
        self.dictionaries: dict[str, dict[str, str]] = {}
        self.result_types: dict[str, list[str]] = {}
        self.tails: dict[str, tuple[dict[str, str], dict[str, str], list[str]]] = {}

    def parse_program(self) -> Program:
        wrapper = Op(MODULE)
        body = Block(wrapper)
        wrapper.regions = [[body]]
        resources: Resources = {}
        self.scopes.append(_Scope())
        while self.skip_whitespace_and_comments() < len(self.text):
            if self.consume_if("{-#"):
                self.parse_file_metadata(resources)
            # There is one per op.
            elif locations := _FILE_LOCATION_ALIASES.match(self.text, self.position):
                self.aliases.update(_FILE_LOCATION_ALIAS.findall(self.text, *locations.span()))
                self.position = locations.end()
            elif definition := _ALIAS_DEFINITION.match(self.text, self.position):
                self.parse_alias_definition(definition)
            else:
                body.insert(len(body.ops), [self.parse_op()])
        self.close_scope()
        if len(body.ops) == 1 and body.ops[0].name == MODULE:
            wrapper = body.ops[0]
            wrapper.block = None
        return Program(wrapper, self.aliases, resources)

    def skip_whitespace_and_comments(self) -> int:
        space = _SPACE.match(self.text, self.position)
        assert space
        self.position = space.end()
        return self.position

    def consume_if(self, token: str) -> bool:
        is_present = self.text.startswith(token, self.position)
        if is_present:
            self.position += len(token)
        return is_present

    def expect_token(self, token: str) -> None:
        if not self.consume_if(token):
            raise self.create_expected_token_error(repr(token))

    def consume_pattern(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        match = pattern.match(self.text, self.position)
        if not match:
            raise self.create_expected_token_error(expected)
        self.position = match.end()
        return match

    def create_expected_token_error(self, expected: str) -> ParseError:
        return ParseError(
            f"expected {expected}, found {self.text[self.position : self.position + 40]!r}"
        )

    def consume_bracketed_text(self) -> str:
        start, self.position = self.position, syntax.find_bracket_end(self.text, self.position)
        return self.text[start : self.position]

    def find_line_end(self) -> int:
        end = self.text.find("\n", self.position)
        return len(self.text) if end < 0 else end

    def expand_aliases(self, text: str) -> str:
        if not self.inlined:
            return text
        return ALIAS_USE.sub(lambda use: self.inlined.get(use.group(1), use.group()), text)

    def parse_alias_definition(self, definition: re.Match[str]) -> None:
        start = self.position = definition.end()
        opener = re.compile(rf"{STRING}|[(\[{{<]|(\n|\Z)")
        while (match := opener.search(self.text, self.position)) and match.group(1) is None:
            is_string = match.group().startswith('"')
            self.position = (
                match.end() if is_string else syntax.find_bracket_end(self.text, match.start())
            )
        self.position = self.find_line_end()
        value = self.text[start : self.position].strip()
        is_location = value.startswith("loc(")
        value = value if is_location else self.expand_aliases(value)
        # Every alias is kept, even an inlined one, because a location may refer to it. A distinct
        # attribute is never inlined, because it has an identity.
        self.aliases[definition.group(1)] = value
        if len(value) <= INLINED_ALIAS_LENGTH and not is_location and "distinct[" not in value:
            self.inlined[definition.group(1)] = value

    def parse_op(self) -> Op:
        names, name, operands, successors = self.consume_pattern(
            _HEAD, "an op in generic form"
        ).groups()
        self.op_count += 1
        if self.op_count > MAX_OPS:
            raise LimitError(f"more than {MAX_OPS:,} ops")
        op = Op(name)
        if operands:
            self.resolve_operands(op, operands.split(", "))
        if successors:
            op.successors = [self.get_or_create_block(label) for label in successors.split(", ")]
        types = self.parse_op_after_successors(op)
        op.results = [Value(type, op) for type in types]
        if location := _LOCATION_ALIAS.match(self.text, self.position):
            op.location = location.group(1)
            self.position = location.end()
        elif self.consume_if(" loc"):
            op.location = self.consume_bracketed_text()[1:-1]
        self.define_results(op, names)
        return op

    def parse_op_after_successors(self, op: Op) -> list[str]:
        """Reads the op's tail, from its properties to its signature. Returns the result types."""
        start, end = self.position, self.find_line_end()
        location = self.text.rfind(" loc(", start, end)
        end = end if location < 0 else location
        key = self.text[start:end]
        if cached_tail := self.tails.get(key):
            op.properties, op.attributes, types = cached_tail
            self.position = end
            return types
        if self.consume_if(" <"):
            self.position -= 1
            inner = self.consume_bracketed_text()[1:-1]
            is_dictionary = inner.startswith("{")
            op.properties = (
                self.parse_dictionary(inner) if is_dictionary else {RAW_PROPERTIES: inner}
            )
        if self.consume_if(" ("):
            op.regions.append(self.parse_region(op))
            while self.consume_if(", "):
                op.regions.append(self.parse_region(op))
            self.expect_token(")")
        if self.text.startswith(" {", self.position):
            self.position += 1
            op.attributes = self.parse_dictionary(self.consume_bracketed_text())
        self.expect_token(" : ")
        types = self.parse_op_result_types()
        if self.position == end and not op.regions:
            self.tails[key] = op.properties, op.attributes, types
        return types

    def parse_dictionary(self, braced: str) -> dict[str, str]:
        if braced not in self.dictionaries:
            self.dictionaries[braced] = syntax.parse_dictionary(self.expand_aliases(braced))
        return self.dictionaries[braced]

    def parse_op_result_types(self) -> list[str]:
        if not self.text.startswith("(", self.position):
            raise self.create_expected_token_error("a function type")
        self.consume_bracketed_text()
        self.expect_token(" -> ")
        start = self.position
        if self.text.startswith("(", start):
            text = self.consume_bracketed_text()[1:-1]
        else:
            self.position = syntax.find_type_end(self.text, start)
            text = self.text[start : self.position]
        if text not in self.result_types:
            self.result_types[text] = syntax.split_at_top_level_commas(self.expand_aliases(text))
        return self.result_types[text]

    def parse_region(self, parent: Op) -> list[Block]:
        self.expect_token("{")
        if len(self.scopes) > MAX_DEPTH:
            raise LimitError(f"regions nest more than {MAX_DEPTH} deep")
        self.scopes.append(_Scope())
        blocks: list[Block] = []
        while self.skip_whitespace_and_comments() and not self.consume_if("}"):
            if self.text.startswith("^", self.position):
                blocks.append(self.parse_block_header(parent))
                continue
            if not blocks:
                blocks.append(Block(parent))
            op = self.parse_op()
            op.block = blocks[-1]
            blocks[-1].ops.append(op)
            self.parse_ops_fast_path(blocks[-1])
        for label, block in self.scopes[-1].labels.items():
            if block.parent is not parent:
                raise ParseError(f"the block {label} is never defined")
        self.close_scope()
        return blocks

    def parse_ops_fast_path(self, block: Block) -> None:
        """A fast path for `parse_op`: reads ops while each has one result and a cached tail."""
        values, defined = self.values, self.scopes[-1].defined
        ops_before = len(block.ops)
        while line := _PLAIN_OP.match(self.text, self.position):
            result, name, operands, tail, location = line.groups()
            cached_tail = self.tails.get(tail)
            if not cached_tail or len(cached_tail[2]) != 1 or result in values:
                break
            op = Op(sys.intern(name))
            if operands:
                self.resolve_operands(op, operands.split(", "))
            op.properties, op.attributes, (type,) = cached_tail
            values[result] = value = Value(type, op)
            defined.append(result)
            op.results = [value]
            op.location = location
            op.block = block
            block.ops.append(op)
            self.position = line.end()
        self.op_count += len(block.ops) - ops_before

    def get_or_create_block(self, label: str) -> Block:
        labels = self.scopes[-1].labels
        if label not in labels:
            labels[label] = Block(_UNKNOWN_PARENT)
        return labels[label]

    def parse_block_header(self, parent: Op) -> Block:
        label = self.consume_pattern(_LABEL, "a block label").group()
        block = self.get_or_create_block(label)
        if block.parent is parent:
            raise ParseError(f"the block {label} is defined twice")
        block.parent = parent
        if self.text.startswith("(", self.position):
            for argument in syntax.split_bracketed_list(self.consume_bracketed_text()):
                name, _, rest = argument.partition(": ")
                end = syntax.find_type_end(rest, 0)
                value = Value(self.expand_aliases(rest[:end]), block)
                value.location = rest[end:].removeprefix(" loc(")[:-1]
                block.arguments.append(value)
                self.define_value(name, value)
        self.expect_token(":")
        return block

    def resolve_operands(self, op: Op, names: list[str]) -> None:
        for index, name in enumerate(names):
            value = self.values.get(name)
            if value is None:
                self.scopes[-1].forward_uses.append((op, index, name))
            op.operands.append(value or _UNRESOLVED)

    def define_value(self, name: str, value: Value) -> None:
        if name in self.values:
            raise ParseError(f"{name} is defined twice")
        self.values[name] = value
        self.scopes[-1].defined.append(name)

    def define_results(self, op: Op, groups: str | None) -> None:
        names = []
        for group in groups.split(",") if groups else ():
            name, _, count = group.strip().partition(":")
            if not count:
                names.append(name)
            elif count.isascii() and count.isdigit() and len(count) < 7:
                names += [f"{name}#{index}" for index in range(int(count))]
        if len(names) != len(op.results):
            raise ParseError(f"{op.name} names {len(names)} results but has {len(op.results)}")
        for name, value in zip(names, op.results, strict=True):
            self.define_value(name, value)

    def close_scope(self) -> None:
        scope = self.scopes.pop()
        for op, index, name in scope.forward_uses:
            if name in self.values:
                op.operands[index] = self.values[name]
            elif self.scopes:
                self.scopes[-1].forward_uses.append((op, index, name))
            else:
                raise ParseError(f"{name} is never defined")
        if not self.scopes and scope.labels:
            raise ParseError("a branch stands outside any region")
        for name in scope.defined:
            del self.values[name]

    def parse_file_metadata(self, resources: Resources) -> None:
        while (section := self.parse_resource_key("#-}")) is not None:
            self.expect_token("{")
            while (group := self.parse_resource_key("}")) is not None:
                self.expect_token("{")
                entries = resources.setdefault(section, {}).setdefault(group, {})
                while (key := self.parse_resource_key("}")) is not None:
                    entries[key] = self.consume_pattern(_RESOURCE_VALUE, "a resource").group()

    def parse_resource_key(self, end: str) -> str | None:
        self.skip_whitespace_and_comments()
        self.consume_if(",")
        self.skip_whitespace_and_comments()
        return (
            None if self.consume_if(end) else self.consume_pattern(_RESOURCE_KEY, "a key").group(1)
        )


_UNKNOWN_PARENT = Op("unknown")
_UNRESOLVED = Value("none", _UNKNOWN_PARENT)
