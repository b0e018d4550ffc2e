"""Gets rid of regions: hoists their bodies, or empties them."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import Trait, queries
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import MODULE, Block, Op, Program, Value, shapes


def _iter_ops_with_editable_regions(program: Program) -> Iterator[Op]:
    for op in program.ops:
        if op.regions and op.name != MODULE and not op.symbol:
            if Trait.HIDDEN_BODY not in queries.get_traits(op):
                yield op


def hoist_bodies(program: Program) -> Iterator[Edit]:
    """Replace a loop, an `if` or another op with regions with its body."""
    for op in filter(_may_hoist_body, _iter_ops_with_editable_regions(program)):
        for region in op.regions:
            if len(region) == 1 and any(not inner.is_terminator for inner in region[0].ops):
                yield partial(_hoist_body, body=region[0])
        # A wrapper and the op inside it, such as `omp.wsloop` and `omp.loop_nest`, are only valid
        # together, so one more edit hoists the bodies of both.
        bodies = op.blocks
        while bodies and len(bodies[-1].ops) == 1 == len(bodies[-1].ops[0].blocks):
            bodies = [*bodies, *bodies[-1].ops[0].blocks]
        if len(bodies) > 1 == len(op.blocks):
            yield partial(_hoist_nested_bodies, bodies=bodies)


def _may_hoist_body(op: Op) -> bool:
    """False if an op inside needs a parent like this one, and has no other."""
    return not any(
        queries.may_require_ancestor(inner, op)
        and not any(queries.may_require_ancestor(inner, outer) for outer in op.iter_ancestors())
        for inner in op.walk()[1:]
    )


def _hoist_nested_bodies(draft: Draft, bodies: list[Block]) -> None:
    for body in bodies:
        _hoist_body(draft, body)


def _hoist_body(draft: Draft, body: Block) -> None:
    op, body = draft.op(body.parent), draft.get_cloned_block(body)
    yielded = body.ops[-1].operands if body.ops and body.ops[-1].is_terminator else []
    draft.insert_before(op, [inner for inner in body.ops if not inner.is_terminator])
    draft.detach(op)
    # Match from the end: initial values are the last operands, and loop-carried values are the last
    # block arguments.
    for olds, news in ((body.arguments, op.operands if op.results else []), (op.results, yielded)):
        for old, new in list(zip(reversed(olds), reversed(news), strict=False))[: len(op.results)]:
            if old.type == new.type:
                draft.replace(old, new)


def clear_optional_regions(program: Program) -> Iterator[Edit]:
    """Empty the `else` region of an `if` without results, or another optional region."""
    branching = [
        op
        for op in _iter_ops_with_editable_regions(program)
        if len(op.regions) > 1 and not op.results
    ]
    for op in branching:
        if op.regions[-1]:
            yield partial(_clear_region, op=op, index=-1)
    for op in queries.find_ops_with_trait(Trait.OPTIONAL_BODY, program):
        if op.regions and op.regions[0] and not queries.get_dialect(op).needs_body(op, program):
            yield partial(_clear_region, op=op, index=0)


def _clear_region(draft: Draft, op: Op, index: int) -> None:
    draft.op(op).regions[index] = []


def replace_loop_nests_with_tensor_ops(program: Program) -> Iterator[Edit]:
    """Replace a loop nest with one op of its body, applied to whole tensors."""
    for op in program.ops:
        shaped = shapes.parse_shaped_type(op.results[0].type) if op.results else None
        is_nest = queries.get_traits(op) & {Trait.LOOP_NEST, Trait.HIDDEN_BODY}
        if not is_nest or not op.blocks or not shaped:
            continue
        for inner in op.blocks[0].ops:
            if Trait.LIFTABLE in queries.get_traits(inner):
                yield partial(_replace_loop_nest_with_tensor_op, scalar=inner, shape=shaped.shape)


def _replace_loop_nest_with_tensor_op(draft: Draft, scalar: Op, shape: shapes.Shape) -> None:
    scalar = draft.op(scalar)
    nest = scalar.parent
    if nest is None:
        raise StaleEditError
    draft.insert_before(nest, [scalar])
    draft.detach(nest)
    tensors = dict(zip(nest.blocks[0].arguments, nest.operands, strict=False))
    for index, value in enumerate(scalar.operands):
        type, tensor = shapes.format_tensor_type(shape, value.type), tensors.get(value)
        # No op defines a new value, so repair turns it into a function argument.
        scalar.operands[index] = tensor if tensor and tensor.type == type else Value(type, nest)
    for result in scalar.results:
        result.type = shapes.format_tensor_type(shape, result.type)
    if scalar.results[0].type == nest.results[0].type:
        draft.replace(nest.results[0], scalar.results[0])
