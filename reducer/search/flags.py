"""Shrinks a command while the IR stays as it is."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from reducer.compiler import argv as commands
from reducer.compiler.argv import Argv
from reducer.ir import pipeline
from reducer.ir.pipeline import PipelinePass
from reducer.passes.base import Strategy
from reducer.search import variant_search
from reducer.search.case import Case
from reducer.search.schedule import Pass
from reducer.search.search import AcceptedCases, Search
from reducer.search.tester import Tester
from reducer.transforms.variants import Variant

type ApplyEdits = Callable[[Argv, Sequence[Any]], Argv]


def minimize_flags(
    tester: Tester, start: Case, may_accept: Callable[[Case], bool] = lambda case: True
) -> Argv:
    passes = [
        _create_argv_pass(
            "flags", commands.find_flag_index_ranges, commands.without_flags, Strategy.SUBSETS
        )
    ]
    return Search(AcceptedCases(start), tester, passes, may_accept=may_accept).run().argv


def minimize_pipeline(
    tester: Tester, start: Case, keeps_last: bool, passing_variants: Sequence[Variant]
) -> Argv:
    """Shrinks the command's `--pass-pipeline` by dropping passes, options and nesting."""

    def list_droppable_pass_indices(argv: Argv) -> Iterable[int]:
        count = len(commands.parse_pipeline_flag(argv))
        droppable = count - 1 if keeps_last else count
        return range(droppable) if droppable > 1 else ()

    def drop_passes(argv: Argv, dropped: Sequence[int]) -> Argv:
        pipeline_passes = enumerate(commands.parse_pipeline_flag(argv))
        return _with_pass_pipeline_flag(
            argv,
            [pipeline_pass for index, pipeline_pass in pipeline_passes if index not in dropped],
        )

    def iter_simplified_pipelines(argv: Argv) -> Iterable[list[PipelinePass]]:
        pipeline_passes = commands.parse_pipeline_flag(argv)
        for index, pipeline_pass in enumerate(pipeline_passes):
            for other in pipeline.iter_pass_simplifications(pipeline_pass):
                yield [*pipeline_passes[:index], other, *pipeline_passes[index + 1 :]]

    passes = [
        _create_argv_pass("pipeline", list_droppable_pass_indices, drop_passes, Strategy.HALVES),
        _create_argv_pass(
            "options",
            iter_simplified_pipelines,
            lambda argv, chosen: _with_pass_pipeline_flag(argv, chosen[0]),
            Strategy.ONE_BY_ONE,
        ),
    ]
    passes_under_controls = partial(
        variant_search.all_variants_pass, tester, required=passing_variants
    )
    return Search(AcceptedCases(start), tester, passes, may_accept=passes_under_controls).run().argv


def _with_pass_pipeline_flag(argv: Argv, passes: Sequence[PipelinePass]) -> Argv:
    flag = "--pass-pipeline="
    return tuple(
        flag + pipeline.to_text(passes) if argument.startswith(flag) else argument
        for argument in argv
    )


def _create_argv_pass(
    name: str, list_edits: Callable[[Argv], Iterable[Any]], apply: ApplyEdits, strategy: Strategy
) -> Pass[Any]:
    def apply_to_case(case: Case, chosen: Sequence[Any]) -> Case:
        return Case(case.text, case.program, apply(case.argv, chosen), case.call)

    return Pass(name, "", lambda case: list_edits(case.argv), apply_to_case, strategy)
