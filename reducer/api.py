"""`reducer.reduce`, and the `Result` that it returns."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

from interestingness import MreduceError, NotReproducedError, UsageError
from interestingness.commands import parse_test
from reducer.finding import Finding
from reducer.options import Options
from reducer.session.session import Listener

__all__ = ["MreduceError", "NotReproducedError", "Result", "UsageError", "reduce"]


class Result:
    """The members are the fields of `--json` that have the same names."""

    def __init__(self, finding: Finding) -> None:
        self._finding = finding
        self.output = None if finding.output is None else Path(finding.output)
        self.command = finding.command
        self.kind, self.summary = finding.failure.kind, finding.failure.summary
        self.ops_before, self.ops_after = finding.ops.before, finding.ops.after
        self.tests, self.seconds = finding.test_count, finding.seconds
        self.fixed_point = finding.fixed_point

    def to_json(self) -> dict[str, Any]:
        """What `--json` writes."""
        return self._finding.to_json()

    @override
    def __repr__(self) -> str:
        members = (f"{key}={value!r}" for key, value in vars(self).items() if key[0] != "_")
        return f"Result({', '.join(members)})"


def reduce(
    input: str | os.PathLike[str],
    command: str | Sequence[str] = (),
    *,
    test: str | None = None,
    output: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    opt: str | None = None,
    match: str | None = None,
    time_limit: float | None = None,
    isolate: bool = False,
    trust_model: bool = False,
) -> Result:
    """Reduces `input` as `mreduce INPUT -- COMMAND` or `mreduce INPUT --test TEST` does.

    The keywords are the flags of the same names. It prints nothing. It raises `UsageError` for bad
    arguments or unreadable input, and `NotReproducedError` if the input does not fail.
    """
    from reducer.jobs import lifecycle  # here, so that importing the package stays cheap
    from reducer.jobs.reduce import reduce as job

    if isinstance(command, str):
        command = (
            [command] if parse_test.is_chain(command) else parse_test.split_command_line(command)
        )
    options = Options(
        os.fspath(input),
        tuple(map(os.fspath, command)),
        test=test,
        output=None if output is None else os.fspath(output),
        jobs=jobs,
        opt=opt,
        match=match,
        time_limit=time_limit,
        isolate=isolate,
        trust_model=trust_model,
        returns_json=True,
    )
    return Result(lifecycle.run_job(job, options, Listener()))
