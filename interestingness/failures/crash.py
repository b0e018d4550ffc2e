"""Crashes: a signal, with its assertion or its top frames."""

import re
import signal
from dataclasses import dataclass, field, replace
from typing import override

from interestingness.execution.process import Run
from interestingness.failures import diagnostic, frames
from interestingness.failures.diagnostic import Diagnostic, SubjectParser
from interestingness.failures.failure import Failure
from interestingness.failures.frames import Frame
from interestingness.serialization import serializable

_SIGNALS = frozenset(signal.Signals)  # A real-time signal has no name.
_FATAL_SIGNALS = {
    signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS, signal.SIGTRAP,
}  # fmt: skip
_ASSERTION = re.compile(
    r"(?<![^\s/])(?P<place>[^\s:/]+:\d+: [^\n]*)(?P<glibc>Assertion [`'].*' failed)"
    r"|^(?:Assertion failed: .*|UNREACHABLE executed at \S+)|Assertion [`'].*' failed(?=\.$)"
    r"|terminate called after throwing .*(?:\n +what\(\): .*)?"
    r"|terminating (?:due to|with) uncaught exception .*",
    re.MULTILINE,
)
_ASSERTION_KEYWORDS = ("Assertion ", "UNREACHABLE", "terminat")
_TRACE = re.compile(r"^Stack dump|include the crash backtrace", re.MULTILINE)


def get_fatal_signal_name(status: int | None) -> str | None:
    """Returns the name of the signal that an exit status stands for, if any.

    A shell reports signal N as 128+N, and a wheel's launcher as 256-N.
    """
    if not status:
        return None
    if -status in _SIGNALS:
        return signal.Signals(-status).name
    number = next((n for n in (status - 128, 256 - status) if n in _FATAL_SIGNALS), None)
    return signal.Signals(number).name if number else None


def has_crashed(run: Run) -> bool:
    """Whether the run crashed.

    An assertion counts with any status: some drivers catch the abort.
    """
    return bool(
        get_fatal_signal_name(run.status)
        or _TRACE.search(run.output)
        or _parse_assertion(run.output)[0]
    )


def _parse_assertion(output: str) -> tuple[str | None, str]:
    """Returns the assertion's text and location. The location tells one `cast<>` from another."""
    starts = [offset for keyword in _ASSERTION_KEYWORDS if (offset := output.find(keyword)) >= 0]
    match = _ASSERTION.search(output, output.rfind("\n", 0, min(starts)) + 1) if starts else None
    if match is None or " error: " in (match["place"] or ""):
        return None, ""
    if match.group().startswith("terminat"):
        return diagnostic.normalize_message(" ".join(match.group().split())), ""
    return match["glibc"] or match.group(), match["place"] or ""


@serializable("signal assertion functions error top=top_frames place=location")
@dataclass(frozen=True)
class Crash(Failure):
    signal: str | None  # None if a script hides it
    assertion: str | None
    functions: tuple[str, ...]
    error: Diagnostic | None  # an error that was printed before the crash
    top_frames: tuple[Frame, ...] = field(default=(), compare=False)
    location: str = ""  # the file, line and function of the assertion
    kind = "crash"
    is_always_bug = True

    @classmethod
    def from_run(
        cls, run: Run, subject_parser: SubjectParser = diagnostic.parse_empty_subject
    ) -> Crash | None:
        if not has_crashed(run):
            return None
        assertion, location = _parse_assertion(run.output)
        top = tuple(
            frames.select_identifying_frames(
                frames.drop_signal_handler_frames(frames.parse_first_trace(run.output))
            )
        )
        # Every failed cast<> gives the same assertion, so frames count beside it.
        expected_frames = top[:2] if assertion else top
        labels = tuple(frame.function_or_address for frame in expected_frames)
        error = next(
            (
                candidate
                for candidate in diagnostic.parse_errors(run, subject_parser)
                if not candidate.is_generic_pass_failure
            ),
            None,
        )
        return cls(
            get_fatal_signal_name(run.status), assertion, labels, error, expected_frames, location
        )

    @property
    def symbolized_functions(self) -> list[str]:
        return frames.take_leading_function_names(self.functions)

    @property
    def lacks_identifying_details(self) -> bool:
        """Whether nothing that it printed tells a reader where it happened."""
        return not (self.assertion or self.error or self.symbolized_functions)

    @property
    @override
    def summary(self) -> str:
        parts = [self.signal or "a crash"]
        if self.assertion:
            parts.append(f"({self.assertion})")
        if named := self.symbolized_functions:
            parts.append("in " + " < ".join(named))
        elif self.lacks_identifying_details:
            parts.append("without symbols")
        if self.error:
            parts.append(f"after the error: {self.error.text}")
        return " ".join(parts)

    @property
    @override
    def identity(self) -> str:
        error = self.error.message if self.error else ""
        return f"crash: {self.signal} {self.location}{self.assertion} {self.functions} {error}"

    @override
    def matches(self, run: Run) -> bool:
        actual = self._parse_crash_if_same_but_frames(run)
        if actual is None:
            return False
        if actual.functions[: len(self.functions)] == self.functions:
            return True
        # Without the symbolizer there are only addresses.
        trace = frames.drop_signal_handler_frames(frames.parse_first_trace(run.output))
        return frames.has_offsets_in_order(trace, (frame.offset for frame in self.top_frames))

    def matches_ignoring_frames(self, run: Run) -> bool:
        """Whether only the frames differ, so that symbolizing them could still show a match."""
        return self._parse_crash_if_same_but_frames(run) is not None

    def with_shared_frames(self, run: Run) -> Crash | None:
        """Returns this crash with only the top frames that it shares with `run`.

        `run` is another run of the same program. If more than the frames differ, this returns None.
        """
        actual = self._parse_crash_if_same_but_frames(run)
        if actual is None:
            return None
        shared_count = 0
        while (
            actual.functions[shared_count : shared_count + 1]
            == self.functions[shared_count : shared_count + 1]
            != ()
        ):
            shared_count += 1
        return replace(
            self, functions=self.functions[:shared_count], top_frames=self.top_frames[:shared_count]
        )

    def _parse_crash_if_same_but_frames(self, run: Run) -> Crash | None:
        actual = None if run.stop_reason else Crash.from_run(run)
        if actual is None or (actual.signal, actual.assertion) != (self.signal, self.assertion):
            return None
        if actual.location != self.location:
            return None
        return actual if not self.error or self.error.is_reported_in(run) else None
