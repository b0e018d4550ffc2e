"""Bisects the values of a parametric edit for the smallest one that is interesting."""

from collections.abc import Callable

from interestingness import Verdict
from reducer.search.candidates import Candidate
from reducer.search.case import Case
from reducer.search.tester import Tester


def bisect_smallest_interesting_value(
    tester: Tester, largest: Candidate, verdict: Verdict, may_accept: Callable[[Case], bool]
) -> tuple[Case, Verdict]:
    """The first value has been rejected. `largest` has the last, and `verdict` is its verdict."""
    parametric_edit, best = largest.parametric_edit, (largest.case, verdict)
    assert parametric_edit
    rejected, accepted = 0, len(parametric_edit.values) - 1
    while accepted - rejected > 1:
        index = _get_most_aligned_index_between(rejected, accepted)
        case = largest.generator.build_case_for_value(
            largest.base, largest.source, parametric_edit, parametric_edit.values[index]
        )
        if case and (verdict := tester.test_case(case)).is_interesting and may_accept(case):
            accepted, best = index, (case, verdict)
        else:
            rejected = index
    return best


def _get_most_aligned_index_between(low: int, high: int) -> int:
    """Returns the multiple of the largest power of two strictly between `low` and `high`.

    That takes no more steps than the very middle does. Round sizes need no padding or masks, so
    they may compile several times faster than those in between.
    """
    bit_count = (low ^ (high - 1)).bit_length() - 1
    return (high - 1) >> bit_count << bit_count
