"""Filters an untrusted command: it may choose passes, but no program and no path.

This holds for what mreduce takes from a RUN line, a reproducer's footer or a log. A flag is judged
by its value and never by its name, so a pass without options is always run. What this filter cannot
see, `interestingness/execution/sandbox.py` denies when the compiler tries it.
"""

import enum
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from interestingness import FILE_PLACEHOLDER
from interestingness.commands import paths, programs
from interestingness.execution.tool_queries import query_flags, query_flags_with_values
from reducer.compiler.argv import Argv
from reducer.inputs import unpack
from reducer.ir import pipeline, syntax
from reducer.ir.pipeline import PipelinePass
from reducer.session import Session

_SEPARATORS = re.compile(r"[=,:;@{}()\[\]<>|&$`\s]+")
_SHELL_SYNTAX = re.compile(r"[$`;|&\\\n]")
_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dylib)")
_FOOTER_PIPELINE = re.compile(rf'(\bpipeline"?\s*:\s*)({syntax.STRING})')
_PLAIN_VARIABLE = re.compile(
    r"(?!LD_|DYLD_|PYTHON|BASH)\w+(?<!PATH)=(\d+|true|false|on|off|)", re.I
)


class Risk(enum.Enum):
    CERTAIN = enum.auto()  # It is an absolute path, a new file elsewhere, or a file with code.
    OUTER_FILE = enum.auto()  # It exists outside the working directory, and may be an input.
    PROGRAM = enum.auto()  # A shell could run it, but it may be a mere word, as `host` is.


