"""Shrinks the pass pipeline in the footer of a crash reproducer."""

from collections.abc import Iterator
from functools import partial

from reducer.edits.draft import Draft, Edit
from reducer.ir import Program, pipeline, reproducer_metadata
from reducer.ir.pipeline import PipelinePass


def drop_pipeline_passes(program: Program) -> Iterator[Edit]:
    """Drop passes from a reproducer's pipeline."""
    passes = reproducer_metadata.get_pipeline(program.resources)
    # Go from last to first, so that dropping one does not shift the indices of the rest.
    for index in reversed(range(len(passes) if len(passes) > 1 else 0)):
        yield partial(_replace_pass, index=index, replacement=None)


def drop_pass_options_and_nesting(program: Program) -> Iterator[Edit]:
    """Drop the options and nesting that the passes of a reproducer do not need."""
    for index, pipeline_pass in enumerate(reproducer_metadata.get_pipeline(program.resources)):
        for simpler in pipeline.iter_pass_simplifications(pipeline_pass):
            yield partial(_replace_pass, index=index, replacement=simpler)


def _replace_pass(draft: Draft, index: int, replacement: PipelinePass | None) -> None:
    passes = reproducer_metadata.get_pipeline(draft.resources)
    passes[index : index + 1] = [replacement] if replacement else []
    draft.resources = reproducer_metadata.with_pipeline(draft.resources, passes)
