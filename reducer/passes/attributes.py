"""Drops attributes, locations and foreign resources."""

import re
from collections.abc import Iterator
from functools import partial

from reducer.dialects import queries
from reducer.edits.draft import Draft, Edit
from reducer.ir import MODULE, Op, Program, reproducer_metadata


def iter_optional_attributes(program: Program) -> Iterator[tuple[Op, str]]:
    for op in filter(queries.is_outside_hidden_body, program.ops):
        for key, value in op.all_attributes.items():
            is_module_name = op.name == MODULE and key == "sym_name"
            if is_module_name or queries.is_optional_attribute(op, key, value):
                yield op, key


def drop_attributes(program: Program) -> Iterator[Edit]:
    """Drop optional attributes and external resources."""
    for op, key in iter_optional_attributes(program):
        yield partial(unset_attribute, op=op, key=key)
    yield from drop_external_resources(program)


def drop_external_resources(program: Program) -> Iterator[Edit]:
    """Yields an edit to drop each group of external resources, except a reproducer's pipeline."""
    for group in program.resources.get(reproducer_metadata.SECTION, {}):
        if group != reproducer_metadata.GROUP:
            yield partial(_drop_external_resource_group, group=group)


def unset_attribute(draft: Draft, op: Op, key: str) -> None:
    draft.op(op).unset(key)


def _drop_external_resource_group(draft: Draft, group: str) -> None:
    remaining = {
        name: data
        for name, data in draft.resources[reproducer_metadata.SECTION].items()
        if name != group
    }
    draft.resources = {**draft.resources, reproducer_metadata.SECTION: remaining}


def drop_all_locations(program: Program) -> Iterator[Edit]:
    """Drop all locations, if they were kept because the input needed them to fail."""

    def hide_locations(draft: Draft) -> None:
        draft.shows_locations = False

    if program.shows_locations and not queries.has_op_that_needs_location(program):
        yield hide_locations


def drop_features_and_debug_info(program: Program) -> Iterator[Edit]:
    """Drop target features, fields of debug attributes, and single locations."""
    texts = [f"{k} = {text}" for op in program.ops for k, text in op.all_attributes.items()]
    texts += program.aliases.values()
    for detail in dict.fromkeys(
        d for text in texts for d in queries.parse_features_and_debug_fields(text)
    ):
        yield partial(_drop_feature_or_debug_field, detail=detail)
    for op in program.ops if program.shows_locations else ():
        if op.location and not queries.needs_location(op, program):
            yield partial(_drop_location, op=op)


def _drop_feature_or_debug_field(draft: Draft, detail: str) -> None:
    item = re.escape(detail)
    item = f'(?:"{item}"|{item})' if detail[0] in "+-" else item
    listed = re.compile(rf", ?{item}(?=[,\"\]>])|(?<=[\"\[<]){item}, ?")
    draft.aliases = draft.aliases | {
        name: listed.sub("", text) for name, text in draft.aliases.items() if detail in text
    }
    for op in draft.root.walk():
        for key, text in op.all_attributes.items():
            if detail in text:
                op.set(key, listed.sub("", text))


def _drop_location(draft: Draft, op: Op) -> None:
    draft.op(op).location = "unknown"
