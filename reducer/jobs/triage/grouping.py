"""Says which occurrences are one bug."""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass

from reducer.digests import compute_digest
from reducer.emit.triage_table import BugGroup
from reducer.ir.pipeline import PipelinePass
from reducer.jobs.triage.blockers import Occurrence
from reducer.jobs.triage.triggers import is_unlowered_operand_error


@dataclass
class Bug:
    name: str  # of its directory
    occurrences: list[Occurrence]  # the best one to reduce first


def group_into_bugs(occurrences: list[Occurrence]) -> list[Bug]:
    """Groups occurrences into bugs. One message may have several causes."""
    if not occurrences:
        return []
    import networkx as nx  # It is imported late, since that is slow.

    examples = {
        (occurrence.signature, occurrence.trigger): occurrence for occurrence in occurrences
    }
    distinct = list(examples)
    same = nx.utils.UnionFind(distinct)
    for pair in itertools.combinations(distinct, 2):
        if _have_same_bug(*(examples[key] for key in pair)):
            same.union(*pair)
    # A file that could not be narrowed goes with the others of its message.
    for message, _ in (pair for pair in distinct if pair[1] is None):
        same.union(
            (message, None),
            next((p for p in distinct if p[0] == message and p[1]), (message, None)),
        )
    grouped: dict[object, list[Occurrence]] = {}
    for occurrence in occurrences:
        grouped.setdefault(same[occurrence.signature, occurrence.trigger], []).append(occurrence)
    bugs: dict[str, Bug] = {}
    for members in grouped.values():
        members.sort(
            key=lambda occurrence: (
                not occurrence.subgraph,
                occurrence.rank,
                os.path.getsize(occurrence.file),
            )
        )
        first = members[0]
        name = f"{first.kind}-{compute_digest(first.signature)[:8]}"
        if name in bugs:
            terms = first.trigger and first.trigger.labels_and_features
            name = f"{first.kind}-{compute_digest(first.signature, terms)[:8]}"
        if name in bugs:
            untested = first.trigger and sorted(first.trigger.untested)
            name = f"{first.kind}-{compute_digest(name, untested)[:8]}"
        bugs[name] = Bug(name, members)
    return list(bugs.values())


def _have_same_bug(first: Occurrence, second: Occurrence) -> bool:
    """Two messages are two bugs, unless one only names a constant that the same op leaves over."""
    if not first.trigger or not second.trigger:
        return False
    if first.signature == second.signature:
        return first.trigger.is_same_bug(second.trigger)
    are_leftovers = is_unlowered_operand_error(first.summary) and is_unlowered_operand_error(
        second.summary
    )
    return (
        are_leftovers
        and first.trigger.labels == second.trigger.labels
        and first.trigger.is_same_bug(second.trigger)
    )


def merge_groups_with_same_result(pairs: Iterable[tuple[Bug, BugGroup]]) -> list[BugGroup]:
    """Joins the groups whose reductions end as the same ops under the same passes.

    They must also have one message. A lowering has many separate gaps, so groups whose failing ops
    are the input's own stay apart if they differ in their needs. What an op needs in order to be
    lowered to the failing one says nothing of the bug. Neither do the untested features of an op
    that no lowering has looked at.
    """
    distinct: list[BugGroup] = []
    endings: dict[object, BugGroup] = {}
    for bug, group in sorted(pairs, key=lambda pair: not _fails_on_trigger_ops(*pair)):
        ending = (bug.occurrences[0].signature, *(group.passes or ()), *group.failing_ops)
        similar = endings.get(ending) if group.passes else None
        is_passed_over = not any(
            PipelinePass((), name).is_conversion for name in group.passes or ()
        )
        if similar and (
            not _fails_on_trigger_ops(bug, group)
            or (is_passed_over and similar.trigger == group.trigger)
        ):
            similar.merge_group(group)
        else:
            distinct.append(group)
            endings.setdefault(ending, group)
    return distinct


def _fails_on_trigger_ops(bug: Bug, group: BugGroup) -> bool:
    trigger = bug.occurrences[0].trigger
    return not trigger or not group.failing_ops or trigger.labels == set(group.failing_ops)
