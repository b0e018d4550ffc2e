"""`mreduce checks`: fills in the CHECK lines of a lit test from what the fixed compiler prints."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from interestingness import NotReproducedError, TestSpec, UsageError, format_output_excerpt
from interestingness.commands import programs
from interestingness.commands.command import Command
from reducer.emit.filecheck import CheckWriter
from reducer.inputs import embedded_ir, lit
from reducer.inputs.untrusted_commands import ArgumentFilter
from reducer.jobs import lifecycle
from reducer.session import Session, SessionRunner, timeouts

_HEADER = re.compile(r"(?:[ \t]*(?://(?! *expected-).*)?\n)*")
_PREFIXES = re.compile(r"--?check-prefix(?:es)?[= ]([\w,-]+)")


def fill_check_lines(test: str, session: Session) -> str:
    line = next(
        (run_line for run_line in lit.parse_run_lines(test, session) if run_line.checker), None
    )
    if line is None:
        raise UsageError(
            "the file has no RUN line that pipes a compiler into FileCheck. Use --lit."
        )
    if name := session.options.opt:
        # `--opt` selects the build, also for a RUN line that starts its compiler.
        tool = programs.require_program(name, session.cwd)
        is_other_kind = programs.has_opt_tool_name(tool.name) and not programs.has_opt_tool_name(
            line.tool
        )
        line = replace(
            line, tool=str((is_other_kind and programs.find_sibling_tool(tool, line.tool)) or tool)
        )
    if (substitute := programs.resolve_to_own_tool_if_missing(line.tool, session.cwd)) != line.tool:
        raise UsageError(
            f"PATH has no {line.tool}, and mreduce's own ({substitute}) may not have your fix. "
            "Put the fixed build on PATH, or give its path with --opt."
        )
    tool = programs.require_program(line.tool, session.cwd)
    session.note("compiler", str(tool))
    argument_filter = ArgumentFilter(session, [tool])
    path, test = (
        Path(session.options.input).absolute(),
        argument_filter.sanitize_reproducer_pipeline(test),
    )
    argv = line.build_argv(path, argument_filter)
    if argument_filter.note:
        session.note("input", argument_filter.note)
    spec = TestSpec(path, session.cwd)
    command = spec.build_untrusted_command(
        [*argv, *["--verify-diagnostics"] * line.verifies_diagnostics]
    )
    runner = lifecycle.create_test_runner(session, spec)
    test, prefixes = _with_single_check_prefix(test, line.checker)
    writer = CheckWriter(prefixes[0])
    names = "|".join(map(re.escape, prefixes))
    old = rf"// *(?:{names})(?:-[A-Z]+(?:-\d+)?)?(?:\{{LITERAL\}})? *:.*"
    test = re.sub(rf"(?m)^[ \t]*{old}\n?|[ \t]*{old}", "", test)
    chunks = lit.split_keeping_markers(test, line.split_marker) if line.split_marker else [test]
    for index in range(0, len(chunks), 2):
        if embedded_ir.has_non_comment_line(chunk := chunks[index]):
            header = _HEADER.match(chunk)
            offset = header.end() if header else 0
            if checks := writer.generate_check_lines(_compile_test_chunk(command, chunk, runner)):
                chunks[index] = f"{chunk[:offset]}{checks}\n{chunk[offset:]}"
    return "".join(chunks)


def _with_single_check_prefix(test: str, checker: Sequence[str]) -> tuple[str, list[str]]:
    """Leaves the RUN line one prefix, since FileCheck refuses a prefix that has no checks.

    Returns the test, and the prefixes whose old checks must go, starting with that one. A prefix
    that another RUN line shares keeps its checks.
    """
    flags = list(_PREFIXES.finditer(" ".join(checker)))
    prefixes = list(dict.fromkeys(name for flag in flags for name in flag[1].split(",")))
    if len(prefixes) < 2:
        return test, prefixes or ["CHECK"]
    before, separator, after = test.partition(flags[0].group())
    if not separator:
        raise UsageError("cannot find the RUN line's check prefixes. Write them without quotes.")
    for flag in flags[1:]:
        after = after.replace(f" {flag.group()}", "", 1)
    others = re.findall(r"RUN:.*FileCheck(.*)", after)
    shared = {
        name
        for other_flags in others
        for name in ",".join(_PREFIXES.findall(other_flags) or ["CHECK"]).split(",")
    }
    unshared = [name for name in prefixes if name not in shared] or ["-".join(prefixes)]
    return f"{before}--check-prefix={unshared[0]}{after}", unshared


def _compile_test_chunk(command: Command, chunk: str, runner: SessionRunner) -> str:
    session, errors = runner.session, runner.session.create_directory() / "log"
    write, limits = (
        session.blobs.create_file_writer(chunk),
        session.create_limits(timeouts.BATCH_RUN_TIMEOUT),
    )
    run = runner.local.run_and_observe(replace(command, log_path=str(errors)), write, limits).run
    if run.status != 0:
        fix = "" if session.options.opt else " Put the fixed build on PATH, or name it with --opt."
        raise NotReproducedError(
            f"{command.compiler} {run.describe_exit()}, so the bug is not fixed in it.{fix}\n"
            + format_output_excerpt(errors.read_text("utf-8", "replace"))
        )
    return run.output
