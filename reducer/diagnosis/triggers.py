"""What a failure needs, found by running variants of the result that each differ in one thing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from reducer.compiler import argv as commands
from reducer.diagnosis import claims
from reducer.dialects import queries
from reducer.edits.draft import create_erase_edit
from reducer.emit import plurals
from reducer.finding import Claim, Topic
from reducer.ir import Op, shapes
from reducer.passes import cut, size_variables, sizes
from reducer.search import Case, Tester, variant_search
from reducer.transforms import variants
from reducer.transforms.variants import Variant

MAX_VARIANTS = 30  # of each kind; each costs a test


def find_trigger_claims_and_variant(
    tester: Tester, best: Case, argv: tuple[str, ...]
) -> tuple[list[Claim], Case | None]:
    """Returns a claim for each variant that passes, and the nearest such variant of the program.

    It varies the program and the flags of `argv`, which is empty if the test shows no flags.
    """
    tester.session.report_progress("trying variants", best.op_count)
    flags = commands.find_flag_index_ranges(argv) if argv else []
    shorter = [replace(best, argv=commands.without_flags(argv, [flag])) for flag in flags]
    cases = {case.digest: case for case in (*_iter_variant_cases(tester, best), *shorter)}
    verdicts = tester.test_cases((case, case) for case in cases.values())
    runs = {
        case: claims.create_run_record_from_case(tester.oracle, case, verdict)
        for case, verdict in verdicts
    }
    passing_cases = [case for case, verdict in verdicts if verdict.passes]
    claim_by_sentence: dict[str, Claim] = {}
    for case in passing_cases:
        sentence = f"it passes {claims.describe_variant_changes(tester.oracle, best, case)}"
        claim_by_sentence.setdefault(sentence, Claim(Topic.NEEDS, sentence, [runs[case]]))
    if not claim_by_sentence:
        tried = plurals.format_counted_noun(len(runs), "variant")
        sentence = f"the test ran on {tried} of the result, and none passes"
        return [Claim(Topic.NEEDS, sentence, [*runs.values()])], None
    return list(claim_by_sentence.values()), next(
        (case for case in passing_cases if not case.argv), None
    )


def find_nearest_passing_variant(
    tester: Tester, best: Case, controls: tuple[Variant, ...]
) -> Case | None:
    """Finds a passing variant of the result that keeps its command, and at least one of its ops."""
    if passing_control := variant_search.find_first_passing_variant(
        tester, best, (control for control in controls if not control.argv)
    ):
        return passing_control[1]
    cases = ((case, case) for case in _iter_variant_cases(tester, best))
    first_passing = tester.find_first(cases, predicate=lambda verdict: verdict.passes)
    return first_passing[0] if first_passing else None


def _iter_variant_cases(tester: Tester, best: Case) -> Iterator[Case]:
    yield from (
        case
        for _, case in variant_search.apply_variants(
            best, _iter_program_variants(best), tester.oracle
        )
    )
    for op in _list_removable_non_index_ops(best):
        case = variant_search.apply_edit(best, create_erase_edit([op]), tester.oracle)
        if case and case.program and op.uid not in case.uids:
            if any(map(queries.is_compute_op, case.program.ops)):
                yield case


def _list_removable_non_index_ops(best: Case) -> list[Op]:
    """The ops that may be the trigger. Cutting an op that computes a size only makes it static."""
    program = best.program
    assert program
    ops = (op for op in program.ops if op.parent and cut.is_removable(op, program))
    return [op for op in ops if {value.type for value in op.results} != {"index"}][:MAX_VARIANTS]


def _iter_program_variants(best: Case) -> Iterator[Variant]:
    program = best.program
    assert program
    analysis = size_variables.SizeAnalysis(program)
    for variable, resize in list(sizes.iter_resizers(analysis))[:MAX_VARIANTS]:
        if variable in analysis.group_slots_by_size():
            yield Variant(
                "a size", sizes.create_resize_edit(resize(analysis.get_variable_size(variable) - 1))
            )
    yield from variants.list_variants(program)[:MAX_VARIANTS]
    all_shapes = [shape for value in program.values for shape in shapes.parse_shapes(value.type)]
    rank = max(map(len, all_shapes), default=0)
    for axis in range(rank):
        yield Variant("an axis", partial(sizes.drop_axis_from_shapes_of_rank, rank=rank, axis=axis))
    if any(1 in shape for shape in all_shapes):
        yield Variant(
            "a size of 1", partial(sizes.map_all_shapes, change=_replace_unit_dims_with_two)
        )


def _replace_unit_dims_with_two(shape: shapes.Shape) -> shapes.Shape:
    return tuple(2 if size == 1 else size for size in shape)
