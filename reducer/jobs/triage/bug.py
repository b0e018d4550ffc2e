"""Reduces one bug of a triage, and writes its report and its lit test."""

import contextlib
from pathlib import Path

from interestingness import UsageError
from reducer.diagnosis.narrowing import narrow_failure
from reducer.finding import Finding
from reducer.inputs.source import InputFile, Source
from reducer.jobs import failure_steps, lifecycle
from reducer.session import Session

LIT_TEST = "test.mlir"


def reduce_bug(session: Session, preloaded: Source | None, whole_file: InputFile | None) -> Finding:
    """The result must fail under the triage's command. Only the report and the test go further.

    If `preloaded` is a subgraph of `whole_file`, a workaround must work for that file.
    """
    task, narrowing = failure_steps.load_task(session, preloaded), None
    with lifecycle.write_result_on_exit(session, task.output.finish):
        with lifecycle.catch_interrupt_or_time_limit(session):
            problem = failure_steps.run_search(task, failure_steps.create_initial_problem(task))
            task.output.write_latest_result()
            narrowing = narrow_failure(problem, isolates=True)
        if narrowing := failure_steps.diagnose_result(task, narrowing, whole_file):
            # There is no test if the command is a script, or the failure needs its environment.
            with contextlib.suppress(UsageError):
                failure_steps.write_lit_test(
                    task, narrowing, str(Path(task.output.name).with_name(LIT_TEST))
                )
    return task.output.finding
