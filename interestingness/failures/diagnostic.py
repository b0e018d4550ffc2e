"""Compiler errors: legalization, verifier and others."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import override

from interestingness.execution.process import Run
from interestingness.failures import llvm_verifier
from interestingness.failures.failure import Failure
from interestingness.serialization import serializable

# A function that takes a rejected op as the compiler printed it, and returns what tells it from
# other ops of the same name, such as its element types.
type SubjectParser = Callable[[str], tuple[str, ...]]
_ERROR = re.compile(r"(?:^|: )(?:error|LLVM ERROR|fatal error): (.*)", re.MULTILINE)
_COLOR_ESCAPE = re.compile(r"\x1b\[[\d;]*m")
_GENERIC = re.compile(r"(Failures have|A failure has) been detected|A signal was caught while")
_FAILED_PASS = re.compile(r"Pipeline failed while executing \[?`([^`]+)`")
_LOCATION = re.compile(r"^([^\n]{1,1000}?):(\d+):\d+: (?:error|note)", re.MULTILINE)
_PRINTED_OP = re.compile(r':? (%\S+ = )?"[\w$.-]+"\(.*')
# Each pair is a part of a message that changes as the file shrinks, and its placeholder.
_VARYING_PARTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r'loc\(".*?":\d+:\d+\)|(?<![\w/])\.{0,2}/[^\s:,\'")]+(:\d+)*', "_"),
        (r"[\w$]*dispatch_\d[\w$]*", "_"),
        (r'([%@^])("[^"]*"|[\w$.#-]*[\w$])', r"\1_"),
        (r"(?<=[<:])(\[?(\d+|\?)\]?x)+", ""),
        (r"(?<=_)((\d+|D)x)+", ""),  # A generated name may spell a type: `tensor_8x8xf32`.
        (r"\[[-\d?, ]*\]", "[]"),
        (r"\b0x[0-9a-fA-F]+", "N"),
        (r"(?<![\w.])(?<!operand #)(?<!result #)\d+(\.\d+)?(e[-+]?\d+)?(x\d+)*\b|(?<= )\?", "N"),
    )
]


def parse_empty_subject(_: str) -> tuple[str, ...]:
    return ()


@serializable("message subject text is_fatal", unstored="subject_parser")
@dataclass(frozen=True)
class Diagnostic(Failure):
    message: str  # the text without paths, SSA names, sizes and counts
    subject: tuple[str, ...] = ()  # what tells one unsupported op from another of the same name
    text: str = field(default="", compare=False)  # the message as it was first printed
    is_fatal: bool = field(default=False, compare=False)  # It came with a failing exit status.
    subject_parser: SubjectParser = field(default=parse_empty_subject, compare=False)
    is_diagnostic = True

    @property
    @override
    def kind(self) -> str:
        if self.is_ambiguous:
            return "legalization"
        return "verifier" if self.names_rejected_op else "error"

    @property
    @override
    def is_ambiguous(self) -> bool:
        return "failed to legalize" in self.message

    @property
    @override
    def names_rejected_op(self) -> bool:
        is_invalid = re.match(r"'[\w.]+' op (?!exceeded|failed (level|on))", self.message)
        return self.is_ambiguous or is_invalid is not None

    @property
    @override
    def identity(self) -> str:
        return f"{self.kind}: {self.message} {self.subject}"

    @property
    def is_generic_pass_failure(self) -> bool:
        """Whether it says only that some pass failed."""
        return _GENERIC.match(self.text) is not None

    @property
    @override
    def summary(self) -> str:
        return self.text + (f" [{', '.join(self.subject)}]" if self.subject else "")

    @override
    def matches(self, run: Run) -> bool:
        return (
            not run.stop_reason
            and not (self.is_fatal and run.status == 0)
            and self.is_reported_in(run)
        )

    def is_reported_in(self, run: Run) -> bool:
        return self in parse_errors(run, self.subject_parser)


def normalize_message(text: str) -> str:
    for pattern, replacement in _VARYING_PARTS:
        text = pattern.sub(replacement, text)
    return text


def parse_errors(run: Run, subject_parser: SubjectParser) -> Iterator[Diagnostic]:
    """Yields the run's errors in order.

    A generic "pass failed" counts only if there is no other. Where LLVM's verifier speaks, its
    first message counts, since the later ones and its last line often follow from that one.
    """
    output = _COLOR_ESCAPE.sub("", run.output)
    matches = list(_ERROR.finditer(output))
    preceding_text = output[: matches[0].start() + 1] if matches else output
    verifier_message = (
        next(iter(llvm_verifier.parse_messages(preceding_text)), "") if run.status else ""
    )
    if verifier_message and not matches:
        yield Diagnostic(
            normalize_message(verifier_message)[:240],
            (),
            verifier_message[:400],
            True,
            subject_parser,
        )
    for match in [match for match in matches if not _GENERIC.match(match[1])] or matches:
        line = match.group(1).strip()
        printed = _PRINTED_OP.search(line)
        text = (line[: printed.start()] if printed else line)[:400]
        subject: tuple[str, ...] = ()
        following_text = output[match.end() : match.end() + 200_000].partition("error: ")[0]
        if "failed to legalize" in text:
            subject = subject_parser(
                _extract_rejected_op(
                    printed.group() + following_text if printed else None, following_text
                )
            )
        elif _GENERIC.match(text):
            subject = tuple(_FAILED_PASS.findall(following_text)[:1])
        elif verifier_message and match is matches[0]:
            subject = (normalize_message(verifier_message),)
        yield Diagnostic(
            normalize_message(text)[:240], subject, text, bool(run.status), subject_parser
        )


def _extract_rejected_op(inline: str | None, following_text: str) -> str:
    """Returns the rejected op as printed, or else the quoted source line without its types."""
    printed = inline or following_text.partition("see current operation: ")[2].lstrip("\n")
    if not printed:
        quoted = re.match(r"\n(.*)\n *\^", following_text)
        return quoted[1].partition(" : (")[0] if quoted else ""
    head = printed.partition("\n")[0]
    end = re.search(r"(?m)^\}\).*", printed) if head.endswith("({") else None
    return head + end.group() if end else head


def parse_first_error_locations(output: str) -> list[tuple[str, int]]:
    """Returns the files and lines that the first error and its notes point at."""
    first = _ERROR.search(output := _COLOR_ESCAPE.sub("", output))
    start = output.rfind("\n", 0, first.start() + 1) + 1 if first else len(output)
    locations = ((file, int(line)) for file, line in _LOCATION.findall(output, start))
    return list(dict.fromkeys(locations))


def parse_error_line_numbers(output: str, file_name: str) -> tuple[int, ...]:
    lines = (line for file, line in parse_first_error_locations(output) if file.endswith(file_name))
    return tuple(dict.fromkeys(lines))[:3]
