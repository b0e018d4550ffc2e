"""The passes of a numeric reduction."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from interestingness.failures.numeric import Tensor
from reducer.dialects import Trait, queries
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Op, Program, Value, shapes
from reducer.oracles.numeric import tensors
from reducer.oracles.numeric.oracle import NumericOracle, find_function_by_name
from reducer.passes import registry, slices
from reducer.passes.base import ProgramPass, Strategy, Tag
from reducer.passes.sizes import SMALL_SIZE
from reducer.search import Case, Pass, schedule


def list_round_passes(
    oracle: NumericOracle, case: Case, keep_signature: bool, may_crop: bool
) -> list[Pass[Any]]:
    def slice_around_origin(program: Program) -> Iterator[Edit]:
        return slices.slice_around_ops(
            program, [op for op in program.ops if op.uid == oracle.origin]
        )

    is_signature_fixed = (
        keep_signature or oracle.comparison.tested.prints_results or oracle.kept_results is not None
    )
    shrinks = bool(oracle.signature) and not keep_signature and oracle.kept_results is None
    standard = schedule.list_program_passes(
        oracle.opt, is_signature_fixed, False, shrinks_inner_shapes=shrinks
    )
    standard = [
        reduction_pass for reduction_pass in standard if Tag.COMPILE_ONLY not in reduction_pass.tags
    ]
    if (
        oracle.may_accept_introduced_failures
    ):  # any other edit could make a NaN or a crash that the model never had
        standard = [
            reduction_pass
            for reduction_pass in standard
            if reduction_pass.tags & (Tag.FAITHFUL | Tag.CROP)
        ]
        may_crop = may_crop and case.program is not None and _has_only_pointwise_ops(case.program)
    locate = schedule.wrap_program_pass(
        ProgramPass("locate", slice_around_origin, Strategy.ONE_BY_ONE), is_signature_fixed
    )
    standard = [
        reduction_pass
        for reduction_pass in standard
        if may_crop or Tag.LATE not in reduction_pass.tags
    ]
    others = (
        [create_replace_with_twos_pass(is_signature_fixed)]
        if is_signature_fixed and not oracle.may_accept_introduced_failures
        else []
    )
    return [
        locate,
        create_scalar_fold_pass(oracle.known_values, is_signature_fixed),
        *standard,
        *others,
    ]


def _has_only_pointwise_ops(program: Program) -> bool:
    """Whether cropping the inputs leaves the remaining elements as they were."""
    return all(
        queries.is_value_source_op(op)
        or op.is_terminator
        or queries.is_parallel_loop_nest(op)
        or (Trait.POINTWISE in queries.get_traits(op) and not op.regions)
        for op in program.ops
        if op.parent and not op.symbol
    )


def create_scalar_fold_pass(known_values: Mapping[int, Tensor], keep_signature: bool) -> Pass[Edit]:
    def is_known_scalar(value: Value) -> bool:
        return (
            value.uid in known_values
            and not shapes.parse_shaped_type(value.type)
            and known_values[value.uid].is_finite
        )

    def list_edits(program: Program) -> Iterator[Edit]:
        """For wrong results: replace a scalar computation with the constant that it really gave."""
        for op in program.ops:
            used = [value for value in op.results if program.users(value)]
            if used and not queries.is_constant(op) and all(map(is_known_scalar, used)):
                yield functools.partial(
                    _fold_to_known_values, op=op, used=used, known_values=known_values
                )

    return schedule.wrap_program_pass(
        ProgramPass("fold", list_edits, Strategy.HALVES), keep_signature
    )


def _fold_to_known_values(
    draft: Draft, op: Op, used: list[Value], known_values: Mapping[int, Tensor]
) -> None:
    op = draft.op(op)
    for value in used:
        number = known_values[value.uid].array.item()
        text = f"{number:.17e}" if isinstance(number, float) else str(int(number))
        if (constant := queries.create_constant(value.type, text, op)) is None:
            raise StaleEditError
        draft.insert_before(op, [constant])
        draft.replace(value, constant.results[0])
    draft.erase(op)


def create_replace_with_twos_pass(keep_signature: bool) -> Pass[Edit]:
    def list_edits(program: Program) -> Iterator[Edit]:
        """For wrong results: replace an op with twos, since ones may equal other constants."""
        for op in filter(queries.is_compute_op, program.ops):
            if len(op.results) == 1 and queries.is_outside_hidden_body(op):
                yield functools.partial(_replace_with_twos, op=op)

    row = ProgramPass(
        "twos",
        list_edits,
        Strategy.ONE_BY_ONE,
        Tag.REWRITE | Tag.MINOR,
        registry.MAX_SMALL_PROGRAM_OPS,
    )
    return schedule.wrap_program_pass(row, keep_signature)


def _replace_with_twos(draft: Draft, op: Op) -> None:
    op = draft.op(op)
    type = op.results[0].type
    shaped = shapes.parse_shaped_type(type)
    is_float = shapes.is_float(shaped.element_type if shaped else type) and "memref" not in type
    if not is_float or (constant := queries.create_constant(type, "2.000000e+00", op)) is None:
        raise StaleEditError
    draft.insert_before(op, [constant])
    draft.replace(op.results[0], constant.results[0])
    draft.erase(op)


def with_float_inputs_as_signs(oracle: NumericOracle, case: Case) -> NumericOracle | None:
    """Returns an oracle whose float inputs are replaced by their signs: -1, 0 or 1.

    Returns None unless the origin is one op and some size of the inputs is still large.
    """
    entry = case.program and find_function_by_name(case.program, oracle.function)
    sizes = (size for tensor in case.call.arguments for size in tensor.array.shape)
    if not entry or not oracle.has_origin_op or max(sizes, default=0) <= SMALL_SIZE:
        return None
    inputs = {
        value.uid: oracle.known_values.get(value.uid) for value in entry.regions[0][0].arguments
    }
    signs = {
        uid: replace(tensor, array=np.asarray(np.sign(tensor.array)))
        for uid, tensor in inputs.items()
        if tensor and tensor.array.dtype.kind == "f"
    }
    return replace(oracle, known_values=oracle.known_values | signs) if signs else None


def _iter_simpler_inputs(case: Case) -> Iterator[tuple[int, Tensor]]:
    for index, tensor in enumerate(case.call.arguments):
        for array in tensor.list_simpler_arrays():
            # A new zero is a special case of many ops, and may meet another bug.
            if np.array_equal(np.sign(array), np.sign(tensor.array)):
                yield index, tensors.cast_array_to_tensor(array, tensor.element_type)


def _with_replaced_inputs(case: Case, changes: Sequence[tuple[int, Tensor]]) -> Case:
    arguments = tuple((dict(enumerate(case.call.arguments)) | dict(changes)).values())
    return replace(case, call=replace(case.call, arguments=arguments))


_SUMMARY = "For wrong results: round an input to its signs, or to few digits."
DATA_PASS = Pass(
    "data", _SUMMARY, _iter_simpler_inputs, _with_replaced_inputs, Strategy.ONE_BY_ONE, Tag.REWRITE
)
