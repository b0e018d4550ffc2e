"""Keeps the data of a device kernel coming from its bindings.

A kernel that computes on constants alone is folded and tiled in other ways than a real one. It may
then fail with the same message for another reason.
"""

from reducer.dialects import Trait, queries
from reducer.ir import Op, Program, shapes


def are_binding_reads_preserved(base: Program, edited: Program) -> bool:
    """Whether each op that worked on loaded data in `base` still does so, if it is still there."""
    loaded = _find_uids_reading_binding_data(base)
    if not loaded:
        return True
    remaining = {op.uid for op in edited.ops}
    return loaded & remaining <= _find_uids_reading_binding_data(edited)


def _find_uids_reading_binding_data(program: Program) -> set[int]:
    """The uids of the ops that read a tensor or a buffer whose data comes from a binding."""
    bindings = queries.find_ops_with_trait(Trait.BINDING, program)
    values = {value for op in bindings for value in op.results}
    kernels = set(queries.find_ops_with_trait(Trait.KERNEL, program))
    arguments = (value for op in kernels for block in op.blocks for value in block.arguments)
    values.update(value for value in arguments if shapes.parse_shapes(value.type))
    uids = set()

    def reads_binding_data(op: Op) -> bool:
        return any(
            value in values
            and not queries.get_dialect(op).is_write_only_operand(op, index, program)
            for index, value in enumerate(op.operands)
        )

    for op in program.ops if values else ():
        is_in_body = op.parent is not None and (op.parent.is_function or op.parent in kernels)
        is_data = not op.symbol and not queries.get_traits(op) & {Trait.SIZE_ONLY, Trait.KERNEL}
        if is_data and any(map(reads_binding_data, op.walk())):
            values.update(value for value in op.results if shapes.parse_shapes(value.type))
            if is_in_body:
                uids.add(op.uid)
    return uids
