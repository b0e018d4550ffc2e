"""Reports of AddressSanitizer and its relatives: their kind and top frames."""

import os
import re
from dataclasses import dataclass, field
from typing import override

from interestingness.execution.process import Run
from interestingness.failures import frames
from interestingness.failures.failure import Failure
from interestingness.serialization import serializable

_REPORT = re.compile(
    r"(?:ERROR|WARNING): (?P<tool>\w+Sanitizer): (?P<what>.+?)"
    r"(?: on (?:unknown )?(?:address|0x)| \(|:| in thread|$)"
    r"|(?P<place>[^\s:]+:\d+)(?::\d+)?: runtime error: (?P<undefined>[^:\n]+)",
    re.MULTILINE,
)
_NUMBER = re.compile(r"-?\b(0x[0-9a-f]+|\d[\d.e+]*)")
_ACCESS = re.compile(r"\b(READ|WRITE) (?:of size|memory access)")


@serializable("tool what=error_type where=functions offsets")
@dataclass(frozen=True)
class SanitizerReport(Failure):
    tool: str
    error_type: str
    functions: tuple[str, ...]
    offsets: tuple[str, ...] = field(default=(), compare=False)  # of the frames in `functions`
    kind = "sanitizer"
    is_always_bug = True

    @classmethod
    def from_run(cls, run: Run) -> SanitizerReport | None:
        if "Sanitizer" not in run.output and "runtime error: " not in run.output:
            return None
        report = _REPORT.search(run.output)
        if not report:
            return None
        # A compiler that gives up on an error frees nothing.
        if report["tool"] == "LeakSanitizer" and "error: " in run.output[: report.start()]:
            return None
        if report["undefined"]:
            error_type = _NUMBER.sub("N", report["undefined"])
            return cls(
                "UndefinedBehaviorSanitizer", error_type, (os.path.basename(report["place"]),)
            )
        body = run.output[report.end() :]
        access = _ACCESS.search(body, 0, 600)
        error_type = _NUMBER.sub("N", report["what"]) + (f" ({access.group(1)})" if access else "")
        top = frames.select_identifying_frames(frames.parse_first_trace(body))[:3]
        labels, offsets = (
            tuple(frame.function_or_address for frame in top),
            tuple(frame.offset for frame in top),
        )
        return cls(report["tool"], error_type, labels, offsets)

    @property
    @override
    def summary(self) -> str:
        named = frames.take_leading_function_names(self.functions)
        location = " in " + " < ".join(named) if named else ""
        return f"{self.tool}: {self.error_type}{location}"

    @override
    def matches(self, run: Run) -> bool:
        actual = None if run.stop_reason else SanitizerReport.from_run(run)
        if actual is None or (actual.tool, actual.error_type) != (self.tool, self.error_type):
            return False
        trace = frames.parse_first_trace(run.output[run.output.find(self.tool) :])
        has_no_symbols = bool(self.offsets) and not any(frame.function for frame in trace)
        return actual.functions == self.functions or (
            has_no_symbols and frames.has_offsets_in_order(trace, self.offsets)
        )
