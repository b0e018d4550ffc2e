"""Drives a search to its end, and saves a rechecked copy of the best case from time to time."""

import bisect
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, override

from reducer.search import schedule
from reducer.search.case import Case
from reducer.search.controls import Controls
from reducer.search.oracle import Oracle, Problem
from reducer.search.schedule import Pass
from reducer.search.search import AcceptedCases, Search, VerdictCallback
from reducer.search.tester import Tester
from reducer.session.session import STOP_EXCEPTIONS, Session, StopReason, TimeLimitReached

type SaveCallback[AnyOracle: Oracle] = Callable[[Problem[AnyOracle]], None]
CHECKPOINT_TIME_FRACTION = 0.1  # Saving during the search may take this fraction of the time.
# Where a save needs no recheck, rechecks only serve to notice a flaky failure, or one that the
# custom form loses. They then get this fraction.
RECHECK_TIME_FRACTION = 0.03
FIRST_CHECKPOINT_SECONDS = 1.0
# A recheck can fail for four reasons: luck, a fast path, the custom form or the generic form.
MAX_RECOVERIES = 4


def reduce_case[AnyOracle: Oracle](
    initial: Problem[AnyOracle],
    passes: Sequence[Pass[Any]],
    session: Session,
    save: SaveCallback[AnyOracle] = lambda problem: None,
    on_verdict: VerdictCallback = lambda candidate, verdict: None,
    controls: Controls | None = None,
    is_last: bool = True,
) -> Problem[AnyOracle]:
    """Shrinks `initial.best` with those of `passes` that the user has chosen.

    `save` is called with each state that is worth saving, including the last. After Ctrl-C or
    `--time-limit`, the exception is raised again once that state is saved, so that no caller takes
    the stop for the end of the search.

    With `controls`, a rewritten result is checked against a control. If `initial` has passing
    variants, those are the controls, and must hold throughout.

    If `is_last` is false, another search will continue from the result, and that one makes the
    final recheck.
    """
    chosen = schedule.select_enabled_passes(passes, session.options)
    checkpoints = _Checkpoints(initial, session, save, controls, is_last)
    try:
        for _ in range(MAX_RECOVERIES):
            try:
                search = Search(
                    checkpoints,
                    checkpoints.tester,
                    chosen,
                    on_verdict,
                    checkpoints.may_accept,
                    initial.rejected,
                )
                return checkpoints.finish(search)
            except _RecheckFailedError:
                checkpoints.roll_back_until_rechecked()
    except STOP_EXCEPTIONS as stop:
        session.record_stop_and_cancel_runs(stop)
        checkpoints.save_best_case_on_stop()
        raise
    session.note(
        "warning",
        "smaller versions keep losing the failure when rechecked, so the search stops here",
    )
    return checkpoints.save_rechecked_problem(replace(checkpoints.rechecked, is_fixed_point=False))


class _RecheckFailedError(Exception):
    pass


