"""Turns an edited draft into a well-formed program."""

import collections
import itertools
from collections.abc import Iterable, Mapping

from reducer.dialects import Trait, byte_sizes, queries
from reducer.dialects.op_checker import OpChecker
from reducer.edits import destinations, loads, signature, undefined
from reducer.edits.draft import Draft, Edit, EraseEdit, StaleEditError
from reducer.ir import MODULE, Block, Op, Program, Value, references

BULK_EDIT_COUNT = 1000


def apply_edits(
    program: Program,
    edits: Iterable[Edit],
    keep_signatures: bool = False,
    op_checker: OpChecker | None = None,
    selected_ops: Mapping[Block, list[Op]] | None = None,
) -> Program | None:
    """Applies the edits to a copy of the program. Returns None if that cannot be repaired.

    An edit that raises `StaleEditError` is skipped. If all of them do, the result is None. With
    `op_checker`, result types are recomputed, and a change that fails its check gives None. A block
    that is a key of `selected_ops` keeps just the ops listed there, and its other ops are not even
    copied.

    If the edits make an op read undefined data, that data becomes an argument or a constant.
    """
    edits = list(edits)
    edited = _apply_and_repair(program, edits, keep_signatures, op_checker, selected_ops)
    if edited and (reads := undefined.find_new_undefined_reads(program, edited)):
        edits.append(EraseEdit(read.source for read in reads))
        edited = _apply_and_repair(program, edits, keep_signatures, op_checker, selected_ops)
        if edited and undefined.find_new_undefined_reads(program, edited):
            return None
    if (
        edited
        and loads.are_binding_reads_preserved(program, edited)
        and destinations.has_no_new_shared_destination(program, edited)
    ):
        return edited
    return None


def _apply_and_repair(
    program: Program,
    edits: list[Edit],
    keep_signatures: bool,
    op_checker: OpChecker | None,
    selected_ops: Mapping[Block, list[Op]] | None,
) -> Program | None:
    if len(edits) > BULK_EDIT_COUNT and not selected_ops and not keep_signatures:
        edits, selected_ops = _convert_erasures_to_selected_ops(program, edits)
    draft = Draft(program, keep_signatures, selected_ops)
    stale_count = 0
    for edit in edits:
        try:
            edit(draft)
        except StaleEditError:
            stale_count += 1
    # The draft is unchanged, or changed only half of the way.
    if stale_count and stale_count == len(edits):
        return None
    try:
        return _Repair(draft).finish(op_checker)
    except StaleEditError:
        return None


def _convert_erasures_to_selected_ops(
    program: Program, edits: list[Edit]
) -> tuple[list[Edit], dict[Block, list[Op]]]:
    """Turns erasures in entry points into `selected_ops` for `apply_edits`, to save cloning.

    An op stays if one of its results must remain a constant. If any edit does more than erase, the
    edits are returned as they are.
    """
    erase_edits = [edit for edit in edits if isinstance(edit, EraseEdit)]
    if len(erase_edits) < len(edits):
        return edits, {}
    erased = set(itertools.chain.from_iterable(erase_edits))
    selected_ops: dict[Block, list[Op]] = {}
    for function in (
        function
        for function in program.functions
        if signature.is_editable_entry_point(function, program)
    ):
        for block in function.blocks:
            pending = [op for op in block.ops if op not in erased]
            for user in (inner for op in pending for inner in (op.walk() if op.regions else (op,))):
                for index, value in enumerate(user.operands):
                    if value.owner in erased and queries.needs_constant(user, index):
                        assert value.op
                        erased.remove(value.op)
                        pending.append(value.op)
        selected_ops |= {
            block: [op for op in block.ops if op not in erased] for block in function.blocks
        }
    return [EraseEdit(op for op in erased if op.block not in selected_ops)], selected_ops