class ArgumentFilter:
    def __init__(self, session: Session, tools: Sequence[Path]) -> None:
        """The help texts of `tools` say which flags and options take a value."""
        self.session = session
        self.tools = list(tools)
        self.dropped: list[str] = []

    def drop_unsafe_flags(self, argv: Argv) -> Argv:
        """Returns the command without the flags that surely name a program or an output."""
        allowed = [argv[0]]
        for flag in self._group_flags_with_values(argv[1:]):
            risks = set(self._find_flag_risks(flag))
            is_outer_output = Risk.OUTER_FILE in risks and any(paths.find_output_paths(flag))
            is_harmless = Risk.CERTAIN not in risks and not is_outer_output
            name, _, value = "=".join(flag).partition("=")
            if is_harmless:
                allowed += flag
            elif name.endswith("pipeline") and (
                text := self._sanitize_pipeline_text(value)
            ) not in (
                None,
                value,
            ):
                allowed.append(f"{name}={text}")
            else:
                self.dropped.append(" ".join(flag))
        return tuple(allowed)

    def drop_unsafe_env_variables(self, assignments: Sequence[str]) -> list[str]:
        allowed = [
            assignment for assignment in assignments if _PLAIN_VARIABLE.fullmatch(assignment)
        ]
        self.dropped += [assignment for assignment in assignments if assignment not in allowed]
        return allowed

    def drop_unsafe_pass_options(self, passes: Sequence[PipelinePass]) -> list[PipelinePass]:
        """Returns the passes without the options that may name a program or a path."""
        allowed = []
        for pipeline_pass in passes:
            options = []
            for option in pipeline_pass.options:
                name, _, value = option.partition("=")
                if not any(self._find_value_risks(name, value)):
                    options.append(option)
                else:
                    self.dropped.append(f"{pipeline_pass.name}{{{option}}}")
            allowed.append(replace(pipeline_pass, options=tuple(options)))
        return allowed

    def sanitize_reproducer_pipeline(self, text: str) -> str:
        """Filters the pipeline in a reproducer's footer.

        Call this before any tool reads the text: MLIR 16 runs the pipeline without being asked.
        """

        def sanitize_pipeline_match(match: re.Match[str]) -> str:
            old = syntax.unquote(match[2])
            if (new := self._sanitize_pipeline_text(old)) is None:
                self.dropped.append(old)
            return match.group() if new == old else match[1] + syntax.quote(new or "any()")

        head, mark, tail = text.partition("{-#")
        return head + mark + _FOOTER_PIPELINE.sub(sanitize_pipeline_match, tail)

    @property
    def note(self) -> str | None:
        if not self.dropped:
            return None
        listed = ", ".join(repr(argument[:120]) for argument in dict.fromkeys(self.dropped))
        return (
            f"left out {listed}, since an attached file may not start programs, name paths "
            "or use unknown variables. To keep them, give the command after `--`"
        )

    def _sanitize_pipeline_text(self, text: str) -> str | None:
        if (passes := _try_parse_pipeline(text)) is None:
            return None
        return (
            text
            if (allowed := self.drop_unsafe_pass_options(passes)) == passes
            else pipeline.to_text(allowed)
        )

    def _group_flags_with_values(self, arguments: Sequence[str]) -> list[list[str]]:
        """Groups each flag with the word after it, if that is its value."""
        flags: list[list[str]] = []
        for argument in arguments:
            last = flags[-1][0] if flags and len(flags[-1]) == 1 else ""
            may_be_value = argument != FILE_PLACEHOLDER and not argument.startswith(("-", "@"))
            if (
                may_be_value
                and re.fullmatch(r"--?[\w-]+", last)
                and not self._is_known_valueless_flag(last)
            ):
                flags[-1].append(argument)
            else:
                flags.append([argument])
        return flags

    def _flag_takes_value(self, name: str) -> bool:
        names_per_tool = (
            query_flags_with_values(tool, self.session.scratch) for tool in self.tools
        )
        return any(name.lstrip("-") in names for names in names_per_tool)

    def _is_known_valueless_flag(self, name: str) -> bool:
        """Whether the tool lists it as a pass, or as another flag without a value."""
        flags_per_tool = (query_flags(tool, self.session.scratch) for tool in self.tools)
        return any(
            f"--{name.lstrip('-')}" in flags for flags in flags_per_tool
        ) and not self._flag_takes_value(name)

    def _find_flag_risks(self, flag: list[str]) -> Iterable[Risk]:
        argument = "=".join(flag)
        name, _, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
        if argument.startswith("@") or "/" in name:  # LLVM reads more flags from `@file`.
            return [Risk.CERTAIN]
        return self._find_value_risks(name, value)

    def _find_value_risks(self, name: str, value: str) -> Iterator[Risk]:
        passes = _try_parse_pipeline(value) if name.endswith("pipeline") else None
        if not passes and "=" in value and self._is_known_valueless_flag(name):
            passes = _try_parse_pipeline(f"pass{{{value}}}")
        if passes:
            for option in (option for pipeline_pass in passes for option in pipeline_pass.options):
                inner_name, _, inner_value = option.partition("=")
                yield from self._find_value_risks(inner_name, inner_value)
            return
        if _SHELL_SYNTAX.search(value) and self._flag_takes_value(name):
            yield Risk.CERTAIN
        for part in self._split_into_possible_paths(value):
            if risk := self._get_path_risk(part):
                yield risk
            elif self._may_be_program(part) and self._flag_takes_value(name):
                yield Risk.PROGRAM

    def _split_into_possible_paths(self, value: str) -> list[str]:
        """Returns the parts of a value that may be paths or programs. A file's name stays whole."""
        head, _, tail = value.rpartition("=")
        file_name = [tail] if os.path.lexists(self.session.cwd / tail) else []
        parts = _SEPARATORS.split(re.sub("[\"']", "", head if file_name else value))
        return [part for part in (*parts, *file_name) if part and part != os.devnull]

    def _get_path_risk(self, name: str) -> Risk | None:
        if "\0" in name:
            return Risk.CERTAIN
        path = Path(os.path.realpath(self.session.cwd / name))
        if name[0] in "/~" or _LIBRARY.fullmatch(name) or _is_executable_code(path):
            return Risk.CERTAIN
        if path.is_relative_to(self.session.cwd):  # A test writes only to its copy of that.
            return None
        return Risk.OUTER_FILE if os.path.exists(path) else Risk.CERTAIN

    def _may_be_program(self, name: str) -> bool:
        return (
            name not in ("true", "false")
            and programs.find_program(name, self.session.cwd) is not None
        )


def _try_parse_pipeline(text: str) -> list[PipelinePass] | None:
    try:
        return pipeline.parse(text)
    except syntax.ParseError:
        return None


def _is_executable_code(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    # Some file systems call every file executable.
    is_program = os.access(path, os.X_OK) and path.suffix != ".mlir"
    return is_program or unpack.read_first_bytes(path, 4) == b"\x7fELF"
