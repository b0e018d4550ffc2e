"""Finds passing variants: small changes to a failing case after which it passes.

A passing variant shows what the failure needs, such as an attribute or an element type.
`controls.py` uses one to check that a result fails for the reason of the input.
"""

from collections.abc import Iterable, Iterator

from reducer.dialects import queries
from reducer.edits import repair
from reducer.edits.draft import Edit
from reducer.search.case import Case
from reducer.search.oracle import Oracle
from reducer.search.tester import Tester
from reducer.transforms import variants
from reducer.transforms.variants import Variant

MAX_VARIANTS = 12  # Each costs a test.


def apply_edit(case: Case, edit: Edit, oracle: Oracle) -> Case | None:
    """Returns the case after one edit, or None if the edit changes nothing or breaks an op."""
    edited = case.program and repair.apply_edits(case.program, [edit], False, oracle.op_checker)
    changed = (
        oracle.prepare_case_for_test(Case(Case.from_program(edited).text, edited, case.argv))
        if edited
        else None
    )
    return changed if changed and changed.text != case.text else None


def apply_variants(
    case: Case, choices: Iterable[Variant], oracle: Oracle
) -> Iterator[tuple[Variant, Case]]:
    """Yields each variant that applies to the case, together with the case that it gives."""
    for variant in choices:
        if variant.argv:
            yield variant, Case(case.text, case.program, variant.argv)
        elif changed := apply_edit(case, variant.edit, oracle):
            yield variant, changed


def find_all_passing_variants(
    tester: Tester, case: Case, choices: Iterable[Variant]
) -> dict[Variant, Case]:
    """Returns the variants that make the case pass, in their order, each with its case."""
    pairs = ((pair, pair[1]) for pair in apply_variants(case, choices, tester.oracle))
    return dict(pair for pair, verdict in tester.test_cases(pairs) if verdict.passes)


def find_first_passing_variant(
    tester: Tester, case: Case, choices: Iterable[Variant]
) -> tuple[Variant, Case] | None:
    pairs = ((pair, pair[1]) for pair in apply_variants(case, choices, tester.oracle))
    first_passing = tester.find_first(pairs, predicate=lambda verdict: verdict.passes)
    return first_passing[0] if first_passing else None


def list_relevant_variants(case: Case, later: Case) -> list[Variant]:
    """Returns the variants of `case` that concern a kind of op which `later` still has."""
    labels = {"", *map(queries.get_label, later.program.ops if later.program else ())}
    all_variants = variants.list_variants(case.program) if case.program else []
    return [variant for variant in all_variants if variant.label in labels][:MAX_VARIANTS]


def all_variants_pass(tester: Tester, case: Case, required: Iterable[Variant]) -> bool:
    """Whether each of the variants still applies to the case, and makes it pass."""
    return all(find_first_passing_variant(tester, case, [variant]) for variant in required)
