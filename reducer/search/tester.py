"""Tests cases in parallel, with the outcome that running them one by one would have."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from interestingness import Limits, Verdict
from interestingness.serialization import deserialize, serialize
from reducer.search.case import Case
from reducer.search.oracle import Oracle
from reducer.search.peekable import PeekableQueue
from reducer.session import Session, timeouts

# finished tests held for each worker while an earlier one is still running
LOOKAHEAD_PER_WORKER = 8
# With this many workers or more, some can run tests that only improve the speculation.
MANY_WORKERS = 4


@dataclass
class _PendingTest:
    outcome: Future[Verdict]
    cancel: threading.Event


class Tester:
    def __init__(self, session: Session, oracle: Oracle, seconds: float | None = None) -> None:
        self.session = session
        self.oracle = oracle
        self._oracle_name = session.journal.get_name(oracle.identity)
        self._recent = collections.deque([seconds or oracle.seconds], maxlen=3)
        self._is_retrying = False
        self._pending_tests: dict[str, _PendingTest] = {}

    def record_accepted_test_duration(self, verdict: Verdict) -> None:
        self._recent.append(verdict.seconds)

    @property
    def last_accepted_seconds(self) -> float:
        return self._recent[-1]

    @property
    def timeout(self) -> float:
        usual = timeouts.get_test_timeout(self.session.options, max(self._recent))
        return timeouts.get_retry_timeout(usual) if self._is_retrying else usual

    @contextlib.contextmanager
    def retry_with_longer_timeout(self) -> Iterator[None]:
        """Inside this context, tests that timed out run again with more time."""
        self._is_retrying = True
        try:
            yield
        finally:
            self._is_retrying = False

    def test_case(self, case: Case) -> Verdict:
        return self.test_cases([(None, case)])[0][1]

    def test_cases[T](self, stream: Iterable[tuple[T, Case]]) -> list[tuple[T, Verdict]]:
        """Tests all the cases in parallel, and returns their verdicts in order."""
        results: list[tuple[T, Verdict]] = []
        self.find_first(stream, lambda *pair: results.append(pair), predicate=lambda verdict: False)
        return results

    def find_first[T](
        self,
        stream: Iterable[tuple[T, Case]],
        on_verdict: Callable[[T, Verdict], None] = lambda item, verdict: None,
        on_tick: Callable[[T], None] = lambda item: None,
        predicate: Callable[[Verdict], bool] = lambda verdict: verdict.is_interesting,
    ) -> tuple[T, Verdict] | None:
        """Returns the first item whose verdict satisfies `predicate`; by default, an interesting
        one.

        Spare workers start on the later items, assuming that no earlier one satisfies it.
        """
        queue = PeekableQueue(stream)

        def iter_likely_cases() -> Iterator[Case]:
            for index in range(1, self.lookahead_size):
                pair = queue.peek(index)
                if pair is None or (
                    (cached := self.get_cached_verdict(pair[1])) and predicate(cached)
                ):
                    return
                yield pair[1]

        try:
            while pair := queue.peek():
                item, case = pair
                verdict = self.wait_for_verdict(
                    case, iter_likely_cases, functools.partial(on_tick, item)
                )
                queue.pop()
                on_verdict(item, verdict)
                if predicate(verdict):
                    return item, verdict
            return None
        finally:
            self.cancel_pending_tests()

    @property
    def lookahead_size(self) -> int:
        return self.session.worker_count * LOOKAHEAD_PER_WORKER

    def get_cached_verdict(self, case: Case) -> Verdict | None:
        entry = self.session.journal.entries.get(self._get_journal_key(case))
        return deserialize(entry, Verdict) if entry else None

    def record_verdict(self, case: Case, verdict: Verdict) -> None:
        self.session.journal.record(self._get_journal_key(case), serialize(verdict))

    def wait_for_verdict(
        self,
        case: Case,
        iter_likely_cases: Callable[[], Iterable[Case]],
        on_tick: Callable[[], None],
    ) -> Verdict:
        """Waits for the verdict of `case`, while spare workers test the cases of
        `iter_likely_cases`.

        `iter_likely_cases` is called again at each tick, and whenever a test ends. The spare tests
        keep running after the return, until a later call no longer lists them or
        `cancel_pending_tests` is called.
        """
        if cached := self.get_cached_verdict(case):
            return cached
        head = self._start_test(case).outcome
        while not head.done():
            self._reschedule_speculative_tests(
                case, head, iter_likely_cases() if self.session.worker_count > 1 else ()
            )
            on_tick()
            self.session.wait_for_any_or_tick(
                [head, *(test.outcome for test in self._get_running_tests().values())]
            )
        self._pending_tests.pop(self._get_journal_key(case), None)
        return head.result()

    def cancel_pending_tests(self, sparing: Iterable[Case] = ()) -> None:
        for key in self._pending_tests.keys() - map(self._get_journal_key, sparing):
            self._pending_tests.pop(key).cancel.set()

    def _get_running_tests(self) -> dict[str, _PendingTest]:
        return {key: test for key, test in self._pending_tests.items() if not test.outcome.done()}

    def _reschedule_speculative_tests(
        self, first: Case, head: Future[Verdict], likely_cases: Iterable[Case]
    ) -> None:
        worker_count = self.session.worker_count
        scheduled = {self._get_journal_key(first): first}
        for case in likely_cases:
            if head.done():  # Building a case takes time, so the plan may be out of date by now.
                return
            if not self.get_cached_verdict(case):
                scheduled[self._get_journal_key(case)] = case
                if len(self._get_running_tests()) < worker_count:
                    self._start_test(case)
            if len(scheduled) >= worker_count:
                break
        for key in self._get_running_tests().keys() - scheduled.keys():
            self._pending_tests.pop(key).cancel.set()
        for case in scheduled.values():
            if len(self._get_running_tests()) < worker_count and not self.get_cached_verdict(case):
                self._start_test(case)

    def _get_journal_key(self, case: Case) -> str:
        key = f"{self._oracle_name}{case.digest}"
        entry = self.session.journal.entries.get(key) if self._is_retrying else None
        is_again = entry and deserialize(entry, Verdict).is_inconclusive
        return f"{key}.again" if is_again else key

    def _start_test(self, case: Case) -> _PendingTest:
        if (key := self._get_journal_key(case)) not in self._pending_tests:
            cancel = threading.Event()
            limits = Limits(self.timeout, None, cancel)
            outcome = self.session.submit(self._run_test_and_record_verdict, key, case, limits)
            self._pending_tests[key] = _PendingTest(outcome, cancel)
        return self._pending_tests[key]

    def _run_test_and_record_verdict(self, key: str, case: Case, limits: Limits) -> Verdict:
        verdict = self.oracle.test(case, limits)
        self.session.journal.record(key, serialize(verdict))
        return verdict
