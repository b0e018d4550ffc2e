"""Searches in rounds. Each captures the values of the best case so far, and then shrinks it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reducer.edits import repair
from reducer.finding import Origin
from reducer.oracles.numeric import intermediates, passes, precision
from reducer.oracles.numeric.oracle import NumericProblem
from reducer.passes import calls
from reducer.search import Case, Pass, Problem, Tester, flags, reduce_case, schedule
from reducer.session import Session
from reducer.transforms import subgraphs

MAX_ROUNDS = 6


@dataclass
class RoundSearch:
    session: Session
    save: Callable[[NumericProblem], None]  # gets each version that is worth saving
    origin: list[Origin] = field(default_factory=list)  # where the error starts in the input
    diagnosis: str = ""  # why no op is its origin, if that is known

    def run(self, problem: NumericProblem) -> None:
        options = self.session.options
        problem = self._inline_calls(problem)
        # The first time, only the last result is rechecked. If that fails, each round's result is.
        for rechecks in (False, True):
            shrunk = self._reduce_in_rounds(problem, rechecks)
            may_change_data = shrunk.oracle.may_simplify_inputs and not options.keep_signature
            if may_change_data:
                shrunk = self._reduce_sizes_with_sign_inputs(shrunk, rechecks)
            problem = self._reduce_with_passes(
                shrunk, [passes.DATA_PASS] if may_change_data else [], True
            )
            if problem.best.size <= shrunk.best.size:
                break
        self.save(problem)
        if options.isolate:
            self.save(self._minimize_flags(problem))

    def _reduce_with_passes(
        self, problem: NumericProblem, chosen: Sequence[Pass[Any]], rechecks: bool
    ) -> NumericProblem:
        """Continues from an earlier search, and is at a fixed point only if that one was too."""
        reduced = reduce_case(problem, chosen, self.session, self.save, is_last=rechecks)
        return replace(reduced, is_fixed_point=reduced.is_fixed_point and problem.is_fixed_point)

    def _inline_calls(self, problem: NumericProblem) -> NumericProblem:
        """Inlines all calls, since only the values of the entry function can be captured."""
        oracle, program = problem.oracle, problem.best.program
        if oracle.comparison.tested.prints_results or not schedule.is_pass_selected(
            "inline", self.session.options
        ):
            return problem
        edits = list(calls.inline_calls(program)) if program else []
        inlined = repair.apply_edits(program, edits) if program and edits else None
        case = inlined and oracle.prepare_case_for_test(Case.from_program(inlined))
        if case and oracle.is_interesting(case):
            return Problem(problem.start, case, case.text, oracle)
        return problem

    def _reduce_in_rounds(self, problem: NumericProblem, rechecks: bool) -> NumericProblem:
        session = self.session
        for round in range(MAX_ROUNDS):
            before, oracle, is_first = problem.best, problem.oracle, round == 0
            # A lone op has no values between its arguments and its results.
            is_lone = (
                not is_first
                and before.program
                and len(subgraphs.list_function_body_compute_ops(before.program)) == 1
            )
            if not is_lone:
                oracle, origin = intermediates.capture_intermediates(oracle, before)
                self._record_first_origin(origin, problem)
            self.save(problem)  # Not earlier: the capture may show that nothing is wrong.
            chosen = passes.list_round_passes(
                oracle, before, session.options.keep_signature, not is_first
            )
            problem = replace(problem, oracle=oracle, is_fixed_point=True)
            problem = self._reduce_with_passes(problem, chosen, rechecks)
            if not is_first and (is_lone or problem.best.size >= before.size):
                return problem
        return replace(problem, is_fixed_point=False)

    def _record_first_origin(self, origin: list[Origin], problem: NumericProblem) -> None:
        if not origin or self.origin or self.diagnosis:
            return
        if precision.passes_when_rewritten_to_f32(problem.oracle, problem.best):
            self.diagnosis = (
                "no op is to blame: the same program is right in f32, so the fault lies in how "
                "the compiler narrows the f64 that it takes or gives"
            )
        else:
            self.origin = origin
            self.session.note(
                "origin", f"in the input, the error starts at {origin[0].name_with_location}"
            )

    def _reduce_sizes_with_sign_inputs(
        self, problem: NumericProblem, rechecks: bool
    ) -> NumericProblem:
        """Tries smaller sizes again, with signs as inputs.

        With the real inputs, the error of a few small weights may be too small to count.
        """
        oracle = passes.with_float_inputs_as_signs(problem.oracle, problem.best)
        if oracle is None:
            return problem
        round_passes = passes.list_round_passes(
            oracle, problem.best, keep_signature=False, may_crop=True
        )
        crops = [
            reduction_pass for reduction_pass in round_passes if reduction_pass.name == "sizes"
        ]
        return self._reduce_with_passes(replace(problem, oracle=oracle), crops, rechecks)

    def _minimize_flags(self, problem: NumericProblem) -> NumericProblem:
        oracle = problem.oracle
        if not (argv := oracle.comparison.reducible_argv):
            return problem
        start = replace(problem.best, argv=argv)
        short = oracle.with_compiler_argv(flags.minimize_flags(Tester(self.session, oracle), start))
        if (text := short.recheck(problem.best, is_final=True)) is None:
            return problem
        self.session.note("isolate", short.command.to_shell_text())
        return replace(problem, text=text, oracle=short)
