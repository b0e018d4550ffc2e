"""Says whether a case still computes the wrong result."""

import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from interestingness import Command, Limits, Observation, Verdict
from interestingness.failures.failure import NumericFailure, ScriptVerdict
from interestingness.failures.numeric import (
    SUFFICIENT_EXCESS,
    SUFFICIENT_EXCESS_FOR_ONE_OP,
    Difference,
    Tensor,
)
from reducer.compiler.opt import OptTool, list_ir_texts_by_readability
from reducer.compiler.toolchain import Toolchain
from reducer.dialects import queries
from reducer.dialects.op_checker import OpChecker
from reducer.edits import signature
from reducer.ir import Op, Program
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.backend import (
    Executor,
    StepFailedError,
    find_toolchain,
    write_input_tensors,
)
from reducer.oracles.numeric.baseline import Baseline
from reducer.oracles.numeric.comparison import Comparison, ComparisonResult
from reducer.search import Call, Case, Problem
from reducer.session import Session, SessionRunner, timeouts


def find_function_by_name(program: Program, name: str) -> Op | None:
    return next((function for function in program.functions if function.symbol == name), None)


def map_argument_uids_to_tensors(function: Op, inputs: Sequence[Tensor]) -> dict[int, Tensor]:
    """Maps the uid of each of the function's arguments to its input tensor."""
    arguments = function.regions[0][0].arguments
    return {argument.uid: tensor for argument, tensor in zip(arguments, inputs, strict=True)}


def get_result_types(function: Op) -> tuple[str, ...]:
    returns = signature.list_return_ops(function)
    return tuple(value.type for value in returns[0].operands) if returns else ()


def _returns_only_constants(function: Op) -> bool:
    results = [
        value for return_op in signature.list_return_ops(function) for value in return_op.operands
    ]
    return bool(results) and all(value.op and queries.is_constant(value.op) for value in results)


def _prints_floats(program: Program, call: Call) -> bool:
    printers = (op for op in program.ops if "print" in f"{op.name} {op.get('callee')}".lower())
    types = [*call.result_types, *(value.type for op in printers for value in op.operands)]
    return any(re.search(r"(\b|x)b?f\d+", type) for type in types)


