"""Removes colors from a file, and line prefixes such as timestamps, quotes and line numbers.

It works on files, since a log may be gigabytes long.
"""

import functools
import re
from pathlib import Path

from reducer.compiler import logs
from reducer.inputs import unpack

MAX_PREFIX_LENGTH = 200
_COLOR_ESCAPE = re.compile(rb"\x1b\[[\d;?]*[A-Za-z]")
_IR_LINE = re.compile(
    rb"^(?P<prefix>[^\n]{0,%d}?)(?<![\w.\"%%@!#])(?:// -----// IR Dump |\"builtin\.module\"\("
    rb"|module( @\S+)?( attributes \{.*)? \{|\"?\w+\.func\"?[ (]|#\w+ = "
    rb"|%%[\w:]+ = \"?\w+\.)" % MAX_PREFIX_LENGTH,
    re.MULTILINE,
)


def strip_line_prefixes_and_colors(path: Path) -> Path:
    """Returns a copy of the file without line prefixes and colors, or the file if it has none."""
    has_colors = next(logs.iter_match_offsets(path, b"\x1b["), None) is not None
    banner = next(logs.iter_match_offsets(path, logs.BANNER), 0)
    with path.open("rb") as file:
        file.seek(start := max(0, banner - MAX_PREFIX_LENGTH))
        sample = _COLOR_ESCAPE.sub(b"", file.read(unpack.CHUNK_BYTES))
    prefix = _detect_line_prefix_pattern(
        sample.partition(b"\n")[2] if start and b"\n" in sample[: banner - start] else sample
    )
    if not has_colors and not prefix:
        return path
    stripped_path = path.with_name("bare")
    with path.open("rb") as file, stripped_path.open("wb") as out:
        is_new_line = True
        for line in iter(functools.partial(file.readline, unpack.CHUNK_BYTES), b""):
            uncolored = _COLOR_ESCAPE.sub(b"", line) if b"\x1b" in line else line
            match = prefix.match(uncolored) if prefix and is_new_line else None
            out.write(uncolored[match.end() :] if match else uncolored)
            is_new_line = line.endswith(b"\n")
    return stripped_path


def _detect_line_prefix_pattern(sample: bytes) -> re.Pattern[bytes] | None:
    """Returns a pattern for the prefix of the first line of IR, if the next line has it too."""
    prefix = None
    for line in _IR_LINE.finditer(sample):
        text = line["prefix"].rstrip()
        if not text:
            return None  # Some IR has no prefix, so the lines that have one only quote it.
        if prefix is None and b"//" not in text and not text.startswith(b"|"):
            shape = re.sub(rb"(\\ )*\d+", rb" *\\d+", re.escape(text))
            following = sample[line.end() :].partition(b"\n")[2]
            prefix = re.compile(shape + b" ?") if re.match(shape, following) else None
    return prefix
