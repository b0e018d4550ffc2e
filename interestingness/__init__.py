"""Answers "does this text still fail the same way?" without knowing any IR.

`commands/` turns the user's test into a `Command`, `execution/` runs it and returns an
`Observation`, and `failures/` recognises the `Failure` in it. `check.py` joins a command and a
failure into a `Check`, which gives a `Verdict` on each text.

The package is private to mreduce: nothing here is a stable interface.
"""

from interestingness.check import Check, Verdict
from interestingness.commands.command import FILE_PLACEHOLDER, Command
from interestingness.commands.parse_test import TestSpec
from interestingness.errors import (
    MreduceError,
    NotReproducedError,
    UsageError,
    format_output_excerpt,
)
from interestingness.execution.process import Limits, Run
from interestingness.execution.runner import Observation
from interestingness.execution.workdir import Writer
from interestingness.failures.failure import Failure

__all__ = [
    "FILE_PLACEHOLDER", "Check", "Command", "Failure", "Limits", "MreduceError",
    "NotReproducedError", "Observation", "Run", "TestSpec", "UsageError", "Verdict", "Writer",
    "format_output_excerpt",
]  # fmt: skip
