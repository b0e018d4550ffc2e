"""Remembers which changes were rejected, so that they are tried again only after all others.

A change that lost the failure once seldom keeps it on a smaller case. It must still be tried on
the last case, but not on each one along the way.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from reducer.ir import Op, Program, graph
from reducer.search.case import Case

SLICES = "slices"  # the source that all passes share which only remove ops
MAX_PARTS = 300  # This counts ops or lines. On a larger case, a change hardly ever comes up twice.
type Change = frozenset[Hashable]


@dataclass(frozen=True)
class RejectedEdit:
    source: str  # the name of the pass; an empty name matches every pass
    removed: Change = frozenset()  # uids of ops, or lines
    altered: Change = frozenset()  # what it changed in place, if it removed nothing

    @classmethod
    def from_cases(cls, source: str, base: Case, case: Case) -> RejectedEdit:
        if removed := _get_op_uids_or_lines(base) - _get_op_uids_or_lines(case):
            return cls(
                source,
                removed | _find_disconnected_ops(base, case) if source == SLICES else removed,
            )
        if base.program and case.program and _get_op_uids_or_lines(base):
            return cls(
                source, altered=_find_changed_sizes_or_attributes(base.program, case.program)
            )
        return cls(source)

    def implies_rejection_of(self, other: RejectedEdit) -> bool:
        if self.source not in ("", other.source):
            return False
        return self.removed <= other.removed if self.removed else self == other


def select_applicable_rejections(
    rejected_edits: tuple[RejectedEdit, ...], case: Case
) -> tuple[RejectedEdit, ...]:
    """Returns the rejected edits that can come up again on `case`.

    Removing the diagnostic ops counts as rejected, since it seldom works.
    """
    parts = _get_op_uids_or_lines(case)
    rejected_edits += (RejectedEdit("", frozenset(case.diagnostic_uids)),)
    narrowed = (
        RejectedEdit(edit.source, edit.removed & parts, edit.altered) for edit in rejected_edits
    )
    return tuple(dict.fromkeys(edit for edit in narrowed if edit.removed or edit.altered))


def _get_op_uids_or_lines(case: Case) -> Change:
    if (case.op_count or case.text.count("\n")) > MAX_PARTS:
        return frozenset()
    return case.uids if case.program else frozenset(case.text.splitlines())


def _find_disconnected_ops(base: Case, case: Case) -> Change:
    """Returns the ops that fed a diagnostic op in `base`, and no longer do in `case`."""
    return _find_diagnostic_backward_slice_uids(base) - _find_diagnostic_backward_slice_uids(case)


def _find_diagnostic_backward_slice_uids(case: Case) -> Change:
    def list_producers(op: Op) -> list[Op]:
        return [value.op for inner in op.walk() for value in inner.operands if value.op]

    return frozenset(
        op.uid
        for seed in case.diagnostic_ops
        for op in graph.compute_bfs_distances(seed, list_producers)
    )


def _find_changed_sizes_or_attributes(base: Program, edited: Program) -> Change:
    """Returns the sizes that an edit changed or, if there are none, the attributes it changed."""
    types = {value.uid: value.type for value in base.values}
    sizes = frozenset(
        (value.uid, index, new)
        for value in edited.values
        if (type := types.get(value.uid, value.type)) != value.type
        for index, (old, new) in enumerate(
            zip(_list_size_tokens(type), _list_size_tokens(value.type), strict=False)
        )
        if old != new
    )
    attributes = {op.uid: op.all_attributes.items() for op in edited.ops}
    return sizes or frozenset(
        (op.uid, name)
        for op in base.ops
        for name, _ in op.all_attributes.items() - attributes[op.uid]
    )


def _list_size_tokens(type: str) -> list[str]:
    return re.findall(r"\d+|\?", type)
