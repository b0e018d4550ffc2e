"""Takes random ops out of a program. No two implementations draw the same numbers."""

from dataclasses import replace

from interestingness import NotReproducedError, UsageError
from reducer.dialects import queries
from reducer.edits import repair
from reducer.edits.draft import create_erase_edit
from reducer.frameworks import extras
from reducer.oracles.numeric.backend import StepFailedError
from reducer.oracles.numeric.framework import Framework
from reducer.oracles.numeric.oracle import NumericOracle, find_function_by_name
from reducer.search import Case


def replace_random_ops_with_arguments(
    oracle: NumericOracle, case: Case
) -> tuple[NumericOracle, Case]:
    """Makes the result of each random op an argument, which gets one draw of the op's framework."""
    session, comparison, program = oracle.session, oracle.comparison, case.program
    assert program
    is_compared = comparison.has_reference or comparison.golden is not None
    ops = oracle.op_checker.find_random_ops(program) if is_compared else []
    if not ops:
        return oracle, case
    names = ", ".join(dict.fromkeys(map(queries.get_label, ops)))
    error = UsageError(
        f"{names} draws random numbers, so there is no right answer to compare with. Export the "
        "model in inference mode, or make those numbers an argument."
    )
    framework = Framework.find(extras.detect_framework(program), oracle.toolchain)
    entry = find_function_by_name(program, oracle.function)
    is_fixed = (
        session.options.keep_signature or comparison.tested.prints_results or comparison.golden
    )
    if not framework or is_fixed or any(op.parent is not entry for op in ops):
        raise error
    try:
        drawn = session.call(framework.compute_intermediate_tensors, case)
    except StepFailedError:
        raise error from None
    results = (value.uid for op in ops for value in op.results)
    oracle = replace(
        oracle,
        known_values=oracle.known_values | {uid: drawn[uid] for uid in results if uid in drawn},
    )
    rest = repair.apply_edits(program, [create_erase_edit(ops)])
    deterministic = oracle.prepare_case_for_test(Case.from_program(rest)) if rest else None
    if deterministic is None or any(op.uid in deterministic.uids for op in ops):
        raise error
    if not deterministic.call.result_types:
        raise NotReproducedError(f"each result is a random draw of {names}, so none can be wrong.")
    session.note("input", f"{names} is random, so one draw of it is passed as an argument")
    return oracle, deterministic
