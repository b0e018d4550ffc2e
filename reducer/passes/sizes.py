"""Shrinks shapes. After each edit, the op checker recomputes the result types that it can infer.

See `size_variables` for the terms "slot" and "variable".
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits import signature
from reducer.edits.draft import Draft, Edit
from reducer.ir import Program, shapes
from reducer.ir.shapes import Shape
from reducer.passes import size_variables
from reducer.passes.base import ParametricEdit
from reducer.passes.size_variables import SHAPES, TYPE, Changes, SizeAnalysis, Variable

# A size up to this is more likely fixed, as a kernel's width or a pair's length is, than free.
SMALL_SIZE = 4
STATIC_SIZE = 2  # This replaces a `?`. A size of 1 would broadcast and be folded away.
MAX_SIZE_OFFSET = 8  # A window, a padding or a slice changes a size by up to about this much.
type Resizer = Callable[[int], Changes]  # Gives the changes that set a variable to a new size.


def create_resize_edit(changes: Changes) -> Edit:
    return partial(size_variables.apply_size_changes, changes=changes)


def _select_shape_slots(variable: Variable) -> Variable:
    """The variable's slots that are dimensions of a shaped type, and not plain numbers."""
    return frozenset(slot for slot in variable if slot.kind in (TYPE, SHAPES))


def set_sizes_to_one(program: Program) -> Iterator[Edit]:
    """Make each size 1."""
    for variable in filter(_select_shape_slots, SizeAnalysis(program).group_slots_by_size()):
        yield create_resize_edit(dict.fromkeys(variable, 1))


