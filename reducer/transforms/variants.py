"""Lists variants of a program: small changes that keep its ops but may remove the failure.

One variant drops an attribute, another turns f16 into f32. A passing variant shows what the failure
needs, which is called its trigger.

A variant finds what it changes by op label, attribute name or type, and not by uid. So it applies
to any version of a program, even one that compiler passes have lowered.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from reducer.dialects import queries
from reducer.edits.draft import Draft, Edit
from reducer.ir import Op, Program, Value, shapes, syntax
from reducer.passes import attributes, size_variables, sizes

MAX_REMOVED_LABELS = 4  # kinds of op
_INTEGER = re.compile(r"(-?\d+)( : [su]?i\d+| : index)?")
_NAMED_LIST = re.compile(r"(\w+) = \[[\d, ]+\]")
_ENCODING = re.compile(r", (#\w+\.encoding)<")
_LEVELS = re.compile(r"(?<=-> \()d\d : [^()]*(?=\))")


@dataclass(frozen=True)
class Variant:
    trigger: str  # Names what it is meant to remove. `diagnosis/variant_diff.py` says what it did.
    edit: Edit = lambda draft: None
    label: str = ""  # The label of the ops that it changes, or "" if it may change any.
    # The trigger without its value, such as "f8 elements". It is set only for triggers that
    # lowerings often treat as separate cases.
    feature: str = ""
    argv: tuple[str, ...] = ()  # If this is set, it changes the command and not the program.


def list_variants(program: Program) -> list[Variant]:
    """The variants of a program, with those most likely to pass first."""
    variants = [
        *_iter_attribute_variants(program),
        *_iter_type_variants(program),
        *_iter_value_variants(program),
    ]
    return list({variant.trigger: variant for variant in variants}.values())


def list_op_removal_variants(program: Program) -> list[Variant]:
    """Variants that each lack one kind of op, where other ops are left for the compiler to judge.

    Only ops that have an op checker are removed, and those that can be bypassed come first.
    Without any other op, such as a store, the compiler might drop all the rest unseen.
    """
    ops = list(filter(queries.is_compute_op, program.ops))
    removable = [
        op for op in ops if op.results and not op.regions and queries.get_dialect(op).authority
    ]
    removable.sort(
        key=lambda op: not all(_find_same_type_operand(op, value) for value in op.results)
    )
    labels = list(dict.fromkeys(map(queries.get_label, removable)))[:MAX_REMOVED_LABELS]
    if len(set(map(queries.get_label, ops))) < 2:
        return []
    return [
        Variant(f"`{label}`", partial(_remove_ops_with_label, label=label), label)
        for label in labels
    ]


def _find_same_type_operand(op: Op, result: Value) -> Value | None:
    return next((value for value in op.operands if value.type == result.type), None)


def _remove_ops_with_label(draft: Draft, label: str) -> None:
    for op in [op for op in draft.root.walk() if queries.get_label(op) == label]:
        for result in op.results:
            if operand := _find_same_type_operand(op, result):
                draft.replace(result, operand)
        draft.erase(op)


def _iter_attribute_variants(program: Program) -> Iterator[Variant]:
    for op, key in attributes.iter_optional_attributes(program):
        label, text = queries.get_label(op), op.get(key) or ""
        description = f"{key} = {text}" if 0 < len(text) <= 40 else key
        edit = _create_edit_for_label(label, partial(Op.unset, name=key))
        yield Variant(
            f"the attribute `{description}` of `{label}`",
            edit,
            label,
            f"{label} {key.rpartition('.')[2]}",
        )


def _iter_value_variants(program: Program) -> Iterator[Variant]:
    for op in filter(queries.is_compute_op, program.ops):
        label = queries.get_label(op)
        for key, text in op.all_attributes.items():
            if other := _get_alternative_attribute_value(text):
                edit = _create_edit_for_label(
                    label, partial(_replace_attribute_if_equal, key=key, old=text, new=other)
                )
                yield Variant(
                    f"`{key} = {text}` of `{label}` (not {other.split()[0]})", edit, label
                )
            for match in _NAMED_LIST.finditer(text):
                small = re.sub(r"\b\d+\b", lambda n: str(min(int(n.group()), 2)), match.group())
                if small != match.group():
                    edit = partial(
                        _rewrite_types_and_attributes,
                        change=partial(_replace_text, match.group(), small),
                    )
                    yield Variant(f"`{match.group()}` in `{key}` (not `{small}`)", edit, label)
        for index, value in enumerate(op.operands):
            number = (
                queries.get_constant_integer(value)
                if queries.is_compile_time_type(value.type)
                else None
            )
            if number is not None:
                new = 0 if number == 1 else 1
                edit = partial(_set_integer_operand_by_label, label=label, index=index, number=new)
                yield Variant(f"{number} as operand {index} of `{label}` (not {new})", edit, label)


def _get_alternative_attribute_value(text: str) -> str | None:
    if number := _INTEGER.fullmatch(text):
        instead_of_one = 2 if number[2] == " : index" else 0  # A step or a size must not be 0.
        return f"{instead_of_one if number[1] == '1' else 1}{number[2] or ''}"
    return {"true": "false", "false": "true"}.get(text)


def _iter_type_variants(program: Program) -> Iterator[Variant]:
    types = list(dict.fromkeys(value.type for value in program.values))
    shaped_types = list(filter(None, map(shapes.parse_shaped_type, types)))
    for levels in dict.fromkeys(_LEVELS.findall("\n".join([*types, *program.aliases.values()]))):
        if (in_order := _sort_sparse_level_dimensions(levels)) != levels:
            edit = partial(
                _rewrite_types_and_attributes, change=partial(_replace_text, levels, in_order)
            )
            yield Variant(f"the order of axes in `{levels}`", edit)
    for name in dict.fromkeys(_ENCODING.findall("\n".join(types))):
        yield Variant(
            f"the `{name}` of a tensor",
            partial(_rewrite_types_and_attributes, change=_without_encodings),
        )
    for element in sorted({shaped.element_type for shaped in shaped_types}):
        for common_type in _list_better_supported_types(element):
            pattern = re.compile(rf"(?:(?<=x)|(?<![\w.])){re.escape(element)}\b")
            edit = partial(rewrite_types, change=partial(pattern.sub, common_type))
            trigger = f"the element type `{element}` (not `{common_type}`)"
            yield Variant(trigger, edit, "", _get_type_family(element))
    if any(None in shaped.shape for shaped in shaped_types):
        yield Variant("a dynamic dimension", sizes.make_all_shapes_static, "", "dynamic sizes")


def _list_better_supported_types(element: str) -> list[str]:
    """The element types that a compiler is more likely to support than this one."""
    if element in ("f32", "i1") or "complex" in element:
        return []
    if not shapes.is_integer(element):
        return ["f32"]
    widths = ("64", "8") if re.search(r"i(4|16)$", element) else ("64",)
    return [usual for bits in widths if (usual := re.sub(r"\d+", bits, element)) != element]


def _get_type_family(element: str) -> str:
    """Names a family of element types: all 8-bit floats are `f8`, and unsigned integers `ui`."""
    return re.sub(r"(?<=f8)\w+|(?<=ui)(8|16|32|64)", "", element) + " elements"


def _sort_sparse_level_dimensions(levels: str) -> str:
    names = iter(sorted(re.findall(r"\bd\d\b", levels)))
    return re.sub(r"\bd\d\b", lambda _: next(names), levels)


def _without_encodings(text: str) -> str:
    while match := _ENCODING.search(text):
        text = text[: match.start()] + text[syntax.find_bracket_end(text, match.end() - 1) :]
    return text


def _replace_text(old: str, new: str, text: str) -> str:
    return text.replace(old, new)


def _create_edit_for_label(label: str, change: Callable[[Op], None]) -> Edit:
    def edit(draft: Draft) -> None:
        for op in draft.root.walk():
            if queries.get_label(op) == label:
                change(op)

    return edit


def _replace_attribute_if_equal(op: Op, key: str, old: str, new: str) -> None:
    if op.get(key) == old:
        op.set(key, new)


def _set_integer_operand_by_label(draft: Draft, label: str, index: int, number: int) -> None:
    for op in draft.root.walk():
        if (
            queries.get_label(op) == label
            and op.operands[index:]
            and queries.get_constant_integer(op.operands[index]) is not None
        ):
            size_variables.set_integer_operand(draft, op, index, {0: number})


def rewrite_types(draft: Draft, change: Callable[[str], str]) -> None:
    """Changes the types of values, constants and signatures."""
    _rewrite_types_and_attributes(
        draft, change, lambda op, key: op.is_function or key == queries.get_value_attribute_name(op)
    )


def _rewrite_types_and_attributes(
    draft: Draft,
    change: Callable[[str], str],
    is_changed: Callable[[Op, str], bool] = lambda op, key: True,
) -> None:
    current = Program(draft.root)
    draft.aliases = {name: change(text) for name, text in draft.aliases.items()}
    for value in current.values:
        value.type = change(value.type)
    for op in current.ops:
        for key, text in op.all_attributes.items():
            if (
                is_changed(op, key)
                and not queries.is_opset_version_attribute(key)
                and change(text) != text
            ):
                op.set(key, change(text))


def _clamp_sizes(draft: Draft, kinds: tuple[str, ...]) -> None:
    size_by_slot = size_variables.SizeAnalysis(Program(draft.root)).size
    large = (
        slot
        for slot, size in size_by_slot.items()
        if size > sizes.SMALL_SIZE and slot.kind in kinds
    )
    size_variables.apply_size_changes(draft, dict.fromkeys(large, sizes.SMALL_SIZE))


def _halve_largest_size(draft: Draft) -> None:
    analysis = size_variables.SizeAnalysis(Program(draft.root))
    largest = max((n for slot, n in analysis.size.items() if slot.kind in _SHAPES), default=0)
    size_variables.apply_size_changes(
        draft, {slot: n // 2 for slot, n in analysis.size.items() if n == largest}
    )


def has_large_sizes(program: Program) -> bool:
    all_sizes = (
        size for value in program.values for size in shapes.parse_dimension_sizes(value.type)
    )
    return any(size and size > sizes.SMALL_SIZE for size in all_sizes)


# Most blow-ups in time or memory grow with a size, and so do the failures that come from a limit.
_SHAPES = (size_variables.TYPE, size_variables.SHAPES)
SMALL_SIZES = [
    Variant("its large sizes", partial(_clamp_sizes, kinds=kinds))
    for kinds in ((*_SHAPES, size_variables.NUMBERS, size_variables.OPERAND), _SHAPES)
]
SMALLER_SIZES = [*SMALL_SIZES, Variant("its largest size", _halve_largest_size)]
