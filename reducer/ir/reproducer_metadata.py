"""The pipeline that `--mlir-pass-pipeline-crash-reproducer` leaves in a file's footer."""

from collections.abc import Sequence

from reducer.ir import pipeline, syntax
from reducer.ir.nodes import Resources
from reducer.ir.pipeline import PipelinePass

SECTION = "external_resources"
GROUP = "mlir_reproducer"


def get_pipeline(resources: Resources) -> list[PipelinePass]:
    text = resources.get(SECTION, {}).get(GROUP, {}).get("pipeline")
    try:
        return pipeline.parse(syntax.unquote(text)) if text else []
    except syntax.ParseError:
        return []


def with_pipeline(resources: Resources, passes: Sequence[PipelinePass]) -> Resources:
    groups = resources.get(SECTION, {})
    entries = {**groups.get(GROUP, {}), "pipeline": syntax.quote(pipeline.to_text(passes))}
    return {**resources, SECTION: {**groups, GROUP: entries}}


def without_pipeline(resources: Resources) -> Resources:
    groups = {name: data for name, data in resources.get(SECTION, {}).items() if name != GROUP}
    return {**resources, SECTION: groups}
