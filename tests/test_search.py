"""The search, with tests that take no time."""

import dataclasses
import re
import threading
import time
import zlib

import pytest
from interestingness.check import Verdict
from reducer.ir import parser
from reducer.options import Options
from reducer.passes.base import Strategy
from reducer.search import schedule, tester
from reducer.search.candidates import CandidateGenerator, SearchState
from reducer.search.case import Case
from reducer.search.checkpoints import reduce_case
from reducer.search.chunks import ChunkCursor, iter_chunks
from reducer.search.oracle import Problem
from reducer.search.schedule import Pass, PassTimeoutError
from reducer.session.session import Listener, open_session

from support import build_op_chain, to_generic


class Oracle:
    identity, is_ambiguous, seconds, tests_text_verbatim, is_test_conclusive = {}, False, 1, True, False

    def __init__(self, fails):
        self.fails, self.seen = fails, []

    def prepare_case_for_test(self, case):
        return case

    def test(self, case, limits):
        self.seen.append(case.text)
        return Verdict(self.fails(case.text))

    def recheck(self, case, is_final):
        return case.text

    def reparse_case(self, case):
        return None


def run_search(text, oracle, passes, jobs=1, program=None):
    start = Case(text, program)
    with open_session(Options("-", jobs=jobs), Listener()) as session:
        return reduce_case(Problem(start, start, text, oracle), passes, session)


@pytest.mark.parametrize("count", range(1, 20))
def test_a_sweep_halves_down_to_every_single_edit(count):
    subsets = [range(count)[subset] for subset, _ in iter_chunks(count, Strategy.SUBSETS)]
    assert subsets[0] == range(count)
    assert subsets[-count:] == [range(i, i + 1) for i in reversed(range(count))]
    assert len(subsets) < 3 * count


def test_chunk_size_doubles_after_accepted_edits():
    subsets = [range(100)[subset] for subset, _ in iter_chunks(100, Strategy.DOUBLING, ChunkCursor(2, 10))]
    assert subsets[:4] == [range(10, 14), range(10, 12), range(10, 11), range(11, 12)]


def test_long_run_of_removable_edits_takes_few_tests():
    count, cursor, tests = 500, ChunkCursor(1, 500), 0
    while count:
        subset, cursor = next(iter_chunks(count, Strategy.SUBSETS, cursor))
        count, tests = count - len(range(count)[subset]), tests + 1
    assert tests < 12


def test_a_rejected_run_falls_back_to_shorter_ones_and_then_to_every_single_edit():
    subsets = [range(20)[subset] for subset, _ in iter_chunks(20, Strategy.HALVES, ChunkCursor(1, 10, streak=2))]
    assert subsets == [range(6, 10), range(8, 10), *(range(i, i + 1) for i in reversed(range(10)))]


@pytest.mark.parametrize("seed", range(3))
def test_speculation_never_changes_the_result(seed, monkeypatch):
    def fails(text):
        luck = zlib.crc32(text.encode(), seed)
        time.sleep(luck % 7 / 1000)
        return "math.sin" in text and "math.cos" in text and luck % 3 > 0  # so the course matters

    text = to_generic(build_op_chain(60, ["math.sin", "math.cos"]))
    oracles = {jobs: Oracle(fails) for jobs in (1, 16)}
    monkeypatch.delenv("MREDUCE_STRICT")
    cut = next(reduction_pass for reduction_pass in schedule.list_program_passes(None, False) if reduction_pass.name == "cut")
    raising = dataclasses.replace(cut, name="raising", list_edits=lambda case: cut.list_edits(case) if "math.sin" in case.text else 1 / 0)
    passes = [raising, *schedule.list_program_passes(None, False)]
    alone, together = (run_search(text, oracle, passes, jobs, parser.parse(text)) for jobs, oracle in oracles.items())
    assert alone.text == together.text and alone.best.op_count < 20
    assert set(oracles[1].seen) < set(oracles[16].seen)


def test_first_interesting_case_in_order_wins():
    def fails(text):
        time.sleep(0.3 * (text == "slow hit"))
        return "hit" in text

    with open_session(Options("-", jobs=3), Listener()) as session:
        actual = tester.Tester(session, Oracle(fails)).find_first((text, Case(text)) for text in ("miss", "slow hit", "hit"))
    assert actual[0] == "slow hit"


