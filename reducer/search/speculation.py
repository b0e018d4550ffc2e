"""Speculation: predicts verdicts, so that spare workers test what the search will need next.

A prediction only chooses what runs early. The search accepts only the verdicts of its own order.
"""

import collections
import heapq
import itertools
from collections.abc import Iterator

from reducer.passes.base import Strategy, Tag
from reducer.search.candidates import Candidate
from reducer.search.case import Case
from reducer.search.peekable import PeekableQueue
from reducer.search.tester import MANY_WORKERS, Tester

HIGH_PROBABILITY, LIKELY = 0.85, 0.6
# A prediction needs this probability, with many workers and with few, since building it holds up
# the search.
MIN_PROBABILITY, MIN_PROBABILITY_FOR_FEW_WORKERS = 0.01, 0.1
DEFERRED_PROBABILITY = 0.05  # the probability of a change like one that was rejected before
# Each of a pass's last two rejections in a row lowers the probability by this factor.
REJECTION_DECAY = 0.65
CHEAP_BUILD_SECONDS = 0.05


class Speculator:
    """Assumes that the failure needs only a few ops, and learns which ones from the verdicts."""

    def __init__(self, tester: Tester) -> None:
        self.tester = tester
        self._unneeded: set[int] = set()  # the uids of ops that the failure does not need
        # Each set holds at least one op that is needed.
        self._needed_sets: list[frozenset[int]] = []
        self._accepted_counts: collections.Counter[str] = collections.Counter()
        self._tested_counts: collections.Counter[str] = collections.Counter()
        self._pending: dict[str, tuple[Candidate, frozenset[int]]] = {}

    def iter_likely_cases(self, queue: PeekableQueue[Candidate]) -> Iterator[Case]:
        """Yields the cases that the search may ask for next, the likeliest first.

        At the first cut whose verdict is uncertain, it also yields a batch of finer cuts. Together,
        their verdicts show which ops are needed, and so predict many of the search's steps.
        """
        tester = self.tester
        head = queue.peek()
        assert head
        # A case that takes longer to build than to test is not built speculatively.
        if head.generator.build_seconds > max(CHEAP_BUILD_SECONDS, tester.last_accepted_seconds):
            return
        self._update_estimates(head.base)
        may_cut_finer = tester.session.worker_count >= MANY_WORKERS
        min_probability = (
            MIN_PROBABILITY
            if tester.session.worker_count >= MANY_WORKERS
            else MIN_PROBABILITY_FOR_FEW_WORKERS
        )
        order = itertools.count()
        queues = [(-1.0, next(order), queue, 0)]  # a heap, with the likeliest queue on top
        for _ in range(tester.lookahead_size):
            if not queues:
                return
            odds, _, queue, index = heapq.heappop(queues)
            if (candidate := queue.peek(index)) is None:
                continue
            verdict = tester.get_cached_verdict(candidate.case)
            probability = (
                float(verdict.is_interesting) if verdict else self._estimate_probability(candidate)
            )
            yield self._register_pending_candidate(candidate, head.base)
            if (
                may_cut_finer
                and 1 - HIGH_PROBABILITY < probability < HIGH_PROBABILITY
                and Tag.CUT in candidate.source.tags
            ):
                may_cut_finer = False
                yield from (
                    self._register_pending_candidate(finer, head.base)
                    for finer in self._iter_finer_cuts(candidate)
                )
            if -odds * (1 - probability) > min_probability:
                heapq.heappush(queues, (odds * (1 - probability), next(order), queue, index + 1))
            # A parametric edit is bisected first.
            if -odds * probability > min_probability and not candidate.parametric_edit:
                heapq.heappush(
                    queues, (odds * probability, next(order), candidate.successor_queue, 0)
                )

    def _iter_finer_cuts(self, candidate: Candidate) -> Iterator[Candidate]:
        for index in range(self.tester.session.worker_count):
            if (finer := candidate.finer_cut_queue.peek(index)) is None:
                return
            if 0 < self._estimate_probability(finer) < HIGH_PROBABILITY:
                yield finer

    def _register_pending_candidate(self, candidate: Candidate, best: Case) -> Case:
        case = candidate.case
        if case.digest not in self._pending and not self.tester.get_cached_verdict(case):
            self._pending[case.digest] = candidate, best.uids - case.uids
        return case

    def _update_estimates(self, best: Case) -> None:
        for digest, (candidate, missing) in list(self._pending.items()):
            if verdict := self.tester.get_cached_verdict(candidate.case):
                if not candidate.base.uids - candidate.case.uids - self._unneeded:
                    self._tested_counts[candidate.source.name] += 1
                    self._accepted_counts[candidate.source.name] += verdict.is_interesting
                if verdict.is_interesting:
                    self._unneeded |= missing
                elif Tag.CUT in candidate.source.tags and missing:
                    self._needed_sets.append(missing)
            if verdict or len(self._pending) > self.tester.lookahead_size:
                del self._pending[digest]
        needed_sets: list[frozenset[int]] = []
        for needed_set in sorted(
            {(needed_set & best.uids) - self._unneeded for needed_set in self._needed_sets}, key=len
        ):
            if needed_set and not any(other <= needed_set for other in needed_sets):
                needed_sets.append(needed_set)
        self._needed_sets = needed_sets

    def _estimate_probability(self, candidate: Candidate) -> float:
        """Estimates the probability that the candidate is interesting."""
        if candidate.is_unlikely:
            return DEFERRED_PROBABILITY
        first = self._estimate_from_removed_ops(candidate)
        rejection_count, source = candidate.rejection_count, candidate.source
        # One rejected half only shows where a needed op is. Other rejections come in runs.
        if rejection_count == 1 and Tag.CUT in source.tags and source.strategy is Strategy.HALVES:
            return max(first, LIKELY) if first else 0
        rejection_count -= Tag.SLICE in source.tags
        return first * REJECTION_DECAY ** min(max(rejection_count, 0), 2)

    def _estimate_from_removed_ops(self, candidate: Candidate) -> float:
        base, name = candidate.base.uids, candidate.source.name
        is_cut = Tag.CUT in candidate.source.tags
        removed = base - candidate.case.uids
        if not (undecided := removed - self._unneeded):
            if removed and is_cut:
                return 1.0
            return (self._accepted_counts[name] + (0.9 if is_cut else 0.4)) / (
                self._tested_counts[name] + 1
            )
        probability = 1.0
        for needed_set in filter(None, (needed_set & base for needed_set in self._needed_sets)):
            probability *= 1 - len(needed_set & removed) / len(needed_set)
            undecided -= needed_set
        if not undecided:
            return probability
        keeps_diagnostic_ops = candidate.base.diagnostic_uids and removed.isdisjoint(
            candidate.base.diagnostic_uids
        )
        is_aimed = is_cut and (self._needed_sets or keeps_diagnostic_ops)
        keeps_work = candidate.case.working_op_count == candidate.base.working_op_count
        return probability * (LIKELY if is_aimed or keeps_work else 0.45)
