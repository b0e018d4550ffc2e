"""Runs a command on a file, and returns the `Observation` of that run."""

import abc
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from interestingness.commands import programs
from interestingness.commands.budget import Resource
from interestingness.commands.command import (
    CHAIN_PRELUDE,
    TMPDIR_PLACEHOLDER,
    Command,
    substitute_file_placeholder,
)
from interestingness.execution import sandbox, shell_steps
from interestingness.execution.launches import Launch, LaunchFinder
from interestingness.execution.process import Limits, Run
from interestingness.execution.workdir import Workdir, Writer
from interestingness.serialization import serializable

# Wall-clock seconds allowed per CPU second, since the machine may be busy.
BUDGET_TIMEOUT_FACTOR = 4


@serializable("run accepted=is_accepted sees_compiler files piped=pipe_output step")
@dataclass(frozen=True)
class Observation:
    run: Run  # the compiler's run if it can be seen, or else the script's
    is_accepted: bool | None  # the verdict of the script or pipe; None if there is none
    sees_compiler: bool
    files: list[str] | None = None  # the names of the files that match `Command.listed_glob`
    pipe_output: str = ""  # what the pipe printed
    step: int | None = None  # in a chain of tools, the number of the step that `run` is of


@dataclass
class Monitor:
    """What another thread can see of a run while it goes on. A cluster leaves it empty."""

    finds_launches: bool = False
    output: bytearray = field(default_factory=bytearray)  # the start of the output
    launches: list[Launch] = field(default_factory=list)


@dataclass(frozen=True)
class RunContext:
    """Where the steps of one test run, here or on a worker."""

    workdir: Workdir
    limits: Limits
    is_untrusted: bool = False  # The command comes from a file, and runs in a sandbox.
    # from a client's path to the local one
    path_map: Mapping[str, str] = field(default_factory=dict)

    def run_and_observe(self, command: Command, monitor: Monitor | None = None) -> Observation:
        """Runs the command on `workdir.file`."""
        command = replace(
            command, argv=tuple(self.path_map.get(argument, argument) for argument in command.argv)
        )
        workdir, scratch, limits = self.workdir, self.workdir.scratch, self.limits
        is_native = command.is_native or self.is_untrusted  # A launcher is one more program.
        env = dict(command.env)
        if is_native:
            env = {
                "PATH": programs.prepend_wheel_binary_directories(
                    scratch.env.get("PATH", os.defpath)
                ),
                **env,
            }
        if budget := command.budget:
            needed = BUDGET_TIMEOUT_FACTOR * budget.limit if budget.resource is Resource.TIME else 0
            limits = replace(
                limits, timeout=limits.timeout and limits.timeout + needed, budget=budget
            )
        options: dict[str, Any] = {"stdin": workdir.file, "is_script": not command.compiler}
        if command.log_path:
            options["log"] = Path(command.log_path)
        if self.is_untrusted:
            options["sandbox"] = sandbox.create_policy(command, workdir.copy.plan.cwd, scratch.root)
        if monitor:
            options["early_output"] = monitor.output
        if monitor and monitor.finds_launches:
            finder = LaunchFinder(workdir.file, workdir.copy.root, scratch)
            options["sample"], monitor.launches = finder.sample_processes, finder.launches
        run = workdir.run(
            self._resolve_argv(command, is_native), limits, env, command.is_bare, **options
        )
        if self.is_untrusted:
            sandbox.raise_if_access_denied(command, run)
        observation = _create_observation(command, run, workdir, limits)
        if command.listed_glob is not None:
            return replace(
                observation,
                files=sorted(path.name for path in workdir.tmp.glob(command.listed_glob)),
            )
        return observation

    def _resolve_argv(self, command: Command, is_native: bool) -> list[str]:
        workdir, file = self.workdir, str(self.workdir.file)
        argv = [
            argument
            if argument.startswith(CHAIN_PRELUDE)
            else substitute_file_placeholder(argument, file)
            for argument in command.argv
        ]
        argv = [argument.replace(TMPDIR_PLACEHOLDER, str(workdir.tmp)) for argument in argv]
        # to another build
        is_redirected = any(argument.startswith("PYTHONPATH=") for argument in argv)
        if is_native and command.compiler_index is not None and not is_redirected:
            launcher = programs.find_program(argv[command.compiler_index], workdir.copy.plan.cwd)
            if launcher and (native := programs.resolve_native_binary(launcher)) != launcher:
                argv[command.compiler_index] = str(native)
        return argv


class Runner(abc.ABC):
    @abc.abstractmethod
    def run_in_fresh_workdir[T](
        self, write: Writer, steps: Callable[[RunContext], T], limits: Limits
    ) -> T:
        """Calls `steps` in a fresh workdir, whose file `write` has written.

        `steps` may be pickled.
        """

    def run_and_observe(
        self, command: Command, write: Writer, limits: Limits, monitor: Monitor | None = None
    ) -> Observation:
        return self.run_in_fresh_workdir(
            write, functools.partial(RunContext.run_and_observe, command=command), limits
        )


def _create_observation(
    command: Command, run: Run, workdir: Workdir, limits: Limits
) -> Observation:
    if command.is_chain and (step := shell_steps.read_failed_step(workdir, run)):
        is_accepted = not run.stop_reason and (run.status == 0) != command.must_fail
        verdict = is_accepted if command.has_script_or_pipe_verdict else None
        return Observation(step.run, verdict, True, step=step.number)
    if not command.has_script_or_pipe_verdict:
        return Observation(run, None, True)
    if run.stop_reason:
        return Observation(run, False, False)
    if command.pipe is not None:
        filtered = _run_filter_pipe(command.pipe, run.output, workdir, limits)
        accepted = (filtered.status == 0) != command.must_fail
        return Observation(run, accepted, True, pipe_output=filtered.output[:10_000])
    accepted = (run.status == 0) != command.must_fail
    if command.compiler:
        return Observation(run, accepted, True)
    return Observation(replace(run, status=0) if accepted else run, accepted, False)


def _run_filter_pipe(pipe: str, text: str, workdir: Workdir, limits: Limits) -> Run:
    piped = workdir.tmp / "piped"
    piped.write_text(text, encoding="utf-8")
    argv = ["bash", "-c", pipe, "mreduce", str(workdir.file)]
    return workdir.run(argv, limits, {}, is_bare=False, stdin=piped)
