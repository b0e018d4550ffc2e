"""The user's own opt tool, which reads, verifies and prints the IR of their build."""

import collections
import functools
import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from interestingness import Limits, MreduceError, Run, format_output_excerpt
from interestingness.commands import programs
from interestingness.commands.command import NO_SYMBOLS_VARIABLE, NO_THREADS_FLAG
from interestingness.execution.tool_queries import query_flags, query_version
from interestingness.execution.workdir import Writer
from interestingness.failures import llvm_verifier
from interestingness.failures.diagnostic import normalize_message
from reducer.compiler import drivers
from reducer.dialects.op_checker import OpChecker
from reducer.digests import compute_digest
from reducer.ir import Program, parser, printer
from reducer.ir.syntax import BLOB
from reducer.session import Session, timeouts

GENERIC_FLAGS = ("--mlir-print-op-generic", "--mlir-print-debuginfo")
NO_VERIFIER = "--mlir-very-unsafe-disable-verifier-on-parsing"
_READING_FLAG = re.compile(r"--?(allow-unregistered-dialect$|load-dialect-plugin=|irdl-file=)")
DUMP_EACH_PASS = (
    "--mlir-print-ir-before-all", "--mlir-print-ir-module-scope", NO_THREADS_FLAG,
)  # fmt: skip
DUMP_EACH_CHANGE = (
    "--mlir-print-ir-after-all",
    "--mlir-print-ir-after-change",
    *DUMP_EACH_PASS[1:],
)
_SKIP_REGIONS = "--mlir-print-skip-regions"
LONG_TEXT_LENGTH = 100_000  # characters
_MAX_CACHED_RESULTS = 100
_LOCATED_ERROR = re.compile(r":\d+(:\d+)?\)?: error: ")
_BANNER = re.compile(r"^// -----// IR Dump .*\n", re.MULTILINE)
_BARE_MODULE = re.compile(r"^module \{\n(.*?)^\}\n", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class PrintResult:
    text: str | None  # None if the tool refused
    run: Run


@dataclass(frozen=True)
class OptTool:
    program: Path  # an `X-opt`, or the compiler itself where a build has nothing else
    session: Session
    flags: tuple[str, ...] = ()
    timeout: float = timeouts.FIRST_RUN_TIMEOUT
    is_substitute: bool = False  # It is from mreduce's own environment, and not from the user's.

    @staticmethod
    def select_parser_flags(arguments: Sequence[str]) -> tuple[str, ...]:
        """Returns the flags of a command without which its input could not be parsed."""
        return tuple(
            dict.fromkeys(argument for argument in arguments if _READING_FLAG.match(argument))
        )

    @property
    def is_verifier_enabled(self) -> bool:
        return NO_VERIFIER not in self.flags

    @property
    def can_run_passes(self) -> bool:
        return not self._input_dump_flags

    @property
    def _input_dump_flags(self) -> tuple[str, ...]:
        return drivers.get_driver_for_tool(self.program.name).get_input_dump_flags(
            self.program.name
        )

    @functools.cached_property
    def op_checker(self) -> OpChecker:
        tool = self.transform_program if self.can_run_passes and self.is_verifier_enabled else None
        return OpChecker(tool, self.session.frameworks, self._count_llvm_verifier_errors)

    def _count_llvm_verifier_errors(self, program: Program) -> collections.Counter[str] | None:
        """Asks LLVM's verifier, through the `X-translate` of the same build."""
        translator = programs.find_sibling_tool(
            self.program, self.program.name.replace("-opt", "-translate")
        )
        if translator is None or translator == self.program:
            return None
        scratch, limits = self.session.scratch, self.session.create_limits(self.timeout)
        with scratch.create_temporary_directory() as directory:
            self.session.blobs.write_text(printer.to_text(program), directory / "input.mlir")
            argv: list[str | Path] = [
                translator,
                "input.mlir",
                "--mlir-to-llvmir",
                "-o",
                os.devnull,
            ]
            run = scratch.run(argv, limits, {NO_SYMBOLS_VARIABLE: "1"}, cwd=directory)
        messages = collections.Counter(
            map(normalize_message, llvm_verifier.parse_messages(run.output))
        )
        return messages if messages or run.status == 0 else None

    def without_verifier(self) -> OptTool:
        return replace(self, flags=(*self.flags, NO_VERIFIER, "--verify-each=false"))

    def run_and_print_ir(
        self, write: Writer, *flags: str, timeout: float | None = None
    ) -> PrintResult:
        limits = self.session.create_limits(timeout or self.timeout)
        printed = self.session.scratch.call_and_retry_if_compiler_changed(
            lambda: self._run_tool(write, flags, limits), limits
        )
        if self.is_substitute and printed.text is not None:
            self.session.report_substitute_tool(
                self.program, "no opt tool of yours reads the input"
            )
        return printed

    def _run_and_print_ir_cached(
        self, text: str, flags: tuple[str, ...], timeout: float | None = None
    ) -> PrintResult:
        """Like `run_and_print_ir`, but caches a success, since a case is printed many times."""
        key = compute_digest(text, flags)
        printed = self._print_cache.get(key) or self.run_and_print_ir(
            self.session.blobs.create_file_writer(text), *flags, timeout=timeout
        )
        if len(self._print_cache) > _MAX_CACHED_RESULTS:
            self._print_cache.clear()
        if printed.text is not None and len(printed.text) < LONG_TEXT_LENGTH:
            self._print_cache[key] = printed
        return printed

    @functools.cached_property
    def _print_cache(self) -> dict[str, PrintResult]:
        return {}

    def _run_tool(self, write: Writer, flags: Sequence[str], limits: Limits) -> PrintResult:
        scratch, blobs = self.session.scratch, self.session.blobs
        with scratch.create_temporary_directory() as directory:
            source, out = directory / "input.mlir", directory / "out"
            write(source)
            argv: list[str | Path] = [programs.resolve_native_binary(self.program)]
            argv += [*map(self._with_absolute_path_value, self.flags), *flags]
            # The IR goes by standard input, so that no scratch path ends up in the locations.
            if self.can_run_passes:
                argv += ["-", "-o", out]
                run = scratch.run(
                    argv, limits, {NO_SYMBOLS_VARIABLE: "1"}, cwd=directory, stdin=source
                )
                return PrintResult(
                    blobs.read_text(out) if run.status == 0 and out.exists() else None, run
                )
            argv += ["-", *self._input_dump_flags, *DUMP_EACH_PASS, "-o", "/dev/null"]
            run = scratch.run(
                argv, limits, {NO_SYMBOLS_VARIABLE: "1"}, cwd=directory, stdin=source, log=out
            )
            return _extract_first_dump(blobs.read_text(out), run)

    def _with_absolute_path_value(self, flag: str) -> str:
        name, _, value = flag.partition("=")
        path = self.session.cwd / value
        return f"{name}={path}" if value and os.path.isfile(path) else flag

    def supports_flag(self, flag: str) -> bool:
        return flag in query_flags(self.program, self.session.scratch)

    def find_empty_module_failure(self) -> Run | None:
        """Returns the tool's run on an empty module if even that fails, and otherwise None."""
        printed = self.run_and_print_ir(self.session.blobs.create_file_writer("module {\n}\n"))
        return printed.run if printed.text is None else None

    def _print_ir_if_valid(self, text: str, *flags: str) -> str | None:
        """Prints a candidate.

        Returns None if the text is invalid, and raises if the tool is broken.
        """
        for _ in range(2):  # it may have been killed, or starved of time
            printed = self._run_and_print_ir_cached(text, flags)
            if printed.text is not None or _LOCATED_ERROR.search(printed.run.output):
                return printed.text
        if run := self.find_empty_module_failure():
            raise MreduceError(
                f"{self.program} {run.describe_exit()} even on an empty module, so it cannot "
                "verify. "
                f"Repair it, and continue with --resume.\n{format_output_excerpt(run.output, 5)}"
            )
        return None

    def is_valid_ir(self, text: str) -> bool:
        """Whether the text verifies.

        Several steps ask about the same text, so a success is cached.
        """
        if compute_digest(text) not in self._accepted_digests and self._is_valid_ir_uncached(text):
            self._accepted_digests.add(compute_digest(text))
        return compute_digest(text) in self._accepted_digests

    @functools.cached_property
    def _accepted_digests(self) -> set[str]:
        return set()

    def _is_valid_ir_uncached(self, text: str) -> bool:
        # Asking the tool for its flags costs as much as printing a short text.
        is_long = self.can_run_passes and (len(text) > LONG_TEXT_LENGTH or BLOB.search(text))
        skip_regions_flags = (
            (_SKIP_REGIONS,) if is_long and self.supports_flag(_SKIP_REGIONS) else ()
        )
        return self._print_ir_if_valid(text, *skip_regions_flags) is not None

    def to_custom_form(self, text: str, locations: bool = False) -> str | None:
        """Returns the text in custom form, or None if the tool rejects it."""
        flags = ("--mlir-print-debuginfo",) if locations else ()
        printed = self._print_ir_if_valid(text, *flags)
        return printed and printed.rstrip("\n") + "\n"

    def transform_program(
        self, program: Program, *flags: str, timeout: float | None = None
    ) -> Program | None:
        text = printer.to_text(program, locations=True)
        printed = self._run_and_print_ir_cached(text, (*flags, *GENERIC_FLAGS), timeout).text
        if printed is None:
            return None
        return replace(parser.parse(printed), shows_locations=program.shows_locations)

    def get_version(self) -> str:
        return query_version(self.program, self.session.scratch)


def _extract_first_dump(log: str, run: Run) -> PrintResult:
    dumps = _BANNER.split(log, 2)
    if len(dumps) < 2:
        return PrintResult(None, replace(run, output=log))
    # If the first pass fails, its diagnostic follows the dump.
    return PrintResult(re.split(r"(?m)^\S+:\d+:\d+: (?:error|warning)", dumps[1])[0], run)


def strip_outer_module(custom_form: str) -> str:
    """Drops a bare outer module, which every MLIR tool puts back."""
    module = _BARE_MODULE.search(custom_form)
    if not module or not module.group(1).strip() or module.group(1).lstrip().startswith("module"):
        return custom_form
    return (
        custom_form[: module.start()]
        + textwrap.dedent(module.group(1))
        + custom_form[module.end() :]
    )


def list_ir_texts_by_readability(
    text: str, program: Program | None, opt: OptTool | None
) -> list[str]:
    """Returns the ways to write a program whose generic form is `text`, the most readable first."""
    custom_form = opt.to_custom_form(text, program.shows_locations) if program and opt else None
    return (
        list(dict.fromkeys([strip_outer_module(custom_form), custom_form]))
        if custom_form
        else [text]
    )
