"""Reads what the steps of a chain of tools have left in their workdir."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from interestingness.commands import paths
from interestingness.commands.command import FILE_PLACEHOLDER
from interestingness.execution.process import Run
from interestingness.execution.workdir import Workdir


@dataclass(frozen=True)
class ShellStep:
    """The step that failed, or that was running when the chain was stopped."""

    number: int
    cwd: Path
    argv: tuple[str, ...]  # as the shell expanded it
    run: Run


def read_failed_step(workdir: Workdir, run: Run) -> ShellStep | None:
    """Returns the step that failed or was stopped, or None if every step succeeded."""
    try:
        number, cwd, *argv = os.fsdecode((workdir.tmp / "step").read_bytes()).split("\0")[:-1]
        if not run.stop_reason:
            status = int((workdir.tmp / "status").read_text())
            output = (workdir.tmp / f"{number}.log").read_text("utf-8", "replace")
            run = replace(run, status=status, output=output)
        return ShellStep(int(number), Path(cwd), tuple(argv), run)
    except OSError, ValueError:
        return None


def extract_step_argv_and_input(step: ShellStep, workdir: Workdir) -> tuple[list[str], Path]:
    """Returns the step's arguments with FILE in place of its input, and the path of that input."""
    outputs = set(paths.find_output_paths(step.argv))
    input_written_at = workdir.file.stat().st_mtime_ns
    argv = list(step.argv)
    for index, argument in enumerate(argv[1:], 1):
        path = Path(os.path.realpath(step.cwd / argument))  # TMPDIR may lead through a link.
        is_in_workdir = (
            argument not in outputs and os.path.isfile(path) and path.is_relative_to(workdir.root)
        )
        if is_in_workdir and path.stat().st_mtime_ns >= input_written_at:
            return [*argv[:index], FILE_PLACEHOLDER, *argv[index + 1 :]], path
    dashes = [i for i, argument in enumerate(argv) if argument == "-" and argv[i - 1] != "-o"]
    index = dashes[0] if dashes else len(argv)
    piped = workdir.tmp / f"{step.number}.in"
    return [
        *argv[:index],
        FILE_PLACEHOLDER,
        *argv[index + 1 :],
    ], piped if piped.exists() else workdir.file
