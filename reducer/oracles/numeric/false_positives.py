"""Says when a difference is no bug: it is only rounding, or the result is not defined."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from interestingness.failures import numeric
from interestingness.failures.numeric import Array, DifferenceKind, Tensor, Tolerance
from reducer.dialects import queries
from reducer.ir import Op, literals

# Another order of summation may be this many times further from the exact result.
NOISE_FACTOR = 128
MAX_NOISE_FRACTION = 0.05  # Noise never exceeds this fraction of a typical value.
# This percentile stands for a tensor, since a mask of -3e38 would hide any error.
TYPICAL_PERCENTILE = 90
_ORDERS_ITS_OPERANDS = re.compile(r"max|min|clip|clamp|topk|sort|relu", re.IGNORECASE)


def may_be_rounding_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    """Whether the differences are small enough that a run in higher precision is worth its cost."""
    differences = numeric.compare_results(actual, expected, Tolerance())
    return all(
        difference.kind is DifferenceKind.VALUE
        and actual[difference.result_index].is_float
        and difference.error
        <= MAX_NOISE_FRACTION
        * _compute_finite_percentile(np.abs(expected[difference.result_index].array))
        for difference in differences
    )


def is_rounding_error(
    actual: Sequence[Tensor], expected: Sequence[Tensor], exact: Sequence[Tensor]
) -> bool:
    """Whether `actual` is about as near to the `exact` results as `expected` is."""
    if [tensor.array.shape for tensor in exact] != [tensor.array.shape for tensor in expected]:
        return False
    for difference in numeric.compare_results(actual, expected, Tolerance()):
        actual_tensor, expected_tensor, precise = (
            tensors[difference.result_index] for tensors in (actual, expected, exact)
        )
        spacing = _get_machine_epsilon(
            actual_tensor.computed_as or actual_tensor.element_type
        ) * np.abs(precise.array)
        with np.errstate(all="ignore"):
            noise = _compute_finite_percentile(
                np.maximum(np.abs(expected_tensor.array - precise.array), spacing)
            )
        if numeric.compute_max_absolute_error([actual_tensor], [precise]) > NOISE_FACTOR * noise:
            return False
    return may_be_rounding_error(actual, expected)


def _compute_finite_percentile(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return (
        float(np.percentile(finite.astype(np.float64), TYPICAL_PERCENTILE)) if finite.size else 0.0
    )


def _get_machine_epsilon(element: str) -> float:
    unit = np.ones((), literals.DTYPES[element])
    return float(np.nextafter(unit, unit + unit)) - 1


def explain_undefined_result(op: Op, values: Mapping[int, Tensor]) -> str | None:
    """Says why the op's result is not defined for the operands that it has in `values`, if so."""
    operands = [values[value.uid] for value in op.operands if value.uid in values]
    floats = [tensor.array for tensor in operands if tensor.array.dtype.kind == "f"]
    labels = " ".join(queries.get_label(inner).rpartition(".aten.")[2] for inner in op.walk())
    if _ORDERS_ITS_OPERANDS.search(labels) and any(np.isnan(array).any() for array in floats):
        return "it orders a NaN"
    zero_point = operands[2] if "uantize" in labels and len(operands) > 2 else None
    if zero_point and zero_point.element_type.startswith("f8") and zero_point.array.any():
        return "frameworks ignore a zero point in fp8 that is not 0"
    results = (values[value.uid].array for value in op.results if value.uid in values)
    for result in (array for array in results if array.dtype.kind in "iu"):
        if any(_is_cast_out_of_range(array, result) for array in floats[:1]):
            return "it casts a number that its integer type cannot hold"
    return None


def _is_cast_out_of_range(operand: Array, result: Array) -> bool:
    """Whether the result is the truncated operand wherever that fits, and it does not always."""
    if operand.shape != result.shape:
        return False
    limits, truncated = np.iinfo(result.dtype), np.trunc(operand.astype(np.float64))
    fits = (truncated >= limits.min) & (truncated <= limits.max)
    return not fits.all() and bool(np.array_equal(truncated[fits], result[fits]))
