"""Compares the results of two runs, and says whether a difference is the expected one."""

import enum
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interestingness.serialization import serializable

type Array = NDArray[Any]
# Each is about 100 to 1,000 roundings of its type, which a reordered sum of that many terms can
# reach.
DEFAULT_TOLERANCES = {"f64": 1e-9, "f32": 1e-3, "f16": 2e-2, "bf16": 1e-1}
FP8_TOLERANCE = 0.5  # two roundings of the coarsest f8 type
# A smaller case must keep this fraction of the first error, or it may show mere noise.
MIN_ERROR_FRACTION = 0.25
# But an error of this many times the tolerance is large enough in any case.
SUFFICIENT_EXCESS = 100.0
# This factor is enough if the offending op is known and is kept.
SUFFICIENT_EXCESS_FOR_ONE_OP = 5.0
# Likewise, this fraction of the largest expected value is always enough.
SUFFICIENT_RELATIVE_ERROR = 0.01


class DifferenceKind(enum.StrEnum):
    VALUE = "wrong values"
    NAN = "NaN"
    INFINITY = "infinity"
    SHAPE = "wrong shape"


@dataclass(frozen=True, eq=False)
class Tensor:
    array: Array  # bf16 and fp8 are held as float32
    element_type: str  # as MLIR spells it
    computed_as: str = ""  # the element type that the compiler really used, if it is another

    @property
    def is_float(self) -> bool:
        return self.array.dtype.kind in "fc"

    @property
    def is_finite(self) -> bool:
        return not self.is_float or bool(np.isfinite(self.array).all())

    @functools.cached_property
    def digest(self) -> str:
        return f"{self.array.shape}{hashlib.sha256(self.array.tobytes()).hexdigest()}"

    def list_simpler_arrays(self) -> list[Array]:
        """Returns simpler versions of the array: its signs, then rounded to 0, 1 and 2 decimals.

        The list ends before the first version that equals the array.
        """
        array = self.array
        if array.dtype.kind not in "fi":
            return []
        with np.errstate(all="ignore"):
            choices = [np.sign(array), *(np.round(array, digits) for digits in (0, 1, 2))]
        equal_indices = (
            i for i, choice in enumerate(choices) if np.array_equal(choice, array, equal_nan=True)
        )
        return choices[: next(equal_indices, None)]

    def format_range(self) -> str:
        finite = self.array[np.isfinite(self.array)].real
        text = f"{finite.min():.6g} .. {finite.max():.6g}" if finite.size else "no finite value"
        non_finite_count = self.array.size - finite.size
        if non_finite_count:
            text += f", {non_finite_count} of {self.array.size} not finite"
        return text


@dataclass(frozen=True)
class Tolerance:
    atol: float | None = None
    rtol: float | None = None

    def get_atol_and_rtol(self, *tensors: Tensor) -> tuple[float, float]:
        """Returns atol and rtol for comparing these tensors.

        The default is that of the coarsest element type that any of them has, or was computed in.
        """
        if not tensors[0].is_float:
            return 0.0, 0.0
        elements = [
            element for t in tensors for element in (t.element_type, t.computed_as) if element
        ]
        default = max(map(_get_default_tolerance, elements), default=DEFAULT_TOLERANCES["f32"])
        atol, rtol = (
            default if override is None else override for override in (self.atol, self.rtol)
        )
        return atol, rtol


def _get_default_tolerance(element: str) -> float:
    other = FP8_TOLERANCE if element.startswith("f8") else DEFAULT_TOLERANCES["f32"]
    return DEFAULT_TOLERANCES.get(element, other)


@serializable(
    "kind result=result_index count worst=worst_indices error excess share=relative_error"
)
@dataclass(frozen=True)
class Difference:
    kind: DifferenceKind
    result_index: int
    count: int  # of wrong elements
    worst_indices: tuple[tuple[int, ...], ...] = ()  # their positions, the worst first
    error: float = float("inf")  # the largest absolute error
    excess: float = float("inf")  # the largest ratio of an error to its tolerance
    relative_error: float = float("inf")  # the largest error divided by the largest expected value

    @property
    def summary(self) -> str:
        size = f", off by up to {self.error:.6g}" if self.kind is DifferenceKind.VALUE else ""
        return f"{self.kind} in result {self.result_index} ({self.count} elements{size})"

    def has_same_kind_and_enough_error(
        self, expected: Difference, sufficient_excess: float = SUFFICIENT_EXCESS
    ) -> bool:
        """Whether this difference is of the expected kind, and as clearly above rounding noise."""
        return (
            self.kind is expected.kind
            and self.excess >= min(sufficient_excess, MIN_ERROR_FRACTION * expected.excess)
            and self.relative_error
            >= min(SUFFICIENT_RELATIVE_ERROR, MIN_ERROR_FRACTION * expected.relative_error)
        )