@pytest.mark.parametrize("is_conclusive", [False, True])
def test_a_checkpoint_is_rechecked_unless_the_test_is_conclusive(is_conclusive, monkeypatch):
    monkeypatch.setattr("reducer.search.checkpoints.FIRST_CHECKPOINT_SECONDS", 0)
    saved, has_saved, start = [], threading.Event(), Case("a\nb\n")
    oracle = Oracle(lambda text: "b\n" in text or not has_saved.wait(60))
    oracle.seconds = 100  # so that no recheck is due for its own sake
    oracle.is_test_conclusive, oracle.recheck = is_conclusive, lambda case, is_final: f"rechecked {case.text}"

    def keep(problem):
        saved.append(problem.text)
        has_saved.set()

    with open_session(Options("-", jobs=1, timeout=90), Listener()) as session:
        reduce_case(Problem(start, start, start.text, oracle), [create_drop_pass("a\n"), create_drop_pass("b\n")], session, keep)
    assert saved == ["b\n" if is_conclusive else "rechecked b\n", "rechecked b\n"]


def test_two_lines_among_thousands_take_few_tests_and_none_twice():
    oracle = Oracle(lambda text: "a1234\n" in text and "a3000\n" in text)
    actual = run_search("".join(f"a{n}\n" for n in range(4000)), oracle, schedule.list_text_passes())
    assert actual.text == "a1234\na3000\n" and actual.is_fixed_point
    assert len(set(oracle.seen)) == len(oracle.seen) < 60


def test_a_pass_that_raises_fails_the_tests_and_costs_users_only_the_fixed_point(monkeypatch):
    arguments = "a\nb\n", Oracle(lambda text: "b\n" in text), [Pass("broken", "", lambda case: 1 / 0, None), *schedule.list_text_passes()]
    with pytest.raises(ZeroDivisionError):
        run_search(*arguments)
    monkeypatch.delenv("MREDUCE_STRICT")
    actual = run_search(*arguments)
    assert actual.text == "b\n" and not actual.is_fixed_point


def list_tested_cuts(fails, blamed_op=""):
    """The op names of each case that the search asks about, in its order."""

    class DiagnosticOracle(Oracle):
        def test(self, case, limits):
            lines = [number for number, line in enumerate(case.text.splitlines(), 1) if blamed_op and blamed_op in line]
            return Verdict(super().test(case, limits).is_interesting, diagnostic_lines=tuple(lines))

    text, oracle = to_generic(build_op_chain(9, ["math.sin"])), DiagnosticOracle(fails)
    passes = [reduction_pass for reduction_pass in schedule.list_program_passes(None, False) if reduction_pass.name in ("cut", "names")]
    return run_search(text, oracle, passes, program=parser.parse(text)), oracle.seen


def test_diagnostic_op_is_removed_last():
    actual, tested = list_tested_cuts(lambda text: "math.sin" in text, "math.sin")
    after_first_hit = tested[["math.sin" in text for text in tested].index(True) :]
    assert actual.best.op_count == 3 and actual.is_fixed_point
    assert ["math.sin" in text for text in after_first_hit] == [True] * (len(after_first_hit) - 1) + [False]


def create_drop_pass(line, unless="never"):
    def edits(case):
        return [line] if line in case.text and unless not in case.text else []

    return Pass(line, "", edits, lambda case, chosen: Case(case.text.replace(line, "")), Strategy.ONE_BY_ONE)


@pytest.mark.parametrize("trouble", [ZeroDivisionError, PassTimeoutError])
@pytest.mark.parametrize("jobs", [1, 4])
def test_pass_error_on_a_speculative_case_has_no_effect(jobs, trouble, monkeypatch):
    def drop_digit(case, chosen):
        if "a\n" not in case.text:
            raise trouble
        return Case(case.text.replace(chosen[0], ""))

    monkeypatch.delenv("MREDUCE_STRICT")
    digits = Pass("digits", "", lambda case: re.findall(r"\d\n", case.text), drop_digit, Strategy.ONE_BY_ONE)
    oracle = Oracle(lambda text: time.sleep(0.05) or "a\n" in text)
    actual = run_search("a\n1\n2\n3\nend\n", oracle, [create_drop_pass("a\n"), digits], jobs)
    assert actual.text == "a\nend\n" and actual.is_fixed_point


