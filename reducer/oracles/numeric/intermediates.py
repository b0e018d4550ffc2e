"""Gets the tensor of every value from one run, by returning them all."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interestingness import NotReproducedError
from interestingness.failures.numeric import Difference, Tensor, Tolerance
from reducer.dialects import Trait, queries
from reducer.edits import repair, signature
from reducer.edits.draft import Draft
from reducer.finding import Origin
from reducer.frameworks import extras
from reducer.ir import Op, Program, Value, printer, shapes
from reducer.oracles.numeric import cross_checks, false_positives, origin, tensors
from reducer.oracles.numeric.backend import Backend, StepFailedError
from reducer.oracles.numeric.baseline import Baseline
from reducer.oracles.numeric.oracle import (
    NumericOracle,
    find_function_by_name,
    get_result_types,
    map_argument_uids_to_tensors,
)
from reducer.search import Call, Case, Tester
from reducer.transforms import subgraphs

MAX_SPLITS = 3  # how often to halve the values when returning all of them does not compile
MAX_PRINTED_VALUES = 32  # a runner that prints needs a compile for each value


def list_capturable_values(entry: Op, backend: Backend) -> list[Value]:
    returns = signature.list_return_ops(entry)
    if len(returns) != 1:
        return []
    blocks = dict.fromkeys([entry.regions[0][0], returns[0].block])
    ops = [op for block in blocks if block for op in block.ops]
    ops = [op for op in ops if Trait.UNINITIALIZED not in queries.get_traits(op)]
    if backend.prints_results:  # it can only show what the function's one result can hold
        values = (value for op in ops if not queries.is_constant(op) for value in op.results)
        return [value for value in values if (value.type,) == get_result_types(entry)][
            :MAX_PRINTED_VALUES
        ]
    return [
        v
        for op in ops
        for v in op.results
        if shapes.parse_shaped_type(v.type) and tensors.parse_shape_and_element_type(v.type)
    ]


def capture_intermediates(oracle: NumericOracle, case: Case) -> tuple[NumericOracle, list[Origin]]:
    """Captures the tensor of each value of `case`.

    Returns an oracle that knows those tensors, and a description of the op where the error starts.
    """
    session, comparison, program = oracle.session, oracle.comparison, case.program
    entry = find_function_by_name(program, oracle.function) if program else None
    assert program and entry
    session.report_progress("capturing values", case.op_count)
    capture = _IntermediateCapture(oracle, program, entry, case.call)
    values = list_capturable_values(entry, comparison.tested) if oracle.kept_results is None else []
    framework = comparison.framework
    input_values = map_argument_uids_to_tensors(entry, case.call.arguments)
    expected = session.call(framework.compute_intermediate_tensors, case) if framework else None
    if expected is not None:
        if oracle.origin is not None:  # the culprit is known, so there is nothing to compile for
            return replace(
                oracle, known_values=input_values | expected, baseline=Baseline(program, {})
            ), []
        values = [value for value in values if not (value.op and queries.is_constant(value.op))]
    tested = session.submit(
        capture.capture_values_before_crash if comparison.crash else capture.capture_values,
        comparison.tested,
        values,
    )
    if comparison.reference:
        expected = session.call(capture.capture_values, comparison.reference, values)
    actual = session.wait_for_result(tested)
    intermediates = (expected or {}) | input_values | actual

    def find_difference(
        value: Value, reference_values: dict[int, Tensor] | None = expected
    ) -> Difference | None:
        if value.uid not in actual or (
            reference_values is not None and value.uid not in reference_values
        ):
            return None
        expected = [reference_values[value.uid]] if reference_values else None
        return oracle.find_similar_difference(
            comparison.find_differences([actual[value.uid]], expected)
        )

    suspects = origin.find_ops_feeding_mismatch(
        program, entry, lambda value: find_difference(value) is not None
    )
    if comparison.crash:
        first = [value.op for value in values if value.op and value.uid not in actual][:1]
        suspects = [
            op
            for op in first
            if _op_fails_in_isolation(replace(oracle, known_values=intermediates), op, program)
        ]
    elif comparison.has_reference and suspects and oracle.kept_results is None:
        suspects = [
            _OriginFinder(oracle, program, intermediates, actual).find_first_confirmed_suspect(
                suspects
            )
        ]
    op, focus = next(iter(suspects), None), {}
    for value in op.results if op else ():
        if (difference := find_difference(value)) and difference.worst_indices:
            shape, worst = actual[value.uid].array.shape, difference.worst_indices[0]
            focus = {(len(shape) - axis, shape[axis]): index for axis, index in enumerate(worst)}
    steps = (
        origin.describe_op_and_producers(op, program, intermediates, session.options.input)
        if op
        else []
    )
    # The reference's values are the right ones; an error carried in would blame the wrong op.
    known_values = input_values | (actual if expected is None else expected)
    origin_uid = op.uid if op and oracle.origin is None else oracle.origin
    baseline = Baseline(
        program, known_values if comparison.reference and not comparison.crash else {}
    )
    return replace(
        oracle, known_values=known_values, focus=focus, origin=origin_uid, baseline=baseline
    ), steps


def _op_fails_in_isolation(oracle: NumericOracle, op: Op, program: Program) -> bool:
    """The first op without a value may only have been fused with the op that fails."""
    subgraph = subgraphs.extract_subgraph(program, [op])
    case = oracle.prepare_case_for_test(Case.from_program(subgraph)) if subgraph else None
    return case is not None and Tester(oracle.session, oracle).test_case(case).is_interesting


@dataclass(frozen=True)
class _OriginFinder:
    oracle: NumericOracle
    program: Program
    # the compiler's values where there are any, and else the reference's
    intermediates: dict[int, Tensor]
    actual: dict[int, Tensor]

    def find_first_confirmed_suspect(self, suspects: list[Op]) -> Op:
        """Returns the first suspect that is no false positive. Raises an error if each is one."""
        reasons: list[str | None] = []
        for op in suspects:
            reason = false_positives.explain_undefined_result(
                op, self.intermediates
            ) or self._describe_reference_disagreement(op)
            if reason is None and self._mismatches_in_isolation(op, has_earlier=bool(reasons)):
                return op
            reasons.append(reason)
        index = next((index for index, reason in enumerate(reasons) if reason), 0)
        name = self.oracle.session.options.input
        title = origin.describe_op_and_producers(suspects[index], self.program, {}, name)[
            0
        ].name_with_location
        if reasons[index]:
            raise NotReproducedError(
                f"the mismatch starts at {title}, which has no one right result for these inputs: "
                f"{reasons[index]}. Give other inputs with --input, or another --reference."
            )
        raise NotReproducedError(
            "the mismatch is only rounding: each op is right for the operands that it gets. "
            f"{title} turns noise within the tolerance into a larger difference. To reduce that "
            "all the same, set --atol and --rtol below the noise."
        )

    def _describe_reference_disagreement(self, op: Op) -> str | None:
        """Says so if `onnx.reference` agrees with the compiler, and not with onnxruntime."""
        comparison, framework = self.oracle.comparison, self.oracle.comparison.framework
        tensors_of_op = (self.intermediates.get(value.uid) for value in (*op.operands, *op.results))
        size = sum(tensor.array.size for tensor in tensors_of_op if tensor)
        if (
            not framework
            or framework.name != extras.ONNXRUNTIME
            or size > cross_checks.MAX_REFERENCE_ELEMENTS
        ):
            return None
        results = (
            evaluator.run_op(op, self.program, self.intermediates)
            for evaluator in (framework, framework.to_onnx_reference())
        )
        first, second = (
            [result_by_uid.get(value.uid) for value in op.results] for result_by_uid in results
        )
        actual = [self.actual.get(value.uid) for value in op.results]
        if None in (*first, *second, *actual):
            return None
        actual_results, runtime_results, reference_results = (
            list(filter(None, tensor_list)) for tensor_list in (actual, first, second)
        )
        if comparison.find_differences(
            actual_results, runtime_results
        ) and not comparison.find_differences(actual_results, reference_results):
            return (
                f"{extras.ONNX_REFERENCE} agrees with the compiler, and not with {framework.name}"
            )
        return None

    def _mismatches_in_isolation(self, op: Op, has_earlier: bool) -> bool:
        """Whether the op is wrong even for the operands that it really had.

        Other ops only pass an error on, or turn noise into a large difference, as an argmax can.
        Only a framework can run one op. Without one, only the first suspect counts.
        """
        comparison, framework = self.oracle.comparison, self.oracle.comparison.framework
        if framework is None:
            return not has_earlier
        reference_values = framework.run_op(op, self.program, self.intermediates)
        uids = [uid for uid in reference_values if uid in self.actual]
        actual, expected = (
            [self.actual[uid] for uid in uids],
            [reference_values[uid] for uid in uids],
        )
        if not uids or not comparison.find_differences(actual, expected):
            return not uids
        if comparison.tolerance != Tolerance() or not false_positives.may_be_rounding_error(
            actual, expected
        ):
            return True
        exact = framework.run_op(op, self.program, self.intermediates, is_precise=True)
        return not exact or not false_positives.is_rounding_error(
            actual, expected, [exact[uid] for uid in uids]
        )


@dataclass(frozen=True)
class _IntermediateCapture:
    oracle: NumericOracle
    program: Program
    entry: Op
    call: Call

    def capture_values(self, backend: Backend, values: Sequence[Value]) -> dict[int, Tensor]:
        """Returns the values' tensors by uid. A value that cannot be returned is left out."""
        if not values:
            return {}
        groups = [[value] for value in values] if backend.prints_results else [list(values)]
        return {
            uid: tensor
            for group in groups
            for uid, tensor in self._capture_value_group(backend, group).items()
        }

    def capture_values_before_crash(
        self, backend: Backend, values: Sequence[Value]
    ) -> dict[int, Tensor]:
        """Bisects for the longest prefix of `values` that can be computed without the crash.

        Only that prefix is returned by the function, so the compiler drops the ops after it.
        """
        captured: dict[int, Tensor] = {}

        def prefix_crashes(count: int) -> bool:
            captured.update(computed := self._capture_value_group(backend, values[:count], 0))
            return not computed

        if not backend.prints_results:
            bisect.bisect(range(1, len(values) + 1), False, key=prefix_crashes)
        return captured

    def _capture_value_group(
        self, backend: Backend, values: Sequence[Value], splits: int = MAX_SPLITS
    ) -> dict[int, Tensor]:
        def replace_return_operands(draft: Draft) -> None:
            entry = draft.op(self.entry)
            signature.keep_only_results(entry, [])
            signature.list_return_ops(entry)[0].operands = [
                draft.get_cloned_value(value) for value in values
            ]

        program = repair.apply_edits(self.program, [replace_return_operands], keep_signatures=True)
        assert program
        call = replace(self.call, result_types=tuple(value.type for value in values))
        try:
            write = self.oracle.session.blobs.create_file_writer(printer.to_text(program))
            results = self.oracle.executor.compile_and_run(
                backend, write, call, self.oracle.recheck_limits
            )[0]
        except StepFailedError:
            if not splits or len(values) == 1:
                return {}
            first, second = values[: len(values) // 2], values[len(values) // 2 :]
            return self._capture_value_group(
                backend, first, splits - 1
            ) | self._capture_value_group(backend, second, splits - 1)
        if backend.prints_results:
            printed = tensors.tensor_from_printed_numbers(results[0], values[0].type)
            results = [printed] if printed else []
        return {value.uid: tensor for value, tensor in zip(values, results, strict=False)}
