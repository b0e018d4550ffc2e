"""Generates inputs on which the program's results are defined."""

from dataclasses import replace

from interestingness.failures import numeric
from reducer.ir import Op
from reducer.oracles.numeric import false_positives, tensors
from reducer.oracles.numeric.backend import StepFailedError
from reducer.oracles.numeric.framework import Framework
from reducer.oracles.numeric.oracle import NumericOracle, map_argument_uids_to_tensors
from reducer.search import Case

# If standard normal inputs will not do, these are tried. They suit a logarithm, a cast to an
# unsigned type and a division; the second also suits `acosh`.
RANGES = ((0.25, 0.75), (1.25, 1.75))


def choose_in_domain_inputs(
    oracle: NumericOracle, case: Case, entry: Op, seed: int
) -> tuple[NumericOracle, Case]:
    """Replaces the case's random inputs, if the framework shows that they lead outside a domain."""
    session, framework = oracle.session, oracle.comparison.framework
    if framework is None or session.call(_has_only_defined_results, framework, case):
        return oracle, case
    for low, high in RANGES:
        inputs = tensors.generate_random_tensors(case.call.argument_types, seed, (low, high))
        other = replace(case, call=replace(case.call, arguments=tuple(inputs)))
        if session.call(_has_only_defined_results, framework, other):
            session.note("inputs", f"floats lie between {low} and {high}, and integers are 1")
            return replace(oracle, known_values=map_argument_uids_to_tensors(entry, inputs)), other
    return oracle, case


def _has_only_defined_results(framework: Framework, case: Case) -> bool:
    assert case.program
    try:
        values = framework.compute_intermediate_tensors(case)
    except StepFailedError:
        return False
    has_nan = numeric.has_nan(list(values.values()))
    return not has_nan and not any(
        false_positives.explain_undefined_result(op, values) for op in case.program.ops
    )
