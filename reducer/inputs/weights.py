"""Fills in elided weights, whose absence causes failures that the user never had."""

from reducer.dialects import queries
from reducer.edits import repair
from reducer.ir import Program
from reducer.passes import constants


def fill_elided_weights(program: Program) -> Program | None:
    """Returns the program with ones for its elided weights, or None if none are elided."""
    edits = list(constants.splat_missing_resources(program))
    return repair.apply_edits(program, edits) if edits else None


def find_elided_required_constant_types(program: Program) -> frozenset[str]:
    """Returns the types of the elided shapes, axes and scales, for which ones may be wrong."""
    values = (
        value for op, _, _ in constants.iter_missing_resources(program) for value in op.results
    )
    return frozenset(value.type for value in values if queries.must_stay_constant(value, program))


def find_ops_using_generated_constants(
    result: Program, generated_types: frozenset[str]
) -> list[str]:
    """Returns the result's ops that need a constant operand, and get one of a type in
    `generated_types`.
    """
    values = (value for op in filter(queries.is_constant, result.ops) for value in op.results)
    uses = (
        use for value in values if value.type in generated_types for use in result.iter_uses(value)
    )
    return list(
        dict.fromkeys(queries.get_label(op) for op, i in uses if queries.needs_constant(op, i))
    )
