"""Finds a lit test that shows the failure, by running each way to write one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from interestingness import FILE_PLACEHOLDER, Command, Failure, UsageError
from interestingness.commands import programs
from reducer.compiler import argv as commands
from reducer.compiler import drivers
from reducer.compiler.argv import SPLIT_FLAG, Argv
from reducer.compiler.opt import list_ir_texts_by_readability
from reducer.diagnosis import claims, redaction, triggers
from reducer.emit import lit
from reducer.finding import RunOutcome, RunRecord
from reducer.ir import MODULE, Program, pipeline, reproducer_metadata
from reducer.oracles.failure.oracle import FailureProblem
from reducer.search import Tester

VERIFY_FLAG = "--verify-diagnostics"


@dataclass(frozen=True)
class LitTest:
    text: str
    outcome: str  # what happened when it was run
    runs: list[RunRecord]
    passes_on_variant: bool = False


def require_opt_tool(compiler: str) -> None:
    if not programs.has_opt_tool_name(compiler):
        raise UsageError(
            f"--expect-error needs an opt tool, and {compiler} is none. Drop it, or let --isolate "
            "find a pass that fails by itself."
        )


def require_diagnostic_failure(failure: Failure) -> None:
    if failure.is_always_bug:
        raise UsageError(
            f"--expect-error needs a diagnostic, and this is a {failure.kind}. Drop it."
        )


def generate_verified_lit_test(
    problem: FailureProblem, expects_error: bool, crash_site: str
) -> LitTest:
    """The test fails in the expected way or, if it expects the error, passes."""
    oracle = problem.oracle
    if not oracle.command.compiler:
        raise UsageError(
            "no compiler fails by itself, so no lit test was written. The result stands. Give "
            "the failing step, with its input, as the command."
        )
    summary = (
        redaction.get_redacted_summary(oracle.failure, oracle.run_and_observe(problem.text).run)
        + crash_site
    )
    tests = (_iter_expected_error_tests if expects_error else _iter_failing_tests)(problem, summary)
    if test := next(tests, None):
        return test
    raise UsageError(
        "the failure does not show as a lit test, so none was written. It may need something "
        "around the compiler, such as its environment."
    )


def _iter_expected_error_tests(problem: FailureProblem, summary: str) -> Iterator[LitTest]:
    runner, ir = problem.oracle.runner, _sanitize_ir_for_lit(problem, problem.text)
    for argv in _iter_lit_run_commands(problem):
        require_opt_tool(argv[0])
        # A chunk would count its own lines.
        unsplit = [argument for argument in argv if argument != SPLIT_FLAG]
        output = runner.run_command_on_text(
            Command.from_argv([*unsplit, VERIFY_FLAG]), ir
        ).run.output
        if (expecting := lit.with_expected_diagnostics(ir, output)) != ir:
            test = lit.format_lit_test([*argv, VERIFY_FLAG], summary, expecting)
            if (
                runner.run_command_on_text(Command.from_argv([*argv, VERIFY_FLAG]), test).run.status
                == 0
            ):
                run = claims.create_run_record_from_text(
                    [*argv, VERIFY_FLAG], test, RunOutcome.PASSES
                )
                yield LitTest(test, "it expects the error, and passes", [run])


def _iter_failing_tests(problem: FailureProblem, summary: str) -> Iterator[LitTest]:
    """The best tests come first: those whose RUN line passes on a passing variant."""
    variant, difference = _find_passing_variant(problem) or ("", "")
    unproven = []
    for argv in _iter_lit_run_commands(problem):
        run = (
            problem.oracle.runner.run_command_on_text(Command.from_argv(argv), variant).run
            if variant
            else None
        )
        output = run.output if run and run.status == 0 else None
        if (text := _build_test_if_reproducing(problem, argv, summary, output)) is None:
            continue
        failing = claims.create_run_record_from_text(argv, text, RunOutcome.FAILS)
        if output is not None:
            runs = [failing, claims.create_run_record_from_text(argv, variant, RunOutcome.PASSES)]
            yield LitTest(text, f"it fails like the result, and passes {difference}", runs, True)
        caveat = "it fails like the result, but may still fail once the bug is fixed"
        unproven.append(LitTest(text, caveat, [failing]))
        if not variant:
            break
    yield from unproven


def _build_test_if_reproducing(
    problem: FailureProblem, argv: Argv, summary: str, passing_output: str | None
) -> str | None:
    oracle, ir = problem.oracle, _sanitize_ir_for_lit(problem, problem.text)
    symbol, label = _choose_symbol_and_check_label(problem.best.program)
    is_checked = (
        bool(label) and "-o" not in argv and (passing_output is None or label in passing_output)
    )
    check = replace(oracle.original_check, needs_acceptance=False)
    # A terminator that the parser would put back is left out, since a later version may rename it.
    for form in dict.fromkeys([re.sub(r"(?m)^ *scf\.yield\n", "", ir), ir]):
        labeled = lit.with_check_label(form, symbol, label) if is_checked else form
        test = lit.format_lit_test(argv, summary, labeled, is_checked)
        runs = (
            oracle.runner.run_command_on_text(Command.from_argv(argv), test)
            for _ in range(oracle.attempt_count)
        )
        if any(map(check.matches_observation, runs)):
            return test
    return None


def _sanitize_ir_for_lit(problem: FailureProblem, text: str) -> str:
    is_reproducer = commands.has_run_reproducer_flag(problem.oracle.command.argv)
    return (
        lit.without_reproducer_pipeline(lit.escape_directives(text))
        if is_reproducer
        else lit.escape_directives(text)
    )


def _find_passing_variant(problem: FailureProblem) -> tuple[str, str] | None:
    """The text of a variant that passes, and how it differs from the result."""
    oracle, best = problem.oracle.without_early_stop(), problem.best
    if not best.program or not oracle.opt:
        return None
    case = triggers.find_nearest_passing_variant(
        Tester(oracle.session, oracle), best, problem.passing_variants
    )
    if case is None:
        return None
    text = list_ir_texts_by_readability(case.text, case.program, oracle.opt)[0]
    return _sanitize_ir_for_lit(problem, text), claims.describe_variant_changes(oracle, best, case)


def _iter_lit_run_commands(problem: FailureProblem) -> Iterator[Argv]:
    tool, *arguments = commands.extract_compiler_argv(problem.oracle.command.argv)
    flags = [
        argument
        for argument in arguments
        if argument != FILE_PLACEHOLDER and not commands.is_split_flag(argument)
    ]
    if commands.has_run_reproducer_flag(flags) and problem.best.program:
        passes = reproducer_metadata.get_pipeline(problem.best.program.resources)
        flags = [argument for argument in flags if not commands.has_run_reproducer_flag([argument])]
        flags.append(f"--pass-pipeline={pipeline.to_text(passes)}")
    return drivers.get_driver_for_tool(tool).iter_lit_run_commands(
        tool, flags, problem.oracle.check.command
    )


def _choose_symbol_and_check_label(program: Program | None) -> tuple[str, str]:
    """A symbol of the IR, and what to look for in the output. Passes rename ops, not symbols."""
    for op in program.ops if program else ():
        is_plain = op.symbol and re.fullmatch(r"[A-Za-z_][\w$.]*", op.symbol)
        if is_plain and op.name != MODULE and any(op.regions):
            return f"@{op.symbol}", f"@{op.symbol}(" if op.is_function else f"@{op.symbol}"
    return "", ""
