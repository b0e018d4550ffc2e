"""Cross-checks a result: is the reference right, and is the difference only rounding?"""

from interestingness.failures import numeric
from reducer.frameworks.extras import ONNX_REFERENCE, ONNXRUNTIME
from reducer.oracles.numeric.backend import StepFailedError
from reducer.oracles.numeric.comparison import Comparison, ComparisonResult
from reducer.oracles.numeric.framework import Framework
from reducer.search import Case

MAX_REFERENCE_ELEMENTS = 1 << 16  # onnx.reference loops in Python
COMPILER = "the compiler"
# the results of the framework and of the compiler
type ResultsBySource = dict[str, list[numeric.Tensor]]


def run_cross_checks(
    comparison: Comparison, case: Case, outcome: ComparisonResult
) -> tuple[str | None, str | None]:
    """Returns a sentence on each of the two questions, or None where it cannot be answered."""
    framework = comparison.framework
    if not framework or not outcome.expected or not outcome.actual:
        return None, None
    if (
        sum(tensor.array.size for tensor in (*case.call.arguments, *outcome.expected))
        > MAX_REFERENCE_ELEMENTS
    ):
        return None, None
    results = {framework.describe(case): outcome.expected, COMPILER: outcome.actual}
    return _describe_onnx_reference_check(
        comparison, framework, case, results
    ), _describe_errors_against_f64(framework, case, results)


def _describe_onnx_reference_check(
    comparison: Comparison, framework: Framework, case: Case, results: ResultsBySource
) -> str | None:
    if framework.name != ONNXRUNTIME:
        return None
    if ops := framework.list_substituted_ops(case):
        return f"there is no second opinion, since only {ONNX_REFERENCE} runs {', '.join(ops)}"
    try:
        second = framework.to_onnx_reference().compute_results(case)
    except StepFailedError as error:
        return f"there is no second opinion, since {error}"
    agreeing = (
        name
        for name, source_results in results.items()
        if not comparison.find_differences(source_results, second)
    )
    return f"{ONNX_REFERENCE} agrees with {next(agreeing, 'neither')}"


def _describe_errors_against_f64(
    framework: Framework, case: Case, results: ResultsBySource
) -> str | None:
    try:
        exact = framework.compute_results(case, is_precise=True)
    except StepFailedError:
        return None
    name = framework.describe(case)
    reference_error, compiler_error = (
        _compute_max_error_or_infinity(results[source], exact) for source in (name, COMPILER)
    )
    evaluator = framework.describe(case, is_precise=True)
    precision = "in f64" if evaluator == name else f"against {evaluator} in f64"
    verdict = f"{name if reference_error < compiler_error else COMPILER} is nearer"
    return (
        f"{precision}, {name} is off by {reference_error:.3g} and {COMPILER} by "
        f"{compiler_error:.3g}: {verdict}"
    )


def _compute_max_error_or_infinity(
    actual: list[numeric.Tensor], exact: list[numeric.Tensor]
) -> float:
    kinds = {
        difference.kind
        for difference in numeric.compare_results(actual, exact, numeric.Tolerance())
    }
    return (
        float("inf")
        if kinds - {numeric.DifferenceKind.VALUE}
        else numeric.compute_max_absolute_error(actual, exact)
    )
