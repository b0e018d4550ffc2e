"""Ways to tell whether IR from the middle of a compile still gives the right numbers.

No evaluator goes on with the command under test, since it must not share the bug. No single
evaluator can read all levels.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, override

from interestingness.failures.numeric import Tensor
from reducer.compiler import drivers
from reducer.compiler.drivers import iree_runner
from reducer.diagnosis import upstream_runner
from reducer.dialects import iree_dispatch, queries
from reducer.dialects.dialect import UnconvertibleError
from reducer.frameworks import extras
from reducer.ir import Op, Program, parser, printer
from reducer.ir.syntax import ParseError
from reducer.oracles.numeric.backend import Backend, ModuleRunError, StepFailedError
from reducer.oracles.numeric.framework import Framework
from reducer.oracles.numeric.oracle import NumericOracle, find_function_by_name
from reducer.search import Call, Case

MAX_INPUT_ORDERS = 6  # of a dispatch's inputs
TO_BUILTIN_TYPES = (
    "--pass-pipeline=builtin.module(torch-func-backend-type-conversion,"
    "func.func(canonicalize,torch-finalizing-backend-type-conversion))"
)


class Evaluator(Protocol):
    @property
    def name(self) -> str: ...

    def supports_program(self, program: Program) -> bool:
        """Whether it is worth asking. This runs nothing."""

    def computes_expected_results(self, program: Program) -> bool | None:
        """None means that it cannot run the program after all."""


@dataclass(frozen=True)
class EvaluationContext:
    oracle: NumericOracle
    source: Case
    expected: list[Tensor] | None  # It is None if the results only have to be finite.

    def are_results_expected(self, actual: Sequence[Tensor]) -> bool:
        return not self.oracle.comparison.find_differences(actual, self.expected)

    def compile_and_run(
        self, backend: Backend, text: str, call: Call
    ) -> list[Tensor] | bool | None:
        """The results; False if the module fails when it is run; None if it cannot be started."""
        oracle, session = self.oracle, self.oracle.session
        write = session.blobs.create_file_writer(text)
        try:
            return session.call(
                oracle.executor.compile_and_run, backend, write, call, oracle.recheck_limits
            )[0]
        except ModuleRunError as failure:
            return None if iree_runner.is_invocation_error(failure.output) else False
        except StepFailedError:
            return None


def create_available_evaluators(
    context: EvaluationContext, programs: Iterable[Program]
) -> list[Evaluator]:
    """The evaluators for these snapshots, the most independent first."""
    oracle = context.oracle
    frameworks = (Framework.find(name, oracle.toolchain) for name in extras.PACKAGES)
    evaluators: list[Evaluator] = [
        FrameworkEvaluator(context, framework) for framework in frameworks if framework
    ]
    if backend := _find_reference_backend(context):
        evaluators.append(CompilerEvaluator(context, backend))
    backend = upstream_runner.find_upstream_mlir_backend(oracle.session.cwd)
    if backend and context.expected and not oracle.comparison.tested.prints_results:
        evaluators += [
            UpstreamEvaluator(context, backend),
            DispatchEvaluator(context, backend, programs),
        ]
    return evaluators


def _find_reference_backend(context: EvaluationContext) -> Backend | None:
    comparison, source = context.oracle.comparison, context.source
    if comparison.reference or comparison.tested.prints_results:
        return comparison.reference
    command = next(drivers.IREE.iter_reference_commands(comparison.tested.compiler))
    backend = Backend.from_command("--reference", command, None, (), context.oracle.session)
    actual = context.compile_and_run(backend, source.text, source.call)
    return backend if isinstance(actual, list) and context.are_results_expected(actual) else None


@dataclass(frozen=True)
class FrameworkEvaluator:
    context: EvaluationContext
    framework: Framework

    @property
    def name(self) -> str:
        return self.framework.describe(self.context.source)

    def supports_program(self, program: Program) -> bool:
        has_entry = find_function_by_name(program, self.context.oracle.function) is not None
        return has_entry and extras.detect_framework(program) == self.framework.name

    def computes_expected_results(self, program: Program) -> bool | None:
        session, case = self.context.oracle.session, Case.from_program(program)
        case = replace(case, call=self.context.source.call)
        try:
            return self.context.are_results_expected(
                session.call(self.framework.compute_results, case)
            )
        except StepFailedError:
            return None


@dataclass(frozen=True)
class CompilerEvaluator:
    """A compiler that gets the source right compiles on from the snapshot."""

    context: EvaluationContext
    backend: Backend

    @property
    def name(self) -> str:
        is_reference = self.backend is self.context.oracle.comparison.reference
        return (
            "the reference compiler"
            if is_reference
            else f"`{self.backend.compiler.to_shell_text()}`"
        )

    @property
    def is_same_build(self) -> bool:
        """If so, it may miscompile good IR in a later pass that the tested command also runs."""
        oracle = self.context.oracle
        return self.backend.is_same_build(oracle.comparison.tested, oracle.session.cwd)

    def supports_program(self, program: Program) -> bool:
        return not iree_dispatch.has_codegen_started(program)

    def computes_expected_results(self, program: Program) -> bool | None:
        compiler = self.backend.compiler
        backend = replace(
            self.backend,
            compiler=drivers.get_driver(compiler).with_inferred_start_phase(compiler, program),
        )
        text = printer.to_text(iree_dispatch.with_device(program, self._target_device_attribute))
        actual = self.context.compile_and_run(backend, text, self.context.source.call)
        return self.context.are_results_expected(actual) if isinstance(actual, list) else actual

    @functools.cached_property
    def _target_device_attribute(self) -> str | None:
        oracle, session = self.context.oracle, self.context.oracle.session
        if (
            command := drivers.get_driver(self.backend.compiler).with_target_device_ir_dump(
                self.backend.compiler
            )
        ) is None:
            return None
        write = session.blobs.create_file_writer(self.context.source.text)
        output = session.call(
            oracle.local_runner.run_and_observe, command, write, oracle.recheck_limits
        ).run.output
        lines = (line for line in output.splitlines() if f"type = {iree_dispatch.DEVICE}" in line)
        try:
            return iree_dispatch.get_device_attribute(parser.parse(next(lines, "")))
        except ParseError:
            return None


@dataclass(frozen=True)
class UpstreamEvaluator:
    """Upstream MLIR lowers the entry function, once that has only upstream ops left."""

    context: EvaluationContext
    backend: Backend
    name = "upstream MLIR"

    def supports_program(self, program: Program) -> bool:
        entry = find_function_by_name(program, self.context.oracle.function)
        ops = filter(queries.is_compute_op, entry.walk()) if entry else ()
        are_plain = all(op.dialect == "torch_c" or _is_upstream_op(op) for op in ops)
        return entry is not None and entry.name == "func.func" and are_plain

    def computes_expected_results(self, program: Program) -> bool | None:
        oracle, lowered = self.context.oracle, program
        if any(op.dialect.startswith("torch") for op in program.ops):
            lowered = oracle.opt.transform_program(program, TO_BUILTIN_TYPES) or program
        entry = find_function_by_name(lowered, oracle.function)
        return (
            self._check_function_results(entry, lowered, self.context.source.call.arguments)
            if entry
            else None
        )

    def _check_function_results(
        self, function: Op, program: Program, arguments: Sequence[Tensor]
    ) -> bool | None:
        expected = self.context.expected or []
        try:
            text = upstream_runner.build_harness_ir(function, program, arguments, expected)
        except UnconvertibleError:
            return None
        printed = self.context.compile_and_run(self.backend, text, Call(prints_floats=True))
        actual = (
            upstream_runner.split_printed_results(printed[0], expected)
            if isinstance(printed, list)
            else None
        )
        return None if actual is None else self.context.are_results_expected(actual)


@dataclass(frozen=True)
class DispatchEvaluator(UpstreamEvaluator):
    """Upstream MLIR lowers the program's only dispatch, from the middle of its codegen."""

    programs: Iterable[Program]  # all snapshots, in order

    @override
    def supports_program(self, program: Program) -> bool:
        try:
            return bool(iree_dispatch.to_memref_function(program))
        except UnconvertibleError:
            return False

    @override
    def computes_expected_results(self, program: Program) -> bool | None:
        if self._inputs_in_binding_order is None:
            return None
        return self._check_function_results(
            iree_dispatch.to_memref_function(program), program, self._inputs_in_binding_order
        )

    @functools.cached_property
    def _inputs_in_binding_order(self) -> Sequence[Tensor] | None:
        """The inputs in the order of the bindings: the one that makes an early snapshot right."""
        orders = itertools.permutations(self.context.source.call.arguments)
        readable = itertools.islice(filter(self.supports_program, self.programs), 2)
        for program, order in itertools.product(
            readable, itertools.islice(orders, MAX_INPUT_ORDERS)
        ):
            if self._check_function_results(
                iree_dispatch.to_memref_function(program), program, order
            ):
                return order
        return None


def _is_upstream_op(op: Op) -> bool:
    dialect = queries.get_dialect(op)
    return bool(dialect.authority) and not op.dialect.startswith(("torch", "iree", "util", "tm_"))
