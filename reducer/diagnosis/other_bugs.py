"""Collects the other bugs that a search runs into."""

from collections.abc import Iterator

from interestingness import Failure, Run, Verdict
from interestingness.failures.crash import Crash
from reducer.compiler import diagnostics
from reducer.compiler.opt import OptTool, strip_outer_module
from reducer.diagnosis.redaction import redact_paths
from reducer.emit.sidecar_files import OTHER_BUG_MARKER
from reducer.ir import printer
from reducer.oracles.failure.oracle import FailureProblem
from reducer.passes.base import Tag
from reducer.search import Case
from reducer.search.candidates import Candidate
from reducer.transforms.anonymization import anonymize_program

MAX_SAVED_BUGS = 10
MAX_CHECKED_OPS = 20


class OtherBugCollector:
    def __init__(self, initial: FailureProblem) -> None:
        self._oracle = initial.oracle
        self.command = initial.oracle.command
        self._input = initial.start
        self._smallest: dict[str, Case] = {}  # by the identity of the failure

    def collect_bug_from_verdict(self, candidate: Candidate, verdict: Verdict) -> None:
        """Notes a failure of the user's own ops. Once an op is rewritten, it may be mreduce's."""
        bug, case = verdict.other_identity, candidate.case
        is_subgraph = case.program and candidate.is_cut and Tag.SLICE in candidate.source.tags
        has_room = bug in self._smallest or len(self._smallest) < MAX_SAVED_BUGS
        if bug and is_subgraph and has_room and case.uids <= self._input.uids:
            self._smallest[bug] = min(
                self._smallest.get(bug, case), case, key=lambda candidate_case: candidate_case.size
            )

    def recheck_anonymized_bugs(self) -> dict[str, str]:
        """The text and the summary of each that still fails without its weights and names."""
        oracle, summary_by_text = self._oracle, {}
        for bug, text in self._iter_anonymized_reproducers():
            run = oracle.run_and_observe(text).run
            failure = diagnostics.classify_run(run)
            if failure and failure.identity == bug and _is_other_bug(failure, oracle.failure, run):
                summary_by_text[text] = redact_paths(f"{failure.kind}: {failure.summary}")
        return summary_by_text

    def _iter_anonymized_reproducers(self) -> Iterator[tuple[str, str]]:
        """Yields the identity of each bug, and the text of its file."""
        opt = self._oracle.opt
        for bug, case in self._smallest.items():
            if not opt or not case.program or not _is_well_formed_or_unchecked(case, opt):
                continue
            subgraph = anonymize_program(case.program, None)
            if custom_form := subgraph and opt.to_custom_form(printer.to_text(subgraph)):
                yield bug, OTHER_BUG_MARKER + strip_outer_module(custom_form)


def _is_other_bug(failure: Failure, expected: Failure, run: Run) -> bool:
    """A crash that differs only in its frames is another bug only if both name their functions."""
    if (
        isinstance(failure, Crash)
        and isinstance(expected, Crash)
        and expected.matches_ignoring_frames(run)
    ):
        count = min(len(failure.symbolized_functions), len(expected.symbolized_functions))
        return failure.symbolized_functions[:count] != expected.symbolized_functions[:count]
    return failure.identity != expected.identity


def _is_well_formed_or_unchecked(case: Case, opt: OptTool) -> bool:
    """Asking about each op of half a model would take too long, and cuts have not changed them."""
    is_small = case.size.working_ops <= MAX_CHECKED_OPS
    return not (is_small and case.program and opt.op_checker.list_violations(case.program))
