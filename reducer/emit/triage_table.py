"""The outcome of a triage, as JSON and as Markdown."""

import collections
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reducer.emit import files, markdown, plurals, triage_baseline
from reducer.emit.markdown import format_inline_code

JSON_VERSION = 1
MAX_LISTED_FILES = 20  # in one cell


@dataclass(slots=True)  # A journal key that names no field then raises.
class BugGroup:
    name: str  # of its directory
    kind: str
    summary: str
    instances: dict[str, list[str]]  # for each file, where the ops that it blocks came from
    signatures: list[str]  # the signatures of its messages
    trigger: list[str]  # the ops that trigger it, and the attributes or types that it needs
    reproducer: str | None = None
    command: tuple[str, ...] | None = None  # It fails on the reproducer.
    report: str | None = None
    lit: str | None = None
    result: str | None = None  # the JSON of its reduction, which has the runs behind its row
    failing_ops: list[str] = field(default_factory=list)  # those that the failing pass gets
    passes: list[str] | None = None
    patterns: list[str] | None = None
    workarounds: list[dict[str, Any]] | None = None  # They work for one of its files.
    ill_formed: list[str] = field(default_factory=list)
    ops: int | None = None
    error: str | None = None  # why it has no reproducer or no report
    # These files compile once this group and all before it are fixed.
    unblocked_files: list[str] = field(default_factory=list)
    solely_blocked_files: list[str] = field(default_factory=list)

    def update_from_journal(self, entry: dict[str, Any]) -> None:
        """Copies in the outcome of the group's reduction, as the journal has it."""
        for name, value in entry.items():
            setattr(self, name, value)

    def merge_group(self, other: BugGroup) -> None:
        """Takes over the files of a group that has turned out to be the same bug."""
        for file, locations in other.instances.items():
            self.instances[file] = [*self.instances.get(file, []), *locations]
        self.signatures = list(dict.fromkeys([*self.signatures, *other.signatures]))

    @property
    def files(self) -> list[str]:
        return list(self.instances)

    @property
    def blocked_ops(self) -> int:
        return sum(map(len, self.instances.values()))

    def to_json(self, is_all: bool) -> dict[str, Any]:
        listed = {"blocked_ops": self.blocked_ops, "instances": self.instances}
        listed |= {"frees": self.unblocked_files, "frees_alone": self.solely_blocked_files}
        return {
            "failure": {"kind": self.kind, "summary": self.summary},
            "files": self.files,
            "reproducer": self.reproducer,
            "command": self.command,
            "report": self.report,
            "ops": self.ops,
            "error": self.error,
            "lit": self.lit,
            "result": self.result,
            "passes": self.passes,
            "patterns": self.patterns,
            "workarounds": self.workarounds,
            "ill_formed": self.ill_formed,
            "trigger": self.trigger,
            "signatures": self.signatures,
            **(listed if is_all else {}),
        }