def test_an_exception_on_a_chunk_that_only_spare_workers_build_leaves_no_trace(monkeypatch):
    def drop(case, chosen):
        if len(chosen) < 4:
            raise ValueError
        return Case("end\n")

    monkeypatch.delenv("MREDUCE_STRICT")
    digits = Pass("digits", "", lambda case: re.findall(r"\d\n", case.text), drop, Strategy.SUBSETS)
    with open_session(Options("-", jobs=16), Listener()) as session:
        proposer = CandidateGenerator(tester.Tester(session, Oracle(bool)), [digits])
        first = proposer.create_candidate_queue(SearchState(Case("1\n2\n3\n4\nend\n"), True)).peek()
        assert list(proposer.iter_finer_cut_candidates(first)) == [] and not proposer.incomplete


def test_rejected_retry_keeps_the_other_retries(monkeypatch):
    class SlowOracle(Oracle):
        def test(self, case, limits):
            is_first = case.text not in self.seen
            verdict = super().test(case, limits)
            return Verdict(False, is_inconclusive=True) if is_first else verdict

    monkeypatch.setattr("reducer.search.checkpoints._Checkpoints.may_accept", lambda self, case: case.text != "b\nend\n")
    oracle = SlowOracle(lambda text: text != "end\n")
    assert run_search("a\nb\nend\n", oracle, [create_drop_pass("a\n"), create_drop_pass("b\n")]).text == "a\nend\n"


def test_result_is_reread_before_deferred_edits():
    oracle = Oracle(lambda text: "a\n" in text)
    oracle.reparse_case = lambda case: Case(case.text.replace("end", "END"))
    actual = run_search("a\nb\nend\n", oracle, [create_drop_pass("a\n"), create_drop_pass("b\n")])
    assert actual.text == "a\nEND\n" and oracle.seen == ["b\nend\n", "a\nend\n", "a\nEND\n", "END\n"]


def test_a_rejected_change_waits_for_all_others_and_is_still_tried_on_the_last_case():
    oracle = Oracle(lambda text: text in ("a\nb\nend\n", "a\nend\n", "end\n"))
    passes = [create_drop_pass("a\n"), create_drop_pass("b\n", unless="c\n"), create_drop_pass("c\n")]
    assert run_search("a\nb\nc\nend\n", oracle, passes).text == "end\n"
    assert oracle.seen == ["b\nc\nend\n", "a\nb\nend\n", "a\nend\n", "end\n"]


def list_tested_sizes(size, fails, jobs=1):
    text = to_generic(f"func.func @f(%x: tensor<{size}xf32>) {{\n%0 = math.exp %x : tensor<{size}xf32>\nreturn\n}}")

    def parse_size(text):
        return int(re.search(r"tensor<(\d+)x", text)[1])

    oracle = Oracle(lambda text: fails(parse_size(text)))
    passes = [reduction_pass for reduction_pass in schedule.list_program_passes(None, False) if reduction_pass.name == "sizes"]
    actual = run_search(text, oracle, passes, jobs, parser.parse(text))
    return parse_size(actual.text), list(map(parse_size, oracle.seen))


@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize("threshold", [3, 257, 384, 456, 511, 600, 999])
def test_bisection_finds_the_exact_threshold(threshold, jobs):
    assert list_tested_sizes(1000, lambda size: size >= threshold, jobs)[0] == threshold


def test_bisection_tests_a_logarithmic_number_of_sizes():
    assert len(list_tested_sizes(512, lambda size: size >= 456)[1]) <= 2 * 9


@pytest.mark.parametrize("size", [197, 196, 1023])
def test_a_size_that_must_leave_a_remainder_becomes_the_smallest_that_does(size):
    assert list_tested_sizes(size, lambda size: size > 8 and size % 8 != 0)[0] == 9
