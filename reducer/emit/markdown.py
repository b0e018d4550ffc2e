"""Builds the parts of a Markdown report. Text from the user's files never becomes markup."""

import html
import re
from collections.abc import Iterable, Sequence

from reducer.finding import Graph


def _get_longest_backtick_run_length(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)


def format_code_block(text: str, language: str = "") -> str:
    fence = "`" * max(3, _get_longest_backtick_run_length(text) + 1)
    return f"{fence}{language}\n{text.strip(chr(10))}\n{fence}" if text else ""


def format_inline_code(text: str) -> str:
    text = " ".join(text.split())
    ticks = "`" * (_get_longest_backtick_run_length(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def format_escaped_sentence(text: str) -> str:
    """Makes a sentence of the text, and escapes all Markdown in it except pairs of backticks."""
    parts = re.split(r"(`[^`\n]+`)", " ".join(text.split()))
    parts[::2] = [re.sub(r"[\\`*_<>\[\]!&@#]", r"\\\g<0>", part) for part in parts[::2]]
    escaped = "".join(parts).rstrip(".")
    starts_with_name = re.match(r"\w+[-.\\]\w", escaped)  # of a pass or an op
    return f"{escaped}." if starts_with_name else f"{escaped[:1].upper()}{escaped[1:]}."


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def format_document(title: str, sections: dict[str, str]) -> str:
    body = (f"## {heading}\n\n{text}" for heading, text in sections.items() if text)
    return "\n\n".join([f"# {title}", *body]) + "\n"


def format_mermaid_flowchart(graph: Graph) -> str:
    lines = ["flowchart TD"]
    for number, op in enumerate(graph.ops):
        label = html.escape(op).replace("&", "#").replace("`", "#96;")
        lines.append(f'  op{number}["{label}"]')
    for edges, arrow in ((graph.uses, "-->"), (graph.nesting, "-. inside .->")):
        lines += [f"  op{source} {arrow} op{target}" for source, target in edges]
    return format_code_block("\n".join(lines), "mermaid")
