"""Starts the search for a failing command, with its passes and its controls."""

from typing import Any

from reducer.compiler import drivers
from reducer.edits import repair, signature
from reducer.edits.draft import Draft
from reducer.ir import Value
from reducer.oracles.failure.oracle import FailureOracle, FailureProblem
from reducer.passes import statements
from reducer.search import Case, Pass, Tester, reduce_case, schedule
from reducer.search.checkpoints import SaveCallback
from reducer.search.controls import Controls
from reducer.search.search import VerdictCallback
from reducer.transforms.variants import Variant


def reduce_failure(
    initial: FailureProblem,
    save: SaveCallback[FailureOracle] = lambda problem: None,
    on_verdict: VerdictCallback = lambda candidate, verdict: None,
) -> FailureProblem:
    oracle, passes = initial.oracle, list_reduction_passes(initial)
    return reduce_case(initial, passes, oracle.session, save, on_verdict, create_controls(oracle))


def create_controls(oracle: FailureOracle) -> Controls:
    command = oracle.command
    sees_compiler = command.is_direct_compiler_run
    others = (
        drivers.get_driver(command).iter_fallback_commands(command, oracle.check.command)
        if sees_compiler
        else ()
    )
    commands = [Variant("", argv=argv) for argv in others]
    return Controls(Tester(oracle.session, oracle.without_early_stop()), commands, sees_compiler)


def list_reduction_passes(problem: FailureProblem) -> list[Pass[Any]]:
    """Returns the passes for a program or, if no opt tool parses the input, those for text."""
    oracle, options = problem.oracle, problem.oracle.session.options
    if problem.start.program:
        if not options.keep_signature and _requires_argumentless_entry(problem):
            return schedule.list_fixed_entry_point_passes(oracle.opt)
        return schedule.list_program_passes(oracle.opt, options.keep_signature)
    passes = schedule.list_statement_passes()
    has_ops = any(
        statement.function and statement.results
        for statement in statements.parse_statements(problem.start.text)
    )
    # Removing words and brackets only breaks a program that the compiler parses, and is slow.
    if options.only_passes or not (oracle.failure.implies_input_was_parsed and has_ops):
        passes += schedule.list_text_passes()
    if not schedule.select_enabled_passes(passes, options):
        oracle.session.note("warning", "none of the chosen passes works on text")
    return passes


def _requires_argumentless_entry(problem: FailureProblem) -> bool:
    """Whether a script runs a `@main` that must take nothing. Most cuts would give it arguments."""
    oracle, program = problem.oracle, problem.best.program
    if oracle.command.compiler or not program:
        return False
    entries = [
        function
        for function in program.functions
        if signature.is_editable_entry_point(function, program)
    ]
    if len(entries) != 1 or signature.get_body_argument_and_return_types(entries[0]) != ([], []):
        return False

    def add_unused_argument(draft: Draft) -> None:
        block = draft.op(entries[0]).regions[0][0]
        block.arguments.append(Value("i32", block))

    probe = repair.apply_edits(program, [add_unused_argument])
    return (
        probe is not None
        and not Tester(oracle.session, oracle).test_case(Case.from_program(probe)).is_interesting
    )
