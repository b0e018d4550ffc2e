"""Writes the text of a lit test. `diagnosis/lit.py` runs each version, and chooses one."""

import os
import re
import shlex
from collections.abc import Sequence

from interestingness.commands.command import FILE_PLACEHOLDER, substitute_file_placeholder
from reducer.ir.syntax import STRING

_LIT_KEYWORD = r"(?:RUN|XFAIL|REQUIRES|UNSUPPORTED|ALLOW_RETRIES|DEFINE)(?=:)|END(?=\.)"
_DIRECTIVE = re.compile(rf"{_LIT_KEYWORD}|(?:CHECK[\w-]*|COM)(?=[:{{])|expected(?=-)|// (?=-----)")
_UNEXPECTED = re.compile(
    r"(?::(\d+):\d+|<unknown>:0): error: unexpected (error|warning|note|remark): (.*)"
)
_ABOUT_WRONG_CHECKS = """\
// These checks match the wrong output, so the test passes once that changes.
// After the fix, drop the `not`, and let `mreduce checks` write the right ones."""
_PIPELINE = re.compile(r",?\s*external_resources: \{\s*mlir_reproducer: \{.*?\n  \}", re.DOTALL)


def format_lit_test(argv: Sequence[str], summary: str, ir: str, is_checked: bool = False) -> str:
    """`summary` names the failure. With `is_checked`, the output goes to FileCheck."""
    arguments = map(_quote_run_line_argument, (os.path.basename(argv[0]), *argv[1:]))
    line = " ".join([*arguments, "| FileCheck %s"] if is_checked else arguments)
    summary = _DIRECTIVE.sub(r"\g<0> ", " ".join(summary.split())[:200])
    # lit reads no further than END, so a keyword that could not be escaped stays text.
    end = "// END.\n" if re.search(_LIT_KEYWORD, ir) else ""
    return f"// RUN: {line}\n{end}\n// Reduced from: {summary}\n\n{ir}"


def format_negated_filecheck_test(argv: Sequence[str], summary: str, ir: str, checks: str) -> str:
    """A test that fails for as long as the output matches `checks`."""
    run, _, rest = format_lit_test(
        argv, summary, f"{_ABOUT_WRONG_CHECKS}\n{checks}\n\n{ir}"
    ).partition("\n")
    return f"{run} | not FileCheck %s\n{rest}"


def escape_directives(ir: str) -> str:
    """Drops comments, and escapes what lit or FileCheck would take for a directive in a string."""

    def escape(directive: re.Match[str]) -> str:
        return f"{directive.group()[:-1]}\\{ord(directive.group()[-1]):02X}"

    uncommented = re.sub(rf"({STRING})|//[^\n]*", lambda match: match.group(1) or "", ir)
    return re.sub(STRING, lambda string: _DIRECTIVE.sub(escape, string.group()), uncommented)


def without_reproducer_pipeline(ir: str) -> str:
    """Drops the footer of a crash reproducer, whose passes go into the RUN line."""
    return re.sub(r"\n*\{-#\s*#-\}\n", "\n", _PIPELINE.sub("", ir))


def with_check_label(ir: str, symbol: str, label: str) -> str:
    """Puts a CHECK-LABEL above the line that defines `symbol`."""
    line = re.search(rf"(?m)^( *)(?![#!])\S.*{re.escape(symbol)}(?![\w$])", ir)
    start, indent = (line.start(), line.group(1)) if line else (0, "")
    return f"{ir[:start]}{indent}// CHECK-LABEL: {label}\n{ir[start:]}"


def with_expected_diagnostics(ir: str, output: str) -> str:
    """Adds an `expected-*` line for each diagnostic that --verify-diagnostics called unexpected."""
    lines = ir.split("\n")
    unexpected = sorted(_UNEXPECTED.findall(output), key=lambda match: -int(match[0] or 0))
    for number, severity, message in unexpected:
        index = max(int(number or 0) - 1, 0)
        indent = lines[index][: len(lines[index]) - len(lines[index].lstrip())]
        message_prefix = re.split(r'[{}"]|: %|[A-Z]+:', message)[0][:100].strip(" :")
        anchor = "below" if number else "unknown"
        lines.insert(index, f"{indent}// expected-{severity} @{anchor} {{{{{message_prefix}}}}}")
    return "\n".join(lines)


def _quote_run_line_argument(argument: str) -> str:
    if argument == FILE_PLACEHOLDER:
        return "%s"
    flag, equals, value = argument.partition("=")
    is_plain = re.fullmatch(r"--?[\w-]+", flag) and value
    text = flag + equals + shlex.quote(value) if is_plain else shlex.quote(argument)
    return substitute_file_placeholder(text.replace("%", "%%").replace("\n", " "), "%s")