@dataclass
class TriageTable:
    command: tuple[str, ...]
    is_all: bool  # it has every bug of each file, not only the first
    baseline: list[dict[str, Any]] | None = None  # the groups of an earlier triage
    groups: list[BugGroup] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    unusable: dict[str, str] = field(default_factory=dict)
    # why a file may have further bugs
    incomplete_reasons: dict[str, list[str]] = field(default_factory=dict)
    tests: dict[str, list[str]] | None = None  # For a capture: the tests that made each file.
    substitutes: Collection[str] = ()  # the tools that mreduce used in place of the user's
    is_listed: bool = False  # All files have been sorted and grouped.
    is_complete: bool = False  # Each group has been reduced, too.

    def rank_groups_by_unblocked_files(self, groups: list[BugGroup]) -> None:
        """Orders the groups greedily, so that each fix lets as many files as possible compile."""
        groups = sorted(groups, key=lambda group: (-len(group.files), -group.blocked_ops))
        blockers: dict[str, frozenset[int]] = collections.defaultdict(frozenset)
        for number, group in enumerate(groups):
            group.unblocked_files, group.solely_blocked_files = [], []
            for file in (file for file in group.files if file not in self.incomplete_reasons):
                blockers[file] |= {number}
        for file, numbers in blockers.items():
            if len(numbers) == 1:
                groups[min(numbers)].solely_blocked_files.append(file)
        order: list[int] = []
        while blockers:
            sets = collections.Counter(blockers.values())
            gains = {
                blocker_set: sum(n for other, n in sets.items() if other <= blocker_set)
                / len(blocker_set)
                for blocker_set in sets
            }
            for number in sorted(
                min(
                    sets,
                    key=lambda blocker_set: (
                        -gains[blocker_set],
                        len(blocker_set),
                        sorted(blocker_set),
                    ),
                )
            ):
                order.append(number)
                groups[number].unblocked_files = [
                    file for file, remaining in blockers.items() if remaining == {number}
                ]
                blockers = {
                    f: remaining - {number}
                    for f, remaining in blockers.items()
                    if remaining != {number}
                }
        self.is_listed = True
        self.groups = [groups[n] for n in dict.fromkeys([*order, *range(len(groups))])]

    def to_json(self) -> dict[str, Any]:
        groups = [group.to_json(self.is_all) for group in self.groups]
        if self.tests is not None:
            for group, fields in zip(self.groups, groups, strict=True):
                fields["tests"] = self.list_blocked_tests(group)
        incomplete_files = [
            {"file": file, "reasons": reason} for file, reason in self.incomplete_reasons.items()
        ]
        document: dict[str, Any] = {
            "version": JSON_VERSION,
            "command": self.command,
            "complete": self.is_complete,
            "groups": groups,
            "passed": self.passed,
            "unusable": [
                {"file": file, "reason": reason} for file, reason in self.unusable.items()
            ],
            "all": self.is_all,
            **({"substitutes": list(self.substitutes)} if self.substitutes else {}),
            **({"unfinished": incomplete_files} if self.is_all else {}),
        }
        if self.baseline is not None:
            listed = {
                file for group in self.groups for file in group.files
            } - self.incomplete_reasons.keys()
            cleared = {*self.passed, *(listed if self.is_all else ())}
            present = {*cleared, *listed, *self.incomplete_reasons, *self.unusable}
            document |= triage_baseline.compare_to_baseline(groups, self.baseline, cleared, present)
        return document

    def write_markdown_and_json(self, directory: Path) -> None:
        files.write_file(directory / "triage.md", self._to_markdown())
        files.write_json(directory / "triage.json", self.to_json())  # It is last: it marks the end.

    def _to_markdown(self) -> str:
        document = self.to_json()
        pairs = zip(self.groups, document["groups"], strict=True)
        rows = [self._format_row(group, listed.get("status")) for group, listed in pairs]
        unusable = [
            (format_inline_code(file), format_inline_code(reason[:200]))
            for file, reason in self.unusable.items()
        ]
        incomplete_files = [
            (format_inline_code(file), format_inline_code("; ".join(reason)[:400]))
            for file, reason in self.incomplete_reasons.items()
        ]
        sections = {
            "Bugs": markdown.format_table(list(rows[0]), (list(row.values()) for row in rows))
            if rows
            else "",
            "Fixed": _format_baseline_only_groups(document.get("fixed", [])),
            "Not seen, but not shown to be fixed": _format_baseline_only_groups(
                document.get("not_seen", [])
            ),
            "Files that may have further bugs": markdown.format_table(
                ("File", "Why"), incomplete_files
            )
            if incomplete_files
            else "",
            "Unusable files": markdown.format_table(("File", "Why"), unusable) if unusable else "",
        }
        return markdown.format_document(f"Triage: {self.summary_line}", sections)

    def _format_row(self, group: BugGroup, status: str | None) -> dict[str, str]:
        written = {"report": group.report, "reproducer": group.reproducer, "lit test": group.lit}
        links = [f"[{n}]({group.name}/{Path(path).name})" for n, path in written.items() if path]
        notes = [format_inline_code(group.error)] if group.error else []
        faulty = " (the input is ill formed)" if group.ill_formed else ""
        has_workarounds = any(other_group.workarounds is not None for other_group in self.groups)
        cells = {
            "Status": status,
            "Bug": f"{group.kind}: {format_inline_code(group.summary[:200])}{faulty}",
            "Needs": ", ".join(map(format_inline_code, group.trigger)),
            "Pass": ", ".join(map(format_inline_code, group.passes or ())),
            "Workaround": _format_workaround(group) if has_workarounds else None,
            "Blocks": self.format_blocked_count(group),
            "Report": ", ".join([*links, *notes]) or "-",
            "Tests": _format_file_list(self.list_blocked_tests(group))
            if any((self.tests or {}).values())
            else None,
            "Files": _format_file_list(group.files),
            "Then compile": _format_file_list(group.unblocked_files) if self.is_all else None,
        }
        return {heading: text for heading, text in cells.items() if text is not None}

    def list_blocked_tests(self, group: BugGroup) -> list[str]:
        return sorted({test for file in group.files for test in (self.tests or {}).get(file, ())})

    def format_blocked_count(self, group: BugGroup) -> str:
        files = plurals.format_counted_noun(len(group.files), "file")
        return (
            f"{plurals.format_counted_noun(group.blocked_ops, 'op')} in {files}"
            if self.is_all
            else files
        )

    @property
    def summary_line(self) -> str:
        blocked = len({file for group in self.groups for file in group.files})
        passed = len(self.passed)
        rest = f"{passed} {'passes' if passed == 1 else 'pass'}, {len(self.unusable)} unusable"
        if self.baseline is not None:
            document = self.to_json()
            new = sum(group["status"] == triage_baseline.NEW for group in document["groups"])
            rest += (
                f"; {new} new, {len(document['fixed'])} fixed, {len(self.groups) - new} unchanged"
            )
        bugs = "1 bug blocks" if len(self.groups) == 1 else f"{len(self.groups)} bugs block"
        return f"{bugs} {plurals.format_counted_noun(blocked, 'file')}; {rest}"


def _format_workaround(group: BugGroup) -> str:
    if not group.workarounds:
        return "-" if group.workarounds is None else "none found"
    first = group.workarounds[0]
    return " ".join(map(markdown.format_escaped_sentence, (first["change"], *first["remarks"])))


def _format_file_list(names: list[str]) -> str:
    listed = ", ".join(map(format_inline_code, names[:MAX_LISTED_FILES]))
    return (
        f"{listed} and {len(names) - MAX_LISTED_FILES} more"
        if len(names) > MAX_LISTED_FILES
        else listed
    )


def _format_baseline_only_groups(groups: list[dict[str, Any]]) -> str:
    rows = [
        (format_inline_code(group["failure"]["summary"][:200]), _format_file_list(group["files"]))
        for group in groups
    ]
    return markdown.format_table(("Bug", "Blocked"), rows) if rows else ""
