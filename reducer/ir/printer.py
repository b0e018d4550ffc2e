"""Prints a program in generic form. Equal programs give equal text, which can be a cache key."""

import operator
from collections.abc import Iterable

from reducer.ir import syntax
from reducer.ir.nodes import Block, Op, Program, Resources, Value
from reducer.ir.parser import ALIAS_USE, RAW_PROPERTIES

_TYPE = operator.attrgetter("type")
DIALECT_RESOURCES = "dialect_resources"


def to_text(program: Program, *, locations: bool = False) -> str:
    return _Printer(program, locations).print_program()


def find_ops_at_lines(program: Program, lines: Iterable[int]) -> list[Op]:
    """The ops that start on these lines of `to_text(program)`."""
    printer = _Printer(program, False)
    header = printer.print_program().count("\n", 0, printer.header_length)
    starts, line = {}, header + 1
    for index, text in enumerate(printer.lines):
        starts[line] = printer.op_starts.get(index)
        line += 1 + text.count("\n")
    return [op for line in lines if (op := starts.get(line))]


class _Printer:
    def __init__(self, program: Program, locations: bool) -> None:
        self.program = program
        self.locations = locations or program.shows_locations
        self.names = {value: f"%{number}" for number, value in enumerate(program.values)}
        self.lines: list[str] = []
        self.op_starts: dict[int, Op] = {}
        self.header_length = 0
        self.dictionaries: dict[int, str] = {}  # The key is the `id`, since ops share them.
        self.signatures: dict[tuple[object, ...], str] = {}
        self.fragments: set[str] = {value.type for value in program.values}

    def print_program(self) -> str:
        self.print_op(self.program.root)
        fragments = "\n".join([*self.fragments, *self.dictionaries.values()])
        header = "".join(f"{name} = {value}\n" for name, value in self.list_used_aliases(fragments))
        self.header_length = len(header)
        footer = _format_file_metadata(
            self.program.resources, set(syntax.RESOURCE_USE.findall(header + fragments))
        )
        return header + "\n".join([*self.lines, footer])

    def list_used_aliases(self, fragments: str) -> list[tuple[str, str]]:
        """The aliases that `fragments` needs, each listed after the aliases that it uses."""
        aliases = self.program.aliases
        if not aliases:
            return []
        used: set[str] = set()
        pending = [fragments]
        while pending:
            new = {name for name in ALIAS_USE.findall(pending.pop()) if name in aliases} - used
            used |= new
            pending += [aliases[name] for name in new]
        return [
            (name, aliases[name]) for name in filter(used.__contains__, aliases if used else ())
        ]

    def format_dictionary(self, entries: dict[str, str]) -> str:
        text = self.dictionaries.get(id(entries))
        if text is None:
            text = entries.get(RAW_PROPERTIES) or syntax.format_dictionary(entries)
            self.dictionaries[id(entries)] = text
        return text

    def format_location(self, node: Op | Value) -> str:
        if not (self.locations and node.location):
            return ""
        self.fragments.add(node.location)
        return f" loc({node.location})"

    def print_op(self, op: Op, labels: dict[Block, str] | None = None) -> None:
        names, operands, results = self.names, op.operands, op.results
        self.op_starts[len(self.lines)] = op
        text = f'"{op.name}"({", ".join(map(names.__getitem__, operands))})'
        if results:
            text = f"{', '.join(map(names.__getitem__, results))} = {text}"
        if op.successors and labels:
            text += f"[{', '.join([labels[block] for block in op.successors])}]"
        if op.properties:
            text += f" <{self.format_dictionary(op.properties)}>"
        if op.regions:
            self.lines.append(text + " ({")
            for index, region in enumerate(op.regions):
                if index:
                    self.lines.append("}, {")
                self.print_region(region)
            text = "})"
        if op.attributes:
            text += " " + self.format_dictionary(op.attributes)
        types = (len(operands), *map(_TYPE, operands), *map(_TYPE, results))
        if (signature := self.signatures.get(types)) is None:
            signature = self.signatures[types] = syntax.format_function_type(
                [value.type for value in operands], [value.type for value in results]
            )
        self.lines.append(
            f"{text} : {signature}{self.format_location(op) if self.locations else ''}"
        )

    def print_region(self, blocks: list[Block]) -> None:
        labels = {block: f"^bb{number}" for number, block in enumerate(blocks)}
        for block in blocks:
            if block.arguments:
                typed = (
                    f"{self.names[v]}: {v.type}{self.format_location(v)}" for v in block.arguments
                )
                self.lines.append(f"{labels[block]}({', '.join(typed)}):")
            elif len(blocks) > 1 or not block.ops:
                self.lines.append(f"{labels[block]}:")
            for op in block.ops:
                self.print_op(op, labels)


def _format_file_metadata(resources: Resources, used: set[str]) -> str:
    sections = []
    for section, groups in resources.items():
        printed = []
        for group, entries in groups.items():
            is_weights = (section, group) == (DIALECT_RESOURCES, "builtin")
            lines = [f"{k}: {v}" for k, v in entries.items() if k in used or not is_weights]
            if lines:
                printed.append(f"{group}: {{\n" + ",\n".join(lines) + "\n}")
        if printed:
            sections.append(f"{section}: {{\n" + ",\n".join(printed) + "\n}")
    return "{-#\n" + ",\n".join(sections) + "\n#-}\n" if sections else ""
