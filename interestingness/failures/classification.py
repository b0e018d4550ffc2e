"""Classifies the failure that a run shows."""

from interestingness.execution.process import Run
from interestingness.failures.crash import Crash, has_crashed
from interestingness.failures.diagnostic import SubjectParser, parse_errors
from interestingness.failures.failure import Failure
from interestingness.failures.sanitizer import SanitizerReport


def classify_run(run: Run, subject_parser: SubjectParser) -> Failure | None:
    """Returns the run's most severe failure: a compiler may print an error and then crash."""
    if run.stop_reason:
        return None
    crash = SanitizerReport.from_run(run) or Crash.from_run(run, subject_parser)
    return crash or next(parse_errors(run, subject_parser), None)


def run_shows_failure(failure: Failure, run: Run) -> bool:
    """Whether `run` has `failure`, and nothing more severe instead."""
    if failure.is_diagnostic and (has_crashed(run) or SanitizerReport.from_run(run)):
        return False
    return failure.matches(run)
