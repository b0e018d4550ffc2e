"""`Command` is the one form that every kind of test is turned into before it is run."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interestingness.commands import programs
from interestingness.commands.budget import Budget
from interestingness.serialization import serializable

FILE_PLACEHOLDER = "{}"
FILE_PLACEHOLDER_PATTERN = r"(?<![\w-])\{\}"
NO_SYMBOLS_VARIABLE = "LLVM_DISABLE_SYMBOLIZATION"
SYMBOLIZER_MARKUP_VARIABLE = "LLVM_ENABLE_SYMBOLIZER_MARKUP"  # Older builds of LLVM ignore it.
NO_THREADS_FLAG = "--mlir-disable-threading"
TMPDIR_PLACEHOLDER = "{mreduce-tmp}"  # the workdir's own temporary directory
STEP_FUNCTION = "mreduce_step"
# Runs one tool of a shell line, and leaves its input, its directory, its arguments and its stderr
# in files. A step starts once the one that feeds it has ended, so the first failure is the real
# one.
CHAIN_PRELUDE = f"""mreduce_input=$1
{STEP_FUNCTION}() {{
  local step=$1 status; shift
  if [ /dev/stdin -ef "$mreduce_input" ]; then set -- /dev/stdin "$@"
  else cat >"$TMPDIR/$step.in"; set -- "$TMPDIR/$step.in" "$@"; fi
  [ -e "$TMPDIR/status" ] || printf '%s\\0' $step "$PWD" "${{@:2}}" >"$TMPDIR/step"
  "${{@:2}}" <"$1" 2>"$TMPDIR/$step.log"; status=$?
  [ $status = 0 ] || [ $status = 141 ] || [ -e "$TMPDIR/status" ] || echo $status >"$TMPDIR/status"
  [ -s "$TMPDIR/$step.log" ] && cat "$TMPDIR/$step.log" >&2; return $status
}}
"""


@serializable(
    "argv shown=typed_argv is_script must_fail pipe env compiler_index is_native "
    "lists=listed_glob is_bare log=log_path budget"
)
@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]  # FILE stands for the file, which is also on standard input
    typed_argv: tuple[str, ...]  # the same as the user would type it
    is_script: bool = False  # its exit status is a verdict, not the compiler's own
    must_fail: bool = False  # a status other than 0 means "still fails"
    pipe: str | None = None  # shell text that reads the output and gives the verdict
    env: tuple[tuple[str, str], ...] = ()
    compiler_index: int | None = None  # the compiler's index in argv, after any `env` or `timeout`
    is_native: bool = False  # It runs the native binary, and not a wheel's Python launcher.
    listed_glob: str | None = None  # a glob; the run reports the files under PRIVATE that match it
    is_bare: bool = False  # It names no local file, and so needs no copy of the working directory.
    log_path: str | None = None  # a file for its stderr, which may be gigabytes long
    budget: Budget | None = None  # The run is measured, and stopped once it exceeds this.

    @property
    def is_chain(self) -> bool:
        return any(argument.startswith(CHAIN_PRELUDE) for argument in self.argv)

    @classmethod
    def from_argv(cls, argv: Sequence[str]) -> Command:
        index = next(
            (i for i, argument in enumerate(argv) if programs.has_compiler_name(argument)), None
        )
        return cls(tuple(argv), tuple(argv), compiler_index=index)

    @property
    def has_script_or_pipe_verdict(self) -> bool:
        return self.is_script or self.pipe is not None

    @property
    def compiler(self) -> str | None:
        return None if self.compiler_index is None else self.argv[self.compiler_index]

    @property
    def is_direct_compiler_run(self) -> bool:
        """Whether it names a compiler, and its exit status is that compiler's own."""
        return bool(self.compiler) and not self.is_script

    def with_env(self, **variables: str) -> Command:
        return replace(self, env=tuple({**dict(self.env), **variables}.items()))

    def with_flags(self, *flags: str) -> Command:
        return replace(self, argv=(*self.argv, *flags))

    def to_shell_text(self, file: str = FILE_PLACEHOLDER) -> str:
        return format_shell_command(self.typed_argv, file)


def format_shell_command(
    argv: Sequence[str], file: str = FILE_PLACEHOLDER, for_terminal: bool = False
) -> str:
    """Returns the shell text that runs `argv` on `file`, with each word quoted as needed."""
    file, arguments = to_positional_path(file), []
    for index, argument in enumerate(argv):
        is_shell_text = index > 1 and argv[index - 1] == "-c" and argv[index - 2].endswith("sh")
        arguments.append(
            substitute_file_placeholder(
                argument, shlex.quote(file) if is_shell_text and file != FILE_PLACEHOLDER else file
            )
        )
    return " ".join(
        argument if argument == FILE_PLACEHOLDER else quote_argument(argument, for_terminal)
        for argument in arguments
    )


def to_positional_path(file: str) -> str:
    """Prefixes `./` to a name that a tool would take for a flag (`-x`) or a flag file (`@x`)."""
    return f"./{file}" if file.startswith(("-", "@")) else file


def quote_argument(argument: str, for_terminal: bool) -> str:
    return _quote_for_terminal(argument) if for_terminal else shlex.quote(argument)


def _quote_for_terminal(argument: str) -> str:
    """Bytes that a terminal would not show or copy use `$'...'` of bash and zsh."""
    if argument.isprintable():
        return shlex.quote(argument)
    escaped = re.sub(rb"[^ -~]|['\\]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(argument))
    return f"$'{escaped.decode()}'"


def substitute_file_placeholder(argument: str, file: str) -> str:
    """Replaces `{}` in `argument` with `file`.

    `pass{}` in a pipeline is an empty option list, not the file.
    """
    return re.sub(FILE_PLACEHOLDER_PATTERN, lambda _: file, argument)


def has_file_placeholder(argument: str) -> bool:
    return substitute_file_placeholder(argument, "") != argument