class _Repair:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.base = draft.base
        self.root = draft.root
        self.substitutes: dict[tuple[Value, Op], Value] = {}
        self.has_fillers = False
        # The "open" functions. Nothing refers to them, so their signatures may change.
        self.open_functions: set[Op] = set()

    def finish(self, op_checker: OpChecker | None) -> Program:
        self.drop_unreachable_blocks()
        self.record_unreferenced_functions()
        self.restore_irreplaceable_ops()
        self.replace_missing_operands(self.remove_erased_ops())
        uses = self.remove_dead_ops()
        for function in self.open_functions:
            self.append_newly_unused_to_return(function, uses)
            self.drop_newly_unused_arguments(function, uses)
        ops = self.root.walk()
        self.check_references_resolve(ops)
        fixed = self.list_fixed_function_body_types(ops)
        if op_checker and not byte_sizes.update_byte_sizes(self.base, self.root):
            raise StaleEditError
        if op_checker and not op_checker.update_result_types(self.base, self.root):
            raise StaleEditError
        if self.list_fixed_function_body_types(ops) != fixed:
            raise StaleEditError
        self.synchronize_signatures(ops)
        draft = self.draft
        edited = Program(
            self.root, draft.aliases, draft.resources, draft.shows_locations, self.has_fillers
        )
        if op_checker and not op_checker.preserves_debug_info(self.base, edited):
            raise StaleEditError
        if op_checker and not op_checker.has_no_new_invalid_ops_after_folding(self.base, edited):
            raise StaleEditError
        return edited

    def drop_unreachable_blocks(self) -> None:
        for region in (region for op in self.draft.rerouted for region in op.regions if region):
            reached, pending = set(), [region[0]]
            while pending:
                if (block := pending.pop()) not in reached:
                    reached.add(block)
                    pending += block.ops[-1].successors
            region[:] = [block for block in region if block in reached]

    def check_references_resolve(self, ops: list[Op]) -> None:
        """Raises `StaleEditError` if a symbol reference or a transform script has no target."""
        for old in queries.find_selector_ops(self.base):
            dialect = queries.get_dialect(old)
            new = next((op for op in ops if op.uid == old.uid), None)
            if (
                new
                and dialect.selector_matches_any_op(old, self.base)
                and not dialect.selector_matches_any_op(new, Program(self.root))
            ):
                raise StaleEditError
        base_references = references.list_references(self.base)
        live = {op.uid: op for op in ops} if base_references else {}
        for user, key, target in base_references:
            if target.uid not in live and user.uid in live:
                if not key or "@" in (live[user.uid].get(key) or ""):
                    raise StaleEditError

    def list_fixed_function_body_types(self, ops: list[Op]) -> list[object]:
        functions = (op for op in ops if op.regions and op.is_function and op.regions[0])
        return [
            signature.get_body_argument_and_return_types(op)
            for op in functions
            if op not in self.open_functions
        ]

    def synchronize_signatures(self, ops: list[Op]) -> None:
        """Updates the declared types of the functions that an edit changed, and their calls.

        The other functions are left alone, because a wrong signature in the input may be the bug.
        """
        before = {
            function.uid: signature.snapshot_signature(function) for function in self.base.functions
        }
        functions = (op for op in ops if op.regions and signature.has_editable_signature(op))
        changed = [op for op in functions if signature.snapshot_signature(op) != before.get(op.uid)]
        for function in changed:
            signature.update_signature_from_body(function)
        names = {function.symbol for function in changed if function not in self.open_functions}
        for op in ops if names else ():
            if Trait.CALL in queries.get_traits(op) and not names.isdisjoint(
                op.list_symbol_references()
            ):
                queries.get_dialect(op).update_call_attributes(op)

    def list_non_erased_ops(self, op: Op) -> list[Op]:
        ops, erased = [op], self.draft.erased
        for block in op.blocks:
            for inner in block.ops:
                if inner not in erased:
                    ops += self.list_non_erased_ops(inner) if inner.regions else (inner,)
        return ops

    def record_unreferenced_functions(self) -> None:
        if self.draft.keeps_signatures:
            return
        live = self.list_non_erased_ops(self.root)
        uids = {op.uid for op in live}
        editable = (op for op in live if op.regions and signature.has_editable_signature(op))
        self.open_functions = {
            f for f in editable if uids.isdisjoint(u.uid for u in self.base.get_symbol_users(f))
        }

    def restore_irreplaceable_ops(self) -> None:
        """Restores each erased op with a used result that no argument or constant can replace."""
        erased, resolve = self.draft.erased, self.draft.resolve
        pending = self.list_non_erased_ops(self.root) if erased or self.draft.replacements else []
        while pending:
            user = pending.pop()
            if self.draft.replacements:
                user.operands = [resolve(value) for value in user.operands]
            for index, value in enumerate(user.operands):
                if (
                    (source := value.op)
                    and source in erased
                    and self.is_operand_irreplaceable(user, index)
                ):
                    erased.remove(source)
                    pending += self.list_non_erased_ops(source)

    def is_operand_irreplaceable(self, user: Op, index: int) -> bool:
        scope = _get_isolated_ancestor(user)
        if self.is_unreferenced_function_return(user):
            return False
        if queries.needs_constant(user, index):
            return True
        return scope not in self.open_functions and not queries.create_placeholder_constant(
            user.operands[index].type, user
        )

    def is_unreferenced_function_return(self, op: Op) -> bool:
        return op.parent in self.open_functions and signature.list_return_ops(op.parent) == [op]

    def remove_erased_ops(self) -> list[Op]:
        ops, erased = self.list_non_erased_ops(self.root), self.draft.erased
        for op in ops:
            for region in op.regions:
                for block in region:
                    block.ops = [inner for inner in block.ops if inner not in erased]
        return ops

    def replace_missing_operands(self, ops: list[Op]) -> None:
        defined = set(Program(self.root).values)
        for op in ops:
            if defined.issuperset(op.operands):
                continue
            if op.parent and self.is_unreferenced_function_return(op):
                kept_indices = [
                    index for index, value in enumerate(op.operands) if value in defined
                ]
                signature.keep_only_results(op.parent, kept_indices)
            else:
                op.operands = [
                    v if v in defined else self.get_or_create_substitute(v, op) for v in op.operands
                ]

    def get_or_create_substitute(self, value: Value, user: Op) -> Value:
        """A replacement for a value whose definition is gone: a new argument, or a constant."""
        scope = _get_isolated_ancestor(user)
        if (value, scope) not in self.substitutes:
            if scope in self.open_functions and not queries.is_compile_time_type(value.type):
                self.substitutes[value, scope] = signature.add_argument(scope, value)
            elif splat := queries.create_placeholder_constant(value.type, user):
                _get_enclosing_entry_block(user, scope).insert(0, [splat])
                self.substitutes[value, scope] = splat.results[0]
                self.has_fillers = True
            else:
                raise StaleEditError
        return self.substitutes[value, scope]

    def remove_dead_ops(self) -> collections.Counter[Value]:
        """Removes constants, other value source ops and private symbols that lost their last user.

        Returns the number of uses of each value. See `queries.is_value_source_op` for what a
        value source op is.
        """
        while True:
            ops = self.root.walk()
            uses = collections.Counter(value for op in ops for value in op.operands)
            dead = self.find_dead_symbols(ops)
            has_lost_symbols = bool(dead)
            for op in reversed(ops):
                if not any(map(uses.get, op.results)) and queries.is_value_source_op(op):
                    was_used = op in self.draft.created_ops or any(map(self.base.users, op.results))
                    if was_used and queries.is_outside_hidden_body(op):
                        dead.add(op)
                        uses.subtract(op.operands)
            for block in {op.block for op in dead if op.block}:
                block.ops = [op for op in block.ops if op not in dead]
            if not has_lost_symbols:
                return uses

    def find_dead_symbols(self, ops: list[Op]) -> set[Op]:
        modules = (op for op in ops if op.name == MODULE)
        top = (op for module in modules for block in module.blocks for op in block.ops)
        private = [
            op for op in top if not queries.is_public_symbol(op) and self.base.get_symbol_users(op)
        ]
        if not private:
            return set()
        uses = collections.Counter(name for op in ops for name in op.list_symbol_references())
        ops_by_symbol: dict[str | None, list[Op]] = {}
        for op in private:
            ops_by_symbol.setdefault(op.symbol, []).append(op)
        dead_symbols = [op for op in private if not uses[op.symbol or ""]]
        for op in dead_symbols:  # The list grows by the symbols that only lost ones referred to.
            for name in (name for inner in op.walk() for name in inner.list_symbol_references()):
                uses[name] -= 1
                if not uses[name]:
                    dead_symbols += ops_by_symbol.get(name, ())
        return set(dead_symbols)

    def append_newly_unused_to_return(self, function: Op, uses: collections.Counter[Value]) -> None:
        """Makes the function return values that lost their users, so that they survive DCE."""
        returns = signature.list_return_ops(function)
        if len(returns) != 1:
            return
        for block in dict.fromkeys([function.regions[0][0], returns[0].block]):
            for op in block.ops if block else ():
                if all(map(uses.get, op.results)) or op in self.draft.dead_ends:
                    continue
                returns[0].operands += [
                    value
                    for value in op.results
                    if not uses[value]
                    and self.base.users(value)
                    and queries.is_returnable_type(value.type)
                ]
        returns[0].operands = returns[0].operands[: queries.get_dialect(function).max_results]

    def drop_newly_unused_arguments(self, function: Op, uses: collections.Counter[Value]) -> None:
        arguments = function.regions[0][0].arguments
        kept_indices = [
            i for i, value in enumerate(arguments) if uses[value] or not self.base.users(value)
        ]
        if len(kept_indices) < len(arguments):
            signature.keep_only_arguments(function, kept_indices)


def _get_isolated_ancestor(op: Op) -> Op:
    """The nearest ancestor of `op` that is isolated from above."""
    return next(
        ancestor for ancestor in op.iter_ancestors() if queries.is_isolated_from_above(ancestor)
    )


def _get_enclosing_entry_block(op: Op, scope: Op) -> Block:
    """The first block of the region of `scope` that holds `op`."""
    outer_op = next(inner for inner in (op, *op.iter_ancestors()) if inner.parent is scope)
    return next(region[0] for region in scope.regions if outer_op.block in region)
