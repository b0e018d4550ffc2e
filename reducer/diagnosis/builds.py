"""Runs a stored bug on another build of the compiler."""

import enum
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from interestingness import Command, Limits, Run, TestSpec
from interestingness.commands import programs
from interestingness.execution.tool_queries import query_flags
from interestingness.failures import similarity
from interestingness.failures.failure import ExitStatus, Hang
from reducer.compiler import argv as commands
from reducer.compiler import diagnostics, drivers
from reducer.compiler.argv import DISCARD_OUTPUT, Argv
from reducer.compiler.opt import GENERIC_FLAGS, OptTool
from reducer.compiler.toolchain import Toolchain
from reducer.inputs.results import StoredBug
from reducer.inputs.untrusted_commands import ArgumentFilter
from reducer.ir import parser
from reducer.session import Session, SessionRunner, timeouts

_BAD_FLAG = re.compile(
    r"Unknown command line argument '[^']*'|for the --?[\w-]+ option: .*"
    r"|'[\w-]+' does not refer to a registered pass"
)


class BuildStatus(enum.StrEnum):
    FIXED = "fixed"
    FAILS = "fails"
    DIFFERS = "fails-differently"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class RecheckResult:
    status: BuildStatus
    detail: str = ""
    command: Argv = ()  # what was run


@dataclass(frozen=True)
class Build:
    name: str
    directory: Path | None  # It has the tools. None stands for PATH.

    def find_tool(self, name: str, cwd: Path) -> Path | None:
        path = (
            str(self.directory / name)
            if self.directory
            else programs.resolve_to_own_tool_if_missing(name, cwd)
        )
        return programs.find_program(path, cwd)

    def is_substitute(self, tool: Path) -> bool:
        return self.directory is None and not programs.is_first_match_on_path(tool)


