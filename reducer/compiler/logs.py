"""Reads the IR dumps in a compiler's log. Logs reach gigabytes, so only offsets are held."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reducer.ir import pipeline
from reducer.ir.pipeline import PipelinePass
from reducer.ir.syntax import ParseError
from reducer.session import BlobStore

BANNER = b"// -----// IR Dump "
CHUNK_BYTES = 1 << 22
BANNER_BYTES = 1 << 16
# A banner names its pass as `Class (flag)` until LLVM 22, and as `Class: flag{options}` since.
_BANNER = re.compile(
    r"IR Dump (?P<when>Before|After) (?P<title>.+?)(?P<failed> Failed)?"
    r"(?:: (?P<step>.*?)| \((?P<flag>[\w.-]+)\))?(?P<failed_late> Failed)?"
    r"(?: \('(?P<anchor>[\w.]+)' operation(?:: @(?P<symbol>.*?))?\))? //----- //"
)
_FOREIGN_LINE = re.compile(
    r"^(?:(?![\s\"#!{}%^/])[^\n]*?\b(?:error|warning|remark|note): |Stack dump|PLEASE submit"
    r"|Please report|\S+: .*Assertion|Segmentation fault|Aborted|/\S*: (?:error|warning|remark): )",
    re.MULTILINE,
)
# This matches the end of an op with regions, and the aliases and resources after it.
_WHOLE_OP = re.compile(
    r"^\}[^\n]*(?<!\{)\n(?:\n|[#!][\w$.-]+ = [^\n]*\n|\{-#(?s:.*?)\n#-\}\n?)*", re.MULTILINE
)
_TIMED = re.compile(r"%\)  +([^\d\s].*)")
_FIRST_OP = re.compile(r'^(?![#!/])"?(module|\w+\.[\w.]+)(?:[^\n@]*?(@"[^"\n]*"|@[\w$.-]+))?', re.M)


@dataclass(frozen=True)
class Dump:
    start: int
    end: int
    is_before: bool
    has_failed: bool
    pipeline_pass: PipelinePass | None  # the pass and its options, without its nesting
    anchor: str | None  # the op that the pass ran on, if the dump shows the whole module
    title: str = ""  # the pass's class


class Log:
    def __init__(self, path: Path, blobs: BlobStore) -> None:
        self.path = path
        self.blobs = blobs
        banners = list(_iter_banners(path))
        ends = [start for start, _ in banners[1:]] + [path.stat().st_size]
        self.dumps = list(map(_parse_dump_banner, banners, ends, strict=False))

    def read_ir_and_messages(self, dump: Dump) -> tuple[str, str]:
        """Returns the dump's IR, and the compiler's messages that follow it."""
        text = self.blobs.read_text(self.path, dump.start, dump.end)
        foreign = _FOREIGN_LINE.search(text)
        cut = foreign.start() if foreign else len(text)
        if op_end := _WHOLE_OP.search(text, 0, cut):  # `--debug` text follows with no mark at all
            cut = op_end.end()
        return text[:cut], text[cut:]

    def read_ir(self, dump: Dump) -> str:
        return self.read_ir_and_messages(dump)[0]

    def find_slowest_pass_dump_indices(self) -> list[int]:
        """Returns the dump indices of the slowest pass in `--mlir-timing`, the last one first."""
        report = self.blobs.read_text(self.path, max(0, self.path.stat().st_size - CHUNK_BYTES))
        titles = {dump.title for dump in self.dumps}
        rows = _TIMED.findall(report.rpartition("Execution time report")[2])
        top = next((row for row in rows if row in titles and "Adaptor" not in row), None)
        return [index for index, dump in enumerate(self.dumps) if dump.title == top][::-1]

    def read_root_op_name_and_symbol(self, dump: Dump) -> tuple[str, str | None]:
        """Returns the name and the symbol of the op that was dumped."""
        for size in (BANNER_BYTES, dump.end - dump.start):  # aliases come first, and may be long
            with self.path.open("rb") as file:
                file.seek(dump.start)
                text = file.read(min(size, dump.end - dump.start)).decode(errors="replace")
            if match := _FIRST_OP.search(text):
                return "builtin.module" if match[1] == "module" else match[1], match[2]
        return "builtin.module", None


def iter_match_offsets(path: Path, needle: bytes) -> Iterator[int]:
    """Yields each offset of the bytes. With mmap, all of a huge file would become resident."""
    with path.open("rb") as file:
        offset = 0
        while chunk := file.read(CHUNK_BYTES + len(needle)):
            index = chunk.find(needle)
            while 0 <= index < CHUNK_BYTES:
                yield offset + index
                index = chunk.find(needle, index + 1)
            offset = file.seek(offset + CHUNK_BYTES)


def _iter_banners(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        for offset in iter_match_offsets(path, BANNER):
            file.seek(offset)
            yield offset, file.readline(BANNER_BYTES).rstrip(b"\n")


def _parse_dump_banner(banner_at: tuple[int, bytes], end: int) -> Dump:
    offset, line = banner_at
    start = min(offset + len(line) + 1, end)
    banner = _BANNER.search(line.decode(errors="replace"))
    if not banner:
        return Dump(start, end, False, False, None, None)
    try:
        pipeline_pass = next(iter(pipeline.parse(banner["step"] or banner["flag"] or "")), None)
    except ParseError:
        pipeline_pass = None
    has_failed = bool(banner["failed"] or banner["failed_late"])
    return Dump(
        start,
        end,
        banner["when"] == "Before",
        has_failed,
        pipeline_pass,
        banner["anchor"],
        banner["title"],
    )


def replace_symbol_op_with_dump(outer: str, inner: str, head: tuple[str, str]) -> str:
    """Replaces one symbol op of `outer`, named by `head`, with its later dump `inner`."""
    name, symbol = map(re.escape, head)
    old = re.compile(
        rf"^( +){name} [^\n@]*{symbol}(?![\w$.-])[^\n]*\{{\n.*?^\1\}}[^\n]*\n", re.M | re.S
    )
    body = inner.partition("\n{-#")[0].strip("\n") + "\n"
    return old.sub(lambda match: textwrap.indent(body, match.group(1)), outer, count=1)
