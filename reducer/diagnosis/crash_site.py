"""Says where a crash without symbols happens, since its addresses would tell the reader nothing."""

from interestingness.failures.crash import Crash
from reducer.diagnosis.tracing import Tracer
from reducer.dialects import queries
from reducer.oracles.failure.oracle import FailureProblem

MAX_LISTED_OPS = 3


def describe_crash_site(problem: FailureProblem) -> str:
    """A phrase to append to the failure's summary. It is empty unless the summary needs it."""
    oracle, program = problem.oracle, problem.best.program
    if (
        not isinstance(oracle.failure, Crash)
        or not oracle.failure.lacks_identifying_details
        or not program
    ):
        return ""
    if oracle.opt and oracle.command.is_direct_compiler_run:
        stage = next(
            Tracer(oracle, problem.text, oracle.opt).iter_failing_or_slowest_pass_inputs(), None
        )
        if stage:
            return f", in the pass {stage.passes[-1].name}"
    labels = list(dict.fromkeys(map(queries.get_label, filter(queries.is_compute_op, program.ops))))
    more = " and other ops" if len(labels) > MAX_LISTED_OPS else ""
    return f", on {', '.join(labels[:MAX_LISTED_OPS])}{more}" if labels else ""
