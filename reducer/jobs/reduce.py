"""`mreduce INPUT`: reduces a program on which a command fails."""

from interestingness.commands.command import format_shell_command
from reducer.diagnosis import claims, evidence
from reducer.diagnosis.narrowing import Narrowing, narrow_failure
from reducer.emit import files, sidecar_files
from reducer.finding import Claim, Finding, Topic
from reducer.ir import reproducer_metadata
from reducer.jobs import failure_steps, lifecycle
from reducer.jobs.failure_steps import Task
from reducer.oracles.failure.oracle import FailureProblem
from reducer.session import Session


def reduce(session: Session) -> Finding:
    task, narrowing = failure_steps.load_task(session), None
    with lifecycle.write_result_on_exit(session, task.output.finish):
        with lifecycle.catch_interrupt_or_time_limit(session):
            problem = failure_steps.create_initial_problem(task)
            problem = failure_steps.run_search(task, problem)
            narrowing = _narrow_result(task, problem)
            task.output.write_latest_result()
        narrowing = failure_steps.diagnose_result(task, narrowing)
        if narrowing and session.options.lit:
            failure_steps.write_lit_test(task, narrowing, session.options.lit)
    return task.output.finding


def _narrow_result(task: Task, problem: FailureProblem) -> Narrowing:
    """Goes as far down as the options ask. Under isolation, the narrowest level is the result."""
    session, options, output = task.session, task.session.options, task.output
    program = problem.best.program
    has_pipeline = (
        program is not None and len(reproducer_metadata.get_pipeline(program.resources)) != 1
    )
    isolates = options.isolate or (
        has_pipeline and failure_steps.uses_reproducer_pipeline(task.source, session)
    )
    if not (isolates or options.lit or options.report):
        return Narrowing(problem, problem)
    narrowing = narrow_failure(problem, isolates)
    if not isolates:
        return narrowing
    with files.defer_termination_signals():  # The result and what is said of it belong together.
        if (
            options.isolate
            and narrowing.narrowest_problem is not narrowing.source
            and not output.is_stream
        ):
            path, command = (
                str(output.get_sidecar_path(sidecar_files.SOURCE)),
                narrowing.source.oracle.command,
            )
            output.write_ir(path, narrowing.source.text)
            output.finding.source = evidence.create_reproducer(
                command.typed_argv, narrowing.source.text, path
            )
            line, run = (
                format_shell_command(command.typed_argv, path, for_terminal=True),
                claims.create_run_record_from_file(command.typed_argv, path),
            )
            claims.add_and_report_claim(output.finding, session, Claim(Topic.SOURCE, line, [run]))
        output.save_problem(narrowing.narrowest_problem)
        output.finding.passes = narrowing.passes
    return narrowing
