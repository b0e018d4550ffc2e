"""`--isolate`: from a failing command to the offending pass, and the IR just before it."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from interestingness import Check, Command, UsageError
from interestingness.check import BUDGET_MARGIN
from interestingness.commands import programs
from reducer.compiler import argv as commands
from reducer.compiler.opt import list_ir_texts_by_readability
from reducer.diagnosis import claims
from reducer.diagnosis.root_cause import RootCause, RootCauseFinder
from reducer.diagnosis.tracing import WINDOW_SIZES, PassInput, Tracer
from reducer.dialects import iree
from reducer.finding import Claim, Topic
from reducer.inputs.opt_reader import ParsedInput
from reducer.inputs.source import InputFile
from reducer.ir import printer, reproducer_metadata
from reducer.ir.pipeline import PipelinePass
from reducer.oracles.failure import expected_failure, search
from reducer.oracles.failure.calibrate import calibrate
from reducer.oracles.failure.expected_failure import FailingInput
from reducer.oracles.failure.oracle import FailureProblem
from reducer.search import Case, Problem, Tester, flags, variant_search
from reducer.transforms.variants import Variant

PASS_BUDGET_FRACTION = 0.6  # of a blow-up's budget, which one pass must take by itself
_ANY_PROGRAM = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = arith.negf %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
"""