def _find_worst_indices(errors: Array, max_count: int = 5) -> tuple[tuple[int, ...], ...]:
    flat = errors.ravel().astype(np.float64)
    wrong_indices = np.flatnonzero(flat)
    worst = wrong_indices[np.argsort(-flat[wrong_indices], kind="stable")[:max_count]]
    return tuple(tuple(map(int, np.unravel_index(index, errors.shape))) for index in worst)


def _build_differences_from_mask(
    kind: DifferenceKind, result_index: int, is_wrong: Array
) -> list[Difference]:
    is_wrong = np.asarray(is_wrong)
    return (
        [Difference(kind, result_index, int(is_wrong.sum()), _find_worst_indices(is_wrong))]
        if is_wrong.any()
        else []
    )


def find_non_finite_results(results: Sequence[Tensor]) -> list[Difference]:
    """Returns a difference for each result with a NaN, and then for each with an infinity."""
    floats = [(index, tensor.array) for index, tensor in enumerate(results) if tensor.is_float]
    tests = ((DifferenceKind.NAN, np.isnan), (DifferenceKind.INFINITY, np.isinf))
    return [
        d
        for kind, test in tests
        for i, array in floats
        for d in _build_differences_from_mask(kind, i, test(array))
    ]


def has_nan(results: Sequence[Tensor]) -> bool:
    return any(
        difference.kind is DifferenceKind.NAN for difference in find_non_finite_results(results)
    )


def _compute_absolute_errors(actual: Tensor, expected: Tensor) -> Array:
    """Returns the absolute error of each element, or zero where either side is not finite."""
    with np.errstate(all="ignore"):
        wide = np.result_type(actual.array, expected.array, np.float64)
        errors = np.abs(actual.array.astype(wide) - expected.array.astype(wide))
        if not actual.is_float:  # Two large integers may differ and yet round to the same float.
            errors = np.maximum(errors, actual.array != expected.array)
    return np.asarray(np.where(np.isfinite(errors), errors, 0.0))


def compare_results(
    actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: Tolerance
) -> list[Difference]:
    """Returns the differences between two lists of results, the most severe first.

    NaNs and infinities must be at the same positions, and integers must be equal.
    """
    if len(actual) != len(expected):
        return [Difference(DifferenceKind.SHAPE, min(len(actual), len(expected)), 0)]
    differences = []
    for index, (actual_tensor, expected_tensor) in enumerate(zip(actual, expected, strict=True)):
        a, b = actual_tensor.array, expected_tensor.array
        if a.shape != b.shape:
            differences.append(Difference(DifferenceKind.SHAPE, index, a.size))
            continue
        is_nan = np.isnan(a) | np.isnan(b)
        differences += _build_differences_from_mask(
            DifferenceKind.NAN, index, np.isnan(a) != np.isnan(b)
        )
        differences += _build_differences_from_mask(
            DifferenceKind.INFINITY, index, (np.isinf(a) | np.isinf(b)) & ~is_nan & (a != b)
        )
        errors = _compute_absolute_errors(actual_tensor, expected_tensor)
        atol, rtol = tolerance.get_atol_and_rtol(actual_tensor, expected_tensor)
        magnitudes = np.where(np.isfinite(b), np.abs(b.astype(np.result_type(b, np.float64))), 0.0)
        with np.errstate(all="ignore"):
            excess = np.where(
                errors > atol + rtol * magnitudes, errors / (atol + rtol * magnitudes), 0.0
            )
            if excess.any():
                error = float(errors[excess > 0].max())
                relative_error = (
                    float(error / magnitudes.max()) if actual_tensor.is_float else float("inf")
                )
                count, max_excess = int(np.count_nonzero(excess)), float(excess.max())
                worst = _find_worst_indices(np.where(excess, errors, 0))
                differences.append(
                    Difference(
                        DifferenceKind.VALUE, index, count, worst, error, max_excess, relative_error
                    )
                )
    order = [
        DifferenceKind.SHAPE,
        DifferenceKind.NAN,
        DifferenceKind.INFINITY,
        DifferenceKind.VALUE,
    ]
    return sorted(
        differences, key=lambda difference: (order.index(difference.kind), -difference.excess)
    )


def compute_max_absolute_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    pairs = zip(actual, expected, strict=True)
    return max(
        (
            float(_compute_absolute_errors(actual_tensor, expected_tensor).max(initial=0))
            for actual_tensor, expected_tensor in pairs
        ),
        default=0.0,
    )