@dataclass(frozen=True)
class NumericOracle:
    session: Session
    executor: Executor
    local_runner: SessionRunner  # for a script, whose inputs lie beside its file
    comparison: Comparison
    opt: OptTool
    function: str
    known_values: dict[int, Tensor]  # the tensor that each value really had, by uid
    expected_difference: Difference | None = None  # stays None for a script
    seconds: float = 0.0
    focus: tensors.Focus = field(default_factory=dict)
    origin: int | None = None  # the uid of the op where the error starts
    baseline: Baseline | None = None
    has_only_total_ops: bool = False  # No edit can then make a crash that the input did not have.
    # With no reference, the results must stay these.
    kept_results: tuple[Tensor, ...] | None = None
    signature: tuple[tuple[str, ...], tuple[str, ...]] | None = None  # if a runner needs that one
    # This is the last outcome outside the search's tests, such as that of a recheck.
    _last_run: dict[tuple[str, str], ComparisonResult] = field(default_factory=dict)
    is_ambiguous = False
    tests_text_verbatim = True

    @property
    def identity(self) -> dict[str, object]:
        comparison = self.comparison
        return {
            "tested": comparison.tested,
            "reference": comparison.reference,
            "framework": comparison.framework and comparison.framework.name,
            "crash": comparison.crash,
            "difference": self.expected_difference,
            "is_native": self.executor.is_native,
        }

    @property
    def is_test_conclusive(self) -> bool:
        """A module with wrong numbers runs twice. A script, or a module that crashes, does not."""
        return self.expected_difference is not None

    @property
    def op_checker(self) -> OpChecker:
        return self.opt.op_checker

    @property
    def failure(self) -> NumericFailure:
        if self.comparison.crash:
            return NumericFailure("runtime", f"the module fails when run: {self.comparison.crash}")
        summary = (self.expected_difference or ScriptVerdict()).summary
        return NumericFailure("nan" if self.comparison.is_nan_mode else "mismatch", summary)

    @property
    def command(self) -> Command:
        """The compiler under test, as the user typed it."""
        return self.comparison.tested.compiler

    @property
    def toolchain(self) -> Toolchain:
        return find_toolchain(self.command, self.session)

    @property
    def may_simplify_inputs(self) -> bool:
        """Whether the inputs may be simplified. They may not where they are part of the finding."""
        return not self.may_accept_introduced_failures and self.kept_results is None

    @property
    def may_accept_introduced_failures(self) -> bool:
        """Whether no reference would notice a NaN or a crash that an edit made."""
        comparison = self.comparison
        may_crash_anew = not comparison.has_reference and not self.has_only_total_ops
        return comparison.is_nan_mode or (comparison.crash is not None and may_crash_anew)

    @property
    def has_origin_op(self) -> bool:
        """Whether a framework has named the op where the error starts. That op is then kept."""
        return bool(self.comparison.framework) and self.origin is not None

    @property
    def type_substitutions(self) -> tensors.TypeSubstitutions:
        return self.executor.get_type_substitutions(self.comparison.tested)

    @property
    def recheck_limits(self) -> Limits:
        return self.session.create_limits(
            timeouts.get_recheck_timeout(self.session.options, self.seconds)
        )

    def with_compiler_argv(self, argv: Sequence[str]) -> NumericOracle:
        return replace(self, comparison=self.comparison.with_compiler_argv(argv))

    def prepare_case_for_test(self, case: Case) -> Case | None:
        program, is_nan = case.program, self.expected_difference and self.comparison.is_nan_mode
        if case.call.function or program is None:
            return case
        entry = find_function_by_name(program, self.function)
        if entry is None or (self.baseline and not self.baseline.keeps_accumulator_uses(program)):
            return None
        if self.origin is not None and not any(map(queries.is_compute_op, program.ops)):
            return None  # The capture has shown that an op makes the error.
        compares_results = self.expected_difference and not self.comparison.tested.prints_results
        if compares_results and program.has_fillers and _returns_only_constants(entry):
            return None  # An edit has put constants instead of the wrong results.
        # Without that op, the search could drift to another NaN, or to a result that noise flips.
        keeps_origin = is_nan or self.comparison.framework
        if (
            keeps_origin
            and self.origin is not None
            and all(op.uid != self.origin for op in program.ops)
        ):
            return None
        arguments = []
        for value in entry.regions[0][0].arguments:
            known_value = self.known_values.get(value.uid)
            tensor = (
                tensors.crop_to_type(known_value, value.type, self.focus) if known_value else None
            )
            if tensor is None or (is_nan and not tensor.is_finite):
                return None
            arguments.append(tensor)
        types = tuple(value.type for value in entry.regions[0][0].arguments)
        call = Call(self.function, types, tuple(arguments), get_result_types(entry))
        if self.comparison.tested.prints_results:
            call = replace(call, prints_floats=_prints_floats(program, call))
        if self.signature not in (None, (types, call.result_types)):
            return None
        if not self.comparison.tested.prints_results and not all(
            map(tensors.parse_shape_and_element_type, call.result_types)
        ):
            return None
        return replace(case, call=call)

    def get_tested_text(self, case: Case) -> str:
        return case.text

    def run_and_compare(self, case: Case, limits: Limits) -> ComparisonResult:
        """Runs both backends. Raises `StepFailedError` if either crashes, hangs or varies."""
        write = self.session.blobs.create_file_writer(case.text)
        is_parallel = not self.executor.is_candidate and self.session.worker_count > 1
        comparison = self.comparison.with_compiler_argv(case.argv)
        if self.executor.is_candidate and (
            known_results := self._get_cached_reference_results(case)
        ):
            comparison = replace(comparison, reference=None, golden=tuple(known_results))
        return comparison.run_and_compare(self.executor, write, case, limits, is_parallel)

    def _get_cached_reference_results(self, case: Case) -> list[Tensor] | None:
        entry = case.program and find_function_by_name(case.program, self.function)
        if not entry or not self.baseline or self.comparison.tested.prints_results:
            return None
        return self.baseline.get_cached_reference_results(entry, case.call.arguments)

    def run_script(self, case: Case, limits: Limits) -> Observation:
        def write(path: Path) -> None:
            shutil.rmtree(directory := path.with_suffix(".inputs"), ignore_errors=True)
            directory.mkdir()
            write_input_tensors(case.call, directory, {})
            self.session.blobs.write_text(case.text, path)

        assert self.comparison.script
        return self.local_runner.run_and_observe(self.comparison.script, write, limits)

    def try_run_and_compare(self, case: Case) -> ComparisonResult | None:
        if rechecked := self._last_run.get((str(self._without_fast_paths().identity), case.digest)):
            return rechecked
        try:
            return self.session.call(self.run_and_compare, case, self.recheck_limits)
        except StepFailedError:
            return None

    def test(self, case: Case, limits: Limits) -> Verdict:
        return replace(self, executor=replace(self.executor, is_candidate=True))._compute_verdict(
            case, limits
        )

    def _compute_verdict(self, case: Case, limits: Limits) -> Verdict:
        start = time.monotonic()
        if self.comparison.script:
            observation = self.run_script(case, limits)
            is_interesting = bool(observation.is_accepted) and self.opt.is_valid_ir(case.text)
            has_timed_out = observation.run.stop_reason is not None
            passes = not observation.is_accepted and not has_timed_out
            return Verdict(
                is_interesting, passes, observation.run.seconds, is_inconclusive=has_timed_out
            )
        try:
            outcome = self.run_and_compare(case, limits)
        except StepFailedError as error:
            return Verdict(False, is_inconclusive=error.is_inconclusive)
        if not self.executor.is_candidate:
            self._last_run.clear()
            self._last_run[str(self.identity), case.digest] = outcome
        seconds = (time.monotonic() - start) / (2 if self.comparison.reference else 1)
        if self.comparison.crash:
            is_interesting = (
                outcome.crash is not None and outcome.crash.signature == self.comparison.crash
            )
        else:
            is_interesting = self.find_expected_difference(outcome) is not None
        return Verdict(is_interesting, not outcome.differences and not outcome.crash, seconds)

    def recheck(self, case: Case, is_final: bool) -> str | None:
        oracle = self._without_fast_paths() if is_final else self
        for text in dict.fromkeys(
            [*list_ir_texts_by_readability(case.text, case.program, self.opt), case.text]
        ):
            if oracle.is_interesting(replace(case, text=text)):
                return text
        return None

    def is_interesting(self, case: Case) -> bool:
        """Tests one case outside the search, where its two backends can run at the same time."""
        return self.session.call(self._compute_verdict, case, self.recheck_limits).is_interesting

    def reparse_case(self, case: Case) -> None:
        """Returns None: parsing the program again would lose the uids that its tensors go by."""

    def create_stricter_oracle(self, case: Case) -> NumericOracle:
        self.session.note(
            "flaky", "the best version showed no mismatch when rechecked, so the search goes back"
        )
        return self._without_fast_paths()

    def _without_fast_paths(self) -> NumericOracle:
        return replace(self, executor=replace(self.executor, is_native=False), baseline=None)

    def find_expected_difference(self, outcome: ComparisonResult) -> Difference | None:
        """Returns the outcome's difference that is like the expected one, if there is any."""
        if self.kept_results and self.comparison.find_differences(
            outcome.actual, self.kept_results
        ):
            return None
        return self.find_similar_difference(outcome.differences)

    def find_similar_difference(self, differences: list[Difference]) -> Difference | None:
        sufficient_excess = (
            SUFFICIENT_EXCESS_FOR_ONE_OP if self.has_origin_op else SUFFICIENT_EXCESS
        )
        return next(
            (
                d
                for d in differences
                if self.expected_difference
                and d.has_same_kind_and_enough_error(self.expected_difference, sufficient_excess)
            ),
            None,
        )


type NumericProblem = Problem[NumericOracle]
