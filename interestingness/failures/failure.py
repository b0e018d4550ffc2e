"""The base class of expected failures, and the kinds of failure that need no parsing."""

import abc
import re
from dataclasses import dataclass
from typing import override

from interestingness.commands.budget import Resource
from interestingness.execution.process import Run, RunStopReason
from interestingness.serialization import serializable


class Failure(abc.ABC):
    """What a run must show to count as the same failure. Equal failures are the same bug."""

    is_always_bug = False  # It is a bug whatever the input is, as a crash is.
    is_diagnostic = False  # The compiler refuses the input in an orderly way.
    is_measured = False  # Time or memory decides, and not what the compiler prints.
    is_user_defined = False  # The user has said what counts, so mreduce has inferred nothing.

    @property
    @abc.abstractmethod
    def kind(self) -> str:
        """Its name in the summary and in JSON."""

    @property
    @abc.abstractmethod
    def summary(self) -> str: ...

    @abc.abstractmethod
    def matches(self, run: Run) -> bool: ...

    @property
    def is_ambiguous(self) -> bool:
        """Whether unrelated causes look alike, as they do under "failed to legalize"."""
        return False

    @property
    def names_rejected_op(self) -> bool:
        """Whether the compiler names the op that it refuses."""
        return False

    @property
    def implies_input_was_parsed(self) -> bool:
        """Whether the compiler has most likely parsed a file that fails in this way."""
        return self.is_always_bug or self.names_rejected_op

    @property
    def identity(self) -> str:
        """A text that is equal for two failures if they are the same bug."""
        return f"{self.kind}: {self.summary}"


@serializable("seconds")
@dataclass(frozen=True)
class Hang(Failure):
    seconds: float
    kind = "hang"
    is_always_bug = is_measured = is_user_defined = True

    @property
    @override
    def summary(self) -> str:
        return f"still running after {self.seconds:g} s"

    @override
    def matches(self, run: Run) -> bool:
        return run.stop_reason is RunStopReason.TIME


@serializable("resource factor baseline")
@dataclass(frozen=True)
class ExcessiveUsage(Failure):
    """The run exceeds the budget of its command."""

    resource: Resource
    factor: float
    baseline: str  # what the cost is compared to, such as "an empty module"
    kind = "blow-up"
    is_measured = True

    @property
    @override
    def summary(self) -> str:
        return f"over {self.factor:g} times the {self.resource} of {self.baseline}"

    @override
    def matches(self, run: Run) -> bool:
        is_out_of_memory = (
            run.stop_reason is RunStopReason.MEMORY and self.resource is Resource.MEMORY
        )
        return run.stop_reason is RunStopReason.BUDGET or is_out_of_memory


@serializable("regex")
@dataclass(frozen=True)
class OutputMatch(Failure):
    """The output matches the user's `--match`."""

    regex: str
    kind = "match"
    is_ambiguous = is_user_defined = True

    @property
    @override
    def summary(self) -> str:
        return f"the output matches {self.regex!r}"

    @override
    def matches(self, run: Run) -> bool:
        return not run.stop_reason and re.search(self.regex, run.output, re.MULTILINE) is not None


@serializable("status last_line")
@dataclass(frozen=True)
class ExitStatus(Failure):
    """The run prints no diagnostic. Its status and last line, without numbers, must match."""

    status: int | None
    last_line: str
    kind = "exit"
    is_ambiguous = True

    @classmethod
    def from_run(cls, run: Run) -> ExitStatus:
        last_line = run.output.strip().rpartition("\n")[2][:200]
        return cls(run.status, re.sub(r"\S*/\S*|0x[0-9a-f]+|\d+", "_", last_line))

    @property
    @override
    def summary(self) -> str:
        return f"exit status {self.status}" + (f": {self.last_line}" if self.last_line else "")

    @override
    def matches(self, run: Run) -> bool:
        return self == ExitStatus.from_run(run)


@serializable("")
@dataclass(frozen=True)
class ScriptVerdict(Failure):
    """mreduce knows nothing but what the test itself says."""

    kind = "script"
    summary = "whatever the test accepts"
    is_ambiguous = is_user_defined = True

    @override
    def matches(self, run: Run) -> bool:
        return not run.stop_reason


@serializable("how=mode description")
@dataclass(frozen=True)
class NumericFailure(Failure):
    """The compiled program computes a wrong result, or fails when it is run."""

    mode: str  # `mismatch`, `nan` or `runtime`
    description: str

    @property
    @override
    def kind(self) -> str:
        return self.mode

    @property
    @override
    def summary(self) -> str:
        return self.description

    @override
    def matches(self, run: Run) -> bool:
        """Judges a run of the result's `repro.sh`, which exits with 1 while the result is wrong."""
        return run.status == 1
