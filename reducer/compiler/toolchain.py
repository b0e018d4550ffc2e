"""Resolves every tool that a job runs from the compiler in the user's command.

A tool from mreduce's own environment is a substitute, unless the user's compiler is from there too.
Each substitute is reported through `Session.report_substitute_tool` when it is first used.
"""

import functools
import importlib.metadata
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from interestingness import Command, TestSpec, UsageError
from interestingness.commands import programs
from interestingness.commands.python_environment import (
    PythonEnvironment,
    get_current_environment,
    query_environment,
)
from interestingness.execution.tool_queries import query_version
from reducer import installation
from reducer.compiler import drivers
from reducer.compiler.drivers import iree_runner, iree_wheels
from reducer.compiler.opt import OptTool
from reducer.session import Session


@dataclass(frozen=True)
class Toolchain:
    session: Session
    # The compiler under test is first. A script or a chain may name several, or none.
    compilers: tuple[Path, ...] = ()
    parser_flags: tuple[str, ...] = ()  # the flags without which the input cannot be parsed
    python: Path | None = None  # the interpreter that the test names, if any

    @classmethod
    def from_test(
        cls, spec: TestSpec, session: Session, command: Command | None = None
    ) -> Toolchain:
        """Takes the compiler of `command` if that has one, and else all that `spec` names."""
        compilers = (command and _find_compilers(command, session)) or spec.list_compilers()
        pythons = (
            programs.find_program(argument, session.cwd)
            for argument in filter(programs.has_python_name, spec.arguments)
        )
        flags = OptTool.select_parser_flags(spec.arguments)
        return cls(session, tuple(compilers), flags, next(filter(None, pythons), None))

    @classmethod
    def from_command(cls, command: Command, session: Session) -> Toolchain:
        compilers = _find_compilers(command, session)
        return cls(session, tuple(compilers), OptTool.select_parser_flags(command.argv))

    @property
    def compiler(self) -> Path | None:
        return self.compilers[0] if self.compilers else None

    def get_version(self) -> str | None:
        return (
            (query_version(self.compiler, self.session.scratch) or None) if self.compiler else None
        )

    def is_substitute(self, tool: Path) -> bool:
        if not programs.is_in_current_environment(tool):
            return False
        if self.compiler is None:
            return not programs.is_first_match_on_path(tool)
        return not any(map(programs.is_in_current_environment, self.compilers))

    @functools.cached_property
    def user_opt_tools(self) -> list[OptTool]:
        """The tool of `--opt`, or else the opt tools of the compilers' own builds."""
        if name := self.session.options.opt:
            tool = programs.require_program(
                programs.resolve_to_own_tool_if_missing(name, self.session.cwd), self.session.cwd
            )
            is_substitute = not programs.find_program(name, self.session.cwd)
            return [OptTool(tool, self.session, self.parser_flags, is_substitute=is_substitute)]
        tools = (programs.find_opt_tool(compiler) or compiler for compiler in self.compilers)
        return [
            OptTool(tool, self.session, self.parser_flags)
            for tool in dict.fromkeys(tools)
            if programs.has_opt_tool_name(tool.name)
            or drivers.get_driver_for_tool(tool.name).get_input_dump_flags(tool.name)
        ]

    @functools.cached_property
    def candidate_opt_tools(self) -> list[OptTool]:
        """The tools that may be able to parse the input.

        One version of MLIR may not parse the IR of another, so the installed opt tools are used
        only if there are no `user_opt_tools`.
        """
        return self.user_opt_tools or [
            OptTool(tool, self.session, self.parser_flags, is_substitute=self.is_substitute(tool))
            for tool in programs.list_installed_opt_tools(self.session.cwd, self.python)
        ]

    @functools.cached_property
    def user_environment(self) -> PythonEnvironment | None:
        """The Python environment that the compiler is installed in, or else the test's own."""
        tools = self.compilers or [tool.program for tool in self.user_opt_tools]
        if self.python and not self.compilers:
            return query_environment(self.python)
        return programs.find_python_environment(next(iter(tools), None))

    @property
    def python_environments(self) -> list[PythonEnvironment]:
        """The environments to look for a package in: the user's, and then mreduce's own."""
        users = (
            [self.user_environment]
            if self.user_environment and not self.user_environment.is_mreduce_environment
            else []
        )
        return [*users, get_current_environment()]

    def require_module_runner(self) -> Path:
        """Returns the program that runs the compiler's modules, or raises `UsageError`."""
        compiler, session = self.compiler, self.session
        runner = (
            self._find_module_runner()
            if compiler and not programs.has_opt_tool_name(compiler.name)
            else None
        )
        if compiler is None or runner is None:
            raise UsageError(
                f"nothing is known to run what {compiler.name if compiler else 'the command'} "
                f"makes. Install {iree_wheels.RUNTIME} beside iree-compile, or name a runner with "
                "--run 'RUNNER {} ...'."
            )
        if self.is_substitute(runner):
            self._require_matching_runner_release(compiler, runner)
            session.report_substitute_tool(runner, f"there is no {runner.name} beside {compiler}")
        return runner

    def _find_module_runner(self) -> Path | None:
        assert self.compiler
        name, python = iree_runner.NAME, programs.find_python_of_program(self.compiler)
        return (
            programs.find_sibling_tool(self.compiler, name)
            or (python and programs.find_program(f"./{name}", python.parent))
            or programs.find_program_or_own_tool(name, self.session.cwd)
        )

    def _require_matching_runner_release(self, compiler: Path, runner: Path) -> None:
        """A build from source has no release, so a runner that the user put on PATH is accepted."""
        release = iree_wheels.parse_release_version(self.get_version() or "")
        own_release = importlib.metadata.version(iree_wheels.RUNTIME)
        if own_release.partition("rc")[0] == release or (
            release is None and programs.is_first_match_on_path(runner)
        ):
            return
        fix = f"Put the {runner.name} of that build beside it"
        if release and programs.find_python_of_program(compiler) and self.user_environment:
            requirement = f"{iree_wheels.RUNTIME}<={release}"
            fix = f"Run `{installation.format_install_command(requirement, self.user_environment)}`"
        raise UsageError(
            f"there is no {runner.name} beside {shlex.quote(str(compiler))} "
            f"({release or 'not a release'}), and mreduce's own is of release {own_release}. "
            f"{fix}, or name a runner with --run."
        )


def _find_compilers(command: Command, session: Session) -> Iterable[Path]:
    return programs.find_compilers([command.compiler or ""], session.cwd)