class _Checkpoints[AnyOracle: Oracle](AcceptedCases):
    def __init__(
        self,
        initial: Problem[AnyOracle],
        session: Session,
        save: SaveCallback[AnyOracle],
        controls: Controls | None,
        is_last: bool,
    ) -> None:
        super().__init__(initial.start, initial.best)
        self.session = session
        self.oracle = initial.oracle
        self.tester = Tester(session, self.oracle)
        self.rechecked = initial  # the last version that was rechecked
        self._saved = initial.best  # the case of the last checkpoint
        self.passing_variants = initial.passing_variants
        self._controls = controls
        self._base: Case | None = None  # the case that the control was found on
        self._checks_each_step = bool(initial.passing_variants)
        self._save = save
        self._is_last = is_last
        self._reviewed: Case | None = None
        # the digests of the cases before and after each rereading
        self._reparsed_digests: set[str] = set()
        self._save_due = time.monotonic() + FIRST_CHECKPOINT_SECONDS
        wait = self.oracle.seconds / RECHECK_TIME_FRACTION if self.oracle.is_test_conclusive else 0
        # A job may search several times, and the time fraction of the rechecks holds for all of
        # them.
        session.recheck_due = max(session.recheck_due, self._save_due, time.monotonic() + wait)

    def may_accept(self, case: Case) -> bool:
        return not self._checks_each_step or self._passes_under_controls(case)

    @override
    def validate_best_case(self) -> None:
        """Makes the checks that may replace the best case.

        This comes before the unlikely candidates, which would have to be tried on the new case too.
        """
        best = self.best
        if best is self._reviewed:
            return
        self._reviewed = best
        if not self._try_accept_reparsed_case():
            self._roll_back_if_control_fails()

    def finish(self, search: Search) -> Problem[AnyOracle]:
        search.run()
        if self._is_last or not self.oracle.tests_text_verbatim:
            final = self._recheck_best_case(is_final=self._is_last)
        else:
            final = (
                self.rechecked
                if self.rechecked.best is self.best
                else self._create_problem(self.best.text)
            )
        return self.save_rechecked_problem(
            replace(
                self._with_found_controls(final), is_fixed_point=search.has_verdict_for_every_edit
            )
        )

    def _with_found_controls(self, problem: Problem[AnyOracle]) -> Problem[AnyOracle]:
        return replace(problem, passing_variants=self.passing_variants, base=self._base)

    def _try_accept_reparsed_case(self) -> bool:
        """Takes the case that a new reduction would start from, since that must change nothing."""
        self._reparsed_digests.add(self.best.digest)
        reparsed = self.oracle.reparse_case(self.best)
        if (
            not reparsed
            or reparsed.digest in self._reparsed_digests
            or reparsed.size.ops > self.best.size.ops
        ):
            return False
        self._reparsed_digests.add(reparsed.digest)
        verdict = self.tester.test_case(reparsed)
        if not verdict.is_interesting or not self.may_accept(reparsed):
            return False
        self.accept(reparsed, verdict, self.slice is self.best)
        return True

    def _roll_back_if_control_fails(self) -> None:
        """Goes back to the last case that passes under the control, if the best case does not.

        Tests that pass cost the most, so the control is first tried only on the result. If it does
        not hold there, it is tried at each step from then on.
        """
        is_rewritten = self.best.program and self.best is not self.slice
        if self._controls and is_rewritten and not self.passing_variants:
            self.session.report_progress("looking for a control", self.best.op_count)
            if control_and_base := self._controls.find_control(self.cases, self.slice):
                self.passing_variants, self._base = (control_and_base[0],), control_and_base[1]
        if self._checks_each_step or self._passes_under_controls(self.best):
            return
        start = self.cases.index(self._base) if self._base in self.cases else 0
        good = bisect.bisect(
            self.cases, False, start + 1, key=lambda case: not self._passes_under_controls(case)
        )
        self._truncate_cases(good)
        self.session.note("control", "an edit has added a second cause of failure, so it is undone")
        self._checks_each_step = True

    def _passes_under_controls(self, case: Case) -> bool:
        return self._controls is None or self._controls.all_variants_pass(
            case, self.passing_variants
        )

    def _truncate_cases(self, count: int) -> None:
        del self.cases[max(1, count) :]
        self._reviewed, self._reparsed_digests = None, set()
        if self.slice not in self.cases:
            self.slice = self.best

    @override
    def save_checkpoint_if_due(self) -> None:
        start, is_conclusive = time.monotonic(), self.oracle.is_test_conclusive
        if start >= self.session.recheck_due and self.best is not self.rechecked.best:
            self.save_rechecked_problem(self._recheck_best_case(is_final=False))
            fraction = RECHECK_TIME_FRACTION if is_conclusive else CHECKPOINT_TIME_FRACTION
            self.session.recheck_due = start + (time.monotonic() - start) / fraction
        elif is_conclusive and start >= self._save_due and self.best is not self._saved:
            self._save(self._create_problem(self.best.text))
            self._saved = self.best
            self._save_due = start + (time.monotonic() - start) / CHECKPOINT_TIME_FRACTION

    def save_best_case_on_stop(self) -> None:
        if self.best is self.rechecked.best is self._saved:
            return
        # A kill may follow before the recheck ends, so first keep the very text that was tested.
        if self.oracle.tests_text_verbatim:
            self._save(self._create_problem(self.best.text))
        try:
            self.save_rechecked_problem(
                self._recheck_best_case(self.session.stop_reason is StopReason.TIME_LIMIT)
            )
        except _RecheckFailedError:
            self.save_rechecked_problem(self.rechecked)
        except TimeLimitReached:
            self.session.note("warning", "no time was left to recheck the result in custom form")

    def roll_back_until_rechecked(self) -> None:
        """Drops the last 1, 2, 4, ... accepted cases, until a stricter oracle confirms one."""
        self.oracle = self.oracle.create_stricter_oracle(self.best)
        self.tester = Tester(self.session, self.oracle)
        self._reviewed, self._reparsed_digests = None, set()
        stride = 1
        while len(self.cases) > 1:
            verdict = self.tester.test_case(self.best)
            self.tester.record_accepted_test_duration(verdict)
            if verdict.is_interesting and self.oracle.recheck(self.best, is_final=False):
                return
            self._truncate_cases(len(self.cases) - stride)
            stride *= 2

    def save_rechecked_problem(self, problem: Problem[AnyOracle]) -> Problem[AnyOracle]:
        self._save(problem)
        # If a stop comes before this line, `save_best_case_on_stop` saves it again.
        self.rechecked, self._saved = problem, problem.best
        return problem

    def _recheck_best_case(self, is_final: bool) -> Problem[AnyOracle]:
        text = self.oracle.recheck(self.best, is_final)
        if text is None:
            raise _RecheckFailedError
        return self._create_problem(text)

    def _create_problem(self, text: str) -> Problem[AnyOracle]:
        slice_case = None if self.slice is self.best else self.slice
        return Problem(self.rechecked.start, self.best, text, self.oracle, slice=slice_case)
