"""Finds a control: a change under which the input passes, and so the result must pass too.

A control is the nearest thing to "the fix will turn this green" that exists before the fix. If the
result fails under it, an edit has added a cause of failure. The user's compiler is the only oracle
here, so this covers dialects that mreduce has never seen.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from interestingness import Verdict
from reducer.dialects import queries
from reducer.search import variant_search
from reducer.search.case import Case
from reducer.search.tester import Tester
from reducer.transforms import variants
from reducer.transforms.variants import Variant

MAX_BASE_OPS = 300  # ops; each variant of a larger case would cost a long compile
MAX_OTHER_BASES = 4  # This many other cases of the history are tried, if the first has no control.


@dataclass(frozen=True)
class Controls:
    tester: Tester  # Its oracle runs the compiler to the end.
    commands: Sequence[Variant] = ()  # other commands that may pass
    sees_compiler: bool = True  # It is false for a script, whose "no" may mean anything.

    def all_variants_pass(self, case: Case, required: Iterable[Variant]) -> bool:
        return variant_search.all_variants_pass(self.tester, case, required)

    def find_control(
        self, history: Sequence[Case], slice_case: Case
    ) -> tuple[Variant, Case] | None:
        """Returns a control, and the case of the history that passes under it.

        `history` has the accepted cases, from the input to the result. `slice_case` is the last of
        them that only cuts led to.
        """
        result = history[-1]
        later = history[history.index(slice_case) :]
        base = next((case for case in later if (case.op_count or 0) <= MAX_BASE_OPS), result)
        promising: list[Variant] = []

        def record_if_other_failure(variant: Variant, verdict: Verdict) -> None:
            if verdict.other_summary:
                promising.append(variant)

        tried = variant_search.apply_variants(
            base, self._list_control_variants(base, result), self.tester.oracle
        )
        first_passing = self.tester.find_first(
            tried, record_if_other_failure, predicate=attrgetter("passes")
        )
        if first_passing:
            return first_passing[0], base
        # These variants have removed the failure, and another has shown. The base may have a second
        # bug that a later case has lost, or a cut may have broken what was whole in the input.
        others = [result]
        if self._has_op_without_checker(result):
            others = [*later[:: -max(1, len(later) // MAX_OTHER_BASES)], history[0]]
        for case in dict.fromkeys(others):
            if case is not base and (
                passing_pair := variant_search.find_first_passing_variant(
                    self.tester, case, promising
                )
            ):
                return passing_pair[0], case
        return None

    def _list_control_variants(self, base: Case, result: Case) -> list[Variant]:
        """The changes to try. Those that say most about the cause come first."""
        assert result.program
        choices = variant_search.list_relevant_variants(base, result)
        if variants.has_large_sizes(result.program):
            choices += variants.SMALLER_SIZES
        choices += self.commands
        if self.sees_compiler:
            choices += variants.list_op_removal_variants(result.program)
        return choices

    def _has_op_without_checker(self, case: Case) -> bool:
        ops = filter(queries.is_compute_op, case.program.ops) if case.program else ()
        return "" in self.tester.oracle.op_checker.group_labels_by_checker(ops)
