"""What tells one bug from another: the ops that a failure needs, and what it needs of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from interestingness import Verdict
from reducer.dialects import queries
from reducer.dialects.dialect import Trait
from reducer.ir import Op, Program, shapes
from reducer.oracles.failure.oracle import FailureOracle
from reducer.search import Case, Pass, Tester, schedule, variant_search
from reducer.search.search import AcceptedCases, Search
from reducer.transforms import subgraphs, variants
from reducer.transforms.variants import Variant

# These passes keep the uid of each op, by which it is found in the model again.
_CUTS = ("locate", "annotations", "weights", "symbols", "reroot", "cut", "results", "cut-nested")
_REWRITES = ("cut", "cut-nested", "attributes", "bypass", "operands")
MAX_FEATURES = 30  # each costs a test
_ILLEGAL_OP = re.compile(r"failed to legalize operation '([\w.]+)'")


@dataclass(frozen=True)
class Trigger:
    ops: frozenset[tuple[str, int]]  # each label, with its number of operands
    features: frozenset[str]  # attributes by their names, families of element types, dynamic sizes
    lowered: str = field(default="", compare=False)  # the refused op, if a lowering created it
    # The ops would be ill formed without these features, so no run can show if they are needed.
    untested: frozenset[str] = frozenset()

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(label for label, _ in self.ops)

    @property
    def labels_and_features(self) -> list[str]:
        return [*sorted(self.labels), *sorted(self.features)]  # Only a feature has a space.

    def is_same_bug(self, other: Trigger) -> bool:
        """Whether two failures with the same message are one bug.

        They must have the same features. With an op in common, one must also fail without anything
        untested that the other lacks. Otherwise they must lower to the same refused op, or need
        only element types, since a type that the compiler lacks breaks many ops.
        """
        if self.features != other.features:
            return False
        if self.labels & other.labels or self.labels == other.labels:
            return self.untested <= other.untested or other.untested <= self.untested
        is_of_types = bool(self.features) and all(
            feature.endswith(" elements") for feature in self.features
        )
        return is_of_types or (bool(self.lowered) and self.lowered == other.lowered)


def is_unlowered_operand_error(message: str) -> bool:
    """Whether the refused op is a constant or a list, which an op that is not lowered leaves over.

    Which of them the compiler names first says nothing about the bug.
    """
    illegal_op = _ILLEGAL_OP.search(message)
    return bool(
        illegal_op and queries.get_traits(Op(illegal_op[1])) & {Trait.CONSTANT, Trait.SUPPORT}
    )


class TriggerAnalysis:
    """Reduces only as far as it takes to know the cause. Nothing is written, or rechecked."""

    def __init__(self, oracle: FailureOracle) -> None:
        self.oracle = oracle
        self.tester = Tester(oracle.session, oracle)

    def reduce_by_cuts(self, case: Case) -> Case:
        """Reduces the case by cuts alone, so that what is left is a subgraph of the model."""
        return self._reduce_with_named_passes(case, _CUTS)

    def find_trigger(self, subgraph: Case) -> tuple[Trigger, list[Variant]]:
        """Returns the subgraph's cause, and a variant that drops each attribute which it needs."""
        core = self._reduce_with_named_passes(subgraph, _REWRITES)
        assert core.program
        features = [variant for variant in variants.list_variants(core.program) if variant.feature]
        tried = dict(variant_search.apply_variants(core, features[:MAX_FEATURES], self.oracle))
        verdicts = self.tester.test_cases(tried.items())
        needed = [
            variant
            for variant, verdict in verdicts
            if self._variant_removes_failure(variant, verdict)
        ]
        offending_ops = self._list_offending_ops(core.program)
        untested = {tested_variant.feature for tested_variant in features[:MAX_FEATURES]} - {
            v.feature for v in tried
        }
        trigger = Trigger(
            frozenset((queries.get_label(op), len(op.operands)) for op in offending_ops),
            frozenset(tested_variant.feature for tested_variant in needed),
            self._get_generated_illegal_op_name(core.program),
            frozenset(untested | _collect_container_types(offending_ops))
            if offending_ops
            else frozenset(),
        )
        return trigger, [variant for variant in needed if variant.label]

    def _variant_removes_failure(self, variant: Variant, verdict: Verdict) -> bool:
        """Another error counts only for an attribute: without it, the next bug may show.

        After a change of type, the op may just be invalid.
        """
        messages = (self.oracle.check.failure.summary, verdict.other_summary or "")
        is_other = bool(verdict.other_summary) and not all(
            map(is_unlowered_operand_error, messages)
        )
        return verdict.passes or (bool(variant.label) and is_other)

    def _list_offending_ops(self, program: Program) -> list[Op]:
        """Returns the program's working ops, or none if a lone op's types fail even without it."""
        ops = [op for op in program.ops if queries.is_compute_op(op)]
        ends = [value for op in ops[:1] for value in (*op.operands, *op.results)]
        identity_program = (
            subgraphs.build_identity_program(program, ends) if len(ops) == 1 else None
        )
        return (
            []
            if identity_program
            and self.tester.test_case(Case.from_program(identity_program)).is_interesting
            else ops
        )

    def _get_generated_illegal_op_name(self, program: Program) -> str:
        """Returns the refused op's name if a lowering created it, or else an empty string."""
        message = self.oracle.check.failure.summary
        illegal_op = _ILLEGAL_OP.search(message)
        if (
            not illegal_op
            or illegal_op[1] in program.op_names
            or is_unlowered_operand_error(message)
        ):
            return ""
        return illegal_op[1]

    def drop_trigger_if_still_failing(self, subgraph: Case, needed: list[Variant]) -> Case | None:
        """Drops the attributes of one trigger, and returns the subgraph if it still fails."""
        varied = subgraph
        for variant in needed:
            varied = variant_search.apply_edit(varied, variant.edit, self.oracle) or varied
        return (
            varied
            if varied is not subgraph and self.tester.test_case(varied).is_interesting
            else None
        )

    def _reduce_with_named_passes(self, case: Case, names: Iterable[str]) -> Case:
        options = self.tester.session.options
        all_passes: list[Pass[Any]] = schedule.list_program_passes(self.oracle.opt, False, False)
        passes = [
            reduction_pass
            for reduction_pass in all_passes
            if reduction_pass.name in names
            and schedule.is_pass_selected(reduction_pass.name, options)
        ]
        return Search(AcceptedCases(case), self.tester, passes).run()


def _collect_container_types(ops: list[Op]) -> set[str]:
    """The kinds of type, such as lists and optionals, in which the ops get or give tensors."""
    types = (value.type for op in ops for value in (*op.operands, *op.results))
    wrapped = (
        type for type in types if shapes.parse_shapes(type) and not shapes.parse_shaped_type(type)
    )
    return {type.partition("<")[0] for type in wrapped}
