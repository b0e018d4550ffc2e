"""Simplifies control flow: branches, blocks and block arguments."""

from collections.abc import Iterator
from functools import partial

from reducer.dialects import queries
from reducer.edits import signature
from reducer.edits.draft import Draft, Edit, StaleEditError
from reducer.ir import Block, Op, Program, Value


def _iter_supported_cfg_regions(program: Program) -> Iterator[list[Block]]:
    """The regions with several blocks in which mreduce understands every branch op."""
    for op in program.ops:
        for region in op.regions:
            terminators = [block.ops[-1] for block in region if block.ops]
            is_known = all(
                not terminator.successors
                or queries.get_dialect(terminator).get_unconditional_branch_name(terminator)
                for terminator in terminators
            )
            if len(terminators) == len(region) > 1 and is_known:
                yield region


def _get_successor_operand_indices(branch: Op, successor: int) -> range:
    """The indices of the operands that a branch passes to one successor.

    Successor operands come last among the branch's operands, in the order of the successors.
    """
    counts = [len(block.arguments) for block in branch.successors]
    start = len(branch.operands) - sum(counts[successor:])
    return range(start, start + counts[successor])


def _get_parent_region(block: Block) -> list[Block]:
    region = next((region for region in block.parent.regions if block in region), None)
    if region is None:
        raise StaleEditError
    return region


def _list_incoming_edges(draft: Draft, block: Block) -> list[tuple[Op, int]]:
    if not draft.branches:  # Build the index once, or many edits would take quadratic time.
        for branch in draft.root.walk():
            for target in branch.successors:
                draft.branches.setdefault(target, {})[branch] = None
    terminators = (
        terminator for terminator in draft.branches.get(block, ()) if terminator not in draft.erased
    )
    return [
        (terminator, i)
        for terminator in terminators
        for i, target in enumerate(terminator.successors)
        if target is block
    ]


def fold_branches(program: Program) -> Iterator[Edit]:
    """Replace a branch with a jump to one successor or a return, and drop unreachable blocks."""
    for region in _iter_supported_cfg_regions(program):
        branches = [block.ops[-1] for block in region if block.ops[-1].successors]
        exits = [block.ops[-1] for block in region if not block.ops[-1].successors]
        targets = {target for branch in branches for target in branch.successors}
        if not targets.issuperset(region[1:]):
            yield partial(_mark_for_unreachable_block_removal, entry=region[0])
        # Edits of one kind are adjacent, so that the search can apply many of them together.
        for successor in range(max((len(branch.successors) for branch in branches), default=0)):
            for branch in branches:
                if len(branch.successors) > max(1, successor):
                    yield partial(
                        _replace_with_unconditional_branch, branch=branch, successor=successor
                    )
        for branch in branches if exits and not exits[0].operands else ():
            yield partial(_replace_with_return, branch=branch, name=exits[0].name)


def _mark_for_unreachable_block_removal(draft: Draft, entry: Block) -> None:
    draft.rerouted.add(draft.get_cloned_block(entry).parent)


def _replace_with_unconditional_branch(draft: Draft, branch: Op, successor: int) -> None:
    branch = draft.op(branch)
    name = queries.get_dialect(branch).get_unconditional_branch_name(branch) or branch.name
    jump = Op(name, [branch.operands[i] for i in _get_successor_operand_indices(branch, successor)])
    jump.successors = [branch.successors[successor]]
    _replace_terminator(draft, branch, jump)


def _replace_with_return(draft: Draft, branch: Op, name: str) -> None:
    _replace_terminator(draft, draft.op(branch), Op(name))


def _replace_terminator(draft: Draft, old: Op, new: Op) -> None:
    draft.insert_before(old, [new])
    draft.detach(old)
    assert new.block
    draft.rerouted.add(new.block.parent)
    draft.branches.clear()


def merge_blocks(program: Program) -> Iterator[Edit]:
    """Join a block to its only predecessor, and skip blocks that only jump."""
    for region in _iter_supported_cfg_regions(program):
        for block in region[1:]:
            yield partial(_merge_block, block=block)


def _merge_block(draft: Draft, block: Block) -> None:
    block = draft.get_cloned_block(block)
    edges = _list_incoming_edges(draft, block)
    region = _get_parent_region(block)
    terminator = block.ops[-1]
    if len(edges) == 1 and len(edges[0][0].successors) == 1 and edges[0][0] is not terminator:
        jump = edges[0][0]
        for argument, value in zip(block.arguments, jump.operands, strict=True):
            draft.replace(argument, value)
        draft.insert_before(jump, block.ops)
        draft.detach(jump)
    elif len(block.ops) == len(terminator.successors) == 1 and terminator.successors != [block]:
        for branch, successor in reversed(edges):
            passed = _get_successor_operand_indices(branch, successor)
            operand_by_argument = dict(
                zip(block.arguments, branch.operands[passed.start :], strict=False)
            )
            branch.operands[passed.start : passed.stop] = [
                operand_by_argument.get(v, v) for v in terminator.operands
            ]
            branch.successors[successor] = terminator.successors[0]
            draft.branches[terminator.successors[0]][branch] = None
            if sizes := signature.get_operand_segment_sizes(branch):
                sizes[successor + 1] = len(terminator.operands)
                signature.set_operand_segment_sizes(branch, sizes)
        draft.erased.add(terminator)
    else:
        raise StaleEditError
    region.remove(block)


def drop_block_arguments(program: Program) -> Iterator[Edit]:
    """Remove a block argument, with the value that each branch passes for it."""
    for region in _iter_supported_cfg_regions(program):
        for block in region[1:]:
            for argument in block.arguments:
                yield partial(_drop_block_argument, block=block, argument=argument)


def _drop_block_argument(draft: Draft, block: Block, argument: Value) -> None:
    block = draft.get_cloned_block(block)
    index = block.arguments.index(draft.get_cloned_value(argument))
    edges = _list_incoming_edges(draft, block)
    uses = [
        (branch, _get_successor_operand_indices(branch, successor)[index])
        for branch, successor in edges
    ]
    for branch, operand in reversed(uses):
        signature.drop_operand(branch, operand)
    del block.arguments[index]
