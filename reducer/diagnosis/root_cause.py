"""Goes back from the pass that reports an error to the pass that caused it.

There are two ways back. One follows the op that the error is about, to the pass that made it. The
other follows a passing variant. Say that the input compiles without the attribute `mode`, but the
IR before the failing pass does not. Then an earlier pass has acted on `mode`, and the root cause is
the last pass before which dropping `mode` still makes the IR pass.
"""

import bisect
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from interestingness import Command
from reducer.diagnosis import op_provenance
from reducer.diagnosis.op_provenance import CreatingPass
from reducer.diagnosis.tracing import WINDOW_SIZES, PassInput, Tracer
from reducer.dialects import queries
from reducer.ir import Op
from reducer.search import Case, Tester, variant_search
from reducer.transforms.variants import Variant


@dataclass(frozen=True)
class RootCause:
    """Passes that end in the failure, of which the first may be the one to fix."""

    stage: PassInput
    variants: list[Variant] = field(default_factory=list)  # They make the stage pass.
    # the failing op, if the first pass is there because it makes that
    created_op: str | None = None


@dataclass(frozen=True)
class RootCauseFinder:
    tester: Tester
    tracer: Tracer
    source: Case
    create_case: Callable[[PassInput], Case]

    def find_root_cause(self, stage: PassInput) -> RootCause | None:
        """Widens `stage` to the pass to fix. None means that this lies in some earlier pass."""
        if not self.tracer.failure.is_diagnostic:
            return RootCause(stage)  # A crash is the fault of the pass that crashes.
        output, only_reports = self._run_with_and_without_verifier(stage)
        name = op_provenance.parse_failing_op_name(output)
        ops = op_provenance.find_ops_named(name, stage)
        is_followable = name is not None and not any(
            map(op_provenance.is_module_or_symbol_with_body, ops)
        )
        creating_pass = (
            op_provenance.find_creating_pass(name, self.tracer)
            if name and ops and is_followable
            else None
        )
        if creating_pass and self._is_creating_pass_suspect(creating_pass, ops, only_reports):
            if (wider := self._extend_stage_to_creating_pass(creating_pass, stage)) is None:
                return None
            return self._extend_stage_until_variants_pass(
                RootCause(wider, created_op=creating_pass.op), creating_pass.pass_count
            )
        # A pass that refuses what it got may only notice the fault, so a variant must show more.
        if is_followable:
            is_left = bool(ops) and self.tracer.failure.is_ambiguous
            needs_variant = is_left and op_provenance.was_skipped_by_conversion(
                self.tracer, creating_pass
            )
        else:
            needs_variant = only_reports and len(self.tracer.log.dumps) > 1
        return self._extend_stage_until_variants_pass(RootCause(stage), 1, needs_variant)

    def _run_with_and_without_verifier(self, stage: PassInput) -> tuple[str, bool]:
        """The stage's output, and whether its pass reports the error, and not the verifier."""
        runner, command = self.tracer.runner, Command.from_argv(self.create_case(stage).argv)
        command = replace(command, is_native=True)
        commands = (command, command.with_flags("--verify-each=false"))
        started = [
            runner.submit_run_on_text(variant_command, stage.text) for variant_command in commands
        ]
        verified, unverified = (runner.session.wait_for_result(future).run for future in started)
        return verified.output, self.tracer.failure.matches(unverified)

    def _is_creating_pass_suspect(
        self, creating_pass: CreatingPass, ops: list[Op], only_reports: bool
    ) -> bool:
        """Whether the fix may lie in the pass that made the ops.

        It does not if an op checker approves of them, or if they are the plain lowering of other
        ops and the failing pass turns valid IR into invalid IR.
        """
        if queries.get_dialect(ops[0]).uses_type_inference(ops[0]) or queries.is_value_source_op(
            ops[0]
        ):
            return any(map(self.tracer.opt.op_checker.describe_op_violation, ops))
        return only_reports or not creating_pass.is_lowering

    def _extend_stage_to_creating_pass(
        self, creating_pass: CreatingPass, stage: PassInput
    ) -> PassInput | None:
        end = len(self.tracer.log.dumps)
        pair = self.tracer.get_pipeline_slice(end - creating_pass.pass_count + 1, 1, stage.passes)
        stages = filter(None, (pair, self.tracer.get_pipeline_slice(end, creating_pass.pass_count)))
        interesting = self.tester.find_first(
            (candidate, self.create_case(candidate)) for candidate in stages
        )
        return interesting[0] if interesting else None

    def _extend_stage_until_variants_pass(
        self, start: RootCause, min_count: int, needs_variant: bool = False
    ) -> RootCause | None:
        """Finds the fewest passes, from `min_count` on, under which the source's variants pass."""
        likely = variant_search.list_relevant_variants(self.source, self.source)
        variants = list(variant_search.find_all_passing_variants(self.tester, self.source, likely))
        passing_variants, failing_variants = self._partition_variants_by_verdict(
            start.stage, variants
        )
        if not failing_variants and (passing_variants or not needs_variant):
            return replace(start, variants=passing_variants)
        end = len(self.tracer.log.dumps)

        @functools.cache
        def find_root_cause_in_last_passes(count: int) -> RootCause | None:
            self.tester.session.report_progress("finding the pass that causes the error")
            wider = self.tracer.get_pipeline_slice(end, count)
            if wider is None or not self.tester.test_case(self.create_case(wider)).is_interesting:
                return None
            now_passing, still_failing = self._partition_variants_by_verdict(wider, variants)
            is_early_enough = (
                now_passing and not still_failing and set(failing_variants) <= set(now_passing)
            )
            return RootCause(wider, now_passing) if is_early_enough else None

        counts = [min_count, *(count for count in WINDOW_SIZES if min_count < count < end), end]
        if not (
            enough := next(filter(find_root_cause_in_last_passes, counts if variants else ()), None)
        ):
            return None
        fewer = range(counts[max(0, counts.index(enough) - 1)], enough + 1)
        first = bisect.bisect(
            fewer, False, key=lambda count: bool(find_root_cause_in_last_passes(count))
        )
        return find_root_cause_in_last_passes(fewer[first])

    def _partition_variants_by_verdict(
        self, stage: PassInput, variants: list[Variant]
    ) -> tuple[list[Variant], list[Variant]]:
        """Splits the variants that apply to the stage into those that pass, and the others."""
        applied = variant_search.apply_variants(
            self.create_case(stage), variants, self.tester.oracle
        )
        valid = [
            (variant, case) for variant, case in applied if self.tracer.opt.is_valid_ir(case.text)
        ]
        verdicts = self.tester.test_cases(valid)
        passing_variants = [variant for variant, verdict in verdicts if verdict.passes]
        return passing_variants, [
            variant for variant, _ in verdicts if variant not in passing_variants
        ]
