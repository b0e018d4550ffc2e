"""Removes the weights and the names from a subgraph of a model, so that the user can share it."""

import re
from collections.abc import Iterator
from functools import partial

from reducer.dialects import queries
from reducer.edits import repair
from reducer.edits.draft import Draft, Edit
from reducer.ir import Op, Program, printer, shapes, syntax
from reducer.passes import attributes, constants, names

_STRING = re.compile(syntax.STRING)


def anonymize_program(program: Program, result: Program | None) -> Program | None:
    """Removes the weights, names and labels of `program`, except those that `result` also has.

    The ops stay as they are. Returns None if some weight cannot be replaced with a splat.
    """
    result_text = printer.to_text(result) if result else ""
    # A small resource may be a shape or an axis, so its data must stay. Inlining removes its name.
    program = (
        repair.apply_edits(program, list(constants.inline_small_resources(program))) or program
    )
    edits: list[Edit] = [
        *_iter_private_string_removals(program, result_text),
        *attributes.drop_external_resources(program),
    ]
    for op, key, data, type in constants.iter_dense_attributes(program):
        shaped = shapes.parse_shaped_type(type)
        if (
            constants.is_splat(data)
            or data in result_text
            or _is_shape_like_constant(op, shaped, program)
        ):
            continue
        if not shaped or not (literal := queries.get_literal_for_one(shaped.element_type)):
            return None
        edits.append(
            partial(constants.set_attribute, op=op, key=key, value=f"dense<{literal}> : {type}")
        )
    edits += names.iter_rename_edits(
        program, kept_names={op.symbol for op in result.ops} if result else ()
    )
    if not (result and result.shows_locations):
        edits += attributes.drop_all_locations(program)
    return repair.apply_edits(program, edits) if edits else program


def _is_shape_like_constant(op: Op, shaped: shapes.ShapedType | None, program: Program) -> bool:
    """Whether the constant is small and probably holds sizes, axes or scales, not weights."""
    if shaped is None or (shaped.element_count or 0) > constants.MAX_SMALL_ELEMENTS:
        return False
    is_static = any(queries.must_stay_constant(value, program) for value in op.results)
    return is_static or not shapes.is_float(shaped.element_type)


def _iter_private_string_removals(program: Program, result_text: str) -> Iterator[Edit]:
    """Yields edits that remove the strings which say where an op came from, not what it does."""

    def has_private_string(text: str) -> bool:
        strings = _STRING.findall(text)
        return any(string not in result_text and not string.startswith('"0x') for string in strings)

    for op, key in attributes.iter_optional_attributes(program):
        dialect = queries.get_dialect(op)
        is_inherent = key in op.properties or key in dialect.required_properties
        is_own = is_inherent or (
            dialect.uses_type_inference(op) and queries.get_dialect_by_prefix(key) is dialect
        )
        if not has_private_string(op.get(key) or ""):
            continue
        if op.symbol and not op.regions and not op.is_function:
            yield partial(_redact_strings, op=op, key=key)  # A global may name its parameter.
        elif op.symbol or not is_own:
            yield partial(attributes.unset_attribute, op=op, key=key)


def _redact_strings(draft: Draft, op: Op, key: str) -> None:
    op = draft.op(op)
    op.set(key, _STRING.sub('"x"', op.get(key) or ""))
