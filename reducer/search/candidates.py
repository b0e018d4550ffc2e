"""Decides which candidates to try on a case, and in which order.

The order depends on earlier verdicts, never on which test finishes first.
"""

import collections
import contextlib
import functools
import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from interestingness import MreduceError
from interestingness.execution.process import RunCancelledError
from reducer.passes.base import ParametricEdit, Strategy, Tag
from reducer.search import rejected_edits
from reducer.search.case import Case
from reducer.search.chunks import ChunkCursor, iter_chunks
from reducer.search.peekable import PeekableQueue
from reducer.search.rejected_edits import RejectedEdit
from reducer.search.schedule import Pass, PassTimeoutError
from reducer.search.tester import Tester

SMALL_PROGRAM_OPS = 12  # Up to this many working ops, shapes are worth a try in every round.
# Above this many working ops, a pass whose edits keep being rejected lets the others go first.
LARGE_PROGRAM_OPS = 40
# A pass gives way after this many rejections in a row: 2 halves, 4 quarters, 8 eighths.
MAX_REJECTIONS = 14
MAX_RESUMED_REJECTIONS = 6
STRICT_VARIABLE = "MREDUCE_STRICT"  # the tests set it, so that an exception in a pass fails them


@dataclass(frozen=True)
class SearchState:
    best: Case
    is_slice: bool  # `best` came from the user's program by cuts alone.
    # the pass and the cursor in its chunks that gave `best`
    last: tuple[Pass[Any], ChunkCursor] | None = None
    # the passes whose last sweep had no interesting case
    made_no_progress: frozenset[str] = frozenset()
    rejected_edits: tuple[RejectedEdit, ...] = ()  # the changes that were rejected on earlier cases
    # the passes that ran out of time on an earlier case
    timed_out_passes: frozenset[str] = frozenset()


@dataclass(eq=False)
class Candidate:
    generator: CandidateGenerator
    base: Case
    source: Pass[Any]
    cursor: ChunkCursor
    case: Case
    is_cut: bool
    # It is set if this has the largest value, so a smaller one may work.
    parametric_edit: ParametricEdit | None = None
    made_no_progress: frozenset[str] = frozenset()
    rejected_edits: tuple[RejectedEdit, ...] = ()  # the changes that were rejected before this one
    timed_out_passes: frozenset[str] = frozenset()  # the passes that ran out of time before it
    rejection_count: int = 0  # how many candidates of its pass on `base` were rejected before it
    is_unlikely: bool = False  # It was deferred, and so are all the candidates that follow it.

    @functools.cached_property
    def as_rejected_edit(self) -> RejectedEdit:
        """What to remember if it is rejected."""
        source = rejected_edits.SLICES if Tag.SLICE in self.source.tags else self.source.name
        return RejectedEdit.from_cases(source, self.base, self.case)

    def create_successor_queue(self, case: Case) -> PeekableQueue[Candidate]:
        last = (self.source, self.cursor)
        made_no_progress = self.made_no_progress - {self.source.name}
        return self.generator.create_candidate_queue(
            SearchState(
                case,
                self.is_cut,
                last,
                made_no_progress,
                self.rejected_edits,
                self.timed_out_passes,
            )
        )

    @functools.cached_property
    def successor_queue(self) -> PeekableQueue[Candidate]:
        """The candidates that follow if this one is accepted."""
        return self.create_successor_queue(self.case)

    @functools.cached_property
    def finer_cut_queue(self) -> PeekableQueue[Candidate]:
        return PeekableQueue(self.generator.iter_finer_cut_candidates(self))


