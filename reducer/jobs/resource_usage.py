"""`--time-factor` and `--memory-factor`: reduces a program that takes far too much of either."""

from dataclasses import replace
from typing import cast

from interestingness import NotReproducedError, UsageError
from interestingness.commands.budget import Resource
from interestingness.commands.command import format_shell_command
from reducer.diagnosis import evidence
from reducer.diagnosis.narrowing import Narrowing, narrow_failure
from reducer.emit import sidecar_files
from reducer.finding import Finding
from reducer.inputs.opt_reader import ParsedInput
from reducer.jobs import failure_steps, lifecycle
from reducer.jobs.failure_steps import Task
from reducer.oracles.failure.oracle import FailureProblem
from reducer.oracles.failure.resource_usage import UsageCalibration, UsageOracle
from reducer.passes.base import Tag
from reducer.search import Case, Problem, reduce_case, schedule
from reducer.session import Session


def reduce_resource_usage(session: Session) -> Finding:
    task, narrowing = failure_steps.load_task(session), None
    with lifecycle.write_result_on_exit(session, task.output.finish):
        with lifecycle.catch_interrupt_or_time_limit(session):
            problem = _run_search(task, _create_initial_problem(task))
            narrowing = narrow_failure(problem, session.options.isolate)
            task.output.write_latest_result()
            _write_isolated_reproducer(task, narrowing)
        failure_steps.diagnose_result(task, narrowing)
    return task.output.finding


def _create_initial_problem(task: Task) -> Problem[UsageOracle]:
    """Measures the input, and finds the baseline that it is compared to."""
    session, options, input_command = task.session, task.session.options, task.input_commands[0]
    parsed = input_command.parse_input_file(session)
    if not parsed.program or not options.usage_factor:
        raise UsageError(parsed.paste_error or f"cannot reduce a blow-up as text: {parsed.error}.")
    if parsed.program_with_filled_weights:
        session.note("input", "its elided weights were filled with ones")
    case = Case.from_program(parsed.program_with_filled_weights or parsed.program)
    resource = Resource.TIME if options.time_factor else Resource.MEMORY
    parsed = ParsedInput(parsed.opt, case.program)
    calibration = UsageCalibration(
        task.runner,
        input_command.command,
        resource,
        options.usage_factor,
        input_command.file,
        parsed,
    )
    if task.passing_command:
        return calibration.create_command_baseline_problem(case, task.passing_command)
    if initial := calibration.create_variant_baseline_problem(case):
        return initial
    session.note("baseline", "no variant is cheap yet, so ops are cut while half of the cost stays")
    passes = schedule.list_program_passes(
        parsed.opt, options.keep_signature, runs_tool_passes=False
    )
    cuts = [reduction_pass for reduction_pass in passes if Tag.CUT in reduction_pass.tags]
    subgraph = reduce_case(calibration.create_half_usage_problem(case), cuts, session).best
    if initial := calibration.create_variant_baseline_problem(subgraph):
        return replace(initial, start=case)
    raise NotReproducedError(
        f"half of the {resource} goes into {subgraph.op_count} ops, and no variant of them is "
        f"{options.usage_factor:g} times cheaper. Lower the factor, or name a good compiler "
        "or safe flags with --compared-to."
    )


def _run_search(task: Task, initial: Problem[UsageOracle]) -> FailureProblem:
    """The result's oracle keeps the budget that the result has, for the steps that explain it."""
    session, output = task.session, task.output
    failure_steps.report_expected_failure(task, initial.oracle.failing_input)
    output.save_problem(initial)
    passes = schedule.list_program_passes(initial.oracle.opt, session.options.keep_signature, False)
    reduced = reduce_case(initial, passes, session, output.save_problem)
    oracle, variant = (
        reduced.oracle.create_fixed_budget_oracle(reduced.best) or reduced.oracle,
        reduced.oracle.variant,
    )
    variants = (variant,) if variant else ()
    settled = replace(cast(FailureProblem, reduced), oracle=oracle, passing_variants=variants)
    output.save_problem(settled)
    return settled


def _write_isolated_reproducer(task: Task, narrowing: Narrowing) -> None:
    """The IR that a slow pass gets is mostly large, so it only goes beside the result."""
    output, isolated = task.output, narrowing.isolated
    if isolated and (path := output.write_sidecar_ir(sidecar_files.ISOLATED, isolated.text)):
        command = isolated.oracle.command.typed_argv
        output.finding.isolated = evidence.create_reproducer(command, isolated.text, path)
        task.session.note("isolate", format_shell_command(command, path, for_terminal=True))
