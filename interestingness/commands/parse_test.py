"""Turns tests as people write them into commands: an argument list, a shell line or a script."""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from interestingness.commands import paths, programs, shell
from interestingness.commands.command import (
    CHAIN_PRELUDE,
    FILE_PLACEHOLDER,
    STEP_FUNCTION,
    TMPDIR_PLACEHOLDER,
    Command,
    has_file_placeholder,
)
from interestingness.commands.paths import FileReferences
from interestingness.commands.shell import SimpleCommand, Word
from interestingness.errors import UsageError

_ARGUMENT = re.compile(r"\$(1|@|\*|\{1[^}]*\}|\{@\})")
_REPRODUCER_FLAG = re.compile(r"--?(?:mlir-)?pass-pipeline-(crash|local)-reproducer(?:=|$)")
_FILTERS = {"grep", "egrep", "fgrep", "rg", "FileCheck", "filecheck"}
_CHAIN_OPERATORS = ("|", "|&", "&&")
_NON_TOOL_COMMANDS = {
    *_FILTERS,
    "cd",
    "export",
    "set",
    "source",
    ".",
    "ulimit",
    "exit",
    "true",
    "echo",
}
_SHELLS = {"sh", "bash", "dash", "zsh"}


@dataclass
class TestSpec:
    """Builds the commands of one job, and collects the words, files and scripts that they name."""

    input_path: Path
    cwd: Path
    references: FileReferences = field(default_factory=FileReferences)
    arguments: list[str] = field(default_factory=list)  # in the order typed
    notes: list[str] = field(default_factory=list)
    # The programs that PATH lacks, and that are taken from mreduce's own environment.
    substitutes: set[Path] = field(default_factory=set)
    needs_steps: bool = False  # Even `sh -c` with one compiler counts as a chain of tools.

    def from_argv(self, argv: Sequence[str]) -> Command:
        """Builds the command whose failure is to be kept, such as the one after `--`."""
        if not argv:
            raise UsageError("the command is empty. Give the command that fails.")
        if line := self._to_shell_line_if_chain(argv):
            return self._build_shell_command(line, is_test=False)
        return self._build_argv_command(argv)

    def build_untrusted_command(self, argv: Sequence[str]) -> Command:
        """Builds a compiler command that came from the input file. No shell interprets it."""
        argv = self._with_resolved_compiler(argv)
        arguments = (
            [*argv]
            if any(map(has_file_placeholder, argv)) or _reads_stdin(argv)
            else [*argv, FILE_PLACEHOLDER]
        )
        tool = next(
            argument
            for argument in argv
            if argument != "env" and not shell.ASSIGNMENT.match(argument)
        )
        programs.require_program(tool, self.cwd)
        self.arguments += [tool, *(argument for argument in argv if argument.startswith("-"))]
        self.references.add_words_and_parts(argv)
        self.references.is_untrusted = True
        return Command.from_argv(arguments)

    def _to_shell_line_if_chain(self, argv: Sequence[str]) -> str | None:
        """Returns `argv` as a shell line if it joins tools by `|` or `&&`, and otherwise None."""
        if len(argv) == 1:
            return (
                argv[0]
                if is_chain(argv[0]) and not programs.find_program(argv[0], self.cwd)
                else None
            )
        if Path(argv[0]).name in _SHELLS and argv[1] == "-c" and len(argv) == 3:
            compiler_count = len(list(filter(_find_compiler_word, shell.parse_commands(argv[2]))))
            min_compiler_count = 1 if self.needs_steps else 2
            return argv[2] if is_chain(argv[2]) and compiler_count >= min_compiler_count else None
        arguments = (
            argument if argument in _CHAIN_OPERATORS else shlex.quote(argument) for argument in argv
        )
        return (
            " ".join(arguments) if any(argument in _CHAIN_OPERATORS for argument in argv) else None
        )

    def _build_argv_command(self, argv: Sequence[str]) -> Command:
        if (
            len(argv) == 1
            and re.search(r"\s", argv[0])
            and not programs.find_program(argv[0], self.cwd)
        ):
            argv = split_command_line(argv[0])
        if shell.ASSIGNMENT.match(argv[0]):
            argv = ["env", *argv]
        argv = self._with_resolved_compiler(argv)
        programs.require_program(argv[0], self.cwd)
        argv = self._drop_reproducer_flags(argv, _find_reproducer_flag_indices(argv))
        self._record_argv_references(argv)
        outputs = set(paths.find_output_paths(argv))
        arguments = [
            argv[0],
            *(self._replace_input_with_placeholder(argument, outputs) for argument in argv[1:]),
        ]
        command = Command.from_argv(arguments)
        if command.compiler:
            programs.require_program(command.compiler, self.cwd)
        self.references.is_opaque |= not command.compiler or any(
            programs.resolve_native_binary(path) == path for path in self.references.scripts
        )
        if Path(arguments[0]).name in _SHELLS and arguments[1:2] == ["-c"] and len(arguments) > 2:
            self._record_shell_references(arguments[2])
            arguments += ["mreduce", FILE_PLACEHOLDER] if len(arguments) == 3 else []
        elif not any(map(has_file_placeholder, arguments)) and not _reads_stdin(arguments):
            arguments.append(FILE_PLACEHOLDER)
        private_argv = tuple(
            self._redirect_absolute_outputs(argument, outputs, TMPDIR_PLACEHOLDER)
            for argument in arguments
        )
        return replace(command, argv=private_argv, typed_argv=tuple(arguments))

    def _with_resolved_compiler(self, argv: Sequence[str]) -> list[str]:
        """Gives the compiler by its path if only mreduce's own environment has it."""
        arguments, index = list(argv), Command.from_argv(argv).compiler_index
        if index is not None:
            arguments[index] = self._resolve_compiler_or_substitute(arguments[index])
        return arguments

    def _resolve_compiler_or_substitute(self, name: str) -> str:
        if (resolved := programs.resolve_to_own_tool_if_missing(name, self.cwd)) != name:
            self.substitutes.add(Path(resolved))
        return resolved

    def _drop_reproducer_flags(self, argv: Sequence[str], indices: Collection[int]) -> list[str]:
        if indices:
            self.notes.append("its crash-reproducer flags are left out, since they hide a crash")
        return [argument for index, argument in enumerate(argv) if index not in indices]

    def from_test(self, test: str, arguments: Sequence[str], must_fail: bool) -> Command:
        """Builds a command from a script or a shell line whose exit status is the verdict."""
        if not test.strip():
            raise UsageError("--test is empty. Give a script or a shell line.")
        stages = _parse_plain_pipeline(test)
        if os.path.isfile(self.cwd / test):
            command = self._build_script_command([test, *arguments])
        elif (
            len(stages) == 1
            and not _find_compiler_word(stages[0])
            and (argv := _to_argv_if_no_shell_needed(stages[0]))
        ):
            command = self._build_script_command([*argv, *arguments])
        else:
            line = " ".join([test, *map(shlex.quote, arguments)])
            command = self._build_compiler_pipe_command(line) or self._build_shell_command(line)
        return replace(command, must_fail=must_fail)

    def _build_script_command(self, argv: list[str]) -> Command:
        script = self.cwd / argv[0]
        if os.path.isfile(script):
            # Run the script from the test's private directory, so that `dirname $0` leads there
            # too.
            script = Path(os.path.normpath(script))
            is_in_cwd = script.is_relative_to(self.cwd)
            argv = [f"./{script.relative_to(self.cwd)}" if is_in_cwd else str(script), *argv[1:]]
            argv = [*self._find_interpreter(script), *argv]
        return replace(self._build_argv_command(argv), is_script=True, compiler_index=None)

    def _find_interpreter(self, script: Path) -> list[str]:
        """Returns the interpreter to put before a script, or [] if the script can run by itself."""
        with script.open("rb") as file:
            head = file.readline(256)
        is_runnable = head.startswith(b"#!") or b"\0" in head
        if is_runnable and os.access(script, os.X_OK) and not head.endswith(b"\r\n"):
            return []
        is_python = b"python" in head if head.startswith(b"#!") else script.suffix == ".py"
        if head.endswith(b"\r\n") and not is_python:
            raise UsageError(f"{str(script)!r} has Windows line endings. Convert it with dos2unix.")
        if head.startswith(b"#!"):
            return head[2:].decode(errors="replace").split()
        if not is_python:
            return ["bash"]
        if python := programs.find_python_on_path():
            return [python.name]
        self.substitutes.add(Path(sys.executable))
        return [sys.executable]

    def _build_compiler_pipe_command(self, line: str) -> Command | None:
        """Splits `COMPILER ... | grep ...` in two, so that the compiler's own failure is seen."""
        stages = _parse_plain_pipeline(line)
        if (
            not stages
            or not (argv := _to_argv_if_no_shell_needed(stages[0]))
            or not _find_compiler_word(stages[0])
        ):
            return None
        first, *rest = stages
        if any(map(_find_compiler_word, rest)):
            return None
        if not rest:
            return replace(self._build_argv_command(argv), pipe=None, is_script=True)
        self._check_and_note_stderr_merge(first)
        pipe = line[rest[0].start :]
        self._record_shell_references(pipe)
        self._require_programs(rest)
        return replace(self._build_argv_command(argv), pipe=pipe)

    def _build_shell_command(self, line: str, is_test: bool = True) -> Command:
        for stage in reversed(shell.parse_commands(line)):
            values = [word.value for word in stage.words]
            dropped_indices = _find_reproducer_flag_indices(values)
            if self._drop_reproducer_flags(values, dropped_indices) != values:
                spans = [
                    (stage.words[index - 1].end, stage.words[index].end, "")
                    for index in dropped_indices
                ]
                line = shell.replace_ranges(line, spans)
        for word in filter(None, map(_find_compiler_word, reversed(shell.parse_commands(line)))):
            if (
                word.is_literal
                and (path := self._resolve_compiler_or_substitute(word.value)) != word.value
            ):
                line = shell.replace_ranges(line, [(word.start, word.end, shlex.quote(path))])
        self._record_shell_references(line)
        self.references.is_opaque = True
        stages = shell.parse_commands(line)
        self._require_programs([stage for stage in stages if _find_compiler_word(stage)])
        outputs = self.references.outputs
        edits: list[tuple[int, int, str]] = []
        for word in (word for stage in stages for word in stage.all_words):
            if word.is_literal and has_file_placeholder(
                value := self._replace_input_with_placeholder(word.value, outputs)
            ):
                edits.append(
                    (
                        word.start,
                        word.end,
                        _quote_around_placeholder(value, FILE_PLACEHOLDER, '"$1"'),
                    )
                )
        is_named = bool(edits or _ARGUMENT.search(line))
        compiler_stage = next(filter(_find_compiler_word, stages), None)
        if (
            not is_named
            and compiler_stage
            and not _reads_stdin([t.value for t in compiler_stage.words])
        ):
            edits.append((compiler_stage.words[-1].end, compiler_stage.words[-1].end, ' "$1"'))
        typed_line = shell.replace_ranges(line, edits)
        shell_argv = ("bash", "-c") if is_test else ("bash", "-o", "pipefail", "-c")
        text = CHAIN_PRELUDE + self._instrument_steps(
            typed_line, _find_compiler_word if is_test else _is_tool_stage
        )
        argv, typed_argv = (
            (*shell_argv, source, "mreduce", FILE_PLACEHOLDER) for source in (text, typed_line)
        )
        return Command(argv, typed_argv, is_script=is_test)

    def _instrument_steps(self, line: str, is_step: Callable[[SimpleCommand], object]) -> str:
        """Wraps each step of the line in `mreduce_step`, and makes its absolute outputs private."""
        numbers = itertools.count(1)
        edits: list[tuple[int, int, str]] = []
        stages = shell.parse_commands(line)
        for stage, next_stage in zip(stages, [*stages[1:], None], strict=True):
            for word in stage.all_words:
                private = self._redirect_absolute_outputs(
                    word.value, self.references.outputs, TMPDIR_PLACEHOLDER
                )
                if word.is_literal and private != word.value:
                    quoted = _quote_around_placeholder(private, TMPDIR_PLACEHOLDER, '"$TMPDIR"')
                    edits.append((word.start, word.end, quoted))
            if not is_step(stage):
                continue
            edits.append(
                (stage.words[0].start, stage.words[0].start, f"{STEP_FUNCTION} {next(numbers)} ")
            )
            reader = next_stage.words[0].value if next_stage and next_stage.words else ""
            if stage.next_operator == "|" and os.path.basename(reader) in _FILTERS:
                if self._check_and_note_stderr_merge(stage):
                    edits.append((stage.words[-1].end, stage.words[-1].end, " 2>&1"))
        return shell.replace_ranges(line, edits)

    def _check_and_note_stderr_merge(self, stage: SimpleCommand) -> bool:
        """Returns whether the stage needs `2>&1` to pipe its diagnostics, and notes it if so."""
        if stage.next_operator == "|&" or any(op[:2] in ("2>", "&>") for op, _ in stage.redirects):
            return False
        self.notes.append("diagnostics go to stderr, so it was merged into the pipe")
        return True

    def _require_programs(self, stages: Sequence[SimpleCommand]) -> None:
        for stage in stages:
            program = _find_compiler_word(stage) or next(iter(stage.words), None)
            if program and program.is_literal and program.value != "read":
                programs.require_program(program.value, self.cwd)

    def _replace_input_with_placeholder(self, argument: str, outputs: set[str]) -> str:
        """Replaces the input's path, or a spelling such as `$1`, with FILE."""
        flag, equals, value = (
            argument.partition("=") if argument.startswith("-") else ("", "", argument)
        )
        is_input = paths.is_same_file(value, self.cwd, self.input_path)
        if is_input and value in outputs:
            raise UsageError(f"the test writes to the input {value!r}. Give it another output.")
        return (
            flag + equals + FILE_PLACEHOLDER if is_input or _ARGUMENT.fullmatch(value) else argument
        )

    @staticmethod
    def _redirect_absolute_outputs(argument: str, outputs: set[str], directory: str) -> str:
        """Moves an absolute output, and later mentions of it, to the test's own directory."""
        for number, output in enumerate(sorted(outputs)):
            if output.startswith("/"):
                moved = f"{directory}/{number}-{os.path.basename(output.rstrip('/'))}"
                pattern = rf"(?<![^=@]){re.escape(output.rstrip('/'))}(?=/|$)"
                argument = re.sub(pattern, moved.replace("\\", r"\\"), argument)
        return argument

    def _record_argv_references(self, argv: Sequence[str]) -> None:
        self.arguments += argv
        self.references.add_argv(argv, self.cwd)

    def _record_shell_references(self, text: str) -> None:
        self.arguments += _split_shell_words(text)
        self.references.add_shell_text(text, self.cwd)

    def list_compilers(self) -> list[Path]:
        """Returns the compilers that the test names, and then those that its scripts name."""
        arguments = list(self.arguments)
        for text in self.references.scripts.values():
            code = re.sub(r"(?m)^\s*#.*", "", text)
            # Whole words find paths with spaces. Their parts find names in assignments and in
            # Python.
            arguments += _split_shell_words(code)
            arguments += re.findall(r"[\w$/{}~.+-]+", code)
        return programs.find_compilers(arguments, self.cwd)


