"""What the user can ask for."""

import os
import re
from dataclasses import dataclass

from interestingness import UsageError

STDOUT = "-"


def get_default_worker_count() -> int:
    """The cores, up to 8. Compilers have threads too, and more workers would mostly guess wrong."""
    return min(os.process_cpu_count() or 1, 8)


@dataclass(frozen=True)
class Options:
    input: str
    command: tuple[str, ...] = ()
    test: str | None = None
    test_arguments: tuple[str, ...] = ()
    test_must_fail: bool = False
    output: str | None = None
    jobs: int | None = None
    opt: str | None = None
    match: str | None = None
    passes_with: str | None = None
    keep_signature: bool = False
    hang: float | None = None
    timeout: float | None = None
    time_limit: float | None = None
    memory_limit: int | None = None  # bytes
    only_passes: tuple[str, ...] = ()
    skipped_passes: tuple[str, ...] = ()
    isolate: bool = False
    workarounds: bool = False
    lit: str | None = None
    expect_error: bool = False
    report: str | None = None
    json: str | None = None
    returns_json: bool = False  # The API's result gives what `--json` would write.
    resume: bool = False
    scheduler: str | None = None
    opset: int | None = None
    trust_model: bool = False
    time_factor: float | None = None
    memory_factor: float | None = None
    compared_to: str | None = None
    all: bool = False
    baseline: str | None = None

    def __post_init__(self) -> None:
        if self.command and self.test is not None:
            raise UsageError("both --test and a command after `--` were given. Keep one of them.")
        if self.test is None and (self.test_must_fail or self.test_arguments):
            raise UsageError(
                "--test-must-fail and --test-arg go with --test. Add it, or drop them."
            )
        if self.hang is not None and self.match is not None:
            raise UsageError("--hang and --match each say what the failure is. Keep one of them.")
        self._validate_resource_usage_options()
        if self.expect_error and not self.lit:
            raise UsageError("--expect-error says how to write the lit test. Add --lit FILE.")
        if self.resume and self.output == STDOUT:
            raise UsageError("--resume finds its state beside the output. Give -o a file.")
        for name in ("jobs", "hang", "timeout", "time_limit", "memory_limit", "opset"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise UsageError(f"--{name.replace('_', '-')} is {value}. Give a number above 0.")
        try:
            re.compile(self.match or "")
        except re.error as error:
            raise UsageError(f"--match is no regular expression: {error}. Escape it.") from None

    @property
    def usage_factor(self) -> float | None:
        return self.memory_factor if self.time_factor is None else self.time_factor

    def _validate_resource_usage_options(self) -> None:
        if self.usage_factor is None:
            if self.compared_to is not None:
                raise UsageError(
                    "--compared-to is for a blow-up. Add --time-factor N or --memory-factor N."
                )
            return
        if not 1 < self.usage_factor < float("inf"):
            raise UsageError(f"the factor is {self.usage_factor}. Give a number above 1.")
        conflicting = {
            "--memory-factor": self.time_factor and self.memory_factor, "--hang": self.hang,
            "--match": self.match, "--passes-with": self.passes_with, "--test": self.test,
            "--lit": self.lit, "--workarounds": self.workarounds or None,
        }  # fmt: skip
        for flag in (flag for flag, value in conflicting.items() if value is not None):
            raise UsageError(
                f"{flag} does not go with a blow-up, which is one measure of a command after `--`. "
                "Drop it."
            )