class Rechecker:
    """Create it in the main thread. `recheck_on_build` may then run on any worker."""

    def __init__(self, bug: StoredBug, some_build: Build, session: Session) -> None:
        """`some_build` says which flags take a value, so that they can be filtered."""
        self.bug, self.session = bug, session
        self.text, self.argv = "", bug.command
        if bug.unusable_reason or not bug.file:
            return
        self.text = session.blobs.read_text(bug.file)
        tool = some_build.find_tool(bug.command[0], session.cwd)
        if tool and not bug.is_typed:
            argument_filter = ArgumentFilter(session, [tool])
            self.text = argument_filter.sanitize_reproducer_pipeline(self.text)
            self.argv = argument_filter.drop_unsafe_flags((str(tool), *bug.command[1:]))
            if argument_filter.note:
                session.note("input", argument_filter.note)
                self.bug = replace(
                    bug, unusable_reason="its command names files or programs; give it after `--`"
                )
        elif not tool:
            self.bug = replace(
                bug,
                unusable_reason=f"there is no {bug.command[0]} in {some_build.directory or 'PATH'}",
            )

    def recheck_on_build(self, build: Build, dropped: Sequence[str] = ()) -> RecheckResult:
        """Runs the bug without the `dropped` flags, and with each other as the build spells it."""
        if self.bug.unusable_reason:
            return RecheckResult(BuildStatus.UNREADABLE, self.bug.unusable_reason)
        if (tool := build.find_tool(self.bug.command[0], self.session.cwd)) is None:
            return RecheckResult(BuildStatus.UNREADABLE, f"it has no {self.bug.command[0]}")
        argv = (str(tool), *(argument for argument in self.argv[1:] if argument not in dropped))
        result = self._recheck_with_argv(argv)
        if (
            result.status is BuildStatus.UNREADABLE
            and (renamed := self._replace_flag_aliases(argv)) != argv
        ):
            result = self._recheck_with_argv(renamed)
        if build.is_substitute(tool):
            self.session.report_substitute_tool(tool, f"PATH has no {tool.name}")
        if result.status is BuildStatus.FIXED and (
            substitute := self._find_used_substitute_tool(build, tool)
        ):
            detail = (
                f"your build has no {substitute.name}, and a pass under mreduce's own "
                f"({substitute}) shows no fix. Name the build with --bin"
            )
            return RecheckResult(BuildStatus.UNREADABLE, detail)
        return result

    def _find_used_substitute_tool(self, build: Build, tool: Path) -> Path | None:
        """Returns the tool of mreduce's own environment that took part in the run, if any did."""
        if build.is_substitute(tool):
            return tool
        toolchain = Toolchain(self.session, (tool,))
        runner = toolchain.require_module_runner() if self.bug.inputs else None
        return runner if runner and toolchain.is_substitute(runner) else None

    def list_unknown_flags(self, build: Build) -> list[str]:
        tool = (
            build.find_tool(self.bug.command[0], self.session.cwd)
            if not self.bug.unusable_reason
            else None
        )
        if tool is None:
            return []
        spelled = self._replace_flag_aliases((str(tool), *self.argv[1:]))
        return [
            old
            for old, new in zip(self.argv, spelled, strict=True)
            if self._is_unknown_flag(new, tool)
        ]

    def _replace_flag_aliases(self, argv: Argv) -> Argv:
        tool, driver = Path(argv[0]), drivers.get_driver_for_tool(argv[0])
        renamed = ((argument, driver.get_flag_alias(argument)) for argument in argv)
        return tuple(
            new
            if self._is_unknown_flag(old, tool) and not self._is_unknown_flag(new, tool)
            else old
            for old, new in renamed
        )

    def _is_unknown_flag(self, argument: str, tool: Path) -> bool:
        registered = query_flags(tool, self.session.scratch)
        return argument.startswith("--") and argument.partition("=")[0] not in registered

    def _recheck_with_argv(self, argv: Argv) -> RecheckResult:
        session, bug = self.session, self.bug
        assert bug.file
        spec = TestSpec(bug.file.absolute(), session.cwd)
        build = spec.from_argv if bug.is_typed else spec.build_untrusted_command
        command = replace(build(argv), is_native=True)
        runner = SessionRunner.from_test(spec, session)
        limits = session.create_limits(
            timeouts.get_first_run_timeout(session.options, timeouts.BATCH_RUN_TIMEOUT)
        )
        if bug.inputs:
            result = self._recheck_numeric_failure(command, runner, limits)
        else:
            result = self._recheck_compile_failure(
                command.with_flags(*DISCARD_OUTPUT), runner, limits
            )
        return replace(result, command=(os.path.basename(argv[0]), *argv[1:]))

    def _recheck_compile_failure(
        self, command: Command, runner: SessionRunner, limits: Limits
    ) -> RecheckResult:
        finding, stored = self.bug.finding, self.bug.failure
        exact = (
            diagnostics.deserialize_failure(finding)
            if finding and stored.kind in ("hang", "match")
            else None
        )
        if isinstance(exact, Hang):
            limits = replace(limits, timeout=exact.seconds)
        run = runner.run_and_observe(
            command, self.session.blobs.create_file_writer(self.text), limits
        ).run
        if exact and exact.matches(run):
            return RecheckResult(BuildStatus.FAILS, exact.summary)
        if run.stop_reason:
            return RecheckResult(BuildStatus.DIFFERS, f"it {run.describe_exit()}")
        failure = diagnostics.classify_run(run)
        if run.status == 0 and not (failure and failure.is_always_bug):
            return RecheckResult(BuildStatus.FIXED)
        failure = failure or ExitStatus.from_run(run)
        if similarity.are_failures_similar(
            (stored.kind, stored.summary), (failure.kind, failure.summary)
        ):
            return RecheckResult(BuildStatus.FAILS, failure.summary)
        return self._classify_other_failure(command, run)

    def _classify_other_failure(self, command: Command, run: Run) -> RecheckResult:
        failure = diagnostics.classify_run(run) or ExitStatus.from_run(run)
        if bad_flag := _BAD_FLAG.search(run.output):
            return RecheckResult(BuildStatus.UNREADABLE, bad_flag.group())
        opt = self._find_opt_tool(command)
        is_read = (
            failure.is_always_bug
            or not opt
            or opt.run_and_print_ir(self.session.blobs.create_file_writer(self.text)).text
        )
        return RecheckResult(
            BuildStatus.DIFFERS if is_read else BuildStatus.UNREADABLE, failure.summary
        )

    def _find_opt_tool(self, command: Command) -> OptTool | None:
        return next(iter(Toolchain.from_command(command, self.session).user_opt_tools), None)

    def _recheck_numeric_failure(
        self, command: Command, runner: SessionRunner, limits: Limits
    ) -> RecheckResult:
        from reducer.oracles.numeric import stored_result  # here, since it brings numpy
        from reducer.oracles.numeric.backend import StepFailedError

        opt = self._find_opt_tool(command)
        printed = (
            opt
            and opt.run_and_print_ir(
                self.session.blobs.create_file_writer(self.text), *GENERIC_FLAGS
            ).text
        )
        if not printed:
            return RecheckResult(BuildStatus.UNREADABLE, "it cannot parse the IR")
        write = self.session.blobs.create_file_writer(self.text)
        try:
            failure = stored_result.recheck_stored_result(
                self.bug, parser.parse(printed), command, self.session, runner, write, limits
            )
        except StepFailedError as error:
            if error.run:
                return self._classify_other_failure(command, error.run)
            return RecheckResult(BuildStatus.UNREADABLE, str(error))
        if failure is None:
            return RecheckResult(BuildStatus.FIXED)
        is_crash = "runtime" in (failure.kind, self.bug.failure.kind)
        is_similar = not is_crash or failure.summary == self.bug.failure.summary
        return RecheckResult(
            BuildStatus.FAILS if is_similar else BuildStatus.DIFFERS, failure.summary
        )


def override_bug_commands(bugs: list[StoredBug], argv: Sequence[str]) -> list[StoredBug]:
    """The bugs under a command that the user has typed, in place of their own."""
    tool, *arguments = commands.extract_compiler_argv(argv)
    return [
        replace(
            bug,
            command=(Path(tool).name, *arguments),
            is_typed=True,
            unusable_reason=bug.unusable_reason if bug.command or not bug.file else "",
        )
        for bug in bugs
    ]