def shrink_sizes(program: Program) -> Iterator[Edit | ParametricEdit]:
    """Find the smallest sizes that still fail, by bisection."""
    sizes = SizeAnalysis(program)
    real = {
        slot: sizes.get_variable_size(group)
        for group in filter(_select_shape_slots, sizes.group_slots_by_size())
        for slot in group
    }
    # Sizes that depend on each other, as the input and output of a strided op do, can only shrink
    # together.
    even = {slot: size // 2 for slot, size in real.items() if size % 2 == 0 and size > SMALL_SIZE}
    if len(set(real.values())) > 1:
        yield create_resize_edit(
            {slot: STATIC_SIZE for slot, size in real.items() if size > STATIC_SIZE}
        )
        yield create_resize_edit(even)
    for variable, resize in iter_resizers(sizes):
        size = sizes.get_variable_size(variable)
        yield create_resize_edit(resize(1))
        if size > 2:
            create_edit = partial(_create_edit_for_size, resize)
            powers = [1 << bits for bits in range(1, (size - 1).bit_length())]
            yield ParametricEdit(powers, create_edit)
            # The first value of each of these has just been rejected, so it costs no test.
            # The failure may need a size that leaves a remainder.
            if size % 2 and size > MAX_SIZE_OFFSET:
                yield ParametricEdit(
                    [2, *(power + 1 for power in powers if power + 1 < size)], create_edit
                )
            yield ParametricEdit(range(powers[-1], size), create_edit)
    yield from map(create_resize_edit, _iter_reshape_changes(sizes))


def _create_edit_for_size(resize: Resizer, size: int) -> Edit:
    return create_resize_edit(resize(size))


def iter_resizers(sizes: SizeAnalysis) -> Iterator[tuple[Variable, Resizer]]:
    """Yields each variable with a way to resize it. Those that change most slots come first."""
    equal = sizes.group_slots_by_size()
    real = list(filter(_select_shape_slots, equal))
    for variable in real:
        yield variable, partial(_resize_single_variable, variable)
        size = sizes.get_variable_size(variable)
        related = sizes.find_related_slots(variable)
        others = [other for other in equal if not related.isdisjoint(other)]
        # Scale its multiples with it, such as an LSTM's 4 * hidden size, the channels of all
        # groups, or a row stride.
        if multiples := [other for other in others if sizes.get_variable_size(other) % size == 0]:
            yield variable, partial(_resize_with_multiples, sizes, variable, multiples)
        if near := [other for other in others if _differs_by_small_offset(sizes, variable, other)]:
            yield variable, partial(_resize_with_offsets, sizes, variable, near)
    # A number in an attribute or operand may equal a size by chance. Where the op checker would
    # notice a mismatch, also try leaving such numbers alone.
    ops = {
        op.uid
        for op in sizes.program.ops
        if queries.get_dialect(op).uses_type_inference(op) or queries.is_constant(op)
    }
    without_numbers = (
        frozenset(s for s in group if s.kind in (TYPE, SHAPES) or s.uid not in ops)
        for group in real
    )
    finer = [
        *without_numbers,
        *sizes.group_slots_by_relation(),
        *sizes.group_slots_by_role(),
        *_iter_argument_axis_variables(sizes),
    ]
    for variable in dict.fromkeys(finer):
        if variable not in real and _select_shape_slots(variable):
            yield variable, partial(_resize_single_variable, variable)


def _differs_by_small_offset(sizes: SizeAnalysis, variable: Variable, other: Variable) -> bool:
    gap = sizes.get_variable_size(other) - sizes.get_variable_size(variable)
    shape_slots = _select_shape_slots(other)
    if not shape_slots:
        return abs(gap) <= 1
    axes = {sizes.axis[slot] for slot in _select_shape_slots(variable)}
    return 0 < gap <= MAX_SIZE_OFFSET and any(sizes.axis[slot] in axes for slot in shape_slots)


def _resize_single_variable(variable: Variable, size: int) -> Changes:
    return dict.fromkeys(variable, size)


def _resize_with_multiples(
    sizes: SizeAnalysis, variable: Variable, others: list[Variable], size: int
) -> Changes:
    slots = itertools.chain(variable, *others)
    return {slot: sizes.size[slot] // sizes.get_variable_size(variable) * size for slot in slots}


def _resize_with_offsets(
    sizes: SizeAnalysis, variable: Variable, others: list[Variable], size: int
) -> Changes:
    slots = itertools.chain(variable, *others)
    return {slot: sizes.size[slot] - sizes.get_variable_size(variable) + size for slot in slots}


def _iter_argument_axis_variables(sizes: SizeAnalysis) -> Iterator[Variable]:
    """Yields a variable for each axis of each argument whose users' results can be inferred."""
    program = sizes.program
    for value in (v for function in program.functions for v in function.regions[0][0].arguments):
        if all(
            queries.get_dialect(user).uses_type_inference(user) for user in program.users(value)
        ):
            yield from (frozenset([slot]) for slot in sizes.register_value_slots(value))


def _iter_reshape_changes(sizes: SizeAnalysis) -> Iterator[Changes]:
    """For each op that looks like a reshape, divides a size on each side by a common factor."""
    for op in sizes.program.ops:
        sides = [
            shapes.parse_shaped_type(value.type) for value in (*op.operands[:1], *op.results[:1])
        ]
        old, new = sides if len(sides) == 2 else (None, None)
        if (
            not old
            or not new
            or old.shape == new.shape
            or not old.element_count == new.element_count is not None
        ):
            continue
        ends = (
            sizes.register_value_slots(op.operands[0]),
            sizes.register_value_slots(op.results[0]),
        )
        for pair in itertools.product(*ends):
            factor = math.gcd(*(sizes.size[slot] for slot in pair))
            linked = [group for group in sizes.group_slots_by_role() if not group.isdisjoint(pair)]
            if factor > 1 and len(linked) == 2:
                yield {slot: sizes.size[slot] // factor for group in linked for slot in group}


def map_all_shapes(draft: Draft, change: Callable[[Shape], Shape]) -> None:
    """Changes every shape in the program."""
    current = Program(draft.root)
    for value in current.values:
        value.type = shapes.map_shapes(value.type, change)
    for op in current.ops:
        for key, old in op.all_attributes.items():
            # Skip other dense attributes, such as strides: their length is a rank, not a size.
            if key in queries.get_data_attribute_names(op) or not old.startswith("dense"):
                if (new := shapes.map_shapes(old, change)) != old:
                    op.set(key, size_variables.resize_attribute_data(old, new))


def drop_unit_axes(program: Program) -> Iterator[Edit]:
    """Drop an axis of size 1 from all tensors of the highest rank."""
    all_shapes = [shape for value in program.values for shape in shapes.parse_shapes(value.type)]
    rank = max(map(len, all_shapes), default=0)
    # A rank must stay if an op may name axes in its attributes, take an index for each axis, or
    # mean something else at a lower rank.
    has_axes = any(op.regions and not op.is_function and op.parent for op in program.ops)
    inferring = (op for op in program.ops if queries.get_dialect(op).uses_type_inference(op))
    has_axes |= any(Trait.POINTWISE not in queries.get_traits(op) for op in inferring)
    has_axes |= any(value.type == "index" and program.users(value) for value in program.values)
    for axis in () if has_axes else range(rank):
        if all(shape[axis] == 1 for shape in all_shapes if len(shape) == rank):
            yield partial(drop_axis_from_shapes_of_rank, rank=rank, axis=axis)
            return


def drop_axis_from_shapes_of_rank(draft: Draft, rank: int, axis: int) -> None:
    map_all_shapes(
        draft, lambda shape: shape[:axis] + shape[axis + 1 :] if len(shape) == rank else shape
    )


def replace_dynamic_sizes(program: Program) -> Iterator[Edit]:
    """Make dynamic sizes static."""
    if any(None in shapes.parse_dimension_sizes(value.type) for value in program.values):
        yield make_all_shapes_static


def _to_static_shape(shape: Shape) -> Shape:
    return tuple(STATIC_SIZE if size is None else size for size in shape)


def make_all_shapes_static(draft: Draft) -> None:
    map_all_shapes(draft, _to_static_shape)
    for op in draft.root.walk():
        if Trait.ALLOCATION in queries.get_traits(op):
            op.operands = []
            if segments := signature.get_operand_segment_sizes(op):
                signature.set_operand_segment_sizes(op, [0] * len(segments))