class Isolation:
    def __init__(self, problem: FailureProblem) -> None:
        self.problem = problem
        self.has_root_cause = True  # It is false if the pass may not be the one to fix.
        self.claims: list[Claim] = []
        self.runner, self.session = problem.oracle.runner, problem.oracle.session
        # --passes-with is dropped, since its command takes only IR at the source level.
        full_oracle = problem.oracle.without_early_stop()
        check = replace(full_oracle.check, control=None).with_scaled_budget(
            PASS_BUDGET_FRACTION / BUDGET_MARGIN
        )
        oracle = replace(full_oracle, check=check, needs_custom_form=False)
        self.tester = Tester(self.session, oracle, oracle.failing_input.seconds)

    def minimize_command_flags(self) -> FailureProblem:
        """Returns the problem without the flags that do not matter."""
        problem, original = self.problem, self.problem.oracle.original_check
        old = original.command.argv
        if original.command.budget:  # Without a flag, it may cost as much for another reason
            return problem
        short = flags.minimize_flags(
            self.tester, Case(problem.text, argv=old), self._control_passes_with_argv
        )
        typed_by_argument = dict(zip(old, original.command.typed_argv, strict=True))
        command = replace(
            Command.from_argv(short),
            typed_argv=tuple(typed_by_argument[argument] for argument in short),
        )
        check = replace(original, command=command, needs_acceptance=False)
        if len(short) < len(old) and (
            failing_input := self._reproduce_failure(check, problem.text)
        ):
            self.problem = replace(
                problem, oracle=replace(problem.oracle, failing_input=failing_input)
            )
        return self.problem

    def _control_passes_with_argv(self, shorter: Case) -> bool:
        """Whether what passes under the user's command also does under the shorter one.

        Without its targets, for example, `iree-compile` fails on every program at a late phase.
        """
        return (
            self._control_case is None
            or self.tester.test_case(replace(self._control_case, argv=shorter.argv)).passes
        )

    @functools.cached_property
    def _control_case(self) -> Case | None:
        """A program that passes under the user's command, and is like the result if possible."""
        controls = [item for item in self.problem.passing_variants if not item.argv]
        varied = variant_search.apply_variants(self.problem.best, controls, self.tester.oracle)
        cases = [*(case for _, case in varied), Case(_ANY_PROGRAM)]
        first_passing = self.tester.find_first(
            ((item, item) for item in cases), predicate=lambda v: v.passes
        )
        return first_passing[0] if first_passing else None

    def isolate_offending_pass(self) -> FailureProblem | None:
        """Reduces the IR just before the offending pass. None means that no pass fails alone."""
        oracle, program = self.problem.oracle, self.problem.best.program
        if not (opt := oracle.opt) or not opt.can_run_passes or not program:
            return None
        self.session.report_progress("finding the pass")
        tracer = Tracer(oracle, printer.to_text(program, locations=True), opt)
        stage = self._find_first_failing_stage(tracer.iter_failing_or_slowest_pass_inputs())
        stage = stage or self._find_first_failing_stage(
            tracer.iter_growing_pipeline_slices(len(tracer.log.dumps), ())
        )
        stage = stage and self._minimize_pipeline(stage)
        if stage and len(stage.passes) == 1 and stage.passes[0].is_verification_pass:
            stage = self._prepend_offending_pass(tracer, stage.passes[0])
        if stage is None:
            return None
        root_cause = self._find_root_cause(tracer, stage)
        alone = self._find_first_failing_stage(_extract_dispatch_stages(root_cause.stage))
        if alone and variant_search.all_variants_pass(
            self.tester, self._create_case(alone), root_cause.variants
        ):
            root_cause = replace(root_cause, stage=alone)
        return self._reduce_with_fewest_passes(root_cause)

    def _find_root_cause(self, tracer: Tracer, stage: PassInput) -> RootCause:
        root_cause = RootCauseFinder(
            self.tester, tracer, self.problem.best, self._create_case
        ).find_root_cause(stage)
        if root_cause is None:
            self.has_root_cause = False
            return RootCause(stage)
        if root_cause.stage is stage:
            return root_cause
        return replace(
            root_cause,
            stage=self._minimize_pipeline(root_cause.stage, passing_variants=root_cause.variants),
        )

    def _reduce_with_fewest_passes(self, root_cause: RootCause) -> FailureProblem | None:
        """The reduction may do the work of a pass, which is then not needed any more."""
        while (reduced := self._reduce_root_cause_ir(root_cause)) and reduced.best.program:
            stage = PassInput(reduced.best.program, root_cause.stage.passes)
            if reduced.oracle.command.budget:
                self.claims.append(Claim(Topic.ISOLATE, _format_pass_sequence(stage.passes)))
                return reduced
            simplest = self._minimize_pipeline(
                stage, keeps_last=stage.passes[-1].is_verification_pass
            )
            if len(simplest.passes) == len(stage.passes):
                return (
                    reduced
                    if self._check_and_claim_passes_required(replace(root_cause, stage=stage))
                    else None
                )
            if not variant_search.all_variants_pass(
                self.tester, self._create_case(simplest), root_cause.variants
            ):
                self.has_root_cause, root_cause = False, RootCause(simplest)
            root_cause = replace(root_cause, stage=simplest)
        return None

    def _check_and_claim_passes_required(self, root_cause: RootCause) -> bool:
        """Runs the result without each of its passes, and makes the claims about them."""
        stage, oracle = root_cause.stage, self.tester.oracle
        passes = stage.passes
        fewer = (passes[:index] + passes[index + 1 :] for index in range(len(passes)))
        cases = [
            self._create_case(PassInput(stage.program, selected)) for selected in (passes, *fewer)
        ]
        verdicts = self.tester.test_cases((case, case) for case in cases)
        if any(verdict.is_interesting for _, verdict in verdicts[1:]):
            return False
        runs = [
            claims.create_run_record_from_case(oracle, case, verdict) for case, verdict in verdicts
        ]
        which = "it" if len(passes) == 1 else "any one of them"
        sentence = f"{_format_pass_sequence(passes)}. The failure goes away without {which}"
        self.claims.append(Claim(Topic.ISOLATE, sentence, runs))
        if root_cause.created_op and root_cause.created_op not in stage.program.op_names:
            sentence = (
                f"{passes[-1].name} fails on a `{root_cause.created_op}` that {passes[0].name} "
                "makes"
            )
            self.claims.append(Claim(Topic.ISOLATE, sentence, runs[:2]))
        if not self.has_root_cause:
            caveat = "the fix may belong in an earlier pass, which mreduce could not find"
            self.claims.append(Claim(Topic.ISOLATE, caveat))
        return True

    def embed_pipeline_if_reproducer(self, isolated: FailureProblem) -> FailureProblem:
        """Puts the passes back into the footer, if that is where the input had them."""
        check, oracle, program = (
            self.problem.oracle.original_check,
            isolated.oracle,
            isolated.best.program,
        )
        if not (commands.has_run_reproducer_flag(check.command.argv) and program):
            return isolated
        passes = commands.parse_pipeline_flag(oracle.command.argv)
        best = Case.from_program(
            replace(program, resources=reproducer_metadata.with_pipeline(program.resources, passes))
        )
        for text in list_ir_texts_by_readability(best.text, best.program, oracle.opt):
            if failing_input := self._reproduce_failure(check, text):
                oracle = replace(oracle, failing_input=failing_input, check=check)
                return replace(isolated, best=best, text=text, oracle=oracle)
        return isolated

    def _build_opt_argv(self, passes: Sequence[PipelinePass]) -> commands.Argv:
        opt = self.problem.oracle.opt
        assert opt
        tool = programs.get_invocation_name(opt.program)
        return commands.build_opt_argv((tool, *opt.flags), passes)

    def _create_case(self, stage: PassInput) -> Case:
        return Case(stage.text, stage.program, self._build_opt_argv(stage.passes))

    def _find_first_failing_stage(self, stages: Iterable[PassInput]) -> PassInput | None:
        interesting = self.tester.find_first((stage, self._create_case(stage)) for stage in stages)
        return interesting[0] if interesting else None

    def _minimize_pipeline(
        self, stage: PassInput, keeps_last: bool = False, passing_variants: Sequence[Variant] = ()
    ) -> PassInput:
        argv = flags.minimize_pipeline(
            self.tester, self._create_case(stage), keeps_last, passing_variants
        )
        return PassInput(stage.program, tuple(commands.parse_pipeline_flag(argv)))

    def _prepend_offending_pass(self, tracer: Tracer, checker: PipelinePass) -> PassInput | None:
        """Finds the pass whose output the checker refuses. No fix would make the checker pass."""
        index = len(tracer.log.dumps) - 1
        rejected: set[str] = set()
        while index >= 0:
            self.session.report_progress("finding the last accepted IR")
            stage = tracer.get_stage_before(index)
            if stage and stage.text not in rejected:
                if self.tester.test_case(
                    self._create_case(PassInput(stage.program, (checker,)))
                ).passes:
                    break
                rejected.add(stage.text)
            index -= 1
        # A pass may act otherwise by itself than in the pipeline that an earlier pass runs it in.
        earlier = map(tracer.get_stage_before, range(index, max(-1, index - WINDOW_SIZES[-1]), -1))
        pairs = (PassInput(stage.program, (*stage.passes, checker)) for stage in earlier if stage)
        windows = tracer.iter_growing_pipeline_slices(index + 1, (checker,))
        if pair := self._find_first_failing_stage(itertools.chain(pairs, windows)):
            return self._minimize_pipeline(pair, keeps_last=True)
        caveat = f"{checker.name} only checks, and mreduce found no earlier pass to blame"
        self.claims.append(Claim(Topic.ISOLATE, caveat))
        return None

    def _find_control_command(self, root_cause: RootCause) -> Command | None:
        """The later passes must succeed by themselves, or the IR would be bad from the start."""
        passes = root_cause.stage.passes
        if len(passes) == 1 or not (passes[-1].is_verification_pass or root_cause.created_op):
            return None
        later = passes[-1:] if passes[-1].is_verification_pass else passes[1:]
        is_clean = self.tester.test_case(
            self._create_case(PassInput(root_cause.stage.program, later))
        ).passes
        return Command.from_argv(self._build_opt_argv(later)) if is_clean else None

    def _reduce_root_cause_ir(self, root_cause: RootCause) -> FailureProblem | None:
        stage, opt, control = (
            root_cause.stage,
            self.problem.oracle.opt,
            self._find_control_command(root_cause),
        )
        check = replace(
            self.problem.oracle.original_check.with_argv(self._build_opt_argv(stage.passes)),
            control=control,
        )
        check = check.with_scaled_budget(PASS_BUDGET_FRACTION / BUDGET_MARGIN)
        if (failing_input := self._reproduce_failure(check, stage.text)) is None:
            return None
        if check.command.budget:  # a pass is slow on much IR, so little of it could go
            case = Case.from_program(stage.program)
            oracle = replace(self.problem.oracle, failing_input=failing_input, check=check)
            return Problem(case, case, case.text, oracle)
        try:
            initial = calibrate(
                self.runner, replace(failing_input, parsed=ParsedInput(opt, stage.program))
            )
        except UsageError:  # the pass fails whatever it is given
            return None
        return search.reduce_failure(replace(initial, passing_variants=tuple(root_cause.variants)))

    def _reproduce_failure(self, check: Check, text: str) -> FailingInput | None:
        file = InputFile.from_text(text, self.session.blobs)
        return expected_failure.reproduce_on_file(
            self.runner, self.problem.oracle.failing_input, check, file
        )


def _format_pass_sequence(passes: Sequence[PipelinePass]) -> str:
    return " then ".join(map(str, passes))


def _extract_dispatch_stages(stage: PassInput) -> Iterator[PassInput]:
    """Takes each dispatch out of its executable, as IREE's codegen tests are written."""
    depth = len(iree.DISPATCH_NESTING)
    if all(
        pipeline_pass.anchors[:depth] == iree.DISPATCH_NESTING for pipeline_pass in stage.passes
    ):
        passes = tuple(replace(s, anchors=s.anchors[depth - 1 :]) for s in stage.passes)
        yield from (
            PassInput(program, passes)
            for program in iree.extract_executable_variants(stage.program)
        )