def split_command_line(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise UsageError(f"cannot read the command {line!r}: {error}. Fix its quotes.") from None


def is_chain(line: str) -> bool:
    return bool(re.search(r"[|&]", line)) and any(
        c.next_operator in _CHAIN_OPERATORS for c in shell.parse_commands(line)
    )


def _find_reproducer_flag_indices(argv: Sequence[str]) -> list[int]:
    """The indices of the words that make a compiler catch its own crash, and write a reproducer."""
    indices = []
    for index, argument in enumerate(argv if any(map(programs.has_compiler_name, argv)) else ()):
        if flag := _REPRODUCER_FLAG.match(argument):
            has_own_value = flag[1] == "local" or "=" in argument
            indices += [index] if has_own_value else [index, index + 1][: len(argv) - index]
    return indices


def _is_tool_stage(stage: SimpleCommand) -> bool:
    return bool(stage.words) and os.path.basename(stage.words[0].value) not in _NON_TOOL_COMMANDS


def _split_shell_words(text: str) -> list[str]:
    return [word.value for command in shell.parse_commands(text) for word in command.all_words]


def _parse_plain_pipeline(line: str) -> list[SimpleCommand]:
    """Returns the commands of a plain pipeline `A | B | ...`, or [] for any other line."""
    stages = shell.parse_commands(line)
    rest = shell.replace_ranges(line, [(stage.start, stage.end, "") for stage in stages])
    is_plain = re.fullmatch(rf"\s*(\|&?\s*){{{len(stages[1:])}}}(#.*)?", rest.replace("\\\n", ""))
    return stages if is_plain else []


def _to_argv_if_no_shell_needed(stage: SimpleCommand) -> list[str] | None:
    """Returns the command as an argument list, or None if it takes a shell to run it."""
    words = [*stage.assignments, *stage.words]
    is_redirected = any(operator + target.source != "2>&1" for operator, target in stage.redirects)
    if is_redirected or not stage.words or words[0].source in ("time", "cd", "exit"):
        return None
    is_plain = all(word.is_literal or _ARGUMENT.fullmatch(word.value) for word in words)
    return [word.value for word in words] if is_plain else None


def _find_compiler_word(stage: SimpleCommand) -> Word | None:
    if not stage.words or os.path.basename(stage.words[0].value) in _FILTERS:
        return None
    return next((word for word in stage.words if programs.has_compiler_name(word.value)), None)


def _reads_stdin(argv: Sequence[str]) -> bool:
    return any(
        argument == "-" and previous != "-o" for previous, argument in itertools.pairwise(argv)
    )


def _quote_around_placeholder(argument: str, placeholder: str, expansion: str) -> str:
    return expansion.join(shlex.quote(part) if part else "" for part in argument.split(placeholder))
