"""Tries passes until none of them gives a smaller case that still fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from interestingness import Verdict
from reducer.search.bisection import bisect_smallest_interesting_value
from reducer.search.candidates import Candidate, CandidateGenerator, SearchState
from reducer.search.case import Case
from reducer.search.peekable import PeekableQueue
from reducer.search.rejected_edits import SLICES, RejectedEdit
from reducer.search.schedule import Pass
from reducer.search.speculation import Speculator
from reducer.search.tester import Tester

MAX_HISTORY_LENGTH = 64  # cases kept for stepping back; older ones are thinned out

# It is called with each verdict on a candidate.
type VerdictCallback = Callable[[Candidate, Verdict], None]


class AcceptedCases:
    """The cases that a search has accepted, the best last."""

    def __init__(self, *cases: Case) -> None:
        self.cases = list(dict.fromkeys(cases))
        # The last case that was reached by cuts alone. The first cut may have needed a filler.
        self.slice = self.best if self.best.has_no_filler_constants else self.cases[0]

    @property
    def best(self) -> Case:
        return self.cases[-1]

    def accept(self, case: Case, verdict: Verdict, is_cut: bool) -> None:
        self.cases.append(case.with_diagnostic_lines(verdict.diagnostic_lines))
        self.slice = self.best if is_cut else self.slice
        if len(self.cases) > MAX_HISTORY_LENGTH:
            dropped = set(self.cases[1 : MAX_HISTORY_LENGTH // 2 : 2]) - {self.slice}
            self.cases = [earlier for earlier in self.cases if earlier not in dropped]

    def save_checkpoint_if_due(self) -> None:
        """Called while the search waits, and after each case that it accepts."""

    def validate_best_case(self) -> None:
        """Called once no likely candidate is left. It may change the best case."""


@dataclass
class Search:
    accepted: AcceptedCases
    tester: Tester
    passes: list[Pass[Any]]
    on_verdict: VerdictCallback = lambda candidate, verdict: None
    may_accept: Callable[[Case], bool] = lambda case: True  # It is asked of each case that fails.
    rejected: Sequence[Case] = ()  # subgraphs of the input that are known not to fail

    def __post_init__(self) -> None:
        self._generator = CandidateGenerator(self.tester, self.passes)
        self._inconclusive: dict[str, Candidate] = {}  # the tests on the best case that timed out
        self._timed_out_passes: frozenset[str] = frozenset()
        # the changes that were rejected so far, for a run that continues from an earlier case
        best = self.accepted.best
        subgraphs = (replace(case, diagnostic_uids=best.diagnostic_uids) for case in self.rejected)
        self._rejected_edits = [
            RejectedEdit.from_cases(SLICES, best, subgraph) for subgraph in subgraphs
        ]

    def run(self) -> Case:
        """Returns the best case, once no pass has a smaller candidate that still fails."""
        try:
            while not self._search_from_best_case():
                pass
        finally:
            self.tester.cancel_pending_tests()
        return self.accepted.best

    def _search_from_best_case(self) -> bool:
        """Continues from the best case. Returns False if its validation has changed it."""
        accepted, speculator = self.accepted, Speculator(self.tester)
        is_slice, rejected_edits = accepted.slice is accepted.best, tuple(self._rejected_edits)
        queue = self._generator.create_candidate_queue(
            SearchState(
                accepted.best,
                is_slice,
                rejected_edits=rejected_edits,
                timed_out_passes=self._timed_out_passes,
            )
        )
        self._inconclusive.clear()
        while True:
            best = accepted.best
            if not (interesting := self._find_interesting_candidate(queue, speculator)):
                return accepted.best is best
            candidate, verdict = interesting
            case = candidate.case
            if not self.may_accept(case):
                continue
            self.tester.record_accepted_test_duration(verdict)
            if candidate.parametric_edit:
                case, verdict = bisect_smallest_interesting_value(
                    self.tester, candidate, verdict, self.may_accept
                )
            self._timed_out_passes = candidate.timed_out_passes
            accepted.accept(case, verdict, candidate.is_cut)
            self._inconclusive.clear()
            is_as_predicted = accepted.best is candidate.case
            queue = (
                candidate.successor_queue
                if is_as_predicted
                else candidate.create_successor_queue(accepted.best)
            )

    @property
    def has_verdict_for_every_edit(self) -> bool:
        """False if some edit of the best case has no verdict.

        That is so if a pass raised or was too slow, or if a candidate ran out of time.
        """
        has_raised = self.accepted.best.digest in self._generator.incomplete
        return not (has_raised or self._inconclusive)

    def _find_interesting_candidate(
        self, queue: PeekableQueue[Candidate], speculator: Speculator
    ) -> tuple[Candidate, Verdict] | None:
        session, tester, best = self.tester.session, self.tester, self.accepted.best
        while candidate := queue.peek():
            if candidate.is_unlikely:
                # Validation needs the workers that still follow a wrong prediction.
                tester.cancel_pending_tests(
                    sparing=(other.case for other in queue.peek_first_items(tester.lookahead_size))
                )
                self.accepted.validate_best_case()
                if self.accepted.best is not best:
                    return None
            iter_likely_cases = partial(speculator.iter_likely_cases, queue)
            tick = partial(self._report_and_checkpoint, candidate)
            verdict = tester.wait_for_verdict(candidate.case, iter_likely_cases, tick)
            queue.pop()
            self._record_verdict(candidate, verdict)
            if verdict.is_interesting:
                return candidate, verdict
        interesting = None
        if self._inconclusive and not session.options.timeout:
            timed_out = list(self._inconclusive.values())
            self._inconclusive.clear()
            with tester.retry_with_longer_timeout():
                interesting = tester.find_first(
                    ((other, other.case) for other in timed_out),
                    self._record_verdict,
                    self._report_and_checkpoint,
                )
            if interesting:  # The rest keep their retry, in case this one is rejected after all.
                position = [other.case.digest for other in timed_out].index(
                    interesting[0].case.digest
                )
                self._inconclusive |= {
                    other.case.digest: other for other in timed_out[position + 1 :]
                }
        if not interesting and self._inconclusive:
            cause = "ran past --timeout" if session.options.timeout else "timed out twice"
            session.note(
                "warning", f"{len(self._inconclusive)} smaller versions {cause}, and may fail too"
            )
        if not interesting:
            self.accepted.validate_best_case()
        return interesting

    def _record_verdict(self, candidate: Candidate, verdict: Verdict) -> None:
        self.on_verdict(candidate, verdict)
        if not verdict.is_interesting:
            self._rejected_edits.append(candidate.as_rejected_edit)
        if verdict.is_inconclusive:
            self._inconclusive.setdefault(candidate.case.digest, candidate)

    def _report_and_checkpoint(self, candidate: Candidate) -> None:
        self.tester.session.report_progress(
            f"trying {candidate.source.name!r} edits", self.accepted.best.op_count
        )
        self.accepted.save_checkpoint_if_due()