@dataclass
class CandidateGenerator:
    tester: Tester
    passes: list[Pass[Any]]
    # These two only record what happened. Spare workers look at cases that the search never takes,
    # so nothing that they find may change what is proposed for another case.
    incomplete: set[str] = field(default_factory=set)  # digests of cases on which a pass gave up
    _reported: set[str] = field(default_factory=set)  # the passes that have raised
    build_seconds: float = 0.0  # the CPU time that building the last candidate took

    def create_candidate_queue(self, state: SearchState) -> PeekableQueue[Candidate]:
        """Returns the candidates for the best case, in order, assuming that each is rejected."""
        return PeekableQueue(self._iter_candidates(state))

    def _iter_candidates(self, state: SearchState) -> Iterator[Candidate]:
        earlier = rejected = rejected_edits.select_applicable_rejections(
            state.rejected_edits, state.best
        )
        unlikely = []
        tries: collections.Counter[str] = collections.Counter()
        for candidate in self._iter_candidates_by_pass_rank(state):
            is_emptied = state.best.has_compute_op and not candidate.case.has_compute_op
            # The opt tool's output has new uids, so it would seem to have lost every op.
            relevant_edits = () if Tag.TOOL in candidate.source.tags else earlier
            if is_emptied or any(
                edit.implies_rejection_of(candidate.as_rejected_edit) for edit in relevant_edits
            ):
                unlikely.append(candidate)
            else:
                candidate.rejected_edits = rejected
                rejected = (*rejected, candidate.as_rejected_edit)
                candidate.rejection_count = tries[candidate.source.name]
                tries[candidate.source.name] += 1
                yield candidate
        for candidate in unlikely:
            candidate.rejected_edits, candidate.is_unlikely = rejected, True
            yield candidate

    def _iter_candidates_by_pass_rank(self, state: SearchState) -> Iterator[Candidate]:
        made_no_progress = set(state.made_no_progress)
        is_large = state.best.working_op_count > LARGE_PROGRAM_OPS
        waiting: list[Iterator[Candidate]] = []
        timed_out_passes = set(state.timed_out_passes)

        def attach_pass_progress(candidates: Iterator[Candidate]) -> Iterator[Candidate]:
            for candidate in candidates:
                made_no_progress.add(candidate.source.name)
                candidate.made_no_progress = frozenset(made_no_progress)
                candidate.timed_out_passes = frozenset(timed_out_passes)
                yield candidate

        turns = [state.last] if state.last else []
        for source, resume in (
            *turns,
            *((next_pass, None) for next_pass in self._sort_passes_by_rank(state)),
        ):
            candidates = self._iter_pass_candidates(state, source, resume, timed_out_passes)
            if is_large and (resume or self._get_pass_rank(state, source) == 0):
                yield from attach_pass_progress(
                    itertools.islice(
                        candidates, MAX_RESUMED_REJECTIONS if resume else MAX_REJECTIONS
                    )
                )
                waiting.append(candidates)
            else:
                while waiting:
                    yield from attach_pass_progress(waiting.pop())
                yield from attach_pass_progress(candidates)
            if resume:
                made_no_progress.discard(source.name)
        while waiting:
            yield from attach_pass_progress(waiting.pop())

    def _sort_passes_by_rank(self, state: SearchState) -> list[Pass[Any]]:
        """Orders all passes by rank.

        Within a rank, the pass after the last successful one leads.
        """
        after = self.passes.index(state.last[0]) + 1 if state.last else 0
        order = self.passes[after:] + self.passes[:after]
        return sorted(order, key=lambda reduction_pass: self._get_pass_rank(state, reduction_pass))

    def _get_pass_rank(self, state: SearchState, reduction_pass: Pass[Any]) -> int:
        """Returns the pass's rank in a round, from 0 for the most promising to 5."""
        op_count = state.best.working_op_count
        if Tag.RARE in reduction_pass.tags:
            return 5
        made_no_progress = reduction_pass.name in state.made_no_progress
        if op_count > LARGE_PROGRAM_OPS and reduction_pass.tags & (Tag.LATE | Tag.MINOR):
            return 4 if Tag.LATE in reduction_pass.tags else 3
        if op_count <= LARGE_PROGRAM_OPS and Tag.TOOL in reduction_pass.tags:
            return 0 if state.last and Tag.TOOL in state.last[0].tags else 3
        if state.last and Tag.LATE in state.last[0].tags:  # One smaller size often allows the next.
            return 2 if made_no_progress else int(Tag.LATE not in reduction_pass.tags)
        return (
            2
            if made_no_progress
            else int(Tag.LATE in reduction_pass.tags and op_count > SMALL_PROGRAM_OPS)
        )

    def _iter_pass_candidates(
        self,
        state: SearchState,
        source: Pass[Any],
        resume: ChunkCursor | None,
        timed_out_passes: set[str],
    ) -> Iterator[Candidate]:
        best = state.best
        is_cut = Tag.CUT in source.tags and state.is_slice
        edits = self._list_edits(best, source)
        if edits and source.name in timed_out_passes:
            self.incomplete.add(best.digest)
            return
        for subset, cursor in iter_chunks(len(edits), source.strategy, resume):
            parametric_edit = edits[subset.start]
            if not isinstance(parametric_edit, ParametricEdit):
                chosen = edits[subset]
                try:
                    case = self.build_smaller_case(best, source, chosen)
                except PassTimeoutError:
                    timed_out_passes.add(source.name)
                    self.incomplete.add(best.digest)
                    return
                if case:
                    yield Candidate(
                        self, best, source, cursor, case, is_cut and case.has_no_filler_constants
                    )
                continue
            for value in dict.fromkeys([*parametric_edit.values[:1], *parametric_edit.values[-1:]]):
                if case := self.build_case_for_value(best, source, parametric_edit, value):
                    to_bisect = parametric_edit if value != parametric_edit.values[0] else None
                    yield Candidate(self, best, source, cursor, case, False, to_bisect)

    def iter_finer_cut_candidates(self, candidate: Candidate) -> Iterator[Candidate]:
        """Splits the edits of a candidate's pass into about as many chunks as there are workers."""
        if candidate.source.strategy not in (Strategy.SUBSETS, Strategy.HALVES):
            return
        # With fewer workers these chunks are never built, so an exception here must leave no trace.
        silent = CandidateGenerator(self.tester, self.passes, _reported={candidate.source.name})
        edits = silent._list_edits(candidate.base, candidate.source)
        chunk = math.ceil(len(edits) / max(1, self.tester.session.worker_count - 1))
        for stop in range(len(edits), 0, -chunk) if 0 < chunk <= candidate.cursor.chunk else ():
            if case := silent.build_smaller_case(
                candidate.base, candidate.source, edits[max(0, stop - chunk) : stop]
            ):
                yield Candidate(
                    self,
                    candidate.base,
                    candidate.source,
                    ChunkCursor(chunk, stop),
                    case,
                    candidate.is_cut,
                )

    def build_case_for_value(
        self, best: Case, source: Pass[Any], parametric_edit: ParametricEdit, value: int
    ) -> Case | None:
        with self._catch_pass_errors(best, source):
            return self.build_smaller_case(best, source, [parametric_edit.create_edit(value)])
        return None

    def build_smaller_case(
        self, best: Case, source: Pass[Any], edits: Sequence[Any]
    ) -> Case | None:
        """Applies the edits, and returns the new case if it is smaller and can be tested."""
        oracle = self.tester.oracle
        start = time.thread_time()
        case = None
        with self._catch_pass_errors(best, source):
            edited = source.apply(best, edits)
            # The same ops will most likely be in the diagnostic again, and then the queue on it is
            # right.
            case = edited and oracle.prepare_case_for_test(
                replace(edited, diagnostic_uids=best.diagnostic_uids)
            )
        if case and Tag.FORM in source.tags and oracle.is_ambiguous:
            # A new form may be refused with the same vague message, so it must also remove an op.
            case = case if case.size.ops < best.size.ops else None
        is_smaller = case and case.is_smaller_than(best)
        self.build_seconds = time.thread_time() - start
        return case if is_smaller else None

    def _list_edits(self, best: Case, source: Pass[Any]) -> list[Any]:
        with self._catch_pass_errors(best, source):
            return list(source.list_edits(best))
        return []

    @contextlib.contextmanager
    def _catch_pass_errors(self, best: Case, source: Pass[Any]) -> Iterator[None]:
        """A pass that misreads unusual IR loses its edits on that case, and the others go on."""
        try:
            yield
        except MreduceError, OSError, RunCancelledError, PassTimeoutError:
            raise
        except Exception as error:
            if os.environ.get(STRICT_VARIABLE):
                raise
            self.incomplete.add(best.digest)
            if source.name not in self._reported:
                self._reported.add(source.name)
                note = f"the pass {source.name!r} is skipped where it fails: {error!r}"
                self.tester.session.note("warning", note)
